"""Splitting scenes into training and test images.

A scene is one image with its label and other metadata. A protocol is a dataset's rule for dividing its images into
training and test sets. A partition is one of several official splits. A leak is a test image with a near-duplicate or a
member of its group in training. A class's quota is its target number of training images.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from scene_lib.data.benchmark_duplicates import find_leaked_images
from scene_lib.data.scenes import Scenes
from scene_lib.data.screening import find_dominant_groups
from scene_lib.runtime.errors import InputError

MAX_ATTEMPTS = 20


class Split(NamedTuple):
    """The indices of the training scenes and of the test scenes."""

    train: np.ndarray
    test: np.ndarray


def split_scenes(scenes: Scenes, seed: int = 0) -> Split:
    """Return the dataset's official split if it has one, else a random split of each class by its protocol.

    A random split never divides one of `scenes.groups`: identical files, the near-duplicates that `load_dataset`
    found, and the frames of one `group`.

    Parameters
    ----------
    scenes : Scenes
    seed : int
        Selects the random split or, where there are several official partitions, the partition: 0 gives the first.

    Returns
    -------
    Split
        Neither set has the images that an official partition does not use, or the test images of a benchmark that
        have a near-duplicate in training.

    Raises
    ------
    InputError
        If a class is too small, or no random split is free of leaks.
    """
    validate_classes(scenes)
    if any(scene.split for scene in scenes):
        train, test = _get_official_masks(scenes, seed)
        _validate_training_classes(scenes, train)
    else:
        train = _draw_training_mask(scenes, seed)
        test = ~train
    test &= ~find_leaked_images(scenes, train)
    if not test.any():
        raise InputError(f"{scenes.about.name} has no test images.")
    return Split(np.flatnonzero(train), np.flatnonzero(test))


def validate_classes(scenes: Scenes) -> None:
    """Raise `InputError` if the labels cannot be learned and tested. No image is read.

    Parameters
    ----------
    scenes : Scenes
        Every scene needs a label, and there must be two classes or more. Without an official split, each class needs at
        least two images.
    """
    if unlabelled := [scene.name for scene in scenes if scene.label == ""]:
        raise InputError(f"{unlabelled[0]} has no label.")
    classes, counts = np.unique(scenes.labels, return_counts=True)
    if len(classes) < 2:
        raise InputError(f"{scenes.about.name} needs at least two classes; it has {classes.tolist()}.")
    if any(scene.split for scene in scenes):
        _validate_training_classes(scenes, _get_official_masks(scenes, 0)[0])
    elif singletons := classes[counts < 2].tolist():
        raise InputError(f"The class {singletons[0]!r} has too few images: it has one, and needs at least two.")


def list_split_caveats(scenes: Scenes, split: Split) -> list[str]:
    """List the leaks of a split, and the classes that it tests poorly or not at all.

    Parameters
    ----------
    scenes : Scenes
    split : Split

    Returns
    -------
    list of str
        Sentences for a result's note.
    """
    groups, caveats = scenes.groups, []
    if count := np.isin(groups[split.test], groups[split.train]).sum():
        caveats.append(f"The given split leaks: {count} test images have a duplicate or a group member in training.")
    is_training = np.isin(np.arange(len(scenes)), split.train)
    if find_leaked_images(scenes, is_training).any():
        caveats.append("Test images with a near-duplicate in training are not counted.")
    if untested := np.setdiff1d(scenes.labels, scenes.labels[split.test]).tolist():
        caveats.append(f"These classes have no test images, and are not in the mean: {', '.join(untested)}.")
    if not any(scene.split for scene in scenes) and (labels := find_dominant_groups(scenes)):
        caveats.append(
            "Nearly all images of these classes are in one group, so they train or test on very few; "
            f"supply a split or groups: {', '.join(labels)}."
        )
    return caveats


def _validate_training_classes(scenes: Scenes, train: np.ndarray) -> None:
    if missing := np.setdiff1d(scenes.labels, scenes.labels[train]).tolist():
        raise InputError(f"{scenes.about.name} has no training images of {', '.join(map(repr, missing))}.")


def _get_official_masks(scenes: Scenes, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test masks. A dataset with one partition uses it for every seed."""
    assignments = [str(scene.split).split(",") for scene in scenes]
    if (partition_count := min(map(len, assignments))) == 1:
        train = np.array([assignment[0] == "train" for assignment in assignments])
        return train, ~train
    if not 0 <= seed < partition_count:
        raise InputError(
            f"{scenes.about.name} has {partition_count} official partitions, but partition {seed + 1} was "
            f"requested. The number of splits plus the seed must be at most {partition_count}."
        )
    partition = np.array([assignment[seed] for assignment in assignments])
    return partition == "train", partition == "test"


