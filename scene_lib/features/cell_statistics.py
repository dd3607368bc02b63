"""Per-cell statistics on a regular grid: the features of the early indoor-outdoor classifiers."""

import math

import numpy as np
import torch
from PIL import Image

from scene_lib.features.colour import compute_channel_histograms
from scene_lib.features.descriptor import Descriptor
from scene_lib.features.image_ops import pool_adaptively
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

ENTROPY_BIN_COUNT = 32


class CellMeans(Descriptor):
    """The mean red, green and blue of each cell, in 0..255.

    `transform` returns `(images, 3 · side²)`.

    Parameters
    ----------
    side : int, default=1
        Number of cells along each axis.
    size : int, default=128
        Height and width to which the image is resized, in pixels.
    """

    mode = "RGB"

    def __init__(self, side: int = 1, size: int = 128) -> None:
        self.side = side
        self.size = size

    def check(self) -> None:
        validate_counts(self, "side", "size")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return pool_adaptively(pixels.permute(0, 3, 1, 2), (self.side, self.side)).flatten(1)


class CellStatistics(Descriptor):
    """Each cell's colour, texture and entropy, all approximately in 0..1.

    Colour is the mean HSV value and the mean of `saturation · (cos hue, sin hue)`, since hue is an angle. Texture is
    the mean absolute horizontal and vertical difference of the value channel, and entropy is that of its histogram.
    `transform` returns `(images, 6 · side²)`.

    Parameters
    ----------
    side : int, default=10
        Number of cells along each axis.
    size : int, default=240
        Height and width to which the image is resized, in pixels. It is rounded down to a multiple of `side`.
    """

    mode = "RGB"

    def __init__(self, side: int = 10, size: int = 240) -> None:
        self.side = side
        self.size = size

    def check(self) -> None:
        validate_counts(self, "side", "size")
        if self.size < 2 * self.side:
            raise InputError(f"CellStatistics: size must be at least 2 × side = {2 * self.side}, not {self.size}.")

    def pixels(self, image: Image.Image) -> np.ndarray:
        return np.array(image.resize([self.size // self.side * self.side] * 2, Image.Resampling.BICUBIC).convert("HSV"))

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        cells = pixels.unflatten(2, (self.side, -1)).unflatten(1, (self.side, -1)).transpose(2, 3).flatten(0, 2)
        hue, saturation, value = (cells / 255).unbind(3)
        colour = [saturation * function(2 * math.pi * hue) for function in (torch.cos, torch.sin)]
        gradients = [10 * value.diff(dim=axis).abs() for axis in (2, 1)]
        entropy = torch.special.entr(compute_channel_histograms(cells[..., 2:], ENTROPY_BIN_COUNT)).sum(1) / math.log(
            ENTROPY_BIN_COUNT
        )
        return torch.stack([*(statistic.mean((1, 2)) for statistic in (value, *colour, *gradients)), entropy], 1).view(
            len(pixels), -1
        )
