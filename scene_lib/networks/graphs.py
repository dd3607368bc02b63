"""Graphs over an image's regions, and convolution on them (Kipf and Welling, 2017).

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `RegionBoxes` supplies each image's
bounding boxes, packed in one tensor. `Regions` contains each image's boxes, scores and labels, with a mask that is
false for padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from scene_lib.networks.attention import compute_masked_softmax
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, get_channel_count
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions, compute_pairwise_iou
from scene_lib.regions.pooling import roi_pool
from scene_lib.runtime.errors import InputError


def compute_relative_geometry(regions: Regions) -> torch.Tensor:
    """Compute the geometry of every pair of boxes.

    Parameters
    ----------
    regions : Regions
        The padded regions of a batch.

    Returns
    -------
    Tensor of shape (images, regions, regions, 6)
        At `[i, j]`: the offset of box `j` from box `i` (2 values), their log size ratios (2), their distance and their
        overlap. Offsets and distance are multiplied by 4.
    """
    offsets = regions.centres[:, None] - regions.centres[:, :, None]
    log_sizes = regions.sizes.clamp_min(1e-2).log()
    scalars = torch.stack([4 * offsets.norm(dim=3), compute_pairwise_iou(regions.boxes)], 3)
    return torch.cat([4 * offsets, log_sizes[:, None] - log_sizes[:, :, None], scalars], 3)


class SpatialGraph(nn.Module):
    """A row-normalised adjacency matrix `(batch, nodes, nodes)`, from an MLP on the relative geometry of the boxes.

    Parameters
    ----------
    dim : int
        Unused; both graph classes have the same signature.
    hidden : int, default=32
        Number of hidden units.
    """

    def __init__(self, dim: int, hidden: int = 32) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(6, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, nodes: torch.Tensor, regions: Regions) -> torch.Tensor:
        return compute_masked_softmax(self.score(compute_relative_geometry(regions))[..., 0], regions.mask[:, None])


class SimilarityGraph(nn.Module):
    """An adjacency matrix `(batch, nodes, nodes)`: the softmax of scaled dot products between node embeddings.

    Parameters
    ----------
    dim : int
        Number of input channels.
    hidden : int, default=64
        Length of the learned embeddings.
    """

    def __init__(self, dim: int, hidden: int = 64) -> None:
        super().__init__()
        self.embed = nn.Linear(dim, hidden)

    def forward(self, nodes: torch.Tensor, regions: Regions) -> torch.Tensor:
        embedded = self.embed(nodes)
        return compute_masked_softmax(embedded @ embedded.mT / embedded.shape[2] ** 0.5, regions.mask[:, None])


class GraphConvolution(nn.Module):
    """`ReLU(X W₀ + A X W₁)`, for node features `X` and an adjacency matrix `A`. `own` is `W₀`, and `others` is `W₁`.

    Parameters
    ----------
    dim : int
        Number of input channels.
    width : int
        Number of output channels.
    """

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.own, self.others = nn.Linear(dim, width), nn.Linear(dim, width, bias=False)

    def forward(
        self, nodes: torch.Tensor, adjacency: torch.Tensor | None, neighbours: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Update the node features.

        Parameters
        ----------
        nodes : Tensor of shape (batch, nodes, dim)
            Node features.
        adjacency : Tensor | None
            Edge weights `(batch, nodes, neighbours)`. With None, the layer is `ReLU(X W₀)`.
        neighbours : Tensor | None, default=None
            Features `(batch, neighbours, dim)` that the edges aggregate. By default, `nodes`.

        Returns
        -------
        Tensor of shape (batch, nodes, width)
            The updated features.
        """
        if adjacency is None:
            return self.own(nodes).relu()
        return (self.own(nodes) + adjacency @ self.others(nodes if neighbours is None else neighbours)).relu()


GRAPH_TYPES = {"spatial": SpatialGraph, "similarity": SimilarityGraph}


@dataclass(eq=False, repr=False)
class LayoutGraphs(Head):
    """Graph convolutions on a spatial graph and a similarity graph of an image's regions (Chen et al., 2020).

    The inputs are a feature map and its `RegionBoxes`; the whole image is also a node. The outputs of the two
    convolutions are summed, averaged over the nodes, concatenated with the whole image's feature and classified.

    Parameters
    ----------
    graphs : Sequence[str], default=("spatial", "similarity")
        The graphs to use, of "spatial" and "similarity". An omitted graph has no edges.
    width : int, default=256
        Number of output channels of each convolution.
    dropout : float, default=0.3
        Probability of dropping each of the classifier's input channels in training.
    """

    graphs: Sequence[str] = ("spatial", "similarity")
    width: int = 256
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width")
        if unknown := [name for name in self.graphs if name not in GRAPH_TYPES]:
            raise InputError(f"Unknown graph {unknown[0]!r} in graphs. Choose from {', '.join(GRAPH_TYPES)}.")
        dim = get_channel_count(self, shapes[0])
        return nn.ModuleDict(
            {
                "convolutions": nn.ModuleDict({name: GraphConvolution(dim, self.width) for name in GRAPH_TYPES}),
                "graphs": nn.ModuleDict({name: graph(dim) for name, graph in GRAPH_TYPES.items()}),
                "readout": Readout(dim + self.width, classes, self.dropout),
            }
        )

    def build_graphs(self, net: Any, inputs: Inputs) -> tuple[Regions, torch.Tensor, dict[str, torch.Tensor]]:
        """Return the regions, their features `(batch, nodes, channels)`, and each graph's adjacency matrix."""
        regions = Regions.from_tensor(inputs[1]).prepend_whole_image()
        nodes = roi_pool(inputs[0], regions.boxes)
        return regions, nodes, {name: net.graphs[name](nodes, regions) for name in self.graphs}

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        regions, nodes, adjacencies = self.build_graphs(net, inputs)
        updated = torch.stack([layer(nodes, adjacencies.get(name)) for name, layer in net.convolutions.items()]).sum(0)
        mean = (normalize(regions.mask.float(), 1, dim=1)[..., None] * updated).sum(1)
        return net.readout(torch.cat([nodes[:, 0], mean], 1))
