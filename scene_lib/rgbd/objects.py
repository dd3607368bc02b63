"""Objects detected in colour and depth, their positions and their spatial relations. No scene label is used.

A modality is colour or depth, and a head is the model that a `Network` trains. `Regions` contains each image's boxes,
scores and labels, with a mask that is false for padding. `DepthGrid` gives each image's depth on a grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch.nn.functional import one_hot

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.depth.grids import DepthGrid
from scene_lib.parts import Step, validate_counts
from scene_lib.regions.boxes import Regions, compute_pairwise_iou, validate_fractions
from scene_lib.regions.pooling import roi_pool

RELATIONS = ("left of", "right of", "above", "below", "overlapping", "in front of", "behind", "is")
# The words of a caption, and the bin boundaries between them.
CAPTION_VOCABULARY = {
    "size": (("small", "middle-sized", "large"), (0.02, 0.12)),
    "row": (("top", "middle", "bottom"), (1 / 3, 2 / 3)),
    "column": (("left", "centre", "right"), (1 / 3, 2 / 3)),
    "distance": (("at some distance", "near", "some way off", "far"), (1e-6, 2.0, 3.5)),
}
SAME_OBJECT_IOU, OVERLAP_IOU, DEPTH_RATIO = 0.5, 0.3, 1.4


def fuse_detections(detections: Sequence[Regions], threshold: float, count: int) -> Regions:
    """Merge the detections of several modalities.

    Boxes of one class with an IoU above 0.5 are one object, which keeps the highest-scoring box. Its score is the
    noisy-OR `1 - Π (1 - s)` of each modality's maximum, so two weak detections that agree can reach `threshold`.

    Parameters
    ----------
    detections : Sequence[Regions]
        Each modality's detections.
    threshold : float
        Minimum fused score.
    count : int
        Maximum number of objects for each image.

    Returns
    -------
    Regions
        The fused detections.
    """
    candidates = Regions.concatenate_sets(detections)
    same_object = (
        (compute_pairwise_iou(candidates.boxes) > SAME_OBJECT_IOU)
        & (candidates.labels[..., None] == candidates.labels[:, None])
        & candidates.mask[:, None]
    )
    support = (same_object * candidates.scores[:, None]).split([regions.mask.shape[1] for regions in detections], 2)
    scores = 1 - torch.stack([1 - modality_scores.amax(2) for modality_scores in support]).prod(0)
    ranks = candidates.scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    suppressed = (same_object & (ranks[:, None] < ranks[..., None])).any(2)
    return Regions.select_top(
        count, candidates.boxes, scores, candidates.mask & ~suppressed & (scores >= threshold), candidates.labels
    )


def compute_relations(regions: Regions, distances: torch.Tensor) -> torch.Tensor:
    """Classify the spatial relation of each object `i` to each object `j`.

    A distance ratio above 1.4 has priority, then an overlap, then the larger of the two offsets in the image.

    Parameters
    ----------
    regions : Regions
        The regions of a batch of images.
    distances : Tensor of shape (images, objects)
        Each object's distance from the camera in metres, or zero if unknown.

    Returns
    -------
    Tensor of shape (images, objects, objects)
        Indices into `RELATIONS`.
    """
    x_offsets, y_offsets = (regions.centres[:, :, None] - regions.centres[:, None]).unbind(3)
    indices = (x_offsets > 0).long().where(x_offsets.abs() >= y_offsets.abs(), 2 + (y_offsets > 0))
    indices = indices.masked_fill(compute_pairwise_iou(regions.boxes) > OVERLAP_IOU, 4)
    farther = distances[..., None] > DEPTH_RATIO * distances[:, None]
    indices = indices.masked_fill(farther.mT, 5).masked_fill(farther, 6)
    return indices.masked_fill(torch.eye(indices.shape[1], dtype=torch.bool, device=indices.device), 7)


def compute_caption_words(regions: Regions, distances: torch.Tensor) -> torch.Tensor:
    """Quantise each object's size, row, column and distance.

    Parameters
    ----------
    regions : Regions
        The regions of a batch of images.
    distances : Tensor of shape (images, objects)
        Each object's distance from the camera in metres, or zero if unknown.

    Returns
    -------
    Tensor of shape (images, objects, 4)
        Indices into the word lists of `CAPTION_VOCABULARY`.
    """
    values = regions.sizes.prod(2), regions.centres[..., 1], regions.centres[..., 0], distances
    pairs = zip(values, CAPTION_VOCABULARY.values(), strict=True)
    return torch.stack(
        [torch.bucketize(value.contiguous(), value.new_tensor(boundaries)) for value, (_, boundaries) in pairs], 2
    )


def format_caption(name: str, words: Sequence[int]) -> str:
    """Format one object's caption.

    Parameters
    ----------
    name : str
        The name of the object's class.
    words : Sequence[int]
        The word indices of its size, row, column and distance.

    Returns
    -------
    str
        The caption.
    """
    size, row, column, distance = (
        choices[index] for (choices, _), index in zip(CAPTION_VOCABULARY.values(), words, strict=True)
    )
    return f"{size} {name} at the {row} {column} of the scene, {distance}"


def unpack_objects(packed: torch.Tensor) -> tuple[Regions, torch.Tensor]:
    """Unpack the first output of `LocatedObjects`.

    Parameters
    ----------
    packed : Tensor of shape (images, objects, 8)
        The packed regions, followed by their distances.

    Returns
    -------
    tuple[Regions, Tensor]
        The regions, and their distances `(images, objects)`.
    """
    regions = Regions.from_tensor(packed[..., :7])
    return regions, packed[..., 7].where(regions.mask, 0)


@dataclass(eq=False, repr=False)
class LocatedObjects(Step):
    """Objects detected in one or more modalities and merged by `fuse_detections`, as inputs for a head.

    The outputs are the packed regions with their distances (see `unpack_objects`), and their one-hot classes.

    Parameters
    ----------
    detectors : Sequence[Any]
        One pipeline for each modality, ending in `Detections`.
    depth : DepthGrid | None, default=None
        Gives an object's distance, as the mean depth in the central half of its box. If None, distances are zero.
    count : int, default=12
        Maximum number of objects for each image.
    threshold : float, default=0.7
        Minimum fused score.

    Attributes
    ----------
    names_ : list[str]
        The names of the object classes.
    """

    standardise_outputs: ClassVar[bool] = False

    detectors: Sequence[Any]
    depth: DepthGrid | None = None
    count: int = 12
    threshold: float = 0.7

    def fit(self, X: Any, y: Any = None) -> Self:
        validate_counts(self, "count")
        validate_fractions(self, "threshold", allow_zero=True)
        self.names_ = [detector.fit(X)[-1].names_ for detector in self.detectors].pop()
        return self

    def transform(self, X: Any) -> list[torch.Tensor]:
        regions = fuse_detections([detector.transform(X) for detector in self.detectors], self.threshold, self.count)
        distances = torch.zeros_like(regions.scores[..., None])
        if self.depth:
            central_boxes = torch.cat([regions.centres - regions.sizes / 4, regions.centres + regions.sizes / 4], 2)
            distances = roi_pool(self.depth.transform(X)[..., None], central_boxes)
        one_hot_labels = one_hot(regions.labels, len(self.names_)) * regions.mask[..., None]
        return [torch.cat([regions.to_tensor(), distances], 2).cpu(), one_hot_labels.float().cpu()]


@dataclass(eq=False, repr=False)
class RelationCounts(Step):
    """The L2-normalised square roots of the counts of object-relation-object triplets.

    The last entry indicates an image that has none of the triplets.

    Parameters
    ----------
    objects : LocatedObjects
        The source of the objects.

    Attributes
    ----------
    triplets_ : Tensor
        The sorted codes of the triplets that occur at least twice in training.
    """

    objects: LocatedObjects

    def fit(self, X: Any, y: Any = None) -> Self:
        self.objects.fit(X)
        codes, counts = self._encode_triplets(X).unique(return_counts=True)
        self.triplets_ = codes[(counts >= 2) & (codes >= 0)]
        return self

    def _encode_triplets(self, X: Any) -> torch.Tensor:
        """Return each triplet's integer code, `(images, objects²)`, with -1 for padding."""
        regions, distances = unpack_objects(self.objects.transform(X)[0])
        pairs = regions.labels[..., None] * len(self.objects.names_) + regions.labels[:, None]
        codes = pairs * len(RELATIONS) + compute_relations(regions, distances)
        return codes.where(regions.mask[..., None] & regions.mask[:, None], -1).flatten(1)

    def transform(self, X: Any) -> torch.Tensor:
        codes, triplets = self._encode_triplets(X), self.triplets_.cpu()
        known = torch.isin(codes, triplets).float()
        counts = known.new_zeros(len(codes), len(triplets) + 1).scatter_add_(
            1, torch.searchsorted(triplets, codes), known
        )
        counts[:, -1] = known.sum(1) == 0
        return normalise_vectors(counts, 0.5)
