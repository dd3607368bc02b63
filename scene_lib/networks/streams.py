"""Streams that give a head inputs other than a backbone's feature maps. Each outputs a list of CPU tensors.

A stream is a transformer from images to a list of input tensors for a head, the model that a `Network` trains. An
`ActivationMap` is a Grad-CAM heat map, and `SemanticMaps` are semantic class probabilities on a grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch

from scene_lib.data.scenes import as_scenes
from scene_lib.features.descriptor import Descriptor
from scene_lib.features.extraction import concatenate_batches, extract_into
from scene_lib.features.segmentation import SemanticMaps
from scene_lib.parts import Step
from scene_lib.regions.boxes import RegionSource
from scene_lib.regions.peaks import ActivationMap


@dataclass(eq=False, repr=False)
class RegionBoxes(Step):
    """Outputs packed regions `(images, regions, 7)`, not standardised. Heads read them with `Regions.from_tensor`.

    Parameters
    ----------
    source : RegionSource
        The region generator. It is fitted in place.
    """

    standardise_outputs: ClassVar[bool] = False

    source: RegionSource

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        self.source.fit(X, y, groups)
        return self

    def transform(self, X: Any) -> list[torch.Tensor]:
        return [self.source.transform(X).to_tensor().cpu()]


@dataclass(eq=False, repr=False)
class Together(Step):
    """Concatenates the output lists of several streams.

    Parameters
    ----------
    streams : Sequence[Step]
        The streams, in output order. They are fitted without labels.
    """

    streams: Sequence[Step]

    def fit(self, X: Any, y: Any = None) -> Self:
        for stream in self.streams:
            stream.fit(X)
        return self

    def transform(self, X: Any) -> list[torch.Tensor]:
        return [output for stream in self.streams for output in stream.transform(X)]


class AttentionInput(ActivationMap):
    """Outputs an `ActivationMap` as one channel: `(images, height, width, 1)`.

    Parameters
    ----------
    backbone, size, seed
        As in `ActivationMap`.
    """

    def transform(self, X: Any) -> list[torch.Tensor]:
        scenes = as_scenes(X)
        heat_maps = extract_into(
            lambda pass_outputs: self.compute_heatmaps(pass_outputs[0]["map"]), scenes, *self.get_extractors()
        )
        return [concatenate_batches(heat_maps, len(scenes))[..., None].cpu()]


class SemanticInput(SemanticMaps):
    """Outputs the square roots of `SemanticMaps`: `(images, height, width, classes)`.

    Parameters
    ----------
    backbone, side, top, size
        As in `SemanticMaps`.
    """

    def transform(self, X: Any) -> Any:
        return [super().transform(X).sqrt().cpu()]


class Pixels(Descriptor):
    """Outputs the resized images, `(images, size, size, 3)`, with values in -1…1.

    Parameters
    ----------
    size : int, default=119
        Height and width in pixels.
    """

    mode = "RGB"

    def __init__(self, size: int = 119) -> None:
        self.size = size

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels / 127.5 - 1

    def transform(self, X: Any) -> list[torch.Tensor]:
        return [super().transform(X).cpu()]
