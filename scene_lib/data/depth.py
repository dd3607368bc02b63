"""Converting stored depth values to metres, and validating them against their image."""

from pathlib import Path

import numpy as np

from scene_lib.data.camera import DEFAULT_UNITS_PER_METRE
from scene_lib.runtime.errors import InputError

# The largest 16-bit value, which is stored for a depth beyond the range of the format.
SATURATED_VALUE = 65535
# In metres. A plausible map has at least `MIN_FAR_FRACTION` of its pixels beyond `MIN_FAR_DEPTH`, and a median within
# `MAX_MEDIAN_DEPTH`.
MIN_FAR_DEPTH, MAX_MEDIAN_DEPTH = 0.3, 250.0
MIN_FAR_FRACTION = 0.02
ASPECT_RATIO_TOLERANCE = 0.02


def convert_to_metres(values: np.ndarray, units_per_metre: float, path: Path) -> np.ndarray:
    """Convert stored depth values to metres, and check that their unit is plausible.

    Parameters
    ----------
    values : numpy.ndarray
        `(height, width)`. Floating-point values are already metres.
    units_per_metre : float
        The scale of integer values.
    path : Path
        The depth file, for error messages.

    Returns
    -------
    numpy.ndarray
        `(height, width)`, float32, with NaN where there is no measurement.
    """
    if values.ndim != 2 or not values.size or values.dtype.itemsize == 1 or values.dtype.kind not in "fiu":
        raise InputError(
            f"{path} is not a depth map: expected one channel of 16-bit or floating-point values, "
            f"got shape {values.shape} and type {values.dtype}."
        )
    is_float = values.dtype.kind == "f"
    with np.errstate(over="ignore"):
        metres = (values if is_float else values / units_per_metre).astype(np.float32)
    valid = np.isfinite(metres) & (metres > 0)
    depths = metres[valid & (values != np.int32(SATURATED_VALUE))]
    if depths.size and not _is_plausible(depths):
        unit = "as metres, like all floating-point depth" if is_float else f"at {units_per_metre:g} units per metre"
        remedy = "Convert it to metres" if is_float else "Set depth_units_per_metre in camera.json"
        raise InputError(
            f"{path} has implausible units: read {unit}, its median depth is {np.median(depths):.3g} m. {remedy}."
        )
    has_custom_unit = units_per_metre not in (1, DEFAULT_UNITS_PER_METRE)
    if is_float and has_custom_unit and depths.size and _is_plausible(depths / units_per_metre):
        raise InputError(
            f"{path} has ambiguous units: floating-point depth is read as metres, but camera.json sets "
            f"depth_units_per_metre to {units_per_metre:g}. Convert the file to metres and remove that key."
        )
    return np.where(valid, metres, np.float32("nan"))


def _is_plausible(depths: np.ndarray) -> bool:
    return bool((depths >= MIN_FAR_DEPTH).mean() >= MIN_FAR_FRACTION and (depths > MAX_MEDIAN_DEPTH).mean() <= 0.5)


def validate_alignment(depth: np.ndarray, depth_path: Path, image_size: tuple[int, int], image_path: Path) -> None:
    """Raise `InputError` unless a depth map has its image's aspect ratio. The resolutions may differ.

    Parameters
    ----------
    depth : numpy.ndarray
        `(height, width)`.
    depth_path, image_path : Path
        The files, for the error message.
    image_size : tuple of int
        The image's width and height.
    """
    width, height = image_size
    if abs(depth.shape[1] * height / (depth.shape[0] * width) - 1) > ASPECT_RATIO_TOLERANCE:
        raise InputError(
            f"{depth_path} does not fit its image: it is {depth.shape[1]} × {depth.shape[0]}, "
            f"and {image_path} is {width} × {height}."
        )
