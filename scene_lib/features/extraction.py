"""The loop from images to frozen features: batched, parallel, streaming and cached.

`extract_into` divides the images into batches, and `_Extraction.process_batch` runs each in a worker thread. The
stages of a batch are in `_Extraction.get_outputs`: look up the cache, then decode, compute and store what is missing.

A `Scene` is one image with its metadata. A frozen feature does not depend on the training data, and a by-product is an
output that is computed but was not requested. `cached_seconds` holds, by cache key, the computation time that a cache
hit saved, so that a run can be timed as if the cache were empty.
"""

import hashlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from scene_lib.data.images import DECODER_VERSION
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.features.acceleration.transfers import copy_to_device, copy_to_host
from scene_lib.runtime.cache import Entry, FeatureCache
from scene_lib.runtime.devices import get_device, use_exact_cudnn
from scene_lib.runtime.progress import show_progress
from scene_lib.runtime.stopwatch import get_cached_seconds
from scene_lib.runtime.workers import count_workers, map_in_threads

# A CPU is fastest when a batch's activations fit in its cache.
CPU_BATCH, ACCELERATOR_BATCH = 4, 64

Features = dict[str, torch.Tensor]
Result = TypeVar("Result")

_accelerator_lock = threading.Lock()


class Extractor(ABC):
    """A frozen function from one image to named tensors.

    Attributes
    ----------
    label : str
        The caption of the progress bar.
    key : str
        Identifies everything but the image that the outputs depend on: weights, preprocessing, precision and version.
    outputs : tuple of str
        The names of the tensors to return.
    cached : bool
        False for outputs that are large and cheap to compute. Such an extractor needs no `key`.
    """

    label: str
    key: str
    outputs: tuple[str, ...]
    cached: bool = True

    @property
    def cpu_batch_size(self) -> int:
        """The preferred number of images per call of `compute_outputs` on a CPU."""
        return CPU_BATCH

    def identify_input(self, scene: Scene) -> str:
        """Return the digest of the input. An extractor that reads depth includes the depth's digest."""
        return scene.digest

    def load_model(self) -> None:  # noqa: B027
        """Load the model. Called only on a cache miss, and possibly more than once."""

    @abstractmethod
    def read_input(self, scene: Scene) -> np.ndarray:
        """Decode the input for one image. Its shape is the same for all images."""

    def read_batch(self, scenes: Sequence[Scene]) -> torch.Tensor:
        """Return the stacked inputs `(batch, ...)`, on the CPU or on the device."""
        return torch.from_numpy(np.stack([self.read_input(scene) for scene in scenes]))

    @abstractmethod
    def compute_outputs(self, batch: torch.Tensor) -> Features:
        """Compute the `outputs` for stacked inputs, and any by-products to cache for other methods."""


