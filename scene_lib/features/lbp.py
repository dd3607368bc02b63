"""Local binary patterns (Ojala et al., 2002): which of eight points on a circle are at least as bright as its centre.

A pattern is uniform if its bits change at most twice around the circle: a spot, an edge, a corner or a line's
end. Each of the 58 uniform patterns has a bin, and all the others share the last.
"""

import math
from functools import lru_cache

import torch

from scene_lib.features.binary_codes import CODE_COUNT, compute_binary_codes, count_codes
from scene_lib.features.descriptor import Descriptor
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

POINT_COUNT = 8


def compute_lbp_codes(grey: torch.Tensor, radius: float) -> torch.Tensor:
    """Compute each pixel's local binary pattern.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.
    radius : float
        Radius of the sampling circle, in pixels.

    Returns
    -------
    Tensor of shape (images, height, width)
        Codes in 0..255. Bit 0 is the point to the right, and the others follow anticlockwise.
    """
    angles = [2 * math.pi * point / POINT_COUNT for point in range(POINT_COUNT)]
    return compute_binary_codes(grey, [(-radius * math.sin(angle), radius * math.cos(angle)) for angle in angles])


@lru_cache
def build_uniform_bins(rotation_invariant: bool, device: torch.device) -> torch.Tensor:
    """Build the lookup table from patterns to histogram bins.

    Parameters
    ----------
    rotation_invariant : bool
        Whether to bin uniform patterns by their number of set bits alone, which gives 10 bins instead of 59.
    device : torch.device
        The device of the result.

    Returns
    -------
    Tensor of shape (256,)
        Each pattern's bin index.
    """
    rotated = [code >> 1 | (code & 1) << (POINT_COUNT - 1) for code in range(CODE_COUNT)]
    uniform = [code for code in range(CODE_COUNT) if (code ^ rotated[code]).bit_count() <= 2]
    bins = {code: code.bit_count() if rotation_invariant else rank for rank, code in enumerate(uniform)}
    non_uniform_bin = max(bins.values()) + 1
    return torch.tensor([bins.get(code, non_uniform_bin) for code in range(CODE_COUNT)], device=device)


class LBP(Descriptor):
    """Histograms of uniform local binary patterns on a spatial pyramid.

    `transform` returns `(images, radii · cells · bins)`, which sums to one for each radius and level.

    Parameters
    ----------
    size : int, default=256
        Height and width to which the image is resized, in pixels.
    radii : tuple of int, default=(1, 2, 4)
        Radii of the sampling circles, in pixels.
    levels : int, default=3
        Number of pyramid levels, with grids of 1 × 1, 2 × 2, 4 × 4, … cells.
    rotation_invariant : bool, default=False
        Whether to bin uniform patterns by their number of set bits alone, which gives 10 bins instead of 59.
    """

    def __init__(
        self, size: int = 256, radii: tuple[int, ...] = (1, 2, 4), levels: int = 3, rotation_invariant: bool = False
    ) -> None:
        self.size = size
        self.radii = radii
        self.levels = levels
        self.rotation_invariant = rotation_invariant

    def check(self) -> None:
        validate_counts(self, "size", "levels")
        validate_counts(self, "radii", allow_sequence=True)
        if 2 ** (self.levels - 1) > self.size:
            raise InputError(f"LBP: levels={self.levels} needs size ≥ {2 ** (self.levels - 1)}, not {self.size}.")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        membership = torch.nn.functional.one_hot(build_uniform_bins(self.rotation_invariant, pixels.device)).float()
        histograms = []
        for radius in self.radii:
            counts = count_codes(compute_lbp_codes(pixels, radius), 2 ** (self.levels - 1))
            for exponent in reversed(range(self.levels)):
                cells = torch.nn.functional.avg_pool2d(counts, 2**exponent, divisor_override=1)
                histograms.append(cells.flatten(2).mT @ membership)
        return torch.cat(histograms, 1).flatten(1) / self.size**2
