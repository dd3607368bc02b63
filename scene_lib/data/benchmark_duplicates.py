"""The test images of a benchmark that have a near-duplicate among its training images.

A benchmark's protocol fixes its splits, so near-duplicates cannot be moved to one side. They are left untested.

A near-duplicate is a copy of an image, possibly resized, cropped or recompressed. A set is the images that are
near-duplicates of each other. The stored sets are precomputed, in the JSON file beside this module.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from scene_lib.data.scenes import Scenes
from scene_lib.data.screening import find_near_duplicates

# The search keeps about 6 KB per image in memory. Of the benchmarks, only the whole of Places365 is larger.
MAX_SEARCHED_IMAGES = 200_000


def find_leaked_images(scenes: Scenes, train: np.ndarray) -> np.ndarray:
    """Find the images of a benchmark that are not in `train` and have a near-duplicate in it.

    Parameters
    ----------
    scenes : Scenes
        A benchmark, or scenes derived from one. Any other dataset has no such images.
    train : ndarray of bool, shape (len(scenes),)
        The training images.

    Returns
    -------
    ndarray of bool, shape (len(scenes),)
    """
    is_leaked = np.zeros(len(scenes), bool)
    for indices in _list_duplicate_sets(scenes):
        # Crops and other views of one image have the same name, and leak only by the user's choice.
        train_names = {scenes[index].name for index in indices if train[index]}
        is_leaked[indices] = [bool(train_names - {scenes[index].name}) for index in indices]
    return is_leaked & ~train


def _list_duplicate_sets(scenes: Scenes) -> list[list[int]]:
    # The combinations of "ot8" with Caltech-101 use its sets.
    benchmark = scenes.about.benchmark.partition("+")[0]
    if (set_indices := _read_stored_sets().get(benchmark)) is None:
        return find_near_duplicates(scenes) if benchmark and len(scenes) <= MAX_SEARCHED_IMAGES else []
    sets: dict[int, list[int]] = {}
    for index, scene in enumerate(scenes):
        if scene.name in set_indices:
            sets.setdefault(set_indices[scene.name], []).append(index)
    return list(sets.values())


@cache
def _read_stored_sets() -> dict[str, dict[str, int]]:
    """Return each image's set index, by benchmark and image name. Stored sets are the same on every machine."""
    document = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return {
        benchmark: {name: set_index for set_index, names in enumerate(sets) for name in names}
        for benchmark, sets in document.items()
    }
