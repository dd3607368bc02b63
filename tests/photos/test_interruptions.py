"""SIGINT, SIGKILL and a full disk corrupt no file, and a rerun resumes."""

import errno
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import scene_lib as sl
from scene_lib.evaluation import records
from scene_lib.runtime import settings
from scene_lib.runtime.cache import FeatureCache

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-c", "from scene_lib.cli import main; main()"]
METHODS = "tiny-image", "gist", "colour-histogram"
# A signature and one method's feature for each image, and the result of the duplicate search.
ENTRY_COUNT = 2 * 36 + 1


def extract_scores(rows):
    return [(row["method"], row["mean_class_accuracy"], row["interval"]) for row in rows]


def list_cache_entries():
    return sorted((settings.get_cache_directory() / "features").glob("*/[0-9a-f]*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_compare_resumes(run, photos, tmp_path, monkeypatch, signal_number):
    arguments = [
        "compare",
        photos,
        "--methods",
        ",".join(METHODS),
        "--splits",
        "1",
        "--out",
        tmp_path / "out",
        "--json",
    ]
    # A background test run ignores SIGINT, and its child processes would inherit that.
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        [*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        # Wait until the duplicate search and the first method are cached, so the second method is running.
        while process.poll() is None and len(list_cache_entries()) <= ENTRY_COUNT:
            time.sleep(0.002)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    saved_results = records.read_records(tmp_path / "out")
    assert 1 <= len(saved_results) < 3
    assert all(FeatureCache().read_entry(path.name) for path in list_cache_entries())
    rows = json.loads(run(*arguments)[1])
    assert all(result.summary() in rows for result in saved_results)
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path / "cold"))
    assert extract_scores(rows) == extract_scores(sl.compare(METHODS, photos, splits=1).summaries())


def test_two_processes_share_a_cache(photos, tmp_path, monkeypatch):
    command = [*COMMAND, "evaluate", "gist", photos, "--json"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    rows = [json.loads(process.communicate()[0]) for process in processes]
    assert len(list_cache_entries()) == ENTRY_COUNT
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path / "cold"))
    assert extract_scores(rows) == extract_scores([sl.evaluate("gist", photos).summary()] * 2)


def test_full_disk_preserves_existing_files_and_reports_the_path(run, photos, model_file, tmp_path, monkeypatch):
    compare_arguments = "compare", photos, "--splits", 1, "--out", "out", "--methods"
    run(*compare_arguments, "tiny-image")
    original_contents = {
        path: path.read_bytes() for path in [model_file, *(tmp_path / "out").rglob("*.*")] if path.is_file()
    }
    original_entries, write_bytes = list_cache_entries(), Path.write_bytes

    def write_partially(path, content):
        write_bytes(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_partially)
        status, _, stderr = run("train", photos, "--method", "gist", "--out", model_file)
        assert (status, f"No space left on device: '{model_file}'" in stderr) == (2, True)
        assert run(*compare_arguments, "tiny-image,gist")[0] == 2
    assert {path: path.read_bytes() for path in original_contents} == original_contents
    assert (list_cache_entries(), list(tmp_path.rglob("*.part"))) == (original_entries, [])
    assert run(*compare_arguments, "tiny-image,gist")[0] == 0
