import hashlib
from collections import Counter

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import scene_lib as sl
from scene_lib.data import nyud2
from scene_lib.data.benchmarks import BENCHMARKS
from scene_lib.data.downloads import compute_contents_digest


@pytest.fixture
def benchmarks(shared, monkeypatch):
    monkeypatch.setenv("SCENE_LIB_DATA", str(shared / "data"))


def test_quick_budget_selects_lowest_name_hashes(photos):
    quick = sl.load_dataset(photos, "quick", per_class=4)
    names = sorted(
        (path.name for path in (photos / "forest").iterdir()),
        key=lambda file_name: hashlib.sha256(file_name.encode()).digest(),
    )
    assert {scene.path.name for scene in quick if scene.label == "forest"} == set(names[:4])
    assert len(sl.split_scenes(quick).train) == 6
    for name in names[6:]:
        (photos / "forest" / name).unlink()
    assert sl.load_dataset(photos, "quick", per_class=4).fingerprint == quick.fingerprint


def test_rooms_is_marked_as_rendered():
    scenes = sl.load_dataset("rooms", "quick")
    assert (len(scenes), scenes.has_depth, scenes.about.indoor["forest"]) == (480, True, False)
    assert "rendered" in repr(scenes)


def test_missing_benchmark_raises_unavailable_error():
    with pytest.raises(sl.UnavailableError, match=r"3\.0 GB.*scene-lib data download nyud2"):
        sl.load_dataset("nyud2")
    with pytest.raises(sl.UnavailableError, match=r"scene_categories\.zip"):
        sl.load_dataset("scene15", "quick")


def test_scene15_matches_published_counts_and_checksum(benchmarks, shared):
    scenes = sl.load_dataset("scene15")
    assert (len(scenes), len(set(scenes.groups)), sum(scenes.about.indoor.values())) == (4485, 4485 - 18, 5)
    assert {"suburb", "office", "tall_building"} < set(scenes.classes)
    assert set(Counter(scenes[sl.split_scenes(scenes).train].labels).values()) == {100}
    assert compute_contents_digest(shared / "data/scene15") == BENCHMARKS["scene15"].sources[1].content_digest


def test_partial_copy_loads_only_under_quick_budget(benchmarks):
    assert len(sl.load_dataset("ot8", "quick")) == 480
    with pytest.raises(sl.UnavailableError, match="60 images of 'coast', not 360"):
        sl.load_dataset("ot8")


def test_nyud2_keeps_its_official_split_and_flags_an_unofficial_copy(benchmarks):
    scenes = sl.load_dataset("nyud2")
    assert [len(rows) for rows in sl.split_scenes(scenes, seed=5)] == [795, 654]
    assert 1 < np.nanmedian(scenes[0].depth()) < 5
    assert "not the official data" in scenes.about.note
    quick = sl.load_dataset("nyud2", "quick")
    assert {scene.split for scene in quick[sl.split_scenes(quick).test]} == {"test"}


def test_nyud2_convert_reads_official_format(tmp_path):
    rng = np.random.default_rng(0)
    images, depths = rng.integers(0, 256, (2, 3, 640, 480), dtype=np.uint8), rng.uniform(1, 9, (2, 640, 480))
    with h5py.File(tmp_path / "labelled.mat", "w") as file:
        file["images"], file["depths"] = images, depths
        for name, words in {"sceneTypes": ["kitchen", "cafe"], "scenes": ["kitchen_0004", "cafe_0001"]}.items():
            codes = [
                file.create_dataset(word, data=[[ord(character)] for character in word], dtype="u2") for word in words
            ]
            file.create_dataset(name, data=[[code.ref for code in codes]], dtype=h5py.ref_dtype)
    savemat(tmp_path / "splits.mat", {"trainNdxs": [[2]], "testNdxs": [[1]]})
    nyud2.convert_official_files([tmp_path / "labelled.mat", tmp_path / "splits.mat"], tmp_path / "set")
    scenes = sl.load_dataset(tmp_path / "set")
    assert [(scene.label, scene.split, scene.group) for scene in scenes] == [
        ("kitchen", "test", "kitchen_0004"),
        ("others", "train", "cafe_0001"),
    ]
    np.testing.assert_array_equal(scenes[1].image(), images[1].transpose(2, 1, 0))
    np.testing.assert_allclose(scenes[1].depth(), depths[1].T, atol=0.00051)
    assert scenes[1].camera.cx == pytest.approx(325.5824 - 1)
