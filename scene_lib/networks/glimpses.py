"""Layer-spatial attention (Joseph et al., 2019): at each step, a recurrent network attends to a layer and a region.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import one_hot

from scene_lib.networks.attention import ChannelsLastConv2d, compute_masked_softmax
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, get_channel_count, pool_globally, resample_grid
from scene_lib.parts import validate_counts
from scene_lib.runtime.devices import CPU


def select_one_hot(logits: torch.Tensor, training: bool) -> torch.Tensor:
    """Select one entry per row, with the straight-through gradient of the Gumbel-softmax.

    Parameters
    ----------
    logits : Tensor of shape (batch, choices)
        Unnormalised log-probabilities.
    training : bool
        Whether to sample from the softmax instead of taking the maximum.

    Returns
    -------
    Tensor of shape (batch, choices)
        One-hot rows.
    """
    if training:
        logits = logits - (-torch.rand(logits.shape, device=CPU).clamp_min(1e-10).log()).log().to(logits.device)
    probabilities = logits.float().softmax(1)
    return one_hot(probabilities.argmax(1), probabilities.shape[1]) + (probabilities - probabilities.detach())


class Glimpse(NamedTuple):
    """The result of one attention step.

    Attributes
    ----------
    layer : Tensor of shape (batch, layers)
        The selected layer, one-hot.
    weights : Tensor of shape (batch, size, size)
        The spatial attention weights.
    vector : Tensor of shape (batch, width + hidden)
        The feature that is classified.
    """

    layer: torch.Tensor
    weights: torch.Tensor
    vector: torch.Tensor


@dataclass(eq=False, repr=False)
class LayerSpatialAttention(Head):
    """A convolutional LSTM that attends to one of its inputs, which are backbone layers, at each step.

    The inputs are projected to a common width and resampled to the grid of the last, which initialises the hidden
    state. The state selects one layer by hard attention. The state and that layer give a softmax over positions, and
    the weighted map is the LSTM's next input. The classifier receives the map's sum and the state's mean, and the
    scores are averaged over the steps.

    Parameters
    ----------
    steps : int, default=3
        Number of attention steps.
    width : int, default=256
        Number of channels that each input is projected to.
    hidden : int, default=32
        Number of channels of the LSTM's state.
    layer_attention : bool, default=True
        Whether the layer is selected. If false, the last input is always used.
    spatial_attention : bool, default=True
        Whether positions are weighted. If false, the weights are uniform.
    dropout : float, default=0.3
        Probability of dropping each of the classifier's input channels in training.
    """

    steps: int = 3
    width: int = 256
    hidden: int = 32
    layer_attention: bool = True
    spatial_attention: bool = True
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "steps", "width", "hidden")
        width, hidden = self.width, self.hidden
        # These keys are stored in saved models. "start" initialises the state, "choose" scores the layers, "place"
        # scores the positions, and "drive" and "recur" are the input-to-gate and state-to-gate projections.
        return nn.ModuleDict(
            {
                "embed": nn.ModuleList(nn.Linear(get_channel_count(self, shape), width) for shape in shapes),
                "start": nn.Linear(width, hidden),
                "choose": nn.Linear(hidden, len(shapes)),
                "key": nn.Linear(width, hidden),
                "place": ChannelsLastConv2d(hidden, 1),
                "drive": nn.Linear(width, 4 * hidden),
                "recur": ChannelsLastConv2d(hidden, 4 * hidden, groups=math.gcd(2, hidden)),
                "readout": Readout(width + hidden, classes, self.dropout),
            }
        )

    def iterate_glimpses(self, net: Any, inputs: Inputs) -> Iterator[Glimpse]:
        """Run the LSTM, and yield the result of each step."""
        grid_size = inputs[-1].shape[1]
        pairs = zip(net.embed, inputs, strict=True)
        embedded = torch.stack(
            [embed(maps if maps.shape[1] == grid_size else resample_grid(maps, grid_size)) for embed, maps in pairs], 1
        )
        hidden_state = net.start(embedded[:, -1]).tanh()
        cell_state = torch.zeros_like(hidden_state)
        for _ in range(self.steps):
            layer = select_one_hot(net.choose(pool_globally(hidden_state)), net.training)
            if not self.layer_attention:
                layer = torch.eye(len(inputs), device=layer.device)[-1].expand_as(layer)
            selected = (layer[:, None] @ embedded.flatten(2)).view_as(embedded[:, 0])
            scores = net.place((net.key(selected) + hidden_state).tanh()) * self.spatial_attention
            weights = compute_masked_softmax(scores.flatten(1)).view_as(scores)
            attended = (grid_size**2 * weights).to(selected.dtype) * selected
            pre_activations = net.drive(attended) + net.recur(hidden_state)
            input_gate, forget_gate, output_gate, candidate = pre_activations.chunk(4, 3)
            cell_state = forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * candidate.tanh()
            hidden_state = output_gate.sigmoid() * cell_state.tanh()
            yield Glimpse(layer, weights[..., 0], torch.cat([pool_globally(attended), pool_globally(hidden_state)], 1))

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(torch.stack([glimpse.vector for glimpse in self.iterate_glimpses(net, inputs)]).mean(0))

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return {f"Step {step}": glimpse.weights for step, glimpse in enumerate(self.iterate_glimpses(net, inputs), 1)}
