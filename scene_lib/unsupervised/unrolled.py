"""The deep autoencoder (Hinton and Salakhutdinov, 2006): a stack of RBMs, unrolled and tuned by backpropagation.

An RBM is a restricted Boltzmann machine. A descriptor is the vector of one image patch. A training stage is one
optimisation run: of one layer, or of all layers together. `code` returns the hidden activations, and `rebuild` the
reconstruction of the input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch

from scene_lib.unsupervised.autoencoders import compute_squared_error
from scene_lib.unsupervised.learner import Tensors, initialise_layer
from scene_lib.unsupervised.restricted import JOINT_RATE_FACTOR, Stacked


def compute_activations(data: torch.Tensor, parameters: Tensors) -> list[torch.Tensor]:
    """Compute the output of each logistic layer.

    Parameters
    ----------
    data : Tensor of shape (rows, dim)
        Input vectors.
    parameters : Tensors
        Alternating weights and biases.

    Returns
    -------
    list[Tensor]
        One tensor `(rows, units)` for each layer.
    """
    states = [data]
    for weights, bias in zip(parameters[::2], parameters[1::2], strict=True):
        states.append(torch.addmm(bias, states[-1], weights).sigmoid())
    return states[1:]


@dataclass(eq=False, repr=False)
class DeepAutoencoder(Stacked):
    """A deep autoencoder whose decoder is initialised as the transpose of its encoder.

    Parameters
    ----------
    widths : Sequence[int], default=(256, 64)
        Number of units in each of at least two hidden layers.
    epochs : int, default=6
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.03
        Learning rate.
    samples : int, default=48000
        Number of descriptors sampled for training.
    seed : int, default=0
        Seed of the random draws.
    steps : int, default=1
        Number of Gibbs sweeps in contrastive divergence.
    persistent : bool, default=False
        Whether the chains continue from batch to batch (Tieleman, 2008).
    sparsity : float, default=0.0
        Weight of a penalty on units whose mean activation differs from 0.05 (Lee et al., 2008).
    pretrained : bool, default=True
        Whether the weights are initialised from a stack of RBMs instead of randomly.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    layer_count_range = (2, math.inf)

    widths: Sequence[int] = (256, 64)
    pretrained: bool = True

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        layers: list[Tensors]
        if self.pretrained:
            layers = [[*rbm.weights, *rbm.biases] for rbm in self.pretrain_layers(data, random_generator)]
        else:
            layer_sizes = [data.shape[1], *self.widths]
            layers = [
                initialise_layer(data.new_empty(0, dim), width, random_generator)
                for dim, width in pairwise(layer_sizes)
            ]
        encoder = [parameter for weights, _, hidden_bias in layers for parameter in (weights, hidden_bias)]
        decoder = [
            parameter for weights, visible_bias, _ in reversed(layers) for parameter in (weights.T, visible_bias)
        ]

        def compute_loss(batch: torch.Tensor, parameters: Tensors) -> torch.Tensor:
            return compute_squared_error(_reconstruct_data(batch, parameters), batch)

        return self.train_stage(
            "together",
            data,
            encoder + decoder,
            compute_loss,
            _reconstruct_data,
            JOINT_RATE_FACTOR if self.pretrained else 1,
        )

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return torch.cat(compute_activations(data, self.parameters_[: 2 * len(self.widths)]), 1)

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        return _reconstruct_data(data, self.parameters_)


def _reconstruct_data(data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
    """Reconstruct `data`. The output layer is linear, because the data are real-valued."""
    return torch.addmm(parameters[-1], compute_activations(data, parameters[:-2])[-1], parameters[-2])
