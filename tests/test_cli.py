import json
from dataclasses import replace

import numpy as np
import pytest

import scene_lib as sl
from scene_lib.evaluation import records

FIELDS = {"method", "dataset", "backbone", "accuracy", "mean_class_accuracy", "interval", "splits"}
FIELDS |= {"n_train", "n_test", "seconds"}


def test_evaluate_prints_only_json(run, photos):
    status, stdout, _ = run(
        "evaluate", "imagenet-cnn", photos, "--backbone", "random:test_resnet", "--splits", 2, "--json"
    )
    row = json.loads(stdout)
    assert status == 0
    assert set(row) >= FIELDS
    assert (row["backbone"], row["splits"], row["n_train"], row["n_test"]) == ("random:test_resnet", 2, 24, 12)
    assert 0 <= row["interval"][0] <= row["mean_class_accuracy"] <= row["interval"][1] <= 1


def test_compare_writes_its_records(run, photos, tmp_path):
    arguments = ("compare", photos, "--methods", "gist", "--splits", 1, "--out", tmp_path / "out")
    (row,) = json.loads(run(*arguments, "--json")[1])
    assert records.read_records(tmp_path / "out")[0].summary() == row
    assert f"{row['mean_class_accuracy']:.1%}" in run(*arguments)[1]


def test_results_lists_the_records(run):
    rows = json.loads(run("results", "--json", "--datasets", "nyud2")[1])
    assert {row["dataset"] for row in rows} == {"nyud2"}
    assert all(set(row) >= FIELDS | {"stale"} for row in rows)
    assert "not the official data" in run("results")[1]


def test_data_list_counts_local_images(run):
    rows = json.loads(run("data", "list", "--json")[1])
    local_counts = {row["name"]: row["here"] for row in rows}
    assert local_counts.items() >= {"scene15": 0, "ot8": 0, "nyud2": 0, "rooms": 1600}.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate gists rooms", "Did you mean 'gist'"),
        ("evaluate gist nowhere", "'nowhere' is neither"),
        ("evaluate gist scene15", "could not be downloaded"),
        ("evaluate gist rooms --backbone resnet18", "no parameter 'backbone'"),
        ("evaluate imagenet-cnn rooms --backbone resnet19", "resnet19"),
        ("evaluate gist rooms --splits 0", "--splits"),
        ("evaluate gist rooms --budget tiny", "--budget"),
        ("evaluate gist rooms --device gpu", "--device"),
        ("evaluate gist rooms --device cuda:99", "--device"),
        ("compare rooms --methods ,", "--methods"),
        ("results --datasets mit", "--datasets"),
        ("data download mit", "'mit'"),
        ("record --studies layer", "'layer'"),
        ("record --studies layers --datasets mit67", "mit67"),
        ("book --stored --refresh", "--stored"),
    ],
)
def test_invalid_input_exits_2_with_a_message(run, arguments, message):
    status, stdout, stderr = run(*arguments.split())
    assert (status, stdout) == (2, "")
    assert message in stderr


class TestReproduce:
    @pytest.fixture
    def store_record(self, rooms, tmp_path, monkeypatch):
        """`store_record(name, **changes)` writes a modified copy of a computed result to the recorded results."""
        from scene_lib.evaluation import reproduction

        load_dataset = reproduction.load_dataset
        monkeypatch.setattr(
            reproduction, "load_dataset", lambda name, budget: rooms if name == "rooms" else load_dataset(name)
        )
        monkeypatch.setattr(records, "RECORDS_DIRECTORY", tmp_path)
        result = sl.evaluate(sl.create_method("gist", size=32), rooms, splits=2, seed=3)

        def write_record(name, **changes):
            records.write_record(replace(result, **changes), tmp_path / "rooms" / f"gist.{name}.json")

        write_record.result = result
        return write_record

    def test_passes_on_a_matching_record_and_counts_incomparable_ones_separately(self, run, store_record):
        store_record("true")
        store_record("other data", fingerprint="0" * 16)
        store_record("other weights", weights=["other@0"])
        store_record("no data", dataset="nyud2")
        status, stdout, _ = run("reproduce")
        assert (status, stdout.count("passed")) == (0, 1)
        assert "1 compared, 3 not compared" in stdout

    def test_sample_counts_only_reruns_and_within_excludes_slow_records(self, run, store_record):
        for index in range(3):
            store_record(f"true {index}", seconds=index)
        for index in range(9):
            store_record(f"no data {index}", dataset="nyud2", seconds=0)

        def get_verdicts(*options):
            return [row["verdict"] for row in json.loads(run("reproduce", *options, "--json")[1])]

        assert get_verdicts("--sample", 2).count("passed") == 2
        assert get_verdicts("--sample", 5, "--within", 0.5).count("passed") == 1

    def test_fails_when_a_result_is_out_of_tolerance(self, run, store_record):
        predictions = store_record.result.predictions
        store_record("moved", predictions=np.where(predictions == 1, 0, predictions))
        status, stdout, _ = run("reproduce")
        assert status == 1
        assert "1 out of tolerance" in stdout

    def test_fails_when_nothing_was_compared_but_prints_both_accuracies(self, run, store_record):
        store_record("other data", fingerprint="0" * 16)
        status, stdout, stderr = run("reproduce", "--json")
        (row,) = json.loads(stdout)
        assert (status, row["verdict"], row["rerun"]) == (1, "not compared", row["recorded"])
        assert "0 compared, 1 not compared" in stderr
