"""Regenerating the committed notebooks from their scripts. The scripts are never modified.

A notice is a cell output that says that a dataset or pretrained weights are unavailable.
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from scene_lib.book.tooling.contents import Book
from scene_lib.book.tooling.outputs import filter_checked_outputs, shows_benchmark_photos
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import write_atomically


def refresh_notebooks(root: Path, chapters: Sequence[str] = ()) -> list[Path]:
    """Run `chapters`, and write each `.ipynb` when it finishes.

    Parameters
    ----------
    root : Path
        The checkout.
    chapters : sequence of str, default=()
        The chapters to run. Empty selects all.

    Returns
    -------
    list of Path
        The notebooks.
    """
    book = Book(root)
    # These require the `book` extra, which `Book` has checked.
    from scene_lib.book.tooling.execution import run_chapters
    from scene_lib.book.tooling.stored import find_content_defects, serialise_notebook

    scripts = book.select_scripts(chapters)
    with TemporaryDirectory() as temporary_directory:
        source_directory = Path(temporary_directory, "source")
        book.copy_to(source_directory)
        for script, notebook in run_chapters(book, scripts, {}, source_directory):
            for cell in filter(shows_benchmark_photos, notebook.cells):
                # A notice is kept, so that `find_content_defects` rejects the notebook.
                if not any(checked.unavailable for checked in filter_checked_outputs(cell.outputs)):
                    cell.outputs = []
            path = script.with_suffix(".ipynb")
            if defects := find_content_defects(notebook):
                raise InputError(f"{path.relative_to(book.root)} was not written: {'; '.join(defects)}")
            write_atomically(path, serialise_notebook(notebook))
    return [script.with_suffix(".ipynb") for script in scripts]
