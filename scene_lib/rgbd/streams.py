"""The modalities, and the input streams that a head receives for each.

A modality is colour or depth. A stream is a transformer from images to a list of input tensors for a head, the model
that a `Network` trains. HHA encodes depth as three channels: horizontal disparity, height above the ground, and the
angle between the surface normal and gravity.
"""

from collections.abc import Sequence
from typing import Any

import torch

from scene_lib.compose import ScenePipeline, make_pipeline
from scene_lib.features.depth.pictures import DepthPictures
from scene_lib.features.extraction import Features
from scene_lib.networks.head import pool_globally, resample_grid
from scene_lib.networks.maps import Maps
from scene_lib.runtime.errors import InputError

MODALITIES = ("rgb", "depth")
# The detector was trained on photographs, so it receives the depth encoding that most resembles one.
DETECTOR_DEPTH_ENCODING = "shaded"


def validate_modalities(modalities: Sequence[str]) -> list[str]:
    """Validate `modalities`, and put them in canonical order.

    Parameters
    ----------
    modalities : Sequence[str]
        "rgb", "depth" or both.

    Returns
    -------
    list[str]
        The modalities, with "rgb" first.
    """
    if not modalities or not set(modalities) <= set(MODALITIES):
        raise InputError(f"modalities must be 'rgb', 'depth' or both, not {modalities!r}.")
    return [modality for modality in MODALITIES if modality in modalities]


def make_modality_pipeline(modality: str, *steps: Any, encoding: str = "hha") -> ScenePipeline:
    """Build a pipeline that applies `steps` to one modality.

    Parameters
    ----------
    modality : str
        "rgb" for the colour image; otherwise the depth map, encoded as an image.
    *steps : Any
        The pipeline's steps.
    encoding : str, default="hha"
        The encoding that `DepthPictures` applies to the depth map.

    Returns
    -------
    ScenePipeline
        The pipeline. For depth, it starts with `DepthPictures`.
    """
    return make_pipeline(*[DepthPictures(encoding)] * (modality != "rgb"), *steps)


class StackedMaps(Maps):
    """Concatenates the feature maps of several layers on the last layer's grid.

    Each is scaled so that its global average has unit norm. The attributes are those of `Maps`.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Name of the pre-trained network.
    sizes : Sequence[int], default=(224,)
        Input sizes in pixels.
    layers : Sequence[str], default=("map",)
        Names of the layers to concatenate.
    mirror : bool, default=False
        Whether to average each output with that of the mirrored image.
    """

    def select_outputs(self, outputs: Sequence[Features]) -> list[torch.Tensor]:
        maps = super().select_outputs(outputs)
        norms = (pool_globally(layer_maps).norm(dim=1).clamp_min(1e-12)[:, None, None, None] for layer_maps in maps)
        return [
            torch.cat(
                [
                    resample_grid(layer_maps, maps[-1].shape[1]) / norm
                    for layer_maps, norm in zip(maps, norms, strict=True)
                ],
                3,
            )
        ]


def build_modality_streams(modalities: Sequence[str], backbone: str, size: int) -> list[Any]:
    """Build one stream for each modality: the backbone's last two stages, on the colour image or on HHA.

    Parameters
    ----------
    modalities : Sequence[str]
        "rgb", "depth" or both.
    backbone : str
        Name of the frozen network.
    size : int
        Height and width, in pixels, to which images are resized.

    Returns
    -------
    list[Any]
        The streams, with "rgb" first.
    """
    return [
        make_modality_pipeline(modality, StackedMaps(backbone, (size,), ("stage:-2", "map")))
        for modality in validate_modalities(modalities)
    ]
