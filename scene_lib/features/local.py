"""Local descriptors, streamed a batch of images at a time.

A local descriptor is the feature vector of one image patch or feature-map position (its cell). An `Extractor` maps
images to named tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from scene_lib.data.scenes import Scenes
from scene_lib.features.extraction import Extractor, concatenate_batches, extract_into
from scene_lib.runtime.devices import CPU, create_generator


@dataclass(frozen=True)
class LocalBatch:
    """The local descriptors of a batch of images, padded to a common length.

    Parameters
    ----------
    descriptors : Tensor of shape (images, descriptors, dim)
        The descriptors.
    positions : Tensor of shape (images, descriptors, 2)
        The x and y of each descriptor's centre, as fractions of the image.
    scales : Tensor of shape (images, descriptors)
        The width of each descriptor's cell, as a fraction of the image.
    mask : Tensor of shape (images, descriptors)
        False for padding.
    """

    descriptors: torch.Tensor
    positions: torch.Tensor
    scales: torch.Tensor
    mask: torch.Tensor

    @classmethod
    def from_maps(cls, *maps: torch.Tensor) -> LocalBatch:
        """Create a batch from every position of some feature maps.

        Parameters
        ----------
        *maps : Tensor of shape (images, height, width, dim)
            Feature maps, which may differ in height and width.

        Returns
        -------
        LocalBatch
            The maps' descriptors, concatenated in row-major order.
        """
        descriptors = torch.cat([feature_map.flatten(1, 2) for feature_map in maps], 1)
        frames = torch.cat(
            [_build_grid_frames(feature_map.shape[1], feature_map.shape[2], feature_map.device) for feature_map in maps]
        )
        return cls.from_frames(descriptors, frames)

    @classmethod
    def from_frames(cls, descriptors: torch.Tensor, frames: torch.Tensor) -> LocalBatch:
        """Create a batch whose descriptors have the same frames (position and scale) in every image.

        Parameters
        ----------
        descriptors : Tensor of shape (images, descriptors, dim)
            The descriptors.
        frames : Tensor of shape (descriptors, 3)
            The x, y and width of each descriptor, as fractions of the image.

        Returns
        -------
        LocalBatch
            A batch without padding.
        """
        frames = frames.expand(len(descriptors), -1, -1)
        return cls(descriptors, frames[..., :2], frames[..., 2], torch.ones_like(frames[..., 2], dtype=torch.bool))

    def mask_descriptors(self) -> torch.Tensor:
        """Return the descriptors, `(images, descriptors, dim)`, with the padding set to zero."""
        # Reading a mask that is on a GPU would force a synchronisation.
        is_unpadded = self.mask.is_cpu and self.mask.all()
        return self.descriptors if is_unpadded else self.descriptors.where(self.mask[..., None], 0)

    def compute_mean_weights(self) -> torch.Tensor:
        """Return weights `(images, descriptors)` that average an image's descriptors, and are zero for padding."""
        return self.mask / self.mask.sum(1, keepdim=True).clamp_min(1)

    def split_by_scale(self) -> Iterator[LocalBatch]:
        """Yield a batch with the descriptors of each scale, from the finest to the coarsest."""
        for scale in self.scales[self.mask].unique():
            scale_mask = self.mask & (self.scales == scale)
            columns = scale_mask.any(0).nonzero()[:, 0]
            yield LocalBatch(
                *(tensor[:, columns] for tensor in (self.descriptors, self.positions, self.scales, scale_mask))
            )


def _build_grid_frames(height: int, width: int, device: torch.device) -> torch.Tensor:
    """Return the x, y and width of each cell of a grid, `(height · width, 3)`, in row-major order."""
    centres = [(torch.arange(count, device=device) + 0.5) / count for count in (height, width)]
    y, x = torch.meshgrid(centres, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, 1 / width)], -1).flatten(0, 1)


