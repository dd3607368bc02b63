"""The feature extractor for timm networks, and the two pipeline steps that are built on it.

`Taps` wraps a network and returns its named intermediate outputs. An `Extractor` maps images to named tensors, which
are cached under its `key`. A `Scene` is one image with its metadata.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from PIL import Image

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import as_scenes
from scene_lib.features.acceleration.inference import RESNET_BATCH_PIXELS, is_resnet, optimise_for_inference
from scene_lib.features.acceleration.transfers import decode_on_device
from scene_lib.features.extraction import CPU_BATCH, Extractor, Features, concatenate_batches, extract_into
from scene_lib.features.image_ops import normalise_images
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.features.taps import MEAN_PREFIX, Taps, get_output_name, read_layer
from scene_lib.features.weights import Weights, find_weights
from scene_lib.features.weights.preprocessing import get_preprocessing
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError

VERSION = 1


def resize_to_square(scene: Scene, size: int, interpolation: str = "bicubic") -> np.ndarray:
    """Resize a whole image to a square.

    Parameters
    ----------
    scene : Scene
    size : int
        Output height and width in pixels.
    interpolation : str, default="bicubic"
        The name of a Pillow resampling filter.

    Returns
    -------
    ndarray of shape (size, size, 3) and dtype uint8
    """
    resampling = Image.Resampling[interpolation.upper()]
    return np.asarray(scene.read_for_resizing(size).resize((size, size), resampling).convert("RGB"))


class NetworkPass(Extractor):
    """One forward pass: extracts layers of a frozen network from the whole image, resized to a square.

    Nothing is cropped: a scene has no central subject, and feature-map positions stay aligned with the image.

    Parameters
    ----------
    weights : Weights
        The network, and the interpolation of its input.
    size : int or None
        Input height and width in pixels. None selects the backbone's default.
    layers : sequence of str
        Layer names, as `Taps` defines them.

    Attributes
    ----------
    supports_large_batches : bool
        Whether a ResNet may get more than `CPU_BATCH` images at once. False in subclasses that need more memory.
    supports_device_decoding : bool
        Whether `decode_on_device` may replace `read_input` on CUDA. False in a subclass that overrides it.
    """

    supports_large_batches: ClassVar[bool] = True
    supports_device_decoding: ClassVar[bool] = True

    def __init__(self, weights: Weights, size: int | None, layers: Sequence[str]) -> None:
        self.weights, self.size = weights, get_preprocessing(weights.name).size if size is None else size
        self.layers = self.outputs = tuple(dict.fromkeys(map(get_output_name, layers)))
        self.device, self.precision = devices.get_device(), devices.get_precision()
        self.label = weights.name
        self.key = (
            f"network {VERSION} {weights} {self.size} {weights.interpolation} {self.precision} {self.device.type}"
        )

    @property
    def cpu_batch_size(self) -> int:
        if self.supports_large_batches and is_resnet(self.weights.name):
            return max(CPU_BATCH, RESNET_BATCH_PIXELS // self.size**2)
        return CPU_BATCH

    def load_model(self) -> None:
        if hasattr(self, "taps"):
            return
        size, dtype = self.size if self.weights.fixed_size else None, devices.PRECISIONS[self.precision]
        self.taps, built_size = _build_for_inference(self.weights, size, self.layers, self.device, dtype)
        self.input_size = built_size or self.size

    def read_input(self, scene: Scene) -> np.ndarray:
        return resize_to_square(scene, self.input_size, self.weights.interpolation)

    def read_batch(self, scenes: Sequence[Scene]) -> torch.Tensor:
        if self.device.type == "cuda" and self.supports_device_decoding and self.weights.interpolation == "bicubic":
            return decode_on_device(scenes, self.input_size, self.device, self.read_input)
        return super().read_batch(scenes)

    def normalise_pixels(self, batch: torch.Tensor) -> torch.Tensor:
        """Normalise pixels `(batch, size, size, 3)` to the network's input `(batch, 3, size, size)`, channels-last."""
        config = self.taps.network.pretrained_cfg
        return normalise_images(batch, config["mean"], config["std"]).to(devices.PRECISIONS[self.precision])

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        with _translate_size_errors(self.weights, self.input_size):
            return self.taps(self.normalise_pixels(batch))


