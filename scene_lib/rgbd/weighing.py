"""Heads that weight the modalities separately for each image.

A modality is colour or depth. A head is the model between a backbone's outputs and the class scores. `layers` builds
its modules, which the other methods receive as `net`. A `Readout` is a linear layer with dropout on its input.
`RegionBoxes` supplies each image's bounding boxes, packed in one tensor.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.networks.attention import AttentivePooling, ChannelsLastConv2d
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, get_channel_count, pool_globally
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions
from scene_lib.regions.pooling import roi_pool


@dataclass(eq=False, repr=False)
class GatedFusion(Head):
    """A convolutional gate weights each modality's scores at every position (Cheng et al., 2017).

    Parameters
    ----------
    hidden : int, default=32
        Number of hidden channels of the gate.
    gated : bool, default=True
        Whether the weights are learned. If False, they keep their equal initial values.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    """

    hidden: int = 32
    gated: bool = True
    dropout: float = 0.6

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "hidden")
        dim, output_layer = (
            sum(get_channel_count(self, shape) for shape in shapes),
            ChannelsLastConv2d(self.hidden, len(shapes)),
        )
        for parameter in output_layer.parameters():
            nn.init.zeros_(parameter)
        gate = nn.Sequential(nn.Linear(dim, self.hidden), nn.ReLU(), output_layer)
        return nn.ModuleDict({"gate": gate, "readout": Readout(dim, classes, self.dropout)})

    def compute_gate_weights(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the modalities' weights, `(batch, height, width, modalities)`, which sum to 1 at each position."""
        return (net.gate(torch.cat(list(inputs), 3)) * self.gated).float().softmax(3)

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        gate_weights = (len(inputs) * self.compute_gate_weights(net, inputs)).split(1, 3)
        # The classifier is linear, so weighting its inputs is equivalent to weighting its scores.
        return net.readout(
            torch.cat([pool_globally(weight * maps) for weight, maps in zip(gate_weights, inputs, strict=True)], 1)
        )

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return {"Share of the last modality": self.compute_gate_weights(net, inputs)[..., -1]}


@dataclass(eq=False, repr=False)
class ModalAttention(Head):
    """MAPNet (Li et al., 2019): `AttentivePooling` over each modality's regions, and then over the modalities.

    The inputs are each modality's feature map, followed by `RegionBoxes`. The pooled vector is classified with the
    global features.

    Parameters
    ----------
    width : int, default=256
        Dimension of a region's embedding.
    within : bool, default=True
        Whether regions are pooled by attention instead of averaged.
    across : bool, default=True
        Whether modalities are pooled by attention instead of averaged.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    """

    width: int = 256
    within: bool = True
    across: bool = True
    dropout: float = 0.6

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width")
        dims = [get_channel_count(self, shape) for shape in shapes[:-1]]
        return nn.ModuleDict(
            {
                "embed": nn.ModuleList(nn.Linear(dim, self.width) for dim in dims),
                "within": nn.ModuleList(AttentivePooling(self.width) for _ in dims),
                "across": AttentivePooling(self.width),
                "readout": Readout(sum(dims) + self.width, classes, self.dropout),
            }
        )

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        def pool_items(
            layer: AttentivePooling, items: torch.Tensor, use_attention: bool, mask: Any = None
        ) -> torch.Tensor:
            return (layer.compute_weights(items * use_attention, mask)[..., None] * items).sum(1)

        maps, regions = inputs[:-1], Regions.from_tensor(inputs[-1])
        modality_features = [
            pool_items(layer, embed(roi_pool(feature_maps, regions.boxes)).relu(), self.within, regions.mask)
            for layer, embed, feature_maps in zip(net.within, net.embed, maps, strict=True)
        ]
        return net.readout(
            torch.cat(
                [*map(pool_globally, maps), pool_items(net.across, torch.stack(modality_features, 1), self.across)], 1
            )
        )
