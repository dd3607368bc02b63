"""Copies between the host and a CUDA device that overlap with computation, and JPEG decoding on the device.

A `Scene` is one image with its metadata. A `FileScene` reads its image from a file.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import torch
from torch.nn.functional import interpolate

from scene_lib.data.images import read_plain_jpeg
from scene_lib.data.scene import FileScene, Scene
from scene_lib.runtime.devices import CPU

# A larger image decodes faster at a reduced size on the CPU, and a batch of them would exhaust a small GPU's memory.
MAX_DEVICE_DECODE_PIXELS = 10**6

_decoder_lock = threading.Lock()


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def copy_to_device(batch: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device. On CUDA, the copy uses pinned memory and a separate stream.

    Parameters
    ----------
    batch : Tensor
    device : torch.device

    Returns
    -------
    Tensor
        `batch` itself, if it is already on `device`.
    """
    if device.type != "cuda" or batch.is_cuda:
        return batch.to(device)
    with torch.cuda.stream(_get_copy_stream(device)):
        copy = batch.pin_memory().to(device, non_blocking=True)
    _get_copy_stream(device).synchronize()
    copy.record_stream(torch.cuda.current_stream(device))
    return copy


def copy_to_host(tensors: Mapping[str, torch.Tensor], device: torch.device) -> Callable[[], dict[str, torch.Tensor]]:
    """Start copying tensors to the host.

    Parameters
    ----------
    tensors : mapping of str to Tensor
    device : torch.device
        The device that they are on.

    Returns
    -------
    callable
        Blocks until the copies are complete, and returns them by name.
    """
    copies = {name: tensor.to(CPU, non_blocking=device.type == "cuda") for name, tensor in tensors.items()}
    event = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def wait_for_copies() -> dict[str, torch.Tensor]:
        if event:
            event.synchronize()
        return copies

    return wait_for_copies


def decode_on_device(
    scenes: Sequence[Scene], size: int, device: torch.device, read_on_host: Callable[[Scene], np.ndarray]
) -> torch.Tensor:
    """Decode images and resize them to squares, with torchvision on `device` for those that `read_plain_jpeg` accepts.

    Parameters
    ----------
    scenes : sequence of Scene
    size : int
        Output height and width in pixels.
    device : torch.device
    read_on_host : callable
        Returns one scene's pixels `(size, size, 3)`. It reads all other images, and the whole batch if torchvision's
        decoder is missing or fails.

    Returns
    -------
    Tensor of shape (batch, size, size, 3) and dtype uint8
    """
    try:
        images = _decode_jpegs(scenes, size, device)
    # `decode_jpeg` is deprecated, so its import or signature may fail too. `read_on_host` reports a corrupt file.
    except Exception:
        images = {}
    if remaining := [index for index in range(len(scenes)) if index not in images]:
        pixels = torch.from_numpy(np.stack([read_on_host(scenes[index]) for index in remaining]))
        images |= zip(remaining, copy_to_device(pixels, device), strict=True)
    return torch.stack([images[index] for index in range(len(scenes))])


def _decode_jpegs(scenes: Sequence[Scene], size: int, device: torch.device) -> dict[int, torch.Tensor]:
    """Return the resized pixels `(size, size, 3)` of the supported JPEG files, by index in `scenes`."""
    from torchvision.io import ImageReadMode, decode_jpeg

    encoded = {
        index: torch.frombuffer(content, dtype=torch.uint8)
        for index, scene in enumerate(scenes)
        if isinstance(scene, FileScene) and (content := read_plain_jpeg(scene.path, MAX_DEVICE_DECODE_PIXELS))
    }
    with _decoder_lock:
        decoded = decode_jpeg(list(encoded.values()), ImageReadMode.RGB, device) if encoded else []
    images_by_shape: dict[torch.Size, dict[int, torch.Tensor]] = defaultdict(dict)
    for index, image in zip(encoded, decoded, strict=True):
        images_by_shape[image.shape][index] = image
    resized: dict[int, torch.Tensor] = {}
    for images in images_by_shape.values():
        batch = interpolate(torch.stack(list(images.values())).float(), (size, size), mode="bicubic", antialias=True)
        resized |= zip(images, batch.round_().clamp_(0, 255).byte().permute(0, 2, 3, 1), strict=True)
    return resized
