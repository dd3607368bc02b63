"""Losses between two modalities' features, `(batch, dim)`, where row `i` of both is the same scene."""

from collections.abc import Callable, Sequence
from itertools import combinations

import torch
from torch.nn.functional import normalize


def compute_distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Compute the pairwise squared distances between L2-normalised features.

    Parameters
    ----------
    first : Tensor of shape (batch, dim)
        One modality's features.
    second : Tensor of shape (batch, dim)
        The other modality's features.

    Returns
    -------
    Tensor of shape (batch, batch)
        Distances in [0, 4].
    """
    return 2 - 2 * (normalize(first.float(), dim=1) @ normalize(second.float(), dim=1).T).float()


def _compute_masked_mean(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (values * mask).sum() / mask.sum().clamp_min(1)


def compute_contrastive_loss(
    first: torch.Tensor, second: torch.Tensor, labels: torch.Tensor, margin: float = 2.0
) -> torch.Tensor:
    """Compute the mean distance of same-class pairs, plus the mean hinge `max(0, margin - distance)` of the others.

    Parameters
    ----------
    first : Tensor of shape (batch, dim)
        One modality's features.
    second : Tensor of shape (batch, dim)
        The other modality's features.
    labels : Tensor of shape (batch,)
        Class indices.
    margin : float, default=2.0
        The margin, in squared distance.

    Returns
    -------
    Tensor
        The scalar loss.
    """
    distances, same_class = compute_distances(first, second), labels[:, None] == labels
    return _compute_masked_mean(distances, same_class) + _compute_masked_mean((margin - distances).relu(), ~same_class)


def compute_cross_triplet_loss(
    first: torch.Tensor, second: torch.Tensor, labels: torch.Tensor, margin: float = 0.5
) -> torch.Tensor:
    """Compute a triplet loss whose positive is the same scene in the other modality.

    The negatives are the other modality's features of the other classes. Each modality is the anchor in turn.

    Parameters
    ----------
    first : Tensor of shape (batch, dim)
        One modality's features.
    second : Tensor of shape (batch, dim)
        The other modality's features.
    labels : Tensor of shape (batch,)
        Class indices.
    margin : float, default=0.5
        The margin, in squared distance.

    Returns
    -------
    Tensor
        The scalar loss.
    """
    distances, different_class = compute_distances(first, second), labels[:, None] != labels
    positive_distances = distances.diagonal()[:, None]
    return (
        _compute_masked_mean((margin + positive_distances - distances).relu(), different_class)
        + _compute_masked_mean((margin + positive_distances - distances.T).relu(), different_class)
    ) / 2


def compute_alignment_loss(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Compute the mean distance between a scene's two features, centred over the batch to exclude constant solutions.

    Parameters
    ----------
    first : Tensor of shape (batch, dim)
        One modality's features.
    second : Tensor of shape (batch, dim)
        The other modality's features.

    Returns
    -------
    Tensor
        The scalar loss.
    """
    return (
        compute_distances(
            *(features - features.mean(0) if len(features) > 1 else features for features in (first, second))
        )
        .diagonal()
        .mean()
    )


def compute_orthogonality_loss(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Compute the mean squared cosine similarity between a scene's two features.

    Parameters
    ----------
    first : Tensor of shape (batch, dim)
        One modality's features.
    second : Tensor of shape (batch, dim)
        The other modality's features.

    Returns
    -------
    Tensor
        The scalar loss.
    """
    return (1 - compute_distances(first, second).diagonal() / 2).square().mean()


def sum_over_modality_pairs(
    loss: Callable[..., torch.Tensor], features: Sequence[torch.Tensor], *arguments: torch.Tensor
) -> torch.Tensor:
    """Sum a loss over all pairs of modalities.

    Parameters
    ----------
    loss : Callable[..., Tensor]
        Maps two modalities' features, and `arguments`, to a scalar.
    features : Sequence[Tensor]
        Each modality's features.
    *arguments : Tensor
        Further arguments of `loss`.

    Returns
    -------
    Tensor
        The scalar sum; zero for one modality.
    """
    zero = features[0].new_zeros((), dtype=torch.float32)
    return sum((loss(first, second, *arguments) for first, second in combinations(features, 2)), zero)
