"""The signature of an image: a grey thumbnail without borders, and descriptors of its most prominent blobs.

The signature is all that the duplicate search keeps of an image. A blob is a region that is brighter or darker than its
surroundings, detected as an extremum of the difference of Gaussians over position and scale, as in SIFT. Its keypoint
is its position and scale. Its patch is a 7 x 7 grid of grey levels sampled around it at that scale, and its descriptor
is a vector computed from the patch, which changes little with resizing, brightness or contrast.
"""

import cv2
import numpy as np
from PIL import Image
from scipy.fft import dctn

# In pixels. Borders are trimmed at an area of at most `DECODE_SIZE` squared, and blobs are detected at an area of
# `DETECTION_SIZE` squared. The thumbnail is square, whatever the aspect ratio.
DECODE_SIZE, DETECTION_SIZE, THUMBNAIL_SIZE = 192, 80, 64
KEYPOINT_COUNT, PATCH_SIZE, DESCRIPTOR_SIZE = 40, 7, 48
# The standard deviation of the Gaussian blur at each scale level, in pixels: three levels per octave.
SIGMAS = 1.1 * 2 ** (np.arange(9) / 3)
# The distance between a patch's samples, in units of its blob's sigma.
SAMPLE_SPACING = 1.4
# In grey levels of 255: a border row's maximum mean deviation, and a blob's minimum difference of Gaussians.
BORDER_TOLERANCE, MIN_RESPONSE = 2.0, 0.3

# A keypoint is (x, y, x_spacing, y_spacing) in thumbnail pixels. x_spacing is negative where the patch was mirrored.
# Unused rows are zero.
SIGNATURE = np.dtype(
    [
        ("keypoints", np.float32, (KEYPOINT_COUNT, 4)),
        ("descriptors", np.int8, (KEYPOINT_COUNT, DESCRIPTOR_SIZE)),
        ("thumbnail", np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE)),
    ]
)


def compute_signature(image: Image.Image) -> np.ndarray:
    """Compute everything that the search needs from one image.

    Parameters
    ----------
    image : PIL.Image.Image
        Grey or RGB, of any size.

    Returns
    -------
    ndarray of shape (1,) and dtype `SIGNATURE`
        The thumbnail, and up to `KEYPOINT_COUNT` keypoints with their descriptors, strongest first.
    """
    pixels = np.asarray(image.convert("L"))
    if pixels.size > DECODE_SIZE**2:
        pixels = _resize_to_area(pixels, DECODE_SIZE)
    pixels = trim_borders(pixels.astype(np.float32))
    signature = np.zeros(1, SIGNATURE)
    thumbnail = _resize_pixels(pixels, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    signature["thumbnail"] = cv2.normalize(thumbnail, thumbnail, 0, 255, cv2.NORM_MINMAX).round()
    keypoints, descriptors = _describe_blobs(_resize_to_area(pixels, DETECTION_SIZE))
    signature["keypoints"][0, : len(keypoints)] = keypoints
    signature["descriptors"][0, : len(keypoints)] = descriptors
    return signature


def trim_borders(pixels: np.ndarray) -> np.ndarray:
    """Remove up to three nested uniform borders, such as letterboxing or a frame, from each edge.

    Parameters
    ----------
    pixels : ndarray of shape (height, width)
        Grey levels from 0 to 255.

    Returns
    -------
    ndarray
        A view of the interior. A border is kept if its removal would leave fewer than 16 rows or columns.
    """
    tolerance = min(BORDER_TOLERANCE, 0.1 * float(pixels[::4, ::4].std()))
    for _ in range(3):
        top, bottom, left, right = (
            _measure_border(rows, tolerance) for rows in (pixels, pixels[::-1], pixels.T, pixels.T[::-1])
        )
        interior = pixels[top : len(pixels) - bottom, left : pixels.shape[1] - right]
        if interior.shape == pixels.shape or min(interior.shape) < 16:
            break
        pixels = interior
    return pixels


def describe_patches(patches: np.ndarray) -> np.ndarray:
    """Compute descriptors whose dot product measures the similarity of two patches.

    A descriptor is the discrete cosine transform without its constant term. Weighting by frequency whitens a
    photograph's spectrum.

    Parameters
    ----------
    patches : ndarray of shape (count, 7, 7)
        Grey levels.

    Returns
    -------
    ndarray of shape (count, 48)
        int8, of norm 127, or less for a nearly uniform patch.
    """
    frequencies = np.hypot(*np.indices((PATCH_SIZE, PATCH_SIZE), np.float32))
    coefficients = (dctn(patches, axes=(1, 2), norm="ortho") * frequencies**1.5).reshape(-1, PATCH_SIZE**2)[:, 1:]
    norms = np.linalg.norm(coefficients, axis=1, keepdims=True)
    return (127 * coefficients / np.maximum(norms, 1)).round().astype(np.int8)


def _measure_border(rows: np.ndarray, tolerance: float) -> int:
    """Count the leading rows that have the first row's grey level, and the blended row after them."""
    level = rows[0].mean()
    if np.abs(rows[0] - level).mean() >= tolerance:
        return 0
    return int((np.abs(rows - level).mean(1) >= tolerance).argmax()) + 1


def _resize_pixels(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.HAMMING))


