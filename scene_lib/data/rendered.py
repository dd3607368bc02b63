"""The rendered rooms as `Scene`s.

The rooms are the built-in dataset of synthetic indoor and outdoor images, named "rooms". A `Scene` is one image with
its label and depth map. Its `digest` identifies the image in cache keys, and its `geometry` identifies the depth map
and the intrinsics.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from scene_lib.data import rooms
from scene_lib.data.scene import Camera, Scene


@dataclass(frozen=True, kw_only=True, eq=False)
class RenderedScene(Scene):
    """A scene that is rendered on demand.

    Parameters
    ----------
    layout : str
        Class to render, which is independent of `label`.
    seed : int
        Random seed.
    size : tuple[int, int]
        Height and width, in pixels.
    """

    layout: str
    seed: int
    size: tuple[int, int] = (192, 256)

    def render_ground_truth(self) -> rooms.Rendering:
        """Render the image with its ground truth: depth, normals, masks and boxes."""
        return rooms.render(self.layout, self.seed, self.size)

    def image(self, min_size: int | None = None) -> Image.Image:
        return Image.fromarray(_render_cached(self.layout, self.seed, self.size)[0])

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((rooms.VERSION, self.layout, self.seed, self.size)).encode()).hexdigest()

    @property
    def has_depth(self) -> bool:
        return True

    @property
    def depth_digest(self) -> str:
        return self.digest

    @property
    def geometry(self) -> str:
        return self.digest

    @property
    def camera(self) -> Camera:
        return _render_cached(self.layout, self.seed, self.size)[2]

    def depth(self) -> np.ndarray:
        return _render_cached(self.layout, self.seed, self.size)[1].copy()


@lru_cache(maxsize=1024)
def _render_cached(layout: str, seed: int, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, Camera]:
    rendering = rooms.render(layout, seed, size)
    return rendering.rgb.numpy(), rendering.depth.numpy(), Camera(*rendering.intrinsics)


def create_rendered_scenes(per_class: int, size: tuple[int, int] = (192, 256)) -> list[RenderedScene]:
    """Create the scenes of the built-in dataset. They are rendered on demand.

    Parameters
    ----------
    per_class : int
        Images per class.
    size : tuple[int, int]
        Height and width, in pixels.

    Returns
    -------
    list[RenderedScene]
        Scenes ordered by class, then seed.
    """
    return [
        RenderedScene(name=f"{label}/{label}_{seed:04d}", label=label, layout=label, seed=seed, size=size)
        for label in sorted(rooms.INDOOR)
        for seed in range(per_class)
    ]
