"""Frozen features of one train/test split, and the linear probe that the experiments share.

A half is the training or the test partition, whatever its size. `Scenes` is a sequence of images with their labels. A
group is a set of images that are not independent, such as near-duplicates or frames of one location. A `Score` is a
metric that can be bootstrapped over test images.
"""

from typing import NamedTuple

import numpy as np
import torch

from scene_lib.applications.scores import Score
from scene_lib.classifiers import LogisticRegression
from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import split_scenes
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.backbone import GlobalFeature

Scores = dict[str, Score]


class Half(NamedTuple):
    """One partition of a split.

    Parameters
    ----------
    scenes : Scenes
        Input images.
    raw : torch.Tensor
        Unnormalised features, `(rows, dim)`.
    labels : np.ndarray
        Class indices, `(rows,)`.
    """

    scenes: Scenes
    raw: torch.Tensor
    labels: np.ndarray

    @property
    def vectors(self) -> torch.Tensor:
        """The L2-normalised features, `(rows, dim)`."""
        return normalise_vectors(self.raw)

    def compute_accuracy(self, *predictions: np.ndarray) -> Score:
        """Return the accuracy averaged over `predictions`, one array of class indices, `(rows,)`, per trial."""
        return Score.mean_of((np.stack(predictions) == self.labels).mean(0))


class Halves(NamedTuple):
    """Features of a train/test split.

    Parameters
    ----------
    train : Half
        Training partition.
    test : Half
        Test partition.
    feature : GlobalFeature
        Feature extractor.
    """

    train: Half
    test: Half
    feature: GlobalFeature

    @classmethod
    def of(cls, scenes: Scenes, backbone: str = "resnet18", size: int = 224) -> "Halves":
        """Extract the features of the first split of `scenes`.

        Parameters
        ----------
        scenes : Scenes
            Input images.
        backbone : str
            Name of the pretrained backbone.
        size : int
            Input image size, in pixels.

        Returns
        -------
        Halves
            Both partitions.
        """
        feature, labels = GlobalFeature(backbone, size=size), np.unique(scenes.labels, return_inverse=True)[1]
        raw = feature.transform(scenes)
        train, test = (Half(scenes[rows], raw[rows], labels[rows]) for rows in split_scenes(scenes))
        return cls(train, test, feature)

    @property
    def classes(self) -> int:
        """The number of classes."""
        return int(self.train.labels.max()) + 1

    def extract_features(self, scenes: Scenes) -> torch.Tensor:
        """Return the L2-normalised features of `scenes`."""
        return normalise_vectors(self.feature.transform(scenes))


def fit_probe(vectors: torch.Tensor, labels: np.ndarray, groups: np.ndarray | None = None) -> LogisticRegression:
    """Fit logistic regression with fixed `C`, since some experiments have too few images to select it.

    Parameters
    ----------
    vectors : torch.Tensor
        Feature vectors, `(rows, dim)`.
    labels : np.ndarray
        Class indices, `(rows,)`.
    groups : np.ndarray | None
        Group identifiers, `(rows,)`. A group is never split between folds.

    Returns
    -------
    LogisticRegression
        The fitted classifier.
    """
    return LogisticRegression(10.0).fit(vectors, labels, groups)


def sample_per_class(labels: np.ndarray, counts: int | np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Sample rows of each class without replacement.

    Parameters
    ----------
    labels : np.ndarray
        Class indices, `(rows,)`.
    counts : int | np.ndarray
        Rows per class: one integer, or `(classes,)`.
    rng : np.random.RandomState
        Random generator.

    Returns
    -------
    np.ndarray
        Row indices.
    """
    class_counts = np.broadcast_to(counts, labels.max() + 1)
    return np.concatenate(
        [rng.permutation(np.flatnonzero(labels == label))[:count] for label, count in enumerate(class_counts)]
    )
