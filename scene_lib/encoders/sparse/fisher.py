"""The Fisher vector of sparse coding (Liu et al., 2014).

A descriptor is drawn from a Gaussian around `z D`, with `z` from a Laplace prior: a mixture with infinitely many
components. With `z` at its most likely value, `ln p(x)` is the lasso's objective negated, and its gradient with
respect to the dictionary is the code times the residual, `zᵀ (x - z D)`.
"""

import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.sparse.scspm import SparseCodes
from scene_lib.features.local import LocalBatch


def compute_coding_scores(points: torch.Tensor, codes: torch.Tensor, dictionary: torch.Tensor) -> torch.Tensor:
    """Compute the gradient of the log-likelihood with respect to the dictionary.

    Parameters
    ----------
    points : Tensor of shape (images, descriptors, dim)
        Local descriptors.
    codes : Tensor of shape (images, descriptors, atoms)
        Their dense codes.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, one atom per row.

    Returns
    -------
    Tensor of shape (images, atoms, dim)
        Sum of `zᵀ (x - z D)` over each image's descriptors.
    """
    return codes.mT @ (points - codes @ dictionary)


class SparseFisherVector(SparseCodes):
    """Fisher vector of a sparse coding model.

    Parameters
    ----------
    atoms : int, default=100
        Number of dictionary atoms.
    penalty : float, default=0.15
        Weight of the L1 penalty.
    samples : int, default=32000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=32
        Number of dictionary learning iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, atoms * dim)
        From `transform`: power-normalised unit vectors whose non-zero atom blocks have equal norm.

    Attributes
    ----------
    dictionary_ : Dictionary
        The fitted dictionary.
    """

    def __init__(
        self, atoms: int = 100, penalty: float = 0.15, samples: int = 32_000, rounds: int = 32, seed: int = 0
    ) -> None:
        super().__init__(atoms, penalty, 1, samples, rounds, seed)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        points = batch.mask_descriptors()
        codes = self.code(points.flatten(0, 1)).to_dense(self.atoms).unflatten(0, batch.mask.shape)
        return normalise_vectors(
            normalise_vectors(compute_coding_scores(points, codes, self.dictionary_.atoms_), power=0.5).flatten(1)
        )
