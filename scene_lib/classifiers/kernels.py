"""Kernels and distances between every row of one matrix and every row of another."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.functional import embedding_bag

from scene_lib.runtime.errors import InputError

Pairwise = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# These block sizes limit the lookup table in `_add_block` to 2¹⁷ rows.
BLOCK_ROWS, BLOCK_BINS = 2048, 64


def compute_squared_distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Compute `‖x - y‖²` for all pairs of rows.

    Parameters
    ----------
    first : torch.Tensor
        Vectors, `(n, dim)`.
    second : torch.Tensor
        Vectors, `(m, dim)`.

    Returns
    -------
    torch.Tensor
        `(n, m)`.
    """
    norms = first.square().sum(1)[:, None] + second.square().sum(1)
    return torch.addmm(norms, first, second.T, alpha=-2).relu_()


def compute_intersections(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Compute the histogram intersection `Σ_d min(x_d, y_d)` for all pairs of rows.

    Parameters
    ----------
    first : torch.Tensor
        Vectors, `(n, dim)`.
    second : torch.Tensor
        Vectors, `(m, dim)`.

    Returns
    -------
    torch.Tensor
        `(n, m)`.
    """
    return _compute_additive_kernel(first, second, lambda x, y: y.clamp_max_(x))


def compute_chi2_distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Compute `Σ_d (x_d - y_d)² / (x_d + y_d)` for all pairs of histograms.

    It is evaluated as `Σ_d x_d + y_d - 4 x_d y_d / (x_d + y_d)`.

    Parameters
    ----------
    first : torch.Tensor
        Vectors, `(n, dim)`.
    second : torch.Tensor
        Vectors, `(m, dim)`.

    Returns
    -------
    torch.Tensor
        `(n, m)`.
    """
    harmonic_sums = _compute_additive_kernel(first, second, lambda x, y: y.div_(x + y).mul_(x))
    return harmonic_sums.mul_(-4).add_(first.sum(1)[:, None]).add_(second.sum(1)).relu_()


def _compute_additive_kernel(first: torch.Tensor, second: torch.Tensor, term: Pairwise) -> torch.Tensor:
    """Compute `Σ_d term(x_d, y_d)`. `term` must be 0 where `x_d` is 0, and may overwrite its second argument.

    Histograms are sparse and have few distinct values per bin, so `term` is tabulated once per (bin, value) pair,
    and each output row is a sum of table rows.
    """
    if min(first.min(), second.min()) < 0:
        raise InputError("The intersection and chi2 kernels need histograms, and these vectors have negative values.")
    sums = first.new_zeros(len(first), len(second))
    for rows, total in zip(first.split(BLOCK_ROWS), sums.split(BLOCK_ROWS), strict=True):
        for block, second_block in zip(rows.split(BLOCK_BINS, 1), second.split(BLOCK_BINS, 1), strict=True):
            _add_block(block, second_block, term, total)
    return sums


def _add_block(first: torch.Tensor, second: torch.Tensor, term: Pairwise, total: torch.Tensor) -> None:
    """Add the kernel of one block of histogram bins to `total`, `(len(first), len(second))`, in place."""
    rows, bins = first.nonzero(as_tuple=True)
    if not len(rows):
        return
    # Pack the bin index and the value's bits into one integer, since `unique` over rows is slow.
    keys, table_indices = (bins << 32 | first[rows, bins].view(torch.int32)).unique(return_inverse=True)
    bins, values = keys >> 32, (keys & 0xFFFFFFFF).int().view(torch.float32)[:, None]
    row_offsets = torch.searchsorted(rows.contiguous(), torch.arange(len(first), device=first.device))
    chunk_size = max(32, (2**18 if first.device.type == "cpu" else 2**26) // len(keys) // 32 * 32)
    for second_block, output_block in zip(second.split(chunk_size), total.split(chunk_size, 1), strict=True):
        table = term(values, second_block.T.contiguous().index_select(0, bins))
        output_block += embedding_bag(table_indices, table, row_offsets, mode="sum")


class Kernel(NamedTuple):
    """A kernel function.

    Parameters
    ----------
    compare : Pairwise
        Computes the squared distance `d` if `exponential`, and otherwise the kernel itself.
    exponential : bool
        Whether the kernel is `exp(-γ d)`.
    histograms : bool
        Whether the inputs are histograms, which must not be centred.
    """

    compare: Pairwise
    exponential: bool
    histograms: bool

    def compute_variance(self, pairwise: torch.Tensor) -> float:
        """Return the total variance in feature space, from the rows' `pairwise` matrix with themselves."""
        return (pairwise.mean() / 2 if self.exponential else pairwise.diagonal().mean() - pairwise.mean()).item()

    def compute_kernel_values(self, pairwise: torch.Tensor, gamma: float) -> torch.Tensor:
        """Convert the `pairwise` output of `compare` to kernel values."""
        return (pairwise * -gamma).exp_() if self.exponential else pairwise


KERNELS = {
    "rbf": Kernel(compute_squared_distances, exponential=True, histograms=False),
    "chi2": Kernel(compute_chi2_distances, exponential=True, histograms=True),
    "intersection": Kernel(compute_intersections, exponential=False, histograms=True),
}
