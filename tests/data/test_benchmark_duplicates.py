from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

import scene_lib as sl
from scene_lib.data import benchmark_duplicates
from scene_lib.data.scenes import DatasetMetadata
from scene_lib.data.screening import find_near_duplicates
from scene_lib.evaluation.records import read_records

PHOTOS = (data.chelsea, data.coffee, data.astronaut, data.rocket)


@pytest.fixture
def leaky_split():
    """Two training images, two new test images, and a mirrored copy of a training image as the last test image."""
    images = [Image.fromarray(load()).resize((160, 128)) for load in PHOTOS]
    scenes = sl.Scenes([*images, ImageOps.mirror(images[0])])
    splits = ["train"] * 2 + ["test"] * 3
    return [
        replace(scene, label=label, split=split) for scene, label, split in zip(scenes, "ababa", splits, strict=True)
    ]


def test_benchmark_without_stored_sets_is_searched(leaky_split):
    result = sl.evaluate("tiny-image", sl.Scenes(leaky_split, DatasetMetadata(benchmark="mit67")), splits=1)
    assert (result.summary()["n_train"], result.summary()["n_test"]) == (2, 2)
    assert result.predictions[0, 4] == -1
    assert "not counted" in result.note


def test_users_split_is_kept_and_its_leak_is_reported(leaky_split):
    result = sl.evaluate("tiny-image", leaky_split, splits=1)
    assert result.summary()["n_test"] == 3
    assert "leaks: 1 test image" in result.note


def test_scenes_built_in_python_keep_near_duplicates_on_one_side(leaky_split):
    result = sl.evaluate("tiny-image", [replace(scene, split="") for scene in leaky_split], splits=4)
    is_tested = result.predictions >= 0
    np.testing.assert_array_equal(is_tested[:, 0], is_tested[:, 4])


def test_stored_sets_are_found_by_the_search_and_are_untested_in_records(shared):
    with sl.config_context(data_directory=shared / "data"):
        scenes = sl.load_dataset("scene15")
    sets = benchmark_duplicates._list_duplicate_sets(scenes)
    assert sum(map(len, sets)) == len(benchmark_duplicates._read_stored_sets()["scene15"])
    sample = scenes[[index for indices in sets[::20] for index in indices]]
    assert len(find_near_duplicates(sample)) >= 0.9 * len(sets[::20])

    train, test = sl.split_scenes(scenes)
    train_indices, test_indices = set(train.tolist()), set(test.tolist())
    assert len(train) == 1500
    assert not [
        indices for indices in sets if train_indices.intersection(indices) and test_indices.intersection(indices)
    ]
    for record in read_records(datasets=["scene15"]):
        np.testing.assert_array_equal(np.flatnonzero(record.predictions[0] >= 0), test)
