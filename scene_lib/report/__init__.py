"""The HTML report, CSV files, heat-map images, and tables and text about results."""
