"""A model's probabilities on test images: graded membership of classes, and the errors behind a score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import split_scenes
from scene_lib.evaluation.runs import as_model


@dataclass(frozen=True, eq=False)
class Memberships:
    """Class probabilities of test images. A slice, index array or mask selects images.

    Parameters
    ----------
    scenes : Scenes
        The labelled images.
    classes : ndarray of shape (classes,)
        The class names, in column order.
    probabilities : ndarray of shape (images, classes)
        The predicted probabilities.
    """

    scenes: Scenes
    classes: np.ndarray
    probabilities: np.ndarray

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, indices: slice | np.ndarray) -> "Memberships":
        return Memberships(self.scenes[indices], self.classes, self.probabilities[indices])

    @property
    def ranking(self) -> np.ndarray:
        """The `(images, classes)` class indices, in descending order of probability."""
        return np.argsort(-self.probabilities, axis=1, kind="stable")

    @property
    def predicted(self) -> np.ndarray:
        """The `(images,)` names of the most probable classes."""
        return self.classes[self.ranking[:, 0]]

    def select_class(self, label: str) -> "Memberships":
        """Select the images of one class.

        Parameters
        ----------
        label : str
            The class name.

        Returns
        -------
        Memberships
            Its images, in descending order of that class's probability.
        """
        members = self[self.scenes.labels == label]
        return members[np.argsort(-members.probabilities[:, self.classes.tolist().index(label)], kind="stable")]

    def select_errors(self, *class_names: str) -> "Memberships":
        """Select the misclassified images.

        Parameters
        ----------
        *class_names : str
            The classes to which both the true and the predicted label must belong. Default: all.

        Returns
        -------
        Memberships
            The images, in descending order of confidence.
        """
        label_pairs = np.stack([self.scenes.labels, self.predicted])
        misclassified = self[
            (label_pairs[0] != label_pairs[1]) & np.isin(label_pairs, class_names or self.classes).all(0)
        ]
        return misclassified[np.argsort(-misclassified.probabilities.max(1), kind="stable")]

    def sort_by_ambiguity(self) -> "Memberships":
        """Sort the images by ambiguity.

        Returns
        -------
        Memberships
            The images, in descending order of their second-highest probability.
        """
        return self[np.argsort(-np.sort(self.probabilities, axis=1)[:, -2], kind="stable")]

    def compute_top_k_accuracy(self, k: int) -> float:
        """Compute the mean-class top-k accuracy.

        Parameters
        ----------
        k : int
            The number of most probable classes that count as correct.

        Returns
        -------
        float
            The accuracy.
        """
        labels = self.scenes.labels
        hits = (self.classes[self.ranking[:, :k]] == labels[:, None]).any(1)
        return float(np.mean([hits[labels == label].mean() for label in self.scenes.classes]))


def predict_held_out_memberships(model: Any, scenes: Scenes, seed: int = 0) -> Memberships:
    """Fit a clone of `model` on one split, and predict probabilities for its test images.

    Parameters
    ----------
    model : estimator or str
        A pipeline, or a method name.
    scenes : Scenes
        The labelled images.
    seed : int
        The seed of the split.

    Returns
    -------
    Memberships
        The probabilities of the test images.
    """
    train, test = split_scenes(scenes, seed)
    fitted = clone(as_model(model)).fit(scenes[train], scenes.labels[train])
    return Memberships(scenes[test], fitted.classes_, fitted.predict_proba(scenes[test]))
