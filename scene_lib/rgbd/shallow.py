"""A shallow convolutional network trained from scratch on pixels.

The trunk is the first three convolutions. `layers` builds the modules, which the other methods receive as `net`.
`net.early` is true during pre-training on patches. The teacher is a frozen transformer whose outputs are extra training
targets. `SemanticInput` outputs the square roots of semantic class probabilities on a grid.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from scene_lib.networks.head import Inputs, Readout, Shapes, Targets, pool_globally, resample_grid
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.rgbd.embeddings import TwoRounds
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

# The trunk's three convolutions reduce a patch of PATCH_SIZE pixels to one position.
PATCH_SIZE, PATCH_COUNT = 35, 8


def _build_conv_block(
    dim: int, width: int, kernel: int, stride: int = 1, padding: int = 0, pool: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(dim, width, kernel, stride, padding, bias=False)
    return nn.Sequential(conv, *[nn.MaxPool2d(pool)] * (pool > 1), nn.BatchNorm2d(width), nn.ReLU())


@dataclass(eq=False, repr=False)
class ShallowNetwork(TwoRounds):
    """Four convolutions on the inputs' concatenated channels, a spatial pyramid and a classifier.

    Training images are flipped horizontally at random.

    Parameters
    ----------
    width : int, default=32
        Number of filters in the first convolution.
    patches : bool, default=False
        Whether to pre-train the first three convolutions on random patches of 35 pixels, each with its image's label
        (Song et al., 2019).
    segmentation : float, default=0.0
        Weight of an auxiliary loss that predicts, at each position, the probabilities of a teacher's `SemanticInput`
        (Liao et al., 2016).
    dropout : float, default=0.3
        Probability of dropping each of a classifier's input channels in training.
    """

    width: int = 32
    patches: bool = False
    segmentation: float = 0.0
    dropout: float = 0.3

    def count_teacher_outputs(self) -> int:
        return int(self.segmentation > 0)

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width")
        validate_positive(self, "segmentation", allow_zero=True)
        if shapes[0][0] < PATCH_SIZE:
            raise InputError(f"ShallowNetwork needs a size of at least {PATCH_SIZE}, not {shapes[0][0]}.")
        dim, width = sum(shape[-1] for shape in shapes[: len(shapes) - self.count_teacher_outputs()]), self.width
        blocks = (
            _build_conv_block(dim, width, 5, 2, pool=2),
            _build_conv_block(width, 2 * width, 3, pool=2),
            _build_conv_block(2 * width, 4 * width, 3),
        )
        return self.build_modules(
            trunk=nn.Sequential(*blocks),
            top=_build_conv_block(4 * width, 4 * width, 3, padding=1),
            patch=Readout(4 * width, classes),
            readout=Readout(4 * width * (1 + 4 + 9), classes, self.dropout),
            segment=Readout(4 * width, shapes[-1][-1]),
        ).to(memory_format=torch.channels_last)

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        return super().rounds(net, batches) if self.patches else iter([net])

    def _run_convolutions(self, net: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the trunk's feature maps, and the spatial pyramid of the top layer."""
        trunk_maps = net.trunk(pixels.permute(0, 3, 1, 2))
        top = net.top(trunk_maps).permute(0, 2, 3, 1)
        return trunk_maps.permute(0, 2, 3, 1), torch.cat(
            [resample_grid(top, grid_size).flatten(1) / grid_size for grid_size in (1, 2, 3)], 1
        )

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        trunk_maps, pyramid = self._run_convolutions(net, torch.cat(list(inputs), 3))
        return [pool_globally(trunk_maps), pyramid]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        trunk_maps, pyramid = self.compute_features(net, inputs)
        return net.patch(trunk_maps) if net.early else net.readout(pyramid)

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        pixels = torch.cat(list(inputs), 3)
        mirror = (torch.rand(len(pixels), 1, 1, 1, device=CPU) < 0.5 * net.training).to(pixels.device)
        pixels = pixels.flip(2).where(mirror, pixels)
        if net.early:
            corners = torch.randint(pixels.shape[1] - PATCH_SIZE + 1, (PATCH_COUNT, 2), device=CPU).tolist()
            patches = torch.cat([pixels[:, top : top + PATCH_SIZE, left : left + PATCH_SIZE] for top, left in corners])
            scores = net.patch(net.trunk(patches.permute(0, 3, 1, 2)).flatten(1))
            return Targets(targets.labels.repeat(PATCH_COUNT), targets.weights.repeat(PATCH_COUNT)).compute_loss(scores)
        trunk_maps, pyramid = self._run_convolutions(net, pixels)
        total = targets.compute_loss(net.readout(pyramid))
        if self.segmentation:
            teacher_maps = targets.teacher[0].flip(2).where(mirror, targets.teacher[0])
            scores = net.segment(resample_grid(trunk_maps, teacher_maps.shape[1])).float().flatten(0, 2)
            total = total + self.segmentation * cross_entropy(
                scores, normalize(teacher_maps, dim=3).square().flatten(0, 2)
            )
        return total
