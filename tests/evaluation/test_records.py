import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import scene_lib as sl
from scene_lib.evaluation import sweeps
from scene_lib.evaluation.records import is_stale, read_record, read_records, write_record
from scene_lib.evaluation.studies import STUDIES, list_frozen_feature_methods
from scene_lib.features.gist import Gist
from scene_lib.methods.registry import read_published_accuracies


@pytest.fixture(scope="module")
def result(rooms):
    grouped = sl.Scenes((replace(scene, group=f"{scene.label} {scene.seed // 2}") for scene in rooms), rooms.about)
    return sl.evaluate(sl.create_method("gist", size=32), grouped, splits=2)


@pytest.mark.parametrize("step", [1, 200])
def test_record_round_trip_preserves_every_field(result, tmp_path, step):
    predictions = np.where(result.predictions < 0, -1, result.predictions * step)
    result = replace(result, classes=[f"é{n}" for n in range(2 * step + 1)], labels=result.labels * step)
    result = replace(result, predictions=predictions)
    write_record(result, tmp_path / "r.json")
    loaded = read_record(tmp_path / "r.json")
    for field in fields(result):
        np.testing.assert_equal(getattr(loaded, field.name), getattr(result, field.name))
    assert loaded.interval == result.interval


def test_read_record_rejects_an_edited_metric(result, tmp_path):
    path = tmp_path / "r.json"
    write_record(result, path)
    path.write_text(path.read_text().replace(f'"accuracy": {round(result.accuracy, 6)}', '"accuracy": 0.123'))
    with pytest.raises(sl.InputError, match="do not follow from its predictions"):
        read_record(path)


def test_record_checksum_detects_edits_and_ignores_line_endings(result, tmp_path):
    path = tmp_path / "r.json"
    write_record(result, path)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert read_record(path).summary() == result.summary()
    path.write_bytes(content.replace(b'"seeds": [0,', b'"seeds": [8,'))
    with pytest.raises(sl.InputError, match="checksum does not match"):
        read_record(path)


def test_is_stale_detects_changed_parameters_and_versions(result, monkeypatch):
    assert not is_stale(result)
    assert is_stale(replace(result, overrides={"size": 64}))
    assert is_stale(replace(result, overrides={"gone": 1}))
    monkeypatch.setattr(Gist, "version", Gist.version + 1)
    assert is_stale(result)


def test_compare_resumes_after_an_interrupt(rooms, tmp_path, monkeypatch):
    models = [sl.create_method("gist", size=32, blocks=blocks) for blocks in (1, 2, 3)]
    evaluated_blocks, interrupted_blocks = [], [2]

    def evaluate(model, *arguments):
        if model[0].blocks in interrupted_blocks:
            raise KeyboardInterrupt
        evaluated_blocks.append(model[0].blocks)
        return sl.evaluate(model, *arguments)

    monkeypatch.setattr(sweeps, "evaluate", evaluate)
    with pytest.raises(KeyboardInterrupt):
        sl.compare(models, rooms, splits=1, out=tmp_path)
    interrupted_blocks.clear()
    assert [record.dimension for record in sl.compare(models, rooms, splits=1, out=tmp_path)] == [32, 128, 288]
    assert evaluated_blocks == [1, 2, 3]
    sl.compare(models[:1], sl.Scenes(rooms[1:], rooms.about), splits=1, out=tmp_path)
    sl.compare(models[1:2], rooms, splits=2, out=tmp_path)
    sl.compare([models[2].set_params(kernelsvm__C=1.0)], rooms, splits=1, out=tmp_path)
    assert evaluated_blocks == [1, 2, 3, 1, 2, 3]
    assert len(read_records(tmp_path)) == 6


