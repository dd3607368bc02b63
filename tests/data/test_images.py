"""Decoding: modes, orientation, bit depths, colour profiles, damaged files and the pixel limit."""

import io
import re
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from scene_lib.data import images
from scene_lib.data.images import is_image, read_image, read_plain_jpeg, read_raw_array, read_size_and_orientation
from scene_lib.data.pixel_limit import apply_pixel_limit
from scene_lib.data.scenes import as_scenes
from scene_lib.runtime.errors import InputError

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOUR_RAMP = np.dstack([RAMP, RAMP[::-1], RAMP // 2])
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8))
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# sRGB with the tags of the red and blue primaries exchanged.
BGR_PROFILE = re.sub(rb"[rb]XYZ", lambda match: b"bXYZ" if match[0] == b"rXYZ" else b"rXYZ", SRGB_PROFILE)


def read_pixels(path, **options):
    return np.asarray(read_image(path, **options), int)


def encode_image(image, image_format, **options):
    image.save(stream := io.BytesIO(), image_format, **options)
    return stream.getvalue()


def build_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def build_profile(colour_space, connection_space, tag_name, tag):
    """Return an ICC 2 input profile with one tag."""
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(tag), 2 << 24, b"scnr", colour_space, connection_space, b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, tag_name, 144, len(tag)) + tag


LINEAR_GREY_PROFILE = build_profile(b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(RAMP),
        Image.fromarray(RAMP).convert("RGBA"),
        Image.fromarray(RAMP).convert("P"),
        Image.fromarray(RAMP).convert("CMYK"),
        Image.fromarray(RAMP).convert("I"),
        Image.fromarray(RAMP.astype(np.uint16) * 257),
    ],
    ids=lambda image: image.mode,
)
def test_read_image_gives_the_same_pixels_for_every_mode(tmp_path, image):
    image.save(tmp_path / "wrong_extension.jpg", "TIFF")
    np.testing.assert_array_equal(read_image(tmp_path / "wrong_extension.jpg"), np.dstack([RAMP] * 3))


def test_read_image_composites_transparent_pixels_on_white(tmp_path):
    Image.new("RGBA", (2, 2), (10, 200, 30, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_read_image_applies_exif_orientation(tmp_path):
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "a.png", exif=build_exif(6))
    np.testing.assert_array_equal(np.asarray(read_image(tmp_path / "a.png"))[..., 0], RAMP)


def test_read_image_reduces_a_large_jpeg_to_twice_the_requested_size(tmp_path):
    Image.new("RGB", (2000, 1000)).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg", min_size=100).size == (500, 250)
    assert read_image(tmp_path / "a.jpg").size == (2000, 1000)


def test_read_image_names_truncated_and_oversized_files(tmp_path, monkeypatch):
    NOISE.save(tmp_path / "a.jpg")
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:700])
    with pytest.raises(InputError, match=r"truncated\.jpg"):
        read_image(tmp_path / "truncated.jpg")
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match=r"a\.jpg.*megapixels"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("expected", [RAMP, COLOUR_RAMP], ids=["grey", "colour"])
def test_read_image_infers_the_bit_depth_of_16_bit_files(tmp_path, bit_depth, suffix, expected):
    samples = (expected / 255 * (2**bit_depth - 1)).round().astype(np.uint16)
    path = tmp_path / ("a.pgm" if suffix == "ppm" and expected.ndim == 2 else f"a.{suffix}")
    cv2.imwrite(str(path), np.atleast_3d(samples)[..., ::-1])
    np.testing.assert_array_equal(read_pixels(path), np.broadcast_to(np.atleast_3d(expected), (8, 32, 3)))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_read_image_rotates_a_12_bit_colour_tiff_once(tmp_path, compression):
    samples = (np.rot90(COLOUR_RAMP) / 255 * 4095).round().astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", samples, compression=compression, extratags=[(0x0112, "H", 1, 6, True)])
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), COLOUR_RAMP)


@pytest.mark.parametrize("expected", [RAMP // 8, COLOUR_RAMP // 8], ids=["grey", "colour"])
def test_read_image_does_not_brighten_a_dark_16_bit_image(tmp_path, expected):
    cv2.imwrite(str(tmp_path / "a.png"), np.atleast_3d(expected.astype(np.uint16) * 257 + 37)[..., ::-1])
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), np.broadcast_to(np.atleast_3d(expected), (8, 32, 3)))


