"""Encodings without learned parameters: concatenation, mean pooling and max pooling of descriptors.

`LocalFeatures` yields the local descriptors of a set of images in padded batches (`LocalBatch`), and its `pool` method
concatenates the vectors that a function computes from each batch.
"""

import torch

from scene_lib.encoders.regions import build_tiling, make_pyramid_grids
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.errors import InputError


class Flatten(Step):
    """Concatenate an image's descriptors in order, as a fully connected layer reads a feature map."""

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, descriptors * dim)
            Concatenated descriptors, with zeros for padding.
        """
        return X.pool(lambda batch: batch.mask_descriptors().flatten(1))


class Vectorise(Step):
    """Flatten all axes of a tensor except the first."""

    def transform(self, X: torch.Tensor) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : Tensor of shape (images, ...)
            Input values.

        Returns
        -------
        Tensor of shape (images, values)
            Flattened values.
        """
        return X.flatten(1)


class Pool(Step):
    """Global pooling over an image's descriptors. Stateless.

    Parameters
    ----------
    rule : {"mean", "max"}, default="max"
        The reduction applied to each dimension.
    """

    def __init__(self, rule: str = "max") -> None:
        self.rule = rule

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, dim)
            Pooled descriptors; zero for an image without descriptors.
        """
        if self.rule not in ("mean", "max"):
            raise InputError(f"The pooling rule must be 'mean' or 'max', not {self.rule!r}.")
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        counts = batch.mask.sum(1, keepdim=True)
        if self.rule == "mean":
            return batch.mask_descriptors().sum(1) / counts.clamp_min(1)
        return batch.descriptors.where(batch.mask[..., None], -torch.inf).amax(1).where(counts > 0, 0)


class PyramidMax(Step):
    """Max pooling in each region of a spatial pyramid. Stateless.

    Parameters
    ----------
    levels : int, default=2
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    falloff : float, default=0.5
        Weight of each level relative to the next coarser level.
    """

    def __init__(self, levels: int = 2, falloff: float = 0.5) -> None:
        self.levels = levels
        self.falloff = falloff

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, regions * dim)
            Weighted maxima; zero for an empty region.
        """
        validate_counts(self, "levels")
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        maxima = build_tiling(make_pyramid_grids(self.levels), batch.mask.device).pool_maximum(batch, batch.descriptors)
        weights = [[self.falloff**level] for level in range(self.levels) for _ in range(4**level)]
        return (maxima * maxima.new_tensor(weights)).flatten(1)


class PyramidMean(Step):
    """Mean pooling in each region of a spatial pyramid. Stateless.

    Parameters
    ----------
    levels : int, default=2
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    """

    def __init__(self, levels: int = 2) -> None:
        self.levels = levels

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, regions * dim)
            Mean descriptors; zero for an empty region.
        """
        validate_counts(self, "levels")
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        layout = build_tiling(make_pyramid_grids(self.levels), batch.mask.device)
        membership = torch.nn.functional.pad(layout.members, (0, 1)).T[layout.assign_tiles(batch)].mT
        return (membership @ batch.mask_descriptors() / membership.sum(2, keepdim=True).clamp_min(1)).flatten(1)
