"""Heads that run LSTMs over a feature map, so that the state at a position depends on the preceding positions.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. A sweep is one LSTM's pass over the
grid from one corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad

from scene_lib.networks.head import Head, Inputs, Readout, Shapes, get_channel_count, pool_globally, resample_grid
from scene_lib.parts import validate_counts

# The axes to flip, in a map (batch, height, width, channels), for a sweep to start at each corner.
CORNER_FLIP_AXES = ((), (1,), (2,), (1, 2))


@dataclass(eq=False, repr=False)
class FourSequences(Head):
    """Four LSTMs over a feature map, in row-major and column-major order and in both directions (Sun et al., 2019).

    The outputs of each LSTM are averaged over its sequence, and the four means are concatenated and classified.

    Parameters
    ----------
    hidden : int, default=128
        Hidden size of each LSTM.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    hidden: int = 128
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "hidden")
        rows, columns = (
            nn.LSTM(get_channel_count(self, shapes[0]), self.hidden, batch_first=True, bidirectional=True)
            for _ in range(2)
        )
        readout = Readout(4 * self.hidden, classes, self.dropout)
        return nn.ModuleDict({"rows": rows, "columns": columns, "readout": readout})

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        by_rows, by_columns = net.rows(inputs[0].flatten(1, 2)), net.columns(inputs[0].transpose(1, 2).flatten(1, 2))
        return net.readout(torch.cat([by_rows[0].mean(1), by_columns[0].mean(1)], 1))


def run_lstm_2d(pre_activations: torch.Tensor, recurrent_weights: torch.Tensor) -> torch.Tensor:
    """Run two-dimensional LSTMs over square grids, from the top left corner.

    With gates `i, f, o, g`, the cell state is `c = σ(f) (c_above + c_left) + σ(i) tanh g`, and the hidden state is
    `h = σ(o) tanh c`. An anti-diagonal depends only on the previous one, so its positions are computed together.

    Parameters
    ----------
    pre_activations : Tensor of shape (sweeps, batch, size, size, 4 * hidden)
        The input's contribution to the gates.
    recurrent_weights : Tensor of shape (sweeps, 2 * hidden, 4 * hidden)
        Maps the hidden states above and to the left to their contribution.

    Returns
    -------
    Tensor of shape (sweeps, batch, size, size, hidden)
        The hidden states.
    """
    sweep_count, batch_size, size, _, _ = pre_activations.shape
    hidden_size = recurrent_weights.shape[1] // 2
    diagonals = [range(max(0, diagonal - size + 1), min(size, diagonal + 1)) for diagonal in range(2 * size - 1)]
    order = [row * size + diagonal - row for diagonal, rows in enumerate(diagonals) for row in rows]
    chunks = pre_activations.flatten(2, 3)[:, :, order].split([len(rows) for rows in diagonals], 2)
    # The previous diagonal's states by row, after one row of zero padding for positions outside the grid.
    hidden_state = cell_state = pre_activations.new_zeros(sweep_count, batch_size, size + 1, hidden_size)
    hidden_states = []
    for rows, chunk in zip(diagonals, chunks, strict=True):
        above, left = slice(rows.start, rows.stop), slice(rows.start + 1, rows.stop + 1)
        neighbours = torch.cat([hidden_state[:, :, above], hidden_state[:, :, left]], 3)
        gates = chunk + (neighbours.flatten(1, 2) @ recurrent_weights).view_as(chunk)
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, 3)
        new_cell_state = (
            forget_gate.sigmoid() * (cell_state[:, :, above] + cell_state[:, :, left])
            + input_gate.sigmoid() * candidate.tanh()
        )
        hidden_states.append(output_gate.sigmoid() * new_cell_state.tanh())
        hidden_state, cell_state = (
            pad(state, (0, 0, rows.start + 1, size - rows.stop)) for state in (hidden_states[-1], new_cell_state)
        )
    return torch.cat(hidden_states, 2)[:, :, sorted(range(size**2), key=order.__getitem__)].unflatten(2, (size, size))


class _ScaleLSTM(nn.Module):
    """Two-dimensional LSTMs from the four corners of one grid, with inputs from the coarser scales.

    `own` projects this scale's input to the gates, and `across` projects the states of each coarser scale.
    """

    def __init__(self, hidden: int, coarser_scale_count: int) -> None:
        super().__init__()
        self.own = nn.Linear(hidden, 16 * hidden)
        self.across = nn.ModuleList(nn.Linear(hidden, 4 * hidden, bias=False) for _ in range(coarser_scale_count))
        self.recurrent = nn.Parameter(torch.randn(4, 2 * hidden, 4 * hidden, device="cpu") / (6 * hidden) ** 0.5)

    def forward(self, maps: torch.Tensor, coarser_states: Sequence[torch.Tensor]) -> torch.Tensor:
        context = sum(
            resample_grid(projection(state), maps.shape[1])
            for projection, state in zip(self.across, coarser_states, strict=True)
        )
        projected = self.own(maps).chunk(4, 3)
        pre_activations = torch.stack(
            [(gates + context).flip(axes) for gates, axes in zip(projected, CORNER_FLIP_AXES, strict=True)]
        )
        states = run_lstm_2d(pre_activations, self.recurrent)
        return torch.stack([state.flip(axes) for state, axes in zip(states, CORNER_FLIP_AXES, strict=True)]).sum(0)


@dataclass(eq=False, repr=False)
class HierarchicalLSTM(Head):
    """Two-dimensional LSTMs over the feature map pooled to several grids, coarse to fine (Zuo et al., 2016).

    The gates at a position also receive the states that cover it at every coarser scale, including the whole image. The
    sweeps from the four corners are summed. The classifier receives the mean state of each scale, and the map's mean,
    which is the 1 × 1 scale.

    Parameters
    ----------
    grids : Sequence[int], default=(2, 3, 6)
        Grid size of each scale, from coarse to fine.
    hidden : int, default=96
        Hidden size of the LSTMs.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    grids: Sequence[int] = (2, 3, 6)
    hidden: int = 96
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "grids", allow_sequence=True)
        validate_counts(self, "hidden")
        dim, scale_count = get_channel_count(self, shapes[0]), len(self.grids)
        return nn.ModuleDict(
            {
                "reduce": nn.Linear(dim, self.hidden),
                "scales": nn.ModuleList(_ScaleLSTM(self.hidden, index + 1) for index in range(scale_count)),
                "readout": Readout(dim + scale_count * self.hidden, classes, self.dropout),
            }
        )

    def compute_states(self, net: Any, maps: torch.Tensor) -> list[torch.Tensor]:
        """Compute the hidden states `(batch, grid, grid, hidden)` of each scale in `grids`."""
        reduced = net.reduce(maps)
        states = [resample_grid(reduced, 1)]
        for grid_size, scale in zip(self.grids, net.scales, strict=True):
            states.append(scale(resample_grid(reduced, grid_size), states))
        return states[1:]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(
            torch.cat([pool_globally(maps) for maps in (inputs[0], *self.compute_states(net, inputs[0]))], 1)
        )
