"""The data of one `Network.fit`: its validation split, its input scaling and its checksum.

A stream is a transformer from images to the input tensors of the model that a `Network` trains. The teacher is a frozen
transformer whose outputs are extra training targets. A group is a set of images that are not independent, such as
duplicates or frames of one location.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from scene_lib.classifiers.tuning import Fold, compute_balanced_weights, make_inner_folds
from scene_lib.runtime import devices

VALIDATION_FOLD_COUNT = 10
# With fewer validation images, sampling noise determines which epoch has the lowest loss.
MIN_VALIDATION_SIZE = 30
SCALING_SAMPLE_SIZE = 500
HASH_CHUNK_ROWS = 64


@dataclass
class TrainingData:
    """The tensors and the split that all training stages of one fit use.

    Attributes
    ----------
    inputs, teacher_outputs : list[Tensor]
        The outputs `(images, ...)` of the streams and of the teacher, not standardised.
    labels : ndarray of shape (images,)
        Class indices; -1 for unlabelled images.
    train_indices, validation_indices : ndarray
        Disjoint image indices. There may be no validation images.
    """

    inputs: list[torch.Tensor]
    teacher_outputs: list[torch.Tensor]
    labels: np.ndarray
    train_indices: np.ndarray
    validation_indices: np.ndarray

    def build_targets(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the labels and class-balancing weights of the training images, on the device."""
        labels, weights = self.labels[self.train_indices], np.zeros(len(self.train_indices), np.float32)
        # An unlabelled image gets class 0 and a weight of zero.
        weights[labels >= 0] = compute_balanced_weights(labels[labels >= 0])
        return torch.tensor(labels.clip(0), device=devices.get_device()), torch.tensor(
            weights, device=devices.get_device()
        )


def split_validation(labels: np.ndarray, groups: np.ndarray, seed: int) -> Fold:
    """Reserve about a tenth of the labelled images for validation, or none if no fold is representative.

    Parameters
    ----------
    labels : ndarray of shape (images,)
        Class indices; -1 for unlabelled images, which are used for training unless their group is in validation.
    groups : ndarray of shape (images,)
        The group of each image. A group is never split.
    seed : int
        Seed of the candidate folds.

    Returns
    -------
    train_indices, validation_indices : ndarray
        Disjoint image indices.
    """
    labelled = np.flatnonzero(labels >= 0)
    train_indices, validation_indices = (
        labelled[indices] for indices in _select_fold(labels[labelled], groups[labelled], seed)
    )
    unlabelled = np.flatnonzero((labels < 0) & ~np.isin(groups, groups[validation_indices]))
    return np.union1d(train_indices, unlabelled), validation_indices


def _select_fold(labels: np.ndarray, groups: np.ndarray, seed: int) -> Fold:
    """Return the fold whose validation part is closest to a tenth of every class."""
    class_sizes = np.bincount(labels)

    def compute_class_fractions(fold: Fold) -> np.ndarray:
        return np.bincount(labels[fold[1]], minlength=len(class_sizes)) / class_sizes

    def is_representative(fold: Fold) -> bool:
        # With large groups, a fold can contain most of one class, or no image of most classes.
        fractions = compute_class_fractions(fold)
        return bool(len(fold[1]) >= MIN_VALIDATION_SIZE and fractions.max() <= 1 / 3 and (fractions > 0).mean() > 1 / 2)

    return min(
        filter(is_representative, make_inner_folds(labels, groups, seed, VALIDATION_FOLD_COUNT)),
        key=lambda fold: np.square(compute_class_fractions(fold) - 1 / VALIDATION_FOLD_COUNT).sum(),
        default=(np.arange(len(labels)), np.arange(0)),
    )


def compute_scaling(features: torch.Tensor, standardise: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the affine map that centres each channel and gives a mean square of one over all channels.

    Parameters
    ----------
    features : Tensor of shape (images, ..., channels)
        One output of a stream. The statistics come from evenly spaced images.
    standardise : bool
        If false, the identity map is returned.

    Returns
    -------
    scale, shift : Tensor
        On the device. `scale` is a scalar, and `shift` broadcasts over the channels.
    """
    device = devices.get_device()
    if not standardise:
        return torch.ones((), device=device), torch.zeros((), device=device)
    samples = features[:: max(1, len(features) // SCALING_SAMPLE_SIZE)].flatten(0, -2)
    mean = samples.mean(0)
    std = torch.linalg.vector_norm(samples - mean, dim=1).square().mean().div(len(mean)).sqrt()
    scale = 1 / std.where(std > 0, 1)
    return scale.to(device), (-mean * scale).to(device)


def hash_tensors(tensors: Iterable[torch.Tensor]) -> str:
    """Compute a checksum of tensors, in chunks, so that a memory-mapped tensor is never copied whole.

    Parameters
    ----------
    tensors : Iterable[Tensor]
        Tensors of any shape, on any device.

    Returns
    -------
    str
        The hexadecimal SHA-256 of their shapes and float32 values.
    """
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(repr(tuple(tensor.shape)).encode())
        for chunk in torch.atleast_1d(tensor).split(HASH_CHUNK_ROWS):
            digest.update(chunk.float().contiguous().numpy(force=True).data)
    return digest.hexdigest()
