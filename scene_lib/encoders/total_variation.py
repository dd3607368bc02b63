"""D3 (Wu et al., 2016): signed distances between an image's and the training set's distributions, per codeword.

In each dimension, the descriptors of a word are taken as a Gaussian: `N(μ, σ²)` in the training set, and
`N(μ′, σ′²)` in the image. Their directional total-variation distance is estimated as `erf((μ′ - μ) / √2 (σ′ + σ))`,
which is exact for equal variances.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.bag_of_words import assign_codewords
from scene_lib.encoders.kmeans import KMeans, sum_by_word
from scene_lib.encoders.mixture import compute_total_variances
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts


def compute_directional_distance(shift: torch.Tensor, std: torch.Tensor, other_std: torch.Tensor) -> torch.Tensor:
    """Estimate the directional total-variation distance between univariate Gaussians, elementwise.

    Parameters
    ----------
    shift : Tensor
        Difference of the means.
    std : Tensor
        Standard deviation of the first Gaussian.
    other_std : Tensor
        Standard deviation of the second Gaussian.

    Returns
    -------
    Tensor
        Signed distances in `[-1, 1]`, in the broadcast shape of the inputs.
    """
    return torch.erf(shift / (2**0.5 * (std + other_std)))


class DirectionalDistances(Step):
    """The D3 encoding on a k-means codebook.

    Parameters
    ----------
    words : int, default=128
        Codebook size.
    samples : int, default=32000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=20
        Number of k-means iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    codebook_ : KMeans
        The fitted codebook.
    deviations_ : Tensor of shape (words, dim)
        Standard deviation of each codeword's training descriptors.
    """

    def __init__(self, words: int = 128, samples: int = 32_000, rounds: int = 20, seed: int = 0) -> None:
        self.words = words
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "words", "samples")
        points = X.sample(self.samples, self.seed)
        self.codebook_ = KMeans(self.words, self.rounds, self.seed).fit(points)
        _, (deviations,) = self._compute_residual_moments(points[None], self.codebook_.predict(points)[None])
        self.deviations_ = deviations.maximum((1e-3 * compute_total_variances(points - points.mean(0))).sqrt())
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
            Unit vectors whose codeword blocks have equal norm, or are zero if unused.
        """
        return X.pool(self._encode_batch)

    def _compute_residual_moments(self, points: torch.Tensor, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the mean and standard deviation of each codeword's residuals, each `(images, words, dim)`."""
        residuals = points - self.codebook_.centres_[words.clamp_max(self.words - 1)]
        sums, counts = sum_by_word(torch.cat([residuals, residuals.square()], 2), words, self.words)
        shifts, mean_squares = (sums / counts.clamp_min(1)[..., None]).chunk(2, 2)
        return shifts, (mean_squares - shifts.square()).relu().sqrt()

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        words = assign_codewords(batch, self.codebook_).where(batch.mask, self.words)
        distances = compute_directional_distance(
            *self._compute_residual_moments(batch.mask_descriptors(), words), self.deviations_
        )
        return normalise_vectors(normalise_vectors(distances).flatten(1))
