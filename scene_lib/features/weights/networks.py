"""The base class of all weights, and the weights that timm publishes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from scene_lib.data.scene import compute_file_digest
from scene_lib.features.weights.hub import TENSORS, fetch_hub_file, format_hub_url
from scene_lib.runtime.devices import seed_global_generators
from scene_lib.runtime.errors import InputError

RANDOM_PREFIX = "random:"


@dataclass(frozen=True)
class Weights:
    """A network's weights, identified by their content.

    Parameters
    ----------
    name : str
        timm's full model name.
    file : Path or None
        The checkpoint. With None, the weights are initialised randomly from a fixed seed.
    digest : str
        Hash of the weights.
    interpolation : {"bicubic", "bilinear"}, default "bicubic"
        The filter with which `NetworkPass` resizes images for this network. `NetworkStep.get_weights` sets it.
    """

    name: str
    file: Path | None
    digest: str
    interpolation: str = field(default="bicubic", kw_only=True, compare=False)

    def __str__(self) -> str:
        return f"{'' if self.file else RANDOM_PREFIX}{self.name}@{self.digest[:16]}"

    @property
    def fixed_size(self) -> bool:
        """Whether the network has to be built for its input size, as most transformers do."""
        return get_timm_config(self.name).fixed_input_size

    @property
    def url(self) -> str:
        """The URL of the checkpoint."""
        return format_hub_url(get_timm_config(self.name).hf_hub_id, TENSORS)

    def build(self, size: int | None = None) -> Any:
        """Build the network.

        Parameters
        ----------
        size : int, optional
            The input size of a `fixed_size` network. By default, the size that it was trained at.

        Returns
        -------
        nn.Module
            In float32 on the CPU, in evaluation mode. Its `pretrained_cfg` contains the normalisation statistics.
        """
        try:
            with seed_global_generators(0), self.translate_load_errors():
                return self._create_network(size).eval()
        except InputError as error:
            if not size:
                raise
            # Building at the default size raises if the file is invalid. If it succeeds, `size` caused the error.
            trained_size = self.build().pretrained_cfg["input_size"][1]
            raise InputError(
                f"{self.name} does not support size={size}: its architecture or its weights are tied to the input "
                f"size. Use size={trained_size}."
            ) from error

    @contextmanager
    def translate_load_errors(self) -> Iterator[None]:
        """Convert the exceptions of a corrupt or mismatched checkpoint to an `InputError` with the download URL."""
        try:
            yield
        except (RuntimeError, SafetensorError, AssertionError, KeyError, ValueError, UnpicklingError) as error:
            cause = str(error).partition("\n")[0].rstrip(".:")
            advice = f" If it is damaged or of another network, replace it with {self.url}." if self.file else ""
            raise InputError(
                f"Cannot build {self.name} from {self.file or 'random weights'}: {cause}.{advice}"
            ) from error

    def _create_network(self, size: int | None) -> Any:
        import timm

        options: dict[str, Any] = {"img_size": size} if size else {}
        if self.file:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": self.file, "custom_load": False}}
        return timm.create_model(self.name, **options)


def find_timm_weights(backbone: str) -> Weights:
    """Locate or download the weights of a timm model.

    Parameters
    ----------
    backbone : str
        A timm model name, optionally after "random:".

    Returns
    -------
    Weights
    """
    name = backbone.removeprefix(RANDOM_PREFIX)
    config = get_timm_config(name)
    if backbone.startswith(RANDOM_PREFIX):
        return _create_random_weights(name)
    if not config.hf_hub_id:
        raise InputError(f"timm has no published weights for the backbone {backbone!r}.")
    name = f"{config.architecture}.{config.tag}" if config.tag else config.architecture
    file = fetch_hub_file(config.hf_hub_id, TENSORS, manual_path=f"{name}.safetensors")
    return Weights(name, file, compute_file_digest(file))


def get_timm_config(name: str) -> Any:
    """Look up a model in timm's registry.

    Parameters
    ----------
    name : str
        A timm model name, with or without a tag.

    Returns
    -------
    timm.models.PretrainedCfg
    """
    # Imported lazily: timm takes two seconds to import, and methods without a network do not need it.
    import timm

    with suppress(RuntimeError):
        if timm.is_model(name) and (config := timm.models.get_pretrained_cfg(name)):
            return config
    raise InputError(
        f"Unknown backbone {name!r}. It must be a timm name (timm.list_pretrained() lists them), "
        "'siglip' or a Places network."
    )


@cache
def _create_random_weights(name: str) -> Weights:
    state = Weights(name, None, "").build().state_dict()
    content = safetensors.torch.save({key: value.clone().contiguous() for key, value in state.items()})
    return Weights(name, None, hashlib.sha256(content).hexdigest())
