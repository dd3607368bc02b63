"""Checkpoints in the format of the transformers library: DETR, DPT, and semantic segmentation models."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch

from scene_lib.data.scene import compute_file_digest
from scene_lib.features.weights.hub import TENSORS, fetch_hub_file, format_hub_url
from scene_lib.features.weights.networks import Weights
from scene_lib.runtime.devices import seed_global_generators
from scene_lib.runtime.errors import InputError, UnavailableError

DETR, DPT, SEGMENTER_PREFIX = "detr-resnet-50", "dpt:", "segmenter:"
# Older repositories have this file instead of a safetensors file.
PICKLE_FILE = "pytorch_model.bin"
# Only the encoder is run, and the published decoders lack the layers that they never call.
DECODER_PREFIXES = ("neck.fusion_stage.", "head.", "auxiliary_head.")
TRUNK_PREFIX = re.compile(r"model\.backbone\.(conv_encoder\.)?model\.")


def is_detector(backbone: str) -> bool:
    """Return whether `backbone` is "detr" or starts with "detr-"."""
    return backbone.partition("-")[0] == "detr"


@contextmanager
def _suppress_transformers_logging() -> Iterator[None]:
    from transformers.utils import logging

    had_progress_bar, level = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_progress_bar:
            logging.enable_progress_bar()


def load_transformer(
    model_class: Any,
    config: Any,
    tensors: dict[str, torch.Tensor],
    description: str = "network",
    optional_prefixes: tuple[str, ...] = (),
) -> Any:
    """Build a transformers model. A missing tensor raises `ValueError` instead of being initialised randomly.

    Parameters
    ----------
    model_class : type
        A subclass of `transformers.PreTrainedModel`.
    config : transformers.PreTrainedConfig
    tensors : dict of str to Tensor
        The state dictionary.
    description : str, default "network"
        Names the model in the error message.
    optional_prefixes : tuple of str, default ()
        Tensors whose names start with one of these may be missing.

    Returns
    -------
    nn.Module
        In evaluation mode.
    """
    with _suppress_transformers_logging(), seed_global_generators(0):
        network, loading_info = model_class.from_pretrained(
            None, config=config, state_dict=tensors, output_loading_info=True
        )
    if missing := [key for key in loading_info["missing_keys"] if not key.startswith(optional_prefixes)]:
        raise ValueError(f"its {description} lacks {min(missing)}")
    return network.eval()


def _find_file(repository: str, name: str) -> Path:
    return fetch_hub_file(repository, name, manual_path=f"{repository.rpartition('/')[2]}/{name}")


@dataclass(frozen=True)
class Checkpoint(Weights):
    """Weights in a repository on the Hugging Face Hub.

    Parameters
    ----------
    name, file, digest, interpolation
        As in `Weights`. `name` is `repository` without its owner.
    repository : str
        "OWNER/NAME".
    """

    repository: str

    @classmethod
    def find(cls, repository: str) -> Self:
        """Locate or download the checkpoint of `repository`, preferring safetensors."""
        try:
            file = _find_file(repository, TENSORS)
        except UnavailableError as error:
            try:
                file = _find_file(repository, PICKLE_FILE)
            except UnavailableError:
                raise UnavailableError(
                    f"{error} If there is no such file, {PICKLE_FILE} is accepted instead."
                ) from error
        return cls(repository.rpartition("/")[2], file, compute_file_digest(file), repository)

    @property
    def fixed_size(self) -> bool:
        return False

    @property
    def url(self) -> str:
        return format_hub_url(self.repository, TENSORS)

    def read_config(self, name: str = "config.json") -> dict[str, Any]:
        """Parse the repository's JSON file `name`."""
        file = _find_file(self.repository, name)
        with self.translate_load_errors():
            return json.loads(file.read_bytes())

    def load_tensors(self) -> dict[str, torch.Tensor]:
        """Read the state dictionary."""
        if self.file and self.file.name == PICKLE_FILE:
            return torch.load(self.file, "cpu", weights_only=True)
        return safetensors.torch.load_file(str(self.file))

    def read_class_names(self) -> list[str]:
        """Return the class names in index order."""
        names = self.read_config()["id2label"]
        return [names[str(index)] for index in range(len(names))]


class DetrWeights(Checkpoint):
    """DETR. `build` returns its convolutional trunk, and `build_transformer` the remaining layers."""

    def _create_network(self, size: int | None) -> Any:
        import timm

        config = self.read_config()
        name = (config.get("backbone_config") or config)["backbone"]
        trunk = timm.create_model(name, num_classes=0, output_stride=16 if config.get("dilation") else 32)
        tensors = self.load_tensors()
        trunk.load_state_dict({TRUNK_PREFIX.sub("", key): tensors[key] for key in filter(TRUNK_PREFIX.match, tensors)})
        return trunk

    def build_transformer(self) -> Any:
        """Build the detector, whose input is the trunk's feature map `(batch, channels, height, width)`."""
        from transformers import DetrConfig, DetrForObjectDetection

        with self.translate_load_errors():
            network = load_transformer(
                DetrForObjectDetection, DetrConfig.from_dict(self.read_config()), self.load_tensors()
            )
        network.model.backbone = _IdentityBackbone()
        return network


class _IdentityBackbone(torch.nn.Module):
    def forward(self, maps: torch.Tensor, mask: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [(maps, mask.bool())]


class SegmenterWeights(Checkpoint):
    """Any architecture that transformers lists for semantic segmentation, such as SegFormer or DPT."""

    def build(self, size: int | None = None) -> Any:
        raise InputError(f"{self.name} is a segmentation model: it returns semantic maps, and is not a backbone.")

    def build_segmenter(self) -> Any:
        """Build the segmentation model."""
        from transformers import MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING, AutoConfig

        with self.translate_load_errors():
            config = AutoConfig.for_model(**self.read_config())
            return load_transformer(MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING[type(config)], config, self.load_tensors())


class DptWeights(Checkpoint):
    """A dense prediction transformer, trained for depth or for segmentation."""

    def build(self, size: int | None = None) -> Any:
        raise InputError(f"{self.name} is a DPT: it is valid in the dpt-* methods only, not as a backbone.")

    def build_predictor(self) -> Any:
        """Build the depth or segmentation model."""
        from transformers import DPTConfig, DPTForDepthEstimation, DPTForSemanticSegmentation

        with self.translate_load_errors():
            config = self.read_config()
            predicts_depth = "DPTForDepthEstimation" in config["architectures"]
            model_class = DPTForDepthEstimation if predicts_depth else DPTForSemanticSegmentation
            return load_transformer(
                model_class, DPTConfig.from_dict(config), self.load_tensors(), optional_prefixes=DECODER_PREFIXES
            )
