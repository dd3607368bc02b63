"""Heads that fuse several inputs: the stages of one network, or two networks.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `cell_scores` returns the logits at
every feature-map position. The scene and object streams are the backbones that supply the first and second inputs.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.compose import fuse_scores
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, pool_globally
from scene_lib.parts import validate_positive


@dataclass(eq=False, repr=False)
class StageClassifiers(Head):
    """One classifier per input, each with its own loss, whose probabilities are fused.

    Parameters
    ----------
    rule : str, default="product"
        The fusion rule, as in `Fuse`.
    dropout : float, default=0.2
        Probability of dropping each of the classifier's input channels in training.
    """

    rule: str = "product"
    dropout: float = 0.2

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        return nn.ModuleDict({"stages": nn.ModuleList(Readout(shape[-1], classes, self.dropout) for shape in shapes)})

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        log_probabilities = torch.stack(self._compute_stage_scores(net, inputs)).float().log_softmax(2)
        return fuse_scores(log_probabilities, self.rule, log_probabilities.new_ones(len(log_probabilities)))

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        return torch.stack([targets.compute_loss(scores) for scores in self._compute_stage_scores(net, inputs)]).sum()

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return list(map(pool_globally, inputs))

    def get_classifiers(self, net: Any) -> list[nn.Linear]:
        return list(net.stages)

    def get_feature_dimension(self, net: Any) -> int:
        return sum(readout.in_features for readout in net.stages)

    def _compute_stage_scores(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return [readout(pool_globally(features)) for readout, features in zip(net.stages, inputs, strict=True)]


def compute_coherence_loss(cell_scores: torch.Tensor) -> torch.Tensor:
    """Compute the mean squared difference between the scores of horizontally and vertically adjacent positions.

    Parameters
    ----------
    cell_scores : Tensor of shape (batch, height, width, classes)
        Logits at every feature-map position.

    Returns
    -------
    Tensor
        The scalar loss; zero for a 1 × 1 map.
    """
    differences = torch.cat([cell_scores.diff(dim=axis).flatten() for axis in (1, 2)]).float()
    return differences.square().sum() / max(len(differences), 1)


@dataclass(eq=False, repr=False)
class GatedStreams(Head):
    """Gates a scene stream's feature map with an object stream's vector (Seong et al., 2020).

    Correlative context gating is `y = σ(W x_object + b) ⊙ x_scene`. Every position is classified. The scene class is
    constant over the image, so the loss penalises differences between the scores of adjacent positions.

    Parameters
    ----------
    coherence : float, default=1.0
        Weight of that scene coherence loss.
    dropout : float, default=0.2
        Dropout probability of the gate's input and of its output.
    """

    coherence: float = 1.0
    dropout: float = 0.2

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_positive(self, "coherence", allow_zero=True)
        dim = get_channel_count(self, shapes[0])
        return nn.ModuleDict({"gate": Readout(shapes[1][-1], dim, self.dropout), "readout": Readout(dim, classes)})

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        scene_maps, object_features = inputs
        gate = nn.functional.dropout(net.gate(pool_globally(object_features)).sigmoid(), self.dropout, net.training)
        # Gating the classifier's weights is equivalent to gating every position, and much cheaper.
        scores = scene_maps.flatten(1, 2) @ (gate[:, :, None] * net.readout.weight.T) + net.readout.bias
        return scores.unflatten(1, scene_maps.shape[1:3])

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return [net.gate(pool_globally(inputs[1])).sigmoid() * pool_globally(inputs[0])]

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        scores = self.cell_scores(net, inputs)
        return targets.compute_loss(scores.mean((1, 2))) + self.coherence * compute_coherence_loss(scores)
