"""Heads that select key positions of each modality's feature map, and classify them with the global features.

A modality is colour or depth. A cell is a feature-map position, and the key positions are those with the highest
attention. A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the
other methods receive as `net`. A `Readout` is a linear layer with dropout on its input.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from scene_lib.networks.graphs import GraphConvolution
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, pool_globally
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.rgbd.embeddings import build_zero_linear
from scene_lib.rgbd.losses import (
    compute_alignment_loss,
    compute_cross_triplet_loss,
    compute_orthogonality_loss,
    sum_over_modality_pairs,
)


class KeyFeatures(NamedTuple):
    """One modality's key features.

    Parameters
    ----------
    attention : Tensor of shape (batch, height, width)
        The spatial attention map.
    key_features : Tensor of shape (batch, keys, width)
        The embeddings at the key positions, weighted by their attention.
    global_feature : Tensor of shape (batch, channels)
        The adapted global average.
    """

    attention: torch.Tensor
    key_features: torch.Tensor
    global_feature: torch.Tensor


class _Branch(nn.Module):
    """One modality's layers: attention (`score`), key embedding (`embed`) and a global residual adapter (`adapt`)."""

    def __init__(self, dim: int, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.score, self.embed, self.adapt = nn.Linear(dim, 1), nn.Linear(dim, width), build_zero_linear(dim, dim)
        self.readout = Readout(dim, classes, dropout)

    def forward(self, maps: torch.Tensor, count: int) -> KeyFeatures:
        attention, mean = self.score(maps)[..., 0].float().sigmoid(), pool_globally(maps)
        top_positions = attention.flatten(1).topk(min(count, attention[0].numel()))
        embeddings = self.embed(maps.flatten(1, 2).take_along_dim(top_positions.indices[..., None], 1)).relu()
        # The residual is scaled down, or one update of the square matrix would dominate the input feature.
        return KeyFeatures(attention, top_positions.values[..., None] * embeddings, mean + 0.1 * self.adapt(mean))


@dataclass(eq=False, repr=False)
class KeyCells(Head):
    """Selects key positions by spatial attention, and classifies their mean with the global features.

    Each global feature also has an auxiliary classifier. The four losses between the modalities are those of Xiong
    et al. (2019 and 2020).

    Parameters
    ----------
    keys : int, default=12
        Number of key positions for each modality.
    width : int, default=128
        Dimension of a key position's embedding.
    similarity : float, default=0.0
        Weight of the alignment loss between the attention maps.
    triplet : float, default=0.0
        Weight of the cross-modal triplet loss on the key features.
    consistent : float, default=0.0
        Weight of the alignment loss between the key features.
    distinct : float, default=0.0
        Weight of the orthogonality loss between the global features.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    """

    keys: int = 12
    width: int = 128
    similarity: float = 0.0
    triplet: float = 0.0
    consistent: float = 0.0
    distinct: float = 0.0
    dropout: float = 0.6

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "keys", "width")
        validate_positive(self, "similarity", "triplet", "consistent", "distinct", allow_zero=True)
        dims = [get_channel_count(self, shape) for shape in shapes]
        branches = nn.ModuleList(_Branch(dim, self.width, classes, self.dropout) for dim in dims)
        readout = Readout(sum(dims) + len(dims) * self.width, classes, self.dropout)
        return nn.ModuleDict({"branches": branches, "readout": readout})

    def select_keys(self, net: Any, inputs: Inputs) -> list[KeyFeatures]:
        return [branch(maps, self.keys) for branch, maps in zip(net.branches, inputs, strict=True)]

    def pool_keys(self, net: Any, keys: list[KeyFeatures]) -> list[torch.Tensor]:
        """Pool each modality's key features into one vector, `(batch, width)`."""
        return [modality.key_features.mean(1) for modality in keys]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        keys = self.select_keys(net, inputs)
        return net.readout(torch.cat([*(modality.global_feature for modality in keys), *self.pool_keys(net, keys)], 1))

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return {
            f"Modality {index}": modality.attention for index, modality in enumerate(self.select_keys(net, inputs), 1)
        }

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        keys = self.select_keys(net, inputs)
        global_features, local_features = [modality.global_feature for modality in keys], self.pool_keys(net, keys)
        maps = [modality.attention.flatten(1) - modality.attention.mean((1, 2))[:, None] for modality in keys]
        total = targets.compute_loss(net.readout(torch.cat(global_features + local_features, 1)))
        for branch, global_feature in zip(net.branches, global_features, strict=True):
            total = total + targets.compute_loss(branch.readout(global_feature))
        total = (
            total
            + self.similarity * sum_over_modality_pairs(compute_alignment_loss, maps)
            + self.distinct * sum_over_modality_pairs(compute_orthogonality_loss, global_features)
        )
        total = total + self.triplet * sum_over_modality_pairs(
            compute_cross_triplet_loss, local_features, targets.labels
        )
        return total + self.consistent * sum_over_modality_pairs(compute_alignment_loss, local_features)


@dataclass(eq=False, repr=False)
class KeyGraphs(KeyCells):
    """`KeyCells` with two graph convolutions on the key features (Yuan et al., 2019).

    The edge weights are the softmax of the nodes' scaled dot products.

    Parameters
    ----------
    keys : int, default=12
        Number of key positions for each modality.
    width : int, default=128
        Dimension of a key position's embedding.
    similarity : float, default=0.0
        Weight of the alignment loss between the attention maps.
    triplet : float, default=0.0
        Weight of the cross-modal triplet loss on the key features.
    consistent : float, default=0.0
        Weight of the alignment loss between the key features.
    distinct : float, default=0.0
        Weight of the orthogonality loss between the global features.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    within : bool, default=True
        Whether the first convolution connects the nodes of one modality.
    across : bool, default=True
        Whether the second convolution connects each node to those of the other modality.
    """

    within: bool = True
    across: bool = True

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        net = super().layers(shapes, classes)
        # "own" convolves within a modality, and "cross" between the modalities.
        net["own"] = nn.ModuleList(GraphConvolution(self.width, self.width) for _ in shapes)
        net["cross"] = nn.ModuleList(GraphConvolution(self.width, self.width) for _ in shapes)
        return net

    def pool_keys(self, net: Any, keys: list[KeyFeatures]) -> list[torch.Tensor]:
        def compute_adjacency(nodes: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
            return (nodes @ others.mT / self.width**0.5).softmax(2)

        pairs = zip(net.own, (modality.key_features for modality in keys), strict=True)
        nodes = [
            layer(features, compute_adjacency(features, features) if self.within else None) for layer, features in pairs
        ]
        is_cross_modal = self.across and len(nodes) > 1
        triples = zip(net.cross, nodes, reversed(nodes), strict=True)
        return [
            layer(own_nodes, compute_adjacency(own_nodes, other_nodes) if is_cross_modal else None, other_nodes).mean(1)
            for layer, own_nodes, other_nodes in triples
        ]
