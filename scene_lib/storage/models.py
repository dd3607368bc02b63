"""Saved models: one safetensors file, with the structure as JSON in its metadata. Nothing is unpickled.

A part is one of the library's estimators, and a `StoredPart` is its class name, version and attributes as read from a
file. Migration updates the names that an earlier release stored to the current ones.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from scene_lib.runtime.devices import get_device
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import make_output_directory, require_replaceable, write_atomically
from scene_lib.storage.migrations import StoredPart, migrate_model_part
from scene_lib.storage.model_state import PIPELINE_STATE, build_estimator, resolve_class

FORMAT = 2
DOCUMENT_KEY = "scene_lib"
CHECKSUM_KEY = "sha256"
CONTAINER_TYPES = {"list": list, "tuple": tuple, "dict": dict}


def save_model(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. The file identifies its backbones' weights, and does not contain them.

    Parameters
    ----------
    model : estimator
        A fitted estimator or pipeline, made of this library's parts only.
    path : str or path-like
        The output file. An existing model is replaced; any other existing file raises `InputError`.

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> model = sl.create_method("tiny-image").fit(scenes)
    >>> sl.save_model(model, "rooms.safetensors")
    >>> restored = sl.load_model("rooms.safetensors")
    >>> restored.predict(scenes).tolist() == model.predict(scenes).tolist()
    True
    """
    path = Path(path)
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError("The model has not been fitted. Call `fit` or `train` before `save_model`.") from None
    validate_model_path(path)
    tensors: dict[str, torch.Tensor] = {}
    document = json.dumps({"format": FORMAT, "model": _encode_value(model, tensors)})
    metadata = {DOCUMENT_KEY: document, CHECKSUM_KEY: _compute_checksum(document, tensors)}
    make_output_directory(path.parent)
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def validate_model_path(path: Path) -> None:
    """Raise `InputError` if `save_model` would not write to `path`.

    Parameters
    ----------
    path : Path
        The intended output file.
    """

    def is_model(path: Path) -> bool:
        with suppress(InputError):
            return bool(_read_file(path))
        return False

    require_replaceable(path, "a saved model", is_model)


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read a model onto the current device, migrating state that an earlier release wrote.

    Parameters
    ----------
    path : str or path-like
        A file written by `save_model`.

    Returns
    -------
    estimator
        The fitted model.

    Raises
    ------
    InputError
        If the file is corrupt, has unknown or missing state, or names a class that is not this library's.
    """
    document, metadata, tensors = _read_file(Path(path))
    if document["format"] > FORMAT:
        raise InputError(f"{path} has model format {document['format']}, which needs a newer scene_lib.")
    has_checksum = document["format"] > 1 or CHECKSUM_KEY in metadata
    if has_checksum and metadata.get(CHECKSUM_KEY) != _compute_checksum(metadata[DOCUMENT_KEY], tensors):
        raise InputError(f"{path} is corrupt or was edited: its checksum does not match. Restore it from a copy.")
    try:
        root = _decode_node(document["model"], tensors)
        if not isinstance(root, StoredPart):
            raise InputError("its root is not an estimator")
        if tensors:
            raise InputError(f"no part uses its tensors {sorted(tensors)}")
        migrate_model_part(root)
        return build_estimator(root)
    except (ImportError, AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} contains a model that this scene_lib cannot build: {error}") from error


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, str], dict[str, torch.Tensor]]:
    """Return the parsed JSON document, the raw metadata and the tensors."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        document = json.loads(metadata[DOCUMENT_KEY])
        if not isinstance(document["format"], int):
            raise ValueError(f"its format is {document['format']!r}, not an integer")
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable scene_lib model ({error}).") from error
    return document, metadata, tensors


def _compute_checksum(document: str, tensors: dict[str, torch.Tensor]) -> str:
    """Return the SHA-256 of the JSON text and of each tensor's name, dtype, shape and bytes."""
    digest = hashlib.sha256(document.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _encode_value(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Return JSON for `value`, adding its tensors to `tensors`. A non-scalar becomes an object with a `kind`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, torch.Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        # Strides determine the summation order of a matrix product, and therefore its rounding.
        return {"kind": "tensor", "name": name, "strides": torch.empty_like(value, device="meta").stride()}
    if isinstance(value, np.ndarray):
        return {"kind": "array", "dtype": value.dtype.str, "items": value.tolist()}
    if type(value) in (list, tuple):
        return {"kind": type(value).__name__, "items": [_encode_value(item, tensors) for item in value]}
    if type(value) is dict:
        return {"kind": "dict", "items": [_encode_value(pair, tensors) for pair in value.items()]}
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    resolve_class(name)
    stored_names = PIPELINE_STATE if isinstance(value, Pipeline) else vars(value)
    state = {key: attribute for key, attribute in vars(value).items() if key in stored_names}
    return {
        "kind": "part",
        "class": name,
        "version": getattr(value, "version", 0),
        "state": _encode_value(state, tensors),
    }


def _decode_node(node: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Invert `_encode_value`, with a `StoredPart` for each estimator. Removes the tensors it uses from `tensors`."""
    if not isinstance(node, dict):
        return node
    if node["kind"] == "tensor":
        stored = tensors.pop(node["name"])
        return torch.empty_strided(stored.shape, node["strides"], dtype=stored.dtype, device=get_device()).copy_(stored)
    if node["kind"] == "array":
        return np.array(node["items"], dtype=node["dtype"])
    if node["kind"] == "part":
        return StoredPart(node["class"], node["version"], _decode_node(node["state"], tensors))
    return CONTAINER_TYPES[node["kind"]](_decode_node(item, tensors) for item in node["items"])
