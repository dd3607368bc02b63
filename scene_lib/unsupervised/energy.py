"""The deep energy model (Ngiam et al., 2011): deterministic layers `g` under one layer of binary units.

Summing out that layer leaves the free energy, with `p(v) ∝ exp(-F(v))`:

    F(v) = ½ ‖v‖² - a·v - Σ_j softplus(g(v) W + b)_j.

`p(v | h)` has no simple form, so samples come from hybrid Monte Carlo and not from Gibbs sampling.

An RBM is a restricted Boltzmann machine. A `Machine` contains the weights and biases of a layered Boltzmann machine. A
descriptor is the vector of one image patch. A training stage is one optimisation run: of one layer, or of all layers
together. `code` returns the hidden activations, and `rebuild` the reconstruction of the input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.functional import softplus

from scene_lib.parts import validate_counts
from scene_lib.unsupervised.learner import Tensors, initialise_layer
from scene_lib.unsupervised.machines import Machine
from scene_lib.unsupervised.restricted import JOINT_RATE_FACTOR, Stacked

Energy = Callable[[torch.Tensor], torch.Tensor]
CHAIN_COUNT, TARGET_ACCEPTANCE_RATE = 128, 0.8


def compute_free_energy(data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
    """Compute the free energy `F(v)`.

    Parameters
    ----------
    data : Tensor of shape (rows, dim)
        Input vectors.
    parameters : Tensors
        The model's parameters, ordered as in `parameters_`.

    Returns
    -------
    Tensor of shape (rows,)
        Each example's free energy.
    """
    lower = Machine.from_parameters(parameters)
    *weights, top = lower.weights
    features = Machine(weights, lower.biases[:-1]).propagate_up(data)[-1]
    hidden = softplus(torch.addmm(lower.biases[-1], features, top)).sum(1)
    return data.square().sum(1) / 2 - data @ lower.biases[0] - hidden


def compute_energy_and_gradient(energy: Energy, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Evaluate an energy function and its gradient.

    Parameters
    ----------
    energy : Energy
        Maps points to their energies.
    points : Tensor of shape (rows, dim)
        Where to evaluate it.

    Returns
    -------
    tuple[Tensor, Tensor]
        The energies `(rows,)` and the gradients `(rows, dim)`.
    """
    with torch.enable_grad():
        energies = energy(points := points.detach().requires_grad_())
        return energies.detach(), torch.autograd.grad(energies.sum(), points)[0]


@dataclass
class HybridMonteCarlo:
    """Hybrid (Hamiltonian) Monte Carlo chains.

    Parameters
    ----------
    points : Tensor of shape (chains, dim)
        The current positions.
    leapfrog_steps : int
        Number of leapfrog steps in each proposal.
    step_size : Tensor | float, default=0.2
        Leapfrog step size, which adapts towards `TARGET_ACCEPTANCE_RATE`.
    """

    points: torch.Tensor
    leapfrog_steps: int
    step_size: torch.Tensor | float = 0.2

    def update_chains(self, energy: Energy) -> torch.Tensor:
        """Resample the momentum, integrate by leapfrog, apply the Metropolis test and return the new positions."""
        position, momentum = self.points, torch.randn_like(self.points)
        # A fixed step size could make the trajectories periodic, so it is jittered.
        step_size = self.step_size * (0.5 + torch.rand_like(position[:, :1]))
        energies, gradient = compute_energy_and_gradient(energy, position)
        initial_hamiltonian = energies + momentum.square().sum(1) / 2
        for _ in range(self.leapfrog_steps):
            momentum = momentum - step_size / 2 * gradient
            position = position + step_size * momentum
            energies, gradient = compute_energy_and_gradient(energy, position)
            momentum = momentum - step_size / 2 * gradient
        accepted = torch.rand_like(energies).log() < initial_hamiltonian - energies - momentum.square().sum(1) / 2
        self.step_size = self.step_size * (0.1 * (accepted.float().mean() - TARGET_ACCEPTANCE_RATE)).exp()
        self.points = position.where(accepted[:, None], self.points)
        return self.points


@dataclass(eq=False, repr=False)
class DEM(Stacked):
    """A deep energy model, whose deterministic lower layers are pre-trained as RBMs.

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
    leaps : int, default=5
        Number of leapfrog steps in each hybrid Monte Carlo proposal.
    joint : bool, default=True
        Whether the lower layers are trained with the top layer instead of being frozen.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    layer_count_range = (2, math.inf)

    widths: Sequence[int] = (256, 64)
    leaps: int = 5
    joint: bool = True

    def validate_parameters(self) -> None:
        super().validate_parameters()
        validate_counts(self, "leaps")

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        lower = self.pretrain_layers(data, random_generator, len(self.widths) - 1)
        weights, _, bias = initialise_layer(lower[-1].biases[1][None], self.widths[-1], random_generator)
        initial_parameters = [
            *(rbm.weights[0] for rbm in lower),
            weights,
            data.mean(0),
            *(rbm.biases[1] for rbm in lower),
            bias,
        ]
        frozen_indices = () if self.joint else (*range(len(lower)), *range(len(lower) + 2, len(initial_parameters) - 1))
        chains = HybridMonteCarlo(data[-CHAIN_COUNT:], self.leaps)

        def compute_loss(batch: torch.Tensor, parameters: Tensors) -> torch.Tensor:
            samples = chains.update_chains(
                partial(compute_free_energy, parameters=[parameter.detach() for parameter in parameters])
            )
            model_parameters = [
                parameter.detach() if index in frozen_indices else parameter
                for index, parameter in enumerate(parameters)
            ]
            return (
                compute_free_energy(batch, model_parameters).mean()
                - compute_free_energy(samples, model_parameters).mean()
            )

        return self.train_stage(
            "together", data, initial_parameters, compute_loss, _reconstruct_data, JOINT_RATE_FACTOR
        )

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return torch.cat(Machine.from_parameters(self.parameters_).propagate_up(data)[1:], 1)

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        return _reconstruct_data(data, self.parameters_)

    def run_chains(self, start: torch.Tensor, steps: int) -> torch.Tensor:
        chains = HybridMonteCarlo(start, self.leaps)
        for _ in range(steps):
            chains.update_chains(partial(compute_free_energy, parameters=self.parameters_))
        return self.rebuild(chains.points)


def _reconstruct_data(data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
    """Compute `v - ∇F(v)`, which for an RBM is its reconstruction."""
    return data - compute_energy_and_gradient(partial(compute_free_energy, parameters=parameters), data)[1]
