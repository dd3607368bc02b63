"""Heads that weight the channels or positions of a feature map before average pooling.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `cell_scores` returns the logits at
every feature-map position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.networks.attention import (
    AttentivePooling,
    ChannelAttention,
    ChannelsLastConv2d,
    ContextGate,
    SpatialAttention,
)
from scene_lib.networks.head import (
    Head,
    Inputs,
    Readout,
    Shapes,
    Targets,
    get_channel_count,
    pool_globally,
    resample_grid,
)
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

ATTENTION_TYPES = ("channel", "spatial", "pooling", "gating")


@dataclass(eq=False, repr=False)
class Attentive(Head):
    """Two pointwise layers, average pooling and a classifier, with optional attention modules.

    Sigmoid weights are doubled, so that each module is initialised close to the identity.

    Parameters
    ----------
    parts : Sequence[str], default=()
        The attention modules to insert. "channel" and "spatial" weight the second layer's output, "pooling" replaces
        the average with attentive pooling, and "gating" applies context gating to the pooled vector.
    width : int, default=256
        Number of channels of both layers.
    dropout : float, default=0.3
        Probability of dropping each of the classifier's input channels in training.
    """

    parts: Sequence[str] = ()
    width: int = 256
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width")
        if unknown := [part for part in self.parts if part not in ATTENTION_TYPES]:
            raise InputError(f"Unknown attention {unknown[0]!r} in parts. Choose from {', '.join(ATTENTION_TYPES)}.")
        width = self.width
        net = nn.ModuleDict(
            {"first": nn.Linear(get_channel_count(self, shapes[0]), width), "second": nn.Linear(width, width)}
        )
        net["readout"] = Readout(width, classes, self.dropout)
        # All modules are built, so that the initial weights for a seed do not depend on `parts`.
        modules = ChannelAttention(width), SpatialAttention(), AttentivePooling(width), ContextGate(width, width)
        net.update({name: part for name, part in zip(ATTENTION_TYPES, modules, strict=True) if name in self.parts})
        return net

    def _run_layers(self, net: Any, maps: torch.Tensor) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
        """Return the pooled features of both layers, and the attention maps by name."""
        first_output, attention_maps = net.first(maps).relu(), {}
        activations = net.second(first_output).relu()
        if "channel" in net:
            activations = 2 * net.channel(activations) * activations
        if "spatial" in net:
            attention_maps["Spatial attention"] = (weights := net.spatial(activations))[..., 0]
            activations = 2 * weights * activations
        if "pooling" in net:
            attention_maps["Attentive pooling"] = net.pooling.compute_weights(activations.flatten(1, 2)).view(
                activations.shape[:3]
            )
        vector = net.pooling(activations.flatten(1, 2)) if "pooling" in net else pool_globally(activations)
        return [pool_globally(first_output), 2 * net.gating(vector) if "gating" in net else vector], attention_maps

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return self._run_layers(net, inputs[0])[0]

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return self._run_layers(net, inputs[0])[1]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(self.compute_features(net, inputs)[-1])


class _SemanticBlock(nn.Module):
    """Convolution, layer normalisation, optional channel attention and ReLU."""

    def __init__(self, dim: int, width: int, kernel: int, attended: bool) -> None:
        super().__init__()
        self.conv, self.norm = ChannelsLastConv2d(dim, width, kernel), nn.LayerNorm(width)
        self.attention, self.attended = ChannelAttention(width), attended

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        maps = self.norm(self.conv(maps))
        return (2 * self.attention(maps) * maps if self.attended else maps).relu()


@dataclass(eq=False, repr=False)
class SemanticGate(Head):
    """Gates a feature map with the sigmoid of a branch on a semantic segmentation (López-Cifuentes et al.).

    The first input is the feature map, and the second the semantic map. The semantic branch has three convolutions, and
    an auxiliary classifier that is used in training only.

    Parameters
    ----------
    width : int, default=512
        Number of channels of the gated map.
    hidden : int, default=96
        Number of filters of each convolution in the semantic branch.
    attended : bool, default=True
        Whether `ChannelAttention` follows each of those convolutions.
    gated : bool, default=True
        Whether the gate is applied. If false, the semantic branch does not affect predictions.
    dropout : float, default=0.3
        Probability of dropping each of the classifier's input channels in training.
    """

    width: int = 512
    hidden: int = 96
    attended: bool = True
    gated: bool = True
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width", "hidden")
        block_specs = (get_channel_count(self, shapes[1]), 1), (self.hidden, 3), (self.hidden, 3)
        return nn.ModuleDict(
            {
                "rgb": nn.Linear(get_channel_count(self, shapes[0]), self.width),
                "branch": nn.Sequential(
                    *(_SemanticBlock(dim, self.hidden, kernel, self.attended) for dim, kernel in block_specs)
                ),
                "gate": nn.Linear(self.hidden, self.width),
                "semantic": Readout(self.hidden, classes, self.dropout),
                "readout": Readout(self.width, classes, self.dropout),
            }
        )

    def _run_layers(self, net: Any, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the semantic branch's feature map and the gated feature map."""
        semantic, rgb_maps = resample_grid(net.branch(inputs[1]), inputs[0].shape[1]), net.rgb(inputs[0]).relu()
        return semantic, 2 * net.gate(semantic).sigmoid() * rgb_maps if self.gated else rgb_maps

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return list(map(pool_globally, self._run_layers(net, inputs)))

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(self._run_layers(net, inputs)[1])

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return {"Semantic gate": net.gate(self._run_layers(net, inputs)[0]).sigmoid().mean(3)}

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        semantic, gated = self.compute_features(net, inputs)
        return targets.compute_loss(net.readout(gated)) + targets.compute_loss(net.semantic(semantic))


@dataclass(eq=False, repr=False)
class MapMultipliers(Head):
    """Multiplies a feature map by weights computed from an attention map, then pools and classifies it.

    The first input is the feature map. Two convolutions turn the second, the attention map, into one multiplier per
    position and channel, initialised to one.

    Parameters
    ----------
    hidden : int, default=32
        Number of filters of the first convolution.
    attended : bool, default=True
        Whether the multipliers are applied.
    dropout : float, default=0.2
        Probability of dropping each of the classifier's input channels in training.
    """

    hidden: int = 32
    attended: bool = True
    dropout: float = 0.2

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "hidden")
        dim = get_channel_count(self, shapes[0])
        transform = nn.Sequential(
            ChannelsLastConv2d(shapes[1][-1], self.hidden), nn.ReLU(), output_layer := nn.Linear(self.hidden, dim)
        )
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        return nn.ModuleDict({"transform": transform, "readout": Readout(dim, classes, self.dropout)})

    def compute_multipliers(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the multipliers `(batch, height, width, channels)`, between 0 and 2."""
        return 2 * net.transform(resample_grid(inputs[1], inputs[0].shape[1])).sigmoid()

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(
            pool_globally(self.compute_multipliers(net, inputs) * inputs[0] if self.attended else inputs[0])
        )

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return {"Attention input": inputs[1][..., 0], "Multipliers": self.compute_multipliers(net, inputs).mean(3)}
