"""Depth encoded as a three-channel image, so that every estimator that reads images can read depth.

A hole is a pixel without a depth measurement, and a saturated pixel has the scene's `saturation_depth`. HHA encodes
horizontal disparity, height above the floor and angle with gravity. A `View` is a scene that transforms its `source` on
demand, and its `change` describes that transform in cache keys.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.data.views import View
from scene_lib.features.depth.geometry import hha, normals
from scene_lib.features.depth.holes import fill_holes, is_measured
from scene_lib.features.depth.outliers import compute_surface_range, mask_outliers
from scene_lib.parts import Step
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

# Part of the cache keys of depth features. Increment it when the output changes for any depth map.
CACHE_VERSION = 2
MAX_DEPTH_MAP_SIZE = 640
# In metres: the ends of the grey encoding.
WHITE_DEPTH, BLACK_DEPTH = 0.5, 100
# A Kinect's field of view, in degrees along the longer axis. It is assumed for scenes without intrinsics.
DEFAULT_FIELD_OF_VIEW = 63


def load_depth_and_camera(scene: Scene, robust: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
    """Load a scene's depth map and intrinsics on the CPU, as a batch of one.

    Parameters
    ----------
    scene : Scene
        A scene with depth.
    robust : bool, default=True
        Whether saturated pixels become holes.

    Returns
    -------
    depth : torch.Tensor
        `(1, height, width)`, in metres, subsampled to at most 640 pixels.
    cameras : torch.Tensor
        `(1, 4)`: fx, fy, cx and cy, in the pixels of `depth`.
    """
    depth = torch.tensor(scene.depth(), dtype=torch.float32, device=CPU)[None]
    if (scale := MAX_DEPTH_MAP_SIZE / max(depth.shape)) < 1:
        # Averaging would create false surfaces at depth discontinuities.
        depth = interpolate(depth[None], [math.ceil(scale * size) for size in depth.shape[1:]], mode="nearest-exact")[0]
    if robust:
        depth.masked_fill_(depth == scene.saturation_depth, torch.nan)
    _, height, width = depth.shape
    if not (camera := scene.camera):
        focal_length = max(height, width) / (2 * math.tan(math.radians(DEFAULT_FIELD_OF_VIEW / 2)))
        return depth, depth.new_tensor([[focal_length, focal_length, (width - 1) / 2, (height - 1) / 2]])
    x, y = np.divide((width, height), scene.get_image_size())
    return depth, depth.new_tensor(
        [[camera.fx * x, camera.fy * y, (camera.cx + 0.5) * x - 0.5, (camera.cy + 0.5) * y - 0.5]]
    )


def _mask_invalid(depth: torch.Tensor, robust: bool) -> torch.Tensor:
    return mask_outliers(depth) if robust else depth


def _normalise_log_depth(masked_depth: torch.Tensor, robust: bool) -> torch.Tensor:
    """Return `(images, 1, height, width)`: log depth, from 1 at each map's nearest surface to 0 at its farthest."""
    filled = fill_holes(masked_depth)
    full_range = filled.amin((1, 2), keepdim=True), filled.amax((1, 2), keepdim=True)
    minimum, maximum = map(torch.log, compute_surface_range(masked_depth) if robust else full_range)
    return ((maximum - filled.log()) / (maximum - minimum).clamp_min(1e-3)).clamp(0, 1)[:, None]


def _encode_grey(depth: torch.Tensor, cameras: torch.Tensor, robust: bool = True) -> torch.Tensor:
    """Map absolute log depth to intensity."""
    filled = fill_holes(_mask_invalid(depth, robust))
    return 255 * (BLACK_DEPTH / filled[:, None]).log() / math.log(BLACK_DEPTH / WHITE_DEPTH)


def _encode_colour(depth: torch.Tensor, cameras: torch.Tensor, robust: bool = True) -> torch.Tensor:
    """Apply the jet colour map to normalised log depth: red is near, and blue is far."""
    proximity = _normalise_log_depth(_mask_invalid(depth, robust), robust)
    return 255 * (1.5 - (4 * proximity - depth.new_tensor([3, 2, 1])[:, None, None]).abs()).clamp(0, 1)


