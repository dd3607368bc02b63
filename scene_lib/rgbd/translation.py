"""Translate-to-recognise (Du et al., 2019): one encoder serves a classifier and a decoder of the other modality.

A modality is colour or depth. A head is the model between a backbone's outputs and the class scores. `layers` builds
its modules, which the other methods receive as `net`. A `Readout` is a linear layer with dropout on its input. The
teacher is a frozen transformer whose outputs are extra training targets. `Pixels` outputs the resized images.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.functional import interpolate, pixel_shuffle

from scene_lib.networks.attention import ChannelsLastConv2d
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, pool_globally
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.rgbd.losses import compute_alignment_loss

# The ratio of a decoded image's size to the feature map's.
UPSCALE = 4


class _Translator(nn.Module):
    """One modality's encoder and decoder. `content` predicts the other modality's features, and `paint` its pixels."""

    def __init__(self, dim: int, width: int, target_dim: int) -> None:
        super().__init__()
        hidden_dim = max(8, width // 8)
        self.encode = nn.Sequential(nn.Linear(dim, width), nn.ReLU())
        self.decode = nn.Sequential(
            nn.Linear(width, hidden_dim), nn.ReLU(), ChannelsLastConv2d(hidden_dim, hidden_dim), nn.ReLU()
        )
        self.content, self.paint = nn.Linear(hidden_dim, target_dim), nn.Linear(hidden_dim, 3 * UPSCALE**2)

    def forward(self, encoded: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Predict the other modality's feature map, and its image `(batch, 3, height, width)`."""
        hidden = self.decode(encoded)
        return self.content(hidden), pixel_shuffle(self.paint(hidden).permute(0, 3, 1, 2), UPSCALE).float()


@dataclass(eq=False, repr=False)
class Translation(Head):
    """Encodes each modality's feature map, and classifies the concatenated global averages.

    The teacher supplies the other modality's feature map and `Pixels`, which a decoder predicts from the encoder's
    output. That loss needs no label, so it also uses pairs whose label is "".

    Parameters
    ----------
    modalities : int, default=2
        Number of input modalities.
    width : int, default=512
        Number of channels of each encoder.
    translation : float, default=1.0
        Weight of the translation loss.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    """

    semi_supervised: ClassVar[bool] = True

    modalities: int = 2
    width: int = 512
    translation: float = 1.0
    dropout: float = 0.6

    def count_teacher_outputs(self) -> int:
        return 2 * self.modalities

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width", "modalities")
        validate_positive(self, "translation", allow_zero=True)
        pairs = zip(shapes[: self.modalities], shapes[self.modalities :: 2], strict=True)
        branches = nn.ModuleList(
            _Translator(get_channel_count(self, source_shape), self.width, target_shape[-1])
            for source_shape, target_shape in pairs
        )
        return nn.ModuleDict(
            {"branches": branches, "readout": Readout(len(branches) * self.width, classes, self.dropout)}
        )

    def _encode_inputs(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return [branch.encode(maps) for branch, maps in zip(net.branches, inputs, strict=True)]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(torch.cat(list(map(pool_globally, self._encode_inputs(net, inputs))), 1))

    def translate_images(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        """Translate each modality into an image of the other.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        inputs : Inputs
            One batch of standardised inputs.

        Returns
        -------
        list[Tensor]
            One tensor `(batch, 3, height, width)` for each modality, on the scale -1 to 1.
        """
        return [
            branch(encoded)[1] for branch, encoded in zip(net.branches, self._encode_inputs(net, inputs), strict=True)
        ]

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        encoded = self._encode_inputs(net, inputs)
        total = targets.compute_loss(net.readout(torch.cat(list(map(pool_globally, encoded)), 1)))
        for index, branch in enumerate(net.branches if self.translation else ()):
            (content, image), (maps, pixels) = branch(encoded[index]), targets.teacher[2 * index : 2 * index + 2]
            target_image = interpolate(pixels.permute(0, 3, 1, 2), image.shape[2:], mode="bilinear")
            error = compute_alignment_loss(content.flatten(1), maps.flatten(1)) + (image - target_image).abs().mean()
            total = total + self.translation * error
        return total