def _resize_to_area(pixels: np.ndarray, size: int) -> np.ndarray:
    """Resize to about `size * size` pixels with the same aspect ratio."""
    scale = size / np.sqrt(pixels.size)
    height, width = (int(np.clip(round(scale * length), 8, 8 * size)) for length in pixels.shape)
    return _resize_pixels(pixels, width, height)


def _describe_blobs(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the keypoints and descriptors of the strongest extrema of the difference of Gaussians."""
    height, width = pixels.shape
    blurred = np.stack([cv2.GaussianBlur(pixels, (2 * int(3 * sigma) + 1,) * 2, sigma) for sigma in SIGMAS])
    responses = np.abs(np.diff(blurred, axis=0))
    maxima = cv2.dilate(responses.reshape(-1, width), np.ones((3, 3), np.uint8)).reshape(responses.shape)
    is_peak = responses[1:-1] >= np.maximum(np.maximum(maxima[:-2], maxima[2:]), np.maximum(maxima[1:-1], MIN_RESPONSE))
    level, row, column = np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)
    level = level + 1
    margin = np.minimum(np.minimum(row, height - 1 - row), np.minimum(column, width - 1 - column))
    peaks = np.stack([level, row, column])[:, margin > 3 * SIGMAS[level]]
    peaks = peaks[:, np.argsort(-responses[tuple(peaks)], kind="stable")[:KEYPOINT_COUNT]]
    if not peaks.size:
        return np.empty((0, 4)), np.empty((0, DESCRIPTOR_SIZE))

    # The vertex of a parabola along each axis gives the fractional level, row and column.
    before, after = (responses[tuple(peaks[:, None] + step * np.eye(3, dtype=int)[..., None])] for step in (-1, 1))
    fine_level, y, x = peaks + (after - before) / np.maximum(4 * responses[tuple(peaks)] - 2 * (before + after), 1e-6)
    spacing = SAMPLE_SPACING * SIGMAS[0] * 2 ** (fine_level / 3)
    offsets = spacing[:, None] * (np.arange(PATCH_SIZE) - PATCH_SIZE // 2)
    columns = np.tile((x[:, None] + offsets).clip(0, width - 1), PATCH_SIZE)
    rows = np.repeat((y[:, None] + offsets).clip(0, height - 1), PATCH_SIZE, 1) + height * (peaks[0, :, None] - 1)
    samples = cv2.remap(blurred.reshape(-1, width), columns.astype("f4"), rows.astype("f4"), cv2.INTER_LINEAR)
    patches = samples.reshape(-1, PATCH_SIZE, PATCH_SIZE)

    # Each patch is mirrored if its left half is the brighter, so an image and its mirror image give the same patches.
    direction = np.where(patches.sum(1) @ (np.arange(PATCH_SIZE) - PATCH_SIZE // 2) < 0, -1, 1)
    patches[direction < 0] = patches[direction < 0, :, ::-1]
    scale = THUMBNAIL_SIZE / np.array([width, height, width, height])
    keypoints = np.stack([x + 0.5, y + 0.5, direction * spacing, spacing], 1) * scale - [0.5, 0.5, 0, 0]
    return keypoints, describe_patches(patches)
