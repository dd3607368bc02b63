"""Intra-class variation and inter-class similarity of feature vectors.

A group is a set of images that are not independent, such as duplicates or the frames of one room.
"""

import numpy as np
import torch
from torch.nn.functional import one_hot


def _compute_centroids(vectors: torch.Tensor, labels: np.ndarray) -> torch.Tensor:
    indicators = one_hot(torch.tensor(labels, device=vectors.device)).to(vectors.dtype)
    return indicators.T @ vectors / indicators.sum(0)[:, None]


def compute_within_class_variance_ratio(vectors: torch.Tensor, labels: np.ndarray) -> float:
    """Compute the ratio of within-class variance to total variance.

    Parameters
    ----------
    vectors : Tensor of shape (images, dim)
        The feature vectors.
    labels : ndarray of shape (images,)
        The class index of each image.

    Returns
    -------
    float
        The ratio. Both variances are unbiased, so random labels give about 1.
    """
    within_variance = (vectors - _compute_centroids(vectors, labels)[labels]).square().sum() / (
        len(labels) - labels.max() - 1
    )
    return (within_variance / vectors.var(0).sum()).item()


def compute_nearest_neighbour_error(vectors: torch.Tensor, labels: np.ndarray, groups: np.ndarray) -> float:
    """Compute the leave-one-group-out error of the nearest-neighbour classifier.

    Parameters
    ----------
    vectors : Tensor of shape (images, dim)
        The feature vectors.
    labels : ndarray of shape (images,)
        The class index of each image.
    groups : ndarray of shape (images,)
        The group index of each image.

    Returns
    -------
    float
        The fraction of images whose nearest neighbour in another group has a different label.
    """
    distances = torch.cdist(vectors, vectors).cpu().numpy()
    return float((labels[np.where(groups[:, None] == groups, np.inf, distances).argmin(1)] != labels).mean())


def compute_centroid_distances(vectors: torch.Tensor, labels: np.ndarray) -> np.ndarray:
    """Compute the normalised distances between class centroids.

    Parameters
    ----------
    vectors : Tensor of shape (images, dim)
        The feature vectors.
    labels : ndarray of shape (images,)
        The class index of each image.

    Returns
    -------
    ndarray of shape (classes, classes)
        Each distance, divided by the root mean square radius of the two classes.
    """
    centroids = _compute_centroids(vectors, labels)
    class_variances = _compute_centroids((vectors - centroids[labels]).square().sum(1, keepdim=True), labels)
    return (torch.cdist(centroids, centroids) / ((class_variances + class_variances.T) / 2).sqrt()).cpu().numpy()
