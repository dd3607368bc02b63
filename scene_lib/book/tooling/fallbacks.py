"""The summary of the chapters that ran without their data or weights.

A notice is a cell output that says that a dataset or pretrained weights are unavailable. The budget is "full", the
whole dataset, or "quick", a subset of each class.
"""

import re
from pathlib import Path

from scene_lib.book.tooling.contents import Book
from scene_lib.book.tooling.outputs import filter_checked_outputs
from scene_lib.runtime import settings


def summarise_fallbacks(root: Path, budget: str = "quick") -> str:
    """Describe each chapter of the last build that used rendered data or skipped an experiment.

    Parameters
    ----------
    root : Path
        The checkout in which `build_book` ran.
    budget : {"quick", "full"}, default="quick"
        The budget of that build, for the command that reruns the chapters.

    Returns
    -------
    str
        Each chapter with its distinct notices and their remedies, as plain text. Empty if there are none.
    """
    book = Book(root)
    chapters, lines = [], []
    for script in book.select_scripts():
        notebook_path = (book.build_directory / script.relative_to(book.root)).with_suffix(".ipynb")
        if notices := _read_notices(notebook_path):
            chapters.append(script.relative_to(book.root / "book").with_suffix("").as_posix())
            lines += [f"{chapters[-1]}:", *(f"  - {notice}" for notice in notices)]
    if not chapters:
        return ""
    if settings.is_offline():
        lines.append("SCENE_LIB_OFFLINE=1 forbids downloads: unset it.")
    budget_option = "" if budget == "quick" else f" --budget {budget}"
    lines.append(f"Then rerun them: scene-lib book {' '.join(chapters)}{budget_option}")
    return "\n".join(["These chapters used rendered data or skipped an experiment:", *lines])


def _read_notices(notebook_path: Path) -> list[str]:
    """Return a notebook's distinct notices of missing data or weights, without Markdown emphasis and escapes."""
    import nbformat

    cells = nbformat.read(notebook_path, as_version=4).cells
    outputs = filter_checked_outputs(output for cell in cells for output in cell.get("outputs", ()))
    notices = dict.fromkeys(str(output).removeprefix("> ") for output in outputs if output.unavailable)
    return [re.sub(r"\\(.)|\*\*", r"\1", notice) for notice in notices]