@dataclass(frozen=True)
class LocalFeatures:
    """The local descriptors of a set of images. They may not fit in memory, so every pass reads them again.

    Parameters
    ----------
    count : int
        Number of images.
    read : callable
        Takes image indices and a callback, and yields the callback's result for each `LocalBatch` of those images, in
        order. It may run the callback in the thread that produced the batch.
    widths : tuple of int, default=()
        If each descriptor concatenates several descriptors of one position, their dimensions.
    """

    count: int
    read: Callable[[np.ndarray, Callable[[LocalBatch], Any]], Iterator[Any]]
    widths: tuple[int, ...] = ()

    @classmethod
    def from_extractors(
        cls, scenes: Scenes, build_batch: Callable[..., LocalBatch], *extractors: Extractor
    ) -> LocalFeatures:
        """Create a stream of descriptors from extractors' outputs.

        Parameters
        ----------
        scenes : Scenes
            The images.
        build_batch : callable
            Takes the outputs of each extractor as one argument, and returns a `LocalBatch`.
        *extractors : Extractor
            The extractors, which run on every pass.

        Returns
        -------
        LocalFeatures
            The descriptors of `scenes`.
        """

        def read_batches(image_indices: np.ndarray, callback: Callable[[LocalBatch], Any]) -> Iterator[Any]:
            return extract_into(lambda outputs: callback(build_batch(*outputs)), scenes[image_indices], *extractors)

        return cls(len(scenes), read_batches)

    @classmethod
    def from_batch(cls, batch: LocalBatch) -> LocalFeatures:
        """Wrap a `batch` of descriptors that is already in memory."""

        def read_batches(image_indices: np.ndarray, callback: Callable[[LocalBatch], Any]) -> Iterator[Any]:
            yield callback(LocalBatch(*(tensor[image_indices] for tensor in vars(batch).values())))

        return cls(len(batch.descriptors), read_batches)

    def __len__(self) -> int:
        return self.count

    def select_images(self, selected_indices: np.ndarray) -> LocalFeatures:
        """Select the images at `selected_indices`."""
        return LocalFeatures(
            len(selected_indices),
            lambda image_indices, callback: self.read(selected_indices[image_indices], callback),
            self.widths,
        )

    def sample_images(self, count: int, seed: int) -> LocalFeatures:
        """Select at most `count` images at random, reproducibly for a given `seed`."""
        return self.select_images(
            torch.randperm(self.count, generator=create_generator(seed), device=CPU)[:count].numpy()
        )

    def __iter__(self) -> Iterator[LocalBatch]:
        return self.read(np.arange(self.count), lambda batch: batch)

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> LocalFeatures:
        """Apply a function lazily to the descriptors of each batch.

        Parameters
        ----------
        change : callable
            Maps `(images, descriptors, dim)` to `(images, descriptors, new_dim)`.

        Returns
        -------
        LocalFeatures
            The transformed descriptors, at the same positions.
        """
        return self.map_batches(lambda batch: change(batch.descriptors))

    def map_batches(self, change: Callable[[LocalBatch], torch.Tensor]) -> LocalFeatures:
        """Compute new descriptors lazily from each whole batch.

        Parameters
        ----------
        change : callable
            Maps a `LocalBatch` to `(images, descriptors, new_dim)`.

        Returns
        -------
        LocalFeatures
            The transformed descriptors, at the same positions.
        """
        return self.transform_batches(lambda batch: replace(batch, descriptors=change(batch)))

    def transform_batches(self, change: Callable[[LocalBatch], LocalBatch]) -> LocalFeatures:
        """Replace each batch lazily, including its positions and mask.

        Parameters
        ----------
        change : callable
            Maps a `LocalBatch` to another `LocalBatch` of the same images.

        Returns
        -------
        LocalFeatures
            The transformed batches.
        """
        return LocalFeatures(
            self.count, lambda image_indices, callback: self.read(image_indices, lambda batch: callback(change(batch)))
        )

    def gather_batches(self) -> LocalBatch:
        """Read all the descriptors into one `LocalBatch` in memory."""
        return LocalBatch(*map(torch.cat, zip(*(vars(batch).values() for batch in self), strict=True)))

    def pool(self, encode: Callable[[LocalBatch], torch.Tensor]) -> torch.Tensor:
        """Reduce each image's descriptors to one vector.

        Parameters
        ----------
        encode : callable
            Maps a `LocalBatch` to `(images, dim)`.

        Returns
        -------
        Tensor of shape (images, dim)
            The vectors of all the images, in order.
        """
        return concatenate_batches(self.read(np.arange(self.count), encode), self.count)

    def sample(self, count: int, seed: int) -> torch.Tensor:
        """Sample descriptors without replacement, equally many from each image.

        Reading an image for fewer than 32 descriptors is wasteful, so only a subset of a large set is read.

        Parameters
        ----------
        count : int
            Maximum number of descriptors.
        seed : int
            Seed of the random generator.

        Returns
        -------
        Tensor of shape (samples, dim)
            At most `count` descriptors, none of them padding.
        """
        random_generator = create_generator(seed)
        image_indices = torch.randperm(self.count, generator=random_generator, device=CPU)[: math.ceil(count / 32)]
        quota = math.ceil(count / len(image_indices))
        samples = []
        for batch in self.read(image_indices.numpy(), lambda batch: batch):
            random_keys = torch.rand(batch.mask.shape, generator=random_generator, device=CPU).to(batch.mask.device)
            indices = (random_keys + batch.mask).topk(min(quota, random_keys.shape[1])).indices
            samples.append(batch.descriptors.take_along_dim(indices[..., None], 1)[batch.mask.gather(1, indices)])
        return torch.cat(samples)[:count]
