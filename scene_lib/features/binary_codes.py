"""Eight-bit codes that compare each pixel with its neighbours, for LBP and the census transform."""

import math
from collections.abc import Sequence

import torch

CODE_COUNT = 256
# In grey levels. Rounding errors of interpolation differ between devices, so they must not break a tie.
TIE_TOLERANCE = 2e-4


def compute_binary_codes(grey: torch.Tensor, offsets: Sequence[tuple[float, float]]) -> torch.Tensor:
    """Compute `Σ_k 2^k [I(p + offset_k) ≥ I(p)]` at each pixel `p`.

    The image is interpolated bilinearly between pixels, and padded by replicating its edge.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.
    offsets : Sequence[tuple[float, float]]
        Each neighbour's (row, column) offset, from the lowest bit to the highest.

    Returns
    -------
    Tensor of shape (images, height, width)
        Integer codes.
    """
    _, height, width = grey.shape
    border = math.ceil(max(abs(shift) for offset in offsets for shift in offset))
    padded = torch.nn.functional.pad(grey, [border] * 4, "replicate")
    threshold, codes, bit = grey - TIE_TOLERANCE, torch.zeros_like(grey), torch.empty_like(grey)
    for bit_index, (row_offset, column_offset) in enumerate(offsets):
        neighbour = _slice_subpixel(
            _slice_subpixel(padded, 1, border + row_offset, height), 2, border + column_offset, width
        )
        # A comparison is several times faster with a float output than with a boolean one.
        codes.add_(torch.ge(neighbour, threshold, out=bit), alpha=2**bit_index)
    return codes.int()


def _slice_subpixel(images: torch.Tensor, axis: int, start: float, length: int) -> torch.Tensor:
    """Slice `length` entries along `axis` from a fractional `start`, by linear interpolation."""
    integer_start, fraction = divmod(round(start, 9), 1)
    window = images.narrow(axis, int(integer_start), length)
    return window.lerp(images.narrow(axis, int(integer_start) + 1, length), fraction) if fraction else window


def count_codes(codes: torch.Tensor, grid_size: int) -> torch.Tensor:
    """Count the occurrences of each code in each cell of a regular grid.

    Parameters
    ----------
    codes : Tensor of shape (images, height, width)
        Integer codes in 0..255.
    grid_size : int
        Number of cells along each axis.

    Returns
    -------
    Tensor of shape (images, 256, grid_size, grid_size)
        The counts, as floats.
    """
    image_count, height, width = codes.shape
    image_indices, y, x = (torch.arange(count, dtype=codes.dtype, device=codes.device) for count in codes.shape)
    row_indices = image_indices[:, None, None] * grid_size + y[:, None] * grid_size // height
    bins = (codes + row_indices * grid_size * CODE_COUNT).add_(x * grid_size // width * CODE_COUNT)
    counts = torch.bincount(bins.flatten(), minlength=image_count * grid_size**2 * CODE_COUNT)
    return counts.view(image_count, grid_size, grid_size, CODE_COUNT).permute(0, 3, 1, 2).float()
