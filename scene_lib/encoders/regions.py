"""Spatial pyramids and other regions of an image (Lazebnik et al., 2006).

A layout is a list of grids, each `(rows, columns)`. Its regions are every grid's cells, in row-major order. All the
grids' lines together cut the image into tiles, and each region is a union of tiles. So an encoder pools each
descriptor once, into its tile, however many regions overlap there.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

import torch

from scene_lib.features.local import LocalBatch
from scene_lib.runtime.errors import InputError

Grids = Sequence[Sequence[int]]


def make_pyramid_grids(levels: int) -> tuple[tuple[int, int], ...]:
    """List the grids of a spatial pyramid.

    Parameters
    ----------
    levels : int
        Number of spatial pyramid levels; level `l` has `4**l` regions.

    Returns
    -------
    tuple of (rows, columns)
        The grids 1 × 1, 2 × 2, 4 × 4, …
    """
    return tuple((2**level, 2**level) for level in range(levels))


def compute_pyramid_weights(levels: int, device: torch.device) -> torch.Tensor:
    """Compute region weights with which one histogram intersection equals the pyramid match kernel.

    A match that first appears one level coarser has half the weight. A level's matches include those of all finer
    levels, which leaves `1 / 2^L` for level 0 and `1 / 2^(L - l + 1)` for level `l` of `1 … L`.

    Parameters
    ----------
    levels : int
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    device : device
        Device of the result.

    Returns
    -------
    Tensor of shape (regions,)
        Weight of each region.
    """
    weights = [2.0 ** (max(level, 1) - levels) for level in range(levels) for _ in range(4**level)]
    return torch.tensor(weights, device=device)


class Tiling(NamedTuple):
    """The tiles of a layout, with their interior boundaries `y_lines` and `x_lines`. See `build_tiling`."""

    y_lines: torch.Tensor
    x_lines: torch.Tensor
    members: torch.Tensor
    """`(regions, tiles)`: one where the region contains the tile, else zero."""

    @property
    def tiles(self) -> int:
        return self.members.shape[1]

    def assign_tiles(self, batch: LocalBatch) -> torch.Tensor:
        """Find the tile that contains each descriptor's centre.

        Parameters
        ----------
        batch : LocalBatch
            Padded descriptors of a batch of images.

        Returns
        -------
        Tensor of shape (images, descriptors)
            Tile indices, with `self.tiles` for padding.
        """
        x, y = (axis.contiguous() for axis in batch.positions.unbind(-1))
        row, column = torch.bucketize(y, self.y_lines, right=True), torch.bucketize(x, self.x_lines, right=True)
        return (row * (len(self.x_lines) + 1) + column).where(batch.mask, self.tiles)

    def compute_histograms(self, batch: LocalBatch, words: torch.Tensor, word_count: int) -> torch.Tensor:
        """Count the codewords in each region.

        Parameters
        ----------
        batch : LocalBatch
            Padded descriptors of a batch of images.
        words : Tensor of shape (images, descriptors)
            Codeword indices.
        word_count : int
            Codebook size.

        Returns
        -------
        Tensor of shape (images, regions, word_count)
            Counts.
        """
        counts = self.members.new_zeros(len(words), (self.tiles + 1) * word_count)
        counts.scatter_add_(1, self.assign_tiles(batch) * word_count + words, counts.new_ones(words.shape))
        return self.members @ counts.view(len(words), -1, word_count)[:, :-1]

    def pool_maximum(self, batch: LocalBatch, codes: torch.Tensor) -> torch.Tensor:
        """Max-pool dense codes in each region.

        Parameters
        ----------
        batch : LocalBatch
            Padded descriptors of a batch of images.
        codes : Tensor of shape (images, descriptors, dim)
            One code per descriptor.

        Returns
        -------
        Tensor of shape (images, regions, dim)
            Maxima; zero for an empty region.
        """
        maxima = codes.new_full((len(codes), self.tiles + 1, codes.shape[2]), -torch.inf)
        maxima.scatter_reduce_(1, self.assign_tiles(batch)[..., None].expand_as(codes), codes, "amax")
        maxima = torch.stack([maxima[:, :-1][:, membership].amax(1) for membership in self.members.bool()], 1)
        return maxima.where(maxima != -torch.inf, 0)

    def group_by_tile(self, batch: LocalBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """Group descriptors by tile, padded to the size of the largest group.

        Parameters
        ----------
        batch : LocalBatch
            Padded descriptors of a batch of images.

        Returns
        -------
        descriptors : Tensor of shape (images, tiles, max_size, dim)
            Grouped descriptors.
        mask : Tensor of shape (images, tiles, max_size)
            False for padding.
        """
        tile_indices = self.assign_tiles(batch)
        image_count, descriptor_count = tile_indices.shape
        sizes = tile_indices.new_zeros(image_count, self.tiles + 1).scatter_add_(
            1, tile_indices, torch.ones_like(tile_indices)
        )[:, :-1]
        slots = torch.arange(max(1, int(sizes.max())), device=tile_indices.device)
        ranks = ((sizes.cumsum(1) - sizes)[..., None] + slots).clamp_max(descriptor_count - 1)
        rows = tile_indices.argsort(dim=1, stable=True).gather(1, ranks.flatten(1))
        rows += descriptor_count * torch.arange(image_count, device=tile_indices.device)[:, None]
        grouped = batch.descriptors.flatten(0, 1).index_select(0, rows.flatten())
        return grouped.view(*ranks.shape, -1), slots < sizes[..., None]


def build_tiling(grids: Grids, device: torch.device) -> Tiling:
    """Validate a layout and partition the image into its tiles.

    Parameters
    ----------
    grids : sequence of (rows, columns)
        Grids whose cells are the pooling regions.
    device : device
        Device of the result.

    Returns
    -------
    Tiling
        Tile boundaries and region membership.
    """
    are_pairs = len(grids) and all(isinstance(grid, Sequence) and len(grid) == 2 for grid in grids)
    if not are_pairs or not all(isinstance(count, Integral) and count > 0 for grid in grids for count in grid):
        raise InputError(f"grids must be pairs of positive integers, (rows, columns), not {grids!r}.")
    return _build_cached_tiling(tuple(map(tuple, grids)), device)


@lru_cache
def _build_cached_tiling(grids: tuple[tuple[int, int], ...], device: torch.device) -> Tiling:
    tops, lefts = (
        sorted({Fraction(line, count) for count in counts for line in range(count)})
        for counts in zip(*grids, strict=True)
    )
    members = [
        [int(top * rows) * columns + int(left * columns) == cell for top in tops for left in lefts]
        for rows, columns in grids
        for cell in range(rows * columns)
    ]
    tables = [float(top) for top in tops[1:]], [float(left) for left in lefts[1:]], members
    return Tiling(*(torch.tensor(table, dtype=torch.float32, device=device) for table in tables))
