"""Histograms of oriented gradients (Dalal and Triggs, 2005).

Each pixel votes for its gradient's unsigned orientation, weighted by its magnitude, in a grid of cells. Every
block of 2 × 2 cells is then normalised independently ("L2-Hys": unit norm, clipped at 0.2, unit norm again), so
a cell appears four times, each time normalised by a different neighbourhood.
"""

import torch
from torch.nn.functional import normalize

from scene_lib.features.descriptor import Descriptor
from scene_lib.features.gradients import bin_gradients
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

BLOCK_SIZE, CLIP_THRESHOLD = 2, 0.2


def compute_cell_histograms(
    grey: torch.Tensor, cell_size: int, orientations: int = 9, interpolate: bool = True
) -> torch.Tensor:
    """Compute each cell's histogram of gradient orientations.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.
    cell_size : int
        Height and width of a cell, in pixels.
    orientations : int, default=9
        Number of unsigned orientation bins.
    interpolate : bool, default=True
        Whether to split each vote linearly between the two nearest orientations and the four nearest cells.

    Returns
    -------
    Tensor of shape (images, rows, columns, orientations)
        The unnormalised histograms.
    """
    row_weights, column_weights = (
        _build_cell_weights(length, cell_size, interpolate, grey.device) for length in grey.shape[1:]
    )
    histograms = []
    # One image's planes fit in the CPU cache, whereas a batch's do not.
    for chunk in grey.split(1 if grey.device.type == "cpu" else 64):
        planes = bin_gradients(chunk, orientations, signed=False, interpolate=interpolate)
        histograms.append((row_weights @ planes.flatten(2)).unflatten(2, (orientations, -1)) @ column_weights.T)
    return torch.cat(histograms).mT


def _build_cell_weights(length: int, cell_size: int, interpolate: bool, device: torch.device) -> torch.Tensor:
    """Return each pixel's weight in each cell along one axis, `(cells, length)`."""
    centres = torch.arange(length // cell_size, device=device)[:, None] + 0.5
    distance = ((torch.arange(length, device=device) + 0.5) / cell_size - centres).abs()
    return (1 - distance).relu() if interpolate else (distance < 0.5).float()


def normalise_blocks(histograms: torch.Tensor) -> torch.Tensor:
    """Apply L2-Hys normalisation to every block of 2 × 2 cells.

    Parameters
    ----------
    histograms : Tensor of shape (images, rows, columns, orientations)
        The cell histograms.

    Returns
    -------
    Tensor of shape (images, rows - 1, columns - 1, 4 · orientations)
        The blocks, each with its cells in row-major order.
    """
    blocks = histograms.unfold(1, BLOCK_SIZE, 1).unfold(2, BLOCK_SIZE, 1).movedim(3, -1).flatten(3)
    return normalize(normalize(blocks, dim=-1).clamp_max(CLIP_THRESHOLD), dim=-1)


class HOG(Descriptor):
    """The normalised HOG blocks of the whole image.

    `transform` returns `(images, blocks · 4 · orientations)`.

    Parameters
    ----------
    size : int, default=256
        Height and width to which the image is resized, in pixels.
    cell : int, default=32
        Height and width of a cell, in pixels.
    orientations : int, default=9
        Number of unsigned orientation bins.
    interpolate : bool, default=True
        Whether to split each vote linearly between the two nearest orientations and the four nearest cells. False gives
        scikit-image's descriptor, except for the gradients of the outermost pixels.
    """

    def __init__(self, size: int = 256, cell: int = 32, orientations: int = 9, interpolate: bool = True) -> None:
        self.size = size
        self.cell = cell
        self.orientations = orientations
        self.interpolate = interpolate

    def check(self) -> None:
        validate_counts(self, "size", "cell", "orientations")
        if self.size < BLOCK_SIZE * self.cell:
            raise InputError(
                f"HOG: size must be at least {BLOCK_SIZE * self.cell}, one block of cells, not {self.size}."
            )

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalise_blocks(
            compute_cell_histograms(pixels, self.cell, self.orientations, self.interpolate)
        ).flatten(1)
