"""Decoding image and depth files."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from scene_lib.data.colour_profiles import get_colour_transform
from scene_lib.data.image_repair import END_OF_IMAGE, open_repaired_image, reject_zero_padded_truncation
from scene_lib.data.pixel_limit import apply_pixel_limit
from scene_lib.runtime.errors import InputError

SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "HEIF", "AVIF")
# Part of every cache key. Increment it when any file decodes to different pixels.
DECODER_VERSION = 2
# Sensors sold as 200 megapixels write 16,320 × 12,240 or 16,384 × 12,288 pixels.
MAX_PIXELS = 16_384 * 12_288
# 14 is omitted: a 16-bit night photograph whose maximum is below a quarter of the range would be brightened.
BIT_DEPTHS = (8, 10, 12, 16)
DECODING_ERRORS = (OSError, ValueError, EOFError, SyntaxError, RuntimeError, TypeError, struct.error)
AVIF_HEADER_BYTES = 2**16

Result = TypeVar("Result")

register_heif_opener()


def is_image(path: Path) -> bool:
    """Test whether a file has an image's extension or content.

    Parameters
    ----------
    path : Path
        The file. TIFF content needs an image's extension, because cameras' raw files also have a TIFF header.

    Returns
    -------
    bool
        True also for an image that is too large to decode.
    """
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        return path.is_file() and _open_with_repair(path, lambda _: True, tuple(set(FORMATS) - {"TIFF"}))
    except InputError as error:
        return isinstance(error.__cause__, Image.DecompressionBombError)


def read_image(path: Path, min_size: int | None = None, keep_grey: bool = False) -> Image.Image:
    """Decode a file to 8-bit sRGB, with its EXIF orientation applied.

    Parameters
    ----------
    path : Path
        The image file.
    min_size : int, optional
        The size to which the caller will resize. A large JPEG is then decoded at a reduced size, with width and
        height still twice this: the margin keeps the resized image close to one made from the full resolution.
    keep_grey : bool, default False
        Whether an opaque greyscale image keeps its single channel.

    Returns
    -------
    PIL.Image.Image
        In mode "RGB", or "L" with `keep_grey`.
    """

    def decode_image(image: Image.Image) -> Image.Image:
        if min_size:
            image.draft(None, (2 * min_size, 2 * min_size))
        image = apply_orientation(_load_pixels(image, path))
        is_grey = keep_grey and image.mode == "L" and not image.has_transparency_data
        return _convert_to_srgb(image, "L" if is_grey else "RGB")

    return _open_with_repair(path, decode_image)


def read_plain_jpeg(path: Path, max_pixels: int) -> bytearray | None:
    """Read a JPEG file's bytes if any decoder would produce the pixels that `read_image` does.

    Parameters
    ----------
    path : Path
        The image file.
    max_pixels : int
        The maximum pixel count.

    Returns
    -------
    bytearray or None
        None unless the file is a greyscale or RGB JPEG with an end marker that needs no rotation or colour transform.
    """

    def read_content(image: Image.Image) -> bytearray | None:
        if image.format != "JPEG" or image.mode not in ("L", "RGB") or image.width * image.height > max_pixels:
            return None
        if _is_reoriented(image) or get_colour_transform(image):
            return None
        content = bytearray(path.read_bytes())
        return content if content.endswith(END_OF_IMAGE) else None

    return _open_with_repair(path, read_content)


def apply_orientation(image: Image.Image) -> Image.Image:
    """Apply an image's EXIF orientation in place. An unreadable EXIF block is ignored.

    Parameters
    ----------
    image : PIL.Image.Image
        An image in any mode.

    Returns
    -------
    PIL.Image.Image
        The same object.
    """
    image.load()
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except DECODING_ERRORS:
        # Pillow can also fail after transposing, when it serialises a malformed tag. The block must not apply twice.
        image.info.pop("exif", None)
    return image


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert an image to 8-bit sRGB, with its colour profile applied and transparent pixels white.

    Parameters
    ----------
    image : PIL.Image.Image
        An image in any mode but "F".

    Returns
    -------
    PIL.Image.Image
        A new image in mode "RGB", without a colour profile.
    """
    return _convert_to_srgb(image, "RGB")


def read_raw_array(path: Path) -> np.ndarray:
    """Read the stored values of an image or a `.npy` file, with no scaling, rotation or colour transform.

    Parameters
    ----------
    path : Path
        The file.

    Returns
    -------
    numpy.ndarray
        `(height, width)` or `(height, width, channels)`. A `.npy` array loses its axes of length one.
    """
    if path.suffix.lower() == ".npy":
        with _translate_errors(path):
            return np.load(path).squeeze()
    return _open_with_repair(path, np.asarray)


def read_size_and_orientation(path: Path) -> tuple[tuple[int, int], bool]:
    """Read an image's size and orientation without decoding its pixels.

    Parameters
    ----------
    path : Path
        The image file.

    Returns
    -------
    size : tuple of int
        The stored width and height.
    is_reoriented : bool
        Whether the EXIF orientation rotates or mirrors the image.
    """
    return _open_with_repair(path, lambda image: (image.size, _is_reoriented(image)))


