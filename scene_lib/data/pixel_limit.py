"""The library's limit on image size, enforced only in the thread that is decoding.

Pillow's limit, `Image.MAX_IMAGE_PIXELS`, is process-wide and rejects 200-megapixel photographs, and Pillow has no
per-call limit. Its size check is therefore wrapped: outside `apply_pixel_limit`, the wrapper calls Pillow's check.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

_max_pixels: ContextVar[int | None] = ContextVar("max_pixels", default=None)
_check_pillow_limit = Image._decompression_bomb_check


@contextmanager
def apply_pixel_limit(max_pixels: int) -> Iterator[None]:
    """Replace Pillow's limit in the current thread.

    Parameters
    ----------
    max_pixels : int
        Pillow raises `DecompressionBombError` for a larger image, and does not warn about a smaller one.

    Yields
    ------
    None
        The previous limit is restored when the block exits.
    """
    token = _max_pixels.set(max_pixels)
    try:
        yield
    finally:
        _max_pixels.reset(token)


def _check_size(size: tuple[int, int], **options: Any) -> None:
    if (max_pixels := _max_pixels.get()) is None:
        _check_pillow_limit(size, **options)
    elif size[0] * size[1] > max_pixels:
        raise Image.DecompressionBombError(f"{size[0]} × {size[1]} exceeds max_pixels={max_pixels}")


Image._decompression_bomb_check = _check_size
