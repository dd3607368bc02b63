"""Camera intrinsics, and the `camera.json` of a dataset with depth."""

import json
import math
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from scene_lib.runtime.errors import InputError


class Camera(NamedTuple):
    """Pinhole intrinsics, in the image's 0-based pixels.

    Parameters
    ----------
    fx, fy : float
        The focal lengths.
    cx, cy : float
        The principal point.
    """

    fx: float
    fy: float
    cx: float
    cy: float


class _FileCamera(Camera):
    """Intrinsics from the `camera.json` at `path`, with the image size that it states, if any."""

    path: Path
    image_size: tuple[float, float] | None

    def __repr__(self) -> str:
        # Cache keys contain this string, so it omits `path`.
        return repr(Camera(*self)) + (f" for {self.image_size}" if self.image_size else "")


DEFAULT_UNITS_PER_METRE = 1000.0
UNIT_KEY, SIZE_KEYS = "depth_units_per_metre", ("width", "height")
KEYS = (*Camera._fields, *SIZE_KEYS, UNIT_KEY)
# As fractions of the image size. The focal length corresponds to a field of view of 157°.
MAX_PRINCIPAL_POINT_OFFSET, MIN_FOCAL_LENGTH = 0.1, 0.1


def read_camera(path: Path) -> tuple[Camera | None, float]:
    """Read a `camera.json`.

    Parameters
    ----------
    path : Path
        The file, which need not exist.

    Returns
    -------
    camera : Camera or None
        The intrinsics, if the file gives them.
    units_per_metre : float
        The scale of integer depth values; 1000 by default.
    """
    values = _read_entries(path) if path.exists() or path.is_symlink() else {}
    units_per_metre = values.pop(UNIT_KEY, DEFAULT_UNITS_PER_METRE)
    if not values:
        return None, units_per_metre
    has_size = any(key in values for key in SIZE_KEYS)
    if missing_keys := [key for key in Camera._fields + (SIZE_KEYS if has_size else ()) if key not in values]:
        raise InputError(f"{path} gives {', '.join(values)} but not {', '.join(missing_keys)}. Add the missing keys.")
    camera = _FileCamera(*(values[key] for key in Camera._fields))
    camera.path, camera.image_size = path, (values["width"], values["height"]) if has_size else None
    return camera, units_per_metre


def _read_entries(path: Path) -> dict[str, float]:
    """Return the file's numbers by canonical key."""
    try:
        # A tuple of pairs preserves duplicate keys.
        pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}") from error
    if not isinstance(pairs, tuple):
        raise InputError(f"{path} must contain a JSON object. Its keys may be {', '.join(KEYS)}.")
    values: dict[str, float] = {}
    for name, value in pairs:
        key = name.strip().lower().replace("meter", "metre")
        if key not in KEYS:
            suggestion = "".join(f" Did you mean {match!r}?" for match in get_close_matches(key, KEYS, 1, 0.5))
            raise InputError(f"{path} has the unknown key {name!r}.{suggestion} The keys are {', '.join(KEYS)}.")
        parsed_value = _parse_value(value, key, path)
        if values.setdefault(key, parsed_value) != parsed_value:
            raise InputError(f"{path} gives {key} twice, as {values[key]:g} and {parsed_value:g}. Remove one.")
    return values


def _parse_value(value: Any, key: str, path: Path) -> float:
    is_signed = key in ("cx", "cy")
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and (-math.inf if is_signed else 0) < float(value) < math.inf:
            return float(value)
    raise InputError(f"{path}: {key} must be a {'finite' if is_signed else 'positive'} number, not {value!r}.")


def validate_camera(camera: Camera | None, image_size: tuple[int, int], image_path: Path) -> None:
    """Raise `InputError` if the intrinsics in a `camera.json` are not in an image's pixels.

    Parameters
    ----------
    camera : Camera or None
        Only a result of `read_camera` is checked.
    image_size : tuple of int
        The image's width and height.
    image_path : Path
        The image file, for error messages.
    """
    if not isinstance(camera, _FileCamera):
        return
    width, height = image_size
    mismatch = f"{camera.path} does not match {image_path}, which is {width} × {height}"
    if camera.image_size and camera.image_size != image_size:
        raise InputError(
            f"{mismatch}: it gives width={camera.image_size[0]:g} and height={camera.image_size[1]:g}. "
            "Scale these, fx, fy, cx and cy to the image's resolution."
        )
    offset = max(abs((camera.cx + 0.5) / width - 0.5), abs((camera.cy + 0.5) / height - 0.5))
    if not camera.image_size and offset > MAX_PRINCIPAL_POINT_OFFSET:
        raise InputError(
            f"{mismatch}: cx={camera.cx:g} and cy={camera.cy:g} are far from its centre. Scale fx, fy, cx and cy to "
            "the image's resolution or, if the image is an off-centre crop, confirm them by adding width and height."
        )
    if min(camera.fx, camera.fy) < MIN_FOCAL_LENGTH * max(image_size):
        raise InputError(f"{mismatch}: fx={camera.fx:g} and fy={camera.fy:g} are too small. Give them in pixels.")
