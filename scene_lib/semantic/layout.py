"""A spatial Fisher vector of detected objects (Krapac et al., 2011; Sun et al., 2019)."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.nn.functional import one_hot

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.parts import Step, validate_positive
from scene_lib.regions.detections import Detections

# The variance of the uniform distribution on [0, 1].
UNIFORM_VARIANCE = 1 / 12


@dataclass(eq=False, repr=False)
class ObjectLayout(Step):
    """Encodes detections as unit vectors `(images, 9 · object classes)`; zeros for an image without detections.

    Each object class has a diagonal Gaussian over its boxes' centre and size, with `u = (box - μ) / σ`. The vector
    contains each class's count, `Σ u` and `Σ (u² - 1) / √2`, weighted by detection score, after a signed square
    root.

    Parameters
    ----------
    detector : Detections
        The object detector.
    prior : float, default=2.0
        Pseudo-count of uniformly distributed boxes, which regularises the Gaussians of rare classes.

    Attributes
    ----------
    means_ : Tensor of shape (object classes, 4)
        The means `μ`.
    variances_ : Tensor of shape (object classes, 4)
        The variances `σ²`.
    """

    detector: Detections
    prior: float = 2.0

    def fit(self, X: Any, y: Any = None) -> Self:
        validate_positive(self, "prior")
        self.detector.fit(X)
        counts, sums, squares = (moment.sum(0) for moment in self._compute_moments(X))
        self.means_ = (sums + self.prior / 2) / (counts + self.prior)
        mean_squares = (squares + self.prior * (UNIFORM_VARIANCE + 1 / 4)) / (counts + self.prior)
        self.variances_ = mean_squares - self.means_.square()
        return self

    def transform(self, X: Any) -> torch.Tensor:
        counts, sums, squares = self._compute_moments(X)
        first = (sums - counts * self.means_) * self.variances_.rsqrt()
        second = (squares - 2 * self.means_ * sums + counts * self.means_.square()) / self.variances_ - counts
        return normalise_vectors(torch.cat([counts, first, second / 2**0.5], 2).flatten(1), power=0.5)

    def _compute_moments(self, X: Any) -> tuple[torch.Tensor, ...]:
        """Return the boxes' score-weighted count, sum and sum of squares, each `(images, object classes, …)`."""
        regions = self.detector.transform(X)
        geometry = torch.cat([regions.centres, regions.sizes], 2)
        powers = regions.scores[..., None] * torch.cat(
            [torch.ones_like(geometry[..., :1]), geometry, geometry.square()], 2
        )
        chunks = zip(regions.labels.split(512), powers.split(512), strict=True)
        sums = torch.cat([one_hot(labels, len(self.detector.names_)).float().mT @ chunk for labels, chunk in chunks])
        return sums.split([1, 4, 4], 2)
