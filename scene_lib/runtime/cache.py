"""Frozen features on disk: one checksummed file for each image and feature.

Frozen features are the outputs of an extractor that is not trained, so they can be reused between runs.
"""

import os
import struct
import warnings
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from filelock import FileLock

from scene_lib.runtime import settings
from scene_lib.runtime.files import write_atomically

SECONDS_STRUCT = struct.Struct("<d")


class Entry(NamedTuple):
    """A cached feature tensor, and its computation time in seconds."""

    value: torch.Tensor
    seconds: float


class FeatureCache:
    """A store of tensors for concurrent processes. Above its size limit, it evicts the least recently used."""

    def __init__(self) -> None:
        self.directory = settings.get_cache_directory() / "features"
        self.limit = settings.get_cache_limit()
        self.enabled = settings.is_cache_enabled()

    def read_entry(self, key: str) -> Entry | None:
        """Return the entry for `key`, or None if it is missing or corrupt."""
        if not self.enabled:
            return None
        path = self._get_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        body = content[4:]
        if not body or content[:4] != _compute_checksum(body):
            return None
        with suppress(OSError):
            os.utime(path)
        return Entry(safetensors.torch.load(body[SECONDS_STRUCT.size :])["value"], *SECONDS_STRUCT.unpack_from(body))

    def write_entries(self, entries: Mapping[str, Entry]) -> None:
        """Store entries. A full or read-only disk gives a warning, and the computation continues."""
        if not self.enabled:
            return
        written_bytes = 0
        try:
            for key, (value, seconds) in entries.items():
                body = SECONDS_STRUCT.pack(seconds) + safetensors.torch.save({"value": value.contiguous()})
                write_atomically(self._get_path(key), _compute_checksum(body) + body)
                written_bytes += _round_to_blocks(len(body) + 4)
            with FileLock(self.directory / "lock", poll_interval=0.002):
                size = self.get_size() + written_bytes
                write_atomically(
                    self.directory / "size", b"%d" % (self._evict_entries() if size > self.limit else size)
                )
        except OSError as error:
            warnings.warn(f"Features are not being cached in {self.directory}: {error.strerror}", stacklevel=1)

    def get_size(self) -> int:
        """Return the bytes in use, from a running total: a scan at every write would take quadratic time."""
        try:
            return int((self.directory / "size").read_bytes())
        except (OSError, ValueError):
            return sum(size for _, size, _ in self._scan_entries())

    def _evict_entries(self) -> int:
        """Delete the least recently used entries down to 90% of `limit`, and return the remaining size in bytes."""
        entries = sorted(self._scan_entries())
        total = sum(size for _, size, _ in entries)
        for _, size, path in entries:
            if total <= 0.9 * self.limit:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total

    def _scan_entries(self) -> list[tuple[int, int, Path]]:
        """Return each entry's modification time in nanoseconds, size in bytes and path."""
        entries = []
        for path in self.directory.glob("*/[0-9a-f]*"):
            with suppress(FileNotFoundError):
                file_stat = path.stat()
                entries.append((file_stat.st_mtime_ns, _round_to_blocks(file_stat.st_size), path))
        return entries

    def _get_path(self, key: str) -> Path:
        return self.directory / key[:2] / key


def _compute_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def _round_to_blocks(size: int) -> int:
    """Round `size` up to whole disk blocks, which doubles the size of a short vector."""
    return -(-size // 4096) * 4096
