"""Selection of discriminative objects (Cheng et al., 2018) by their co-occurrence with the scene classes.

`LocalFeatures` contains the local descriptors of a set of images, and is read one padded `LocalBatch` at a time.
`chaotic` marks an estimator whose `fit` can reach another local optimum after a rounding error.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch.nn.functional import normalize, one_hot

from scene_lib.classifiers.tuning import encode_labels
from scene_lib.encoders.pooling import Pool
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts


def compute_co_occurrence(object_scores: torch.Tensor, y: Any) -> torch.Tensor:
    """Average the object scores over each class's images.

    Parameters
    ----------
    object_scores : Tensor of shape (images, objects)
        Each object's probability or count in each image.
    y : array-like
        The class label of each image.

    Returns
    -------
    Tensor of shape (classes, objects)
        The co-occurrence table.
    """
    members = one_hot(torch.tensor(encode_labels(y, len(object_scores))[1], device=object_scores.device)).T.float()
    return normalize(members, 1, dim=1) @ object_scores


def compute_discriminative_power(table: torch.Tensor) -> torch.Tensor:
    """Compute the largest gap between consecutive sorted values of `p(class | object)`.

    Parameters
    ----------
    table : Tensor of shape (classes, objects)
        `p(object | class)`.

    Returns
    -------
    Tensor of shape (objects,)
        0 for an object that is equally frequent in every class, and 1 for an object of a single class.
    """
    return normalize(table, 1, dim=0).sort(0).values.diff(dim=0).amax(0)


@dataclass(eq=False, repr=False)
class DiscriminativeObjects(Step):
    """Keeps the patches that contain a discriminative object, and describes them by those objects only.

    The input is each patch's object probabilities, and the output is the square roots of the selected objects'
    probabilities. The patch with the highest total for those objects is always kept.

    Parameters
    ----------
    objects : int, default=300
        Number of objects to select, by discriminative power.
    representative : int, default=100
        Number of most probable objects of each class that are candidates.
    likeliest : int, default=3
        A patch is kept if a selected object is among this many of its most probable objects.

    Attributes
    ----------
    table_ : Tensor of shape (classes, all objects)
        The co-occurrence table.
    chosen_ : Tensor of shape (objects,)
        The indices of the selected objects.
    """

    chaotic = True

    objects: int = 300
    representative: int = 100
    likeliest: int = 3

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        validate_counts(self, "objects", "representative", "likeliest")
        self.table_ = compute_co_occurrence(Pool("mean").transform(X), y)
        candidates = self.table_.topk(min(self.representative, self.table_.shape[1])).indices.unique()
        ranked = compute_discriminative_power(self.table_[:, candidates]).argsort(descending=True, stable=True)
        self.chosen_ = candidates[ranked[: self.objects]]
        return self

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        return X.transform_batches(self._select_patches)

    def _select_patches(self, batch: LocalBatch) -> LocalBatch:
        scores = batch.mask_descriptors()
        selected_scores = scores[..., self.chosen_]
        has_selected_object = (
            selected_scores.amax(2) >= scores.topk(min(self.likeliest, scores.shape[2])).values[..., -1]
        )
        kept = has_selected_object.scatter(1, selected_scores.sum(2).argmax(1, keepdim=True), True)
        return replace(batch, descriptors=selected_scores.sqrt(), mask=batch.mask & kept)
