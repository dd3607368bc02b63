"""A book's pages and chapters, from its `_toc.yml`."""

import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from scene_lib.runtime.errors import InputError

REQUIRED_PACKAGES = ("ipykernel", "jupyter_book", "jupytext", "papermill", "sphinx-mathjax-offline")
CONFIGURATION_FILES = ("_config.yml", "_toc.yml")


class Book:
    """The book in a checkout. `pages` are paths from `root` with no suffix, such as `book/gist`."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        for name in (*CONFIGURATION_FILES, "book"):
            if not (self.root / name).exists():
                raise InputError(f"{self.root} contains no book: {name} is missing. Run this in a checkout.")
        if missing := [name for name in REQUIRED_PACKAGES if not find_spec(name)]:
            raise InputError(
                f"The `book` extra is not installed (missing: {', '.join(missing)}). "
                'In the checkout, run: pip install -e ".[book]"'
            )
        from sphinx_external_toc.parsing import MalformedError, parse_toc_yaml
        from yaml import YAMLError

        try:
            toc = parse_toc_yaml(self.root / "_toc.yml")
        except (MalformedError, YAMLError) as error:
            raise InputError(f"{self.root / '_toc.yml'} is not a table of contents: {error}") from None
        self.pages = [page.removesuffix(".md").removesuffix(".ipynb") for page in toc]

    @property
    def build_directory(self) -> Path:
        """The copy of the sources in which a build runs the chapters."""
        return self.root / "_build" / "source"

    def select_scripts(self, chapters: Sequence[str] = ()) -> list[Path]:
        """Return the scripts of the named chapters, or of all. `gist`, `book/gist` and `book/gist.py` name one."""
        sources = {page.removeprefix("book/"): self.root / f"{page}.py" for page in self.pages}
        scripts_by_name = {name: script for name, script in sources.items() if script.is_file()}
        names = [name.removeprefix("book/").removesuffix(".py").removesuffix(".ipynb") for name in chapters]
        for name in names:
            if name not in scripts_by_name:
                raise InputError(f"Unknown chapter {name!r}. The chapters are: {', '.join(scripts_by_name)}.")
        return [script for name, script in scripts_by_name.items() if name in names or not names]

    def copy_to(self, output_directory: Path) -> None:
        """Replace `output_directory` with the book's sources, and the top-level Markdown that pages may include."""
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(self.root / "book", output_directory / "book", ignore=shutil.ignore_patterns(".*"))
        for file in (*(self.root / name for name in CONFIGURATION_FILES), *self.root.glob("*.md")):
            shutil.copy(file, output_directory)
