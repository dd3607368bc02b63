"""Mining distinctive parts (Juneja et al., 2013): seeding, expansion with the best matches, and ranking by entropy.

A part is a linear detector of a recurring patch, and its seed is the single patch that it starts from. `LocalFeatures`
contains the local descriptors of a set of images, which are read in batches. A group is a set of images that are not
independent, such as duplicates or frames of one location. `chaotic` marks an estimator whose `fit` can reach another
local optimum after a rounding error.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import normalize, one_hot

from scene_lib.classifiers.tuning import encode_labels, make_inner_folds
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, validate_counts, validate_positive
from scene_lib.runtime.devices import CPU, create_generator
from scene_lib.semantic.samples import sample_by_class

# The number of images that contribute their best patch to a part, in each expansion iteration.
EXPANSION_IMAGE_COUNTS = (2, 5, 10)
MAX_VALIDATION_IMAGES, RANK_COUNT, MAX_SIMILARITY = 50, 50, 0.5


def compute_entropy_rank(scores: torch.Tensor, labels: torch.Tensor, rank_count: int) -> torch.Tensor:
    """Compute the class entropy of each part's top `r` images, averaged over `r = 1 … rank_count`.

    Parameters
    ----------
    scores : Tensor of shape (parts, images)
        Each part's score in each image.
    labels : Tensor of shape (images,)
        Class indices.
    rank_count : int
        The maximum `r`.

    Returns
    -------
    Tensor of shape (parts,)
        The mean entropy; zero for a part whose top images are of one class.
    """
    counts = one_hot(labels[scores.topk(min(rank_count, len(labels))).indices]).cumsum(1)
    return torch.special.entr(counts / counts.sum(2, keepdim=True)).sum(2).mean(1)


def _find_best_patches(
    points: torch.Tensor, mask: torch.Tensor, parts: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each part's maximum score in each image and the index of that patch, both `(images, parts)`."""
    return (points @ parts.T).masked_fill_(~mask[..., None], -torch.inf).max(1)


@dataclass(eq=False, repr=False)
class MinedParts(Step):
    """Encodes each descriptor as its scores under part detectors mined for each class.

    A detector is an exemplar LDA, `w = Σ⁻¹ (x̄ - μ)`, where `μ` and `Σ` are estimated on all patches, so no negative
    mining is needed. Candidates are expanded on half of their class's image groups, and ranked by
    `compute_entropy_rank` on the other half of every class. Near-duplicates of a better candidate are ranked last.

    Parameters
    ----------
    parts : int, default=50
        Number of detectors for each class.
    candidates : int, default=200
        Number of seed patches for each class.
    ridge : float, default=0.1
        Added to the eigenvalues of `Σ`, as a multiple of their mean.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        The mean descriptor `μ`.
    detectors_ : Tensor of shape (dim, detectors)
        The detectors' weights.
    """

    chaotic = True

    parts: int = 50
    candidates: int = 200
    ridge: float = 0.1
    seed: int = 0

    def fit(self, X: LocalFeatures, y: Any = None, groups: Any = None) -> Self:
        validate_counts(self, "parts", "candidates")
        validate_positive(self, "ridge")
        labels, all_indices = encode_labels(y, len(X))[1], np.arange(len(X))
        folds = make_inner_folds(labels, all_indices if groups is None else np.asarray(groups), self.seed, 2)
        train_indices, validation_indices = folds[0] if folds else (all_indices, all_indices)
        class_batches, random_generator = (
            sample_by_class(X.select_images(train_indices), np.asarray(y)[train_indices], self.seed),
            create_generator(self.seed),
        )
        # The validation set is balanced; otherwise a part that fires on a large class would rank best.
        max_per_class = min(MAX_VALIDATION_IMAGES, int(np.median(np.bincount(labels[validation_indices]))) or 1)
        validation_indices = np.concatenate(
            [
                validation_indices[labels[validation_indices] == label][:max_per_class]
                for label in range(len(class_batches))
            ]
        )
        points = torch.cat([batch.descriptors[batch.mask] for batch in class_batches])
        self.mean_ = points.mean(0)
        eigenvalues, eigenvectors = torch.linalg.eigh(
            points.T.cov(correction=0).view(len(self.mean_), -1).cpu().double()
        )
        # In whitened coordinates an exemplar LDA is the mean of its patches.
        whitening = (
            (eigenvectors * (eigenvalues + self.ridge * eigenvalues.mean().clamp_min(1e-12)).rsqrt())
            .float()
            .to(points.device)
        )
        validation_batch = (
            X.select_images(validation_indices)
            .map(lambda descriptors: (descriptors - self.mean_) @ whitening)
            .gather_batches()
        )
        validation_labels, selected_parts = torch.tensor(labels[validation_indices], device=points.device), []
        for batch in class_batches:
            candidates = self._expand_seeds((batch.descriptors - self.mean_) @ whitening, batch.mask, random_generator)
            scores = _find_best_patches(validation_batch.descriptors, validation_batch.mask, candidates)[0].T
            selected_parts.append(
                self._select_distinct_parts(
                    candidates[compute_entropy_rank(scores, validation_labels, RANK_COUNT).argsort(stable=True)]
                )
            )
        self.detectors_ = whitening @ torch.cat(selected_parts).T
        return self

    def _expand_seeds(
        self, points: torch.Tensor, mask: torch.Tensor, random_generator: torch.Generator
    ) -> torch.Tensor:
        valid_points = points[mask]
        seeds = parts = valid_points[
            torch.randperm(len(valid_points), generator=random_generator, device=CPU)[: self.candidates]
        ]
        for count in EXPANSION_IMAGE_COUNTS:
            scores, patches = _find_best_patches(points, mask, parts)
            images = scores.topk(min(count, int(mask.any(1).sum())), dim=0).indices
            parts = seeds + points[images, patches.gather(0, images)].sum(0)
        return normalize(parts, dim=1)

    def _select_distinct_parts(self, ranked: torch.Tensor) -> torch.Tensor:
        is_duplicate = (ranked @ ranked.T > MAX_SIMILARITY).cpu().numpy()
        kept: list[int] = []
        for index in range(len(ranked)):
            kept += [index] * (not is_duplicate[index, kept].any())
        return ranked[list(dict.fromkeys([*kept, *range(len(ranked))]))[: self.parts]]

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        return X.map(lambda points: (points - self.mean_) @ self.detectors_)
