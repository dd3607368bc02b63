"""Speed benchmarks against peer libraries. `make bench` runs them and rewrites the speed page's table."""
