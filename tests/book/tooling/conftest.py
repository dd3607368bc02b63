"""Miniature books, written in temporary directories with the real configuration."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scene_lib.book.tooling import refresh_notebooks

ROOT = Path(__file__).parents[3]
BIBTEX = """\
@article{oliva2001, author={Oliva, Aude and Torralba, Antonio}, journal={IJCV}, year={2001},
  title={Modeling the Shape of the Scene}}
"""


class MiniBook:
    """A book of the given percent scripts, by name. The first is the start page."""

    def __init__(self, root, scripts):
        self.root = root
        shutil.copytree(ROOT / "book/_static", root / "book/_static")
        for name in ("_config.yml", "conftest.py"):
            shutil.copy(ROOT / name, root)
        (root / "book/reference").mkdir()
        (root / "book/references.bib").write_text(BIBTEX)
        (root / "book/reference/bibliography.md").write_text("# Bibliography\n\n```{bibliography}\n:all:\n```\n")
        for name, script in scripts.items():
            (root / f"book/{name}.py").write_text(script, encoding="utf-8")
        first, *others = (*scripts, "reference/bibliography")
        chapters = "".join(f"- file: book/{name}\n" for name in others)
        (root / "_toc.yml").write_text(f"format: jb-book\nroot: book/{first}\nchapters:\n{chapters}")

    def refresh(self, *chapters, **environment):
        """Write the notebooks, with the variables in `environment` set in the kernels."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            return refresh_notebooks(self.root, chapters)

    def verify(self, *options, **environment):
        """Run `pytest --nbval book` with the variables in `environment`, and return the completed process."""
        # In pytest's default directory, it would spend minutes on deleting earlier test runs' files.
        return subprocess.run(
            [sys.executable, "-m", "pytest", "--nbval", "book", "--color=no", "--basetemp=.temp", *options],
            cwd=self.root,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@pytest.fixture(scope="session")
def mini_book(tmp_path_factory):
    """`mini_book(index="# %%\\n...")` writes a `MiniBook`."""
    return lambda **scripts: MiniBook(tmp_path_factory.mktemp("book"), scripts)


@pytest.fixture(scope="session")
def checkout():
    return ROOT
