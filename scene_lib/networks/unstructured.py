"""The spatially unstructured layer (Hayat et al., 2016), which trains for robustness to changes of layout.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.features.patches import extract_windows
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, resample_grid
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.devices import CPU


def swap_blocks(maps: torch.Tensor) -> torch.Tensor:
    """Exchange each quadrant of the feature maps with the diagonally opposite one.

    Parameters
    ----------
    maps : Tensor of shape (batch, height, width, channels)
        Feature maps.

    Returns
    -------
    Tensor of shape (batch, height, width, channels)
        The rearranged maps.
    """
    return maps.roll((maps.shape[1] // 2, maps.shape[2] // 2), (1, 2))


@dataclass(eq=False, repr=False)
class Unstructured(Head):
    """Applies a layout-sensitive layer to patches of an image pyramid's feature maps, and max-pools the patches.

    A patch has the size of the smallest map. In training, each patch is also classified by itself, with its own loss.

    Parameters
    ----------
    width : int, default=512
        Number of output units of the layer.
    grid : int, default=2
        Grid size that each patch is pooled to before the layer.
    swaps : float, default=0.5
        Probability that `swap_blocks` is applied to a patch in training.
    dropout : float, default=0.5
        Probability of dropping each of the classifier's input channels in training.
    """

    width: int = 512
    grid: int = 2
    swaps: float = 0.5
    dropout: float = 0.5

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width", "grid")
        validate_positive(self, "swaps", allow_zero=True)
        layout_layer = nn.Linear(self.grid**2 * get_channel_count(self, shapes[0]), self.width)
        patch_readout, image_readout = (Readout(self.width, classes, self.dropout) for _ in range(2))
        return nn.ModuleDict({"ordered": layout_layer, "patch": patch_readout, "readout": image_readout})

    def compute_patch_features(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the features `(batch, patches, width)` of patches that overlap by about half."""
        patch_size = min(maps.shape[1] for maps in inputs)
        patches = torch.cat(
            [extract_windows(maps, patch_size, round(2 * maps.shape[1] / patch_size) - 1) for maps in inputs], 1
        )
        flat_patches = patches.flatten(0, 1)
        if net.training:
            swapped = (torch.rand(len(flat_patches), 1, 1, 1, device=CPU) < self.swaps).to(flat_patches.device)
            flat_patches = swap_blocks(flat_patches).where(swapped, flat_patches)
        return net.ordered(resample_grid(flat_patches, self.grid).flatten(1)).relu().unflatten(0, patches.shape[:2])

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(self.compute_patch_features(net, inputs).amax(1))

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        features = self.compute_patch_features(net, inputs)
        patch_loss = torch.stack([targets.compute_loss(scores) for scores in net.patch(features).unbind(1)]).mean()
        return targets.compute_loss(net.readout(features.amax(1))) + patch_loss
