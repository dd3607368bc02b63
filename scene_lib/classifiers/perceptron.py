"""A multilayer perceptron on vectors.

The base class centres and scales the vectors, and passes `_fit` the cross-validation folds as (training, held-out) row
indices. `chaotic` marks an estimator whose fit a rounding error can lead to another local optimum.
"""

import math

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, linear

from scene_lib.classifiers.tuning import Classifier, Fold, compute_balanced_weights
from scene_lib.parts import validate_counts
from scene_lib.runtime import devices
from scene_lib.training import Trainer

STEP_COUNT, BATCH_SIZE = 400, 128


class Perceptron(Classifier):
    """A perceptron with one hidden ReLU layer, trained for about 400 steps on inputs of unit variance.

    One fold of the training data calibrates the probabilities.

    Parameters
    ----------
    hidden : int
        Number of hidden units.
    seed : int
        Random seed.

    Attributes
    ----------
    spread_ : torch.Tensor
        Standard deviation of each feature, `(dim,)`.
    layers_ : list[torch.Tensor]
        Weight and bias of both layers.
    """

    chaotic = True
    # Unused: weight decay is the regulariser.
    C = 1.0

    def __init__(self, hidden: int = 64, seed: int = 0) -> None:
        self.hidden = hidden
        self.seed = seed

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        validate_counts(self, "hidden")
        std = vectors.std(0, correction=0)
        # The lower bound prevents near-constant training features from being amplified at test time.
        self.spread_ = std.clamp_min(1e-3 * std.mean().item() or 1.0)
        vectors = vectors / self.spread_

        def score_held_out(_: None, train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return _compute_logits(vectors[test], self._train_layers(vectors[train], labels[train])).cpu().numpy()

        self._search_grid([None], score_held_out, labels, folds[:1])
        self.layers_ = self._train_layers(vectors, labels)

    def _train_layers(self, vectors: torch.Tensor, labels: np.ndarray) -> list[torch.Tensor]:
        with devices.seed_global_generators(self.seed):
            net = nn.ModuleList(
                [nn.Linear(vectors.shape[1], self.hidden), nn.Linear(self.hidden, int(labels.max()) + 1)]
            )
        layers: list[torch.Tensor] = list(net.to(vectors.device).parameters())
        targets, weights = vectors.new_tensor(labels).long(), vectors.new_tensor(compute_balanced_weights(labels))

        def compute_loss(rows: torch.Tensor) -> torch.Tensor:
            scores = _compute_logits(vectors[rows], layers)
            return (weights[rows] * cross_entropy(scores, targets[rows], reduction="none", label_smoothing=0.05)).mean()

        # Adam's step is similar for every weight, so a pre-activation's change would grow with the fan-in.
        learning_rate = 0.03 / math.sqrt(max(vectors.shape[1], 9))
        trainer = Trainer(
            math.ceil(STEP_COUNT / math.ceil(len(labels) / BATCH_SIZE)), learning_rate, BATCH_SIZE, 1, mixed=False
        )
        trainer.train(net, compute_loss, len(labels), devices.create_generator(self.seed))
        return [parameter.detach() for parameter in layers]

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return _compute_logits(vectors / self.spread_, self.layers_)


def _compute_logits(vectors: torch.Tensor, layers: list[torch.Tensor]) -> torch.Tensor:
    return linear(linear(vectors, *layers[:2]).relu(), *layers[2:])
