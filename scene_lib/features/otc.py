"""Oriented texture curves (Margolin et al., 2014): the shape of a patch's mean profile along eight directions.

For each direction, an `N` × `N` patch is cut into `N` strips across it, whose mean colours form a curve `c`:

    gradient_i = ±‖c_(i+1) - c_i‖, negative where the brightness falls
    curvature_i = gradient_(i+1) - gradient_i

Differencing removes the illumination, and L2 normalisation removes the contrast. A constant, the H-bin, is prepended
before normalisation: it dominates the norm of a nearly uniform patch, whose noise would otherwise resemble texture.
"""

import math
from functools import lru_cache

import torch
from torch.nn.functional import conv2d, normalize, pad

from scene_lib.features.descriptor import LocalDescriptor
from scene_lib.parts import validate_counts
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

DIRECTION_COUNT = 8


@lru_cache
def _build_gradient_filters(patch: int, device: torch.device) -> torch.Tensor:
    """Build filters `(8 · (patch - 1), 1, patch, patch)` for the differences between consecutive strips' means.

    The strips of a direction span the patch from corner to corner, and a pixel is split between the nearest two.
    """
    offsets = torch.arange(patch, dtype=torch.float64, device=CPU) - (patch - 1) / 2
    angle = torch.arange(DIRECTION_COUNT, dtype=torch.float64, device=CPU).view(-1, 1, 1, 1) * math.pi / DIRECTION_COUNT
    projection = (offsets * angle.cos() + offsets[:, None] * angle.sin()) / (angle.cos().abs() + angle.sin().abs())
    strips = (1 - (projection - offsets[:, None, None]).abs()).relu()
    means = strips / strips.sum((2, 3), keepdim=True)
    return means.diff(dim=1).view(-1, 1, patch, patch).float().to(device)


def compute_texture_curves(colours: torch.Tensor, patch: int = 13, step: int = 6, h_bin: float = 0.05) -> torch.Tensor:
    """Compute an OTC descriptor for the patch around each `step` × `step` cell, replicating the image's edge.

    Parameters
    ----------
    colours : Tensor of shape (images, height, width, 3)
        RGB values in 0..1.
    patch : int, default=13
        Height and width of a patch, in pixels.
    step : int, default=6
        Stride between patches, in pixels.
    h_bin : float, default=0.05
        The constant that is prepended before normalisation.

    Returns
    -------
    Tensor of shape (images, rows, columns, 1 + 8 (2 patch - 3))
        The H-bin, then every direction's gradients, then their curvatures.
    """
    margin = max(patch - step, 0)
    planes = pad(colours.movedim(3, 0), [margin // 2, margin - margin // 2] * 2, "replicate")
    filters = _build_gradient_filters(patch, colours.device)
    red, green, blue = (conv2d(plane[:, None], filters, stride=step).movedim(1, -1) for plane in planes)
    magnitude = red.square().addcmul_(green, green).addcmul_(blue, blue).sqrt_()
    gradients = magnitude.copysign_(red.add_(green).add_(blue))
    curvatures = gradients.unflatten(3, (DIRECTION_COUNT, -1)).diff().flatten(3)
    return normalize(torch.cat([torch.full_like(gradients[..., :1], h_bin), gradients, curvatures], 3), dim=3)


class OTC(LocalDescriptor):
    """Oriented texture curves of the patches of a regular grid.

    `transform` returns `LocalFeatures`, of 185 dimensions by default. Computing them is faster than reading them from
    disk, so they are not cached.

    Parameters
    ----------
    size : int, default=256
        Height and width to which the image is resized, in pixels.
    patch : int, default=13
        Height and width of a patch, in pixels.
    step : int, default=6
        Stride between patches, in pixels.
    h_bin : float, default=0.05
        The constant that is prepended before normalisation.
    """

    mode = "RGB"

    def __init__(self, size: int = 256, patch: int = 13, step: int = 6, h_bin: float = 0.05) -> None:
        self.size = size
        self.patch = patch
        self.step = step
        self.h_bin = h_bin

    def check(self) -> None:
        validate_counts(self, "size", "patch", "step")
        if self.patch < 3 or self.step > self.size or self.h_bin < 0:
            raise InputError(f"OTC needs patch ≥ 3, step ≤ size and h_bin ≥ 0, not {self.get_params()}.")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return compute_texture_curves(pixels / 255, self.patch, self.step, self.h_bin)
