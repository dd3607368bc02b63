"""Dictionary-learning layers (Liu et al., 2018): an unrolled sparse solver whose dictionary is trained.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize, one_hot

from scene_lib.encoders.sparse.proximal import Penalty, apply_soft_threshold
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, pool_globally
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.devices import CPU


def run_message_passing(
    points: torch.Tensor, dictionary: torch.Tensor, threshold: Penalty, iteration_count: int
) -> torch.Tensor:
    """Compute sparse codes by approximate message passing.

    An iteration is `r ← x - z D + r ‖z‖₀ / dim`, then `z ← shrink(z + r Dᵀ, threshold ‖r‖ / √dim)`. The last term of
    `r`, the Onsager correction, distinguishes it from ISTA and makes it converge in a few iterations.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        The vectors `x` to encode.
    dictionary : Tensor of shape (atoms, dim)
        The dictionary `D`, with rows of unit norm.
    threshold : Penalty
        Soft threshold, relative to the residual's root mean square.
    iteration_count : int
        Number of iterations.

    Returns
    -------
    Tensor of shape (points, atoms)
        The codes `z`.
    """
    dim = points.shape[1]
    codes, residual = points.new_zeros(len(points), len(dictionary)), points
    for iteration in range(iteration_count):
        if iteration:
            residual = points - codes @ dictionary + residual * (codes != 0).sum(1, keepdim=True) / dim
        noise_std = torch.linalg.vector_norm(residual, dim=1, keepdim=True) / dim**0.5
        codes = apply_soft_threshold(codes + residual @ dictionary.T, threshold * noise_std)
    return codes


class _DictionaryLayer(nn.Module):
    """Sparse coding with a trainable dictionary and threshold."""

    def __init__(self, dim: int, atoms: int, steps: int, threshold: float) -> None:
        super().__init__()
        self.steps = steps
        self.atoms = nn.Parameter(normalize(torch.randn(atoms, dim, device=CPU), dim=1))
        self.log_threshold = nn.Parameter(torch.full((), threshold, device=CPU).log())

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return run_message_passing(points, normalize(self.atoms, dim=1), self.log_threshold.exp(), self.steps)


@dataclass(eq=False, repr=False)
class DictionaryLayers(Head):
    """Sparse-coding layers in place of fully connected ones, with trainable dictionaries and thresholds.

    Each layer runs approximate message passing. An auxiliary linear regressor predicts the one-hot label from the last
    code.

    Parameters
    ----------
    atoms : int, default=512
        Number of atoms in each dictionary.
    depth : int, default=2
        Number of layers.
    steps : int, default=3
        Number of solver iterations in each layer.
    threshold : float, default=1.0
        Initial soft threshold, relative to the residual's root mean square.
    regression : float, default=1.0
        Weight of the regressor's squared error in the loss.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    atoms: int = 512
    depth: int = 2
    steps: int = 3
    threshold: float = 1.0
    regression: float = 1.0
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "atoms", "depth", "steps")
        validate_positive(self, "threshold")
        widths = pairwise([shapes[0][-1], *[self.atoms] * self.depth])
        coder = nn.Sequential(*(_DictionaryLayer(*pair, self.steps, self.threshold) for pair in widths))
        readout, regressor = Readout(self.atoms, classes, self.dropout), Readout(self.atoms, classes)
        return nn.ModuleDict({"coder": coder, "readout": readout, "regressor": regressor})

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(net.coder(pool_globally(inputs[0])))

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        codes = net.coder(pool_globally(inputs[0]))
        errors = (net.regressor(codes) - one_hot(targets.labels, net.regressor.out_features)).square().sum(1)
        return targets.compute_loss(net.readout(codes)) + self.regression * (errors * targets.weights).mean()
