"""A chapter's Jupytext script, read as a notebook that is ready to run."""

from pathlib import Path

import jupytext
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook
from papermill.translators import PythonTranslator

from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError

CELL_OPTIONS = ("tags", "caption", "alt")
# The cell metadata in which Jupytext records the script's formatting.
LAYOUT_METADATA_KEYS = ("title", "cell_marker", "lines_to_next_cell", "lines_to_end_of_cell_marker")
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}
SETUP_CELL_TEMPLATE = """\
# Installs the library where it is missing, as on Colab.
import importlib.util

if importlib.util.find_spec("scene_lib") is None:
    %pip install --quiet git+{repository}@{branch}"""


def read_source(script: Path) -> NotebookNode:
    """Read a chapter's source as a notebook.

    Parameters
    ----------
    script : Path
        A file in Jupytext's percent format. An unknown cell option raises `InputError`.

    Returns
    -------
    NotebookNode
        Unexecuted, with the set-up cell before the first code cell.
    """
    cells = [cell for cell in jupytext.read(script, fmt="py:percent").cells if cell.source.strip()]
    for cell in cells:
        # Jupytext accepts any option, and a mistyped `tags` would publish benchmark photographs.
        if unknown := {
            key: cell.metadata[key] for key in cell.metadata if key not in CELL_OPTIONS + LAYOUT_METADATA_KEYS
        }:
            raise InputError(f"{script}: cannot read the cell options {unknown}; known are {CELL_OPTIONS}.")
        cell.metadata = {key: cell.metadata[key] for key in CELL_OPTIONS if cell.metadata.get(key)}
    setup_source = SETUP_CELL_TEMPLATE.format(repository=settings.REPOSITORY, branch=settings.BRANCH)
    first_code_index = next((index for index, cell in enumerate(cells) if cell.cell_type == "code"), len(cells))
    cells.insert(first_code_index, new_code_cell(setup_source, metadata={"tags": ["remove-cell"]}))
    return new_notebook(cells=cells, metadata=METADATA)


def get_declared_parameters(notebook: NotebookNode) -> set[str]:
    """Return the names of a chapter's parameters.

    Parameters
    ----------
    notebook : NotebookNode
        The chapter.

    Returns
    -------
    set of str
        The variables that the cell tagged `parameters` assigns.
    """
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return {parameter.name for cell in cells for parameter in PythonTranslator.inspect(cell)}
