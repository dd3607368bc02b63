"""Running on a Dask cluster: frozen features in shards of images, then one task per method.

Workers read the images from a shared file system, and exchange features through the cache. Dask retries the task of a
worker that dies, and the retry reuses the cached features.

Frozen features are those that depend on no fitted state, such as the outputs of a fixed pretrained network.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from scene_lib.data.scenes import Scenes
from scene_lib.features.backbone import ConvCells, NetworkStep
from scene_lib.features.depth.pictures import DepthPictures
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, describe_model, get_fit_kind, walk_estimators
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress

SHARD_SIZE = 256
CONNECT_TIMEOUT_SECONDS, POLL_SECONDS = 10, 0.05

_task_lock = threading.Lock()


class Cluster:
    """Runs feature extraction and tasks on Dask workers, with the caller's settings.

    Parameters
    ----------
    client : distributed.Client
        A connected client.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self.environment = settings.export_settings() | {"SCENE_LIB_PROGRESS": "0"}

    def extract_features(self, models: Sequence[Any], scenes: Scenes) -> None:
        """Compute the frozen features of `models` and store them in the cache.

        Parameters
        ----------
        models : sequence of estimators
            The unfitted models.
        scenes : Scenes
            The images, which are divided into shards of `SHARD_SIZE`.
        """
        if not settings.is_cache_enabled():
            return
        chains = list(
            {repr(describe_model(chain)): chain for model in models for chain in find_frozen_chains(model)}.values()
        )
        shards = [(chains, scenes[start : start + SHARD_SIZE]) for start in range(0, len(scenes), SHARD_SIZE)]
        # Errors are ignored here: a method that needs a failed shard recomputes it and reports the error.
        for _ in show_progress(self.run_tasks(_extract_shard, shards), label="Shards", total=len(shards), unit="shard"):
            pass

    def run_tasks(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        """Call `function` once per task on the workers.

        At most one task per worker is submitted at a time, because Dask counts a worker's death as a failure of every
        task assigned to it.

        Parameters
        ----------
        function : callable
            The function to call.
        tasks : sequence of tuple
            The positional arguments of each call.

        Yields
        ------
        (int, object)
            A task's index and its return value or exception, in order of completion.
        """
        pending, running = deque(enumerate(tasks)), dict[Any, int]()
        try:
            while pending or running:
                for _ in range(min(len(pending), max(1, len(self.client.nthreads())) - len(running))):
                    index, arguments = pending.popleft()
                    # Wrap the arguments: Dask would otherwise traverse them as a task graph and rebuild them.
                    running[
                        self.client.submit(_Job.run_task, _Job(self.environment, function, arguments), pure=False)
                    ] = index
                time.sleep(POLL_SECONDS)
                for future in [future for future in running if future.done()]:
                    if future.cancelled():
                        raise InputError("The Dask scheduler disconnected. Rerun to resume from the finished tasks.")
                    yield running.pop(future), future.exception() or future.result()
        finally:
            with suppress(OSError, RuntimeError):
                self.client.cancel(list(running))


@contextmanager
def connect_cluster(scheduler: Any) -> Iterator[Cluster]:
    """Connect to a Dask scheduler for the duration of a `with` block.

    Parameters
    ----------
    scheduler : str, path, Dask cluster or distributed.Client
        An address, a scheduler file, a cluster, or a client, which is left open.

    Yields
    ------
    Cluster
        The connection.
    """
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'scene-lib[dask]'.") from None
    if isinstance(scheduler, Client):
        yield Cluster(scheduler)
        return
    is_file = isinstance(scheduler, str | os.PathLike) and Path(scheduler).is_file()
    try:
        connection_options = {"scheduler_file": str(scheduler)} if is_file else {"address": scheduler}
        client = Client(**connection_options, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {scheduler}.", file=sys.stderr)
        yield Cluster(client)


def find_frozen_chains(model: Any, prefix: tuple[Step, ...] = ()) -> Iterator[tuple[Step, ...]]:
    """Find the sequences of steps that map scenes to features without fitted state.

    Parameters
    ----------
    model : object
        An estimator, or a container of estimators.
    prefix : tuple of Step
        The steps that precede `model`.

    Yields
    ------
    tuple of Step
        One sequence, in order of application.
    """
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            if not isinstance(step, DepthPictures):
                yield from find_frozen_chains(step, prefix)
                return
            prefix = (*prefix, step)
    elif isinstance(model, dict | list | tuple):
        for child in model.values() if isinstance(model, dict) else model:
            yield from find_frozen_chains(child, prefix)
    elif isinstance(model, Step) and all(get_fit_kind(part) != "learned" for part in walk_estimators(model)):
        yield (*prefix, model)
    elif hasattr(model, "get_params"):
        if isinstance(model, NetworkStep) and hasattr(model, "size"):
            yield (*prefix, ConvCells(model.backbone, (model.size,)))
        yield from find_frozen_chains(model.get_params(deep=False), prefix)


class _Job:
    """A function call with its settings, which Dask treats as an opaque argument."""

    def __init__(self, environment: dict[str, str], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.environment, self.function, self.arguments = environment, function, arguments

    def run_task(self) -> Any:
        """Call the function under a lock, because global seeds and thread counts are process-wide."""
        from distributed import get_worker

        with _task_lock, settings.override_settings(self.environment):
            torch.set_num_threads(get_worker().state.nthreads)
            return self.function(*self.arguments)


def _extract_shard(chains: Sequence[tuple[Step, ...]], scenes: Scenes) -> None:
    """Apply each chain to `scenes`, which caches its features."""
    for chain in chains:
        with suppress(InputError):
            outputs = scenes
            for step in chain:
                outputs = clone(step).fit_transform(outputs)
            # Local features are computed lazily, and only a network's are cached.
            if isinstance(outputs, LocalFeatures) and isinstance(chain[-1], NetworkStep):
                for _ in outputs:
                    pass
