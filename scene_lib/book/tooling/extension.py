"""The Sphinx extension that lets notebooks contain plain Markdown only.

A citation is a link titled with its BibTeX key, `[Oliva and Torralba, 2001](https://... "cite:oliva2001")`.
A figure's text is in its cell's options, `# %% caption="..." alt="..."`.
"""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from docutils import nodes
from pybtex.backends import plaintext
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

from scene_lib.book.tooling.outputs import is_figure, shows_benchmark_photos
from scene_lib.runtime import settings

logger = logging.getLogger(__name__)

PHOTO_PLACEHOLDER = "*Benchmark photographs are not republished here. Run the chapter to see them.*"


def set_repository(_: Sphinx, config: Config) -> None:
    """Set the repository URL and branch of the theme's buttons."""
    config.html_theme_options.update(
        repository_url=settings.REPOSITORY, repository_branch=settings.BRANCH, use_repository_button=True
    )


def describe_figures(app: Sphinx, page: str, source: list[str]) -> None:
    """Pass each cell's `caption` and `alt` to MyST-NB."""
    if Path(app.env.doc2path(page)).suffix == ".ipynb":
        notebook = json.loads(source[0])
        notebook["cells"] = [part for cell in notebook["cells"] for part in _split_figure_cell(cell)]
        source[0] = json.dumps(notebook)


def _split_figure_cell(cell: dict[str, Any]) -> list[dict[str, Any]]:
    """Split `cell` between figures and other outputs, because MyST-NB captions every output of a cell."""
    if shows_benchmark_photos(cell) and not cell["outputs"]:
        cell["outputs"] = [
            {"output_type": "display_data", "data": {"text/markdown": PHOTO_PLACEHOLDER}, "metadata": {}}
        ]
    parts: list[dict[str, Any]] = []
    for are_figures, outputs in groupby(cell.get("outputs", ()), is_figure):
        metadata = dict(cell["metadata"])
        if are_figures:
            image, figure = {"alt": metadata.get("alt", "")}, {"caption": metadata.get("caption", "")}
            metadata["mystnb"] = {"image": image, "figure": figure}
        if parts:
            metadata["tags"] = [*{*metadata.get("tags", ()), "remove-input"} - {"hide-input"}]
        parts.append({**cell, "id": f"{cell['id']}-{len(parts)}", "metadata": metadata, "outputs": [*outputs]})
    return parts or [cell]


def require_alt_text(_: Sphinx, document: nodes.document) -> None:
    """Log a warning, which fails the build, for each image without alt text."""
    for image in document.findall(nodes.image):
        if not image.get("alt", "").strip():
            logger.warning('A figure has no alt text. In a chapter, write: # %% alt="..."', location=image)


class Citations(SphinxPostTransform):
    """Points each citation link at its entry in the bibliography, keeping the link's text."""

    # Before MyST resolves links to other pages, which drops their titles.
    default_priority = 6

    def run(self, **_: Any) -> None:
        domain: Any = self.env.get_domain("cite")
        entries = {citation.key: citation for citation in domain.citations}
        for link in [*self.document.findall(nodes.reference), *self.document.findall(pending_xref)]:
            scheme, _colon, key = link.get("reftitle", link.get("title", "")).partition(":")
            if scheme != "cite":
                continue
            if not (entry := entries.get(key)):
                logger.warning(f"The bibliography has no entry {key!r}.", location=link)
                continue
            page, summary = entry.bibliography_key.docname, entry.formatted_entry.text.render(plaintext.Backend())
            link.replace_self(
                make_refnode(self.app.builder, self.env.docname, page, entry.citation_id, link[:], summary)
            )


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension's handlers. Sphinx requires this function name."""
    app.connect("config-inited", set_repository)
    app.connect("source-read", describe_figures)
    app.connect("doctree-read", require_alt_text)
    app.add_post_transform(Citations)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
