"""Orientation binning of image gradients: the first step of any histogram of gradients."""

import math

import torch


def bin_gradients(grey: torch.Tensor, bin_count: int, signed: bool = True, interpolate: bool = True) -> torch.Tensor:
    """Distribute each pixel's gradient magnitude over orientation bins.

    Bin `k` is at the angle `2π k / bin_count` from rightward towards downward, or at half that angle if not `signed`.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.
    bin_count : int
        Number of orientation bins.
    signed : bool, default=True
        Whether opposite gradients fall in different bins.
    interpolate : bool, default=True
        Whether to split a magnitude linearly between the two nearest bins. Otherwise bin `k` receives every gradient
        whose angle is between those of bins `k` and `k + 1`.

    Returns
    -------
    Tensor of shape (images, height, bin_count, width)
        One plane of magnitudes for each bin.
    """
    padded = torch.nn.functional.pad(grey, (1, 1, 1, 1), "replicate")[:, :, None]
    dx, dy = padded[:, 1:-1, :, 2:] - padded[:, 1:-1, :, :-2], padded[:, 2:, :, 1:-1] - padded[:, :-2, :, 1:-1]
    bin_position = torch.atan2(dy, dx).div_(2 * math.pi if signed else math.pi).mul_(bin_count)
    magnitude = dx.square_().addcmul_(dy, dy).sqrt_().mul_(0.5)
    lower_bin = bin_position.floor()
    planes = grey.new_zeros(*grey.shape[:2], bin_count, grey.shape[2])
    if interpolate:
        upper_weight = bin_position.sub_(lower_bin).mul_(magnitude)
        planes.scatter_(2, _wrap_indices(lower_bin + 1, bin_count), upper_weight)
        magnitude -= upper_weight
    return planes.scatter_add_(2, _wrap_indices(lower_bin, bin_count), magnitude)


def _wrap_indices(integers: torch.Tensor, bin_count: int) -> torch.Tensor:
    """Return `integers` modulo `bin_count`, as indices. `torch.remainder` is several times slower."""
    return integers.sub((integers + 0.5).div_(bin_count).floor_(), alpha=bin_count).long()
