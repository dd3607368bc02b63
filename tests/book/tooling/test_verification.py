"""`pytest --nbval` on notebooks that are refreshed once and rerun with `RERUN=1`, which the cells read."""

import shutil
from xml.etree import ElementTree

import nbformat
import pytest

pytestmark = pytest.mark.slow

PRELUDE = """\
# %%
import os, sys
from IPython.display import display
from scene_lib.checked import Checked, Measured, say

rerun = "RERUN" in os.environ
data = "rooms" if rerun else "scene15"

def score(value, fingerprint="scene15", name="accuracy"):
    return Measured(name, value, 0.01, fingerprint)

def figure(width):
    display({"image/svg+xml": f"<svg width='{width}'/>", "text/plain": f"{width} wide"}, raw=True)
"""
# Each case is one cell: its code, its (compared, not compared) counts, and its expected failure message or None.
CASES = {
    "at the tolerance": ("say(score(0.5 + 0.01 * rerun))", (1, 0), None),
    "past the tolerance": ("say(score(0.5 - 0.011 * rerun))", (1, 0), "past its tolerance"),
    "not a number": ("say(score(float('nan') if rerun else 0.5))", (1, 0), "past its tolerance"),
    "seconds": ("say(Measured('seconds', 1 + 99 * rerun, None, 'scene15', '.0f'))", (0, 0), None),
    "edited tolerance": ("say(score(0.5 + 0.2 * rerun))", (0, 0), "stored with tolerance 0.5"),
    "removed tolerance": ("say(score(0.5 + 0.3 * rerun))", (0, 0), "stored with tolerance None"),
    "changed words": ("say('worse ' if rerun else 'better ', score(0.5))", (1, 0), "text changed"),
    "other data": ("say(data, score(0.5 + 0.3 * rerun, data))", (0, 1), None),
    "equal on other data": ("say(score(0.5, data))", (0, 1), None),
    "moved beside other data": ("say(score(0.5, data), score(0.5 + rerun))", (1, 1), "past its tolerance"),
    "other classes": ("say(*(score(0.5, data, c) for c in data), score(0.9, 'record'))", (1, 7), None),
    "lost value": ("say('none') if rerun else say(score(0.5))", (0, 1), "text changed"),
    "lost output": ("None if rerun else say(score(0.5))", (0, 0), "Missing output"),
    "unavailable": ("Checked('No weights.', unavailable=True) if rerun else say(score(0.5))", (0, 1), None),
    "changed text without values": ("say(data)", (0, 0), "text changed"),
    "changed print": ("print(data)", (0, 0), "mismatch"),
    "nbval's own marker": ("# NBVAL_IGNORE_OUTPUT\nprint(data)", (0, 0), "mismatch"),
    "warning": ("print(data, file=sys.stderr)", (0, 0), None),
    "changed figure": ("figure(1 + rerun)", (0, 0), None),
    "lost figure": ("None if rerun else figure(1)", (0, 0), "Missing output"),
    "photos": ("figure(1); print(data)", (0, 0), None),
    "photos that fail": ("1 / (not rerun)", (0, 0), "ZeroDivisionError"),
}
DEFECTS = {
    "edited": "was edited",
    "stale": "is stale",
    "unexecuted": "was not executed",
    "broken": "contains an error",
    "photographed": "contains benchmark photographs",
    "unpaired": "unpaired.ipynb is missing",
    "orphan": "orphan.py is missing",
}


def get_cell_index(case):
    return 2 + list(CASES).index(case)


def corrupt_notebook(directory, name):
    """Copy the `cases` pair to `name`, with that defect."""
    script = shutil.copy(directory / "cases.py", directory / f"{name}.py")
    notebook = nbformat.read(directory / "cases.ipynb", as_version=4)
    cell = notebook.cells[get_cell_index("at the tolerance")]
    match name:
        case "edited":
            cell.outputs[0].data["text/markdown"] = "50.1%"
        case "stale":
            script.write_text(script.read_text() + "\n# %% [markdown]\n# A new sentence.\n")
        case "unexecuted":
            cell.update(outputs=[], execution_count=None)
        case "broken":
            cell.outputs = [nbformat.v4.new_output("error", ename="OSError", evalue="", traceback=[])]
        case "photographed":
            notebook.cells[get_cell_index("photos")].outputs = cell.outputs
        case "orphan":
            script.unlink()
    if name != "unpaired":
        nbformat.write(notebook, directory / f"{name}.ipynb")


@pytest.fixture(scope="module")
def rerun(mini_book):
    """The completed process, and each item's failure (None for a pass) by (notebook, item)."""
    tags = {case: ' tags=["benchmark-photos"]' * case.startswith("photos") for case in CASES}
    book = mini_book(cases=PRELUDE + "".join(f"\n# %%{tags[case]}\n{CASES[case][0]}\n" for case in CASES))
    (path,) = book.refresh()
    notebook = nbformat.read(path, as_version=4)
    for case, tolerance in (("edited tolerance", 0.5), ("removed tolerance", None)):
        notebook.cells[get_cell_index(case)].outputs[0].metadata.scene_lib["values"][0]["tolerance"] = tolerance
    nbformat.write(notebook, path)
    for name in DEFECTS:
        corrupt_notebook(path.parent, name)
    # As `make verify` runs it, so that the counts have to come from several workers.
    process = book.verify("-k", "cases or stored", "--junitxml=report.xml", "-n", "2", "--dist", "loadfile", RERUN="1")
    items = ElementTree.parse(book.root / "report.xml").iter("testcase")
    return process, {
        (item.get("classname").split(".")[1], item.get("name")): "".join(item.itertext()) if len(item) else None
        for item in items
    }


@pytest.mark.parametrize("case", CASES)
def test_verification_gives_expected_result_for_cell(rerun, case):
    failure, expected = rerun[1]["cases", f"Cell {get_cell_index(case)}"], CASES[case][2]
    assert expected in failure if expected else failure is None


@pytest.mark.parametrize("name", DEFECTS)
def test_defective_notebook_fails(rerun, name):
    assert rerun[1]["cases", "stored"] is None
    assert DEFECTS[name] in rerun[1][name, "stored"]


def test_run_prints_both_counts(rerun):
    compared, not_compared = map(sum, zip(*(counts for _, counts, _ in CASES.values()), strict=True))
    assert f"\n{compared} compared, {not_compared} not compared\n" in rerun[0].stdout
    assert rerun[0].returncode == 1


def test_run_passes_only_if_something_was_compared(mini_book):
    book = mini_book(index=PRELUDE + "\n# %%\nsay(score(0.5, data))\n")
    book.refresh()
    same_data_run, other_data_run = book.verify(), book.verify(RERUN="1")
    assert same_data_run.returncode == 0, same_data_run.stdout
    assert "1 compared, 0 not compared" in same_data_run.stdout
    assert other_data_run.returncode == 1
    assert "0 compared, 1 not compared\nNothing was compared" in other_data_run.stdout
