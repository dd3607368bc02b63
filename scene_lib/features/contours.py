"""Line drawings whose contours are weighted by medial-axis salience (Rezanejad et al., 2019).

The medial axis consists of the centres of the discs that touch two contours. With `R` a disc's radius and `R'` its
derivative along the axis, *separation* is `1 - 1/R`, and *ribbon symmetry* is `1 / √(1 + R'²)`: one between parallel
contours. If the radii to the contact points (spokes) make the angle `2θ`, `|R'| = cos θ`, so no branch is traced.

A `Scene` is one image with its metadata. A `View` is a scene that transforms the image of its `source` on demand, and
its `change` describes that transform in cache keys.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.feature import canny

from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.data.views import View
from scene_lib.parts import Step, validate_counts, validate_positive

VERSION = 1
# In pixels. Two adjacent pixels are on the medial axis if their nearest contour points are further apart than this.
MIN_CONTACT_DISTANCE = 3.0


def compute_salience(contours: np.ndarray) -> np.ndarray:
    """Compute ribbon symmetry and separation at each contour pixel.

    A contour point takes the higher score of the discs on its two sides, averaged over the nearby contour points.

    Parameters
    ----------
    contours : ndarray of shape (height, width)
        Boolean mask of the contour pixels.

    Returns
    -------
    ndarray of shape (2, height, width)
        Ribbon symmetry and separation in 0..1, and zero off the contours.
    """
    scores, is_contact = np.zeros((2, contours.size)), np.zeros(contours.size)
    if not contours.any():
        return scores.reshape(2, *contours.shape)
    nearest = ndimage.distance_transform_edt(~contours, return_distances=False, return_indices=True)
    for axis in (1, 2):
        row, column = np.nonzero(np.square(np.diff(nearest, axis=axis)).sum(0) > MIN_CONTACT_DISTANCE**2)
        neighbour = row + (axis == 1), column + (axis == 2)
        contact_points, centres = (
            np.stack([nearest[:, row, column], nearest[:, *neighbour]]),
            np.add((row, column), neighbour) / 2,
        )
        spokes = contact_points - centres
        radii = np.linalg.norm(spokes, axis=1)
        slope_squared = (1 + (spokes[0] * spokes[1]).sum(0) / radii.prod(0)) / 2
        ribbon = ((1 + slope_squared) ** -0.5 - 0.5**0.5) / (1 - 0.5**0.5)
        separation = 1 - 1 / radii.mean(0).clip(1)
        flat_indices = np.ravel_multi_index(tuple(contact_points.swapaxes(0, 1)), contours.shape).ravel()
        np.maximum.at(scores[0], flat_indices, np.tile(ribbon, 2))
        np.maximum.at(scores[1], flat_indices, np.tile(separation, 2))
        is_contact[flat_indices] = 1
    layers = np.vstack([scores, is_contact]).astype(np.float32).reshape(3, *contours.shape)
    *totals, counts = ndimage.uniform_filter(layers, (1, 5, 5))
    return (np.stack(totals) / counts.clip(1e-3) * contours).clip(0, 1)


def draw_contours(image: Image.Image, sigma: float, weighted: bool) -> Image.Image:
    """Draw an image's Canny edges as dark lines on white.

    Parameters
    ----------
    image : PIL.Image.Image
        The source image.
    sigma : float
        Standard deviation of the Gaussian smoothing before edge detection, in pixels.
    weighted : bool
        Whether the green and blue channels contain the two salience scores, or repeat the contours.

    Returns
    -------
    PIL.Image.Image
        An RGB image whose red channel contains the contours.
    """
    grey = np.asarray(image.convert("L"), np.float32) / 255
    contours = canny(grey, sigma, 0.08, 0.16, mode="nearest")
    darkness = np.stack([contours, *(compute_salience(contours) if weighted else [contours] * 2)], -1)
    return Image.fromarray((255 * (1 - darkness.astype(np.float32))).round().astype(np.uint8))


@dataclass(frozen=True, kw_only=True, eq=False)
class Drawing(View):
    """A view of a scene as its line drawing, with the parameters of `LineDrawings`."""

    size: int
    sigma: float
    weighted: bool

    @property
    def change(self) -> str:
        return f"drawing {VERSION} {self.size} {self.sigma:g} {self.weighted}"

    def image(self, min_size: int | None = None) -> Image.Image:
        resized = self.source.image(self.size).resize((self.size, self.size), Image.Resampling.BICUBIC)
        return draw_contours(resized, self.sigma, self.weighted)


class LineDrawings(Step):
    """Replace each scene's image by its line drawing.

    `transform` returns `Scenes`, whose images are drawn when they are read.

    Parameters
    ----------
    size : int, default=224
        Height and width to which the image is resized, in pixels.
    sigma : float, default=1.5
        Standard deviation of the Gaussian smoothing in Canny's edge detector, in pixels.
    weighted : bool, default=True
        Whether the green and blue channels contain ribbon symmetry and separation, or repeat the contours.
    """

    version = VERSION

    def __init__(self, size: int = 224, sigma: float = 1.5, weighted: bool = True) -> None:
        self.size = size
        self.sigma = sigma
        self.weighted = weighted

    def transform(self, X: Any) -> Scenes:
        validate_counts(self, "size")
        validate_positive(self, "sigma")
        scenes = as_scenes(X)
        return Scenes((Drawing.of(scene, **self.get_params()) for scene in scenes), scenes.about)
