"""Every registered method is named by a `mechanism` marker, which `conftest.py` describes."""

import runpy
from pathlib import Path

import scene_lib as sl


def test_every_method_has_a_mechanism_test():
    # Reading the modules makes the result independent of which tests this run collects.
    namespaces = [runpy.run_path(str(path)) for path in Path(__file__).parent.glob("test_*.py")]
    tests = [value for namespace in namespaces for key, value in namespace.items() if key.startswith("test_")]
    markers = [marker for test in tests for marker in getattr(test, "pytestmark", ())]
    cases = [case for marker in markers if marker.name == "parametrize" for case in marker.args[1]]
    markers += [marker for case in cases for marker in getattr(case, "marks", ())]
    assert {marker.args[0] for marker in markers if marker.name == "mechanism"} == set(sl.list_methods())
