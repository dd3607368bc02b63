import json
import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

import scene_lib as sl
from scene_lib.evaluation import cluster
from scene_lib.features import extraction
from scene_lib.runtime import settings

pytestmark = pytest.mark.slow

BACKBONE = "random:test_resnet"


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


def count_cache_entries():
    return len(list((settings.get_cache_directory() / "features").glob("*/[0-9a-f]*")))


def test_compare_survives_a_killed_worker_and_matches_a_serial_run(client, photos, tmp_path, monkeypatch):
    scenes = sl.load_dataset(photos)
    models = ["gist", "tiny-image", sl.create_method("imagenet-cnn", backbone=BACKBONE)]
    models.append(sl.create_method("fv-cnn", backbone=BACKBONE, sizes=96, components=2, dimensions=4))
    monkeypatch.setattr(cluster, "SHARD_SIZE", 8)
    worker_pids, killed_pids = client.run(os.getpid), []

    def kill_busy_worker():
        while not killed_pids and not done.is_set():
            if count_cache_entries() > len(scenes) and (
                busy := [name for name, tasks in client.processing().items() if tasks]
            ):
                killed_pids.append(worker_pids[busy[0]])
                os.kill(killed_pids[0], signal.SIGKILL)
            time.sleep(0.01)

    done, killer = threading.Event(), threading.Thread(target=kill_busy_worker)
    killer.start()
    try:
        distributed_results = sl.compare(models, scenes, splits=2, scheduler=client.scheduler.address)
    finally:
        done.set()
        killer.join()
    assert len(killed_pids) == 1
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path / "cold"))
    for distributed_result, serial_result in zip(
        distributed_results, sl.compare(models, scenes, splits=2), strict=True
    ):
        np.testing.assert_array_equal(distributed_result.predictions, serial_result.predictions)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("gist", {}),
        ("rgbd-concat", {"backbone": BACKBONE, "size": 64}),
        ("weldon", {"backbone": BACKBONE, "size": 64, "epochs": 1}),
        ("m2m-bilstm", {"backbone": BACKBONE, "size": 64, "epochs": 1}),
    ],
)
def test_shards_cache_every_frozen_feature(client, rooms, monkeypatch, name, overrides):
    monkeypatch.setattr(cluster, "SHARD_SIZE", 8)
    monkeypatch.setattr(extraction._Extraction, "_write_cache", None)
    assert sl.train(rooms, sl.create_method(name, **overrides), client).classes_.tolist() == rooms.classes


def test_compare_keeps_other_results_when_a_method_fails_on_a_worker(client, rooms):
    with pytest.warns(sl.SkippedWarning, match="size must be at least"):
        table = sl.compare([sl.create_method("gist", size=2), "tiny-image"], rooms, splits=1, scheduler=client)
    assert ([result.method for result in table], list(table.failures)) == (["tiny-image"], ["gist (size=2)"])


def test_compare_command_accepts_a_scheduler_file(client, run, photos, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    status, stdout, _ = run("compare", photos, "--methods", "tiny-image", "--scheduler", "scheduler.json", "--json")
    assert (status, json.loads(stdout)[0]["accuracy"]) == (0, sl.evaluate("tiny-image", photos).accuracy)


def test_compare_command_reports_a_missing_scheduler_or_dask(run, photos, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        arguments = (
            "compare",
            photos,
            "--methods",
            "gist",
            "--scheduler",
            f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}",
        )
        status, _, stderr = run(*arguments)
        assert (status, "no Dask scheduler answers" in stderr) == (2, True)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "scene-lib[dask]" in run(*arguments)[2]


def test_config_context_reaches_tasks_without_changing_their_environment(client):
    def read_precision():
        return settings.get_setting("SCENE_LIB_PRECISION"), os.environ.get("SCENE_LIB_PRECISION")

    with sl.config_context(precision="bfloat16"), cluster.connect_cluster(client) as connection:
        ((_, (effective, environment)),) = connection.run_tasks(read_precision, [()])
    assert effective == "bfloat16" != environment
