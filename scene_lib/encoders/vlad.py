"""VLAD (Jégou et al., 2010): for each centre, the summed residuals of the descriptors assigned to it.

    v_k = Σ_i a_ik (x_i - c_k)

`a_ik` is one for the nearest centre and zero for the others, or any soft assignment.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.bag_of_words import assign_codewords
from scene_lib.encoders.kmeans import KMeans, sum_by_word
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts


def compute_vlad(
    descriptors: torch.Tensor, assignments: torch.Tensor, centres: torch.Tensor, power: float = 1.0, intra: bool = True
) -> torch.Tensor:
    """Compute VLAD vectors. Differentiable in every floating-point tensor.

    Parameters
    ----------
    descriptors : Tensor of shape (images, descriptors, dim)
        Local descriptors.
    assignments : Tensor
        Soft assignments `(images, descriptors, centres)`, or centre indices `(images, descriptors)` with `len(centres)`
        for padding.
    centres : Tensor of shape (centres, dim)
        Cluster centres.
    power : float, default=1.0
        Exponent of the signed power applied to the summed residuals.
    intra : bool, default=True
        Whether to L2-normalise each centre's block (Arandjelović and Zisserman, 2013), so that no repeated pattern
        dominates.

    Returns
    -------
    Tensor of shape (images, centres * dim)
        Unit vectors.
    """
    if assignments.is_floating_point():
        sums, mass = assignments.mT @ descriptors, assignments.sum(1)
    else:
        sums, mass = sum_by_word(descriptors, assignments, len(centres))
    residuals = sums - mass[..., None] * centres
    return (
        normalise_vectors(normalise_vectors(residuals, power).flatten(1))
        if intra
        else normalise_vectors(residuals.flatten(1), power)
    )


class VLAD(Step):
    """Vector of locally aggregated descriptors on a k-means codebook.

    Parameters
    ----------
    words : int, default=64
        Codebook size.
    power : float, default=0.5
        Exponent of the signed power applied to the summed residuals.
    intra : bool, default=True
        Whether to L2-normalise each codeword's block before the whole vector.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=20
        Number of k-means iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    codebook_ : KMeans
        The fitted codebook.
    """

    def __init__(
        self,
        words: int = 64,
        power: float = 0.5,
        intra: bool = True,
        samples: int = 64_000,
        rounds: int = 20,
        seed: int = 0,
    ) -> None:
        self.words = words
        self.power = power
        self.intra = intra
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "words", "samples")
        self.codebook_ = KMeans(self.words, self.rounds, self.seed).fit(X.sample(self.samples, self.seed))
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, words * dim)
            Unit vectors.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        words = assign_codewords(batch, self.codebook_).where(batch.mask, self.words)
        return compute_vlad(batch.descriptors, words, self.codebook_.centres_, self.power, self.intra)
