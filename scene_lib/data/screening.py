"""The checks on a user's images: which cannot be read, and which are near-duplicates of each other.

A scene is one image with its label and other metadata. A near-duplicate is a copy of an image, possibly resized,
cropped or recompressed, and its `original` is the name of the first copy. A signature is the thumbnail and descriptors
by which images are compared. A group is a set of images that a random split keeps on one side; the given groups are
those that the user named in `Scene.group`.
"""

import hashlib
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet

from scene_lib.data.duplicates.search import find_duplicate_sets
from scene_lib.data.duplicates.signature import DECODE_SIZE, SIGNATURE, compute_signature
from scene_lib.data.images import DECODER_VERSION
from scene_lib.data.scene import FileScene, Scene
from scene_lib.data.scenes import Scenes, SkippedFile
from scene_lib.runtime.cache import Entry, FeatureCache
from scene_lib.runtime.errors import InputError, SkippedWarning
from scene_lib.runtime.progress import show_progress
from scene_lib.runtime.workers import map_in_threads

# Raise VERSION whenever a signature, the search's result or the verdict on a depth map changes.
VERSION, BATCH_SIZE = 2, 32
# A group that contains at least this fraction of a class leaves too few other images to train or test on.
DOMINANT_FRACTION = 0.9
GROUPS_NOTE = "Near-duplicates in different given groups may be on both sides of a split: the groups decide."


def screen_scenes(scenes: Scenes) -> Scenes:
    """Drop the scenes whose image or depth map cannot be read, and group the near-duplicates among the rest.

    Parameters
    ----------
    scenes : Scenes

    Returns
    -------
    Scenes
        The readable scenes, as from `group_near_duplicates`. The others are in `about.skipped`, and are named in a
        `SkippedWarning`.

    Raises
    ------
    InputError
        If every depth map is rejected, or a class has no readable scene.
    """
    errors = _find_errors(iterate_signatures(scenes.items))
    with_depth = [index for index, scene in enumerate(scenes) if index not in errors and _has_depth_file(scene)]
    depth_errors = _find_errors(_map_cached(_check_depth, _build_depth_key, [scenes[index] for index in with_depth]))
    if with_depth and len(depth_errors) == len(with_depth):
        raise depth_errors[0]
    errors |= {with_depth[position]: error for position, error in depth_errors.items()}
    readable = [scene for index, scene in enumerate(scenes) if index not in errors]
    if empty_classes := sorted(set(scenes.classes) - {str(scene.label) for scene in readable}):
        example = next(error for index, error in errors.items() if str(scenes[index].label) == empty_classes[0])
        raise InputError(f"No image of the class {empty_classes[0]!r} can be read. {example}")
    about = scenes.about
    if skipped := (*about.skipped, *(SkippedFile(scenes[index].name, str(errors[index])) for index in sorted(errors))):
        summary = f"Skipped {len(skipped):,} of {len(readable) + len(skipped):,} files."
        warnings.warn("\n  ".join([summary, *(file.error for file in skipped)]), SkippedWarning, stacklevel=1)
        about = replace(about, skipped=skipped, note=f"{about.note} {summary}".strip())
    return _assign_originals(Scenes(readable, about))


def group_near_duplicates(scenes: Scenes) -> Scenes:
    """Give the near-duplicates of one image the same `original`, so that `Scenes.groups` joins them.

    Where that would put nearly all of a class in one group although its scenes name several groups, as with a fixed
    camera's days, those groups decide, and `about.note` says so.

    Parameters
    ----------
    scenes : Scenes

    Returns
    -------
    Scenes
        The same scenes in the same order. A built-in dataset is returned as it is, since it has its own protocol.
    """
    return scenes if scenes.about.benchmark or scenes.about.rendered else _assign_originals(scenes)


def find_dominant_groups(scenes: Scenes) -> dict[str, np.ndarray]:
    """Find the classes of which one group contains nearly all images.

    Parameters
    ----------
    scenes : Scenes

    Returns
    -------
    dict of str to ndarray
        For each such class, the indices of its scenes in that group.
    """
    labels, groups, dominant_groups = scenes.labels, scenes.groups, {}
    for label in scenes.classes:
        indices = np.flatnonzero(labels == label)
        members = indices[groups[indices] == np.bincount(groups[indices]).argmax()]
        if len(members) >= DOMINANT_FRACTION * len(indices):
            dominant_groups[label] = members
    return dominant_groups


def find_near_duplicates(scenes: Scenes) -> list[list[int]]:
    """Find the sets of images that are copies of each other, edited or not. The result is cached.

    Parameters
    ----------
    scenes : Scenes
        Any scenes, a benchmark's included. Labels, groups and splits are ignored.

    Returns
    -------
    list of list of int
        Disjoint sets of two or more indices into `scenes`, sorted.

    Raises
    ------
    InputError
        If an image cannot be read.
    """
    indices_by_digest = defaultdict(list)
    for index, scene in enumerate(scenes):
        indices_by_digest[scene.digest].append(index)
    # Searching in the order of the digests makes the result independent of the files' names and order.
    digests = sorted(indices_by_digest)
    if not digests:
        return []
    cache, key = FeatureCache(), _build_key("near-duplicates", *digests)
    if not (entry := cache.read_entry(key)):
        start, signatures = time.perf_counter(), np.zeros(len(digests), SIGNATURE)
        for index, signature in enumerate(
            iterate_signatures([scenes[indices_by_digest[digest][0]] for digest in digests])
        ):
            if isinstance(signature, InputError):
                raise signature
            signatures[index] = signature.view(SIGNATURE)[0]
        entry = Entry(torch.from_numpy(find_duplicate_sets(signatures)), time.perf_counter() - start)
        cache.write_entries({key: entry})
    sets: dict[int, list[int]] = defaultdict(list)
    for digest, set_index in zip(digests, entry.value.tolist(), strict=True):
        sets[set_index] += indices_by_digest[digest]
    return sorted(sorted(indices) for indices in sets.values() if len(indices) > 1)


