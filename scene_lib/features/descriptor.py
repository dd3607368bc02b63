"""The base classes of descriptors that are pure functions of the resized image.

An `Extractor` maps images to named tensors, which are cached under its `key`. `LocalFeatures` yields the local
descriptors of a set of images, one batch at a time.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import as_scenes
from scene_lib.features.extraction import Extractor, Features, extract_all
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.identity import compute_digest


class Descriptor(Step):
    """The base class of cached descriptors. A subclass stores its parameters and implements `compute`.

    The cache key is the digest of the class and its attributes, including a module's weights. A descriptor that has
    no digest, because some of its state cannot be read, is not cached.

    Attributes
    ----------
    mode : {"L", "RGB"}
        The Pillow mode to which images are converted: greyscale or colour.
    size : int
        Height and width to which images are resized, in pixels.
    """

    mode: ClassVar[str] = "L"
    size: int

    def check(self) -> None:
        """Raise `InputError` for invalid parameters. Called before any image is read."""
        validate_counts(self, "size")

    def pixels(self, image: Image.Image) -> np.ndarray:
        """Resize the whole image to `(size, size)` in greyscale, or otherwise `(size, size, 3)`."""
        return np.array(image.convert(self.mode).resize((self.size, self.size), Image.Resampling.BICUBIC))

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute the descriptors of a batch.

        Parameters
        ----------
        pixels : Tensor of shape (batch, size, size) or (batch, size, size, 3)
            Float32 values in 0..255.

        Returns
        -------
        Tensor of shape (batch, ...)
        """
        raise NotImplementedError

    def transform(self, X: Any) -> Any:
        self.check()
        return extract_all(as_scenes(X), DescriptorExtractor(self), "descriptor")


class LocalDescriptor(Descriptor):
    """A descriptor whose `compute` returns maps `(batch, rows, columns, dim)`, which are too cheap to cache."""

    def transform(self, X: Any) -> LocalFeatures:
        self.check()
        extractor = DescriptorExtractor(self, cached=False)
        return LocalFeatures.from_extractors(
            as_scenes(X), lambda outputs: LocalBatch.from_maps(*outputs.values()), extractor
        )


class DescriptorExtractor(Extractor):
    """Adapts the `Descriptor` `step` to the `Extractor` interface."""

    outputs = ("descriptor",)

    def __init__(self, step: Descriptor, cached: bool = True) -> None:
        digest = compute_digest(step) if cached else None
        self.step, self.label = step, type(step).__name__
        self.key, self.cached = f"descriptor {digest}", digest is not None

    def read_input(self, scene: Scene) -> np.ndarray:
        # `read_for_resizing` leaves a greyscale file with one channel, which is cheaper to resize.
        decode = scene.read_for_resizing if self.step.mode == "L" else scene.image
        return self.step.pixels(decode(self.step.size))

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        return {"descriptor": self.step.compute(batch.float())}
