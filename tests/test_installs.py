"""The installed package works outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip"]
OFFLINE_OPTIONS = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_wheel(directory):
    run_command(*PIP, "wheel", *OFFLINE_OPTIONS, "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def create_git_repository(directory):
    shutil.copytree(ROOT / "scene_lib", directory / "scene_lib")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    for arguments in ("init", "add .", "-c user.name=test -c user.email= commit -m test"):
        run_command("git", *arguments.split(), cwd=directory)
    return f"git+{directory.as_uri()}"


def install_package(create_source, directory):
    run_command(
        *PIP,
        "install",
        *OFFLINE_OPTIONS,
        "--no-compile",
        "--target",
        directory / "site",
        create_source(directory / "source"),
    )
    return directory / "site"


def read_installed_files(site):
    files = (file for name in ("scene_lib", "bin") for file in (site / name).rglob("*") if file.is_file())
    return {file.relative_to(site): file.read_bytes() for file in files}


def test_wheel_and_git_installs_are_identical_and_run_compare_and_predict(photos, siglip, tmp_path):
    site = install_package(build_wheel, tmp_path / "wheel")
    assert read_installed_files(install_package(create_git_repository, tmp_path / "git")) == read_installed_files(site)
    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run_command(
        sys.executable, "-c", "import scene_lib; print(scene_lib.__file__)", **process_options
    ).startswith(str(site))
    command = sys.executable, site / "bin" / "scene-lib"
    run_command(*command, "compare", photos, "--methods", "tiny-image", "--splits", 1, **process_options)
    assert "Leaderboard" in (tmp_path / "scene-lib-report" / "report.html").read_text(encoding="utf-8")
    rows = json.loads(
        run_command(*command, "predict", photos / "forest", "--backbone", siglip.install(), "--json", **process_options)
    )
    assert [set(row) for row in rows] == [{"path", "label", "probability"}] * 12
