"""Filling the holes of depth maps: the pixels without a measurement."""

import torch
from torch.nn.functional import avg_pool2d, interpolate


def is_measured(depth: torch.Tensor) -> torch.Tensor:
    """Test which pixels have a depth. NaN, infinity, zero and negative values are holes.

    Parameters
    ----------
    depth : torch.Tensor
        Depths of any shape.

    Returns
    -------
    torch.Tensor
        A boolean mask of the same shape.
    """
    return (depth > 0) & (depth < torch.inf)


def fill_holes(depth: torch.Tensor) -> torch.Tensor:
    """Interpolate each hole from the map at half the resolution, whose holes are filled recursively.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres.

    Returns
    -------
    torch.Tensor
        `(images, height, width)`. Measured pixels are unchanged, and a map without any is one metre everywhere.
    """
    valid = is_measured(depth)
    if valid.all():
        return depth
    if depth.shape[1:] == (1, 1):
        return depth.where(valid, 1)
    sums, counts = avg_pool2d(torch.stack([depth.where(valid, 0), valid.to(depth.dtype)]), 2, ceil_mode=True)
    coarse = interpolate(fill_holes(sums / counts)[:, None], scale_factor=2, mode="bilinear")
    return depth.where(valid, coarse[:, 0, : depth.shape[1], : depth.shape[2]])
