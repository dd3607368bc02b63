"""Super-vector coding (Zhou et al., 2010): vector quantisation that keeps the residual.

A descriptor's code is zero except in the block of its nearest centre `c_k`, which is `[s, x - c_k]`. So a linear
classifier is piecewise linear in `x`, whereas on a bag of words it is piecewise constant. If a fraction `p_k` of a
region's descriptors is assigned to centre `k`, with mean `m_k`, the region's block is

    √p_k [s, m_k - c_k]

The square root makes the product of two regions a Bhattacharyya kernel, which discounts repeated patterns.

A tile is one of the rectangles into which the lines of all the grids cut the image. Each region is a union of tiles.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.bag_of_words import assign_codewords
from scene_lib.encoders.kmeans import KMeans, sum_by_word
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.regions import Grids, build_tiling
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts, validate_positive


def compute_super_vector(
    sums: torch.Tensor, counts: torch.Tensor, centres: torch.Tensor, constant: float
) -> torch.Tensor:
    """Compute the unnormalised super-vector blocks `√p_k [s, m_k - c_k]`.

    Parameters
    ----------
    sums : Tensor of shape (..., words, dim)
        Sum of each codeword's descriptors.
    counts : Tensor of shape (..., words)
        Number of each codeword's descriptors.
    centres : Tensor of shape (centres, dim)
        Cluster centres.
    constant : float
        The constant `s`.

    Returns
    -------
    Tensor of shape (..., words, 1 + dim)
        One block per codeword.
    """
    counts = counts[..., None]
    blocks = torch.cat([constant * counts, sums - counts * centres], -1)
    return blocks * (counts * counts.sum(-2, keepdim=True)).clamp_min(1).rsqrt()


class SuperVector(Step):
    """Super-vector coding of each region, on a k-means codebook.

    Parameters
    ----------
    words : int, default=128
        Codebook size.
    constant : float, default=0.3
        The constant `s`, in units of the root mean square residual norm.
    grids : sequence of (rows, columns), default=((1, 1), (3, 1), (2, 2))
        Grids whose cells are the pooling regions.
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
    """

    def __init__(
        self,
        words: int = 128,
        constant: float = 0.3,
        grids: Grids = ((1, 1), (3, 1), (2, 2)),
        samples: int = 32_000,
        rounds: int = 20,
        seed: int = 0,
    ) -> None:
        self.words = words
        self.constant = constant
        self.grids = grids
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "words", "samples")
        validate_positive(self, "constant", allow_zero=True)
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
        Tensor of shape (images, regions * words * (1 + dim))
            One unit vector per region; zero for an empty region.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        layout = build_tiling(self.grids, batch.mask.device)
        bin_count = layout.tiles * self.words
        bin_indices = (layout.assign_tiles(batch) * self.words + assign_codewords(batch, self.codebook_)).clamp_max(
            bin_count
        )
        sums, counts = (
            (layout.members @ statistic.reshape(len(statistic), layout.tiles, -1).float()).unflatten(
                2, (self.words, -1)
            )
            for statistic in sum_by_word(batch.descriptors, bin_indices, bin_count)
        )
        blocks = compute_super_vector(
            sums, counts[..., 0], self.codebook_.centres_, self.constant * self.codebook_.error_**0.5
        )
        return normalise_vectors(blocks.flatten(2)).flatten(1)
