"""Discriminative and shareable filters (Zuo et al., 2014).

One filter bank `W` describes a patch as `|W x|`. Each class selects a subset of the filters, and subsets may
overlap. Learning alternates between that selection and gradient steps on three terms: a sparse reconstruction of all
patches, each class's reconstruction from its selected filters, and a triplet loss.
"""

from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import normalize

from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, validate_counts, validate_positive
from scene_lib.runtime.devices import CPU, create_generator
from scene_lib.runtime.errors import InputError
from scene_lib.training import minimise_loss

TRIPLET_NEIGHBOURS, COVERAGE_SIZE = 5, 10


def compute_exemplar_scores(points: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Score how specific each patch is to its class.

    A patch covers its `COVERAGE_SIZE` nearest neighbours. A class's reaching distance to a patch is the mean
    distance from the patches of that class that cover it, or the largest neighbour distance if none does.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    labels : Tensor of shape (points,)
        Class index of each point.

    Returns
    -------
    Tensor of shape (points,)
        Mean reaching distance of the other classes, minus that of the patch's own class.
    """
    distances, neighbour_indices = [], []
    for chunk in points.split(1024):
        nearest = torch.cdist(chunk, points).topk(min(COVERAGE_SIZE + 1, len(points)), largest=False)
        distances.append(nearest.values[:, 1:])
        neighbour_indices.append(nearest.indices[:, 1:])
    neighbour_distances, class_count = torch.cat(distances), int(labels.max()) + 1
    indices = torch.cat(neighbour_indices), labels[:, None].expand_as(neighbour_distances)
    totals, counts = (
        points.new_zeros(len(points), class_count).index_put_(indices, values, accumulate=True)
        for values in (neighbour_distances, torch.ones_like(neighbour_distances))
    )
    reaching_distances = (totals / counts).where(counts > 0, neighbour_distances.max())
    own_class_distances = reaching_distances.gather(1, labels[:, None])[:, 0]
    return (reaching_distances.sum(1) - own_class_distances) / (class_count - 1) - own_class_distances


def select_filters(filters: torch.Tensor, points: torch.Tensor, cost: float) -> torch.Tensor:
    """Select filters greedily while that lowers the mean of `‖x - Wᵀ diag(α) W x‖² + cost ‖α‖₀`.

    Parameters
    ----------
    filters : Tensor of shape (filters, dim)
        The filter bank `W`.
    points : Tensor of shape (points, dim)
        Input vectors.
    cost : float
        Penalty per selected filter.

    Returns
    -------
    Tensor of shape (filters,)
        The binary mask `α`, with at least one filter selected.
    """
    responses = points @ filters.T
    response_moments = responses.T @ responses / len(points)
    interactions = (response_moments * (filters @ filters.T)).cpu()
    gains, selected = 2 * response_moments.diagonal().cpu() - interactions.diagonal(), torch.zeros_like(interactions[0])
    while gains.max() > cost or not selected.any():
        best = gains.argmax()
        gains -= 2 * interactions[best]
        selected[best], gains[best] = 1, -torch.inf
    return selected.to(filters.device)


def find_triplet_neighbours(
    features: torch.Tensor, labels: torch.Tensor, selections: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Find each patch's nearest neighbours inside and outside its class, using the filters that its class selected.

    Parameters
    ----------
    features : Tensor of shape (points, filters)
        Absolute filter responses.
    labels : Tensor of shape (points,)
        Class index of each point.
    selections : Tensor of shape (classes, filters)
        Binary filter mask of each class.

    Returns
    -------
    positives, negatives : Tensor of shape (points, TRIPLET_NEIGHBOURS)
        Indices of neighbours of the same class and of other classes.
    """
    neighbours = labels.new_zeros(2, len(labels), TRIPLET_NEIGHBOURS)
    for label, selected in enumerate(selections):
        in_class = labels == label
        distances = torch.cdist(features[in_class] * selected, features * selected)
        neighbours[0, in_class] = (
            distances.where(in_class, torch.inf).topk(TRIPLET_NEIGHBOURS + 1, largest=False).indices[:, 1:]
        )
        neighbours[1, in_class] = distances.where(~in_class, torch.inf).topk(TRIPLET_NEIGHBOURS, largest=False).indices
    return neighbours[0], neighbours[1]


def compute_triplet_loss(
    anchors: torch.Tensor, positives: torch.Tensor, negatives: torch.Tensor, margin: float
) -> torch.Tensor:
    """Compute `max(0, margin + d(anchor, positives) - d(anchor, negatives))`, with `d` the mean squared distance.

    Parameters
    ----------
    anchors : Tensor of shape (..., dim)
        Anchor features.
    positives : Tensor of shape (..., k, dim)
        Features of the anchor's class.
    negatives : Tensor of shape (..., k, dim)
        Features of other classes.
    margin : float
        Margin of the hinge loss.

    Returns
    -------
    Tensor of shape (...)
        Loss of each anchor.
    """
    positive_distances, negative_distances = (
        (neighbours - anchors[..., None, :]).square().sum(-1).mean(-1) for neighbours in (positives, negatives)
    )
    return (margin + positive_distances - negative_distances).relu()


class ShareableFilters(Step):
    """Learn a filter bank from whitened patches. `fit` requires the images' labels.

    Parameters
    ----------
    filters : int, default=128
        Number of filters.
    samples : int, default=15000
        Maximum number of descriptors sampled for fitting.
    exemplars : float, default=0.2
        Fraction of each class's patches, by `compute_exemplar_scores`, used in the two supervised terms.
    sparsity : float, default=0.1
        Weight of the L1 penalty on filter responses.
    sharing : float, default=0.5
        Weight of the per-class reconstruction loss.
    cost : float, default=0.003
        Penalty per filter that a class selects.
    triplets : float, default=1.0
        Weight of the triplet loss.
    margin : float, default=0.1
        Margin of the hinge loss.
    rounds : int, default=4
        Number of alternations between filter selection and gradient descent.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    filters_ : Tensor of shape (filters, dim)
        The filter bank `W`.
    picks_ : Tensor of shape (classes, filters)
        Binary mask of the filters that each class selected.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self,
        filters: int = 128,
        samples: int = 15_000,
        exemplars: float = 0.2,
        sparsity: float = 0.1,
        sharing: float = 0.5,
        cost: float = 0.003,
        triplets: float = 1.0,
        margin: float = 0.1,
        rounds: int = 4,
        seed: int = 0,
    ) -> None:
        self.filters = filters
        self.samples = samples
        self.exemplars = exemplars
        self.sparsity = sparsity
        self.sharing = sharing
        self.cost = cost
        self.triplets = triplets
        self.margin = margin
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and labels `y` of shape `(images,)`, and return `self`."""
        validate_counts(self, "filters", "samples", "rounds")
        validate_positive(self, "exemplars")
        validate_positive(self, "sparsity", "sharing", "cost", "triplets", "margin", allow_zero=True)
        points, labels = self._sample_patches(X, y)
        scores, rng = compute_exemplar_scores(points, labels), create_generator(self.seed)
        class_rows = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
        ranked = [rows[scores[rows].argsort(descending=True, stable=True)] for rows in class_rows]
        exemplar_rows = torch.cat(
            [rows[: max(TRIPLET_NEIGHBOURS + 1, round(self.exemplars * len(rows)))] for rows in ranked]
        )
        initial_weights = torch.randn(self.filters, points.shape[1], generator=rng, device=CPU).to(points.device)

        def compute_unsupervised_loss(rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            return self._compute_reconstruction_loss(points[rows], self._normalise_filters(weights))

        (weights,) = minimise_loss(
            compute_unsupervised_loss, [normalize(initial_weights, dim=1)], len(points), 8, 0.02, rng
        )
        for _ in range(self.rounds):
            weights = self._run_iteration(weights, points, points[exemplar_rows], labels[exemplar_rows], rng)
        self.filters_ = self._normalise_filters(weights)
        return self

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Replace each patch by its L2-normalised absolute filter responses.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            Descriptors of dimension `filters`.
        """
        return X.map(lambda patches: normalize((patches @ self.filters_.T).abs(), dim=-1))

    def _sample_patches(self, X: LocalFeatures, y: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a class-balanced sample of patches, scaled to unit mean squared norm, and their class indices."""
        if y is None or len(classes := np.unique(y)) < 2:
            raise InputError("ShareableFilters.fit needs labels y with at least two classes.")
        samples_per_class = max(self.samples // len(classes), TRIPLET_NEIGHBOURS + 1)
        class_samples = [
            X.select_images(np.flatnonzero(np.asarray(y) == name)).sample(samples_per_class, self.seed)
            for name in classes
        ]
        if min(map(len, class_samples)) <= TRIPLET_NEIGHBOURS:
            raise InputError(
                f"ShareableFilters needs more than {TRIPLET_NEIGHBOURS} patches of each class, "
                f"but one class has {min(map(len, class_samples))}. Add images or extract more patches."
            )
        points = torch.cat(class_samples)
        labels = torch.tensor(np.arange(len(class_samples)).repeat(list(map(len, class_samples))), device=points.device)
        return points / points.square().sum(1).mean().sqrt().clamp_min(1e-12), labels

    def _normalise_filters(self, weights: torch.Tensor) -> torch.Tensor:
        """Scale filters to the norm at which `WᵀW` can be the identity; unconstrained, redundant ones would vanish."""
        return normalize(weights, dim=1) * min(1, weights.shape[1] / len(weights)) ** 0.5

    def _compute_reconstruction_loss(self, points: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
        responses = points @ bank.T
        return ((points - responses @ bank).square().sum(1) + self.sparsity * responses.abs().sum(1)).mean()

    def _run_iteration(
        self,
        weights: torch.Tensor,
        points: torch.Tensor,
        exemplars: torch.Tensor,
        labels: torch.Tensor,
        rng: torch.Generator,
    ) -> torch.Tensor:
        """Select each class's filters, then run one epoch of gradient descent and return the new weights."""
        bank = self._normalise_filters(weights)
        self.picks_ = torch.stack(
            [select_filters(bank, exemplars[labels == index], self.cost) for index in labels.unique()]
        )
        positives, negatives = find_triplet_neighbours((exemplars @ bank.T).abs(), labels, self.picks_)

        def compute_loss(rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            bank, exemplar_rows = self._normalise_filters(weights), rows % len(exemplars)
            anchors, selections = exemplars[exemplar_rows], self.picks_[labels[exemplar_rows]]
            responses = anchors @ bank.T * selections
            positive_responses, negative_responses = (
                (exemplars[index[exemplar_rows]] @ bank.T).abs() * selections[:, None]
                for index in (positives, negatives)
            )
            class_loss = (anchors - responses @ bank).square().sum(1).mean()
            triplet_loss = compute_triplet_loss(
                responses.abs(), positive_responses, negative_responses, self.margin
            ).mean()
            return (
                self._compute_reconstruction_loss(points[rows], bank)
                + self.sharing * class_loss
                + self.triplets * triplet_loss
            )

        return minimise_loss(compute_loss, [weights], len(points), 1, 0.005, rng)[0]
