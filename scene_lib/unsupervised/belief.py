"""The deep belief network (Hinton et al., 2006): an RBM on top of directed layers.

An RBM is a restricted Boltzmann machine. A `Machine` contains the weights and biases of a layered Boltzmann machine. A
descriptor is the vector of one image patch. A training stage is one optimisation run: of one layer, or of all layers
together. `code` returns the hidden activations, and `rebuild` the reconstruction of the input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from scene_lib.unsupervised.learner import Tensors
from scene_lib.unsupervised.machines import Chains, Machine, compute_activation, sample_units
from scene_lib.unsupervised.restricted import JOINT_RATE_FACTOR, Stacked


@dataclass
class BeliefNetwork:
    """The parameters of a deep belief network.

    Parameters
    ----------
    recognition : list[Tensors]
        `recognition[l]` is the weights and bias that infer layer `l + 1`.
    generative : list[Tensors]
        `generative[l]` is the weights and bias that generate layer `l`.
    top : Machine
        The top-level RBM.
    """

    recognition: list[Tensors]
    generative: list[Tensors]
    top: Machine

    @classmethod
    def from_parameters(cls, parameters: Tensors) -> "BeliefNetwork":
        """Build a network from four tensors for each directed layer, followed by the top RBM's three."""
        starts = range(0, len(parameters) - 3, 4)
        recognition, generative = (
            [parameters[start + offset : start + offset + 2] for start in starts] for offset in (0, 2)
        )
        return cls(recognition, generative, Machine.from_parameters(parameters[-3:], "binary"))

    def propagate_up(self, data: torch.Tensor, sample: bool = False) -> list[torch.Tensor]:
        """Return the means or samples of each layer, from `data` to the RBM's visible layer."""
        states = [data]
        for weights, bias in self.recognition:
            states.append(
                (sample_units if sample else compute_activation)("binary", torch.addmm(bias, states[-1], weights))
            )
        return states

    def propagate_down(self, state: torch.Tensor, sample: bool = False) -> list[torch.Tensor]:
        """Return the same layers as `propagate_up`, generated from the `state` of the RBM's visible layer."""
        states = [state]
        for layer, (weights, bias) in reversed(list(enumerate(self.generative))):
            pre_activation = torch.addmm(bias, states[0], weights)
            states.insert(
                0, (sample_units if sample else compute_activation)("binary" if layer else "gaussian", pre_activation)
            )
        return states


def compute_negative_log_likelihood(
    unit_type: str, states: torch.Tensor, parent_states: torch.Tensor, layer: Tensors
) -> torch.Tensor:
    """Compute the mean of `-log p(states | parent_states)` under a directed layer, up to a constant.

    Parameters
    ----------
    unit_type : str
        "gaussian" or "binary".
    states : Tensor of shape (rows, units)
        The states to predict.
    parent_states : Tensor of shape (rows, parent units)
        The states that they are conditioned on.
    layer : Tensors
        The weights and the bias.

    Returns
    -------
    Tensor
        The scalar loss.
    """
    pre_activation = torch.addmm(layer[1], parent_states, layer[0])
    if unit_type == "gaussian":
        return (states - pre_activation).square().sum() / (2 * len(states))
    return binary_cross_entropy_with_logits(pre_activation, states, reduction="sum") / len(states)


def compute_wake_sleep_loss(network: BeliefNetwork, data: torch.Tensor, chains: Chains) -> torch.Tensor:
    """Compute the loss of contrastive wake-sleep, the up-down algorithm.

    Wake-phase samples train the generative weights, and sleep-phase samples train the recognition weights.

    Parameters
    ----------
    network : BeliefNetwork
        The current parameters.
    data : Tensor of shape (rows, dim)
        Input vectors.
    chains : Chains
        The Gibbs chains of the top RBM.

    Returns
    -------
    Tensor
        The scalar surrogate loss.
    """
    with torch.no_grad():
        wake_states = network.propagate_up(data, sample=True)
        positive_states = network.top.propagate_up(wake_states[-1])
        negative_states = chains(network.top, positive_states)
        sleep_states = network.propagate_down(negative_states[0], sample=True)
    loss = network.top.compute_contrastive_loss(positive_states, negative_states)
    for layer, (recognition, generative) in enumerate(zip(network.recognition, network.generative, strict=True)):
        loss = loss + compute_negative_log_likelihood(
            "binary" if layer else "gaussian", wake_states[layer], wake_states[layer + 1], generative
        )
        loss = loss + compute_negative_log_likelihood(
            "binary", sleep_states[layer + 1], sleep_states[layer], recognition
        )
    return loss


@dataclass(eq=False, repr=False)
class DBN(Stacked):
    """A deep belief network: greedily stacked RBMs, optionally fine-tuned by contrastive wake-sleep.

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
    joint : bool, default=True
        Whether to untie the directed layers' weights and fine-tune all layers.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    layer_count_range = (2, math.inf)

    widths: Sequence[int] = (256, 64)
    joint: bool = True

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        *lower, top = self.pretrain_layers(data, random_generator)
        directed = [
            parameter
            for (weights,), (visible_bias, hidden_bias), *_ in lower
            for parameter in (weights, hidden_bias, weights.T, visible_bias)
        ]
        initial_parameters, chains = [*directed, *top.weights, *top.biases], Chains(self.steps, self.persistent)

        def compute_loss(batch: torch.Tensor, parameters: Tensors) -> torch.Tensor:
            return compute_wake_sleep_loss(BeliefNetwork.from_parameters(parameters), batch, chains)

        return (
            self.train_stage("together", data, initial_parameters, compute_loss, _reconstruct_data, JOINT_RATE_FACTOR)
            if self.joint
            else initial_parameters
        )

    def code(self, data: torch.Tensor) -> torch.Tensor:
        network = BeliefNetwork.from_parameters(self.parameters_)
        states = network.propagate_up(data)
        return torch.cat([*states[1:], network.top.propagate_up(states[-1])[1]], 1)

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        return _reconstruct_data(data, self.parameters_)

    def run_chains(self, start: torch.Tensor, steps: int) -> torch.Tensor:
        network = BeliefNetwork.from_parameters(self.parameters_)
        return network.propagate_down(
            network.top.run_gibbs(network.top.propagate_up(network.propagate_up(start)[-1]), steps)[0]
        )[0]


def _reconstruct_data(data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
    """Reconstruct `data` through the directed layers only."""
    network = BeliefNetwork.from_parameters(parameters)
    return network.propagate_down(network.propagate_up(data)[-1])[0]
