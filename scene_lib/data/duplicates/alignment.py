"""Verification of a candidate pair: align two thumbnails, then compare their detail where they overlap.

A candidate pair is two images with similar descriptors, and a thumbnail is the 64 x 64 grey version of an image. The
overlap is the rectangle that both thumbnails show after an affine map aligns them. Detail is compared by correlating
locally normalised gradients. A correlation's significance is its z-score against unrelated images with the same power
spectra, so simple content needs a higher correlation than rich texture. The centre is the overlap's central quarter.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.fft import rfft2

from scene_lib.data.duplicates.signature import THUMBNAIL_SIZE

SHAPE = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
# The overlap must cover the first fraction of at least one image's area, and the second fraction of both.
MIN_OVERLAPS = (0.5, 0.2)
# At half resolution. A pair below this is rejected before its alignment is refined.
MIN_COARSE_CORRELATION = 0.3
MIN_CORRELATION, MIN_SIGNIFICANCE = 0.5, 9.0
# The centres must agree too, or a shared frame or overlay would link different images. A centre with too little
# detail to be significant must agree closely.
MIN_CENTRE_CORRELATION, MIN_CENTRE_SIGNIFICANCE, MIN_SIMPLE_CENTRE_CORRELATION = 0.35, 4.5, 0.8
# In grey levels. Weaker gradients are mostly quantisation and compression noise.
NOISE_LEVEL = 2.0
# Normalised gradients with a lower mean square are flat, and two flat centres agree.
FLAT_POWER = 0.002
# The pixels that are cropped from each edge of the overlap.
MARGIN = 2


class Agreement(NamedTuple):
    """The correlation of two aligned images' gradients and its z-score, overall and in the central quarter."""

    correlation: float = 0.0
    significance: float = 0.0
    centre_correlation: float = 0.0
    centre_significance: float = 0.0

    @property
    def is_duplicate(self) -> bool:
        return (
            self.correlation >= MIN_CORRELATION
            and self.significance >= MIN_SIGNIFICANCE
            and self.centre_correlation >= MIN_CENTRE_CORRELATION
            and (
                self.centre_significance >= MIN_CENTRE_SIGNIFICANCE
                or self.centre_correlation >= MIN_SIMPLE_CENTRE_CORRELATION
            )
        )


def measure_agreement(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> Agreement:
    """Refine an alignment of two thumbnails, and measure how well they then agree.

    Parameters
    ----------
    first, second : ndarray of shape (64, 64)
        Grey thumbnails.
    transform : ndarray of shape (2, 3)
        An approximate affine map from the pixel coordinates of `first` to those of `second`.

    Returns
    -------
    Agreement
        Zeros if the thumbnails cannot be aligned, or overlap too little.
    """
    # The comparison is made on the pixel grid of the image that shows more, which has less detail in the overlap.
    if _compute_area_ratio(transform) < 1:
        first, second, transform = second, first, cv2.invertAffineTransform(transform)
    first, second, transform = first.astype(np.float32), second.astype(np.float32), transform.astype(np.float32)
    if not (overlap := _crop_overlap(first, second, transform)):
        return Agreement()
    first_coarse, second_coarse = (_compute_gradients(_blur_pixels(pixels)[::2, ::2]) for pixels in overlap)
    if _compute_correlation(first_coarse, second_coarse) < MIN_COARSE_CORRELATION:
        return Agreement()
    if (agreement := _compare_crops(*overlap)).is_duplicate:
        return agreement
    try:
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3)
        _, transform = cv2.findTransformECC(
            _remove_shading(first), _remove_shading(second), transform, cv2.MOTION_AFFINE, criteria
        )
    except cv2.error:
        # OpenCV raises where the iteration diverges.
        return agreement
    overlap = _crop_overlap(first, second, transform)
    return _compare_crops(*overlap) if overlap else agreement


def _compute_area_ratio(transform: np.ndarray) -> float:
    return abs(float(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0]))


def _blur_pixels(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (5, 5), 1.2)


def _remove_shading(pixels: np.ndarray) -> np.ndarray:
    """Subtract the local mean, which varies with exposure. `cv2.findTransformECC` smooths the result itself."""
    return pixels - cv2.blur(pixels, (11, 11))


def _crop_overlap(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the common rectangle of both images on the grid of `first`, or None if it is too small."""
    last = THUMBNAIL_SIZE - 1
    corners = (
        np.array([[0, 0, 1], [0, last, 1], [last, 0, 1], [last, last, 1]]) @ cv2.invertAffineTransform(transform).T
    )
    (left, top), (right, bottom) = np.sort(corners, axis=0)[1:3].clip(0, last).round().astype(int).tolist()
    fraction = (right - left) * (bottom - top) / last**2
    smaller, larger = sorted([fraction, fraction * _compute_area_ratio(transform)])
    if larger < MIN_OVERLAPS[0] or smaller < MIN_OVERLAPS[1]:
        return None
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(second, transform, SHAPE, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    window = np.s_[top + MARGIN : bottom + 1 - MARGIN, left + MARGIN : right + 1 - MARGIN]
    return first[window], warped[window]


def _compute_gradients(pixels: np.ndarray) -> np.ndarray:
    """Return `(2, height, width)` gradients, normalised locally so that no few strong edges decide a correlation."""
    gradients = np.stack([cv2.Sobel(pixels, -1, 1, 0, scale=1 / 8), cv2.Sobel(pixels, -1, 0, 1, scale=1 / 8)])
    for gradient in gradients:
        gradient -= cv2.blur(gradient, (7, 7))
    return gradients / np.sqrt(cv2.blur(gradients[0] ** 2 + gradients[1] ** 2, (5, 5)) + NOISE_LEVEL**2)


def _compute_correlation(first: np.ndarray, second: np.ndarray, shared_power: float = 1e-9) -> float:
    """Correlate two arrays as if both also contained one signal whose mean square is `shared_power`."""
    offset = shared_power * first.size
    energies = (np.vdot(first, first) + offset) * (np.vdot(second, second) + offset)
    return float((np.vdot(first, second) + offset) / np.sqrt(energies))


def _compute_significance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the z-score of the correlation, against unrelated arrays with the same power spectra.

    Bartlett's formula gives the variance. It is large for simple content, such as a horizon or a few straight edges,
    which often agrees by chance.
    """
    first_power, second_power = np.abs(rfft2(first)) ** 2, np.abs(rfft2(second)) ** 2
    variance = (np.vdot(first_power, second_power) + 1e-6) / (2 * first_power.sum() * second_power.sum() + 1e-6)
    return float(np.arctanh(np.clip(_compute_correlation(first, second), 0, 0.999)) / np.sqrt(variance))


def _compare_crops(first: np.ndarray, second: np.ndarray) -> Agreement:
    """Measure the agreement of two aligned crops."""
    height, width = first.shape
    first, second = _compute_gradients(first), _compute_gradients(second)
    centre = np.s_[:, height // 4 : -height // 4, width // 4 : -width // 4]
    return Agreement(
        _compute_correlation(first, second),
        _compute_significance(first, second),
        _compute_correlation(first[centre], second[centre], FLAT_POWER),
        _compute_significance(first[centre], second[centre]),
    )
