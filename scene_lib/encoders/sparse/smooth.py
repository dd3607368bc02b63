"""Smooth sparse coding (Balasubramanian et al., 2013): a code describes a neighbourhood, and no lasso is solved.

The code of `x_i` approximately minimises `Σ_j w_ij ‖x_j - z D‖²`, with the tricube kernel

    w_ij = max(0, 1 - (‖x_i - x_j‖ / h)³)³

That is the error in reconstructing the weighted mean `m_i` of its neighbours, plus a constant. Marginal regression
fits each unit atom by itself, `z_k = d_k · m_i`, and keeps the largest coefficients while `‖z‖₁` stays within a
budget. It is close to least squares only if the atoms are nearly orthogonal, so dictionary learning penalises
`‖D Dᵀ - I‖²`.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.kmeans import compute_chunk_size
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Moments, compute_code_moments, fit_dictionary, initialise_atoms
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.encoders.sparse.windows import sample_images
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.devices import create_generator


def smooth_descriptors(points: torch.Tensor, bandwidth: float) -> torch.Tensor:
    """Replace each point by the direction of the kernel-weighted mean `m_i` of its neighbours.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Unit vectors, with zero vectors for padding.
    bandwidth : float
        Bandwidth `h` of the tricube kernel.

    Returns
    -------
    Tensor of shape (points, dim)
        L2-normalised means.
    """
    scale, means = points.new_full((), 2 / bandwidth**2), []
    for rows in points.split(compute_chunk_size(points, len(points))):
        squared = torch.addmm(scale, rows, points.T, alpha=-2 / bandwidth**2).clamp_(0, 1)
        means.append(squared.mul_(squared.sqrt()).neg_().add_(1).pow_(3) @ points)
    return normalise_vectors(torch.cat(means))


def solve_marginal_regression(
    points: torch.Tensor, dictionary: torch.Tensor, budget: float, max_nonzeros: int
) -> Codes:
    """Keep each point's largest correlations with unit atoms, while their L1 norm is at most `budget`.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    budget : float
        Upper bound on a code's L1 norm. The largest coefficient is always kept.
    max_nonzeros : int
        Maximum number of non-zero coefficients per code.

    Returns
    -------
    Codes
        Sparse codes, one row per point.
    """
    indices, values = [], []
    for rows in points.split(compute_chunk_size(points, len(dictionary))):
        correlations = rows @ dictionary.T
        indices.append(correlations.abs().topk(min(max_nonzeros, len(dictionary))).indices)
        values.append(correlations.gather(1, indices[-1]))
    largest = torch.cat(values)
    largest[:, 1:] *= largest.abs().cumsum(1)[:, 1:] <= budget
    return Codes(torch.cat(indices), largest)


class SmoothCodes(PooledCodes):
    """Smooth sparse coding of L2-normalised descriptors, max-pooled on a spatial pyramid.

    Each descriptor is smoothed over the descriptors of its own image.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    bandwidth : float, default=0.7
        Bandwidth `h` of the tricube kernel.
    budget : float, default=5.0
        Upper bound on a code's L1 norm. The largest coefficient is always kept.
    most : int, default=8
        Maximum number of non-zero coefficients per code.
    incoherence : float, default=0.001
        Weight of `‖D Dᵀ - I‖²`, relative to the reconstruction error of `atoms` points.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    images : int, default=200
        Maximum number of images sampled for fitting.
    rounds : int, default=16
        Number of online dictionary learning iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    atoms_ : Tensor of shape (atoms, dim)
        The dictionary, with unit atoms.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self,
        atoms: int = 1024,
        bandwidth: float = 0.7,
        budget: float = 5.0,
        most: int = 8,
        incoherence: float = 0.001,
        levels: int = 3,
        images: int = 200,
        rounds: int = 16,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.bandwidth = bandwidth
        self.budget = budget
        self.most = most
        self.incoherence = incoherence
        self.levels = levels
        self.images = images
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "atoms", "most", "images", "rounds")
        validate_positive(self, "bandwidth", "budget")
        validate_positive(self, "incoherence", allow_zero=True)
        rng = create_generator(self.seed)
        points = torch.cat([self._smooth_batch(batch)[batch.mask] for batch in sample_images(X, self.images, rng)])
        initial_dictionary = initialise_atoms(points, self.atoms, rng)
        self.atoms_ = normalise_vectors(
            fit_dictionary(points, initial_dictionary, self._compute_moments, self.rounds, 4096, rng)
        )
        return self

    def code(self, points: torch.Tensor) -> Codes:
        return solve_marginal_regression(points, self.atoms_, self.budget, self.most)

    def compute_batch_codes(self, batch: LocalBatch) -> Codes:
        return self.code(self._smooth_batch(batch).flatten(0, 1))

    def _smooth_batch(self, batch: LocalBatch) -> torch.Tensor:
        return torch.stack(
            [smooth_descriptors(image, self.bandwidth) for image in normalise_vectors(batch.mask_descriptors())]
        )

    def _compute_moments(self, points: torch.Tensor, dictionary: torch.Tensor) -> Moments:
        unit_atoms = normalise_vectors(dictionary)
        codes = solve_marginal_regression(points, unit_atoms, self.budget, self.most)
        # Correlated atoms make the reconstruction too large. Unscaled, the update would mainly shrink the atoms.
        reconstruction = codes.multiply_by(unit_atoms)
        factor = (reconstruction * points).sum() / reconstruction.square().sum().clamp_min(1e-12)
        A, B = compute_code_moments(points, Codes(codes.indices, factor * codes.values), self.atoms)
        # The penalty is quadratic in the new atoms once one of its two factors is held at the old ones.
        weight = self.incoherence * len(points) / self.atoms
        return A.addmm_(unit_atoms, unit_atoms.T, alpha=weight), B.add_(unit_atoms, alpha=weight)