def test_compare_does_not_overwrite_an_unrelated_file(rooms, tmp_path):
    model = sl.create_method("gist", size=32)
    sl.compare([model], rooms, splits=1, out=tmp_path)
    (path,) = tmp_path.glob("*/*.json")
    path.write_text('{"mine": true}')
    with pytest.raises(sl.InputError, match="not a valid record"):
        sl.compare([model], rooms, splits=1, out=tmp_path)
    assert path.read_text() == '{"mine": true}'


def test_every_method_is_recorded_and_no_record_is_stale():
    records = read_records()
    assert [(record.method, record.dataset) for record in records if is_stale(record)] == []
    recorded = {
        (record.method, record.dataset) for record in records if len(record.seeds) == 3 and not record.overrides
    }
    cards = [card for card in map(sl.method_card, sl.list_methods()) if not card.requires_specific_weights]
    assert {(card.name, "nyud2") for card in cards} <= recorded
    assert {(card.name, "scene15") for card in cards if "depth" not in card.needs} <= recorded


@pytest.mark.parametrize("dataset", ["scene15", "nyud2"])
def test_every_record_has_a_control_with_the_same_backbones(dataset):
    table = sl.recorded_results(dataset=dataset)
    assert [
        record.title for record in table if sl.method_card(record.method).control and not table.control_of(record)
    ] == []
    subset = sl.recorded_results(["fosnet", "imagenet-cnn"], dataset)
    assert subset.control_of(subset["fosnet"]).backbone == "resnet18+siglip"


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_is_recorded_and_not_stale(name):
    study = sl.recorded_study(name)
    assert len(study)
    assert not any(map(is_stale, study))


def test_comparison_studies_cover_every_method():
    subset, dinov2_methods = (
        {record.method for record in sl.recorded_study(name)} for name in ("ten-a-class", "dinov2")
    )
    assert {record.method for record in read_records(datasets=["scene15"])} & set(sl.list_methods()) <= subset
    assert dinov2_methods == set(list_frozen_feature_methods())


@pytest.mark.parametrize(
    ("method", "dataset", "min_accuracy"),
    [
        ("imagenet-cnn", "scene15", 0.905),
        ("dinov2-probe", "scene15", 0.955),
        ("imagenet-cnn", "nyud2", 0.56),
        ("dinov2-probe", "nyud2", 0.74),
        ("siglip-probe", "scene15", 0.96),
        ("siglip-probe", "nyud2", 0.80),
        ("spm", "scene15", 0.80),
        ("scspm", "scene15", 0.80),
        ("llc", "scene15", 0.78),
        ("centrist", "scene15", 0.80),
        ("ifv", "scene15", 0.84),
    ],
)
def test_recorded_accuracies_reach_their_targets(method, dataset, min_accuracy):
    assert sl.recorded_results([method], dataset)[method].mean_class_accuracy >= min_accuracy


def test_record_fingerprints_match_the_loaded_datasets(shared, monkeypatch):
    monkeypatch.setenv("SCENE_LIB_DATA", str(shared / "data"))
    for dataset in ("scene15", "nyud2"):
        assert {record.fingerprint for record in read_records(datasets=[dataset])} == {
            sl.load_dataset(dataset).fingerprint
        }


def test_readme_accuracies_match_the_records():
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \| (.*) \|$", readme, re.MULTILINE)
    assert rows
    for name, readme_cells in rows:
        results = [sl.recorded_results(name, dataset)[name] for dataset in ("scene15", "nyud2")]
        cells = [f"{record.headline} ({record.bounds})".replace("%", "") for record in results]
        assert readme_cells == " | ".join([*cells, str(results[0].cost)])


@pytest.mark.parametrize("method", ["gist", "colour-histogram", "gist-colour"])
def test_the_eight_scene_results_are_within_three_points_of_the_slides(method):
    (slides,) = (row.accuracy for row in read_published_accuracies() if (row.method, row.dataset) == (method, "ot8"))
    assert sl.recorded_results(method, "ot8")[method].mean_class_accuracy == pytest.approx(slides, abs=0.03)
