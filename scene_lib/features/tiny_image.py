"""The tiny image (Torralba et al., 2008): a thumbnail `x` as the vector `(x - mean x) / ‖x - mean x‖`."""

import torch

from scene_lib.features.descriptor import Descriptor


class TinyImage(Descriptor):
    """A colour thumbnail with zero mean and unit norm.

    `transform` returns `(images, 3 · size²)`; a uniform grey image gives zero. The squared distance between two
    thumbnails is `2 - 2ρ`, where `ρ` is the correlation of their pixels.

    Parameters
    ----------
    size : int, default=16
        Height and width to which the image is resized, in pixels.
    """

    mode = "RGB"

    def __init__(self, size: int = 16) -> None:
        self.size = size

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        values = pixels.flatten(1)
        # Any non-zero contrast is at least one grey level in one pixel; `eps` avoids amplifying rounding noise.
        return torch.nn.functional.normalize(values - values.mean(1, keepdim=True), eps=0.5)
