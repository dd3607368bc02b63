import json
import sys

import nbformat
import pytest

from scene_lib.book.tooling import build_book, build_html, contents, refresh_notebooks
from scene_lib.book.tooling.contents import Book
from scene_lib.book.tooling.source import read_source
from scene_lib.book.tooling.stored import find_defects
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError

pytestmark = pytest.mark.slow

SCRIPT = """\
# %% [markdown]
# # Start

# %% tags=["parameters"]
budget = "quick"

# %%
import os, sys, warnings
warnings.warn("from " + os.getcwd())
print(sys.executable, flush=True)
print(os.environ["SCENE_LIB_PROGRESS"])

# %% tags=["benchmark-photos"]
print("a photograph")
"""
NOTICE = "from scene_lib.checked import Checked\nChecked('No Scene15.', unavailable=True)"


def test_refresh_is_deterministic_and_omits_warnings_and_photographs(mini_book, tmp_path):
    kernel_spec_path = tmp_path / "kernels/python3/kernel.json"
    kernel_spec_path.parent.mkdir(parents=True)
    kernel_spec_path.write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    book = mini_book(index=SCRIPT)
    (path,) = book.refresh(JUPYTER_PATH=str(tmp_path), SCENE_LIB_PROGRESS="1")
    first_content = path.read_bytes()
    book.refresh()
    assert path.read_bytes() == first_content
    assert path.with_suffix(".py").read_text() == SCRIPT
    assert find_defects(path.with_suffix(".py")) == []
    *_, print_cell, photo_cell = nbformat.read(path, as_version=4).cells
    assert [output.text for output in print_cell.outputs] == [f"{sys.executable}\n0\n"]
    assert photo_cell.outputs == []


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("\nprint('x' * 600_000)", "index.ipynb was not written.*over the limit of 600 KB"),
        (f"\n{NOTICE}", "without its data or weights: No Scene15"),
        (f' tags=["benchmark-photos"]\n{NOTICE}', "without its data or weights: No Scene15"),
        ("\nratio = 1 / 0", "(?s)book/index.py failed with ZeroDivisionError.*ratio = 1 / 0"),
        ("\nimport os; os._exit(1)", "book/index.py failed: its kernel died"),
        (' tag=["benchmark-photos"]\n1', "index.py: cannot read the cell options"),
        (' tags=["benchmark-photos"] alt="open\n1', "index.py: cannot read the cell options"),
    ],
    ids=["large", "notice", "notice among photos", "error", "crash", "misspelt option", "open quote"],
)
def test_refresh_rejects_defective_chapter(mini_book, cell, message):
    book = mini_book(index=f"# %%{cell}\n")
    with pytest.raises(InputError, match=message):
        book.refresh()
    assert not list(book.root.rglob("*.ipynb"))


def test_set_up_cell_installs_from_the_repository(mini_book):
    title, setup_cell, *_ = read_source(mini_book(index=SCRIPT).root / "book/index.py").cells
    assert title.source == "# Start"
    assert setup_cell.source.endswith(f" git+{settings.REPOSITORY}@{settings.BRANCH}")


def test_book_errors_name_invalid_input(mini_book, tmp_path, monkeypatch):
    root = mini_book(index="# %%\n1\n", gist=SCRIPT).root
    with pytest.raises(InputError, match=r"contains no book: _config\.yml"):
        build_html(tmp_path)
    with pytest.raises(InputError, match=r"Unknown chapter 'gits'.*index, gist"):
        refresh_notebooks(root, ["gits"])
    with pytest.raises(InputError, match=r"parameter 'bugdet'.*budget"):
        build_book(root, parameters={"bugdet": "full"})
    with pytest.raises(InputError, match=r"book/index\.py has no stored outputs"):
        build_html(root)
    (root / "_toc.yml").write_text("chapters: [")
    with pytest.raises(InputError, match=r"_toc\.yml is not a table of contents"):
        build_html(root)
    monkeypatch.setattr(contents, "find_spec", lambda name: name != "papermill")
    with pytest.raises(InputError, match=r"`book` extra.*papermill"):
        build_book(root)


def test_committed_notebooks_have_no_defects(checkout):
    scripts = Book(checkout).select_scripts()
    assert scripts
    assert {script.name: defects for script in scripts if (defects := find_defects(script))} == {}
