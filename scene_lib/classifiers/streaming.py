"""Linear classifiers for large training sets. Each iteration streams blocks of rows without copying the data.

A fold is a pair of training and held-out row indices.
"""

from collections.abc import Callable

import numpy as np
import torch

from scene_lib.classifiers.tuning import Classifier, Fold, calibrate_temperature, compute_balanced_weights
from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.runtime.progress import show_progress

# Above this row count, a Gram matrix and its copies would require gigabytes.
STREAMING_THRESHOLD = 8192
BLOCK_SIZE, PCA_SAMPLE_SIZE, AXIS_COUNT, MAX_HELD_OUT_ROWS = 2048, 2048, 512, 20_000

# Maps scores and one-hot targets to each row's loss and its gradient with respect to the scores.
Loss = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
# Maps row indices to their vectors.
RowReader = Callable[[np.ndarray], torch.Tensor]


def compute_cross_entropy(scores: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the softmax cross-entropy and its gradient.

    Parameters
    ----------
    scores : torch.Tensor
        Class scores, `(rows, classes)`.
    targets : torch.Tensor
        One-hot labels, `(rows, classes)`.

    Returns
    -------
    tuple[torch.Tensor, torch.Tensor]
        Losses `(rows,)` and gradients `(rows, classes)`.
    """
    log_probabilities = scores.log_softmax(1)
    return -(log_probabilities * targets).sum(1), log_probabilities.exp_().sub_(targets)


def compute_squared_hinge(scores: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the differentiable one-versus-rest loss `Σ_c max(0, 1 - y_c s_c)²` and its gradient.

    Parameters
    ----------
    scores : torch.Tensor
        Class scores, `(rows, classes)`.
    targets : torch.Tensor
        One-hot labels, `(rows, classes)`.

    Returns
    -------
    tuple[torch.Tensor, torch.Tensor]
        Losses `(rows,)` and gradients `(rows, classes)`.
    """
    signs = 2 * targets - 1
    violations = (1 - signs * scores).relu_()
    return violations.square().sum(1), violations.mul_(signs).mul_(-2)


class Streaming(Classifier):
    """Base class that uses the streaming solver above `STREAMING_THRESHOLD` training rows."""

    def _fit_raw(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        (self._fit_streaming if len(vectors) > STREAMING_THRESHOLD else self._fit_exact)(vectors, labels, folds)

    def _fit_exact(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        super()._fit_raw(vectors, labels, folds)

    def _fit_streaming(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        raise NotImplementedError

    def _fit_coefficients(
        self, read_rows: RowReader, labels: np.ndarray, folds: list[Fold], loss: Loss
    ) -> torch.Tensor:
        """Minimise `‖W‖²/2 + C Σ_i loss_i`; return the coefficients and set `bias_`.

        `C` increases with warm starts until the held-out loss on the first fold increases.
        """
        solver, candidates = _Solver(read_rows, labels, loss), np.sort(np.atleast_1d(self.C)).tolist()
        best_solution, self.C_ = solver.create_zero_coefficients(), candidates[len(candidates) // 2]
        self.held_out_loss_, self.temperature_ = np.inf, 1.0
        if folds:
            train, held_out = folds[0][0], subsample_uniformly(folds[0][1], MAX_HELD_OUT_ROWS)
            for C in show_progress(candidates, label="Choosing C", unit="fit"):
                solution = solver.solve(train, C, best_solution)
                scores = torch.cat([read_rows(rows) @ solution[:-1] + solution[-1] for rows in _split_blocks(held_out)])
                calibration = calibrate_temperature(scores.cpu().numpy(), labels[held_out])
                if calibration[0] > self.held_out_loss_:
                    break
                best_solution, self.C_, (self.held_out_loss_, self.temperature_) = solution, C, calibration
        solution = solver.solve(np.arange(len(labels)), self.C_, best_solution)
        self.bias_ = solution[-1]
        return solution[:-1]


class _Solver:
    """L-BFGS on coefficients `(dim + 1, classes)`, preconditioned with the principal axes of a sample."""

    def __init__(self, read_rows: RowReader, labels: np.ndarray, loss: Loss) -> None:
        self.read_rows, self.labels, self.loss = read_rows, labels, loss
        self.axes, self.variances = compute_principal_axes(
            read_rows(subsample_uniformly(np.arange(len(labels)), PCA_SAMPLE_SIZE)), AXIS_COUNT
        )
        self.targets = torch.eye(int(labels.max()) + 1, device=self.axes.device)

    def create_zero_coefficients(self) -> torch.Tensor:
        return self.axes.new_zeros(len(self.axes) + 1, len(self.targets))

    def solve(self, rows: np.ndarray, C: float, initial: torch.Tensor) -> torch.Tensor:
        """Minimise the objective on `rows`, starting from the coefficients `initial`."""
        sample_weights = self.axes.new_tensor(compute_balanced_weights(self.labels[rows]) / len(rows))[:, None]
        penalty, curvature = 1 / (C * len(rows)), 1 / (4 * len(self.targets))
        scales = (curvature * self.variances + penalty).rsqrt()[:, None]

        def apply_preconditioner(step: torch.Tensor) -> torch.Tensor:
            """Apply a symmetric scaling. Directions orthogonal to `axes` use the last axis's scale."""
            scaled_weights = scales[-1] * step[:-1] + self.axes @ ((scales - scales[-1]) * (self.axes.T @ step[:-1]))
            return torch.cat([scaled_weights, step[-1:] / curvature**0.5])

        def compute_objective() -> torch.Tensor:
            solution, gradient = initial + apply_preconditioner(step), self.create_zero_coefficients()
            objective = penalty * solution[:-1].square().sum() / 2
            gradient[:-1] = penalty * solution[:-1]
            for block, weights in zip(_split_blocks(rows), sample_weights.split(BLOCK_SIZE), strict=True):
                vectors = self.read_rows(block)
                scores = torch.addmm(solution[-1], vectors, solution[:-1])
                losses, score_gradients = self.loss(scores, self.targets[self.labels[block]])
                objective += losses @ weights[:, 0]
                gradient[:-1].addmm_(vectors.T, score_gradients.mul_(weights))
                gradient[-1] += score_gradients.sum(0)
            step.grad = apply_preconditioner(gradient)
            progress_bar.update()
            return objective

        step = self.create_zero_coefficients()
        solver_options = {"max_iter": 100, "history_size": 10, "tolerance_grad": 1e-4, "tolerance_change": 1e-6}
        with show_progress(label="Solving", unit="pass") as progress_bar:
            torch.optim.LBFGS([step], line_search_fn="strong_wolfe", **solver_options).step(compute_objective)  # type: ignore[arg-type]
        return initial + apply_preconditioner(step)


def subsample_uniformly(rows: np.ndarray, count: int) -> np.ndarray:
    """Subsample `rows` at a uniform stride.

    Parameters
    ----------
    rows : np.ndarray
        Row indices.
    count : int
        Maximum number of rows.

    Returns
    -------
    np.ndarray
        The selected indices.
    """
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]


def _split_blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK_SIZE] for start in range(0, len(rows), BLOCK_SIZE)]
