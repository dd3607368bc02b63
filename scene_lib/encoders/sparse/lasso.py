"""A batched active-set solver for the lasso.

At the optimum (the KKT conditions), the residual's correlation with an atom is `±λ` if the atom is active, and at
most `λ` in magnitude otherwise. Each iteration finds the atom with the largest violation and increases the magnitude
of its coefficient until the violation is zero, while the active coefficients move so that their correlations stay
constant. An active coefficient that reaches zero leaves the active set. This is Goldfarb and Idnani's method on the
lasso's dual, and like feature-sign search it takes about one iteration per non-zero. An iteration reads only the
active rows of the Gram matrix, and applies a rank-one update to the inverse of the active submatrix.

An atom is a row of the dictionary. `Codes` stores each point's coefficients in slots, which are pairs of an atom index
and a value. A slot whose value is zero is empty.
"""

import torch
from torch.nn.functional import pad

from scene_lib.encoders.kmeans import compute_chunk_size, find_row_minima
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.proximal import Penalty

TOLERANCE = 0.05


def lasso(
    points: torch.Tensor,
    dictionary: torch.Tensor,
    penalty: Penalty,
    gram: torch.Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> Codes:
    """Minimise `‖x - z D‖² / 2 + Σ_k λ_k |z_k|` for each point `x`.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    penalty : float or Tensor of shape (atoms,) or (points, atoms)
        L1 weights `λ`.
    gram : Tensor of shape (atoms, atoms), default=None
        Precomputed `D @ D.T`; computed if None.
    tolerance : float, default=TOLERANCE
        Stop when no residual correlation exceeds its penalty by more than this fraction.

    Returns
    -------
    Codes
        Sparse codes, one row per point.
    """
    gram = dictionary @ dictionary.T if gram is None else gram
    return solve_gram_lasso(points @ dictionary.T, gram, penalty, tolerance=tolerance)


@torch.no_grad()
def solve_gram_lasso(
    correlations: torch.Tensor,
    gram: torch.Tensor,
    penalty: Penalty,
    ridge: torch.Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> Codes:
    """Minimise `z (G + ridge I) z / 2 - c z + Σ_k λ_k |z_k|` for each row `c` of `correlations`.

    Parameters
    ----------
    correlations : Tensor of shape (points, atoms)
        Linear terms `c`; `X @ D.T` for the plain lasso.
    gram : Tensor of shape (atoms, atoms)
        Gram matrix `D @ D.T`.
    penalty : float or Tensor of shape (atoms,) or (points, atoms)
        L1 weights `λ`.
    ridge : Tensor of shape (points,), default=None
        L2 weight of each row; zero if None.
    tolerance : float, default=TOLERANCE
        Stop when no residual correlation exceeds its penalty by more than this fraction.

    Returns
    -------
    Codes
        Sparse codes, one row per point.
    """
    point_count, device = len(correlations), correlations.device
    rows = torch.arange(point_count, device=device)
    penalty = penalty.expand_as(correlations) if isinstance(penalty, torch.Tensor) else penalty
    # With the correlations stacked below the Gram matrix, one weighted sum of rows gives `c - z G`.
    stacked_rows, values = torch.cat([gram, correlations]), gram.new_zeros(point_count, 1)
    indices, inverse_gram, finished = rows.new_zeros(point_count, 1), gram.new_zeros(point_count, 1, 1), []
    # Every iteration lowers the objective, so only rounding error could reach this limit.
    for iteration in range(4 * len(gram) + 16):
        terms = Codes(torch.cat([indices, len(gram) + rows[:, None]], 1), pad(-values, (0, 1), value=1))
        atom = _find_entering_atoms(stacked_rows, terms, penalty, rows, ridge)
        gram_column, gram_diagonal = _select_entries(gram, atom, indices), gram[atom, atom]
        if ridge is not None:
            gram_column, gram_diagonal = (
                gram_column + ridge[rows, None] * (indices == atom[:, None]),
                gram_diagonal + ridge[rows],
            )
        residual_correlation = correlations[rows, atom] - (gram_column * values).sum(1)
        atom_penalty = penalty[rows, atom] if isinstance(penalty, torch.Tensor) else penalty
        violation = residual_correlation.abs() - atom_penalty
        if not iteration:
            rounding_tolerance = 1e-5 * residual_correlation.abs()
        unconverged = violation > tolerance * atom_penalty + rounding_tolerance
        if not unconverged.all():
            converged_rows, remaining_rows = (~unconverged).nonzero()[:, 0], unconverged.nonzero()[:, 0]
            finished.append([tensor.index_select(0, converged_rows) for tensor in (rows, indices, values)])
            state = (
                rows,
                indices,
                values,
                inverse_gram,
                rounding_tolerance,
                atom,
                gram_column,
                gram_diagonal,
                residual_correlation,
                violation,
            )
            (
                rows,
                indices,
                values,
                inverse_gram,
                rounding_tolerance,
                atom,
                gram_column,
                gram_diagonal,
                residual_correlation,
                violation,
            ) = (tensor.index_select(0, remaining_rows) for tensor in state)
        if not len(rows):
            break
        sign = residual_correlation.sign()
        step_size, projection, schur_complement = _run_active_set_step(
            values, inverse_gram, gram_column, gram_diagonal, sign, violation
        )
        is_full, slot = (values != 0).min(1, keepdim=True)
        if is_full.any():
            slot = slot.masked_fill(is_full, values.shape[1])
            indices, values, projection = (pad(tensor, (0, 1)) for tensor in (indices, values, projection))
            inverse_gram = pad(inverse_gram, (0, 1, 0, 1))
        indices.scatter_(1, slot, atom[:, None])
        values.scatter_(1, slot, (sign * step_size)[:, None])
        projection.scatter_(1, slot, -1)
        inverse_gram.addcmul_(projection[:, :, None], (projection / schur_complement[:, None])[:, None])

    codes = Codes(indices.new_zeros(point_count, values.shape[1]), values.new_zeros(point_count, values.shape[1]))
    for row_indices, *parts in [*finished, [rows, indices, values]]:
        for output, part in zip(codes, parts, strict=True):
            output[row_indices, : part.shape[1]] = part
    return codes


def _select_entries(matrix: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Return `matrix[rows[:, None], columns]` by a flat look-up, which is faster than advanced indexing."""
    flat_indices = rows[:, None] * matrix.shape[1] + columns
    return matrix.flatten().index_select(0, flat_indices.flatten()).view_as(columns)


def _find_entering_atoms(
    stacked_rows: torch.Tensor, terms: Codes, penalty: Penalty, rows: torch.Tensor, ridge: torch.Tensor | None
) -> torch.Tensor:
    """Return, for each of `rows`, the atom whose residual correlation exceeds its penalty by the most.

    The residual correlations are the product of `terms` and `stacked_rows`. All columns of `terms` except the last
    contain the negated code.
    """
    entering_atoms, chunk_size = [], compute_chunk_size(stacked_rows, stacked_rows.shape[1])
    for start in range(0, len(rows), chunk_size):
        row_indices, indices, values = (tensor[start : start + chunk_size] for tensor in (rows, *terms))
        residual_correlations = Codes(indices, values).multiply_by(stacked_rows)
        if ridge is not None:
            residual_correlations.scatter_add_(1, indices[:, :-1], ridge[row_indices, None] * values[:, :-1])
        margins = residual_correlations.abs_().neg_()
        if isinstance(penalty, torch.Tensor):
            margins.add_(penalty.index_select(0, row_indices))
        entering_atoms.append(find_row_minima(margins)[1])
    return torch.cat(entering_atoms)


def _run_active_set_step(
    values: torch.Tensor,
    inverse_gram: torch.Tensor,
    gram_column: torch.Tensor,
    gram_diagonal: torch.Tensor,
    sign: torch.Tensor,
    violation: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Increase the entering atom's coefficient until `violation` is zero; update `values` and `inverse_gram` in place.

    `inverse_gram` is the inverse of the active atoms' Gram matrix, with zeros at empty slots. `gram_column` and
    `gram_diagonal` are the entering atom's inner products with the active atoms and with itself. If an active
    coefficient reaches zero first, its atom is dropped and the step continues recursively.

    Returns the coefficient's magnitude, the entering atom's least-squares coefficients on the remaining active
    atoms, and the squared residual of that projection (the Schur complement).
    """
    projection = (inverse_gram * gram_column[:, None]).sum(2)
    schur_complement = (gram_diagonal - (projection * gram_column).sum(1)).maximum(1e-6 * gram_diagonal)
    direction = sign[:, None] * projection
    max_step, slot = (values / direction).where(values * direction > 0, torch.inf).min(1)
    step_size = max_step.minimum(violation / schur_complement)
    values.addcmul_(direction, step_size[:, None], value=-1)
    blocked = (max_step == step_size).nonzero()[:, 0]
    if len(blocked):
        blocked_values, reduced_inverse, slot = values[blocked], inverse_gram.index_select(0, blocked), slot[blocked]
        row_range = torch.arange(len(blocked), device=blocked.device)
        column = reduced_inverse[row_range, slot]
        reduced_inverse.addcmul_(column[:, :, None], (column / column[row_range, slot, None])[:, None], value=-1)
        blocked_values[row_range, slot] = reduced_inverse[row_range, slot] = reduced_inverse[row_range, :, slot] = 0
        remaining_violation = (violation - step_size * schur_complement)[blocked].relu()
        extra_step, projection[blocked], schur_complement[blocked] = _run_active_set_step(
            blocked_values,
            reduced_inverse,
            gram_column[blocked],
            gram_diagonal[blocked],
            sign[blocked],
            remaining_violation,
        )
        values[blocked], inverse_gram[blocked] = blocked_values, reduced_inverse
        step_size[blocked] += extra_step
    return step_size, projection, schur_complement
