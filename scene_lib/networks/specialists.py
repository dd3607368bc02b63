"""A binary tree of specialists, each trained on one cluster of its parent's features (Kim and Frahm, 2018).

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `rounds` yields the modules to train
in each stage. A specialist is the classifier at one node; the generalist, at the root, is trained on all images without
membership weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, resample_grid
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.devices import CPU


def compute_memberships(points: torch.Tensor, centres: torch.Tensor, sharpness: float) -> torch.Tensor:
    """Compute soft assignments to two centres, proportional to `exp(-sharpness ‖x - μ_k‖² / ‖μ_1 - μ_2‖²)`.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        The vectors `x`.
    centres : Tensor of shape (2, dim)
        The centres `μ`.
    sharpness : float
        Inverse temperature.

    Returns
    -------
    Tensor of shape (points, 2)
        Memberships, whose rows sum to one.
    """
    distances = (points[:, None] - centres).square().sum(2)
    return (-sharpness * distances / centres.diff(dim=0).square().sum().clamp_min(1e-12)).softmax(1)


def fit_soft_two_means(
    points: torch.Tensor, weights: torch.Tensor, sharpness: float, iteration_count: int = 20
) -> torch.Tensor:
    """Fit soft k-means with two centres, initialised at ± one standard deviation along the first principal axis.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        The vectors to cluster.
    weights : Tensor of shape (points,)
        Non-negative sample weights.
    sharpness : float
        Inverse temperature of the memberships.
    iteration_count : int, default=20
        Number of iterations.

    Returns
    -------
    Tensor of shape (2, dim)
        The centres.
    """
    weights = weights[:, None] / weights.sum().clamp_min(1e-12)
    mean = (weights * points).sum(0)
    axes, variances = compute_principal_axes((points - mean) * (len(points) * weights).sqrt(), 1)
    centres = mean + torch.cat([axes.T, -axes.T]) * variances.sqrt()
    for _ in range(iteration_count):
        responsibilities = weights * compute_memberships(points, centres, sharpness)
        centres = responsibilities.T @ points / responsibilities.sum(0)[:, None].clamp_min(1e-12)
    return centres


class _Specialist(nn.Module):
    """A pointwise layer, pooling to `grid` × `grid`, and a classifier. With `grid=1`, it is orderless."""

    centres: torch.Tensor

    def __init__(self, dim: int, width: int, grid: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.grid, self.hidden, self.readout = grid, nn.Linear(dim, width), Readout(grid**2 * width, classes, dropout)
        self.register_buffer("centres", torch.zeros(2, grid**2 * width, device=CPU))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Compute the feature, scaled so that equal classifier weights at all positions give average pooling."""
        return resample_grid(self.hidden(maps).relu(), self.grid).flatten(1) / self.grid**2

    @torch.no_grad()
    def initialise_from_parent(self, parent: "_Specialist") -> None:
        """Copy the parent's pointwise layer, and its classifier resampled to this node's grid."""
        self.hidden.load_state_dict(parent.hidden.state_dict())
        self.readout.weight.copy_(
            resample_grid(parent.readout.weight.unflatten(1, (parent.grid, parent.grid, -1)), self.grid).flatten(1)
        )
        self.readout.bias.copy_(parent.readout.bias)


