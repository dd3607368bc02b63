"""Dictionary learning: find the codes `Z` with the atoms fixed, then the atoms `D` with the codes fixed.

The second step needs only the moments `A = ZᵀZ` and `B = ZᵀX`. Batch learning computes them from scratch on all the
points. Online learning (Mairal et al., 2010) adds those of each minibatch to a decaying sum.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from collections.abc import Callable
from typing import Any, Self

import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.parts import Part, as_vectors, validate_counts, validate_positive
from scene_lib.runtime.devices import CPU, create_generator

Moments = tuple[torch.Tensor, torch.Tensor]

# In iteration t, iteration s has weight (s / t) to this power: early codes come from a poor dictionary.
FORGETTING_EXPONENT = 4
BATCH_SIZE = 2048


def compute_code_moments(points: torch.Tensor, codes: Codes, atoms: int) -> Moments:
    """Compute the sufficient statistics of the dictionary update.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    codes : Codes
        Sparse codes of the points.
    atoms : int
        Number of dictionary atoms.

    Returns
    -------
    A : Tensor of shape (atoms, atoms)
        `ZᵀZ`.
    B : Tensor of shape (atoms, dim)
        `ZᵀX`.
    """
    return codes.multiply_transposed_by(codes.to_dense(atoms), atoms), codes.multiply_transposed_by(points, atoms)


def update_atoms(dictionary: torch.Tensor, A: torch.Tensor, B: torch.Tensor, bounded: bool = True) -> torch.Tensor:
    """Run one pass of block coordinate descent on `tr(Dᵀ A D) / 2 - tr(Dᵀ B)`. An unused atom is unchanged.

    Parameters
    ----------
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    A : Tensor of shape (atoms, atoms)
        `ZᵀZ`.
    B : Tensor of shape (atoms, dim)
        `ZᵀX`.
    bounded : bool, default=True
        Whether to project each atom onto the unit ball.

    Returns
    -------
    Tensor of shape (atoms, dim)
        The updated dictionary, as a new tensor.
    """
    dictionary, squared_code_norms = dictionary.clone(), A.diagonal()[:, None]
    A, B = (moment / squared_code_norms.clamp_min(1e-12) for moment in (A, B))
    for k in (squared_code_norms[:, 0] > 1e-12).nonzero()[:, 0].tolist():
        atom = dictionary[k].add_(torch.addmv(B[k], dictionary.T, A[k], alpha=-1))
        if bounded:
            atom.div_(torch.linalg.vector_norm(atom).clamp_min_(1))
    return dictionary


def fit_dictionary(
    points: torch.Tensor,
    dictionary: torch.Tensor,
    compute_statistics: Callable[[torch.Tensor, torch.Tensor], Moments],
    iteration_count: int,
    batch_size: int | None,
    rng: torch.Generator,
    bounded: bool = True,
) -> torch.Tensor:
    """Alternate between sparse coding and dictionary updates, starting from `dictionary`.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.
    compute_statistics : callable
        Maps `(points, dictionary)` to the moments `(A, B)` of the points' codes.
    iteration_count : int
        Number of iterations.
    batch_size : int or None
        Points per iteration (online learning), or None for all points (batch learning).
    rng : Generator
        Random number generator, on the CPU.
    bounded : bool, default=True
        Whether to project each atom onto the unit ball.

    Returns
    -------
    Tensor of shape (atoms, dim)
        The learned dictionary.
    """
    order = torch.randperm(len(points), generator=rng, device=CPU).to(points.device)
    rows_per_iteration = min(batch_size or len(points), len(points))
    A, B = points.new_zeros(len(dictionary), len(dictionary)), torch.zeros_like(dictionary)
    for iteration in range(iteration_count):
        decay = (iteration / (iteration + 1)) ** FORGETTING_EXPONENT if rows_per_iteration < len(points) else 0
        minibatch = order.roll(-iteration * rows_per_iteration)[:rows_per_iteration]
        A, B = A * decay, B * decay
        # All points' correlations with all atoms may not fit in memory.
        for rows in minibatch.split(4096):
            chunk_A, chunk_B = compute_statistics(points[rows], dictionary)
            A, B = A.add_(chunk_A), B.add_(chunk_B)
        dictionary = update_atoms(dictionary, A, B, bounded)
    return dictionary


def initialise_atoms(points: torch.Tensor, atoms: int, rng: torch.Generator) -> torch.Tensor:
    """Initialise atoms from random points, favouring large norms, with noise so that no two atoms are equal.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    atoms : int
        Number of dictionary atoms.
    rng : Generator
        Random number generator, on the CPU.

    Returns
    -------
    Tensor of shape (atoms, dim)
        Unit atoms.
    """
    random_keys = torch.rand(len(points), generator=rng, device=CPU).to(points.device)
    order = (random_keys * torch.linalg.vector_norm(points, dim=1)).argsort(descending=True, stable=True)
    sample = points[order[torch.arange(atoms, device=points.device) % len(points)]]
    noise = torch.randn(sample.shape, generator=rng, device=CPU).to(points.device)
    return normalise_vectors(normalise_vectors(sample) + 0.05 * normalise_vectors(noise))


class Dictionary(Part):
    """Dictionary learning that minimises the mean lasso objective of the training vectors.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    penalty : float, default=0.15
        Weight of the L1 penalty.
    rounds : int, default=32
        Number of dictionary learning iterations.
    batch : int or None, default=BATCH_SIZE
        Vectors per iteration (online learning), or None for all vectors (batch learning).
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    atoms_ : Tensor of shape (atoms, dim)
        The dictionary; each atom has norm at most one.
    gram_ : Tensor of shape (atoms, atoms)
        Gram matrix of the atoms.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self, atoms: int = 1024, penalty: float = 0.15, rounds: int = 32, batch: int | None = BATCH_SIZE, seed: int = 0
    ) -> None:
        self.atoms = atoms
        self.penalty = penalty
        self.rounds = rounds
        self.batch = batch
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_counts(self, "atoms", "rounds", *["batch"] * (self.batch is not None))
        validate_positive(self, "penalty")
        points, rng = as_vectors(X), create_generator(self.seed)
        initial_dictionary = initialise_atoms(points, self.atoms, rng)
        self.atoms_ = fit_dictionary(points, initial_dictionary, self._compute_moments, self.rounds, self.batch, rng)
        self.gram_ = self.atoms_ @ self.atoms_.T
        return self

    def code(self, points: torch.Tensor) -> Codes:
        """Solve the lasso for each point.

        Parameters
        ----------
        points : Tensor of shape (points, dim)
            Input vectors.

        Returns
        -------
        Codes
            Sparse codes, one row per point.
        """
        return lasso(points, self.atoms_, self.penalty, self.gram_)

    def _compute_moments(self, points: torch.Tensor, dictionary: torch.Tensor) -> Moments:
        return compute_code_moments(points, lasso(points, dictionary, self.penalty), self.atoms)
