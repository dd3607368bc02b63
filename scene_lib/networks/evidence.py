"""WELDON (Durand et al., 2016): a class's score is pooled from its highest- and lowest-scoring regions.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `cell_scores` returns the logits at
every feature-map position.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.networks.head import Head, Inputs, Readout, Shapes, get_channel_count
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError


def pool_extremes(scores: torch.Tensor, top: int, bottom: int) -> torch.Tensor:
    """Average the mean of the highest region scores with the mean of the lowest, for each class.

    Parameters
    ----------
    scores : Tensor of shape (batch, regions, classes)
        Region scores.
    top : int
        Number of highest scores, capped at the number of regions.
    bottom : int
        Number of lowest scores, capped likewise. With 0, only the highest are used.

    Returns
    -------
    Tensor of shape (batch, classes)
        The pooled scores.
    """
    selections = [(count, largest) for count, largest in ((top, True), (bottom, False)) if count]
    means = [scores.topk(min(count, scores.shape[1]), 1, largest).values.mean(1) for count, largest in selections]
    return torch.stack(means).mean(0)


@dataclass(eq=False, repr=False)
class TopAndBottom(Head):
    """A linear classifier at every feature-map position, pooled over each class's highest and lowest scores.

    Parameters
    ----------
    top : int, default=40
        Number of highest-scoring positions to average.
    bottom : int, default=40
        Number of lowest-scoring positions to average, as negative evidence; may be 0.
    dropout : float, default=0.2
        Probability of dropping each of the classifier's input channels in training.
    """

    top: int = 40
    bottom: int = 40
    dropout: float = 0.2

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "top")
        if not isinstance(self.bottom, int) or self.bottom < 0:
            raise InputError(f"TopAndBottom: bottom must be an integer of at least 0, not {self.bottom!r}.")
        readout = Readout(get_channel_count(self, shapes[0]), classes, self.dropout)
        # With zero weights all positions would tie, and `topk` breaks ties differently on each device.
        nn.init.normal_(readout.weight, std=1e-3)
        return nn.ModuleDict({"readout": readout})

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(inputs[0])

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return pool_extremes(self.cell_scores(net, inputs).flatten(1, 2).float(), self.top, self.bottom)
