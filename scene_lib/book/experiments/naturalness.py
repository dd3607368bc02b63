"""Naturalness: the one spatial-envelope property (Oliva and Torralba, 2001) that the class labels determine."""

from dataclasses import replace
from typing import Any

import numpy as np

from scene_lib.book.experiments.memberships import predict_held_out_memberships
from scene_lib.data.scenes import Scenes
from scene_lib.runtime.errors import InputError

NATURAL = frozenset({"coast", "forest", "mountain", "open_country"})


def label_natural_or_man_made(scenes: Scenes) -> Scenes:
    """Relabel images as "natural" if their class is in `NATURAL`, otherwise as "man-made".

    Parameters
    ----------
    scenes : Scenes
        Images with at least one natural class.

    Returns
    -------
    Scenes
        The same images, with binary labels.
    """
    if not NATURAL.intersection(scenes.classes):
        raise InputError(f"{scenes.about.name} has none of the natural classes: {', '.join(sorted(NATURAL))}.")
    relabelled = (replace(scene, label="natural" if scene.label in NATURAL else "man-made") for scene in scenes)
    return Scenes(relabelled, replace(scenes.about, indoor={}))


def estimate_naturalness(model: Any, scenes: Scenes, seed: int = 0) -> dict[str, np.ndarray]:
    """Estimate the naturalness of test images, with a model fitted on the binary labels only.

    Parameters
    ----------
    model : estimator or str
        A pipeline, or a method name.
    scenes : Scenes
        Images with their original labels.
    seed : int
        The seed of the split.

    Returns
    -------
    dict of str to ndarray
        By original class, the log-odds that each of its test images is natural.
    """
    binary_scenes = label_natural_or_man_made(scenes)
    memberships = predict_held_out_memberships(model, binary_scenes, seed)
    man_made, natural = np.log(memberships.probabilities).T
    original_labels = dict(zip(binary_scenes, scenes.labels.tolist(), strict=True))
    labels = np.array([original_labels[scene] for scene in memberships.scenes])
    return {label: (natural - man_made)[labels == label] for label in np.unique(labels).tolist()}
