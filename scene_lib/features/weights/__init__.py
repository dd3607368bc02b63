"""Finding a backbone's weights, and building the network from them. Every backbone is built as a timm network."""

from scene_lib.features.weights.checkpoints import (
    DETR,
    DPT,
    SEGMENTER_PREFIX,
    DetrWeights,
    DptWeights,
    SegmenterWeights,
    is_detector,
)
from scene_lib.features.weights.networks import Weights, find_timm_weights
from scene_lib.features.weights.places import find_places_weights
from scene_lib.features.weights.siglip import DEFAULT_SIGLIP, find_siglip_weights, is_siglip

__all__ = ["Weights", "find_weights"]


def find_weights(backbone: str) -> Weights:
    """Locate a backbone's weights in the data directory, or else download them.

    Parameters
    ----------
    backbone : str
        One of:

        - a timm name, or "random:NAME" for that architecture with random weights, as a baseline or for tests;
        - "siglip", short for "siglip-base-patch16-224", or another of Google's SigLIP models;
        - a Places network, such as "places365-resnet18" or "places205-vgg16";
        - "detr", short for "detr-resnet-50", the object detector;
        - "segmenter:OWNER/NAME" or "dpt:OWNER/NAME", a segmentation model or a DPT on the Hugging Face Hub.

    Returns
    -------
    Weights
        Its `build` method returns the network.
    """
    if is_detector(backbone):
        return DetrWeights.find(f"facebook/{DETR if backbone == 'detr' else backbone}")
    if backbone.startswith(DPT):
        return DptWeights.find(backbone.removeprefix(DPT))
    if backbone.startswith(SEGMENTER_PREFIX):
        return SegmenterWeights.find(backbone.removeprefix(SEGMENTER_PREFIX))
    if is_siglip(backbone):
        return find_siglip_weights(DEFAULT_SIGLIP if backbone == "siglip" else backbone)
    if backbone.startswith("places"):
        return find_places_weights(backbone)
    return find_timm_weights(backbone)
