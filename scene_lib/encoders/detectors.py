"""Codebooks of classifiers (Khan et al., 2016): a patch's code is its score under each codeword's own detector."""

from typing import Any, Self

import torch
from torch.nn.functional import one_hot

from scene_lib.encoders.kmeans import KMeans
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, validate_counts, validate_positive


class DetectorCodes(Step):
    """Replace each descriptor by its scores under one linear detector per codeword.

    Each codebook clusters a disjoint subset of the sample, so the codebooks partition the space differently. A
    detector is the one-versus-rest ridge regression of a cluster, scaled to unit score variance.

    Parameters
    ----------
    words : int, default=128
        Codebook size.
    codebooks : int, default=3
        Number of codebooks.
    ridge : float, default=1.0
        L2 penalty, relative to the descriptors' mean variance.
    samples : int, default=32000
        Maximum number of descriptors sampled for fitting.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        Mean training descriptor.
    detectors_ : Tensor of shape (dim, codebooks * words)
        Detector weights.
    """

    def __init__(
        self, words: int = 128, codebooks: int = 3, ridge: float = 1.0, samples: int = 32_000, seed: int = 0
    ) -> None:
        self.words = words
        self.codebooks = codebooks
        self.ridge = ridge
        self.samples = samples
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "words", "codebooks", "samples")
        validate_positive(self, "ridge")
        points = X.sample(self.samples, self.seed)
        self.mean_ = points.mean(0)
        points = points - self.mean_
        codebooks = [
            KMeans(self.words, 10, self.seed).fit(points[index :: self.codebooks]) for index in range(self.codebooks)
        ]
        targets = torch.cat([one_hot(codebook.predict(points), self.words).to(points) for codebook in codebooks], 1)
        scatter = points.T @ points
        penalty = (
            self.ridge * scatter.diagonal().mean().clamp_min(1e-12) * torch.eye(len(scatter), device=points.device)
        )
        detectors = torch.linalg.solve(scatter + penalty, points.T @ targets)
        self.detectors_ = detectors / (points @ detectors).std(0).clamp_min(1e-12)
        return self

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Score each descriptor.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            Descriptors of dimension `codebooks * words`.
        """
        return X.map(lambda points: (points - self.mean_) @ self.detectors_)
