"""Heads that add a convolution before global average pooling, and so have class activation maps.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `cell_scores` returns the logits at
every feature-map position. The teacher is a frozen transformer whose outputs are extra training targets.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import conv2d

from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count
from scene_lib.networks.penalties import compute_soft_label_loss
from scene_lib.parts import validate_counts, validate_positive


def convolve_reversal_invariant(maps: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """Compute the maximum of the responses of each filter and of its mirror image (Xie et al., 2017).

    A patch and its mirror image then give the same response, so mirroring the input only mirrors the output.

    Parameters
    ----------
    maps : Tensor of shape (batch, channels, height, width)
        Feature maps.
    weight : Tensor of shape (filters, channels, kernel, kernel)
        The filters.
    bias : Tensor of shape (filters,)
        Their biases.

    Returns
    -------
    Tensor of shape (batch, filters, height, width)
        The responses.
    """
    responses = conv2d(maps, torch.cat([weight, weight.flip(3)]), bias.repeat(2), padding=weight.shape[3] // 2)
    return torch.maximum(*responses.chunk(2, 1))


@dataclass(eq=False, repr=False)
class AddedConv(Head):
    """A convolution and a ReLU, global average pooling, and a linear classifier (Zhou et al., 2016).

    Pooling and the classifier are both linear, so they commute. Applying the classifier first gives the class
    activation map `M_c(x, y) = Σ_k w_ck f_k(x, y) + b_c`, whose mean is the logit of class `c`.

    Parameters
    ----------
    width : int, default=1024
        Number of filters.
    kernel : int, default=3
        Kernel size.
    groups : int, default=2
        Number of convolution groups, reduced to its greatest common divisor with the input and output channel counts.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    width: int = 1024
    kernel: int = 3
    groups: int = 2
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width", "kernel", "groups")
        dim = get_channel_count(self, shapes[0])
        groups = math.gcd(self.groups, dim, self.width)
        conv = nn.Conv2d(dim, self.width, self.kernel, padding=self.kernel // 2, groups=groups)
        return nn.ModuleDict({"conv": conv, "readout": Readout(self.width, classes, self.dropout)})

    def compute_feature_map(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the rectified output of the convolution, `(batch, height, width, filters)`."""
        return self.apply_convolution(net.conv, inputs[0].permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)

    def apply_convolution(self, conv: Any, maps: torch.Tensor) -> torch.Tensor:
        return conv(maps)

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(self.compute_feature_map(net, inputs).mean((1, 2)))

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(self.compute_feature_map(net, inputs))


@dataclass(eq=False, repr=False)
class ReversalInvariantConv(AddedConv):
    """`AddedConv` with a reversal-invariant convolution. Mirroring the feature map does not change the scores.

    Parameters
    ----------
    width : int, default=256
        Number of filters.
    kernel : int, default=3
        Kernel size.
    groups : int, default=1
        Must be 1.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    width: int = 256
    groups: int = 1

    def apply_convolution(self, conv: Any, maps: torch.Tensor) -> torch.Tensor:
        return convolve_reversal_invariant(maps, conv.weight, conv.bias)


@dataclass(eq=False, repr=False)
class KnowledgeGuided(AddedConv):
    """`AddedConv` with knowledge distillation from a teacher's own classes (Wang et al., 2017).

    A second linear layer on the pooled feature predicts the teacher's probabilities.

    Parameters
    ----------
    width : int, default=512
        Number of filters.
    kernel : int, default=1
        Kernel size.
    groups : int, default=1
        Number of convolution groups, reduced to its greatest common divisor with the input and output channel counts.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    guidance : float, default=0.25
        Weight of the distillation loss, `KL(teacher ‖ second layer)`, which is added to the cross-entropy.
    """

    width: int = 512
    kernel: int = 1
    groups: int = 1
    guidance: float = 0.25

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_positive(self, "guidance", allow_zero=True)
        net = super().layers(shapes, classes)
        # The layer that predicts the teacher's logits.
        net["imitation"] = Readout(self.width, shapes[-1][0], self.dropout)
        return net

    def count_teacher_outputs(self) -> int:
        return 1

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        feature = self.compute_feature_map(net, inputs).mean((1, 2))
        divergence = compute_soft_label_loss(net.imitation(feature), targets.teacher[0])
        return targets.compute_loss(net.readout(feature)) + self.guidance * divergence
