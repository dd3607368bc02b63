"""Indoor-outdoor classification metrics, after Ciubotariu et al. (2021). Indoor is the positive class.

A group is a set of images that are not independent, such as duplicates or the frames of one room.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import pairwise_distances
from threadpoolctl import threadpool_limits

from scene_lib.data.scenes import Scenes
from scene_lib.evaluation import intervals
from scene_lib.evaluation.intervals import Estimate
from scene_lib.evaluation.result import Result
from scene_lib.evaluation.runs import DEFAULT_SPLIT_COUNT, evaluate
from scene_lib.runtime.errors import InputError

CLASSES = ["indoor", "outdoor"]
PERPLEXITY, NEIGHBOUR_COUNT = 20, 10


def estimate_binary_metrics(result: Result) -> dict[str, Estimate]:
    """Estimate the metrics that depend only on the predicted labels.

    Parameters
    ----------
    result : Result
        A result on the classes indoor and outdoor.

    Returns
    -------
    dict of str to Estimate
        "accuracy", "specificity", "sensitivity" and "balanced", the mean of the previous two.
    """

    def estimate_recall(label: int) -> Estimate:
        class_mask = result.labels == label
        return intervals.estimate_accuracy(
            result.correctness[:, class_mask], 0 * result.labels[class_mask], result.groups[class_mask]
        )

    return {
        "accuracy": result.overall,
        "balanced": result.mean_class,
        "specificity": estimate_recall(1),
        "sensitivity": estimate_recall(0),
    }


def estimate_roc_auc(scores: np.ndarray, positive: np.ndarray, groups: np.ndarray) -> Estimate:
    """Estimate the area under the ROC curve, with a 95% interval.

    An image's placement value is the fraction of the other class that it is correctly ranked against. The area is the
    mean placement value of either class, and both classes contribute to its variance (DeLong et al., 1988).

    Parameters
    ----------
    scores : ndarray of shape (splits, images)
        The scores of the positive class, with NaN where an image was not tested.
    positive : ndarray of bool, shape (images,)
        The mask of the positive class.
    groups : ndarray of shape (images,)
        The group index of each image.

    Returns
    -------
    Estimate
        The area and its interval.
    """
    placements = np.full_like(scores, np.nan)
    for row, split_scores in zip(placements, scores, strict=True):
        positives, negatives = (
            np.flatnonzero(np.isfinite(split_scores) & (positive == is_positive)) for is_positive in (True, False)
        )
        concordance = (np.sign(split_scores[positives, None] - split_scores[negatives]) + 1) / 2
        # Double the deviations, because the mean over the two classes halves them.
        row[positives], row[negatives] = (2 * concordance.mean(axis) - concordance.mean() for axis in (1, 0))
    area = intervals.estimate_difference(placements, positive.astype(int), groups)
    return area._replace(low=max(area.low, 0.0))


class BinaryResult(NamedTuple):
    """An indoor-outdoor result with its metrics.

    Attributes
    ----------
    result : Result
        The predictions.
    measures : dict of str to Estimate
        "accuracy", "balanced", "specificity", "sensitivity" and "auc".
    """

    result: Result
    measures: dict[str, Estimate]


def evaluate_binary(model: Any, scenes: Scenes, splits: int = DEFAULT_SPLIT_COUNT) -> BinaryResult:
    """Evaluate an indoor-outdoor classifier, including the ROC AUC of its probabilities.

    Parameters
    ----------
    model : estimator or str
        A pipeline, or a method name.
    scenes : Scenes
        Images with the classes indoor and outdoor.
    splits : int
        The number of splits.

    Returns
    -------
    BinaryResult
        The result and its metrics.
    """
    if scenes.classes != CLASSES:
        raise InputError(
            f"{scenes.about.name} must have the classes indoor and outdoor, not {scenes.classes}. "
            "Use a benchmark's NAME-in-out variant."
        )
    scores = np.full((splits, len(scenes)), np.nan)

    def store_scores(split_index: int, fitted: Any, test_indices: np.ndarray) -> None:
        scores[split_index, test_indices] = fitted.predict_proba(scenes[test_indices])[:, 0]

    result = evaluate(model, scenes, splits, watch=store_scores)
    return BinaryResult(
        result, estimate_binary_metrics(result) | {"auc": estimate_roc_auc(scores, result.labels == 0, result.groups)}
    )


def compute_tsne_embedding(vectors: Any, seed: int = 0) -> np.ndarray:
    """Embed `asinh(vectors)` by t-SNE, with perplexity 20, learning rate 3 and 1,000 iterations.

    Parameters
    ----------
    vectors : array or Tensor of shape (images, dim)
        The feature vectors, of more than 20 images.
    seed : int
        The seed of the initialisation.

    Returns
    -------
    ndarray of shape (images, 3)
        The embedding.
    """
    if len(vectors) <= PERPLEXITY:
        raise InputError(
            f"t-SNE with a perplexity of {PERPLEXITY} needs more than {PERPLEXITY} vectors, not {len(vectors)}."
        )
    tsne = TSNE(3, perplexity=PERPLEXITY, learning_rate=3.0, max_iter=1000, init="random", random_state=seed)
    # OpenMP threads busy-wait at every iteration, which is 100 times slower when the cores are contended.
    with threadpool_limits(1):
        return tsne.fit_transform(np.arcsinh(np.asarray(vectors.cpu() if hasattr(vectors, "cpu") else vectors)))


def compute_neighbour_precision(points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """Compute the mean-class precision of each point's 10 nearest neighbours outside its group.

    Two randomly mixed classes give 0.5, whatever their sizes.

    Parameters
    ----------
    points : ndarray of shape (images, dim)
        The embedding.
    labels : ndarray of shape (images,)
        The class index of each image.
    groups : ndarray of shape (images,)
        The group index of each image.

    Returns
    -------
    float
        The fraction of neighbours with the point's label, averaged within and then over classes.
    """
    distances = np.where(groups[:, None] == groups, np.inf, pairwise_distances(points))
    neighbours = distances.argsort(1, kind="stable")[:, :NEIGHBOUR_COUNT]
    is_other_group = np.isfinite(np.take_along_axis(distances, neighbours, 1))
    precisions = ((labels[neighbours] == labels[:, None]) & is_other_group).sum(1) / is_other_group.sum(1).clip(1)
    return float(np.mean([precisions[labels == label].mean() for label in np.unique(labels)]))
