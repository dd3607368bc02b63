"""Centroid-based concept learning (Ayub and Wagner, 2020). With no merging, it is a nearest-neighbour vote.

A modality is one kind of input, such as colour or depth. The base class centres and scales the vectors, and passes
`_fit` the cross-validation folds as (training, held-out) row indices. `chaotic` marks an estimator whose fit a rounding
error can lead to another local optimum.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
import torch
from torch.nn.functional import one_hot

from scene_lib.classifiers.tuning import Classifier, Fold
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError


def compute_block_distances(first: torch.Tensor, second: torch.Tensor, weights: Sequence[float]) -> torch.Tensor:
    """Compute the weighted mean of Euclidean distances over equal column blocks.

    Parameters
    ----------
    first : torch.Tensor
        Vectors, `(n, dim)`.
    second : torch.Tensor
        Vectors, `(m, dim)`.
    weights : Sequence[float]
        One weight per block.

    Returns
    -------
    torch.Tensor
        Distances, `(n, m)`.
    """
    blocks = zip(weights, first.chunk(len(weights), 1), second.chunk(len(weights), 1), strict=True)
    return torch.stack(
        [weight * torch.cdist(first_block, second_block) for weight, first_block, second_block in blocks]
    ).sum(0) / sum(weights)


def cluster_sequentially(points: torch.Tensor, threshold: float, weights: Sequence[float]) -> torch.Tensor:
    """Cluster `points` sequentially: merge each into its nearest centroid, or create a new centroid.

    Parameters
    ----------
    points : torch.Tensor
        Vectors, `(rows, dim)`.
    threshold : float
        Distance below which a point is merged. 0 disables merging.
    weights : Sequence[float]
        Distance weight of each column block.

    Returns
    -------
    torch.Tensor
        Centroids, `(centroids, dim)`.
    """
    if not threshold:
        return points
    centroids, counts = points.cpu().clone(), [1]
    for point in points.cpu()[1:]:
        distance, nearest = compute_block_distances(point[None], centroids[: len(counts)], weights)[0].min(0)
        if distance < threshold:
            counts[nearest] += 1
            centroids[nearest] = centroids[nearest].lerp(point, 1 / counts[nearest])
        else:
            centroids[len(counts)] = point
            counts.append(1)
    return centroids[: len(counts)].to(points.device)


class CentroidVote(Classifier):
    """Classify by votes of the nearest centroids, weighted by `1 / distance` and by inverse class size.

    Parameters
    ----------
    modalities : int
        Number of equal column blocks, one per modality.
    weight : float
        Distance weight of every modality after the first.
    thresholds : Sequence[float]
        Candidate merge thresholds, as fractions of the mean distance.
    voters : Sequence[int]
        Candidate numbers of voting centroids.
    seed : int
        Random seed.

    Attributes
    ----------
    centroids_ : torch.Tensor
        `(centroids, dim)`.
    votes_ : torch.Tensor
        Vote weights, `(centroids, classes)`.
    threshold_ : float
        Selected value of `thresholds`.
    voters_ : int
        Selected value of `voters`.
    """

    chaotic = True
    # Unused: this classifier has no regularisation parameter.
    C = 1.0

    def __init__(
        self,
        modalities: int = 1,
        weight: float = 0.73,
        thresholds: Sequence[float] = (0.7, 0.8, 0.9, 1.0),
        voters: Sequence[int] = (3, 9, 17, 33),
        seed: int = 0,
    ) -> None:
        self.modalities = modalities
        self.weight = weight
        self.thresholds = thresholds
        self.voters = voters
        self.seed = seed

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        validate_counts(self, "modalities")
        validate_counts(self, "voters", allow_sequence=True)
        if vectors.shape[1] % self.modalities:
            raise InputError(
                f"Vectors of length {vectors.shape[1]} cannot be split into {self.modalities} equal modalities. "
                "Set modalities to a divisor of the length."
            )
        self.weights_ = [1.0] + [self.weight] * (self.modalities - 1)
        mean_distance = (
            compute_block_distances(vectors[:: 1 + len(vectors) // 300], vectors, self.weights_).mean().item()
        )

        @cache
        def fit_centroids(relative_threshold: float, rows: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
            """Return the centroids of `rows`, and their vote weights, `(centroids, classes)`."""
            class_rows = [[row for row in rows if labels[row] == label] for label in range(labels.max() + 1)]
            class_centroids = [
                cluster_sequentially(vectors[indices], relative_threshold * mean_distance, self.weights_)
                for indices in class_rows
            ]
            centroid_labels = vectors.new_tensor(
                [label for label, centroids in enumerate(class_centroids) for _ in centroids]
            ).long()
            return torch.cat(class_centroids), one_hot(centroid_labels) / vectors.new_tensor(list(map(len, class_rows)))

        def score_held_out(setting: tuple[float, int], train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return (
                self._compute_votes(vectors[test], *fit_centroids(setting[0], tuple(train)), setting[1]).cpu().numpy()
            )

        settings = list(product(np.ravel(self.thresholds).tolist(), np.ravel(self.voters).tolist()))
        self.threshold_, self.voters_ = self._search_grid(settings, score_held_out, labels, folds)
        self.centroids_, self.votes_ = fit_centroids(self.threshold_, tuple(range(len(labels))))

    def _compute_votes(
        self, vectors: torch.Tensor, centroids: torch.Tensor, votes: torch.Tensor, voter_count: int
    ) -> torch.Tensor:
        neighbours = compute_block_distances(vectors, centroids, self.weights_).topk(
            min(voter_count, len(centroids)), largest=False
        )
        totals = (votes[neighbours.indices] / neighbours.values[..., None].clamp_min(1e-3)).sum(1)
        return totals / totals.sum(1, keepdim=True)

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return self._compute_votes(vectors, self.centroids_, self.votes_, self.voters_)
