"""Openly licensed and rendered images that the book may publish."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

from scene_lib.data import rooms
from scene_lib.data.rendered import RenderedScene
from scene_lib.data.scene import Camera, MemoryScene, Scene


def load_pagoda() -> Image.Image:
    """Load scikit-learn's sample photograph, by danielbuechele on Flickr, under CC BY 2.0.

    Returns
    -------
    PIL.Image.Image
        An RGB image.
    """
    return Image.fromarray(load_sample_image("china.jpg"))


def load_workshop() -> Image.Image:
    """Load scikit-image's copy of a photograph in the Middlebury 2014 stereo set, by Scharstein et al.

    Returns
    -------
    PIL.Image.Image
        An RGB image: the left view of the stereo pair.
    """
    return Image.fromarray(data.stereo_motorcycle()[0])


@dataclass(frozen=True, kw_only=True, eq=False)
class _WorkshopScene(MemoryScene):
    """The workshop photograph with depth, using the calibration that scikit-image documents for the stereo pair."""

    has_depth, depth_digest = True, "middlebury"
    camera = Camera(994.978, 994.978, 311.193, 254.877)

    def depth(self) -> np.ndarray:
        disparity = data.stereo_motorcycle()[2]
        return np.where(np.isfinite(disparity), 0.193001 * self.camera.fx / (disparity + 31.086), np.nan)


def load_workshop_scene() -> Scene:
    """Load the workshop photograph as a scene with its measured depth, which is NaN where missing.

    Returns
    -------
    Scene
        A scene with depth in metres and camera intrinsics.
    """
    return _WorkshopScene(name="workshop", rgb_image=load_workshop())


def create_rendered_scene(label: str, seed: int) -> Scene:
    """Create a rendered RGB-D scene of 320 × 240 pixels.

    Parameters
    ----------
    label : str
        The scene's class.
    seed : int
        The renderer's random seed.

    Returns
    -------
    Scene
        A scene with depth.
    """
    return RenderedScene(name=label, layout=label, seed=seed, size=(240, 320))


def render_image(label: str, seed: int) -> Image.Image:
    """Render an RGB image of 384 × 384 pixels.

    Parameters
    ----------
    label : str
        The scene's class.
    seed : int
        The renderer's random seed.

    Returns
    -------
    PIL.Image.Image
        The rendered image.
    """
    return Image.fromarray(rooms.render(label, seed, (384, 384)).rgb.numpy())


def write_corrupted_dataset(output_directory: Path) -> Path:
    """Write a dataset of rendered scenes that includes a truncated file, a resized duplicate and a mislabelled image.

    Parameters
    ----------
    output_directory : Path
        The directory in which one subdirectory per class is created.

    Returns
    -------
    Path
        `output_directory`.
    """
    for label in ("bedroom", "kitchen", "street", "forest"):
        (output_directory / label).mkdir(parents=True)
        for seed in range(30):
            create_rendered_scene(label, seed).image().save(
                output_directory / label / f"{label}_{seed:02}.png", compress_level=1
            )
    (output_directory / "kitchen" / "cut_short.png").write_bytes(
        (output_directory / "kitchen" / "kitchen_00.png").read_bytes()[:2000]
    )
    create_rendered_scene("street", 1).image().resize((200, 150)).save(
        output_directory / "street" / "from_a_friend.jpg"
    )
    (output_directory / "forest" / "forest_00.png").rename(output_directory / "bedroom" / "forest_00.png")
    return output_directory
