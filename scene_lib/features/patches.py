"""A network's features of square patches, with the image at several sizes.

A pass (`NetworkPass`) is an extractor that runs a frozen network on the resized image and caches the outputs.
`LocalFeatures` yields the local descriptors of a set of images, one `LocalBatch` at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import torch

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import as_scenes
from scene_lib.features.backbone import NetworkPass, NetworkStep, resize_to_square
from scene_lib.features.extraction import Features
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.features.weights import Weights
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.errors import InputError


def _compute_window_offsets(length: int, window_size: int, count: int) -> list[int]:
    """Return the start offsets of `count` evenly spaced windows that span `length`."""
    return np.linspace(0, length - window_size, count).round().astype(int).tolist()


def extract_windows(maps: torch.Tensor, window_size: int, count: int) -> torch.Tensor:
    """Extract a grid of evenly spaced square windows.

    Parameters
    ----------
    maps : Tensor of shape (batch, size, size, channels)
    window_size : int
        Height and width of a window.
    count : int
        The number of windows along each axis.

    Returns
    -------
    Tensor of shape (batch, count * count, window_size, window_size, channels)
        The windows in row-major order.
    """
    slices = [slice(start, start + window_size) for start in _compute_window_offsets(maps.shape[1], window_size, count)]
    return torch.stack([maps[:, rows, columns] for rows in slices for columns in slices], 1)


def average_windows(maps: torch.Tensor, window_size: int, count: int) -> torch.Tensor:
    """Average each of the `extract_windows` over its positions, without materialising them.

    Parameters
    ----------
    maps, window_size, count
        As in `extract_windows`.

    Returns
    -------
    Tensor of shape (batch, count * count, channels)
    """
    batch_size, map_size, _, channel_count = maps.shape
    starts = maps.new_tensor(_compute_window_offsets(map_size, window_size, count))[:, None]
    offsets = torch.arange(map_size, device=maps.device) - starts
    averaging = ((offsets >= 0) & (offsets < window_size)).to(maps.dtype) / window_size
    return (averaging @ (averaging @ maps.flatten(2)).view(batch_size, count, map_size, channel_count)).flatten(1, 2)


class _CropPass(NetworkPass):
    """Embeds each of `count` × `count` crops of `patch_size` pixels, from the image resized to `image_size`."""

    supports_large_batches = supports_device_decoding = False

    def __init__(self, weights: Weights, image_size: int, patch_size: int, count: int) -> None:
        super().__init__(weights, patch_size, ["embedding"])
        self.image_size, self.count = image_size, count
        self.key += f" {count} crops of {image_size}"

    def read_input(self, scene: Scene) -> np.ndarray:
        return resize_to_square(scene, round(self.image_size * self.input_size / self.size), self.weights.interpolation)

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        crops, run_network = extract_windows(batch, self.input_size, self.count).unbind(1), super().compute_outputs
        return {"embedding": torch.stack([run_network(crop)["embedding"] for crop in crops], 1)}


class PatchFeatures(NetworkStep):
    """Compute a local descriptor for each patch of a regular grid: `transform` returns `LocalFeatures`.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Any timm name, or another name that `find_weights` accepts.
    sizes : sequence of int, default=(448,)
        The sizes in pixels to which the image is resized.
    patch : int, default=224
        Height and width of a patch in pixels.
    stride : int, default=112
        The maximum distance between adjacent patches in pixels.
    crops : bool, default=False
        If true, the network runs on every patch, and the descriptor is its embedding. If false, it runs once per size,
        and the descriptor is the mean of the feature map over the patch. That is much faster, but the receptive fields
        extend beyond the patch.
    """

    def __init__(
        self,
        backbone: str = "resnet18",
        sizes: Sequence[int] = (448,),
        patch: int = 224,
        stride: int = 112,
        crops: bool = False,
    ) -> None:
        self.backbone = backbone
        self.sizes = sizes
        self.patch = patch
        self.stride = stride
        self.crops = crops

    def transform(self, X: Any) -> LocalFeatures:
        passes = self.create_passes()
        return LocalFeatures.from_extractors(as_scenes(X), self.create_batch_builder(), *passes)

    def create_passes(self) -> list[NetworkPass]:
        """Validate the parameters, and return one extractor per element of `sizes`."""
        validate_counts(self, "sizes", allow_sequence=True)
        validate_counts(self, "patch", "stride")
        if (min_size := np.min(self.sizes)) < self.patch:
            raise InputError(f"A patch of {self.patch} pixels does not fit in an image of size {min_size}.")
        return [self._create_pass(size) for size in np.ravel(self.sizes).tolist()]

    def create_batch_builder(self) -> Callable[..., LocalBatch]:
        """Return the function that converts the outputs of the extractors, one argument each, to descriptors."""
        sizes = np.ravel(self.sizes).tolist()
        poolers = list(map(self._create_pooler, sizes))

        def build_batch(*outputs_by_size: Features) -> LocalBatch:
            descriptors = [pool(outputs) for pool, outputs in zip(poolers, outputs_by_size, strict=True)]
            frames = [frame for size in sizes for frame in self._compute_frames(size)]
            return LocalBatch.from_frames(torch.cat(descriptors, 1), descriptors[0].new_tensor(frames))

        return build_batch

    def _count_patches(self, size: int) -> int:
        """Return the number of patches along one axis."""
        return math.ceil((size - self.patch) / self.stride) + 1

    def _create_pass(self, size: int) -> NetworkPass:
        if self.crops and size > self.patch:
            return _CropPass(self.get_weights(), size, self.patch, self._count_patches(size))
        return NetworkPass(self.get_weights(), size, ["embedding" if self.crops else "map"])

    def _create_pooler(self, size: int) -> Callable[[Features], torch.Tensor]:
        """Return the function from one extractor's outputs to descriptors `(batch, patch_count, dim)`."""
        count = self._count_patches(size)
        if self.crops:
            return lambda outputs: outputs["embedding"].view(len(outputs["embedding"]), count**2, -1)
        return lambda outputs: average_windows(outputs["map"], self._compute_window_size(outputs["map"], size), count)

    def _compute_window_size(self, maps: torch.Tensor, size: int) -> int:
        """Convert `patch` from pixels to feature-map positions."""
        return max(1, round(maps.shape[1] * self.patch / size))

    def _compute_frames(self, size: int) -> list[tuple[float, float, float]]:
        """Return each patch's centre `x`, `y` and width, as fractions of the image size."""
        starts = _compute_window_offsets(size, self.patch, self._count_patches(size))
        centres = [(start + self.patch / 2) / size for start in starts]
        return [(x, y, self.patch / size) for y in centres for x in centres]


