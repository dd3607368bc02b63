"""Static checks of a committed notebook."""

from pathlib import Path

import nbformat
from nbformat import NotebookNode

from scene_lib.book.tooling.outputs import as_checked, shows_benchmark_photos
from scene_lib.book.tooling.source import read_source

MAX_NOTEBOOK_BYTES = 600_000


def serialise_notebook(notebook: NotebookNode) -> bytes:
    """Serialise a notebook as it is committed.

    Parameters
    ----------
    notebook : NotebookNode
        The notebook.

    Returns
    -------
    bytes
        UTF-8 JSON with a final newline.
    """
    return f"{nbformat.writes(notebook)}\n".encode()


def find_defects(script: Path) -> list[str]:
    """Check that a chapter's committed notebook exists, matches its source and has no content defects.

    Parameters
    ----------
    script : Path
        The chapter's source. The notebook has the same path, with the suffix ".ipynb".

    Returns
    -------
    list of str
        A message for each defect.
    """
    path = script.with_suffix(".ipynb")
    if missing := [file.name for file in (script, path) if not file.is_file()]:
        return [f"{name} is missing" for name in missing]
    notebook = nbformat.read(path, as_version=4)
    is_stale = _get_cell_inputs(notebook) != _get_cell_inputs(read_source(script))
    return [f"it is stale against {script.name}"] * is_stale + find_content_defects(notebook)


def find_content_defects(notebook: NotebookNode) -> list[str]:
    """Find the defects that prevent committing a notebook.

    Parameters
    ----------
    notebook : NotebookNode
        An executed chapter.

    Returns
    -------
    list of str
        A message for each defect. Code cells are numbered from 0, as in nbval.
    """
    defects = []
    if (size := len(serialise_notebook(notebook))) > MAX_NOTEBOOK_BYTES:
        defects.append(f"it takes {size // 1000} KB, over the limit of {MAX_NOTEBOOK_BYTES // 1000} KB")
    for index, cell in enumerate(cell for cell in notebook.cells if cell.cell_type == "code"):
        if cell.execution_count is None:
            defects.append(f"cell {index} was not executed")
        if shows_benchmark_photos(cell) and cell.outputs:
            defects.append(f"cell {index} contains benchmark photographs")
        for output in cell.outputs:
            # The output's Markdown text with the measurements that it contains, or None.
            checked = as_checked(output)
            if output.output_type == "error":
                defects.append(f"cell {index} contains an error")
            elif checked and checked.unavailable:
                defects.append(f"cell {index} ran without its data or weights: {checked}")
            elif checked and output.data != checked._repr_mimebundle_()[0]:
                defects.append(f"cell {index} was edited: its text is not what its measurements give")
    return defects


def _get_cell_inputs(notebook: NotebookNode) -> list[tuple[str, str, dict]]:
    return [(cell.cell_type, cell.source, cell.metadata) for cell in notebook.cells]
