"""`--device` applies to one command, and to the kernels that it starts."""

import os
from types import SimpleNamespace

import pytest

import scene_lib as sl
from scene_lib.book import tooling as book
from scene_lib.book.tooling import execution
from scene_lib.runtime import settings


def test_device_option_applies_during_the_command_without_changing_the_environment(run, photos, monkeypatch):
    observed, evaluate = [], sl.evaluate

    def evaluate_and_log(*arguments):
        observed.append((settings.get_setting("SCENE_LIB_DEVICE"), os.environ["SCENE_LIB_DEVICE"]))
        return evaluate(*arguments)

    monkeypatch.setattr(sl, "evaluate", evaluate_and_log)
    assert run("evaluate", "tiny-image", photos, "--splits", 1, "--device", "cpu:0")[0] == 0
    assert observed == [("cpu:0", "cpu")]
    assert settings.get_setting("SCENE_LIB_DEVICE") == "cpu"


@pytest.mark.parametrize("options", ["--device gpu", "--device cpu:0", "--device cpu:0 --splits 0"])
def test_device_is_restored_after_a_failed_command(run, options):
    assert run("evaluate", "unknown-method", "rooms", *options.split())[0] == 2
    assert settings.get_setting("SCENE_LIB_DEVICE") == "cpu"


def test_book_command_passes_the_device_to_its_kernels(run, tmp_path, monkeypatch):
    script = tmp_path / "index.py"
    script.write_text('# %%\nimport os\nprint(os.environ["SCENE_LIB_DEVICE"])\n')
    notebooks = {}

    def run_single_chapter(root, chapters):
        notebooks.update(execution.run_chapters(SimpleNamespace(root=tmp_path), [script], {}, tmp_path))
        return [script]

    monkeypatch.setattr(book, "refresh_notebooks", run_single_chapter)
    assert run("book", "--refresh", "--device", "cpu:0")[0] == 0
    assert notebooks[script].cells[-1].outputs[0].text == "cpu:0\n"
    assert os.environ["SCENE_LIB_DEVICE"] == "cpu"
