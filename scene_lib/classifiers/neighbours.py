"""The 1-nearest-neighbour classifier.

The base class centres and scales the vectors, and passes `_fit` the cross-validation folds as (training, held-out) row
indices.
"""

import numpy as np
import torch

from scene_lib.classifiers.tuning import Classifier, Fold
from scene_lib.encoders.kmeans import find_nearest_centres


def compute_class_distances(queries: torch.Tensor, examples: torch.Tensor, labels: np.ndarray) -> torch.Tensor:
    """Compute the squared distance from each query to the nearest example of each class.

    Parameters
    ----------
    queries : torch.Tensor
        `(queries, dim)`.
    examples : torch.Tensor
        Training vectors, `(rows, dim)`.
    labels : np.ndarray
        Class indices, `(rows,)`.

    Returns
    -------
    torch.Tensor
        `(queries, classes)`.
    """
    class_rows = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    return torch.stack([find_nearest_centres(queries, examples[rows])[0] for rows in class_rows], 1)


class NearestNeighbour(Classifier):
    """Score each class by the negative squared distance to its nearest training vector.

    Held-out data only calibrates the probabilities. Unlike the other classifiers, this one favours large classes.

    Parameters
    ----------
    seed : int
        Random seed.

    Attributes
    ----------
    examples_ : torch.Tensor
        Standardised training vectors, `(rows, dim)`.
    labels_ : np.ndarray
        Class indices, `(rows,)`.
    """

    # Unused: this classifier has no regularisation parameter.
    C = 1.0

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        def score_held_out(_: None, train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return -compute_class_distances(vectors[test], vectors[train], labels[train]).cpu().numpy()

        self._search_grid([None], score_held_out, labels, folds)
        self.examples_, self.labels_ = vectors, labels

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return -compute_class_distances(vectors, self.examples_, self.labels_)
