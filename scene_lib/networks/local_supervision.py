"""Local convolutional supervision (Guo et al., 2017): an auxiliary loss supervises an intermediate layer directly.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. A `Network` is the classifier that
trains a head. A cell is a feature-map position. `LocalFeatures` contains the local descriptors of a set of images, and
is read one padded `LocalBatch` at a time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import adaptive_max_pool2d

from scene_lib.data.scenes import as_scenes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, pool_globally
from scene_lib.networks.network import Network
from scene_lib.networks.penalties import compute_hinge_losses
from scene_lib.parts import Step, validate_positive

POOLING_GRID_SIZE, CHUNK_SIZE = 2, 64


@dataclass(eq=False, repr=False)
class LocalSupervision(Head):
    """A linear classifier on the second input, and an auxiliary one on the first, an intermediate feature map.

    That map passes through a residual convolution, is max-pooled to 2 × 2, and is classified under a hinge loss. The
    scores of the two classifiers are summed.

    Parameters
    ----------
    auxiliary : float, default=1.0
        Weight of the hinge loss.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    auxiliary: float = 1.0
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_positive(self, "auxiliary", allow_zero=True)
        dim = get_channel_count(self, shapes[0])
        conv = nn.Conv2d(dim, dim, 3, padding=1, groups=math.gcd(4, dim), bias=False)
        nn.init.zeros_(conv.weight)
        local, readout = (
            Readout(width, classes, self.dropout) for width in (POOLING_GRID_SIZE**2 * dim, shapes[1][-1])
        )
        return nn.ModuleDict({"conv": conv, "local": local, "readout": readout})

    def compute_feature_map(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the output of the residual convolution, `(batch, height, width, channels)`."""
        return inputs[0] + net.conv(inputs[0].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def compute_local_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the auxiliary classifier's scores, `(batch, classes)`."""
        return net.local(
            adaptive_max_pool2d(self.compute_feature_map(net, inputs).permute(0, 3, 1, 2), POOLING_GRID_SIZE).flatten(1)
        )

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(pool_globally(inputs[1])) + self.compute_local_scores(net, inputs)

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return [pool_globally(self.compute_feature_map(net, inputs))]

    def get_classifiers(self, net: Any) -> list[nn.Linear]:
        return [net.local, net.readout]

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        hinge = compute_hinge_losses(self.compute_local_scores(net, inputs), targets.labels)
        return (
            targets.compute_loss(net.readout(pool_globally(inputs[1])))
            + self.auxiliary * (hinge * targets.weights).mean()
        )


class SupervisedCells(Step):
    """Trains a network, and outputs its head's feature map as local descriptors, in the backbone's units.

    Parameters
    ----------
    network : Network
        A network whose head has `compute_feature_map`, such as `LocalSupervision`. It is fitted in place.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The class labels.
    """

    def __init__(self, network: Network) -> None:
        self.network = network

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        self.classes_ = self.network.fit(X, y, groups).classes_
        return self

    def transform(self, X: Any) -> LocalFeatures:
        scenes, network = as_scenes(X), self.network
        head, net = network.build_trained_head()
        scale, shift = network.scalings_[0]

        def read_batches(rows: np.ndarray, callback: Callable[[LocalBatch], Any]) -> Iterator[Any]:
            for start in range(0, len(rows), CHUNK_SIZE):
                inputs = network.compute_head_inputs(scenes[rows[start : start + CHUNK_SIZE]])
                yield callback(LocalBatch.from_maps((head.compute_feature_map(net, inputs) - shift) / scale))

        return LocalFeatures(len(scenes), read_batches)
