"""Lasso codes on a learned dictionary, max-pooled on a pyramid (Yang et al., 2009).

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import validate_counts


class SparseCodes(PooledCodes):
    """Sparse coding spatial pyramid matching (ScSPM). Each code minimises `‖x - z D‖² / 2 + penalty ‖z‖₁`.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    penalty : float, default=0.15
        Weight of the L1 penalty.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=32
        Number of online dictionary learning iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: max-pooled unit vectors.

    Attributes
    ----------
    dictionary_ : Dictionary
        The fitted dictionary.
    """

    def __init__(
        self,
        atoms: int = 1024,
        penalty: float = 0.15,
        levels: int = 3,
        samples: int = 64_000,
        rounds: int = 32,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.penalty = penalty
        self.levels = levels
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "samples")
        dictionary = Dictionary(self.atoms, self.penalty, self.rounds, seed=self.seed)
        self.dictionary_ = dictionary.fit(X.sample(self.samples, self.seed))
        return self

    def code(self, points: torch.Tensor) -> Codes:
        return self.dictionary_.code(points)
