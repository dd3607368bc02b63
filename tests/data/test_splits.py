from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import scene_lib as sl


@pytest.mark.parametrize(
    ("train", "expected"), [(0.7, {"a": 7, "b": 21}), (0.5, {"a": 5, "b": 15}), (4, {"a": 4, "b": 4})]
)
def test_split_takes_the_training_size_from_every_class(noise, train, expected):
    scenes = noise("a" * 10 + "b" * 30, train=train)
    split = sl.split_scenes(scenes)
    assert Counter(scenes[split.train].labels) == expected
    assert sorted([*split.train, *split.test]) == list(range(40))


def test_split_is_fixed_by_its_seed(noise):
    scenes = noise("aaaabbbb", train=0.5)
    assert sl.split_scenes(scenes, 0).train.tolist() == [1, 2, 6, 7]
    assert sl.split_scenes(scenes, 2).train.tolist() != [1, 2, 6, 7]


@pytest.mark.parametrize("seed", range(20))
def test_split_never_divides_groups_or_identical_images(noise, seed):
    random = np.random.default_rng(seed)
    items = list(noise(random.choice(list("abc"), 60).tolist(), [f"g{n}" for n in random.integers(0, 30, 60)]))
    items[1] = replace(items[1], rgb_image=items[0].rgb_image)
    scenes = sl.Scenes(items)
    train, test = (scenes[rows] for rows in sl.split_scenes(scenes, seed))
    assert {scene.group for scene in train}.isdisjoint(scene.group for scene in test)
    assert {scene.digest for scene in train}.isdisjoint(scene.digest for scene in test)
    assert train.classes == test.classes == ["a", "b", "c"]


def test_split_trains_on_one_of_two_large_groups(noise):
    scenes = noise("a" * 10 + "b" * 10, list("xxxxxyyyyy") + [""] * 10, train=0.3)
    assert Counter(scenes[sl.split_scenes(scenes).train].labels) == {"a": 5, "b": 3}


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ("aaaa", None, "two classes"),
        ("aaab", None, "'b' has too few images"),
        ("aabb", list("xyzz"), "'b' cannot be split.*in one group"),
        ("abbcca", list("xxyyzz"), "cannot be split.*other classes"),
    ],
)
def test_split_error_names_the_insufficient_class(noise, labels, groups, message):
    with pytest.raises(sl.InputError, match=message):
        sl.split_scenes(noise(labels, groups))


def test_split_error_names_a_class_without_training_images(noise):
    splits = ["train", "train", "test", "test"]
    scenes = sl.Scenes(replace(scene, split=split) for scene, split in zip(noise("abac"), splits, strict=True))
    with pytest.raises(sl.InputError, match="no training images of 'c'"):
        sl.split_scenes(scenes)


def test_split_approximates_the_fraction_when_groups_span_classes(noise):
    random = np.random.default_rng(0)
    labels = np.concatenate([random.choice(list("abcde"), 20, p=random.dirichlet(np.ones(5))) for _ in range(10)])
    scenes = noise(labels.tolist(), [f"holiday {n // 20}" for n in range(200)])
    assert np.median([len(sl.split_scenes(scenes, seed).train) for seed in range(11)]) == 140


def test_split_tests_on_the_images_outside_a_dominant_group(noise):
    scenes = noise("a" * 20 + "bbbb", ["burst"] * 19 + [""] * 5)
    assert sl.split_scenes(scenes).test[0] == 19


def test_split_accepts_zero_as_a_label(noise):
    assert len(sl.split_scenes(noise([0, 0, 1, 1])).train) == 2