def _encode_shaded(depth: torch.Tensor, cameras: torch.Tensor, robust: bool = True) -> torch.Tensor:
    """Shade surfaces with a light above and to the left of the camera, attenuated with distance."""
    depth, light = _mask_invalid(depth, robust), depth.new_tensor([0.4, 0.6, 0.7])[:, None, None]
    shading = (1 + (normals(fill_holes(depth), cameras, 2) * light).sum(1, keepdim=True)) / 2
    return 255 * shading * (0.5 + _normalise_log_depth(depth, robust) / 2)


def _encode_normals(depth: torch.Tensor, cameras: torch.Tensor, robust: bool = True) -> torch.Tensor:
    """Map the normals' components to the three channels."""
    return 127.5 * (1 + normals(fill_holes(_mask_invalid(depth, robust)), cameras))


# Each function maps depth, cameras and `robust` to `(images, 1 or 3, height, width)` in 0…255.
ENCODINGS: dict[str, Callable[..., torch.Tensor]] = {
    "grey": _encode_grey,
    "colour": _encode_colour,
    "shaded": _encode_shaded,
    "normals": _encode_normals,
    "hha": hha,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class DepthView(View):
    """A view whose image is its source's encoded depth, or black if the map has no measurement.

    Parameters
    ----------
    encoding : str
        A key of `ENCODINGS`.
    rgb : float, default=0
        The weight with which the source's image is blended in.
    robust : bool, default=True
        Whether saturated pixels and other outliers are treated as holes.
    """

    encoding: str
    rgb: float = 0.0
    robust: bool = True

    @property
    def change(self) -> str:
        return f"depth {CACHE_VERSION} {self.encoding} {self.rgb:g} {self.robust} {self.source.geometry}"

    def image(self, min_size: int | None = None) -> Image.Image:
        depth, camera = load_depth_and_camera(self.source, self.robust)
        values = ENCODINGS[self.encoding](depth, camera, self.robust)[0] * is_measured(depth).any()
        depth_image = Image.fromarray(
            values.expand(3, -1, -1).round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()
        )
        if not self.rgb:
            return depth_image
        rgb_image = self.source.image(min_size)
        pixels = np.asarray(depth_image.resize(rgb_image.size, Image.Resampling.BILINEAR), np.float32)
        # `Image.blend` truncates in some releases of Pillow and rounds in others.
        blended = pixels + np.float32(self.rgb) * (np.asarray(rgb_image) - pixels)
        return Image.fromarray((blended + 0.5).clip(0, 255).astype(np.uint8))


def require_depth(scenes: Scenes, consumer_name: str) -> None:
    """Raise `InputError` unless every scene has a depth map.

    Parameters
    ----------
    scenes : Scenes
        The scenes to check.
    consumer_name : str
        The method or estimator that reads depth, for the error message.
    """
    if missing_names := [scene.name for scene in scenes if not scene.has_depth]:
        name = scenes.about.name if len(missing_names) == len(scenes) else missing_names[0]
        raise InputError(f"{consumer_name} needs depth, and {name} has none.")


@dataclass(eq=False, repr=False)
class DepthPictures(Step):
    """Replace each scene's image with an encoding of its depth. Holes and outliers are filled first.

    Parameters
    ----------
    encoding : {"hha", "normals", "shaded", "colour", "grey"}, default="hha"
        Only "hha" and "grey" preserve absolute distances.
    rgb : float, default=0
        The weight with which the scene's image is blended in.
    robust : bool, default=True
        Whether saturated pixels and other outliers are treated as holes.
    """

    needs_depth: ClassVar[bool] = True

    encoding: str = "hha"
    rgb: float = 0.0
    robust: bool = True

    def transform(self, X: Any) -> Scenes:
        """Create a lazy depth view of each scene.

        Parameters
        ----------
        X : Scenes
            Scenes with depth.

        Returns
        -------
        Scenes
            One `DepthView` for each scene.
        """
        if self.encoding not in ENCODINGS:
            raise InputError(f"Unknown depth encoding {self.encoding!r}. Choose from {', '.join(ENCODINGS)}.")
        scenes = as_scenes(X)
        require_depth(scenes, f"The encoding {self.encoding!r}")
        return Scenes((DepthView.of(scene, **self.get_params()) for scene in scenes), scenes.about)
