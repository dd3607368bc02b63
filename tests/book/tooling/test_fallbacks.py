"""The summary at the end of `scene-lib book`."""

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from scene_lib.book.tooling import build, execution
from scene_lib.checked import say
from scene_lib.cli.book import book as run_book_command
from scene_lib.cli.options import Budget
from scene_lib.report import chapter
from scene_lib.runtime import settings


@pytest.fixture
def run_book(mini_book, monkeypatch, capsys):
    """Return a function that runs the command on chapters given as callables, without kernels or Sphinx."""

    def execute_chapter(run_chapter):
        displayed = [say("A result.")]
        monkeypatch.setattr(chapter, "display", displayed.append)
        run_chapter()
        bundles = [checked._repr_mimebundle_() for checked in displayed]
        outputs = [new_output("display_data", data, metadata=metadata) for data, metadata in bundles]
        return new_notebook(cells=[new_markdown_cell("# Title"), new_code_cell(outputs=outputs)])

    def run_command(budget, **chapters):
        root = mini_book(**dict.fromkeys(chapters, "# %%\n")).root
        notebooks = [(root / f"book/{name}.py", execute_chapter(function)) for name, function in chapters.items()]
        monkeypatch.chdir(root)
        monkeypatch.setattr(execution, "run_chapters", lambda *_: notebooks)
        monkeypatch.setattr(build, "_render_html", lambda *_: root)
        run_book_command(budget=budget)
        return capsys.readouterr().err.splitlines()

    return run_command


def test_summary_names_each_chapter_with_its_remedy(run_book):
    lines = run_book(
        Budget.full,
        index=lambda: None,
        gist=lambda: [chapter.dataset_or_rooms("scene15", "quick", per_class=2) for _ in range(2)],
        depth=lambda: chapter.load_optional_dataset("nyud2", "full"),
        places=lambda: chapter.has_weights("places365-resnet18"),
    )
    assert lines[1:7:2] == ["gist:", "depth:", "places:"]
    assert "rendered `rooms`" in lines[2]
    assert "`scene-lib data download scene15`" in lines[2]
    assert "`scene-lib data download nyud2`" in lines[4]
    assert f"save it as {settings.get_data_directory() / 'weights/resnet18_places365.pth.tar'}" in lines[6]
    assert "SCENE_LIB_OFFLINE=1" in lines[7]
    assert lines[8:] == ["Then rerun them: scene-lib book gist depth places --budget full"]


def test_summary_is_empty_without_fallbacks(run_book):
    assert run_book(Budget.quick, index=lambda: None) == []
