"""A backbone's outputs as the inputs of a head: frozen and cached, or computed with gradients.

A head is the model between a backbone's outputs and the class scores. `Maps` is a stream: a transformer from images to
a head's input tensors. A `NetworkPass` extracts layers of a frozen network in one forward pass. `Taps` wraps a network
and returns its named intermediate outputs. The layer "map" is the backbone's last feature map.
"""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import interpolate

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import as_scenes
from scene_lib.data.views import Mirrored
from scene_lib.features.backbone import NetworkPass, NetworkStep, build_network
from scene_lib.features.extraction import Features, concatenate_outputs, extract_into
from scene_lib.features.image_ops import normalise_images
from scene_lib.features.taps import Taps, get_output_name, list_stage_names, read_layer
from scene_lib.features.weights import Weights, find_weights
from scene_lib.parts import validate_counts
from scene_lib.runtime import settings
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

# A larger tensor of training inputs is memory-mapped to a temporary file in the cache directory.
MAX_IN_MEMORY_BYTES = 2 * 10**9


def allocate_on_host(batch: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Allocate an output of `concatenate_outputs` on the CPU, memory-mapped if it is large.

    Parameters
    ----------
    batch : Tensor
        A tensor of the required dtype.
    shape : tuple of int

    Returns
    -------
    Tensor
        Uninitialised.
    """
    dtype = batch.dtype
    if (byte_count := math.prod(shape) * dtype.itemsize) <= MAX_IN_MEMORY_BYTES:
        return torch.empty(shape, dtype=dtype, device=CPU)
    settings.get_cache_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=settings.get_cache_directory()) as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=byte_count)).view(dtype).view(shape)


def average_with_mirror(original: torch.Tensor, mirrored: torch.Tensor) -> torch.Tensor:
    """Average the outputs for an image and for its mirror image, so that the result is equivariant to mirroring.

    Parameters
    ----------
    original : Tensor
        Maps `(batch, height, width, channels)` or vectors `(batch, channels)`.
    mirrored : Tensor
        The same outputs for the mirrored images. Maps are flipped back before averaging.

    Returns
    -------
    Tensor
        The average, with the shape of `original`.
    """
    return (original + (mirrored.flip(2) if mirrored.ndim == 4 else mirrored)) / 2


class MirrorPass(NetworkPass):
    """A `NetworkPass` over the horizontally flipped images."""

    supports_large_batches = supports_device_decoding = False

    def identify_input(self, scene: Scene) -> str:
        return Mirrored.of(scene).digest

    def read_input(self, scene: Scene) -> np.ndarray:
        return super().read_input(Mirrored.of(scene))


@dataclass(frozen=True)
class TunedWeights(Weights):
    """A `base` network with some of its parameters replaced by those in `state`."""

    base: Weights
    state: dict[str, torch.Tensor] = field(compare=False)

    @property
    def fixed_size(self) -> bool:
        return self.base.fixed_size

    def _create_network(self, size: int | None) -> Any:
        network = self.base.build(size)
        network.load_state_dict(network.state_dict() | self.state)
        return network


class Maps(NetworkStep):
    """Extracts layers of a backbone at several input sizes, as the inputs of a head.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Name of the pre-trained network.
    sizes : Sequence[int], default=(224,)
        Input sizes in pixels.
    layers : Sequence[str], default=("map",)
        Layer names, as `scene_lib.features.taps.Taps` lists them.
    mirror : bool, default=False
        Whether to average each output with that of the mirrored image, at the cost of a second forward pass.

    Attributes
    ----------
    weights_ : str
        Identifier of the pre-trained weights.
    tuned_ : dict[str, Tensor]
        The fine-tuned parameters; empty for a frozen backbone. Outputs are cached only while it is empty.
    digest_ : str
        SHA-256 of `tuned_`; empty for a frozen backbone.
    """

    fit_kind = "frozen"

    def __init__(
        self,
        backbone: str = "resnet18",
        sizes: Sequence[int] = (224,),
        layers: Sequence[str] = ("map",),
        mirror: bool = False,
    ) -> None:
        self.backbone = backbone
        self.sizes = sizes
        self.layers = layers
        self.mirror = mirror

    def fit(self, X: Any, y: Any = None) -> Self:
        validate_counts(self, "sizes", allow_sequence=True)
        self.tuned_: dict[str, torch.Tensor] = {}
        self.digest_ = ""
        if "logits" in self.layers and isinstance(find_weights(self.backbone).build().get_classifier(), nn.Identity):
            raise InputError(
                f"{self.backbone} has no classifier, so it has no 'logits' layer for soft labels. "
                "Choose another backbone."
            )
        return super().fit(X)

    def set_tuned_parameters(self, parameters: dict[str, torch.Tensor]) -> None:
        """Store fine-tuned parameters, by name, for `transform` to use instead of the pre-trained ones."""
        self.tuned_ = {name: value.detach().contiguous() for name, value in parameters.items()}
        self.digest_ = hashlib.sha256(safetensors.torch.save(self.tuned_)).hexdigest()

    def transform(self, X: Any) -> list[torch.Tensor]:
        """Extract the layers.

        Parameters
        ----------
        X : Scenes or sequence
            The images, in any form that `as_scenes` accepts.

        Returns
        -------
        list[Tensor]
            CPU tensors `(images, height, width, channels)` or `(images, channels)`: all layers at the first size, then
            all at the next.
        """
        scenes, weights = as_scenes(X), self.get_weights()
        if self.tuned_:
            weights = TunedWeights(weights.name, weights.file, self.digest_, weights, self.tuned_)
        pass_types = (NetworkPass, MirrorPass)[: 1 + self.mirror]
        passes = [pass_type(weights, size, self.layers) for pass_type in pass_types for size in self.sizes]
        for network_pass in passes:
            network_pass.cached = not self.tuned_
        return concatenate_outputs(extract_into(self.select_outputs, scenes, *passes), len(scenes), allocate_on_host)

    def select_outputs(self, pass_outputs: Sequence[Features]) -> list[torch.Tensor]:
        """Select `layers` from one pass per size, followed by one mirrored pass per size if `mirror` is set."""
        outputs = [read_layer(features, layer) for features in pass_outputs for layer in self.layers]
        half = len(outputs) // 2
        return list(map(average_with_mirror, outputs[:half], outputs[half:])) if self.mirror else outputs


class TrainableMaps(nn.Module):
    """The differentiable counterpart of `Maps`, on square images `(batch, 3, size, size)` with values in 0…255.

    It stays in evaluation mode, so batch normalisation keeps its pre-trained statistics: those of a small training
    set's batches would only add noise.

    Parameters
    ----------
    maps : Maps
        The stream whose backbone, sizes and layers are used.
    """

    def __init__(self, maps: Maps) -> None:
        super().__init__()
        weights = maps.get_weights()
        if weights.fixed_size and len(maps.sizes) > 1:
            raise InputError(
                f"{weights.name} has a fixed input size, so it cannot be fine-tuned with sizes={maps.sizes}. "
                "Pass one size."
            )
        network, self.fixed_input_size = build_network(weights, maps.sizes[0] if weights.fixed_size else None)
        self.maps, self.taps = maps, Taps(network, [get_output_name(layer) for layer in maps.layers])
        self.mean, self.std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        resized = []
        for size in self.maps.sizes:
            input_size = self.fixed_input_size or size
            batch = (
                images
                if images.shape[2] == input_size
                else interpolate(images, input_size, mode="bicubic", antialias=True)
            )
            batch = normalise_images(batch.permute(0, 2, 3, 1), self.mean, self.std)
            resized.append(batch.contiguous(memory_format=torch.channels_last))
        mirrored = [batch.flip(3) for batch in resized if self.maps.mirror]
        return self.maps.select_outputs([self.taps(batch) for batch in resized + mirrored])

    def group_parameters_by_stage(self) -> list[dict[str, nn.Parameter]]:
        """Return the parameters that affect the outputs, top stage first. That stage includes any later layers."""
        network = self.taps.network
        module_names = [name for name, _ in network.named_modules()]
        stage_end_indices = [
            max(index for index, name in enumerate(module_names) if f"{name}.".startswith(f"{stage}."))
            for stage in list_stage_names(network)[:-1]
        ]
        stages: list[dict[str, nn.Parameter]] = [{} for _ in range(len(stage_end_indices) + 1)]
        for name, parameter in self._find_used_parameters().items():
            stages[np.searchsorted(stage_end_indices, module_names.index(name.rpartition(".")[0]))][name] = parameter
        return [stage for stage in reversed(stages) if stage]

    @torch.enable_grad()
    def _find_used_parameters(self) -> dict[str, nn.Parameter]:
        parameters = dict(self.taps.network.requires_grad_().named_parameters())
        outputs = self(next(self.parameters()).new_zeros(1, 3, 1, 1))
        gradients = torch.autograd.grad(
            [output.sum() for output in outputs], list(parameters.values()), allow_unused=True
        )
        return {
            name: parameters[name] for name, gradient in zip(parameters, gradients, strict=True) if gradient is not None
        }
