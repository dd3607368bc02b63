"""Bounding boxes, the interface of region sources, and the simplest source: a grid.

An extractor is a frozen function from an image to named tensors. `Features` maps those names to a batch's tensors. A
head is the model that a `Network` trains. The `fit_kind` "frozen" means that `fit` learns nothing from the data.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from scene_lib.data.scenes import as_scenes
from scene_lib.features.extraction import Extractor, Features, extract_into
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.devices import get_device
from scene_lib.runtime.errors import InputError


class Regions(NamedTuple):
    """The regions of a batch of images, in descending order of score, padded with zeros to one length.

    Parameters
    ----------
    boxes : Tensor of shape (images, regions, 4)
        Left, top, right and bottom, as fractions of the image.
    scores : Tensor of shape (images, regions)
        Scores in [0, 1].
    labels : Tensor of shape (images, regions)
        The detector's class indices, or zero if the source has no classes.
    mask : Tensor of shape (images, regions)
        False for padding.
    """

    boxes: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor
    mask: torch.Tensor

    @classmethod
    def select_top(
        cls,
        count: int,
        boxes: torch.Tensor,
        scores: torch.Tensor,
        mask: torch.Tensor,
        labels: torch.Tensor | None = None,
    ) -> Regions:
        """Select each image's highest-scoring candidates.

        Parameters
        ----------
        count : int
            Maximum number of regions for each image.
        boxes : Tensor of shape (images, regions, 4)
            Left, top, right and bottom, as fractions of the image.
        scores : Tensor of shape (images, regions)
            The candidates' scores.
        mask : Tensor of shape (images, regions)
            False for candidates to exclude.
        labels : Tensor | None of shape (images, regions), default=None
            Class indices; zeros if None.

        Returns
        -------
        Regions
            The selected regions, in descending order of score.
        """
        labels = torch.zeros_like(scores, dtype=torch.long) if labels is None else labels
        order = scores.where(mask, -1).argsort(dim=1, descending=True, stable=True)
        return cls(boxes, scores, labels, mask).gather_regions(order[:, :count])

    def gather_regions(self, order: torch.Tensor) -> Regions:
        """Gather each image's regions by index.

        Parameters
        ----------
        order : Tensor of shape (images, selected)
            Region indices.

        Returns
        -------
        Regions
            The regions at those indices.
        """
        boxes, (scores, labels, mask) = self.boxes, (field.gather(1, order) for field in self[1:])
        boxes = boxes.take_along_dim(order[..., None], 1).where(mask[..., None], 0)
        return Regions(boxes, scores.where(mask, 0), labels.where(mask, 0), mask)

    def prepend_whole_image(self) -> Regions:
        """Prepend the whole image as a region, so that every image has at least one."""
        ones = self.scores.new_ones(len(self.scores), 1)
        whole_image = ones[..., None] * ones.new_tensor([0, 0, 1, 1]), ones, (ones - 1).long(), ones.bool()
        return Regions.concatenate_sets([Regions(*whole_image), self])

    @classmethod
    def concatenate_sets(cls, region_sets: Sequence[Regions]) -> Regions:
        """Concatenate `region_sets` along the region axis, including their padding."""
        return cls(*(torch.cat(fields, 1) for fields in zip(*region_sets, strict=True)))

    @property
    def centres(self) -> torch.Tensor:
        return (self.boxes[..., :2] + self.boxes[..., 2:]) / 2

    @property
    def sizes(self) -> torch.Tensor:
        return self.boxes[..., 2:] - self.boxes[..., :2]

    def to_tensor(self) -> torch.Tensor:
        """Pack the fields into one tensor, `(images, regions, 7)`, for input to a head."""
        return torch.cat([self.boxes, torch.stack([field.float() for field in self[1:]], 2)], 2)

    @classmethod
    def from_tensor(cls, packed: torch.Tensor) -> Regions:
        """Unpack a tensor `(images, regions, 7)` that contains the box, score, label and mask of each region."""
        packed = packed.where(packed[..., 6:] > 0, 0)
        return cls(packed[..., :4], packed[..., 4], packed[..., 5].long(), packed[..., 6] > 0)


def compute_pairwise_iou(boxes: torch.Tensor) -> torch.Tensor:
    """Compute the intersection over union of each pair of an image's boxes.

    Parameters
    ----------
    boxes : Tensor of shape (images, regions, 4)
        Left, top, right and bottom, as fractions of the image.

    Returns
    -------
    Tensor of shape (images, regions, regions)
        The pairwise IoU.
    """
    first, second = boxes[:, :, None], boxes[:, None]
    intersections = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).relu().prod(3)
    areas = intersections.diagonal(dim1=1, dim2=2)
    return intersections / (areas[:, :, None] + areas[:, None] - intersections).clamp_min(1e-12)


def build_square_boxes(centres: torch.Tensor, width: float) -> torch.Tensor:
    """Build square boxes, shifted inwards where they would extend beyond the image.

    Parameters
    ----------
    centres : Tensor of shape (…, 2)
        The x and y of each centre, as fractions of the image.
    width : float
        The boxes' width, as a fraction of the image.

    Returns
    -------
    Tensor of shape (…, 4)
        Left, top, right and bottom.
    """
    corners = (centres - width / 2).clamp(0, 1 - width)
    return torch.cat([corners, corners + width], -1)


def validate_fractions(part: Step, *names: str, allow_zero: bool = False) -> None:
    """Raise `InputError` unless each named parameter is a number in (0, 1], or a sequence of such numbers.

    Parameters
    ----------
    part : Step
        The estimator to validate.
    *names : str
        The parameters' names.
    allow_zero : bool, default=False
        Whether 0 is valid too.
    """
    for name in names:
        items = np.ravel(value := getattr(part, name)).tolist()
        if not items or not all(
            isinstance(item, int | float) and 0 <= item <= 1 and (allow_zero or item) for item in items
        ):
            lower_bound = "from 0 to" if allow_zero else "above 0 and at most"
            raise InputError(f"{type(part).__name__}: {name} must be {lower_bound} 1, not {value!r}.")


class RegionSource(Step):
    """Base class for transformers from images to `Regions`.

    A subclass lists the frozen extractors whose outputs it needs, and implements `find_regions`.
    """

    fit_kind = "frozen"

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        self.fitted_ = True
        return self

    def get_extractors(self) -> list[Extractor]:
        """Return the extractors whose outputs `find_regions` receives."""
        return []

    def find_regions(self, image_count: int, *outputs: Features) -> Regions:
        """Find the regions of one batch.

        Parameters
        ----------
        image_count : int
            Number of images in the batch.
        *outputs : Features
            Each extractor's outputs for the batch.

        Returns
        -------
        Regions
            The batch's regions.
        """
        raise NotImplementedError

    def transform(self, X: Any) -> Regions:
        scenes, extractors = as_scenes(X), self.get_extractors()
        if not extractors:
            return self.find_regions(len(scenes))

        def find_batch_regions(outputs: list[Features]) -> Regions:
            return self.find_regions(len(outputs[0][extractors[0].outputs[0]]), *outputs)

        return Regions(*map(torch.cat, zip(*extract_into(find_batch_regions, scenes, *extractors), strict=True)))


class Grid(RegionSource):
    """Evenly spaced squares, independent of the image's content.

    Parameters
    ----------
    widths : Sequence[float], default=(0.5, 0.25)
        The squares' widths, as fractions of the image.
    side : int | None, default=None
        Number of squares of each width along each axis. If None, enough to overlap by half.
    """

    def __init__(self, widths: Sequence[float] = (0.5, 0.25), side: int | None = None) -> None:
        self.widths = widths
        self.side = side

    def find_regions(self, image_count: int, *outputs: Features) -> Regions:
        validate_fractions(self, "widths")
        validate_counts(self, *["side"] * (self.side is not None))
        boxes = torch.cat([self._build_squares(width) for width in np.ravel(self.widths).tolist()]).expand(
            image_count, -1, -1
        )
        ones = torch.ones_like(boxes[..., 0])
        return Regions(boxes, ones, (ones - 1).long(), ones.bool())

    def _build_squares(self, width: float) -> torch.Tensor:
        grid_size = self.side or math.ceil(2 / width - 1.001)
        # If the squares are too few to cover the image, they are centred in equal grid cells.
        margin = max(width, 1 / grid_size) / 2
        centres = torch.linspace(margin, 1 - margin, grid_size, device=get_device())
        return build_square_boxes(torch.cartesian_prod(centres, centres).flip(1), width)
