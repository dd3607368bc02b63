"""Sequence models over a varying number of regions.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `RegionBoxes` supplies each image's
bounding boxes, packed in one tensor. `Regions` contains each image's boxes, scores and labels, with a mask that is
false for padding.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.networks.attention import AttentivePooling
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions
from scene_lib.regions.pooling import roi_pool

# A box that covers this fraction of the image would duplicate the first step, which is the whole image.
MAX_AREA_FRACTION = 0.95


class MaskedBiLSTM(nn.Module):
    """A bidirectional LSTM from right-padded sequences `(batch, items, dim)` to states `(batch, items, 2 * hidden)`.

    No state depends on the padding: the backward LSTM, `back`, reads each sequence reversed within its own length.
    Packed sequences are equivalent, but need the lengths on the CPU, cannot be empty, and do not use the fused CPU
    kernel. `onward` is the forward LSTM.

    Parameters
    ----------
    dim : int
        Number of input channels.
    hidden : int
        Hidden size of each direction.
    """

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.onward, self.back = (nn.LSTM(dim, hidden, batch_first=True) for _ in range(2))

    def forward(self, items: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        items, positions = items.where(mask[..., None], 0), torch.arange(mask.shape[1], device=mask.device)
        reversed_indices = (mask.sum(1, keepdim=True) - 1 - positions).where(mask, positions)[..., None]
        backward_states = self.back(items.take_along_dim(reversed_indices, 1))[0].take_along_dim(reversed_indices, 1)
        return torch.cat([self.onward(items)[0], backward_states], 2) * mask[..., None]


@dataclass(eq=False, repr=False)
class RegionSequence(Head):
    """A many-to-many BiLSTM over the whole image and then its regions, left to right (Laranjeira et al., 2019).

    The inputs are a feature map and its `RegionBoxes`. Every step predicts the class from its state and its region's
    feature, with its own loss, and the predictions are combined by a weighted vote.

    Parameters
    ----------
    hidden : int, default=128
        Hidden size of each direction.
    context : bool, default=True
        Whether the regions form one sequence. If false, each region is a sequence of length one.
    weighted : bool, default=True
        Whether the vote's weights are learned. If false, they are uniform.
    dropout : float, default=0.3
        Probability of dropping each of the classifier's input channels in training.
    """

    hidden: int = 128
    context: bool = True
    weighted: bool = True
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "hidden")
        dim = get_channel_count(self, shapes[0])
        width = dim + 2 * self.hidden
        lstm, readout = MaskedBiLSTM(dim, self.hidden), Readout(width, classes, self.dropout)
        return nn.ModuleDict({"lstm": lstm, "readout": readout, "vote": AttentivePooling(width)})

    def compute_steps(self, net: Any, inputs: Inputs) -> tuple[Regions, torch.Tensor, torch.Tensor]:
        """Return the ordered regions, their features `(batch, steps, dim)` and their vote weights `(batch, steps)`."""
        regions = Regions.from_tensor(inputs[1])
        regions = regions._replace(mask=regions.mask & (regions.sizes.prod(2) < MAX_AREA_FRACTION))
        regions = regions.gather_regions(
            regions.centres[..., 0].where(regions.mask, 2).argsort(dim=1, stable=True)
        ).prepend_whole_image()
        items, mask = roi_pool(inputs[0], regions.boxes), regions.mask
        if self.context:
            states = net.lstm(items, mask)
        else:
            states = net.lstm(items.flatten(0, 1)[:, None], mask.view(-1, 1)).view(*mask.shape, -1)
        vectors = torch.cat([items, states], 2)
        return regions, vectors, net.vote.compute_weights(vectors * self.weighted, mask)

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        _, vectors, weights = self.compute_steps(net, inputs)
        return [(weights[..., None] * vectors).sum(1)]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        _, vectors, weights = self.compute_steps(net, inputs)
        return _average_probabilities(net.readout(vectors), weights)

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        regions, vectors, weights = self.compute_steps(net, inputs)
        scores, step_weights = net.readout(vectors), regions.mask / regions.mask.float().mean(1, keepdim=True)
        step_count = step_weights.shape[1]
        step_targets = Targets(
            targets.labels.repeat_interleave(step_count), targets.weights.repeat_interleave(step_count)
        )
        return step_targets.compute_loss(scores.flatten(0, 1), step_weights.flatten()) + targets.compute_loss(
            _average_probabilities(scores, weights)
        )


def _average_probabilities(scores: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return the logarithm of the weighted mean of the steps' probabilities."""
    return (weights[..., None] * scores.float().softmax(2)).sum(1).clamp_min(1e-30).log()
