"""Rendering of an image and its ground truth from a class name and a seed.

A primitive is a box, ellipsoid or cone with a position, a size and a material. A record is the stored JSON result of
evaluating a method.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from scene_lib.data.rooms import indoor, outdoor
from scene_lib.data.rooms.casting import Camera, Solids, compute_visible_surface
from scene_lib.data.rooms.materials import CPU
from scene_lib.data.rooms.scene import OBJECTS, SceneBuilder
from scene_lib.data.rooms.shading import shade_image
from scene_lib.runtime.errors import InputError

VERSION = 1  # Increment when the pixels change: caches and records are keyed on it.
INDOOR = dict.fromkeys(indoor.LAYOUTS, True) | dict.fromkeys(outdoor.LAYOUTS, False)


@dataclass(frozen=True, eq=False)
class Rendering:
    """An image and its exact ground truth, as CPU tensors. The camera frame is x right, y down, z forward.

    Parameters
    ----------
    rgb : Tensor
        uint8, `(H, W, 3)`. The only field that is anti-aliased.
    depth : Tensor
        float32, `(H, W)`: metres along the optical axis; NaN for sky.
    normals : Tensor
        float32, `(H, W, 3)`: unit vectors in the camera frame, facing the camera; (0, 0, -1) for sky.
    gravity : Tensor
        float32, `(3,)`: the downward unit vector, in the camera frame.
    camera_height : float
        Metres above the floor or ground.
    intrinsics : tuple[float, float, float, float]
        `(fx, fy, cx, cy)` in pixels; the centre of the top left pixel is (0, 0).
    categories : Tensor
        int64, `(H, W)`: indices into `OBJECTS`.
    instances : Tensor
        int64, `(H, W)`: each pixel's row index in `boxes`; -1 for structure such as walls, ground and sky.
    boxes : Tensor
        float32, `(n, 4)`: x0, y0, x1, y1 of each visible object. `[y0:y1, x0:x1]` is the tight bound of its mask.
    box_categories : Tensor
        int64, `(n,)`: indices into `OBJECTS`.
    """

    rgb: Tensor
    depth: Tensor
    normals: Tensor
    gravity: Tensor
    camera_height: float
    intrinsics: tuple[float, float, float, float]
    categories: Tensor
    instances: Tensor
    boxes: Tensor
    box_categories: Tensor


def _compute_boxes(instances: Tensor, instance_count: int) -> Tensor:
    """Return the tight bounding boxes, `(instance_count, 4)`, of an instance map, `(H, W)`."""
    limits = []
    for lines in (instances.T, instances):
        present = torch.zeros(len(lines), instance_count + 1, dtype=torch.uint8, device=CPU).scatter_(1, lines + 1, 1)
        limits.append((present.argmax(0), len(lines) - present.flip(0).argmax(0)))
    (x0, x1), (y0, y1) = limits
    return torch.stack([x0, y0, x1, y1], dim=1)[1:].float()


def render(label: str, seed: int, size: tuple[int, int] = (192, 256)) -> Rendering:
    """Render one scene of a class.

    The scene, and the field of view across the longer side, do not depend on the size.

    Parameters
    ----------
    label : str
        Class name.
    seed : int
        Random seed.
    size : tuple[int, int]
        Height and width, in pixels.

    Returns
    -------
    Rendering
        The image and its ground truth.
    """
    if label not in INDOOR:
        raise InputError(f"rooms has no class {label!r}; choose from {', '.join(INDOOR)}")
    if len(size) != 2 or min(size) < 1:
        raise InputError(f"size must be a positive (height, width), not {size!r}")
    builder = SceneBuilder(f"{label}/{seed}")
    (indoor if INDOOR[label] else outdoor).build_scene(builder, label)
    solids, camera = Solids.of(builder.primitives), Camera.of(builder.viewpoint, *size)
    surface = compute_visible_surface(solids, camera)

    # An additional row after the primitives represents the sky.
    object_ids = [(primitive.category, primitive.instance) for primitive in builder.primitives] + [
        (OBJECTS.index("sky"), -1)
    ]
    category, instance_ids = torch.tensor(object_ids, device=CPU).T.contiguous()
    index = surface.primitive.masked_fill(surface.sky, len(builder.primitives))
    visible_ids = instance_ids[index.flatten().bincount().nonzero()[:, 0]].unique()
    visible_objects = visible_ids[visible_ids >= 0]
    instances = torch.searchsorted(visible_objects, instance_ids).masked_fill(instance_ids < 0, -1).take(index)
    normals = surface.normals.masked_fill(surface.sky, 0)
    normals[2] -= surface.sky.float()
    return Rendering(
        rgb=shade_image(builder, solids, camera, surface),
        depth=surface.depth.masked_fill(surface.sky, math.nan),
        normals=normals.permute(1, 2, 0).contiguous(),
        gravity=-camera.axes[:, 1],
        camera_height=builder.viewpoint.position[1],
        intrinsics=(camera.focal, camera.focal, *camera.centre),
        categories=category.take(index),
        instances=instances,
        boxes=_compute_boxes(instances, len(visible_objects)),
        box_categories=category[visible_objects],
    )
