"""Semantic score maps: per-cell class probabilities, from a segmentation model or from SigLIP as a substitute.

A cell is one rectangle of a regular grid on the image. SigLIP is an image-text model, which scores each cell against
text prompts. A pass is an `Extractor`: it maps images to named tensors, which are cached under its `key`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.features.backbone import NetworkStep, resize_to_square
from scene_lib.features.concepts import PatchScores
from scene_lib.features.extraction import Extractor, Features, concatenate_batches, extract_into
from scene_lib.features.image_ops import normalise_images, pool_adaptively
from scene_lib.features.weights.checkpoints import SEGMENTER_PREFIX, Checkpoint, SegmenterWeights
from scene_lib.parts import validate_counts
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError

VERSION = 1


@lru_cache(maxsize=1)
def _load_segmenter(weights: SegmenterWeights, device: torch.device) -> Any:
    return weights.build_segmenter().to(device)


class CheckpointPass(Extractor):
    """Base extractor for a transformers model, with the input size and normalisation of its preprocessor.

    Parameters
    ----------
    weights : Checkpoint
        The model's checkpoint.
    task : str
        Prefix of the cache key.
    size : int, optional
        Input height and width, in pixels. The default is the preprocessor's.
    """

    def __init__(self, weights: Checkpoint, task: str, size: int | None = None) -> None:
        self.weights, self.device, self.label = weights, devices.get_device(), weights.name
        config = weights.read_config("preprocessor_config.json")
        with weights.translate_load_errors():
            default_size = config["size"]
            self.size = size or (default_size if isinstance(default_size, int) else max(default_size.values()))
            self.mean, self.std = config["image_mean"], config["image_std"]
        self.key = f"{task} {VERSION} {weights} {self.size} {self.mean} {self.std} {self.device.type}"

    def read_input(self, scene: Scene) -> np.ndarray:
        return resize_to_square(scene, self.size)

    def normalise_pixels(self, batch: torch.Tensor) -> torch.Tensor:
        return normalise_images(batch, self.mean, self.std)


class SegmenterPass(CheckpointPass):
    """Extract a segmentation model's class probabilities, averaged to `(grid_size, grid_size, classes)`.

    Parameters
    ----------
    weights : SegmenterWeights
        The model's checkpoint.
    grid_size : int
        Number of cells along each axis.
    """

    outputs = ("scores",)

    def __init__(self, weights: SegmenterWeights, grid_size: int) -> None:
        super().__init__(weights, f"segmenter {grid_size}")
        self.grid_size = grid_size

    def load_model(self) -> None:
        self.network = _load_segmenter(self.weights, self.device)

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        probabilities = self.network(self.normalise_pixels(batch)).logits.softmax(1)
        return {"scores": pool_adaptively(probabilities, (self.grid_size, self.grid_size)).permute(0, 2, 3, 1)}


class ObjectScores(PatchScores):
    """`PatchScores` whose SigLIP prompts name the objects and surfaces in `object_names.txt`.

    Parameters
    ----------
    backbone, sizes, patch, stride, crops
        As in `PatchFeatures`.
    """

    class_names_file = Path(__file__).with_name("object_names.txt")


@dataclass(eq=False, repr=False)
class SemanticMaps(NetworkStep):
    """Semantic class probabilities for each cell of a grid.

    `transform` returns `(images, side, side, classes)`.

    Parameters
    ----------
    backbone : str, default="siglip"
        "segmenter:OWNER/NAME" for a semantic segmentation model on the Hugging Face Hub, which runs at its own input
        size. With SigLIP, the patch tokens of each cell are compared with the names of common objects and surfaces.
    side : int, default=7
        Number of cells along each axis.
    top : int, default=3
        Number of highest probabilities to keep in each cell. The others are set to zero.
    size : int, default=224
        SigLIP's input height and width, in pixels.

    Attributes
    ----------
    names_ : list of str
        The semantic class names.
    stand_in_ : ObjectScores
        The step that scores the cells, if `backbone` is SigLIP.
    """

    backbone: str = "siglip"
    side: int = 7
    top: int = 3
    size: int = 224

    def fit(self, X: Any, y: Any = None) -> Self:
        validate_counts(self, "side", "top", "size")
        super().fit(X)
        weights = self.get_weights()
        if isinstance(weights, SegmenterWeights):
            self.names_ = weights.read_class_names()
        elif self.backbone.startswith("siglip"):
            patch = max(1, self.size // self.side)
            self.stand_in_ = ObjectScores(self.backbone, (patch * self.side,), patch, patch).fit(X)
            self.names_ = self.stand_in_.class_names_file.read_text(encoding="utf-8").splitlines()
        else:
            raise InputError(
                f"backbone={self.backbone!r} gives no semantic maps: use 'siglip' or '{SEGMENTER_PREFIX}OWNER/NAME'."
            )
        return self

    def transform(self, X: Any) -> torch.Tensor:
        scenes = as_scenes(X)
        return concatenate_batches(map(self._keep_top_scores, self._generate_score_maps(scenes)), len(scenes))

    def _generate_score_maps(self, scenes: Scenes) -> Iterator[torch.Tensor]:
        weights = self.get_weights()
        if isinstance(weights, SegmenterWeights):
            return extract_into(lambda outputs: outputs[0]["scores"], scenes, SegmenterPass(weights, self.side))
        return (batch.descriptors.unflatten(1, (self.side, self.side)) for batch in self.stand_in_.transform(scenes))

    def _keep_top_scores(self, scores: torch.Tensor) -> torch.Tensor:
        top_scores = scores.topk(min(self.top, scores.shape[3]))
        return torch.zeros_like(scores).scatter_(3, top_scores.indices, top_scores.values)


class SegmenterFeature(SemanticMaps):
    """A segmentation model's global feature: the square root of each class's mean probability.

    It is the input of a control, the linear probe on the same backbone that a method is compared with.

    `transform` returns `(images, classes)`.

    Parameters
    ----------
    backbone, side, top, size
        As in `SemanticMaps`. `top` has no effect.
    """

    def transform(self, X: Any) -> torch.Tensor:
        scenes = as_scenes(X)
        return concatenate_batches(
            (scores.mean((1, 2)).sqrt() for scores in self._generate_score_maps(scenes)), len(scenes)
        )
