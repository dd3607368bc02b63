"""Tensor operations on batches of images and feature maps: input normalisation and adaptive pooling."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch.nn.functional import adaptive_avg_pool2d


def normalise_images(pixels: torch.Tensor, mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    """Compute a network's input, `(pixels / 255 - mean) / std`.

    Parameters
    ----------
    pixels : Tensor of shape (batch, height, width, 3)
        Values in 0..255. They are not modified.
    mean, std : sequence of float
        The statistics of each channel, for values in 0..1.

    Returns
    -------
    Tensor of shape (batch, 3, height, width) and dtype float32
        In channels-last memory format, if `pixels` is contiguous.
    """
    shift, scale = (_tile_statistic(tuple(values), pixels.shape[2], pixels.device) for values in (mean, std))
    return pixels.to(torch.float32, copy=True).sub_(shift).div_(scale).permute(0, 3, 1, 2)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _tile_statistic(values: tuple[float, ...], width: int, device: torch.device) -> torch.Tensor:
    """Return `255 * values` as `(width, 3)`, so that the arithmetic vectorises over an image row."""
    return (255 * torch.tensor(values, dtype=torch.float32, device=device)).repeat(width, 1)


def pool_adaptively(maps: torch.Tensor, output_size: Sequence[int]) -> torch.Tensor:
    """Compute `adaptive_avg_pool2d` on any device. MPS rejects it for sizes that do not divide.

    Parameters
    ----------
    maps : Tensor of shape (..., channels, height, width)
    output_size : sequence of int
        The output's height and width.

    Returns
    -------
    Tensor of shape (..., channels, *output_size)
        The mean of each window.
    """
    if maps.device.type == "mps":
        return _pool_by_matrix_products(maps, output_size)
    return adaptive_avg_pool2d(maps, (output_size[0], output_size[1]))


def _pool_by_matrix_products(maps: torch.Tensor, output_size: Sequence[int]) -> torch.Tensor:
    def build_averaging_matrix(input_length: int, output_length: int) -> torch.Tensor:
        # Position j is in window i if the intervals [j, j + 1) / input_length and [i, i + 1) / output_length overlap.
        inputs, outputs = (torch.arange(length, device=maps.device) for length in (input_length, output_length))
        offsets = inputs * output_length - outputs[:, None] * input_length
        windows = ((offsets > -output_length) & (offsets < input_length)).to(maps.dtype)
        return windows / windows.sum(1, keepdim=True)

    row_weights, column_weights = map(build_averaging_matrix, maps.shape[-2:], output_size)
    return row_weights @ (maps @ column_weights.T)
