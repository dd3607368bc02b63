"""Depth maps: holes, outliers, geometry, and image encodings for networks."""
