"""Diversity-preserving co-training (Cheng et al., 2016).

A view is one representation of the images, such as colour or depth features. A group is a set of images that are not
independent, such as duplicates or frames of one location. `chaotic` marks an estimator whose `fit` can reach another
local optimum after a rounding error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from scene_lib.classifiers import LogisticRegression
from scene_lib.classifiers.tuning import Scorer, encode_partial_labels, make_inner_folds
from scene_lib.data.scenes import as_scenes
from scene_lib.encoders.kmeans import KMeans
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError


@dataclass(eq=False, repr=False)
class CoTraining(Scorer):
    """Linear probes on several views, each of which pseudo-labels images for another.

    Images whose label is "" are unlabelled. If there are none, the labels of half the groups are hidden. A single
    view pseudo-labels for itself. The prediction is the product of the probes' probabilities.

    Parameters
    ----------
    views : Sequence[Any]
        Transformers from images to vectors.
    rounds : int, default=5
        Number of pseudo-labelling iterations.
    clusters : int, default=3
        Number of clusters of each class's labelled images. For diversity, a view pseudo-labels its most confident
        image near each cluster.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    classes_ : ndarray
        The class labels.
    probes_ : list[LogisticRegression]
        One probe for each view.
    taught_ : ndarray of shape (views, images)
        The class indices that each probe was trained on; -1 for unlabelled images.
    """

    chaotic = True

    views: Sequence[Any]
    rounds: int = 5
    clusters: int = 3
    seed: int = 0

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        validate_counts(self, "clusters")
        if not isinstance(self.rounds, int) or self.rounds < 0:
            raise InputError(f"CoTraining: rounds must be an integer of at least 0, not {self.rounds!r}.")
        scenes = as_scenes(X)
        self.classes_, labels = encode_partial_labels(y, len(scenes))
        groups = scenes.groups if groups is None else np.asarray(groups)
        for _, hidden_indices in make_inner_folds(labels, groups, self.seed, 2)[:1] if labels.min() >= 0 else ():
            labels[hidden_indices] = -1
        vectors = [view.fit_transform(scenes) for view in self.views]
        self.taught_ = np.tile(labels, (len(vectors), 1))
        for _ in range(self.rounds):
            target_labels = np.roll(self.taught_, 1, 0)
            for view_vectors, view_labels, next_view_labels in zip(vectors, self.taught_, target_labels, strict=True):
                self._assign_pseudo_labels(view_vectors, view_labels, next_view_labels, groups)
            self.taught_ = np.roll(target_labels, -1, 0)
        self.probes_ = [
            LogisticRegression(seed=self.seed).fit(
                view_vectors[view_labels >= 0], view_labels[view_labels >= 0], groups[view_labels >= 0]
            )
            for view_vectors, view_labels in zip(vectors, self.taught_, strict=True)
        ]
        self.n_features_in_, self.temperature_ = sum(view_vectors.shape[1] for view_vectors in vectors), len(vectors)
        return self

    def _assign_pseudo_labels(
        self, vectors: torch.Tensor, view_labels: np.ndarray, target_labels: np.ndarray, groups: np.ndarray
    ) -> None:
        """Write this view's most confident predictions into `target_labels`, one for each cluster of each class."""
        labelled, unlabelled = np.flatnonzero(view_labels >= 0), np.flatnonzero(target_labels < 0)
        if not len(unlabelled):
            return
        probe = LogisticRegression(10.0, self.seed).fit(vectors[labelled], view_labels[labelled], groups[labelled])
        probabilities = probe.predict_proba(vectors[unlabelled])
        predictions = probabilities.argmax(1)
        for label in np.unique(predictions):
            members, rows = vectors[view_labels == label], np.flatnonzero(predictions == label)
            clusters = (
                KMeans(min(self.clusters, len(members)), 5, self.seed).fit(members).predict(vectors[unlabelled[rows]])
            )
            confidence_order = np.argsort(-probabilities[rows, label], kind="stable")
            _, first_of_cluster = np.unique(clusters.cpu().numpy()[confidence_order], return_index=True)
            target_labels[unlabelled[rows[confidence_order[first_of_cluster]]]] = label

    def compute_class_scores(self, X: Any) -> torch.Tensor:
        pairs = zip(self.views, self.probes_, strict=True)
        return torch.stack(
            [probe.compute_class_scores(view.transform(X)) / probe.temperature_ for view, probe in pairs]
        ).sum(0)
