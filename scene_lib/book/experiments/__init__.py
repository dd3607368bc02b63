"""Small analyses that single chapters run."""
