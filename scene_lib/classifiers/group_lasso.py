"""Least squares on several modalities' Fisher vectors, under two structured lassos (Wang et al., 2016).

A modality is one kind of input, such as colour or depth. A group is a set of columns that the group lasso penalises
together. The base class centres and scales the vectors, and passes `_fit` the cross-validation folds as (training,
held-out) row indices.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import one_hot

from scene_lib.classifiers.tuning import Classifier, Fold, compute_balanced_weights
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.errors import InputError


def solve_structured_regression(
    vectors: torch.Tensor,
    targets: torch.Tensor,
    groups: torch.Tensor,
    modalities: int,
    penalties: tuple[float, float, float],
    iteration_count: int,
) -> torch.Tensor:
    """Minimise `‖X W - Y‖² + a ‖W‖² + b Σ_g ‖W_g‖ + c Σ_m (Σ_{j ∈ m} ‖w_j‖)²` over `W`.

    Iteratively reweighted least squares: each iteration solves a majorising ridge regression on the Gram matrix.

    Parameters
    ----------
    vectors : torch.Tensor
        Feature vectors, `(rows, dim)`.
    targets : torch.Tensor
        `Y`, `(rows, classes)`.
    groups : torch.Tensor
        Group index of each column, or -1 for none, `(dim,)`.
    modalities : int
        Number of equal column blocks, one per modality.
    penalties : tuple[float, float, float]
        `(a, b, c)`.
    iteration_count : int
        Number of reweighting iterations.

    Returns
    -------
    torch.Tensor
        `W`, `(dim, classes)`.
    """
    ridge_weight, group_weight, exclusive_weight = penalties
    penalty_diagonal = torch.full_like(vectors[0], ridge_weight)
    identity = torch.eye(len(vectors), device=vectors.device)
    for _ in range(iteration_count if group_weight or exclusive_weight else 1):
        scaled = vectors / penalty_diagonal
        solution = scaled.T @ torch.linalg.solve((scaled @ vectors.T + identity).cpu(), targets.cpu()).to(
            vectors.device
        )
        row_norms = solution.norm(dim=1).clamp_min(1e-9)
        group_norms = (
            row_norms.new_zeros(int(groups.max()) + 2).index_add_(0, groups + 1, row_norms.square()).sqrt()[groups + 1]
        )
        modality_norms = row_norms.view(modalities, -1).sum(1).repeat_interleave(len(row_norms) // modalities)
        penalty_diagonal = (
            ridge_weight
            + group_weight * (groups >= 0) / (2 * group_norms)
            + exclusive_weight * modality_norms / row_norms
        )
    return solution


class ModalityAware(Classifier):
    """Regress one-hot labels with `solve_structured_regression`. All penalties are divided by `C`.

    Parameters
    ----------
    modalities : int
        Number of equal column blocks, one per modality.
    components : int
        Gaussians in the Fisher vector that starts each block. Each Gaussian is one group.
    dimensions : int
        Dimension of each Gaussian.
    sparsity : float
        Weight of the group lasso, which zeroes whole Gaussians.
    exclusion : float
        Weight of the exclusive lasso, which sparsifies within a modality without zeroing it.
    C : float | Sequence[float]
        Inverse regularisation strength, or the candidates to cross-validate.
    rounds : int
        Number of reweighting iterations.
    seed : int
        Random seed.

    Attributes
    ----------
    coefficients_ : torch.Tensor
        `(dim, classes)`.
    """

    def __init__(
        self,
        modalities: int = 3,
        components: int = 16,
        dimensions: int = 64,
        sparsity: float = 2.0,
        exclusion: float = 1.0,
        C: float | Sequence[float] = (0.3, 1.0, 3.0),
        rounds: int = 10,
        seed: int = 0,
    ) -> None:
        self.modalities = modalities
        self.components = components
        self.dimensions = dimensions
        self.sparsity = sparsity
        self.exclusion = exclusion
        self.C = C
        self.rounds = rounds
        self.seed = seed

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        validate_counts(self, "modalities", "components", "dimensions", "rounds")
        validate_positive(self, "sparsity", "exclusion", allow_zero=True)
        block_size, remainder = divmod(vectors.shape[1], self.modalities)
        fisher_size = 2 * self.components * self.dimensions
        if remainder or block_size < fisher_size:
            raise InputError(
                f"Expected {self.modalities} equal blocks of at least {fisher_size} values, but the vectors have "
                f"length {vectors.shape[1]}: lower dimensions or components."
            )
        modality_index, column_index = np.divmod(np.arange(vectors.shape[1]), block_size)
        gaussian_index = modality_index * self.components + column_index // self.dimensions % self.components
        groups = torch.tensor(np.where(column_index < fisher_size, gaussian_index, -1), device=vectors.device)

        def fit_coefficients(C: float, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
            weights = vectors.new_tensor(compute_balanced_weights(labels[rows]))[:, None]
            mean, targets = (weights * vectors[rows]).mean(0), one_hot(groups.new_tensor(labels[rows])).float()
            penalties = 0.5 / C, self.sparsity / C, self.exclusion / (C * block_size)
            weighted = (weights.sqrt() * matrix for matrix in (vectors[rows] - mean, targets - 1 / targets.shape[1]))
            solution = solve_structured_regression(
                next(weighted), next(weighted), groups, self.modalities, penalties, self.rounds
            )
            return solution, -mean @ solution

        def score_held_out(C: float, train: np.ndarray, test: np.ndarray) -> np.ndarray:
            solution, bias = fit_coefficients(C, train)
            return (vectors[test] @ solution + bias).cpu().numpy()

        self.C_ = self._search_grid(np.atleast_1d(self.C).tolist(), score_held_out, labels, folds)
        self.coefficients_, self.bias_ = fit_coefficients(self.C_, np.arange(len(labels)))

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors @ self.coefficients_ + self.bias_
