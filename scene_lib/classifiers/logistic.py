"""Multinomial logistic regression: the standard linear probe.

The base class centres and scales the vectors, and passes `_fit` the cross-validation folds as (training, held-out) row
indices. For a large training set it calls `_fit_streaming` instead, which reads the rows in blocks.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import pad

from scene_lib.classifiers.streaming import Streaming, compute_cross_entropy
from scene_lib.classifiers.tuning import Fold, compute_balanced_weights
from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.runtime.workers import map_in_threads

# TOLERANCE bounds the preconditioned gradient, which is checked every CHECK_INTERVAL iterations.
TOLERANCE, CHECK_INTERVAL, MAX_ITERATIONS = 1e-5, 4, 600


def fit_softmax_regression(vectors: torch.Tensor, labels: np.ndarray, C: float) -> torch.Tensor:
    """Minimise `‖W‖²/2 + C Σ_i cross-entropy_i`.

    Parameters
    ----------
    vectors : torch.Tensor
        Feature vectors, `(rows, dim)`.
    labels : np.ndarray
        Class indices, `(rows,)`.
    C : float
        Inverse regularisation strength.

    Returns
    -------
    torch.Tensor
        Coefficients, `(dim + 1, classes)`; the last row is the bias.
    """
    return fit_softmax_path(vectors, labels, [C])[0]


def fit_softmax_path(vectors: torch.Tensor, labels: np.ndarray, Cs: Sequence[float]) -> torch.Tensor:
    """Solve `fit_softmax_regression` for all `Cs` in one batch, by preconditioned conjugate gradients.

    The diagonal preconditioner bounds each column's curvature, which on principal axes approximates Newton's method.
    Converged problems are removed from the batch.

    Parameters
    ----------
    vectors : torch.Tensor
        Feature vectors, `(rows, dim)`.
    labels : np.ndarray
        Class indices, `(rows,)`.
    Cs : Sequence[float]
        Inverse regularisation strengths.

    Returns
    -------
    torch.Tensor
        Coefficients, `(len(Cs), dim + 1, classes)`.
    """
    row_count, class_count, device = len(labels), int(labels.max()) + 1, vectors.device
    weights = vectors.new_tensor(compute_balanced_weights(labels) / row_count)
    targets = torch.eye(class_count, device=device)[:, labels]
    design_matrix = torch.cat([vectors, vectors.new_ones(row_count, 1)], 1)
    penalty = pad(
        (row_count * vectors.new_tensor(Cs)).reciprocal().view(-1, 1, 1).expand(-1, 1, vectors.shape[1]), (0, 1)
    )
    curvature = weights @ design_matrix.square() / (4 * class_count) + penalty
    final_solutions, solution, direction, previous_gradient = design_matrix.new_zeros(
        4, len(Cs), class_count, design_matrix.shape[1]
    )
    scores = design_matrix.new_zeros(len(Cs), class_count, row_count)
    gradient_norm = design_matrix.new_ones(len(Cs), 1, 1)
    active_indices = torch.arange(len(Cs), device=device)
    for _ in range(0, MAX_ITERATIONS, CHECK_INTERVAL):
        for _ in range(CHECK_INTERVAL):
            probabilities = scores.softmax(1)
            gradient = ((probabilities - targets) * weights) @ design_matrix + penalty * solution
            descent = gradient / -curvature
            # Polak-Ribière update, which restarts when its coefficient is negative.
            direction = (
                descent
                + (_compute_inner_product(previous_gradient - gradient, descent) / gradient_norm).relu() * direction
            )
            previous_gradient, gradient_norm = gradient, _compute_inner_product(gradient, -descent).clamp_min(1e-30)
            score_direction = direction @ design_matrix.T
            squared_deviations = (score_direction - (probabilities * score_direction).sum(1, keepdim=True)).square_()
            line_curvature = _compute_inner_product(
                probabilities * weights, squared_deviations
            ) + _compute_inner_product(penalty * direction, direction)
            step_size = _compute_step_size(_compute_inner_product(gradient, direction), line_curvature, score_direction)
            solution, scores = solution.addcmul(step_size, direction), scores.addcmul(step_size, score_direction)
        final_solutions[active_indices] = solution
        if not len(unconverged := ((gradient * descent).amin((1, 2)) < -(TOLERANCE**2)).nonzero()[:, 0]):
            break
        state = active_indices, solution, scores, direction, previous_gradient, gradient_norm, penalty, curvature
        active_indices, solution, scores, direction, previous_gradient, gradient_norm, penalty, curvature = (
            tensor[unconverged] for tensor in state
        )
    return final_solutions.mT


def _compute_inner_product(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first * second).sum((1, 2), keepdim=True)


def _compute_step_size(
    slope: torch.Tensor, line_curvature: torch.Tensor, score_direction: torch.Tensor
) -> torch.Tensor:
    """Return a damped Newton step that cannot increase the loss.

    If each row's range of `score_direction` is at most `r`, a step `t` multiplies the curvature by at most
    `exp(r t)`. The step minimises the resulting upper bound.
    """
    max_score_range = (
        (score_direction.amax(1, keepdim=True) - score_direction.amin(1, keepdim=True))
        .amax(2, keepdim=True)
        .clamp_min(1e-20)
    )
    return -slope.sign() * (max_score_range * (slope.abs() / line_curvature.clamp_min(1e-30))).log1p() / max_score_range


class LogisticRegression(Streaming):
    """Softmax regression with an L2 penalty.

    Parameters
    ----------
    C : float | Sequence[float]
        Inverse regularisation strength, or the candidates to cross-validate.
    seed : int
        Random seed.

    Attributes
    ----------
    C_ : float
        Selected value of `C`.
    coefficients_ : torch.Tensor
        `(dim, classes)`.
    bias_ : torch.Tensor
        `(classes,)`.
    """

    def __init__(self, C: float | Sequence[float] = (0.1, 0.3, 1, 3, 10, 30, 100, 1000), seed: int = 0) -> None:
        self.C = C
        self.seed = seed

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        # The penalty is rotation-invariant and the solution lies in the row space, so this projection is exact.
        axes, _ = compute_principal_axes(vectors, min(vectors.shape))
        rotated, candidates = vectors @ axes, np.atleast_1d(self.C).tolist()

        def score_held_out(fold: Fold) -> np.ndarray:
            train, test = fold
            solutions = fit_softmax_path(rotated[train], labels[train], candidates)
            return (rotated[test] @ solutions[:, :-1] + solutions[:, -1:]).cpu().numpy()

        self.C_ = self._select_setting(candidates, map_in_threads(score_held_out, folds), labels, folds)
        solution = fit_softmax_regression(rotated, labels, self.C_)
        self.coefficients_, self.bias_ = axes @ solution[:-1], solution[-1]

    def _fit_streaming(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        self.coefficients_ = self._fit_coefficients(
            lambda rows: self._standardise(vectors[rows]), labels, folds, compute_cross_entropy
        )

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors @ self.coefficients_ + self.bias_
