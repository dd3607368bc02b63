"""The deep Boltzmann machine (Salakhutdinov and Hinton, 2009): undirected layers, trained jointly.

An RBM is a restricted Boltzmann machine. A `Machine` contains the weights and biases of a layered Boltzmann machine. A
descriptor is the vector of one image patch. A training stage is one optimisation run: of one layer, or of all layers
together. `code` returns the hidden activations, and `rebuild` the reconstruction of the input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from scene_lib.parts import validate_counts
from scene_lib.unsupervised.learner import Tensors
from scene_lib.unsupervised.machines import Chains, Machine, States
from scene_lib.unsupervised.restricted import JOINT_RATE_FACTOR, Stacked


@dataclass(eq=False, repr=False)
class DBM(Stacked):
    """A deep Boltzmann machine: pre-trained as RBMs, then trained with mean-field inference and persistent chains.

    `parameters_` contains the machine's parameters, followed by the recognition model's if there is one.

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
        Whether pre-training uses persistent chains. Joint training always does.
    sparsity : float, default=0.0
        Weight of a penalty on units whose mean activation differs from 0.05 (Lee et al., 2008).
    rounds : int, default=3
        Number of mean-field iterations.
    centred : bool, default=True
        Whether to learn the weights on each unit's offset from its initial mean (Montavon and Müller, 2012), which
        changes the gradient and not the model.
    recognition : bool, default=False
        Whether separate bottom-up weights learn to initialise mean-field inference (Salakhutdinov and Larochelle,
        2010).

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    layer_count_range = (2, math.inf)

    widths: Sequence[int] = (256, 64)
    rounds: int = 3
    centred: bool = True
    recognition: bool = False

    def validate_parameters(self) -> None:
        super().validate_parameters()
        validate_counts(self, "rounds")

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        stack = self.pretrain_layers(data, random_generator)
        weights = [rbm.weights[0] for rbm in stack]
        pretrained = Machine(weights, [stack[0].biases[0], *(rbm.biases[1] for rbm in stack)])
        means = [state.mean(0) for state in pretrained.propagate_up(data)]
        # A middle layer also receives top-down input, whose mean is subtracted from its bias.
        biases = list(pretrained.biases)
        for layer in range(1, len(weights)):
            biases[layer] = biases[layer] - weights[layer] @ means[layer + 1]
        offsets = [mean * self.centred for mean in means]
        initial_parameters = [*weights, *Machine(weights, biases).shift_biases([-offset for offset in offsets]).biases]
        parameter_count, chains = len(initial_parameters), Chains(self.steps, persistent=True)

        def remove_centring(parameters: Tensors) -> Tensors:
            machine = Machine.from_parameters(parameters[:parameter_count]).shift_biases(offsets)
            return [*machine.weights, *machine.biases, *parameters[parameter_count:]]

        def compute_loss(batch: torch.Tensor, parameters: Tensors) -> torch.Tensor:
            machine, recogniser = self.unpack_machines(remove_centring(parameters))
            with torch.no_grad():
                states = machine.run_mean_field(recogniser.propagate_up(batch), self.rounds)
            total = machine.compute_contrastive_loss(states, chains(machine, states))
            total = total + self.compute_penalty(machine.compute_mean(states, 1))
            return total + _compute_recognition_loss(recogniser, states) if self.recognition else total

        initial_parameters += [*weights, *pretrained.biases] * self.recognition
        trained_parameters = self.train_stage(
            "together",
            data,
            initial_parameters,
            compute_loss,
            lambda batch, parameters: self._reconstruct_data(batch, remove_centring(parameters)),
            JOINT_RATE_FACTOR,
        )
        return remove_centring(trained_parameters)

    def unpack_machines(self, parameters: Tensors) -> tuple[Machine, Machine]:
        """Return the machine, and the model whose bottom-up pass initialises inference."""
        parameter_count = 2 * len(self.widths) + 1
        machine = Machine.from_parameters(parameters[:parameter_count])
        return machine, Machine.from_parameters(parameters[-parameter_count:])

    def infer_states(self, data: torch.Tensor, parameters: Tensors) -> States:
        machine, recogniser = self.unpack_machines(parameters)
        return machine.run_mean_field(recogniser.propagate_up(data), self.rounds)

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return torch.cat(self.infer_states(data, self.parameters_)[1:], 1)

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        return self._reconstruct_data(data, self.parameters_)

    def _reconstruct_data(self, data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return self.unpack_machines(parameters)[0].compute_mean(self.infer_states(data, parameters), 0)

    def run_chains(self, start: torch.Tensor, steps: int) -> torch.Tensor:
        machine, _ = self.unpack_machines(self.parameters_)
        return machine.compute_mean(machine.run_gibbs(self.infer_states(start, self.parameters_), steps), 0)


def _compute_recognition_loss(recogniser: Machine, states: States) -> torch.Tensor:
    """Compute the cross-entropy of the recognition model's predictions against the mean-field posterior."""
    predicted_states = recogniser.propagate_up(states[0])
    logits = torch.cat(
        [recogniser.compute_pre_activation(predicted_states[:layer], layer) for layer in range(1, len(states))], 1
    )
    return binary_cross_entropy_with_logits(logits, torch.cat(states[1:], 1), reduction="sum") / len(logits)
