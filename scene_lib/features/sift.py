"""Dense SIFT (Lowe, 2004): histograms of gradient directions in 4 × 4 cells, for every patch of a regular grid.

A pixel's gradient magnitude is split between the two nearest of 8 directions, and between the four nearest
cells, by linear interpolation. Entry `32 row + 8 column + direction` belongs to a cell and a direction, measured
from rightward towards downward. As in the spatial pyramid's code, no Gaussian window weights the cells, so that
overlapping patches share them, and patches are not rotated.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch.nn.functional import embedding_bag, interpolate

from scene_lib.data.scenes import as_scenes
from scene_lib.features.descriptor import Descriptor, DescriptorExtractor
from scene_lib.features.extraction import Features
from scene_lib.features.gradients import bin_gradients
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

CELL_COUNT, DIRECTION_COUNT, CLIP_THRESHOLD = 4, 8, 0.2


def compute_dense_sift(grey: torch.Tensor, patch: int = 16, step: int = 8, contrast: float = 1.5) -> torch.Tensor:
    """Compute SIFT descriptors on a regular grid.

    Each is L2-normalised, clipped at 0.2 and normalised again. An image smaller than a patch gives one descriptor.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.
    patch : int, default=16
        Height and width of a patch, in pixels.
    step : int, default=8
        Stride between patches, in pixels.
    contrast : float, default=1.5
        In grey levels per pixel. A descriptor whose gradients are weaker than a ramp of this slope has a proportionally
        smaller norm, so that noise in uniform regions is not amplified.

    Returns
    -------
    Tensor of shape (images, rows, columns, 128)
        The descriptors.
    """
    cell_size = patch // CELL_COUNT
    stride = math.gcd(cell_size, step)
    row_weights, column_weights = (
        _build_cell_weights(image_size, patch, step, grey.device) for image_size in grey.shape[1:]
    )
    weights, rows = row_weights.topk(min(2 * cell_size - 1, grey.shape[1]))
    maps = []
    # One image's planes fit in the CPU cache, whereas a batch's do not.
    for chunk in grey.split(1 if grey.device.type == "cpu" else 64):
        planes = bin_gradients(chunk, DIRECTION_COUNT).transpose(0, 1).flatten(1)
        # This is `row_weights @ planes`, skipping the zeros that make up most of `row_weights`.
        bands = embedding_bag(rows, planes, mode="sum", per_sample_weights=weights)
        # Freeing the planes now lets the next image reuse their memory; page faults would cost more than filling them.
        del planes
        cells = (
            (bands.view(len(row_weights), len(chunk), DIRECTION_COUNT, -1) @ column_weights.T)
            .permute(1, 0, 3, 2)
            .contiguous()
        )
        for axis in (1, 2):
            cells = cells.unfold(axis, (patch - cell_size) // stride + 1, step // stride)[..., :: cell_size // stride]
        maps.append(_normalise_histograms(cells.movedim(3, -1).flatten(3), contrast * CELL_COUNT * cell_size**2))
    return torch.cat(maps)


def _count_patches(image_size: int, patch: int, step: int) -> int:
    return max(image_size - patch, 0) // step + 1


@lru_cache
def _build_cell_weights(image_size: int, patch: int, step: int, device: torch.device) -> torch.Tensor:
    """Return each pixel's weight in every patch's cells along one axis, `(cells, image_size)`."""
    cell_size, last_start = patch // CELL_COUNT, (_count_patches(image_size, patch, step) - 1) * step
    centres = (
        torch.arange(0, last_start + patch - cell_size + 1, math.gcd(cell_size, step), device=device) + cell_size // 2
    )
    return (1 - (torch.arange(image_size, device=device) - centres[:, None]).abs() / cell_size).relu()


def _normalise_histograms(histograms: torch.Tensor, min_norm: float) -> torch.Tensor:
    norm = torch.linalg.vector_norm(histograms, dim=-1, keepdim=True)
    clipped = histograms.minimum(CLIP_THRESHOLD * norm)
    clipped_norm = torch.linalg.vector_norm(clipped, dim=-1, keepdim=True)
    return clipped.mul_((norm / max(min_norm, 1e-6)).clamp_max_(1) / clipped_norm.clamp_min_(1e-12))


class DenseSIFT(Descriptor):
    """SIFT descriptors of the patches of a regular grid on the grey image.

    `transform` returns `LocalFeatures` of 128 dimensions. They are large and fast to compute, so they are not cached.

    Parameters
    ----------
    size : int, default=256
        Height and width to which the image is resized, in pixels.
    patch : int, default=16
        Height and width of a patch, in pixels. A multiple of 4.
    step : int, default=8
        Stride between patches, in pixels.
    scales : int, default=1
        Number of image scales, each smaller than the previous one by a factor of √2.
    contrast : float, default=1.5
        In grey levels per pixel. A descriptor whose gradients are weaker than a ramp of this slope has a proportionally
        smaller norm, so that noise in uniform regions is not amplified.
    """

    def __init__(self, size: int = 256, patch: int = 16, step: int = 8, scales: int = 1, contrast: float = 1.5) -> None:
        self.size = size
        self.patch = patch
        self.step = step
        self.scales = scales
        self.contrast = contrast

    def check(self) -> None:
        validate_counts(self, "size", "patch", "step", "scales")
        if self.patch % CELL_COUNT:
            raise InputError(f"DenseSIFT: patch must be a multiple of {CELL_COUNT}, not {self.patch}.")
        if self.contrast < 0:
            raise InputError(f"DenseSIFT: contrast must be at least 0, not {self.contrast}.")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        downscaled = [
            interpolate(pixels[:, None], image_size, mode="bicubic", antialias=True)
            for image_size in self._list_image_sizes()[1:]
        ]
        images = [pixels, *(array[:, 0] for array in downscaled)]
        maps = [compute_dense_sift(grey, self.patch, self.step, self.contrast) for grey in images]
        return torch.cat([array.flatten(1, 2) for array in maps], 1)

    def transform(self, X: Any) -> LocalFeatures:
        self.check()
        return LocalFeatures.from_extractors(as_scenes(X), self._build_batch, DescriptorExtractor(self, cached=False))

    def _list_image_sizes(self) -> list[int]:
        return [max(1, round(self.size / 2 ** (scale / 2))) for scale in range(self.scales)]

    def _build_batch(self, outputs: Features) -> LocalBatch:
        descriptors, frames = outputs["descriptor"], []
        for image_size in self._list_image_sizes():
            corners = self.step * torch.arange(
                _count_patches(image_size, self.patch, self.step), device=descriptors.device
            )
            # Cells are centred on pixels, so a patch's centre is the middle of a pixel.
            centres = (corners + min(self.patch + 1, image_size) / 2) / image_size
            y, x = torch.meshgrid(centres, centres, indexing="ij")
            frames.append(torch.stack([x, y, torch.full_like(x, self.patch / image_size)], -1).flatten(0, 1))
        return LocalBatch.from_frames(descriptors, torch.cat(frames))
