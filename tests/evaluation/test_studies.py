from dataclasses import replace

import scene_lib as sl
from scene_lib.evaluation import studies


def test_study_runs_on_the_requested_dataset_and_is_filtered_by_parameters(rooms, tmp_path, monkeypatch):
    def create_small_method(name, **overrides):
        return sl.create_method(name, backbone="random:test_resnet", size=64, **overrides)

    monkeypatch.setattr(studies, "STUDIES_DIRECTORY", tmp_path)
    monkeypatch.setattr(studies, "create_method", create_small_method)
    monkeypatch.setattr(studies, "load_dataset", {"rooms": rooms}.get)
    (table,) = studies.record_studies(["fusion"], ["rooms"])
    stored = sl.recorded_study("fusion", "rooms")
    assert sorted(result.accuracy for result in stored) == sorted(result.accuracy for result in table)
    # "scores" and "product" are defaults, so no record has them among its overrides.
    counts = [len(stored.where(**query)) for query in ({"fusion": "scores"}, {"rule": "product"}, {"rule": "sum"})]
    assert counts == [1, 1, 2]
    assert (len(stored.where("g-ms2f")), len(stored.where("ftotlm"))) == (4, 0)


def test_leaked_crops_keep_the_training_fraction_of_an_official_split(rooms):
    official = sl.Scenes(
        replace(scene, split="test" if index % 4 == 0 else "train") for index, scene in enumerate(rooms)
    )
    leaked = studies.augment_before_splitting(official)
    assert len(sl.split_scenes(leaked).train) == 0.75 * len(leaked) == 0.75 * 5 * len(rooms)


def test_recorded_study_selects_by_dataset_name_not_directory_name():
    assert [result.method for result in sl.recorded_study("leakage", "scene15 with leaked crops")] == ["ftotlm"]
