"""Meta objects (Wu et al., 2015): clusters of the regions that are typical of some class.

`LocalFeatures` contains the local descriptors of a set of images, which are read in batches. Here each descriptor
describes one region.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from sklearn.svm import OneClassSVM

from scene_lib.classifiers.logistic import fit_softmax_regression
from scene_lib.encoders.kmeans import KMeans
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, validate_counts, validate_positive
from scene_lib.regions.boxes import validate_fractions
from scene_lib.runtime.errors import InputError
from scene_lib.semantic.samples import sample_by_class

MAX_REGIONS_PER_CLASS = 1200


def find_inliers(points: torch.Tensor, outlier_fraction: float, stage_count: int) -> torch.Tensor:
    """Remove outliers with a cascade of one-class SVMs.

    Parameters
    ----------
    points : Tensor of shape (rows, dim)
        The descriptors.
    outlier_fraction : float
        Fraction of the remaining points that each SVM removes.
    stage_count : int
        Number of SVMs.

    Returns
    -------
    Tensor of shape (rows,)
        True for the points that remain.
    """
    rows = torch.arange(len(points), device=points.device)
    for _ in range(stage_count if outlier_fraction else 0):
        remaining = points[rows].cpu().double().numpy()
        scores = points.new_tensor(OneClassSVM(nu=outlier_fraction).fit(remaining).decision_function(remaining))
        rows = rows[scores.argsort(stable=True)[int(outlier_fraction * len(rows)) :]]
    return torch.zeros_like(points[:, 0], dtype=torch.bool).index_fill_(0, rows, True)


@dataclass(eq=False, repr=False)
class MetaObjects(Step):
    """Encodes each region as the square roots of its probabilities for the meta objects.

    Outliers are pruned from each class's regions, and the inliers of all classes are clustered. A softmax classifier
    learns the clusters, with the outliers as a background class whose probability is omitted.

    Parameters
    ----------
    words : int, default=256
        Maximum number of meta objects.
    outliers : float, default=0.15
        Fraction of the remaining regions that each one-class SVM removes.
    cascade : int, default=3
        Number of one-class SVMs for each class.
    C : float, default=0.1
        Inverse regularisation strength of the softmax classifier.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        The mean descriptor.
    radius_ : float
        The descriptors' root-mean-square distance from `mean_`.
    codebook_ : KMeans
        The clustering of the inliers.
    objects_ : int
        Number of non-empty clusters.
    solution_ : Tensor
        The classifier's weights, with the bias as the last row.
    """

    words: int = 256
    outliers: float = 0.15
    cascade: int = 3
    C: float = 0.1
    seed: int = 0

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        validate_counts(self, "words", "cascade")
        validate_positive(self, "C")
        validate_fractions(self, "outliers", allow_zero=True)
        if self.outliers == 1:
            raise InputError("MetaObjects: outliers=1 would prune every region; it must be below 1.")
        regions = [batch.descriptors[batch.mask] for batch in sample_by_class(X, y, self.seed)]
        regions = [descriptors[:: -(-len(descriptors) // MAX_REGIONS_PER_CLASS)] for descriptors in regions]
        points, inliers = (
            torch.cat(regions),
            torch.cat([find_inliers(descriptors, self.outliers, self.cascade) for descriptors in regions]),
        )
        self.mean_ = points.mean(0)
        self.radius_ = (points - self.mean_).square().sum(1).mean().sqrt().item() or 1.0
        points = (points - self.mean_) / self.radius_
        self.codebook_ = KMeans(min(self.words, int(inliers.sum())), 10, self.seed).fit(points[inliers])
        clusters, labels = self.codebook_.predict(points).where(inliers, self.words).unique(return_inverse=True)
        self.objects_ = int((clusters < self.words).sum())
        self.solution_ = fit_softmax_regression(points, labels.cpu().numpy(), self.C)
        return self

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        def assign_regions(points: torch.Tensor) -> torch.Tensor:
            logits = (points - self.mean_) / self.radius_ @ self.solution_[:-1] + self.solution_[-1]
            return logits.softmax(2)[..., : self.objects_].sqrt()

        return X.map(assign_regions)