def _fits_quotas(counts: dict[int, int], remaining: list[int]) -> bool:
    """Return whether a group's per-class `counts` are all within the `remaining` training quotas."""
    return all(count <= remaining[label] for label, count in counts.items())


def _reduces_quota_error(counts: dict[int, int], remaining: list[int]) -> bool:
    """Return whether selecting a group with per-class `counts` reduces the L1 norm of the `remaining` quotas."""
    return sum(abs(remaining[label]) - abs(remaining[label] - count) for label, count in counts.items()) > 0


def _draw_training_mask(scenes: Scenes, seed: int) -> np.ndarray:
    """Select whole groups, in random order, that fit the classes' quotas or reduce the distance to them."""
    classes, labels = np.unique(scenes.labels, return_inverse=True)
    groups, train_size, class_sizes = scenes.groups, scenes.about.train, np.bincount(labels)
    quotas = (
        np.full_like(class_sizes, train_size)
        if train_size >= 1
        else np.floor(train_size * class_sizes + 1e-9).astype(int)
    )
    if (small_classes := np.flatnonzero(quotas >= class_sizes)).size:
        raise InputError(f"The class {str(classes[small_classes[0]])!r} has too few images to train on {train_size}.")
    class_counts_by_group: list[dict[int, int]] = [{} for _ in range(groups.max() + 1)]
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        class_counts_by_group[group][label] = class_counts_by_group[group].get(label, 0) + 1
    # Each class needs one whole group for training, even if its smallest group exceeds its quota.
    min_group_sizes = class_sizes.copy()
    for counts in class_counts_by_group:
        for label, count in counts.items():
            min_group_sizes[label] = min(min_group_sizes[label], count)
    if (unsplit_classes := np.flatnonzero(min_group_sizes == class_sizes)).size:
        names = [scenes[index].name for index in np.flatnonzero(labels == unsplit_classes[0])]
        cause = f"its {len(names):,} images, such as {names[0]} and {names[-1]}, are near-duplicates or in one group"
        raise _build_leak_error(str(classes[unsplit_classes[0]]), cause)
    # RandomState, unlike Generator, guarantees the same stream in every NumPy release.
    random_state = np.random.RandomState(seed)
    for attempt in range(2 * MAX_ATTEMPTS):
        remaining_quotas = np.maximum(quotas, min_group_sizes).tolist()
        selected = np.zeros(len(class_counts_by_group), dtype=bool)
        order = random_state.permutation(len(class_counts_by_group))
        candidates = product((_fits_quotas, _reduces_quota_error), order)
        if attempt >= MAX_ATTEMPTS:
            # Small groups followed by a large one can exhaust a class. In descending size, small ones remain to test.
            order = order[np.argsort(-np.bincount(groups)[order], kind="stable")]
            candidates = product((_reduces_quota_error,), order)
        for should_select, group in candidates:
            if not selected[group] and should_select(class_counts_by_group[group], remaining_quotas):
                selected[group] = True
                for label, count in class_counts_by_group[group].items():
                    remaining_quotas[label] -= count
        train_counts = np.bincount(labels[selected[groups]], minlength=len(class_sizes))
        if not (unsplit_classes := np.flatnonzero((train_counts == 0) | (train_counts == class_sizes))).size:
            return selected[groups]
    cause = "its few groups of images or near-duplicates also contain images of other classes"
    raise _build_leak_error(str(classes[unsplit_classes[0]]), cause)


def _build_leak_error(label: str, cause: str) -> InputError:
    return InputError(
        f"The class {label!r} cannot be split without a leak, so no accuracy is given: {cause}. Supply a split (train "
        "and test directories, or a split column in labels.csv), or a group column that gives each class at least two "
        "groups, such as days or cameras. `train` fits a model without either."
    )