class SideBySide(Step):
    """Concatenate several descriptors of the same patches: `transform` returns `LocalFeatures`.

    Parameters
    ----------
    sources : sequence of PatchFeatures
        They must have the same `sizes`, `patch` and `stride`.

    Attributes
    ----------
    widths_ : tuple of int
        The descriptor dimension of each source. It is also the `widths` of the result.
    """

    def __init__(self, sources: Sequence[PatchFeatures]) -> None:
        self.sources = sources

    def fit(self, X: Any, y: Any = None) -> Self:
        scenes = as_scenes(X)
        batches = [next(iter(source.fit(scenes).transform(scenes[:1]))) for source in self.sources]
        if any(not torch.equal(batch.positions, batches[0].positions) for batch in batches):
            raise InputError(f"SideBySide: sources need the same sizes, patch and stride, not {self.sources!r}.")
        self.widths_ = tuple(batch.descriptors.shape[2] for batch in batches)
        return self

    def transform(self, X: Any) -> LocalFeatures:
        passes_by_source = [source.create_passes() for source in self.sources]
        builders = [source.create_batch_builder() for source in self.sources]

        def build_batch(*outputs: Features) -> LocalBatch:
            remaining = iter(outputs)
            pairs = zip(builders, passes_by_source, strict=True)
            batches = [build(*islice(remaining, len(passes))) for build, passes in pairs]
            return replace(batches[0], descriptors=torch.cat([batch.descriptors for batch in batches], 2))

        features = LocalFeatures.from_extractors(as_scenes(X), build_batch, *chain(*passes_by_source))
        return replace(features, widths=self.widths_)
