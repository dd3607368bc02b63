"""Conversion to sRGB from ICC profiles, and from the `nclx` colour codes (ITU-T H.273) of HEIC and AVIF."""

from collections.abc import Callable
from functools import lru_cache, partial
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms, ImageFilter

ColourTransform = Callable[[Image.Image], Image.Image]

# Variants of the sRGB profile differ by rounding. A profile within both errors, in 8-bit levels, is treated as sRGB.
MAX_SRGB_ERROR, MAX_MEAN_SRGB_ERROR = 4, 0.5
# Chromaticities (x, y) of red, green and blue by H.273 code: sRGB, BT.2020 and Display P3. All have a D65 white.
PRIMARIES = {
    1: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
SRGB_PRIMARIES, D65 = 1, (0.3127, 0.3290)
# H.273 codes of transfer functions: linear, and the HDR curves perceptual quantiser (PQ) and hybrid log-gamma (HLG).
LINEAR_TRANSFER, PQ_TRANSFER, HLG_TRANSFER = 8, 16, 18
# The reference white of BT.2408: in cd/m² for PQ, and as a fraction of peak scene light for HLG.
PQ_WHITE, HLG_WHITE = 203, 0.265
# The grid points along each axis of the RGB lookup table.
LOOKUP_TABLE_SIZE = 52


def get_colour_transform(image: Image.Image) -> ColourTransform | None:
    """Return the conversion of an image's pixels to sRGB.

    Parameters
    ----------
    image : PIL.Image.Image
        An image in mode "L", "RGB" or "CMYK". Only its mode and `info` are read.

    Returns
    -------
    callable or None
        Maps the image to an "L" or "RGB" image. None if the image is sRGB or untagged, or if its profile is corrupt
        or describes another mode.
    """
    if (profile := image.info.get("icc_profile")) and isinstance(profile, bytes):
        return _build_icc_transform(profile, image.mode)
    if (codes := image.info.get("nclx_profile")) and image.mode == "RGB":
        return _build_nclx_transform(codes["color_primaries"], codes["transfer_characteristics"])
    return None


def _build_rgb_grid(size: int) -> np.ndarray:
    """Return `(size³, 3)` colours in 0…1, with red varying fastest."""
    return np.indices((size,) * 3).reshape(3, -1).T[:, ::-1] / (size - 1)


def _is_identity(transform: ColourTransform, colours: np.ndarray) -> bool:
    errors = np.abs(np.asarray(transform(Image.fromarray(colours)), int) - colours)
    return errors.max() <= MAX_SRGB_ERROR and errors.mean() <= MAX_MEAN_SRGB_ERROR


@lru_cache(maxsize=32)
def _build_icc_transform(profile: bytes, mode: str) -> ColourTransform | None:
    try:
        transform = ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB").apply
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    if mode == "RGB":
        colours = (255 * _build_rgb_grid(18)).round().astype(np.uint8)[None]
        return None if _is_identity(transform, colours) else transform
    levels = np.arange(256, dtype=np.uint8)[None]
    apply_curve = partial(Image.Image.point, lut=list(transform(Image.fromarray(levels)).convert("L").tobytes()))
    return None if _is_identity(apply_curve, levels) else apply_curve


@lru_cache(maxsize=8)
def _build_nclx_transform(primaries: int, transfer: int) -> ColourTransform | None:
    primaries = primaries if primaries in PRIMARIES else SRGB_PRIMARIES
    if primaries == SRGB_PRIMARIES and transfer not in (LINEAR_TRANSFER, PQ_TRANSFER, HLG_TRANSFER):
        return None
    matrix = np.linalg.solve(_compute_xyz_matrix(SRGB_PRIMARIES), _compute_xyz_matrix(primaries))
    linear = (_decode_transfer(_build_rgb_grid(LOOKUP_TABLE_SIZE), transfer) @ matrix.T).clip(0, 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    lookup_table = ImageFilter.Color3DLUT(LOOKUP_TABLE_SIZE, encoded.astype(np.float32).ravel())
    return lambda image: image.filter(lookup_table)


def _compute_xyz_matrix(primaries: int) -> np.ndarray:
    """Return the `(3, 3)` matrix from linear RGB to CIE XYZ."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*PRIMARIES[primaries], D65)]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def _decode_transfer(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Return linear light with reference white at 1. Standard-range transfer functions are treated as sRGB's."""
    if transfer == LINEAR_TRANSFER:
        return signal
    if transfer == PQ_TRANSFER:
        power = signal ** (1 / 78.84375)
        return 10_000 / PQ_WHITE * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
    if transfer == HLG_TRANSFER:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, highlights) / HLG_WHITE
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
