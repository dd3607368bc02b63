"""Checks on a labelled dataset: duplicates, misclassified images and likely wrong labels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.data.screening import find_near_duplicates, group_near_duplicates
from scene_lib.evaluation.result import UNTESTED, Result
from scene_lib.photos.held_out import predict_held_out_probabilities

# The minimum ratio of the predicted class's probability to the label's, for a label to be reported as wrong.
MIN_ODDS = 20


class Doubt(NamedTuple):
    """An image that was assigned to another class than its label.

    Parameters
    ----------
    scene : Scene
    instead : str
        The predicted class.
    strength : float
        The fraction of predictions that are wrong, or the predicted class's probability.
    """

    scene: Scene
    instead: str
    strength: float


def duplicates(scenes: Scenes) -> list[list[Scene]]:
    """Find the sets of identical files and near-duplicates.

    Parameters
    ----------
    scenes : Scenes

    Returns
    -------
    list of list of Scene
        The sets whose labels disagree come first. The search can miss heavily edited copies.
    """
    duplicate_sets = [[scenes[index] for index in indices] for indices in find_near_duplicates(scenes)]
    return sorted(duplicate_sets, key=lambda members: len({scene.label for scene in members}) < 2)


def worst_errors(best: Result, results: Iterable[Result], scenes: Scenes) -> list[Doubt]:
    """List the test images that one method misclassifies.

    Parameters
    ----------
    best : Result
        The method whose errors are listed.
    results : iterable of Result
        All methods' results on `scenes`.
    scenes : Scenes

    Returns
    -------
    list of Doubt
        In descending order of the fraction of all methods' predictions that are wrong.
    """
    is_correct = np.concatenate([result.correctness for result in results])
    is_wrong = (best.predictions != UNTESTED) & (best.predictions != best.labels)
    misclassifications = []
    for index in np.flatnonzero(is_wrong.any(0)):
        predicted = np.bincount(best.predictions[is_wrong[:, index], index]).argmax()
        misclassifications.append(
            Doubt(scenes[index], best.classes[predicted], float(1 - np.nanmean(is_correct[:, index])))
        )
    return sorted(misclassifications, key=lambda entry: -entry.strength)


def likely_wrong_labels(model: Any, scenes: Scenes) -> list[Doubt]:
    """List the images that a model fitted without them assigns to another class, at odds of over 20 to 1.

    Parameters
    ----------
    model : estimator
        Copies of it are fitted on three folds.
    scenes : Scenes

    Returns
    -------
    list of Doubt
        In descending order of the predicted class's probability.
    """
    indices, probabilities = predict_held_out_probabilities(model, group_near_duplicates(scenes))
    classes, labels = np.unique(scenes.labels, return_inverse=True)
    predicted, confidences = probabilities.argmax(1), probabilities.max(1, initial=0)
    rows = np.flatnonzero(confidences > MIN_ODDS * probabilities[np.arange(len(indices)), labels[indices]])
    misclassifications = (
        Doubt(scenes[indices[row]], str(classes[predicted[row]]), float(confidences[row])) for row in rows
    )
    return sorted(misclassifications, key=lambda entry: -entry.strength)
