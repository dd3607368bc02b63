import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

from scene_lib.parts import Part

PACKAGE_NAMES = [
    f"scene_lib.{name}"
    for name in (
        "applications",
        "classifiers",
        "encoders",
        "features",
        "networks",
        "regions",
        "rgbd",
        "semantic",
        "unsupervised",
    )
]


@pytest.mark.parametrize("package_name", PACKAGE_NAMES)
def test_package_exports_exactly_its_public_estimators(package_name):
    package = import_module(package_name)
    estimators = {
        name: value
        for module in pkgutil.walk_packages(package.__path__, f"{package_name}.")
        for name, value in vars(import_module(module.name)).items()
        if isinstance(value, type) and issubclass(value, Part) and value.__module__ == module.name and name[0] != "_"
    }
    assert estimators
    assert {name: getattr(package, name) for name in package.__all__} == estimators


def test_importing_the_packages_does_not_import_torch():
    code = f"import sys, {', '.join(PACKAGE_NAMES)}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
