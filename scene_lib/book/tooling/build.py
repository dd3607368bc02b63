"""Building the site from a copy of the book under `_build/`."""

import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from scene_lib.book.tooling.contents import Book
from scene_lib.runtime.errors import InputError

# Jupyter Book 1 has no `__main__`, and the `jupyter-book` on PATH may be another environment's.
JUPYTER_BOOK_COMMAND = (sys.executable, "-c", "from jupyter_book.cli.main import main; main()")


def build_book(root: Path, chapters: Sequence[str] = (), parameters: Mapping[str, object] = {}) -> Path:
    """Run `chapters` and build the site; the others show their stored outputs. Only `_build/` is written.

    Parameters
    ----------
    root : Path
        The checkout.
    chapters : sequence of str, default=()
        The chapters to run. Empty selects all.
    parameters : mapping, default={}
        Values for the chapters' `parameters` cells.

    Returns
    -------
    Path
        The HTML directory.
    """
    book = Book(root)
    return _build_site(book, book.select_scripts(chapters), parameters)


def build_html(root: Path) -> Path:
    """Build the site from stored outputs, without running any chapter.

    Parameters
    ----------
    root : Path
        The checkout.

    Returns
    -------
    Path
        The HTML directory.
    """
    return _build_site(Book(root), [], {})


def _build_site(book: Book, scripts: Sequence[Path], parameters: Mapping[str, object]) -> Path:
    # These require the `book` extra, which `Book` has checked.
    from scene_lib.book.tooling.execution import run_chapters
    from scene_lib.book.tooling.stored import serialise_notebook

    for script in book.select_scripts():
        if script not in scripts and not script.with_suffix(".ipynb").is_file():
            chapter = script.relative_to(book.root)
            raise InputError(f"{chapter} has no stored outputs. Run: scene-lib book --refresh {chapter}")
    source_directory = book.build_directory
    book.copy_to(source_directory)
    for script, notebook in run_chapters(book, scripts, parameters, source_directory):
        (source_directory / script.relative_to(book.root)).with_suffix(".ipynb").write_bytes(
            serialise_notebook(notebook)
        )
    return _render_html(book, source_directory)


def _render_html(book: Book, source_directory: Path) -> Path:
    from sphinx.util.console import strip_escape_sequences

    html_directory = book.root / "_build" / "html"
    # An incremental build would omit earlier warnings, and could publish an earlier run's benchmark photographs.
    for name in ("html", ".doctrees", "jupyter_execute"):
        shutil.rmtree(html_directory.with_name(name), ignore_errors=True)
    options = ["--path-output", str(book.root), "--warningiserror", "--keep-going", "--quiet"]
    process = subprocess.run(
        [*JUPYTER_BOOK_COMMAND, "build", str(source_directory), *options], capture_output=True, text=True
    )
    if process.returncode:
        # Sphinx's messages come first; the traceback after them only says that there were some.
        messages = strip_escape_sequences(process.stderr.rpartition("Traceback (most recent")[0] or process.stderr)
        raise InputError(f"The book did not build:\n{messages.replace(f'{source_directory}/', '').strip()}")
    if missing := [page for page in book.pages if not (html_directory / f"{page}.html").is_file()]:
        raise InputError(f"The build wrote no page for: {', '.join(missing)}.")
    return html_directory
