"""The lasso, `min_z ‖x - z D‖² / 2 + Σ_k λ_k |z_k|`, by proximal gradient steps (Beck and Teboulle, 2009).

Points are `(…, dim)`, the dictionary `D` is `(atoms, dim)`, and codes are `(…, atoms)`. The `penalty` λ is a
number, or a tensor that broadcasts to the codes and so weights each atom.
"""

import math
from collections.abc import Iterator
from itertools import islice

import torch

Penalty = float | torch.Tensor


def compute_lasso_objective(
    points: torch.Tensor, dictionary: torch.Tensor, codes: torch.Tensor, penalty: Penalty
) -> torch.Tensor:
    """Evaluate the lasso objective.

    Parameters
    ----------
    points : Tensor of shape (..., dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    codes : Tensor of shape (..., atoms)
        Sparse codes, stored as a dense tensor.
    penalty : Penalty
        Weight of the L1 penalty.

    Returns
    -------
    Tensor of shape (...)
        Objective of each point.
    """
    return (points - codes @ dictionary).square().sum(-1) / 2 + (penalty * codes.abs()).sum(-1)


def apply_soft_threshold(values: torch.Tensor, threshold: Penalty) -> torch.Tensor:
    """Apply soft thresholding, `sign(v) max(|v| - threshold, 0)`: the proximal operator of the L1 norm.

    Parameters
    ----------
    values : Tensor
        Input values `v`.
    threshold : Penalty
        Non-negative threshold, broadcastable to `values`.

    Returns
    -------
    Tensor
        Thresholded values, in the shape of `values`.
    """
    return values.sign() * (values.abs() - threshold).relu()


def generate_iterates(
    points: torch.Tensor, dictionary: torch.Tensor, penalty: Penalty, momentum: bool
) -> Iterator[torch.Tensor]:
    """Generate the iterates of ISTA or FISTA, with step size `1 / lipschitz` and Beck and Teboulle's sequence `t`.

    Parameters
    ----------
    points : Tensor of shape (..., dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    penalty : Penalty
        Weight of the L1 penalty.
    momentum : bool
        True for FISTA, false for ISTA.

    Returns
    -------
    iterator of Tensor of shape (..., atoms)
        The codes after 0, 1, 2, … iterations, without end.
    """
    lipschitz = torch.linalg.matrix_norm(dictionary, 2).square().clamp_min(1e-12)
    codes = extrapolated = points.new_zeros(*points.shape[:-1], len(dictionary))
    t = 1.0
    while True:
        yield codes
        negative_gradient = (points - extrapolated @ dictionary) @ dictionary.T
        previous, codes = codes, apply_soft_threshold(extrapolated + negative_gradient / lipschitz, penalty / lipschitz)
        previous_t, t = t, (1 + math.sqrt(1 + 4 * t**2)) / 2
        extrapolated = codes + (previous_t - 1) / t * (codes - previous) if momentum else codes


def ista(points: torch.Tensor, dictionary: torch.Tensor, penalty: Penalty, steps: int) -> torch.Tensor:
    """Solve the lasso by iterative shrinkage-thresholding. The suboptimality is `O(1 / steps)`.

    Parameters
    ----------
    points : Tensor of shape (..., dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    penalty : Penalty
        Weight of the L1 penalty.
    steps : int
        Number of iterations.

    Returns
    -------
    Tensor of shape (..., atoms)
        Sparse codes, stored as a dense tensor.
    """
    return next(islice(generate_iterates(points, dictionary, penalty, momentum=False), steps, None))


def fista(points: torch.Tensor, dictionary: torch.Tensor, penalty: Penalty, steps: int) -> torch.Tensor:
    """Solve the lasso by ISTA with Nesterov momentum. The suboptimality is `O(1 / steps²)`.

    Parameters
    ----------
    points : Tensor of shape (..., dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    penalty : Penalty
        Weight of the L1 penalty.
    steps : int
        Number of iterations.

    Returns
    -------
    Tensor of shape (..., atoms)
        Sparse codes, stored as a dense tensor.
    """
    return next(islice(generate_iterates(points, dictionary, penalty, momentum=True), steps, None))
