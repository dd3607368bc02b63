"""A bag of visual words (Csurka et al., 2004): the histogram of the codewords nearest to an image's descriptors."""

from typing import Any, Self

import torch

from scene_lib.encoders.intersection_kmeans import IntersectionKMeans
from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.regions import build_tiling, compute_pyramid_weights, make_pyramid_grids
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.errors import InputError

CODEBOOKS = {"euclidean": KMeans, "intersection": IntersectionKMeans}


class BagOfWords(Step):
    """Visual word histograms on a weighted spatial pyramid.

    Parameters
    ----------
    words : int, default=200
        Codebook size.
    levels : int, default=1
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    metric : {"euclidean", "intersection"}, default="euclidean"
        Distance used to learn the codebook and to assign descriptors.
    counts : bool, default=False
        If true, an image's histogram sums to its number of descriptors; otherwise to one.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=20
        Number of k-means iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    codebook_ : KMeans or IntersectionKMeans
        The fitted codebook.
    """

    def __init__(
        self,
        words: int = 200,
        levels: int = 1,
        metric: str = "euclidean",
        counts: bool = False,
        samples: int = 64_000,
        rounds: int = 20,
        seed: int = 0,
    ) -> None:
        self.words = words
        self.levels = levels
        self.metric = metric
        self.counts = counts
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "words", "levels", "samples")
        if self.metric not in CODEBOOKS:
            raise InputError(f"Unknown metric {self.metric!r}. Choose from {', '.join(CODEBOOKS)}.")
        codebook = CODEBOOKS[self.metric](self.words, self.rounds, seed=self.seed)
        self.codebook_ = codebook.fit(X.sample(self.samples, self.seed))
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, regions * words)
            Concatenated weighted histograms.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        words, device = assign_codewords(batch, self.codebook_), batch.mask.device
        layout = build_tiling(make_pyramid_grids(self.levels), device)
        counts = layout.compute_histograms(batch, words, self.words)
        histograms = (counts * compute_pyramid_weights(self.levels, device)[:, None]).flatten(1)
        return histograms if self.counts else histograms / batch.mask.sum(1, keepdim=True).clamp_min(1)


def assign_codewords(batch: LocalBatch, codebook: KMeans | IntersectionKMeans) -> torch.Tensor:
    """Assign each descriptor to its nearest codeword.

    Parameters
    ----------
    batch : LocalBatch
        Padded descriptors of a batch of images.
    codebook : KMeans or IntersectionKMeans
        A fitted codebook.

    Returns
    -------
    Tensor of shape (images, descriptors)
        Codeword indices; arbitrary for padding.
    """
    return codebook.predict(batch.mask_descriptors().flatten(0, 1)).view_as(batch.mask)
