"""Scene probabilities for patches, learned from their images' labels and refined by their context.

`LocalFeatures` contains the local descriptors of a set of images, and is read one padded `LocalBatch` at a time. A
group is a set of images that are not independent, such as duplicates or frames of one location. The inner folds, which
cross-validate within the training images, keep each group together.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from scene_lib.classifiers.logistic import fit_softmax_regression
from scene_lib.classifiers.tuning import encode_labels, make_inner_folds
from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.encoders.random_field import build_context_graph, minimise_field_energy
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.devices import create_generator
from scene_lib.runtime.errors import InputError

DIMENSIONS, INFERENCE_STEPS = 128, 8


class SceneField(Step):
    """Pool patch log-probabilities per scale after random-field inference, giving `(images, scales · classes)`.

    Each descriptor type has a softmax classifier trained on image-level labels. Training images are encoded out of
    fold, so the next step does not overfit to in-sample probabilities.

    Parameters
    ----------
    context : Sequence[float]
        Edge weights in space, between scales and between descriptor types.
    patches : int
        Training patches per image, sampled uniformly over scales.
    seed : int
        Random seed.

    Attributes
    ----------
    links_ : torch.Tensor
        Weighted adjacency matrix, `(nodes, nodes)`.
    widths_ : tuple[int, ...]
        Dimension of each descriptor type.
    classifiers_ : list[tuple[torch.Tensor, torch.Tensor]]
        Softmax weights and bias of each descriptor type.
    """

    def __init__(self, context: Sequence[float] = (1.0, 1.0, 1.0), patches: int = 12, seed: int = 0) -> None:
        self.context = context
        self.patches = patches
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None, groups: Any = None) -> Self:
        self._fit(X, y)
        return self

    def fit_transform(self, X: LocalFeatures, y: Any = None, groups: Any = None, **_: Any) -> torch.Tensor:
        sample, labels = self._fit(X, y)
        folds = make_inner_folds(labels, np.arange(len(X)) if groups is None else np.asarray(groups), self.seed)
        never_held_out = np.setdiff1d(np.arange(len(X)), [row for _, held_out in folds for row in held_out])
        partitions = [(held_out, self._fit_classifiers(sample[train], labels[train])) for train, held_out in folds]
        partitions += [(never_held_out, self.classifiers_)] * bool(len(never_held_out))
        vectors = torch.cat(
            [X.select_images(rows).pool(partial(self._encode_batch, classifiers)) for rows, classifiers in partitions]
        )
        return vectors[np.concatenate([rows for rows, _ in partitions]).argsort()]

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        return X.pool(partial(self._encode_batch, self.classifiers_))

    def _fit(self, X: LocalFeatures, y: Any) -> tuple[torch.Tensor, np.ndarray]:
        """Fit the patch classifiers; return the sampled patches, `(images, patches, dim)`, and the class indices."""
        validate_counts(self, "patches")
        if np.shape(self.context) != (3,) or min(self.context) < 0:
            raise InputError(f"context must be three weights of at least 0, not {self.context!r}.")
        _, labels = encode_labels(y, len(X))
        (first_batch,) = X.select_images(np.arange(1))
        self.widths_ = X.widths or (first_batch.descriptors.shape[2],)
        graphs = build_context_graph(first_batch.positions[0], first_batch.scales[0], len(self.widths_))
        self.links_ = torch.tensordot(graphs.new_tensor(self.context), graphs, 1)
        _, scale_indices, counts = first_batch.scales[0].cpu().unique(return_inverse=True, return_counts=True)
        sampling_weights, rng = (1 / counts[scale_indices]).expand(len(X), -1), create_generator(self.seed)
        patch_indices = iter(torch.multinomial(sampling_weights, min(self.patches, len(scale_indices)), generator=rng))
        sample = torch.stack([image[next(patch_indices)] for batch in X for image in batch.descriptors])
        self.classifiers_ = self._fit_classifiers(sample, labels)
        return sample, labels

    def _fit_classifiers(self, sample: torch.Tensor, labels: np.ndarray) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return the softmax weights and bias of each descriptor type, fitted on the patches in `sample`."""
        classifiers = []
        for points in sample.flatten(0, 1).split(self.widths_, 1):
            mean = points.mean(0)
            axes, variances = compute_principal_axes(points - mean, DIMENSIONS)
            axes = axes / variances.sum().sqrt().clamp_min(1e-12)
            solution = fit_softmax_regression((points - mean) @ axes, labels.repeat(sample.shape[1]), 1.0)
            weights = axes @ solution[:-1]
            classifiers.append((weights, solution[-1] - mean @ weights))
        return classifiers

    def _encode_batch(self, classifiers: list[tuple[torch.Tensor, torch.Tensor]], batch: LocalBatch) -> torch.Tensor:
        pairs = zip(batch.descriptors.split(self.widths_, 2), classifiers, strict=True)
        unary = torch.cat([(points @ weights + bias).softmax(2) for points, (weights, bias) in pairs], 1)
        log_probabilities = (
            minimise_field_energy(unary, self.links_, INFERENCE_STEPS)
            .clamp_min(1e-12)
            .log()
            .unflatten(1, (len(classifiers), -1))
            .mean(1)
        )
        scales = LocalBatch(log_probabilities, batch.positions, batch.scales, batch.mask).split_by_scale()
        return torch.cat([scale_batch.descriptors.mean(1) for scale_batch in scales], 1)
