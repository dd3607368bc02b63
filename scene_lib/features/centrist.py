"""CENTRIST (Wu and Rehg, 2011): histograms of the census transform on a pyramid of overlapping blocks.

Level `l` has a grid of `2^l` blocks along each axis, and one of `2^l - 1` shifted by half a block: 1 + 5 + 25 = 31
blocks for three levels. The image is halved at each coarser level, so that all blocks have the same pixel count.
"""

import torch
from torch.nn.functional import avg_pool2d, normalize

from scene_lib.features.binary_codes import compute_binary_codes, count_codes
from scene_lib.features.descriptor import Descriptor
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

# From the lowest bit to the highest, so that the binary digits list the 3 × 3 neighbourhood in row-major order.
NEIGHBOUR_OFFSETS = [(row, column) for row in (1, 0, -1) for column in (1, 0, -1) if row or column]
MOMENT_COUNT = 2


def compute_census_transform(grey: torch.Tensor) -> torch.Tensor:
    """Encode, for each pixel, which of its eight neighbours are no brighter than it.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.

    Returns
    -------
    Tensor of shape (images, height, width)
        Integer codes in 0..255.
    """
    return compute_binary_codes(-grey, NEIGHBOUR_OFFSETS)


def _pool_blocks(quarters: torch.Tensor) -> torch.Tensor:
    """Average `(images, dim, n, n)` quarter blocks into `(images, blocks, dim)`: the grid, then the shifted grid."""
    means = avg_pool2d(quarters, 2, stride=1)
    return torch.cat([means[..., start::2, start::2].flatten(2) for start in (0, 1)], 2).mT


def compute_centrist(grey: torch.Tensor, level: int) -> torch.Tensor:
    """Compute the block descriptors of one pyramid level.

    Codes 0 and 255, which uniform regions produce, are omitted. The other bins have zero mean and unit norm.

    Parameters
    ----------
    grey : Tensor of shape (images, size, size)
        Square grey images in 0..255.
    level : int
        The pyramid level, from 0 for a single block.

    Returns
    -------
    Tensor of shape (images, blocks, 256)
        254 bins, then the mean and standard deviation of `grey / 255`.
    """
    grid_size = 2 ** (level + 1)
    counts = _pool_blocks(count_codes(compute_census_transform(grey), grid_size))[..., 1:-1]
    # A variance from raw moments would suffer from cancellation in a bright, uniform block.
    offset = grey.mean((1, 2), keepdim=True)
    centred = grey - offset
    powers = avg_pool2d(torch.stack([centred, centred.square()], 1), grey.shape[-1] // grid_size)
    mean, mean_square = _pool_blocks(powers).split(1, 2)
    moments = torch.cat([mean + offset, (mean_square - mean.square()).relu().sqrt()], 2) / 255
    return torch.cat([normalize(counts - counts.mean(2, keepdim=True), dim=2), moments], 2)


class Centrist(Descriptor):
    """Census-transform histograms of the blocks of a spatial pyramid, coarsest level first.

    `transform` returns `(images, blocks, 256)`, with 31 blocks by default.

    Parameters
    ----------
    size : int, default=256
        Height and width to which the image is resized, in pixels. A multiple of `2^levels`.
    levels : int, default=3
        Number of pyramid levels.
    """

    def __init__(self, size: int = 256, levels: int = 3) -> None:
        self.size = size
        self.levels = levels

    def check(self) -> None:
        validate_counts(self, "size", "levels")
        if self.size % 2**self.levels:
            raise InputError(f"Centrist: size must be a multiple of {2**self.levels} (2^levels), not {self.size}.")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        images = [avg_pool2d(pixels, 2**exponent) for exponent in reversed(range(self.levels))]
        return torch.cat([compute_centrist(grey, level) for level, grey in enumerate(images)], 1)
