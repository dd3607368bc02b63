"""Locality-constrained linear coding (Wang et al., 2010), in its fast form: least squares on the nearest atoms.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch
from torch.nn.functional import embedding

from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.neighbours import find_k_nearest
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.errors import InputError


def encode_llc(points: torch.Tensor, dictionary: torch.Tensor, neighbours: int, ridge: float) -> Codes:
    """Minimise `‖x - z D‖² + ridge tr(C) ‖z‖²` over codes that sum to one and use only the nearest atoms.

    `C` is the Gram matrix of those atoms' offsets from the point, and `z ∝ (C + ridge tr(C) I)⁻¹ 1`.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    neighbours : int
        Number of nearest atoms per point.
    ridge : float
        L2 penalty, relative to `tr(C)`.

    Returns
    -------
    Codes
        Indices and coefficients, each `(points, neighbours)`.
    """
    indices = find_k_nearest(points, dictionary, neighbours)
    offsets = embedding(indices, dictionary).sub_(points[:, None])
    covariance = offsets @ offsets.mT
    covariance /= covariance.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-12)[:, None, None]
    covariance.diagonal(dim1=1, dim2=2).add_(ridge)
    weights = torch.linalg.solve(covariance, covariance.new_ones(indices.shape))
    return Codes(indices, weights / weights.sum(1, keepdim=True))


class LocalLinearCodes(PooledCodes):
    """Locality-constrained linear coding on a k-means codebook. Positive coefficients are max-pooled on a pyramid.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    neighbours : int, default=5
        Number of nearest atoms per descriptor.
    ridge : float, default=0.0001
        L2 penalty, relative to the trace of the local covariance.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=10
        Number of k-means iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    codebook_ : KMeans
        The fitted codebook.
    """

    def __init__(
        self,
        atoms: int = 1024,
        neighbours: int = 5,
        ridge: float = 1e-4,
        levels: int = 3,
        samples: int = 64_000,
        rounds: int = 10,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.neighbours = neighbours
        self.ridge = ridge
        self.levels = levels
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit the codebook to the training images' descriptors `X` and return `self`."""
        validate_counts(self, "atoms", "neighbours", "samples")
        validate_positive(self, "ridge")
        if self.neighbours > self.atoms:
            raise InputError(
                f"{self.neighbours} neighbours need as many atoms, but atoms={self.atoms}. "
                "Lower neighbours or raise atoms."
            )
        self.codebook_ = self.fit_codebook(X, y)
        return self

    def fit_codebook(self, X: LocalFeatures, y: Any) -> KMeans:
        """Fit the codebook. A subclass may override this to use the labels.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.
        y : array-like
            Ignored.

        Returns
        -------
        KMeans
            A codebook of `atoms` centres.
        """
        return KMeans(self.atoms, self.rounds, self.seed).fit(X.sample(self.samples, self.seed))

    def code(self, points: torch.Tensor) -> Codes:
        return encode_llc(points, self.codebook_.centres_, self.neighbours, self.ridge)

    def compute_batch_codes(self, batch: LocalBatch) -> Codes:
        indices, values = self.code(batch.mask_descriptors().flatten(0, 1))
        return Codes(indices, values.relu())
