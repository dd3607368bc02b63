"""Gives `pytest --nbval book` its numeric tolerances."""

pytest_plugins = ["scene_lib.book.tooling.verification"]