def test_read_image_keeps_the_alpha_of_12_bit_colour(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.array([[[0, 0, 4095, 65535], [0, 0, 4095, 0]]], np.uint16))
    assert read_pixels(tmp_path / "a.png").tolist() == [[[255, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize("pixels", [RAMP // 8, COLOUR_RAMP // 8], ids=["grey", "colour"])
def test_read_image_does_not_brighten_a_dark_image_widened_from_8_bits(tmp_path, pixels):
    cv2.imwrite(str(tmp_path / "a.png"), pixels.astype(np.uint16) * 257)
    assert read_pixels(tmp_path / "a.png").max() == 31


def test_read_image_uses_the_maximum_value_in_a_pgm_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095\n" + struct.pack(">HH", 0, 803))
    assert read_pixels(tmp_path / "a.pgm")[0, :, 0].tolist() == [0, 50]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "heic", "avif"])
def test_read_image_applies_an_rgb_profile(tmp_path, suffix):
    Image.new("RGB", (32, 32), (200, 90, 30)).save(path := tmp_path / f"a.{suffix}", icc_profile=BGR_PROFILE)
    assert read_pixels(path)[0, 0] == pytest.approx([30, 90, 200], abs=3)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_in_memory_profile_is_applied_once(mode):
    image = Image.new("RGB", (4, 4), (204, 102, 51)).convert(mode)
    image.info["icc_profile"] = BGR_PROFILE
    converted = as_scenes(image)[0].image()
    assert converted.getpixel((0, 0)) == pytest.approx((51, 102, 204), abs=1)
    assert as_scenes(converted)[0].image().tobytes() == converted.tobytes()
    assert image.info["icc_profile"] == BGR_PROFILE


@pytest.mark.parametrize("keep_grey", [False, True])
@pytest.mark.parametrize("value", [np.uint8(55), np.uint16(55 * 257)])
def test_read_image_applies_a_grey_profile(tmp_path, keep_grey, value):
    Image.fromarray(np.full((4, 4), value)).save(tmp_path / "a.png", icc_profile=LINEAR_GREY_PROFILE)
    # sRGB encodes a linear intensity of 55 / 255 as 128.
    np.testing.assert_allclose(read_pixels(tmp_path / "a.png", keep_grey=keep_grey), 128, atol=1)


def test_read_image_applies_a_cmyk_profile(tmp_path):
    # An 8-bit lookup table that maps black ink to black, and all other inks to Lab (50, 0, 0), which is 119 in sRGB.
    grid = bytes([128, 128, 128, 0, 128, 128]) * 8
    identity_matrix, curve = (np.eye(3) * 65536).astype(">i4").tobytes(), bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity_matrix + 4 * curve + grid + 3 * curve
    profile = build_profile(b"CMYK", b"Lab ", b"A2B0", table)
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=profile)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.jpg"), 119, atol=2)


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF"])
@pytest.mark.parametrize(
    ("codes", "colour", "expected"),
    [
        ((1, 13), (200, 100, 50), (200, 100, 50)),
        ((12, 13), (200, 100, 50), (215, 93, 31)),
        ((9, 16), (109, 109, 109), (128, 128, 128)),
        ((9, 18), (105, 105, 105), (128, 128, 128)),
    ],
    ids=["srgb", "display_p3", "pq", "hlg"],
)
def test_read_image_applies_nclx_colour_codes(tmp_path, image_format, codes, colour, expected):
    content = encode_image(
        Image.new("RGB", (32, 32), colour), image_format, quality=95, save_nclx_profile=True, color_primaries=1
    )
    offset = content.index(b"colrnclx") + 8
    (tmp_path / "a").write_bytes(content[:offset] + struct.pack(">HH", *codes) + content[offset + 4 :])
    assert read_pixels(tmp_path / "a")[0, 0] == pytest.approx(expected, abs=3)


@pytest.mark.parametrize("profile", [SRGB_PROFILE, LINEAR_GREY_PROFILE, b"corrupt"], ids=["srgb", "grey", "corrupt"])
def test_read_image_ignores_srgb_and_unusable_profiles(tmp_path, profile):
    NOISE.save(tmp_path / "a.jpg", icc_profile=profile)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.jpg"), Image.open(tmp_path / "a.jpg"))
    assert read_plain_jpeg(tmp_path / "a.jpg", 10**6) == (tmp_path / "a.jpg").read_bytes()


def test_plain_jpeg_declines_files_that_need_more_than_decoding(tmp_path):
    for content in (
        encode_image(NOISE, "JPEG", icc_profile=BGR_PROFILE),
        encode_image(NOISE.convert("L"), "JPEG", icc_profile=LINEAR_GREY_PROFILE),
        encode_image(NOISE, "JPEG", exif=build_exif(6)),
        encode_image(NOISE, "JPEG")[:-2],
    ):
        (tmp_path / "a.jpg").write_bytes(content)
        assert read_plain_jpeg(tmp_path / "a.jpg", 10**6) is None


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
def test_read_image_ignores_a_corrupt_exif_header(tmp_path, image_format):
    exif = build_exif(1)
    exif[0x010F] = "camera"
    content = encode_image(NOISE, image_format, exif=exif.tobytes(), dpi=(72, 72))
    assert b"MM\0*" in content
    (tmp_path / "intact").write_bytes(content)
    (tmp_path / "corrupt").write_bytes(content.replace(b"MM\0*", b"????", 1))
    np.testing.assert_array_equal(read_pixels(tmp_path / "corrupt"), read_pixels(tmp_path / "intact"))
    assert read_size_and_orientation(tmp_path / "corrupt") == (NOISE.size, False)


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"progressive": True, "restart_marker_rows": 1}]


