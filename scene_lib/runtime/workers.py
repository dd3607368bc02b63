"""Running independent tasks on all cores."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from scene_lib.runtime.devices import get_device

Task = TypeVar("Task")
Output = TypeVar("Output")


def count_workers(task_count: int) -> int:
    """Return the number of threads that `map_in_threads` uses.

    Parameters
    ----------
    task_count : int
        The number of tasks.

    Returns
    -------
    int
        From 1 to torch's thread count, and no more than one per task. Always 1 on MPS.
    """
    # torch's MPS backend is not thread-safe.
    return 1 if get_device().type == "mps" else max(1, min(task_count, torch.get_num_threads()))


def map_in_threads(function: Callable[[Task], Output], tasks: Sequence[Task]) -> Generator[Output, None, None]:
    """Apply `function` to `tasks` in threads, which divide torch's cores between them.

    This is faster than parallelising each operation: tasks need no synchronisation barriers, and one task's image
    decoding overlaps the others' matrix products.

    Parameters
    ----------
    function : callable
        Called with one task, under the caller's `config_context`.
    tasks : sequence

    Yields
    ------
    object
        The outputs, in the order of `tasks`. At most two tasks per thread run ahead, which bounds the memory.
    """
    core_count, thread_count = torch.get_num_threads(), count_workers(len(tasks))
    if thread_count == 1:
        yield from map(function, tasks)
        return
    pool = ThreadPoolExecutor(thread_count, initializer=_set_thread_cores, initargs=(core_count // thread_count,))
    pending: deque[Future[Output]] = deque()
    blas, default_limits = _get_openblas_controller()
    blas.limit(limits=core_count // thread_count)
    try:
        for task in tasks:
            pending.append(pool.submit(copy_context().run, function, task))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        default_limits.restore_original_limits()
        # The workers' setting is also the default for threads that start later.
        torch.set_num_threads(core_count)


@cache
def _get_openblas_controller() -> tuple[ThreadpoolController, Any]:
    """Return NumPy's thread pool and its initial size. Calls may overlap, so each restores that size."""
    blas = ThreadpoolController().select(internal_api="openblas")
    return blas, blas.limit()


def _set_thread_cores(core_count: int) -> None:
    # A thread adopts the process's default at its first call into torch, which would undo the setting.
    torch.get_num_threads()
    torch.set_num_threads(core_count)
