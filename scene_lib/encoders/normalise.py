"""Power and L2 normalisation (Perronnin et al., 2010)."""

from typing import Any, Self

import torch

from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, as_vectors, validate_positive
from scene_lib.runtime.errors import InputError


def normalise_vectors(vectors: torch.Tensor, power: float = 1.0) -> torch.Tensor:
    """Apply `sign(x) |x|^power`, then L2-normalise along the last axis. A zero vector stays zero.

    Parameters
    ----------
    vectors : Tensor of shape (..., dim)
        Input vectors.
    power : float, default=1.0
        Exponent of the signed power.

    Returns
    -------
    Tensor of shape (..., dim)
        Unit vectors.
    """
    if power != 1:
        # The floor keeps the gradient finite at zero.
        vectors = vectors.sign() * vectors.abs().clamp_min(1e-20).pow(power)
    return torch.nn.functional.normalize(vectors, dim=-1)


class Normalise(Step):
    """Signed power and L2 normalisation of vectors. Stateless.

    Parameters
    ----------
    power : float, default=1.0
        Exponent of the signed power.
    blocks : int, default=1
        Number of equal blocks of a vector, each normalised separately.
    """

    def __init__(self, power: float = 1.0, blocks: int = 1) -> None:
        self.power = power
        self.blocks = blocks

    def transform(self, X: Any) -> torch.Tensor:
        """Normalise each vector.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, dim)
            Vectors whose blocks have unit norm.
        """
        return normalise_vectors(as_vectors(X).unflatten(1, (self.blocks, -1)), self.power).flatten(1)


class Centre(Step):
    """Subtract the mean of the training vectors.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        Training mean.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        self.mean_ = as_vectors(X).mean(0)
        return self

    def transform(self, X: Any) -> torch.Tensor:
        """Centre each vector.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, dim)
            Centred vectors.
        """
        return as_vectors(X) - self.mean_


class Standardise(Step):
    """Standardise each feature to zero mean and approximately unit variance.

    Parameters
    ----------
    floor : float, default=0.1
        Fraction of the mean standard deviation added to each feature's, so that near-constant features stay small.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        Training mean.
    spread_ : Tensor of shape (dim,)
        Training standard deviation, including the floor.
    """

    def __init__(self, floor: float = 0.1) -> None:
        self.floor = floor

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_positive(self, "floor")
        std, self.mean_ = torch.std_mean(as_vectors(X), 0, correction=0)
        self.spread_ = (std + self.floor * std.mean()).clamp_min(1e-12)
        return self

    def transform(self, X: Any) -> torch.Tensor:
        """Standardise each vector.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, dim)
            Standardised vectors.
        """
        return (as_vectors(X) - self.mean_).div_(self.spread_)


class LocalNormalise(Step):
    """Normalise local descriptors. Stateless.

    Parameters
    ----------
    by : {"length", "max", "spectral"}, default="length"
        The divisor: the descriptor's L2 norm, its largest absolute entry, or the largest singular value of the image's
        descriptor matrix, which preserves relative norms.
    """

    def __init__(self, by: str = "length") -> None:
        self.by = by

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Normalise each descriptor.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            Descriptors of unchanged shape.
        """
        if self.by not in ("length", "max", "spectral"):
            raise InputError(f"LocalNormalise: by must be 'length', 'max' or 'spectral', not {self.by!r}.")
        return X.map_batches(self._normalise_batch)

    def _normalise_batch(self, batch: LocalBatch) -> torch.Tensor:
        points = batch.mask_descriptors()
        if self.by != "spectral":
            return torch.nn.functional.normalize(points, 2 if self.by == "length" else torch.inf, dim=-1)
        gram = points @ points.mT if points.shape[1] < points.shape[2] else points.mT @ points
        return points * torch.linalg.eigvalsh(gram.cpu())[:, -1:, None].to(points).clamp_min(1e-24).rsqrt()
