"""Segmentation masks, `(images, height, width)`: mean IoU, and refinement by a conditional random field.

`Objects` contains one image's boxes, labels and scores. A `Score` is a metric that can be bootstrapped over test
images. `Part` is the base class of the library's estimators.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import interpolate

from scene_lib.applications.boxes import Objects
from scene_lib.applications.scores import Score
from scene_lib.parts import Part, validate_positive
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError


def mean_iou(predicted: torch.Tensor, truth: torch.Tensor) -> Score:
    """Compute the mean IoU over the classes present, with pixel counts summed over images.

    Parameters
    ----------
    predicted : torch.Tensor
        Class indices, `(images, height, width)`.
    truth : torch.Tensor
        Ground truth of the same shape.

    Returns
    -------
    Score
        The mean IoU.
    """
    if predicted.shape != truth.shape:
        raise InputError(f"predicted must have the shape of truth, {tuple(truth.shape)}, not {tuple(predicted.shape)}.")
    class_count = int(max(predicted.max(), truth.max())) + 1
    pair_indices = (
        predicted_mask.flatten().long() * class_count + true_mask.flatten()
        for predicted_mask, true_mask in zip(predicted, truth, strict=True)
    )
    confusion_matrices = np.stack(
        [indices.bincount(minlength=class_count**2).view(class_count, class_count).numpy() for indices in pair_indices]
    )
    intersections = confusion_matrices.diagonal(axis1=1, axis2=2)
    image_unions = confusion_matrices.sum(1) + confusion_matrices.sum(2) - intersections

    def compute_metric(counts: np.ndarray) -> float:
        unions = counts @ image_unions
        return float(((counts @ intersections)[unions > 0] / unions[unions > 0]).mean())

    return Score(len(truth), compute_metric)


def resize_maps(maps: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Resize `maps` bilinearly.

    Parameters
    ----------
    maps : torch.Tensor
        `(images, height, width, channels)`.
    size : Sequence[int]
        Output height and width.

    Returns
    -------
    torch.Tensor
        `(images, *size, channels)`.
    """
    return interpolate(maps.permute(0, 3, 1, 2), tuple(size), mode="bilinear").permute(0, 2, 3, 1)


def rasterise_boxes(objects: Objects, size: Sequence[int]) -> torch.Tensor:
    """Mark the grid positions whose centres lie inside each box.

    Parameters
    ----------
    objects : Objects
        Objects of one image.
    size : Sequence[int]
        Grid height and width.

    Returns
    -------
    torch.Tensor
        Boolean masks, `(objects, *size)`.
    """
    y, x = ((torch.arange(count, device=CPU) + 0.5) / count for count in size)
    left, top, right, bottom = objects.boxes.T[..., None]
    return ((top <= y) & (y < bottom))[:, :, None] & ((left <= x) & (x < right))[:, None]


def fill_boxes(objects: Objects, size: Sequence[int]) -> torch.Tensor:
    """Fill each box with its label, drawing smaller boxes over larger ones.

    Parameters
    ----------
    objects : Objects
        Objects of one image.
    size : Sequence[int]
        Grid height and width.

    Returns
    -------
    torch.Tensor
        Class indices of shape `size`.
    """
    mask, box_masks = torch.zeros(*size, dtype=torch.long, device=CPU), rasterise_boxes(objects, size)
    for row in box_masks.sum((1, 2)).argsort(descending=True, stable=True):
        mask[box_masks[row]] = objects.labels[row]
    return mask


def run_mean_field(logits: torch.Tensor, kernel: torch.Tensor, iteration_count: int) -> torch.Tensor:
    """Iterate the Potts-model mean-field update `Q_i ∝ exp(logits_i + Σ_j kernel_ij Q_j)`.

    Parameters
    ----------
    logits : torch.Tensor
        Unary logits, `(positions, classes)`.
    kernel : torch.Tensor
        Pairwise weights, `(positions, positions)`.
    iteration_count : int
        Number of updates.

    Returns
    -------
    torch.Tensor
        Refined logits, `(positions, classes)`.
    """
    refined = logits
    for _ in range(iteration_count):
        refined = torch.addmm(logits, kernel, refined.softmax(1))
    return refined


@dataclass(eq=False, repr=False)
class DenseCRF(Part):
    """Fully connected CRF with a Gaussian kernel on position and colour.

    Messages are exact on a coarse grid. Krähenbühl and Koltun (2011) approximate them per pixel and add a
    position-only kernel.

    Parameters
    ----------
    side : int
        Grid size.
    reach : float
        Spatial standard deviation, as a fraction of the image size.
    colour : float
        Colour standard deviation, in grey levels.
    weight : float
        Sum of each position's pairwise weights.
    rounds : int
        Number of mean-field iterations.
    """

    side: int = 42
    reach: float = 0.05
    colour: float = 6.0
    weight: float = 4.0
    rounds: int = 3

    def kernel(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the pairwise weights, `(positions, positions)`, of `pixels`, `(side, side, 3)` in 0…255."""
        validate_positive(self, "reach", "colour", "weight")
        coordinates = torch.linspace(-0.5, 0.5, self.side, device=pixels.device) / self.reach
        points = torch.cat(
            [torch.cartesian_prod(coordinates, coordinates), (pixels.flatten(0, 1) - 128) / self.colour], 1
        )
        # Clamping the exponent at -30 avoids denormal numbers, which are slow.
        scores = torch.addmm(points.square().sum(1) / -2, points, points.T)
        scores = scores.sub_(scores.diagonal()[:, None].clone()).clamp_min_(-30).fill_diagonal_(-30).exp_()
        return scores.mul_(self.weight / (scores.sum(1, keepdim=True) + 1e-3))

    def __call__(self, logits: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """Refine one image's `logits`, `(height, width, classes)`, on the grid of `pixels`, `(side, side, 3)`."""
        unary_logits = resize_maps(logits[None], pixels.shape[:2]).flatten(0, 2)
        return run_mean_field(unary_logits, self.kernel(pixels), self.rounds).unflatten(0, pixels.shape[:2])
