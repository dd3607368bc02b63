"""Optimisations that change results only by rounding. `inference.optimise_for_inference` applies them to a network."""
