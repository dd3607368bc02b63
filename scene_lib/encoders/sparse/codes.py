"""A sparse matrix of codes, stored as a fixed number of (index, value) slots per row."""

from typing import NamedTuple

import torch
from torch.nn.functional import embedding_bag


class Codes(NamedTuple):
    """Point `i` has the coefficient `values[i, j]` on the atom `indices[i, j]`. Both are `(points, width)`.

    A slot whose value is zero is empty, whatever its index.
    """

    indices: torch.Tensor
    values: torch.Tensor

    def to_dense(self, atom_count: int) -> torch.Tensor:
        """Convert the codes to a dense matrix.

        Parameters
        ----------
        atom_count : int
            Number of dictionary atoms.

        Returns
        -------
        Tensor of shape (points, atom_count)
            The matrix `Z`.
        """
        return self.values.new_zeros(len(self.values), atom_count).scatter_add_(1, self.indices, self.values)

    def multiply_by(self, matrix: torch.Tensor) -> torch.Tensor:
        """Compute `Z @ matrix`, which is the reconstruction if `matrix` is the dictionary.

        Parameters
        ----------
        matrix : Tensor of shape (atoms, dim)
            Right operand.

        Returns
        -------
        Tensor of shape (points, dim)
            The product.
        """
        return embedding_bag(self.indices, matrix, mode="sum", per_sample_weights=self.values)

    def multiply_transposed_by(self, matrix: torch.Tensor, atom_count: int) -> torch.Tensor:
        """Compute `Z.T @ matrix`. The summation order is fixed, so the result is deterministic on a GPU too.

        Parameters
        ----------
        matrix : Tensor of shape (points, dim)
            Right operand.
        atom_count : int
            Number of dictionary atoms.

        Returns
        -------
        Tensor of shape (atom_count, dim)
            The product.
        """
        point_indices, slots = self.values.nonzero(as_tuple=True)
        sorted_atoms, order = self.indices[point_indices, slots].sort(stable=True)
        offsets = torch.searchsorted(sorted_atoms, torch.arange(atom_count, device=sorted_atoms.device))
        return embedding_bag(
            point_indices[order],
            matrix,
            offsets,
            mode="sum",
            per_sample_weights=self.values[point_indices, slots][order],
        )