def iterate_signatures(scenes: Sequence[Scene]) -> Iterator[np.ndarray | InputError]:
    """Decode each image once, and cache its signature.

    Parameters
    ----------
    scenes : sequence of Scene

    Returns
    -------
    iterator of ndarray or InputError
        For each scene, the bytes of its `SIGNATURE`, or the reason why its image cannot be read.
    """
    return _map_cached(
        lambda scene: compute_signature(scene.read_for_resizing(DECODE_SIZE // 2)).view(np.uint8),
        lambda scene: _build_key("signature", scene.digest),
        scenes,
    )


def _build_key(*fields: str) -> str:
    return hashlib.sha256(" ".join([str(VERSION), str(DECODER_VERSION), *fields]).encode()).hexdigest()[:40]


def _build_depth_key(scene: Scene) -> str:
    """A depth map is checked against its image's size and orientation, and against the camera."""
    return _build_key("depth verdict", type(scene).__name__, scene.digest, scene.geometry)


def _has_depth_file(scene: Scene) -> bool:
    return isinstance(scene, FileScene) and scene.has_depth


def _check_depth(scene: Scene) -> np.ndarray:
    """Raise InputError for a rejected depth map. The map's shape is cached, as evidence that it was accepted."""
    return np.array(scene.depth().shape)


def _find_errors(results: Iterator[np.ndarray | InputError]) -> dict[int, InputError]:
    return {index: result for index, result in enumerate(results) if isinstance(result, InputError)}


def _map_cached(
    compute: Callable[[Scene], np.ndarray], build_key: Callable[[Scene], str], scenes: Sequence[Scene]
) -> Iterator[np.ndarray | InputError]:
    """Yield `compute(scene)`, or its InputError, for each scene. Errors name paths, so they are not cached."""
    cache = FeatureCache()

    def process_batch(batch: Sequence[Scene]) -> list[np.ndarray | InputError]:
        results: list[np.ndarray | InputError] = []
        new_entries = {}
        for scene in batch:
            try:
                if not (entry := cache.read_entry(key := build_key(scene))):
                    start = time.perf_counter()
                    entry = new_entries[key] = Entry(torch.from_numpy(compute(scene)), time.perf_counter() - start)
                results.append(entry.value.numpy())
            except InputError as error:
                results.append(error)
        if new_entries:
            cache.write_entries(new_entries)
        return results

    if scenes:
        batches = [scenes[start : start + BATCH_SIZE] for start in range(0, len(scenes), BATCH_SIZE)]
        with show_progress(label="Checking", total=len(scenes), unit="image") as bar:
            for results in map_in_threads(process_batch, batches):
                bar.update(len(results))
                yield from results


def _assign_originals(scenes: Scenes) -> Scenes:
    """Link each set of near-duplicates, but not across the given groups of a class that it would dominate."""
    sets = find_near_duplicates(scenes)
    linked = _link_sets(scenes, sets)
    if not sets or all(scene.group == "" for scene in scenes):
        return linked
    groups = linked.groups
    collapsed_groups = {
        groups[members[0]]
        for members in find_dominant_groups(linked).values()
        if len({scenes[index].group for index in members}) > 1
    }
    if not collapsed_groups:
        return linked
    subsets = defaultdict(list)
    for set_index, indices_in_set in enumerate(sets):
        for index in indices_in_set:
            subsets[set_index, scenes[index].group if groups[index] in collapsed_groups else ""].append(index)
    note = scenes.about.note if GROUPS_NOTE in scenes.about.note else f"{scenes.about.note} {GROUPS_NOTE}".strip()
    return Scenes(_link_sets(scenes, list(subsets.values())), replace(scenes.about, note=note))


def _link_sets(scenes: Scenes, sets: list[list[int]]) -> Scenes:
    """Set `original` in each set of indices. Scenes that already have the same `original` stay linked."""
    links = DisjointSet(range(len(scenes)))
    first_indices: dict[str, int] = {}
    for index, scene in enumerate(scenes):
        if scene.original:
            links.merge(index, first_indices.setdefault(scene.original, index))
    for indices in sets:
        for index in indices[1:]:
            links.merge(indices[0], index)
    items, used_names = list(scenes), set(first_indices)
    for members in sorted(sorted(subset) for subset in links.subsets() if len(subset) > 1):
        original = next((items[index].original for index in members if items[index].original), "")
        if not original:
            # Scenes built in Python need not have distinct names.
            name = items[members[0]].name
            used_names.add(original := name if name and name not in used_names else f"{name} ({members[0]})")
        for index in members:
            items[index] = replace(items[index], original=original)
    return Scenes(items, scenes.about)
