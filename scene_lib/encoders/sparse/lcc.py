"""Local coordinate coding (Yu et al., 2009): `min ‖x - z D‖² / 2 + locality Σ_k |z_k| ‖x - d_k‖²`.

The penalty keeps the atoms near the data, so their norms need no constraint.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import (
    BATCH_SIZE,
    Moments,
    compute_code_moments,
    fit_dictionary,
    initialise_atoms,
)
from scene_lib.encoders.sparse.lasso import solve_gram_lasso
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import as_vectors, validate_counts, validate_positive
from scene_lib.runtime.devices import create_generator


def encode_lcc(points: torch.Tensor, dictionary: torch.Tensor, gram: torch.Tensor, locality: float) -> Codes:
    """Solve the lasso in which each atom's penalty is `locality` times its squared distance from the point.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    gram : Tensor of shape (atoms, atoms)
        Gram matrix `D @ D.T`.
    locality : float
        Weight of the distance-weighted L1 penalty.

    Returns
    -------
    Codes
        Sparse codes, one row per point.
    """
    correlations = points @ dictionary.T
    penalties = torch.add(locality * gram.diagonal().contiguous(), correlations, alpha=-2 * locality)
    penalties.add_(locality * points.square().sum(1, keepdim=True)).relu_()
    return solve_gram_lasso(correlations, gram, penalties)


def compute_lcc_moments(points: torch.Tensor, codes: Codes, atom_count: int, locality: float) -> Moments:
    """Compute the dictionary update's moments, including the locality penalty, which is also quadratic in each atom.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    codes : Codes
        Sparse codes of the points.
    atom_count : int
        Number of dictionary atoms.
    locality : float
        Weight of the distance-weighted L1 penalty.

    Returns
    -------
    A : Tensor of shape (atoms, atoms)
        Quadratic term.
    B : Tensor of shape (atoms, dim)
        Linear term.
    """
    A, B = compute_code_moments(points, codes, atom_count)
    penalty_weights = Codes(codes.indices, 2 * locality * codes.values.abs())
    A.diagonal().add_(penalty_weights.multiply_transposed_by(torch.ones_like(points[:, :1]), atom_count)[:, 0])
    return A, B + penalty_weights.multiply_transposed_by(points, atom_count)


class LocalCoordinateCodes(PooledCodes):
    """Local coordinate coding, max-pooled on a spatial pyramid. The dictionary is learned online on the same objective.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    locality : float, default=0.6
        Weight of the distance-weighted L1 penalty.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=32
        Number of dictionary learning iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    atoms_ : Tensor of shape (atoms, dim)
        The dictionary.
    gram_ : Tensor of shape (atoms, atoms)
        Gram matrix of the atoms.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self,
        atoms: int = 1024,
        locality: float = 0.6,
        levels: int = 3,
        samples: int = 64_000,
        rounds: int = 32,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.locality = locality
        self.levels = levels
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "atoms", "samples", "rounds")
        validate_positive(self, "locality")
        points, rng = as_vectors(X.sample(self.samples, self.seed)), create_generator(self.seed)
        initial_dictionary = initialise_atoms(points, self.atoms, rng)
        self.atoms_ = fit_dictionary(
            points, initial_dictionary, self._compute_moments, self.rounds, BATCH_SIZE, rng, bounded=False
        )
        self.gram_ = self.atoms_ @ self.atoms_.T
        return self

    def code(self, points: torch.Tensor) -> Codes:
        return encode_lcc(points, self.atoms_, self.gram_, self.locality)

    def _compute_moments(self, points: torch.Tensor, dictionary: torch.Tensor) -> Moments:
        codes = encode_lcc(points, dictionary, dictionary @ dictionary.T, self.locality)
        return compute_lcc_moments(points, codes, self.atoms, self.locality)
