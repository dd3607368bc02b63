"""Opening image files whose pixel data is intact, but whose metadata or end marker makes Pillow fail."""

import os
import random
import re
import zlib
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from PIL import Image

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_METADATA_BYTES = 2**26
# The text chunks from which Pillow reads the orientation.
ORIENTATION_KEYWORDS = (b"XML:com.adobe.xmp", b"Raw profile type exif")

START_OF_IMAGE, END_OF_IMAGE, START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", 0xDA
# Baseline, extended and progressive frames with Huffman coding.
START_OF_FRAME = (0xC0, 0xC1, 0xC2)
# Any marker but a stuffed zero, a fill byte or a restart marker.
SEGMENT_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
ZERO_PADDING = bytes(64)


def reject_zero_padded_truncation(path: Path) -> None:
    """Raise `OSError` if a JPEG ends in zeros and is incomplete without them, as after an interrupted download.

    libjpeg would decode the zeros as pixels.

    Parameters
    ----------
    path : Path
        A JPEG file. It is decoded only if it ends in `ZERO_PADDING`.
    """
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(ZERO_PADDING)))
        is_padded = file.read() == ZERO_PADDING
    if is_padded:
        Image.open(BytesIO(_strip_zero_padding(path.read_bytes())), formats=["JPEG"]).load()


def _strip_zero_padding(content: bytes) -> bytes:
    return content.rstrip(b"\0") if content.endswith(ZERO_PADDING) else content


def open_repaired_image(path: Path) -> Image.Image | None:
    """Open a repaired in-memory copy of a JPEG, PNG or AVIF file.

    Parameters
    ----------
    path : Path
        A file that Pillow failed to open or decode. It is not modified.

    Returns
    -------
    PIL.Image.Image or None
        The image, not yet decoded, or None if no repair applies.
    """
    with path.open("rb") as file:
        signature = file.read(12)
    if signature.startswith(START_OF_IMAGE):
        return _open_unterminated_jpeg(_strip_zero_padding(path.read_bytes()))
    if signature.startswith(PNG_SIGNATURE):
        return _open_png_without_metadata(path.read_bytes())
    if signature.endswith(b"ftypavif"):
        # The decoder skips an item of unknown type. AVIF stores the orientation outside the EXIF item.
        return Image.open(BytesIO(path.read_bytes().replace(b"Exif", b"skip", 1)), formats=["AVIF"])
    return None


def _open_unterminated_jpeg(content: bytes) -> Image.Image | None:
    """Append the end marker, if nothing else is missing."""
    content = content.rstrip(b"\xff")
    if not _has_all_scans(content):
        return None
    # libjpeg ignores bytes after a complete scan, and decodes them as pixels after a truncated one. The restart
    # markers expose a scan that ends exactly at a restart interval.
    noise = random.Random(0).randbytes(256).replace(b"\xff", b"")
    padding = noise + b"".join(bytes([0xFF, marker]) + noise for marker in range(0xD0, 0xD8))
    streams = [BytesIO(content + suffix + END_OF_IMAGE) for suffix in (b"", padding)]
    checksums = {zlib.crc32(Image.open(stream, formats=["JPEG"]).tobytes()) for stream in streams}
    return Image.open(streams[0], formats=["JPEG"]) if len(checksums) == 1 else None


def _has_all_scans(content: bytes) -> bool:
    """Whether the JPEG scan headers cover all 64 coefficients of every component at full precision."""
    required: set[tuple[int, int]] = set()
    covered: set[tuple[int, int]] = set()
    offset = len(START_OF_IMAGE)
    while (match := SEGMENT_MARKER.search(content, offset)) and match[0] != END_OF_IMAGE:
        start, marker = match.end(), match[0][1]
        offset = start + int.from_bytes(content[start : start + 2])
        payload = content[start + 2 : offset]
        if offset > len(content) or not payload:
            continue
        if marker in START_OF_FRAME:
            required = {(component, index) for component in payload[6::3] for index in range(64)}
        elif marker == START_OF_SCAN:
            first_index, last_index, approximation_bits = payload[-3:]
            if approximation_bits & 0x0F == 0:
                indices = range(first_index, last_index + 1)
                covered |= {(component, index) for component in payload[1:-3:2] for index in indices}
    return bool(required) and required <= covered


def _open_png_without_metadata(content: bytes) -> Image.Image:
    """Remove corrupt ancillary chunks, and bypass Pillow's 1 MB limit on profile and text chunks."""
    metadata: dict[str, str | bytes] = {}
    chunks, offset = [PNG_SIGNATURE], len(PNG_SIGNATURE)
    while offset < len(content):
        chunk = content[offset : offset + 12 + int.from_bytes(content[offset : offset + 4])]
        offset += len(chunk)
        chunk_type = chunk[4:8]
        if chunk_type[:1].islower() and zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
            continue
        if chunk_type in (b"iCCP", b"tEXt", b"zTXt", b"iTXt"):
            with suppress(zlib.error):
                metadata |= _parse_png_metadata(chunk_type, chunk[8:-4])
        else:
            chunks.append(chunk)
    image = Image.open(BytesIO(b"".join(chunks)), formats=["PNG"])
    image.info.update(metadata.items())
    return image


def _parse_png_metadata(chunk_type: bytes, payload: bytes) -> dict[str, str | bytes]:
    """Return the chunk's `Image.info` entry if it can affect the pixels."""
    keyword, _, value = payload.partition(b"\0")
    if chunk_type != b"iCCP" and keyword not in ORIENTATION_KEYWORDS:
        return {}
    if chunk_type == b"iTXt":
        is_compressed, value = value.startswith(b"\1"), value[2:].split(b"\0", 2)[-1]
    elif is_compressed := chunk_type != b"tEXt":
        value = value[1:]
    if is_compressed:
        value = zlib.decompressobj().decompress(value, MAX_METADATA_BYTES)
    return {"icc_profile": value} if chunk_type == b"iCCP" else {keyword.decode(): value.decode("latin-1")}
