"""Stacking: fusion weights learned from the branches' held-out predictions.

A branch is one of the classifiers whose probabilities `Fuse` combines. A group is a set of images that are not
independent, such as duplicates or frames of one location. The folds keep each group together.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.base import clone

from scene_lib.classifiers.tuning import compute_balanced_weights, encode_labels, make_inner_folds
from scene_lib.compose import Fuse, compute_log_probabilities, get_group_arguments, resolve_training_data


def fit_fusion_exponents(log_probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Find the `w ≥ 0` that minimises the class-balanced cross-entropy of `Π p^w`.

    A unit Gaussian prior around uniform exponents keeps `w` finite on separable data.

    Parameters
    ----------
    log_probabilities : np.ndarray
        `(classifiers, rows, classes)`.
    labels : np.ndarray
        Class indices, `(rows,)`.

    Returns
    -------
    np.ndarray
        `w`, `(classifiers,)`.
    """
    prior_mean = np.full(len(log_probabilities), 1 / len(log_probabilities))
    sample_weights = compute_balanced_weights(labels)[:, None]
    targets = np.eye(log_probabilities.shape[2])[labels]

    def compute_objective(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        fused, deviation = log_softmax(np.tensordot(exponents, log_probabilities, 1), axis=1), exponents - prior_mean
        gradient = np.tensordot(log_probabilities, sample_weights * (np.exp(fused) - targets)) + deviation
        return deviation @ deviation / 2 - (sample_weights * targets * fused).sum(), gradient

    return minimize(compute_objective, prior_mean, jac=True, bounds=[(0, None)] * len(log_probabilities)).x


class Stack(Fuse):
    """Product-rule `Fuse` with exponents fitted on held-out predictions.

    Parameters
    ----------
    branches : Mapping[str, Any]
        Classifiers by name.
    seed : int
        Random seed.

    Attributes
    ----------
    factors_ : list[float]
        Exponent of each branch.
    """

    rule, weights = "product", None

    def __init__(self, branches: Mapping[str, Any], seed: int = 0) -> None:
        self.branches = branches
        self.seed = seed

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        X, y, groups = resolve_training_data(X, y, groups)
        super().fit(X, y, groups)
        labels = encode_labels(y, len(X))[1]
        y, groups = np.asarray(y), np.arange(len(X)) if groups is None else np.asarray(groups)

        def predict_held_out(branch: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
            fitted = clone(branch).fit(X[train], y[train], **get_group_arguments(branch, groups[train]))
            return compute_log_probabilities(fitted.predict_proba(X[test]))

        self.factors_ = [1 / len(self.branches)] * len(self.branches)
        if folds := make_inner_folds(labels, groups, self.seed):
            log_probabilities = [
                np.concatenate([predict_held_out(branch, *fold) for fold in folds]) for branch in self.branches.values()
            ]
            self.factors_ = fit_fusion_exponents(
                np.stack(log_probabilities), np.concatenate([labels[test] for _, test in folds])
            ).tolist()
        return self
