"""Initialisation of a small network by pre-training on another task.

A `Network` trains a head, here a `SmallCNN`, on the outputs of its streams: transformers from images to input tensors.
The trunk is all layers before the final classifier, `readout`. A group is a set of images that are not independent,
such as duplicates or frames of one location.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import nn

from scene_lib.data.datasets import load_dataset
from scene_lib.data.scenes import as_scenes
from scene_lib.networks.blocks.small import SmallCNN
from scene_lib.networks.fine_tuning import Augment
from scene_lib.networks.head import Inputs, Targets
from scene_lib.networks.network import Network
from scene_lib.runtime.errors import InputError
from scene_lib.training import Trainer

EXEMPLARS = "exemplars"


class _ExemplarCNN(SmallCNN):
    """A `SmallCNN` that standardises its features over the batch, for training with one class per image.

    Otherwise nearly every gradient lowers a score, which would leave all ReLU units permanently inactive.
    """

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        features = net.trunk(self.normalise_pixels(self.augment_inputs(inputs)[0]))
        return targets.compute_loss(
            net.readout((features - features.mean(0)) / (features.var(0, correction=0) + 1e-3).sqrt())
        )


class PretrainedNetwork(Network):
    """A `Network` that pre-trains a `SmallCNN`, replaces its classifier, and then trains all of its layers.

    Parameters
    ----------
    head : SmallCNN
        The architecture.
    streams : Sequence[Any]
        One stream of pixels.
    trainer : Trainer
        Optimiser settings for both pre-training and training.
    source : str, default=EXEMPLARS
        A labelled dataset, as `load_dataset` accepts it, or "exemplars", which needs no labels: each training image is
        a class that consists of its augmented views (Dosovitskiy et al., 2014). A dataset must contain no test image;
        `fit` raises `InputError` if it contains a training image.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    start_ : dict[str, Tensor]
        The pre-trained state of the trunk. The other attributes are those of `Network`.
    """

    head: SmallCNN

    def __init__(
        self, head: SmallCNN, streams: Sequence[Any], trainer: Trainer, source: str = EXEMPLARS, seed: int = 0
    ) -> None:
        super().__init__(head, streams, trainer, seed=seed)
        self.source = source

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        scenes = as_scenes(X)
        if self.source == EXEMPLARS:
            augmentation = Augment(crop=(0.5, 1.0), degrees=10, colour=0.4)
            head: SmallCNN = _ExemplarCNN(**self.head.get_params(deep=False) | {"augment": augmentation})
            source, labels = scenes, scenes.groups
        else:
            head, source = self.head, load_dataset(self.source, for_training=True)
            labels = source.labels
            if np.isin([scene.digest for scene in source], [scene.digest for scene in scenes]).any():
                raise InputError(
                    f"source={self.source!r} contains some of the training images, so it may contain test images too. "
                    "Pre-train on a disjoint dataset."
                )
        pretrained = Network(head, clone(self.streams), self.trainer, seed=self.seed).fit(source, labels)
        self.start_ = {name: value for name, value in pretrained.state_.items() if name.startswith("trunk.")}
        return super().fit(scenes, y, groups)

    def _build_layers(self) -> nn.ModuleDict:
        net = super()._build_layers()
        net.load_state_dict(net.state_dict() | self.start_)
        return net
