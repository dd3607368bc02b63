"""Lazily transformed scenes. A view keeps its source's label, group and split.

A scene is one image with its label and other metadata. A group is a set of images that are not independent, such as
near-duplicates or frames of one location. A digest is a hash that identifies an image in cache keys.
"""

from __future__ import annotations

import hashlib
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from scene_lib.data.images import MAX_PIXELS
from scene_lib.data.pixel_limit import apply_pixel_limit
from scene_lib.data.scene import Scene


@dataclass(frozen=True, kw_only=True, eq=False)
class View(Scene):
    """Base class for a scene that transforms the image of `source` on demand."""

    source: Scene

    @classmethod
    def of(cls, source: Scene, **settings: Any) -> Self:
        """Create a view that inherits the metadata of `source`. `settings` are the subclass's fields."""
        metadata = {"name": source.name, "label": source.label, "group": source.group, "split": source.split}
        return cls(source=source, **metadata, **settings)

    @property
    @abstractmethod
    def change(self) -> str:
        """Canonical description of the transform, from which the digest is computed."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.source.digest} {self.change}".encode()).hexdigest()


@dataclass(frozen=True, kw_only=True, eq=False)
class Mirrored(View):
    """The source flipped horizontally."""

    @property
    def change(self) -> str:
        return "mirrored"

    def image(self, min_size: int | None = None) -> Image.Image:
        return ImageOps.mirror(self.source.image(min_size))


@dataclass(frozen=True, kw_only=True, eq=False)
class Crop(View):
    """A window of the source. `left`, `top` and `side` are fractions of its width and height."""

    left: float
    top: float
    side: float

    @property
    def change(self) -> str:
        return f"crop {self.left:.6f} {self.top:.6f} {self.side:.6f}"

    def image(self, min_size: int | None = None) -> Image.Image:
        image = self.source.image(min_size and math.ceil(min_size / self.side))
        left, top = math.floor(self.left * image.width), math.floor(self.top * image.height)
        width, height = (max(1, math.floor(self.side * length)) for length in image.size)
        with apply_pixel_limit(MAX_PIXELS):
            return image.crop((left, top, left + width, top + height))


@dataclass(frozen=True, kw_only=True, eq=False)
class Warped(View):
    """The source translated right by the fraction `shift` of its width, scaled by `zoom` and rotated by `degrees`.

    Borders are filled by reflection.
    """

    shift: float = 0.0
    zoom: float = 1.0
    degrees: float = 0.0

    @property
    def change(self) -> str:
        return f"warp {self.shift:.6f} {self.zoom:.6f} {self.degrees:.6f}"

    def image(self, min_size: int | None = None) -> Image.Image:
        image = self.source.image(min_size and math.ceil(min_size * self.zoom))
        width, height = image.size
        tiled = Image.fromarray(np.pad(np.asarray(image), [(height, height), (width, width), (0, 0)], "symmetric"))
        cos, sin = (function(math.radians(self.degrees)) / self.zoom for function in (math.cos, math.sin))
        x, y = width * (0.5 + self.shift), height / 2
        affine = cos, -sin, 1.5 * width - cos * x + sin * y, sin, cos, 1.5 * height - sin * x - cos * y
        return tiled.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC)


@dataclass(frozen=True, kw_only=True, eq=False)
class Shuffled(View):
    """The source cut into `side` × `side` blocks, permuted with a seed derived from the digest."""

    side: int

    @property
    def change(self) -> str:
        return f"shuffle {self.side}"

    def image(self, min_size: int | None = None) -> Image.Image:
        pixels, side = np.asarray(self.source.image(min_size)), self.side
        height, width = pixels.shape[0] // side, pixels.shape[1] // side
        blocks = pixels[: side * height, : side * width].reshape(side, height, side, width, 3).swapaxes(1, 2)
        order = np.random.RandomState(int(self.digest[:8], 16)).permutation(side**2)
        blocks = blocks.reshape(-1, height, width, 3)[order].reshape(blocks.shape)
        return Image.fromarray(blocks.swapaxes(1, 2).reshape(side * height, side * width, 3))


@dataclass(frozen=True, kw_only=True, eq=False)
class Noisy(View):
    """The source with Gaussian noise of `sigma` grey levels, shared by the channels and seeded by the digest."""

    sigma: float

    @property
    def change(self) -> str:
        return f"noise {self.sigma:.6f}"

    def image(self, min_size: int | None = None) -> Image.Image:
        pixels = np.asarray(self.source.image())
        noise = np.random.RandomState(int(self.digest[:8], 16)).normal(0, self.sigma, (*pixels.shape[:2], 1))
        return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


def create_sliding_crops(scene: Scene, side: float, count: int) -> list[Crop]:
    """Create evenly spaced crops that span the image or, if `count` is 1, the central crop.

    Parameters
    ----------
    scene : Scene
        Source image.
    side : float
        Crop size, as a fraction of the width and height.
    count : int
        Crops per axis.

    Returns
    -------
    list[Crop]
        `count²` crops, in row-major order.
    """
    starts = np.linspace(0, 1 - side, count).tolist() if count > 1 else [(1 - side) / 2]
    return [Crop.of(scene, left=left, top=top, side=side) for top in starts for left in starts]