def _is_reoriented(image: Image.Image) -> bool:
    with suppress(*DECODING_ERRORS):
        # The PNG plugin's override would decode the whole file in search of a trailing EXIF chunk.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation) in range(2, 9)
    return False


def _load_pixels(image: Any, path: Path) -> Image.Image:
    """Decode an opened file, recovering the samples and NCLX colour metadata that Pillow discards."""
    decoder_name, _, _, decoder_arguments = image.tile[0] if image.tile else ("", None, 0, "")
    if image.format == "AVIF":
        with path.open("rb") as file:
            if match := re.search(rb"colrnclx(.{4})", file.read(AVIF_HEADER_BYTES), re.DOTALL):
                primaries, transfer = struct.unpack(">HH", match[1])
                image.info["nclx_profile"] = {"color_primaries": primaries, "transfer_characteristics": transfer}
        # Pillow's AVIF decoder reads the process-wide limit directly, and rejects frames above half of it.
        if 2 * image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            samples = _decode_with_opencv(path)
            return _replace_pixels(image, samples if samples.dtype == np.uint8 else _scale_to_uint8(samples))
    image.load()
    if image.format == "PPM" and decoder_name != "raw" and decoder_arguments[-1] != 65535:
        # Pillow has already scaled the header's maximum value to the full range.
        return _replace_pixels(image, _scale_to_uint8(np.asarray(image), 16)) if image.mode == "I" else image
    is_16_bit = re.search(r";16[BLN]|65535", str(decoder_arguments))
    # Of 16-bit colour, Pillow keeps the high byte, which is below 16 for data of 12 bits or fewer.
    if is_16_bit and image.mode in ("RGB", "RGBA") and max(high for _, high in image.getextrema()[:3]) <= 16:
        return _replace_pixels(image, _scale_to_uint8(_decode_with_opencv(path)))
    return image


def _decode_with_opencv(path: Path) -> np.ndarray:
    """Return `(height, width)` grey or `(height, width, 3 or 4)` RGB(A) samples in the file's integer type."""
    import cv2

    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise InputError("OpenCV cannot decode its pixel data")
    return samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[2]]]


def _replace_pixels(image: Image.Image, pixels: np.ndarray) -> Image.Image:
    """Return an image of `pixels` with the orientation and colour metadata of `image`."""
    result = Image.fromarray(pixels)
    result.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return result


def _scale_to_uint8(samples: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """Scale integer samples to 0…255. By default, `bit_depth` is the smallest that contains the maximum."""
    if samples.shape[2:] == (4,):
        colour, alpha = samples[..., :3], samples[..., 3]
        bit_depth = bit_depth or _infer_bit_depth(colour)
        alpha_bit_depth = max(bit_depth, _infer_bit_depth(alpha))
        return np.dstack([_scale_to_uint8(colour, bit_depth), _scale_to_uint8(alpha, alpha_bit_depth)])
    scale = np.float32((2 ** (bit_depth or _infer_bit_depth(samples)) - 1) / 255)
    return (samples / scale).round().clip(0, 255).astype(np.uint8)


def _infer_bit_depth(samples: np.ndarray) -> int:
    max_value = int(samples.max())
    bit_depth = next((bits for bits in BIT_DEPTHS if max_value < 2**bits), 16)
    # A dark 8-bit image that was widened to 16 bits contains only multiples of 257 or of 256.
    return 16 if 8 < bit_depth < 16 and not ((samples % 257).any() and (samples % 256).any()) else bit_depth


def _convert_to_srgb(image: Image.Image, mode: str) -> Image.Image:
    """Return a new image in `mode`, "RGB" or "L", with the profile applied before alpha compositing."""
    if image.mode == "F":
        raise InputError("floating-point pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's conversion clips 16-bit values instead of scaling them.
        image = _replace_pixels(image, _scale_to_uint8(np.asarray(image)))
    source_mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode != source_mode:
        image = image.convert(source_mode)
    if transform := get_colour_transform(image):
        image = transform(image)
    image = image.convert(mode)
    if alpha is not None:
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert(mode)
    for key in ("icc_profile", "nclx_profile"):
        image.info.pop(key, None)
    return image


def _open_with_repair(
    path: Path, callback: Callable[[Image.Image], Result], formats: tuple[str, ...] = FORMATS
) -> Result:
    """Call `callback` on the opened file and, if that fails, on a repaired copy."""
    with _translate_errors(path), apply_pixel_limit(MAX_PIXELS):
        try:
            with Image.open(path, formats=formats) as image:
                if image.format in ("JPEG", "MPO"):
                    reject_zero_padded_truncation(path)
                return callback(image)
        except DECODING_ERRORS:
            if (repaired_image := open_repaired_image(path)) is None:
                raise
            return callback(repaired_image)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert decoders' exceptions to an `InputError` that names `path`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"Cannot read {path}: it has more than 200 megapixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"Cannot read {path}: it is damaged, or not in one of the image formats") from error
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}") from error
