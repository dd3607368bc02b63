"""What only the book needs: its figures, its small experiments, and the tooling that runs and verifies it."""
