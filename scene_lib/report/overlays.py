"""Heat maps blended with their images and saved as PNG files."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image, PngImagePlugin

from scene_lib.data.scene import Scene
from scene_lib.heat_maps import HeatMap, grad_cam
from scene_lib.runtime.files import (
    HEAT_MAP_SOFTWARE,
    is_heat_map,
    make_output_directory,
    require_replaceable,
    write_atomically,
)

MAX_IMAGE_SIZE = 640


def blend_heat_map(photo: Image.Image, heat_map: HeatMap) -> Image.Image:
    """Blend an image with a heat map.

    Parameters
    ----------
    photo : PIL.Image.Image
        An RGB image.
    heat_map : HeatMap
        The map, which is normalised by its maximum.

    Returns
    -------
    PIL.Image.Image
        The overlay, at most `MAX_IMAGE_SIZE` pixels on its longer side.
    """
    thumbnail = photo.copy()
    thumbnail.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
    values = Image.fromarray(heat_map.values / (heat_map.values.max() or 1)).resize(
        thumbnail.size, Image.Resampling.BICUBIC
    )
    colours = colormaps["inferno"](np.asarray(values).clip(0, 1), bytes=True)[..., :3]
    return Image.blend(thumbnail, Image.fromarray(colours), 0.55)


def write_heat_map(model: Any, scene: Scene, label: Any, output_directory: Path) -> Path:
    """Save a scene's Grad-CAM overlay as a PNG file.

    Parameters
    ----------
    model : Pipeline
        A fitted model that supports Grad-CAM.
    scene : Scene
        The scene to explain.
    label : object
        The class to explain.
    output_directory : Path
        The target directory, which is created if necessary.

    Returns
    -------
    Path
        The written file. Its name contains a hash, because two images can have the same stem.
    """
    (heat_map,) = grad_cam(model, [scene], label)
    digest = hashlib.sha256(os.fsencode(f"{scene.name} {scene.digest}")).hexdigest()[:8]
    path = output_directory / f"{Path(scene.name).stem[:50]}.{digest}.png"
    require_replaceable(path, "a heat map", is_heat_map)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", HEAT_MAP_SOFTWARE)
    make_output_directory(output_directory)
    with io.BytesIO() as buffer:
        blend_heat_map(scene.image(MAX_IMAGE_SIZE // 2), heat_map).save(
            buffer, "PNG", pnginfo=metadata, compress_level=1
        )
        write_atomically(path, buffer.getvalue())
    return path