@pytest.mark.parametrize("missing_byte_count", [1, 2])
@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_read_image_accepts_a_jpeg_without_end_marker(tmp_path, options, missing_byte_count):
    content = encode_image(NOISE, "JPEG", **options)
    (tmp_path / "a.jpg").write_bytes(content[:-missing_byte_count])
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.jpg"), Image.open(io.BytesIO(content)))
    assert read_image(tmp_path / "a.jpg", min_size=10).size == (24, 20)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_read_image_rejects_a_jpeg_truncated_in_or_between_scans(tmp_path, options):
    content = encode_image(NOISE, "JPEG", **options)
    marker_offsets = [match.start() for match in re.finditer(rb"\xff[\xc4\xda\xd0-\xd7]", content)]
    lengths = {offset + shift for offset in marker_offsets for shift in (0, 2, 5)}
    for length in lengths | set(range(20, len(content) - 8, 37)):
        (tmp_path / "a.jpg").write_bytes(content[:length])
        with pytest.raises(InputError, match=r"a\.jpg"):
            read_image(tmp_path / "a.jpg", min_size=2)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_read_image_accepts_a_zero_padded_jpeg_only_if_it_is_complete(tmp_path, options):
    content, path = encode_image(NOISE, "JPEG", **options), tmp_path / "a.jpg"
    for complete_content in (content, content[:-2], content + b"trailer"):
        path.write_bytes(complete_content + bytes(len(content)))
        np.testing.assert_array_equal(read_pixels(path), Image.open(io.BytesIO(content)))
    path.write_bytes(content[: len(content) // 2] + bytes(len(content)))
    with pytest.raises(InputError, match=r"a\.jpg"):
        read_image(path)


def test_read_image_accepts_a_png_without_end_chunk_but_not_without_pixels(tmp_path):
    content = encode_image(NOISE, "PNG")
    for missing_byte_count in (2, 6, 12):
        (tmp_path / "a.png").write_bytes(content[:-missing_byte_count])
        np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), NOISE)
    (tmp_path / "a.png").write_bytes(content[:-200])
    with pytest.raises(InputError, match=r"a\.png.*truncated"):
        read_image(tmp_path / "a.png")


def test_read_image_applies_a_large_png_profile_and_large_xmp(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", 'tiff:Orientation="3"'.ljust(2**21), zip=True)
    NOISE.save(tmp_path / "a", "PNG", icc_profile=BGR_PROFILE.ljust(2**21, b"\0"), pnginfo=text)
    assert is_image(tmp_path / "a")
    np.testing.assert_allclose(read_pixels(tmp_path / "a"), np.asarray(NOISE)[::-1, ::-1, ::-1], atol=1)


def test_read_values_ignores_a_large_text_chunk_after_the_pixels(tmp_path):
    content, chunk = encode_image(NOISE, "PNG"), b"zTXtComment\0\0" + zlib.compress(bytes(2**21))
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    (tmp_path / "a.png").write_bytes(content[:-12] + chunk + content[-12:])
    np.testing.assert_array_equal(read_raw_array(tmp_path / "a.png"), NOISE)


def test_import_leaves_pillow_settings_unchanged():
    script = """
from PIL import Image, ImageFile, PngImagePlugin
get_settings = lambda: (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK)
expected = get_settings()
import scene_lib.data.images
assert get_settings() == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif", "heic", "avif"])
def test_read_image_is_independent_of_the_pillow_limit(tmp_path, monkeypatch, suffix):
    if suffix == "avif" and not cv2.haveImageWriter(".avif"):
        pytest.skip("this build of OpenCV has no AVIF codec")
    Image.fromarray(COLOUR_RAMP).resize((64, 48)).save(path := tmp_path / f"a.{suffix}", exif=build_exif(6).tobytes())
    expected = read_pixels(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_allclose(read_pixels(path), expected, atol=3)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)


def test_pixel_limit_does_not_affect_other_threads(tmp_path, monkeypatch):
    NOISE.save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()
        with apply_pixel_limit(10**6), Image.open(tmp_path / "a.png"):
            error = executor.submit(Image.open, tmp_path / "a.png").exception()
    assert isinstance(error, Image.DecompressionBombError)


@pytest.mark.filterwarnings("error")
def test_read_image_accepts_a_200_megapixel_jpeg(tmp_path):
    content = encode_image(Image.new("L", (8, 8), 128), "JPEG", optimize=True)
    size_offset = content.index(b"\xff\xc0") + 5
    # With these Huffman tables, each uniform block is two zero bits.
    scan = bytes(16_384 * 12_288 // 64 // 4) + b"\xff\xd9"
    header = content[:size_offset] + struct.pack(">HH", 12_288, 16_384) + content[size_offset + 4 : -3]
    (tmp_path / "a.jpg").write_bytes(header + scan)
    image = read_image(tmp_path / "a.jpg", min_size=224, keep_grey=True)
    assert (image.size, image.getextrema()) == ((2048, 1536), (128, 128))
