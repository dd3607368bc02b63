"""Bounding boxes, their regression encoding, and detection metrics.

A `Score` is a metric that can be bootstrapped over test images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import batched_nms, box_convert, box_iou

from scene_lib.applications.scores import Score
from scene_lib.runtime.errors import InputError

IOU_THRESHOLD = 0.5
RECALL_LEVELS = np.linspace(0, 1, 101)


class Objects(NamedTuple):
    """The objects of one image, as CPU tensors.

    Parameters
    ----------
    boxes : torch.Tensor
        Left, top, right and bottom in 0…1, `(objects, 4)`.
    labels : torch.Tensor
        Class indices from 1, `(objects,)`.
    scores : torch.Tensor
        Confidences, `(objects,)`.
    """

    boxes: torch.Tensor
    labels: torch.Tensor
    scores: torch.Tensor

    def take(self, rows: torch.Tensor) -> "Objects":
        """Return the objects selected by `rows`, an index tensor or a boolean mask."""
        return Objects(*(field[rows] for field in self))

    def suppress_non_maxima(self, iou_threshold: float = 0.3, max_count: int = 100) -> "Objects":
        """Apply per-class non-maximum suppression and return at most `max_count` objects, by decreasing score."""
        return self.take(batched_nms(self.boxes, self.scores, self.labels, iou_threshold)[:max_count])


def validate_ground_truth(truth: Sequence[Objects], image_count: int) -> None:
    """Raise `InputError` unless `truth` has `image_count` entries, coordinates in 0…1 and labels from 1."""
    if len(truth) != image_count or not any(len(objects.boxes) for objects in truth):
        raise InputError(
            f"Expected the objects of each of the {image_count} images, and at least one object; got "
            f"{len(truth)} images with {sum(len(objects.boxes) for objects in truth)} objects."
        )
    for image_index, (boxes, labels, _) in enumerate(truth):
        if not (((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, 2:] > boxes[:, :2]).all()):
            raise InputError(
                f"Image {image_index}: boxes must be left, top, right and bottom, as fractions in 0…1, not pixels."
            )
        if (labels < 1).any():
            raise InputError(
                f"Image {image_index}: labels must start from 1, since 0 is the background; got {labels.tolist()}."
            )


def compute_recall(proposals: torch.Tensor, truth: Sequence[Objects]) -> float:
    """Compute the fraction of objects that a proposal matches with an IoU of at least 0.5.

    Parameters
    ----------
    proposals : torch.Tensor
        Boxes, `(images, regions, 4)`.
    truth : Sequence[Objects]
        Ground-truth objects of each image.

    Returns
    -------
    float
        The recall.
    """
    max_ious = [box_iou(objects.boxes, boxes).amax(1) for objects, boxes in zip(truth, proposals.cpu(), strict=True)]
    return (torch.cat(max_ious) >= IOU_THRESHOLD).float().mean().item()


def encode_boxes(boxes: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Encode `targets` as regression deltas: centre shifts relative to box size, and log size ratios.

    Parameters
    ----------
    boxes : torch.Tensor
        Reference boxes, `(…, 4)`.
    targets : torch.Tensor
        Target boxes, `(…, 4)`.

    Returns
    -------
    torch.Tensor
        Deltas, `(…, 4)`.
    """
    (centres, sizes), (target_centres, target_sizes) = (
        box_convert(corners, "xyxy", "cxcywh").chunk(2, -1) for corners in (boxes, targets)
    )
    return torch.cat([(target_centres - centres) / sizes, (target_sizes / sizes).log()], -1)


def decode_boxes(boxes: torch.Tensor, deltas: torch.Tensor) -> torch.Tensor:
    """Invert `encode_boxes` and clip the result to the image.

    Parameters
    ----------
    boxes : torch.Tensor
        Reference boxes, `(…, 4)`.
    deltas : torch.Tensor
        Regression deltas, `(…, 4)`.

    Returns
    -------
    torch.Tensor
        Boxes, `(…, 4)`.
    """
    centres, sizes = box_convert(boxes, "xyxy", "cxcywh").chunk(2, -1)
    decoded = torch.cat([centres + sizes * deltas[..., :2], sizes * deltas[..., 2:].exp()], -1)
    return box_convert(decoded, "cxcywh", "xyxy").clamp(0, 1)


def match_detections(detections: Objects, truth: Objects) -> np.ndarray:
    """Match detections, by decreasing score, to the unmatched object of their class with the highest IoU.

    Parameters
    ----------
    detections : Objects
        Detections in one image.
    truth : Objects
        Its ground truth.

    Returns
    -------
    np.ndarray
        True-positive mask, `(detections,)`.
    """
    ious = (box_iou(detections.boxes, truth.boxes) * (detections.labels[:, None] == truth.labels)).numpy()
    is_true_positive = np.zeros(len(ious), bool)
    for row in detections.scores.argsort(descending=True, stable=True).tolist():
        if ious[row].max(initial=0) >= IOU_THRESHOLD:
            is_true_positive[row] = True
            ious[:, ious[row].argmax()] = 0
    return is_true_positive


def mean_average_precision(found: Sequence[Objects], truth: Sequence[Objects]) -> Score:
    """Compute COCO's mean average precision at IoU 0.5, interpolated at 101 recall levels.

    Parameters
    ----------
    found : Sequence[Objects]
        Detections in each image.
    truth : Sequence[Objects]
        Ground-truth objects of each image.

    Returns
    -------
    Score
        The mean over ground-truth classes.
    """
    validate_ground_truth(truth, len(found))
    is_true_positive = np.concatenate([match_detections(*pair) for pair in zip(found, truth, strict=True)])
    detection_images, labels = _flatten_labels(found)
    order = np.argsort(-torch.cat([detections.scores for detections in found]).numpy(), kind="stable")
    truth_images, truth_labels = _flatten_labels(truth)
    # For each class: its detections by decreasing score, and the image index of each ground-truth object.
    class_groups = [
        (order[labels[order] == label], truth_images[truth_labels == label]) for label in np.unique(truth_labels)
    ]

    def compute_average_precision(weights: np.ndarray, correct: np.ndarray, object_count: float) -> float:
        true_positives = (weights * correct).cumsum()
        precision = np.append(true_positives / weights.cumsum().clip(1), 0)
        interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
        return interpolated_precision[np.searchsorted(true_positives / object_count, RECALL_LEVELS)].mean()

    def compute_metric(image_counts: np.ndarray) -> float:
        present_classes = [
            (rows, object_count) for rows, images in class_groups if (object_count := image_counts[images].sum())
        ]
        return float(
            np.mean(
                [
                    compute_average_precision(
                        image_counts[detection_images[rows]], is_true_positive[rows], object_count
                    )
                    for rows, object_count in present_classes
                ]
            )
        )

    return Score(len(truth), compute_metric)


def _flatten_labels(images: Sequence[Objects]) -> tuple[np.ndarray, np.ndarray]:
    """Return the image index and the label of every object, each `(objects,)`."""
    labels = [objects.labels.numpy() for objects in images]
    return np.repeat(np.arange(len(images)), list(map(len, labels))), np.concatenate(labels)
