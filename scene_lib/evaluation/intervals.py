"""Accuracies and their 95% intervals, from per-image scores.

`image_scores` has shape `(splits, images)`: 1 or 0 for a test image, or a difference of two such values, and NaN for an
image that was not tested in that split. `strata` contains each image's class index for mean-class accuracy, and is
constant for overall accuracy. `groups` contains each image's cluster index: the images of one group, such as
duplicates or the frames of one room, are not independent.

Splits share test images, so they are not independent samples. The variance has two terms:

- *Sampling of the images.* An image's influence on the estimate is summed over the splits that test it and over its
  group, and the squared sums are added. More splits cannot reduce this term to zero.
- *Sampling of the training set.* The variance between the splits' scores, divided by the number of splits.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A point estimate with its confidence interval.

    Attributes
    ----------
    value : float
        The point estimate.
    low, high : float
        The bounds of the interval.
    standard_error : float
        The standard error of `value`.
    """

    value: float
    low: float
    high: float
    standard_error: float


def compute_split_scores(image_scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Compute the score of each split: the unweighted mean of its stratum means.

    Parameters
    ----------
    image_scores : ndarray of shape (splits, images)
        The per-image scores, with NaN where an image was not tested.
    strata : ndarray of shape (images,)
        The stratum index of each image.

    Returns
    -------
    ndarray of shape (splits,)
        The scores.
    """
    return np.nansum(image_scores * _compute_weights(image_scores, strata), 1)


def estimate_accuracy(image_scores: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> Estimate:
    """Estimate an accuracy, with a Wilson interval at the effective sample size (Korn and Graubard, 1998).

    Parameters
    ----------
    image_scores : ndarray of shape (splits, images)
        1 if correct and 0 if not, with NaN where an image was not tested.
    strata : ndarray of shape (images,)
        The stratum index of each image.
    groups : ndarray of shape (images,)
        The group index of each image.

    Returns
    -------
    Estimate
        The accuracy and its 95% interval, which lies within [0, 1].
    """
    value, variance, quantile = _compute_mean_variance_and_quantile(image_scores, strata, groups)
    image_weights = _compute_weights(image_scores, strata).mean(0)
    # If the variance is zero, each group counts as one trial.
    effective_size = (
        value * (1 - value) / variance if variance > 1e-15 else 1 / np.square(np.bincount(groups, image_weights)).sum()
    )
    effective_size = min(effective_size, 1 / np.square(image_weights).sum())
    squared_quantile_per_trial = quantile**2 / effective_size
    centre = (value + squared_quantile_per_trial / 2) / (1 + squared_quantile_per_trial)
    half_width = np.sqrt(squared_quantile_per_trial * value * (1 - value) + squared_quantile_per_trial**2 / 4) / (
        1 + squared_quantile_per_trial
    )
    return Estimate(value, float(max(centre - half_width, 0)), float(min(centre + half_width, 1)), variance**0.5)


def estimate_difference(image_scores: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> Estimate:
    """Estimate a paired difference, with a t interval.

    Parameters
    ----------
    image_scores : ndarray of shape (splits, images)
        The per-image differences, with NaN where an image was not tested.
    strata : ndarray of shape (images,)
        The stratum index of each image.
    groups : ndarray of shape (images,)
        The group index of each image.

    Returns
    -------
    Estimate
        The difference and its 95% interval.
    """
    value, variance, quantile = _compute_mean_variance_and_quantile(image_scores, strata, groups)
    # Agreement on every test image does not imply zero variance: the floor is that of one disagreement.
    standard_error = (
        max(
            variance,
            np.square(_compute_weights(image_scores, strata).mean(0)).sum() / np.isfinite(image_scores).any(0).sum(),
        )
        ** 0.5
    )
    return Estimate(
        value,
        float(max(value - quantile * standard_error, -1)),
        float(min(value + quantile * standard_error, 1)),
        float(standard_error),
    )


def estimate_difference_at_level(
    image_scores: np.ndarray, strata: np.ndarray, groups: np.ndarray, level: float
) -> Estimate:
    """Estimate a paired difference at a confidence level above 95%.

    Extreme quantiles are sensitive to the degrees of freedom, so these also account for the number of splits.

    Parameters
    ----------
    image_scores : ndarray of shape (splits, images)
        The per-image differences, with NaN where an image was not tested.
    strata : ndarray of shape (images,)
        The stratum index of each image.
    groups : ndarray of shape (images,)
        The group index of each image.
    level : float
        The confidence level.

    Returns
    -------
    Estimate
        The difference and its interval.
    """
    value, _, _, standard_error = estimate_difference(image_scores, strata, groups)
    scores = compute_split_scores(image_scores, strata)
    _, degrees_of_freedom = _estimate_cluster_robust_variance(
        np.nan_to_num(image_scores), _compute_weights(image_scores, strata), strata, groups
    )
    if len(scores) > 1:
        # The Satterthwaite approximation for the two variance terms.
        between_split_fraction = scores.var(ddof=1) / len(scores) / standard_error**2
        degrees_of_freedom = 1 / (
            (1 - between_split_fraction) ** 2 / degrees_of_freedom + between_split_fraction**2 / (len(scores) - 1)
        )
    half_width = float(stdtrit(degrees_of_freedom, (1 + level) / 2)) * standard_error
    return Estimate(value, max(value - half_width, -1), min(value + half_width, 1), standard_error)


def _compute_weights(image_scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the `(splits, images)` weight of each image in its split's score."""
    test_mask = np.isfinite(image_scores)
    stratum_sizes = np.stack([np.bincount(strata, row) for row in test_mask])
    return test_mask / (stratum_sizes.clip(1)[:, strata] * np.count_nonzero(stratum_sizes, axis=1)[:, None])


def _compute_mean_variance_and_quantile(
    image_scores: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> tuple[float, float, float]:
    """Return the estimate, its variance, and the 97.5% t quantile at its degrees of freedom."""
    scores, weights = compute_split_scores(image_scores, strata), _compute_weights(image_scores, strata)
    variance, degrees_of_freedom = _estimate_cluster_robust_variance(
        np.nan_to_num(image_scores), weights, strata, groups
    )
    if len(scores) > 1:
        variance += scores.var(ddof=1) / len(scores)
    return float(scores.mean().clip(-1, 1)), float(variance), float(stdtrit(degrees_of_freedom, 0.975))


def _estimate_cluster_robust_variance(
    image_scores: np.ndarray, weights: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """Return the variance due to the sampling of images, and its degrees of freedom."""
    image_weights = weights.mean(0)
    stratum_group_pairs = np.unique(np.stack([strata, groups])[:, image_weights > 0], axis=1)
    group_counts = np.bincount(stratum_group_pairs[0], minlength=strata.max() + 1)
    if group_counts.max() < 2:
        return (
            _estimate_cluster_robust_variance(image_scores, weights, 0 * strata, groups) if strata.any() else (0.0, 1.0)
        )
    means = np.bincount(strata, (weights * image_scores).mean(0)) / np.bincount(strata, image_weights).clip(1e-300)
    # Bessel's correction: each stratum's mean is estimated from its own groups.
    residuals = (image_scores - means[strata]) * np.sqrt(group_counts / (group_counts - 1).clip(1))[strata]
    variance = np.square(np.bincount(groups, (weights * residuals).mean(0))).sum()
    # A stratum with one group has no variance estimate, so it is imputed from the other strata.
    squared_weight_sum, non_singleton_squared_weight_sum = (
        np.square(np.bincount(groups, selected_weights)).sum()
        for selected_weights in (image_weights, image_weights * (group_counts[strata] > 1))
    )
    # The Satterthwaite approximation: strata with few groups reduce the degrees of freedom.
    group_counts = group_counts[group_counts > 1]
    degrees_of_freedom = (1 / group_counts).sum() ** 2 / (1 / (group_counts**2 * (group_counts - 1))).sum()
    # A group that spans several strata is still one sample.
    return variance * squared_weight_sum / non_singleton_squared_weight_sum, min(
        degrees_of_freedom, len(np.unique(stratum_group_pairs[1])) - 1
    )
