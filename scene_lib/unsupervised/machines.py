"""Layered Boltzmann machines: layers `x_0 … x_L`, of which the first is visible, with `p ∝ exp(-E)` and

    E = ½ ‖x_0‖² - Σ_l b_l·x_l - Σ_l x_l W_l x_{l+1}ᵀ.

The first term makes the visible units Gaussian, and is omitted for binary ones. With one hidden layer this is an
RBM. The gradient of `-log p` is that of `E` averaged over the data, minus that averaged over the model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch

from scene_lib.unsupervised.learner import Tensors

States = list[torch.Tensor]


def compute_activation(unit_type: str, pre_activation: torch.Tensor) -> torch.Tensor:
    """Compute the noise-free activation of units.

    Parameters
    ----------
    unit_type : str
        "gaussian", "binary" or "rectified".
    pre_activation : Tensor
        The units' total input.

    Returns
    -------
    Tensor
        The activations, with the shape of `pre_activation`.
    """
    return (
        pre_activation
        if unit_type == "gaussian"
        else pre_activation.sigmoid()
        if unit_type == "binary"
        else pre_activation.relu()
    )


def sample_units(unit_type: str, pre_activation: torch.Tensor) -> torch.Tensor:
    """Sample the states of units. A rectified unit is `max(0, x + N(0, σ(x)))` (Nair and Hinton, 2010).

    Parameters
    ----------
    unit_type : str
        "gaussian", "binary" or "rectified".
    pre_activation : Tensor
        The units' total input.

    Returns
    -------
    Tensor
        The states, with the shape of `pre_activation`.
    """
    if unit_type == "binary":
        return (torch.rand_like(pre_activation) < pre_activation.sigmoid()).to(pre_activation)
    noise = torch.randn_like(pre_activation)
    return (
        pre_activation + noise
        if unit_type == "gaussian"
        else (pre_activation + noise * pre_activation.sigmoid().sqrt()).relu()
    )


class Machine(NamedTuple):
    """The parameters of a layered Boltzmann machine. Its states are one tensor `(rows, units)` for each layer.

    Parameters
    ----------
    weights : Tensors
        `weights[l]` connects layers `l` and `l + 1`.
    biases : Tensors
        One vector for each layer.
    visible : str, default="gaussian"
        Type of the visible units.
    hidden : str, default="binary"
        Type of the hidden units.
    """

    weights: Tensors
    biases: Tensors
    visible: str = "gaussian"
    hidden: str = "binary"

    @classmethod
    def from_parameters(cls, parameters: Tensors, visible: str = "gaussian", hidden: str = "binary") -> Machine:
        """Build a machine from its weights followed by its biases."""
        hidden_layer_count = len(parameters) // 2
        return cls(parameters[:hidden_layer_count], parameters[hidden_layer_count:], visible, hidden)

    def get_unit_type(self, layer: int) -> str:
        return self.hidden if layer else self.visible

    def compute_pre_activation(self, states: States, layer: int) -> torch.Tensor:
        """Compute the input to `layer` from its neighbours. A layer absent from `states` contributes nothing."""
        total = self.biases[layer]
        if layer:
            total = torch.addmm(total, states[layer - 1], self.weights[layer - 1])
        if layer + 1 < len(states):
            total = torch.addmm(total, states[layer + 1], self.weights[layer].T)
        return total

    def compute_mean(self, states: States, layer: int) -> torch.Tensor:
        """Compute the noise-free activation of `layer`, given its neighbours' `states`."""
        return compute_activation(self.get_unit_type(layer), self.compute_pre_activation(states, layer))

    def propagate_up(self, data: torch.Tensor) -> States:
        """Compute each layer's mean in one bottom-up pass, which gives the exact posterior of an RBM."""
        states = [data]
        for layer in range(1, len(self.biases)):
            states.append(self.compute_mean(states, layer))
        return states

    def run_mean_field(self, states: States, iteration_count: int) -> States:
        """Run mean-field inference from `states`. No iteration decreases the lower bound on `log p(x_0)`."""
        states = list(states)
        for layer in [*range(1, len(states))] * iteration_count:
            states[layer] = self.compute_mean(states, layer)
        return states

    def run_gibbs(self, states: States, steps: int) -> States:
        """Run `steps` sweeps of block Gibbs sampling from `states`.

        The first hidden layer is returned as its mean, which has less variance; it is the next to be sampled.
        """
        states = list(states)
        for layer in [*range(1, len(states)), 0] * steps:
            states[layer] = sample_units(self.get_unit_type(layer), self.compute_pre_activation(states, layer))
        states[1] = self.compute_mean(states, 1)
        return states

    def compute_contrastive_loss(self, data_states: States, model_states: States) -> torch.Tensor:
        """Compute a surrogate loss whose gradient is that of `-log p`.

        Parameters
        ----------
        data_states : States
            Positive phase: states with the data clamped.
        model_states : States
            Negative phase: states sampled from the model.

        Returns
        -------
        Tensor
            The scalar loss.
        """
        # The energy is linear in the parameters, so its gradient is the states' moments: one product for each layer.
        states = [torch.cat(pair).detach() for pair in zip(data_states, model_states, strict=True)]
        signs = torch.cat(
            [
                states[0].new_full((len(phase[0]),), sign / len(phase[0]))
                for phase, sign in ((data_states, -1), (model_states, 1))
            ]
        )
        moments = [below.T @ (signs[:, None] * above) for below, above in pairwise(states)] + [
            signs @ state for state in states
        ]
        parameters = [*self.weights, *self.biases]
        return torch.stack(
            [parameter.flatten() @ moment.flatten() for parameter, moment in zip(parameters, moments, strict=True)]
        ).sum()

    def shift_biases(self, offsets: Sequence[torch.Tensor]) -> Machine:
        """Absorb centring in the biases: the result's energy has `x - offsets` in the weight terms, plus a constant."""
        rows = [offset[None] for offset in offsets]
        biases = [2 * bias - self.compute_pre_activation(rows, layer)[0] for layer, bias in enumerate(self.biases)]
        return self._replace(biases=biases)


@dataclass
class Chains:
    """Gibbs chains that supply the negative phase of each batch.

    Parameters
    ----------
    steps : int
        Number of Gibbs sweeps for each batch.
    persistent : bool
        Whether the chains continue from their last states instead of restarting from the data.
    states : States | None, default=None
        The chains' last states.
    """

    steps: int
    persistent: bool
    states: States | None = None

    @torch.no_grad()
    def __call__(self, machine: Machine, data: States) -> States:
        self.states = machine.run_gibbs(self.states if self.persistent and self.states else data, self.steps)
        return self.states
