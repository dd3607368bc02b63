"""Fine-tuning of a backbone: data augmentation, and the learning rate and first epoch of each stage.

A head is the model between a backbone's outputs and the class scores. A stage is a consecutive section of the
backbone's layers; the top stage is the nearest to the output. `TrainableMaps` is a backbone that returns its layers'
outputs with gradients, and a `Group` is an optimiser parameter group.
"""

import math
from dataclasses import dataclass, field

import torch
from torch.nn.functional import affine_grid, grid_sample

from scene_lib.networks.maps import TrainableMaps
from scene_lib.parts import Part, validate_counts, validate_positive
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError
from scene_lib.training import Group, Trainer


@dataclass(eq=False, repr=False)
class Augment(Part):
    """A random crop, flip, rotation and colour jitter, drawn independently for each image.

    Parameters
    ----------
    crop : tuple[float, float], default=(0.8, 1.0)
        Minimum and maximum of the crop's width and height, as fractions of the image's.
    flip : bool, default=True
        Whether to flip horizontally with probability 0.5.
    degrees : float, default=5.0
        Maximum rotation in either direction.
    colour : float, default=0.2
        Maximum relative change of brightness, contrast and saturation.
    """

    crop: tuple[float, float] = (0.8, 1.0)
    flip: bool = True
    degrees: float = 5.0
    colour: float = 0.2

    def __call__(self, images: torch.Tensor, output_size: int) -> torch.Tensor:
        """Augment a batch, using torch's global random generator.

        Parameters
        ----------
        images : Tensor of shape (batch, 3, height, width)
            Pixel values in 0…255.
        output_size : int
            Height and width of the result.

        Returns
        -------
        Tensor of shape (batch, 3, output_size, output_size)
            Pixel values in 0…255.
        """
        validate_positive(self, "degrees", "colour", allow_zero=True)
        if not 0 < self.crop[0] <= self.crop[1] <= 1:
            raise InputError(f"crop must be (minimum, maximum) with 0 < minimum <= maximum <= 1, not {self.crop!r}.")
        uniform = 2 * torch.rand(9, len(images), device=CPU).to(images.device) - 1
        crop_sizes = self.crop[0] + (self.crop[1] - self.crop[0]) * (uniform[:2] + 1) / 2
        angle, (x, y) = math.radians(self.degrees) * uniform[2], (1 - crop_sizes) * uniform[3:5]
        width, height = crop_sizes[0].copysign(uniform[5]) if self.flip else crop_sizes[0], crop_sizes[1]
        affine = [width * angle.cos(), -height * angle.sin(), x, width * angle.sin(), height * angle.cos(), y]
        grid = affine_grid(
            torch.stack(affine, 1).view(-1, 2, 3), [len(images), 3, output_size, output_size], align_corners=False
        )
        augmented = grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        brightness, contrast, saturation = (1 + self.colour * uniform[6:])[..., None, None, None]
        grey = augmented.mean(1, keepdim=True)
        augmented = grey.mean((2, 3), keepdim=True).lerp(grey.lerp(augmented, saturation), contrast)
        return (augmented * brightness).clamp(0, 255)


@dataclass(eq=False, repr=False)
class FineTuning(Part):
    """Settings for training the backbones jointly with a head that has been trained on their frozen outputs.

    Training crops are resized to the test size: smaller ones are faster, but reduce accuracy on whole images.

    Parameters
    ----------
    stages : int | None, default=None
        Number of backbone stages to train, counted from the top. By default, all.
    falloff : float, default=0.6
        Layer-wise learning-rate decay: the ratio of a stage's rate to that of the stage above. The top stage has the
        trainer's rate.
    gradual : bool, default=False
        Whether to unfreeze the stages one by one from the top.
    augment : Augment, optional
        Augmentation of the training images. By default, `Augment()`.
    trainer : Trainer, optional
        Optimiser settings. By default, `Trainer(epochs=4, rate=3e-4)`.
    """

    stages: int | None = None
    falloff: float = 0.6
    gradual: bool = False
    augment: Augment = field(default_factory=Augment)
    trainer: Trainer = field(default_factory=lambda: Trainer(epochs=4, rate=3e-4))

    def select_parameters(self, backbone: TrainableMaps) -> tuple[dict[str, torch.Tensor], list[Group]]:
        """Select the backbone parameters to train.

        Parameters
        ----------
        backbone : TrainableMaps
            The backbone to fine-tune.

        Returns
        -------
        parameters : dict[str, Tensor]
            The selected parameters by name.
        groups : list[Group]
            The same parameters, one group per stage from the top.
        """
        validate_positive(self, "falloff")
        if self.stages is not None:
            validate_counts(self, "stages")
        stages = backbone.group_parameters_by_stage()[: self.stages]
        groups = [
            Group(list(stage.values()), self.falloff**depth, self.gradual * depth / len(stages))
            for depth, stage in enumerate(stages)
        ]
        return {name: parameter for stage in stages for name, parameter in stage.items()}, groups
