"""Object detection with DETR (Carion et al., 2020): boxes, labels and scores.

A query is one of DETR's output slots, each of which predicts one object or none. An extractor is a frozen function from
an image to named tensors. `Regions` contains each image's boxes, scores and labels, with a mask that is false for
padding. A control is the linear probe on the same backbone that a method is compared with.
"""

from functools import lru_cache
from typing import Any, Self

import torch
from torch.nn.functional import normalize
from torchvision.ops import box_convert

from scene_lib.data.scenes import as_scenes
from scene_lib.features.backbone import NetworkPass, NetworkStep
from scene_lib.features.extraction import Extractor, Features, extract_all, extract_into
from scene_lib.features.weights import Weights
from scene_lib.features.weights.checkpoints import DetrWeights
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions, RegionSource, validate_fractions
from scene_lib.runtime.errors import InputError

# The minimum image size that DETR was trained on.
DETECTOR_IMAGE_SIZE = 480


def _validate_detector(weights: Weights) -> DetrWeights:
    if not isinstance(weights, DetrWeights):
        raise InputError(f"{weights.name} is not a detector: use 'detr'.")
    return weights


@lru_cache(maxsize=1)
def _load_transformer(weights: DetrWeights, device: torch.device) -> Any:
    return weights.build_transformer().to(device)


class DetectorPass(NetworkPass):
    """Extracts each query's "boxes" and "logits" (the last class is "no object"), and the image's "embedding".

    Parameters
    ----------
    weights : Weights
        The detector's weights.
    size : int
        Height and width, in pixels, to which images are resized.
    *outputs : str
        The names of the outputs to return.
    """

    supports_large_batches = False

    def __init__(self, weights: Weights, size: int, *outputs: str) -> None:
        super().__init__(_validate_detector(weights), size, ["map"])
        self.outputs = outputs
        self.key += " detections"

    def load_model(self) -> None:
        super().load_model()
        self.transformer = _load_transformer(self.weights, self.device)

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        maps = super().compute_outputs(batch)["map"]
        # Autocast keeps the positional encodings and the residual sums in float32.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            outputs = self.transformer(maps.float().permute(0, 3, 1, 2))
        means = maps.mean((1, 2), dtype=torch.float32), outputs.last_hidden_state.float().mean(1)
        return {
            "boxes": box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy").clamp(0, 1),
            "logits": outputs.logits.float(),
            "embedding": torch.cat([normalize(mean, dim=1) for mean in means], 1),
        }


class Detections(RegionSource, NetworkStep):
    """The objects that a detector finds, in descending order of confidence.

    DETR predicts COCO's 80 classes, and at most 100 objects.

    Parameters
    ----------
    backbone : str, default="detr"
        Name of the detector.
    threshold : float, default=0.7
        Minimum probability of an object's most probable class.
    count : int, default=100
        Maximum number of objects for each image.
    size : int, default=DETECTOR_IMAGE_SIZE
        Height and width, in pixels, to which images are resized.

    Attributes
    ----------
    names_ : list[str]
        The names of the object classes.
    """

    def __init__(
        self, backbone: str = "detr", threshold: float = 0.7, count: int = 100, size: int = DETECTOR_IMAGE_SIZE
    ) -> None:
        self.backbone = backbone
        self.threshold = threshold
        self.count = count
        self.size = size

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        NetworkStep.fit(self, X)
        self.names_ = _validate_detector(self.get_weights()).read_class_names()
        return self

    def get_extractors(self) -> list[Extractor]:
        validate_counts(self, "count", "size")
        validate_fractions(self, "threshold", allow_zero=True)
        return [DetectorPass(self.get_weights(), self.size, "boxes", "logits")]

    def find_regions(self, image_count: int, *outputs: Features) -> Regions:
        scores, labels = outputs[0]["logits"].softmax(2)[..., :-1].max(2)
        return Regions.select_top(self.count, outputs[0]["boxes"], scores, scores >= self.threshold, labels)

    def compute_probabilities(self, X: Any) -> torch.Tensor:
        """Compute each region's class probabilities, conditional on its being an object.

        Parameters
        ----------
        X : Scenes
            The images.

        Returns
        -------
        Tensor of shape (images, regions, classes)
            The probabilities; zeros for regions below `threshold`.
        """

        def rank_queries(outputs: list[Features]) -> torch.Tensor:
            logits = outputs[0]["logits"]
            scores = logits.softmax(2)[..., :-1].amax(2, keepdim=True)
            scores, order = (field[:, : self.count] for field in scores.sort(dim=1, descending=True, stable=True))
            return logits[..., :-1].take_along_dim(order, 1).softmax(2) * (scores >= self.threshold)

        return torch.cat(list(extract_into(rank_queries, as_scenes(X), *self.get_extractors())))


class DetectorFeature(NetworkStep):
    """A detector's global feature, for controls: its mean backbone feature and mean query, each L2-normalised.

    Parameters
    ----------
    backbone : str, default="detr"
        Name of the detector.
    size : int, default=DETECTOR_IMAGE_SIZE
        Height and width, in pixels, to which images are resized.
    """

    def __init__(self, backbone: str = "detr", size: int = DETECTOR_IMAGE_SIZE) -> None:
        self.backbone = backbone
        self.size = size

    def transform(self, X: Any) -> torch.Tensor:
        extractor = DetectorPass(self.get_weights(), self.size, "embedding")
        return extract_all(as_scenes(X), extractor, "embedding")
