"""Colour histograms: the distribution of each channel's values, regardless of position.

With `B` bins, entry `B c + b` is the fraction of the pixels whose channel `c` has a value `v` with `⌊v B / 256⌋ = b`.
"""

import numpy as np
import torch
from PIL import Image

from scene_lib.features.descriptor import Descriptor
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

PILLOW_MODES = {"rgb": "RGB", "hsv": "HSV"}


def compute_channel_histograms(pixels: torch.Tensor, bins: int) -> torch.Tensor:
    """Compute a normalised histogram of each channel.

    Parameters
    ----------
    pixels : Tensor of shape (images, height, width, channels)
        Values in 0..255.
    bins : int
        Number of equal-width bins for each channel.

    Returns
    -------
    Tensor of shape (images, channels · bins)
        Each channel's bins sum to one.
    """
    image_count, height, width, channel_count = pixels.shape
    first_bin = bins * torch.arange(image_count * channel_count, dtype=torch.int32, device=pixels.device)
    bin_indices = (pixels * (bins / 256)).int() + first_bin.view(image_count, 1, 1, channel_count)
    return bin_indices.flatten().bincount(minlength=image_count * channel_count * bins).view(image_count, -1) / (
        height * width
    )


class ColourHistogram(Descriptor):
    """A histogram of each colour channel.

    `transform` returns `(images, 3 · bins)`. A grey image gives three equal histograms in RGB, and one of its
    brightness in HSV.

    Parameters
    ----------
    bins : int, default=10
        Number of bins for each channel, at most 256.
    space : {"rgb", "hsv"}, default="rgb"
        The colour space.
    size : int, default=256
        Height and width to which the image is resized, in pixels.
    """

    mode = "RGB"

    def __init__(self, bins: int = 10, space: str = "rgb", size: int = 256) -> None:
        self.bins = bins
        self.space = space
        self.size = size

    def check(self) -> None:
        validate_counts(self, "bins", "size")
        if self.bins > 256:
            raise InputError(f"ColourHistogram: bins must be at most 256, the levels of a channel, not {self.bins}.")
        if self.space not in PILLOW_MODES:
            choices = " or ".join(map(repr, PILLOW_MODES))
            raise InputError(f"ColourHistogram: space must be {choices}, not {self.space!r}.")

    def pixels(self, image: Image.Image) -> np.ndarray:
        return np.array(Image.fromarray(super().pixels(image)).convert(PILLOW_MODES[self.space]))

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return compute_channel_histograms(pixels, self.bins)
