"""The encoder features of a dense prediction transformer (Ranftl et al., 2021).

`CheckpointPass` is the base class of cached feature extractors that run a model from the transformers library.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from scene_lib.data.scenes import as_scenes
from scene_lib.features.backbone import NetworkStep
from scene_lib.features.extraction import Features, extract_all
from scene_lib.features.segmentation import CheckpointPass
from scene_lib.features.weights.checkpoints import DPT, DptWeights
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError


class _EarlyExitError(Exception):
    """Carries the encoder's feature maps out of the network, so that the decoder does not run."""


class _EarlyExit(torch.nn.Module):
    def forward(self, maps: list[torch.Tensor]) -> None:
        raise _EarlyExitError(maps)


@lru_cache(maxsize=1)
def _build_encoder(weights: DptWeights, device: torch.device) -> Any:
    network = weights.build_predictor()
    network.neck.fusion_stage = _EarlyExit()
    return network.to(device)


class _EncoderPass(CheckpointPass):
    outputs = ("encoded",)

    def load_model(self) -> None:
        self.network = _build_encoder(self.weights, self.device)

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        try:
            self.network(self.normalise_pixels(batch))
        except _EarlyExitError as early_exit:
            return {"encoded": early_exit.args[0][-1].flatten(1)}
        raise InputError(f"{self.weights.name} does not have DPT's decoder.")


@dataclass(eq=False, repr=False)
class DptFeature(NetworkStep):
    """Flatten the coarsest feature map that DPT's encoder passes to its decoder.

    `transform` returns a tensor of shape `(image_count, dim)`, where `dim` is 256 × 12 × 12 for DPT-Large.

    Parameters
    ----------
    backbone : str, default="dpt:Intel/dpt-large-ade"
        "dpt:OWNER/NAME", a depth or segmentation model on the Hugging Face Hub.
    size : int, default=384
        Input height and width in pixels.
    """

    backbone: str = f"{DPT}Intel/dpt-large-ade"
    size: int = 384

    def transform(self, X: Any) -> torch.Tensor:
        validate_counts(self, "size")
        if not isinstance(weights := self.get_weights(), DptWeights):
            raise InputError(f"{self.backbone} is not a DPT model: use '{DPT}OWNER/NAME'.")
        return extract_all(as_scenes(X), _EncoderPass(weights, "dpt", self.size), "encoded")
