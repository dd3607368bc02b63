"""The examples in the library's docstrings run as they are shown."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import scene_lib as sl

ROOT = Path(sl.__file__).parents[1]
MODULE_NAMES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("scene_lib/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
ENTRY_POINTS = [
    "load_dataset",
    "create_method",
    "evaluate",
    "compare",
    "train",
    "predict",
    "save_model",
    "config_context",
]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples_pass(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(module_name), optionflags=doctest.ELLIPSIS)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_point_has_an_example(name):
    assert ">>> " in getattr(sl, name).__doc__
