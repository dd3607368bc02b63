"""Probabilities for labelled images, from models that were not fitted on them.

A group is a set of images that are not independent, such as duplicates or the frames of one room.
"""

from typing import Any

import numpy as np

from scene_lib.classifiers.tuning import make_inner_folds
from scene_lib.data.scenes import Scenes
from scene_lib.evaluation.runs import fit_copy
from scene_lib.runtime.progress import show_progress


def predict_held_out_probabilities(
    model: Any, scenes: Scenes, min_count: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each of three folds with a copy of `model` that was fitted on the other two.

    Parameters
    ----------
    model : estimator
    scenes : Scenes
    min_count : float
        Further folds are skipped once this many images have been predicted.

    Returns
    -------
    indices : ndarray of shape (count,)
        Indices into `scenes`. A group without which its class would have no training images is never held out.
    probabilities : ndarray of shape (count, class_count)
    """
    classes, labels = np.unique(scenes.labels, return_inverse=True)
    indices, probabilities = [np.arange(0)], [np.empty((0, len(classes)))]
    for train, test in show_progress(make_inner_folds(labels, scenes.groups, seed=0), label="Holding out", unit="fold"):
        if sum(map(len, indices)) < min_count:
            indices.append(test)
            probabilities.append(fit_copy(model, scenes[train], 0).predict_proba(scenes[test]))
    return np.concatenate(indices), np.concatenate(probabilities)
