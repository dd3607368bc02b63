"""Running, building and verifying the book. This imports without the `book` extra; its functions need it."""

from scene_lib.book.tooling.build import build_book, build_html
from scene_lib.book.tooling.fallbacks import summarise_fallbacks
from scene_lib.book.tooling.refresh import refresh_notebooks

__all__ = ["build_book", "build_html", "refresh_notebooks", "summarise_fallbacks"]