def extract_into(
    callback: Callable[[list[Features]], Result], scenes: Scenes, *extractors: Extractor
) -> Iterator[Result]:
    """Extract features in batches, and apply a function to each batch.

    Parameters
    ----------
    callback : callable
        Receives each extractor's outputs, as float32 tensors `(batch, ...)` on the device. On a CPU it runs in the
        worker thread, while the batch is in that core's cache. In the consumer it would compete with the workers.
    scenes : Scenes
    *extractors : Extractor

    Yields
    ------
    object
        The results of `callback`, in the order of `scenes`.
    """
    is_cpu = get_device().type == "cpu"
    batch_size = chunk_size = CPU_BATCH if is_cpu else ACCELERATOR_BATCH
    if is_cpu:
        images_per_worker = len(scenes) // count_workers(len(scenes))
        preferred_size = min(images_per_worker, *(extractor.cpu_batch_size for extractor in extractors))
        batch_size *= max(1, preferred_size // chunk_size)
    batches = [scenes.items[start : start + batch_size] for start in range(0, len(scenes), batch_size)]
    process_batch = partial(_Extraction(count_workers(len(batches)), chunk_size).process_batch, extractors, callback)
    with show_progress(label=extractors[0].label, total=len(scenes), unit="image") as progress_bar:
        for batch, get_results in zip(batches, map_in_threads(process_batch, batches), strict=True):
            results = get_results()
            progress_bar.update(len(batch))
            yield from results


class _Extraction:
    """The state that the worker threads of one `extract_into` call share."""

    def __init__(self, thread_count: int, chunk_size: int) -> None:
        self.thread_count, self.chunk_size = thread_count, chunk_size
        self.device, self.cache, self.cached_seconds = get_device(), FeatureCache(), get_cached_seconds()
        self.load_lock = threading.Lock()
        # Workers decode concurrently, but only one at a time computes on an accelerator.
        is_cpu = self.device.type == "cpu"
        self.device_lock: AbstractContextManager[object] = nullcontext() if is_cpu else _accelerator_lock

    def process_batch(
        self, extractors: Sequence[Extractor], callback: Callable[[list[Features]], Result], scenes: Sequence[Scene]
    ) -> Callable[[], list[Result]]:
        """Run in a worker thread, and return the function with which the consumer gets the results of `callback`.

        On an accelerator that function does the last stage, so that queued batches keep no outputs in device memory.
        """
        pending: list[Features | torch.Tensor] = []
        for extractor in extractors:
            if extractor.cached:
                pending.append(self.get_outputs(extractor, scenes))
            else:
                self._load_model(extractor)
                pending.append(extractor.read_batch(scenes))

        def apply_callback() -> list[Result]:
            outputs = list(map(self._finish_on_device, extractors, pending))
            # The callback's batch size does not depend on the extractors' preferred size.
            chunks = (slice(start, start + self.chunk_size) for start in range(0, len(scenes), self.chunk_size))
            return [
                callback([{name: tensor[rows] for name, tensor in features.items()} for features in outputs])
                for rows in chunks
            ]

        if self.device.type != "cpu":
            return apply_callback
        results = apply_callback()
        return lambda: results

    def get_outputs(self, extractor: Extractor, scenes: Sequence[Scene]) -> Features:
        """Return a cached extractor's outputs `(batch, ...)`, on the CPU."""
        # Look up.
        keys = [f"{extractor.key} {extractor.identify_input(scene)}" for scene in scenes]
        outputs = {key: features for key in keys if (features := self._read_cache(key, extractor.outputs))}
        if missing := {key: scene for key, scene in zip(keys, scenes, strict=True) if key not in outputs}:
            self._load_model(extractor)
            start_time = time.perf_counter()
            # Decode.
            inputs = copy_to_device(extractor.read_batch(list(missing.values())), self.device)
            # Compute.
            with self._use_device():
                wait_for_outputs = copy_to_host(extractor.compute_outputs(inputs), self.device)
            computed = wait_for_outputs()
            # Store.
            seconds_per_image = (time.perf_counter() - start_time) / (len(missing) * self.thread_count)
            outputs |= self._write_cache(list(missing), computed, extractor.outputs, seconds_per_image)
        return {name: torch.stack([outputs[key][name] for key in keys]) for name in extractor.outputs}

    def _read_cache(self, key: str, names: Sequence[str]) -> Features | None:
        """Return one image's named outputs, or None unless all are cached."""
        entries = {name: entry for name in names if (entry := self.cache.read_entry(_compute_address(key, name)))}
        if set(entries) != set(names):
            return None
        self.cached_seconds.setdefault(key, max(entry.seconds for entry in entries.values()))
        return {name: entry.value for name, entry in entries.items()}

    def _load_model(self, extractor: Extractor) -> None:
        with self.load_lock:
            extractor.load_model()

    @contextmanager
    def _use_device(self) -> Iterator[None]:
        # A caller's autocast would put values of another precision in the cache.
        with self.device_lock, use_exact_cudnn(), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield

    def _write_cache(
        self, keys: Sequence[str], batch: Features, requested: Sequence[str], seconds_per_image: float
    ) -> dict[str, Features]:
        """Store each row of `batch` under its key, and return the rows by key."""
        # By-products must not evict requested features.
        names = batch if self.cache.get_size() < self.cache.limit / 2 else requested
        rows = {key: {name: batch[name][index] for name in names} for index, key in enumerate(keys)}
        self.cache.write_entries(
            {_compute_address(key, name): Entry(rows[key][name], seconds_per_image) for key in keys for name in names}
        )
        for key in keys:
            self.cached_seconds.setdefault(key, 0.0)
        return rows

    def _finish_on_device(self, extractor: Extractor, pending: Features | torch.Tensor) -> Features:
        """Return float32 outputs on the device, from cached outputs or from an uncached extractor's inputs."""
        with self._use_device():
            outputs = (
                extractor.compute_outputs(copy_to_device(pending, self.device))
                if isinstance(pending, torch.Tensor)
                else pending
            )
            return {name: copy_to_device(outputs[name], self.device).float() for name in extractor.outputs}


def _compute_address(key: str, output_name: str) -> str:
    return hashlib.sha256(f"decoder {DECODER_VERSION} {key} {output_name}".encode()).hexdigest()[:40]


def extract_all(scenes: Scenes, extractor: Extractor, output_name: str) -> torch.Tensor:
    """Extract one output for all images.

    Parameters
    ----------
    scenes : Scenes
    extractor : Extractor
    output_name : str
        One of `extractor.outputs`.

    Returns
    -------
    Tensor of shape (images, ...)
    """
    return concatenate_batches(extract_into(lambda outputs: outputs[0][output_name], scenes, extractor), len(scenes))


def concatenate_outputs(
    batches: Iterable[Sequence[torch.Tensor]],
    row_count: int,
    allocate: Callable[[torch.Tensor, tuple[int, ...]], torch.Tensor] = torch.Tensor.new_empty,
) -> list[torch.Tensor]:
    """Copy batches into preallocated tensors. Collecting them for `torch.cat` would fragment the heap.

    Parameters
    ----------
    batches : iterable of sequence of Tensor
        Each batch has one tensor `(batch, ...)` per output.
    row_count : int
        The total number of rows in all batches.
    allocate : callable, optional
        Creates an output from its first batch and its shape. By default, on the device of that batch.

    Returns
    -------
    list of Tensor of shape (row_count, ...)
    """
    outputs: list[torch.Tensor] = []
    offset = 0
    for batch in batches:
        outputs = outputs or [allocate(tensor, (row_count, *tensor.shape[1:])) for tensor in batch]
        for output, tensor in zip(outputs, batch, strict=True):
            output[offset : offset + len(tensor)] = tensor
        offset += len(batch[0])
    return outputs


def concatenate_batches(batches: Iterable[torch.Tensor], row_count: int) -> torch.Tensor:
    """Apply `concatenate_outputs` to batches that have a single output.

    Parameters
    ----------
    batches : iterable of Tensor of shape (batch, ...)
    row_count : int
        The total number of rows in all batches.

    Returns
    -------
    Tensor of shape (row_count, ...)
    """
    outputs = concatenate_outputs(zip(batches), row_count)
    return outputs[0] if outputs else torch.empty(0, device=get_device())


def get_or_compute(key: str, compute: Callable[[], torch.Tensor]) -> torch.Tensor:
    """Return a frozen feature of something other than an image, such as a prompt, from the cache if possible.

    Parameters
    ----------
    key : str
        Identifies everything that the feature depends on.
    compute : callable
        Computes the feature on a cache miss.

    Returns
    -------
    Tensor
    """
    cache, address = FeatureCache(), _compute_address(key, "value")
    if entry := cache.read_entry(address):
        get_cached_seconds().setdefault(key, entry.seconds)
        return entry.value.to(get_device())
    start_time = time.perf_counter()
    value = compute()
    cache.write_entries({address: Entry(value.cpu(), time.perf_counter() - start_time)})
    get_cached_seconds().setdefault(key, 0.0)
    return value