@contextmanager
def _translate_size_errors(weights: Weights, size: int) -> Iterator[None]:
    """Convert the shape errors of a forward pass to an `InputError` that names `size`."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        default_size = get_preprocessing(weights.name).size
        advice = "" if size == default_size else f" (its default is size={default_size})"
        raise InputError(
            f"{weights.name} cannot run at size {size}{advice}: {str(error) or type(error).__name__}"
        ) from error


def build_network(weights: Weights, size: int | None) -> tuple[Any, int | None]:
    """Build a network for an input size.

    Parameters
    ----------
    weights : Weights
    size : int or None
        The input size of a fixed-size network, and None for any other.

    Returns
    -------
    network : nn.Module
    size : int or None
        `size`, rounded to a multiple of the network's patch size.
    """
    network = weights.build(size)
    patch_size = getattr(getattr(network, "patch_embed", None), "patch_size", None)
    if size and isinstance(patch_size, tuple) and size % patch_size[0]:
        size = max(1, round(size / patch_size[0])) * patch_size[0]
        network = weights.build(size)
    return network, size


@lru_cache(maxsize=4)
def _build_for_inference(
    weights: Weights, size: int | None, layers: tuple[str, ...], device: torch.device, dtype: torch.dtype
) -> tuple[Taps, int | None]:
    """Return the network optimised for inference, and the input size from `build_network`."""
    network, size = build_network(weights, size)
    taps, probe_size = Taps(network, layers), size or network.pretrained_cfg["input_size"][1]
    with _translate_size_errors(weights, probe_size):
        optimise_for_inference(taps, probe_size, f"{weights} {size}", device, dtype)
    return taps.to(device, dtype, memory_format=torch.channels_last), size  # type: ignore[call-overload]


class NetworkStep(Step):
    """The base class of steps that run a frozen `backbone`.

    Attributes
    ----------
    weights_ : str
        Name and digest of the weights at `fit`. Running on other weights raises `InputError`.
    interpolation_ : str
        The filter with which images are resized.
    """

    version = VERSION
    # `fit` stores only state that is independent of the training data.
    fit_kind = "frozen"
    backbone: str

    def fit(self, X: Any, y: Any = None) -> Self:
        self.weights_ = str(find_weights(self.backbone))
        self.interpolation_ = get_preprocessing(self.backbone).interpolation
        return self

    def get_weights(self) -> Weights:
        """Return the backbone's weights, with the fitted interpolation or, before `fit`, the backbone's default."""
        weights = find_weights(self.backbone)
        if not hasattr(self, "weights_"):
            return replace(weights, interpolation=get_preprocessing(self.backbone).interpolation)
        if self.weights_ != str(weights):
            raise InputError(f"The model was fitted on the weights {self.weights_}, but {weights} were found.")
        return replace(weights, interpolation=self.interpolation_)

    def _create_passes(self, sizes: Sequence[int | None], layers: Sequence[str]) -> list[NetworkPass]:
        return [NetworkPass(self.get_weights(), size, layers) for size in sizes]


class GlobalFeature(NetworkStep):
    """Describe each image by one vector: `transform` returns a tensor of shape `(image_count, dim)`.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Any timm name, or another name that `find_weights` accepts.
    layers : sequence of str, default=("embedding",)
        The layers to concatenate, as `scene_lib.features.taps.Taps` defines them. Feature maps are averaged over their
        positions.
    size : int, optional
        Input height and width in pixels. By default, the size that the backbone was trained at.
    """

    def __init__(
        self, backbone: str = "resnet18", layers: Sequence[str] = ("embedding",), size: int | None = None
    ) -> None:
        self.backbone = backbone
        self.layers = layers
        self.size: Any = size

    def get_output_names(self) -> list[str]:
        """Return the names of the `layers` among the outputs of `Taps`."""
        layers = [self.layers] if isinstance(self.layers, str) else self.layers
        vector_layers = ("class-token", "embedding", "logits")
        return [layer if layer in vector_layers else MEAN_PREFIX + layer.removeprefix(MEAN_PREFIX) for layer in layers]

    def transform(self, X: Any) -> torch.Tensor:
        if self.size is not None:
            validate_counts(self, "size")
        names, scenes = self.get_output_names(), as_scenes(X)

        def concatenate_layers(outputs: list[Features]) -> torch.Tensor:
            return torch.cat([read_layer(outputs[0], name) for name in names], 1)

        return concatenate_batches(
            extract_into(concatenate_layers, scenes, *self._create_passes([self.size], names)), len(scenes)
        )


class ConvCells(NetworkStep):
    """Use every position of a feature map as a local descriptor: `transform` returns `LocalFeatures`.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Any timm name, or another name that `find_weights` accepts.
    sizes : sequence of int, optional
        The input sizes in pixels, whose descriptors are concatenated. By default, the size that the backbone was
        trained at.
    layer : str, default="map"
        A layer that returns a feature map, as `scene_lib.features.taps.Taps` defines them.
    """

    def __init__(self, backbone: str = "resnet18", sizes: Sequence[int] | None = None, layer: str = "map") -> None:
        self.backbone = backbone
        self.sizes = sizes
        self.layer = layer

    def transform(self, X: Any) -> LocalFeatures:
        if self.sizes is not None:
            validate_counts(self, "sizes", allow_sequence=True)
        layer, sizes = self.layer, [None] if self.sizes is None else np.ravel(self.sizes).tolist()

        def build_batch(*outputs_by_size: Features) -> LocalBatch:
            if read_layer(outputs_by_size[0], layer).ndim != 4:
                raise InputError(f"layer={layer!r} returns a vector, not a feature map.")
            return LocalBatch.from_maps(*(outputs[layer] for outputs in outputs_by_size))

        return LocalFeatures.from_extractors(as_scenes(X), build_batch, *self._create_passes(sizes, [layer]))