@dataclass(eq=False, repr=False)
class SpecialistTree(Head):
    """A binary tree with a generalist at the root, whose levels alternate between orderless and grid pooling.

    The levels are trained in order. A node clusters its features in two, and each child is trained on all images,
    weighted by their membership of its cluster. At prediction, an image descends while its membership of a child
    exceeds `confidence`, and the node where it stops classifies it.

    Parameters
    ----------
    depth : int, default=2
        Number of levels below the root.
    width : int, default=256
        Number of channels of each node's pointwise layer.
    grid : int, default=3
        Pooling grid size of the odd levels.
    sharpness : float, default=3.0
        Inverse temperature of the memberships.
    confidence : float, default=0.7
        Membership above which an image is routed to a child.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    depth: int = 2
    width: int = 256
    grid: int = 3
    sharpness: float = 3.0
    confidence: float = 0.7
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "depth", "width", "grid")
        validate_positive(self, "sharpness", "confidence")
        dim, grids = (
            get_channel_count(self, shapes[0]),
            [self.grid if level % 2 else 1 for level in range(self.depth + 1)],
        )
        levels = [
            nn.ModuleList(_Specialist(dim, self.width, grid, classes, self.dropout) for _ in range(2**level))
            for level, grid in enumerate(grids)
        ]
        net: Any = nn.ModuleDict({"levels": nn.ModuleList(levels)})
        net.active_level = self.depth
        return net

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        for level, nodes in enumerate(net.levels):
            if level:
                self._split_level(net, level - 1, batches)
            net.active_level = level
            yield nodes

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        nodes, memberships = (
            net.levels[net.active_level],
            self.compute_level_memberships(net, inputs[0], net.active_level),
        )
        losses = [
            targets.compute_loss(node.readout(node(inputs[0])), membership)
            for node, membership in zip(nodes, memberships, strict=True)
        ]
        return torch.stack(losses).sum()

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return self.route_images(net, inputs[0])[0]

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        """Return the active level's features, summed over the grid and averaged over the nodes by membership."""
        node_features = torch.stack(
            [node(inputs[0]).unflatten(1, (-1, self.width)).sum(1) for node in net.levels[net.active_level]]
        )
        return [(self.compute_level_memberships(net, inputs[0], net.active_level)[..., None] * node_features).sum(0)]

    def get_classifiers(self, net: Any) -> list[nn.Linear]:
        return [node.readout for node in net.levels[net.active_level]]

    def get_feature_dimension(self, net: Any) -> int:
        return self.grid**2 * self.width

    def route_images(self, net: Any, maps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the scores `(batch, classes)` and the indices `(batch,)` of the nodes that computed them.

        The root is 0, and the children of node `n` are `2n + 1` and `2n + 2`.
        """
        nodes = [node for level in net.levels[: net.active_level + 1] for node in level]
        node_indices = torch.zeros(len(maps), dtype=torch.long, device=maps.device)
        scores = []
        for node_index, node in enumerate(nodes):
            feature = node(maps)
            scores.append(node.readout(feature))
            if 2 * node_index + 1 < len(nodes):
                max_membership, child = self._compute_child_memberships(node, feature).max(1)
                node_indices = (2 * node_index + 1 + child).where(
                    (node_indices == node_index) & (max_membership > self.confidence), node_indices
                )
        return torch.stack(scores, 1).take_along_dim(node_indices[:, None, None], 1)[:, 0], node_indices

    @torch.no_grad()
    def compute_level_memberships(self, net: Any, maps: torch.Tensor, level: int) -> torch.Tensor:
        """Compute the memberships `(nodes, batch)` of a level's nodes, as products along the paths from the root."""
        memberships = maps.new_ones(1, len(maps))
        for nodes in net.levels[:level]:
            pairs = zip(nodes, memberships, strict=True)
            memberships = torch.cat(
                [membership * self._compute_child_memberships(node, node(maps)).T for node, membership in pairs]
            )
        return memberships

    def _compute_child_memberships(self, node: _Specialist, feature: torch.Tensor) -> torch.Tensor:
        return compute_memberships(normalize(feature.float(), dim=1), node.centres, self.sharpness)

    @torch.no_grad()
    def _split_level(self, net: Any, level: int, batches: Callable[[], Iterator[Inputs]]) -> None:
        """Cluster the features of each node of `level`, and initialise its children from it."""
        memberships = torch.cat([self.compute_level_memberships(net, maps, level) for maps, *_ in batches()], 1)
        for node_index, (node, membership) in enumerate(zip(net.levels[level], memberships, strict=True)):
            features = torch.cat([normalize(node(maps), dim=1) for maps, *_ in batches()])
            node.centres.copy_(fit_soft_two_means(features, membership, self.sharpness))
            for child in net.levels[level + 1][2 * node_index : 2 * node_index + 2]:
                child.initialise_from_parent(node)
