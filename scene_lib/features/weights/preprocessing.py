"""The default input size and interpolation of each backbone, looked up by name without loading its weights."""

import re
from contextlib import suppress
from typing import NamedTuple

from scene_lib.features.weights.networks import RANDOM_PREFIX, get_timm_config
from scene_lib.features.weights.siglip import is_siglip
from scene_lib.runtime.errors import InputError

# The input size of the protocol (the evaluation settings of the book's results), and of the methods' default backbones.
PROTOCOL_SIZE = 224


class Preprocessing(NamedTuple):
    """How an image is resized for a network.

    Parameters
    ----------
    size : int, default 224
        Height and width of the input in pixels.
    interpolation : {"bicubic", "bilinear"}, default "bicubic"
        The resampling filter.
    """

    size: int = PROTOCOL_SIZE
    interpolation: str = "bicubic"


def get_preprocessing(backbone: str) -> Preprocessing:
    """Look up the preprocessing that a backbone was trained with.

    Two exceptions keep the protocol of the recorded results: DINOv2 runs at 224 pixels, the size of its authors' linear
    evaluation, and "vgg16.tv_in1k" with bicubic interpolation. Random weights use their architecture's size and bicubic
    interpolation.

    Parameters
    ----------
    backbone : str
        A name that `find_weights` accepts.

    Returns
    -------
    Preprocessing
        The protocol's values for a detector, a dense prediction model or an unknown name.
    """
    if is_siglip(backbone):
        match = re.search(r"patch\d+-(\d+)", backbone)
        return Preprocessing(int(match[1]) if match else PROTOCOL_SIZE)
    if backbone.startswith("places"):
        return Preprocessing(interpolation="bilinear")
    # `find_weights` reports an unknown name.
    with suppress(InputError):
        config = get_timm_config(backbone.removeprefix(RANDOM_PREFIX))
        size = PROTOCOL_SIZE if config.architecture.endswith("_dinov2") else max(config.input_size[1:])
        if backbone.startswith(RANDOM_PREFIX) or (config.architecture, config.tag) == ("vgg16", "tv_in1k"):
            return Preprocessing(size)
        return Preprocessing(size, config.interpolation)
    return Preprocessing()
