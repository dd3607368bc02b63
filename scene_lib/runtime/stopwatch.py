"""Timing a computation as if the cache were empty."""

import time
from contextvars import ContextVar
from typing import Self

_active_stopwatch: ContextVar["ColdStopwatch | None"] = ContextVar("stopwatch", default=None)


class ColdStopwatch:
    """Times a block as if the cache had been empty, by adding the recorded computation time of each cache hit."""

    def __enter__(self) -> Self:
        self.cached_seconds: dict[str, float] = {}
        self._token = _active_stopwatch.set(self)
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start + sum(self.cached_seconds.values())
        _active_stopwatch.reset(self._token)


def get_cached_seconds() -> dict[str, float]:
    """Return the running stopwatch's record of cache hits, which the caller updates in place.

    Returns
    -------
    dict of str to float
        By cache key, the seconds of computation that a hit saved. A new, empty dictionary if no stopwatch is running.
    """
    stopwatch = _active_stopwatch.get()
    return stopwatch.cached_seconds if stopwatch else {}
