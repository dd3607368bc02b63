"""A small convolutional network on pixels, with interchangeable building blocks.

A head is the model that a `Network` trains. `layers` builds its modules, which the other methods receive as `net`.
`rounds` yields the modules to train in each stage. The trunk is all layers before the final linear classifier,
`readout`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from scene_lib.networks.blocks.layers import POOLING_WINDOW, DeformationPool, DropConnect, PyramidPool, StochasticPool
from scene_lib.networks.fine_tuning import Augment
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets
from scene_lib.networks.streams import Pixels
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError

POOLINGS: dict[str, Callable[[int], nn.Module]] = {
    "max": lambda _: nn.MaxPool2d(**POOLING_WINDOW),  # type: ignore[arg-type]
    "average": lambda _: nn.AvgPool2d(**POOLING_WINDOW),  # type: ignore[arg-type]
    "stochastic": lambda _: StochasticPool(),
    "deformation": DeformationPool,
}
PARAMETER_CHOICES = {"pooling": (*POOLINGS, "pyramid"), "drop": ("", "units", "weights")}


class PlainPixels(Pixels):
    """`Pixels` with values in 0…255, which `Network` does not standardise, so that a head can augment them.

    Parameters
    ----------
    size : int, default=119
        Height and width in pixels.
    """

    standardise_outputs: ClassVar[bool] = False

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels


@dataclass(eq=False, repr=False)
class SmallCNN(Head):
    """Three stages of convolution and pooling, a dense layer and a classifier.

    Parameters
    ----------
    width : int, default=16
        Number of filters of the first stage. It doubles in each later stage.
    hidden : int, default=128
        Number of units of the dense layer.
    mlpconv : bool, default=False
        Whether to build a Network in Network: two 1 × 1 convolutions follow each convolution, and global average
        pooling replaces the dense layer.
    pooling : str, default="max"
        "max", "average", "stochastic", "deformation", or "pyramid", which is "max" with spatial pyramid pooling in the
        last stage.
    drop : str, default=""
        What the dense layer drops in training, with probability 0.5: its input "units" (Dropout), its "weights"
        (DropConnect), or nothing.
    prelu : bool, default=False
        Whether to use PReLU instead of ReLU.
    batch_norm : bool, default=False
        Whether batch normalisation follows each convolution.
    augment : Augment | None, default=None
        Augmentation of the training images.
    """

    width: int = 16
    hidden: int = 128
    mlpconv: bool = False
    pooling: str = "max"
    drop: str = ""
    prelu: bool = False
    batch_norm: bool = False
    augment: Augment | None = None

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        self._validate_parameters()
        widths = [shapes[0][-1], self.width, 2 * self.width, 4 * self.width]
        trunk = nn.Sequential(*(self._build_stage(index, *widths[index : index + 2]) for index in range(3)))
        if self.mlpconv:
            trunk.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
        else:
            with torch.no_grad():
                dim = trunk.eval()(torch.zeros(1, widths[0], *shapes[0][:2], device="cpu")).numel()
            dense = (DropConnect if self.drop == "weights" else nn.Linear)(dim, self.hidden)
            trunk.extend(
                [nn.Flatten(), nn.Dropout(0.5 * (self.drop == "units")), dense, self._build_activation(self.hidden)]
            )
        for module in trunk.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(module.weight, 0.25 * self.prelu)
        readout = Readout(widths[-1] if self.mlpconv else self.hidden, classes)
        return nn.ModuleDict({"trunk": trunk, "readout": readout}).to(memory_format=torch.channels_last)

    def _validate_parameters(self) -> None:
        validate_counts(self, "width", "hidden")
        for name, choices in PARAMETER_CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"SmallCNN: {name} must be one of {choices}, not {getattr(self, name)!r}.")
        if self.mlpconv and (self.drop or self.pooling == "pyramid"):
            raise InputError(
                f"SmallCNN: mlpconv=True has no dense layer, so drop must be '' and pooling must not be 'pyramid'; "
                f"got drop={self.drop!r} and pooling={self.pooling!r}."
            )
        if self.prelu and self.pooling == "stochastic":
            raise InputError("SmallCNN: pooling='stochastic' needs non-negative activations, so prelu must be False.")

    def _build_stage(self, index: int, dim: int, width: int) -> nn.Sequential:
        convolutions = [nn.Conv2d(dim, width, 3, padding=1) if index else nn.Conv2d(dim, width, 5, 2, 2)]
        convolutions += [nn.Conv2d(width, width, 1) for _ in range(2 * self.mlpconv)]
        stage = nn.Sequential()
        for conv in convolutions:
            stage.extend([conv, *[nn.BatchNorm2d(width)] * self.batch_norm, self._build_activation(width)])
        if self.pooling == "pyramid":
            return stage.append(PyramidPool() if index == 2 else POOLINGS["max"](width))
        return stage.append(POOLINGS[self.pooling](width))

    def _build_activation(self, width: int) -> nn.Module:
        return nn.PReLU(width) if self.prelu else nn.ReLU()

    def normalise_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        """Convert `(batch, size, size, 3)` in 0…255 to the trunk's input, `(batch, 3, size, size)` in -2…2."""
        return (pixels.permute(0, 3, 1, 2) - 128) / 64

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(net.trunk(self.normalise_pixels(inputs[0])))

    def augment_inputs(self, inputs: Inputs) -> Inputs:
        """Apply `augment`, if it is set, to a batch of pixels."""
        if self.augment is None:
            return inputs
        with torch.autocast(inputs[0].device.type, enabled=False):
            return [self.augment(inputs[0].permute(0, 3, 1, 2), inputs[0].shape[1]).permute(0, 2, 3, 1).contiguous()]

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        return targets.compute_loss(self.scores(net, self.augment_inputs(inputs)))


@dataclass(eq=False, repr=False)
class Cascade(Head):
    """Networks that are trained in sequence. Each adds its scores to those of the earlier ones, which are frozen.

    The gradient of a stage therefore comes from the images that the earlier ones misclassify or score with low
    confidence.

    Parameters
    ----------
    head : SmallCNN
        The architecture of every stage.
    stages : int, default=2
        Number of networks.
    """

    head: SmallCNN
    stages: int = 2

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "stages")
        return nn.ModuleDict({str(stage): self.head.layers(shapes, classes) for stage in range(self.stages)})

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        for index, stage in enumerate(net.values()):
            net.active_stage = index
            yield stage
        del net.active_stage

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        *frozen_stages, last_stage = list(net.values())[: getattr(net, "active_stage", self.stages) + 1]
        return sum(
            (self.head.scores(stage.eval(), inputs) for stage in frozen_stages), self.head.scores(last_stage, inputs)
        )

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        return targets.compute_loss(self.scores(net, self.head.augment_inputs(inputs)))

    def get_feature_dimension(self, net: Any) -> int:
        return sum(map(self.head.get_feature_dimension, net.values()))
