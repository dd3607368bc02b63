"""Rendered stick figures among distractor limbs, with the exact coordinates of their 14 joints."""

import math
import random
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

IMAGE_SIZE, SUPERSAMPLING = 64, 3
# For each joint: its parent, the bone's length in pixels, and the bone's mean angle from straight down and maximum
# deviation from that mean, in degrees. "Left" is the left of the image.
BONES = {
    "neck": ("neck", 0, 0, 0),
    "head": ("neck", 7, 180, 25),
    **{
        f"{side} {joint}": (parent.format(side), length, sign * angle, angle_range)
        for side, sign in (("left", -1), ("right", 1))
        for joint, parent, length, angle, angle_range in (
            ("shoulder", "neck", 5.5, 75, 8),
            ("elbow", "{} shoulder", 9.5, 60, 70),
            ("wrist", "{} elbow", 9, 50, 130),
            ("hip", "neck", 18, 11, 2),
            ("knee", "{} hip", 11.5, 15, 35),
            ("ankle", "{} knee", 11, 0, 50),
        )
    },
}
JOINTS = tuple(BONES)
PARENTS = tuple(JOINTS.index(parent) for parent, *_ in BONES.values())
# The head and the upper and lower arms and legs, each identified by the index of its child joint.
LIMBS = tuple(index for index, name in enumerate(JOINTS) if not name.endswith(("neck", "shoulder", "hip")))

Point = tuple[float, float]


class Figures(NamedTuple):
    """Rendered figures and their poses.

    Parameters
    ----------
    pixels : torch.Tensor
        uint8, `(images, 64, 64, 3)`.
    joints : torch.Tensor
        x and y as fractions of the image size, `(images, joints, 2)`.
    """

    pixels: torch.Tensor
    joints: torch.Tensor


def render_figures(seeds: range) -> Figures:
    """Render one figure per seed.

    Parameters
    ----------
    seeds : range
        Random seeds.

    Returns
    -------
    Figures
        Images and joint coordinates.
    """
    pixels, joints = zip(*map(_render_figure, map(random.Random, seeds)), strict=True)
    return Figures(torch.from_numpy(np.stack(pixels)), torch.from_numpy(np.array(joints, np.float32) / IMAGE_SIZE))


def _offset_point(start: Point, length: float, degrees: float) -> Point:
    return start[0] + length * math.sin(math.radians(degrees)), start[1] + length * math.cos(math.radians(degrees))


def _sample_pose(rng: random.Random) -> list[Point]:
    scale, tilt_degrees, joints = rng.uniform(0.75, 1.05), rng.uniform(-20, 20), [(0.0, 0.0)]
    for parent, (_, length, angle, angle_range) in list(zip(PARENTS, BONES.values(), strict=True))[1:]:
        joints.append(
            _offset_point(joints[parent], scale * length, tilt_degrees + angle + rng.uniform(-angle_range, angle_range))
        )
    x, y = (rng.uniform(3 - min(axis), IMAGE_SIZE - 3 - max(axis)) for axis in zip(*joints, strict=True))
    return [(x + joint_x, y + joint_y) for joint_x, joint_y in joints]


def _render_figure(rng: random.Random) -> tuple[np.ndarray, list[Point]]:
    def sample_colour(low: int = 0, high: int = 255) -> tuple[int, ...]:
        return tuple(rng.randint(low, high) for _ in range(3))

    def draw_stroke(points: list[Point], width: float, colour: tuple[int, ...]) -> None:
        scaled_points = [(SUPERSAMPLING * x, SUPERSAMPLING * y) for x, y in points]
        canvas.line(scaled_points, colour, round(SUPERSAMPLING * width))
        for point in scaled_points:
            canvas.circle(point, SUPERSAMPLING * width / 2, colour)

    image = Image.new("RGB", (SUPERSAMPLING * IMAGE_SIZE, SUPERSAMPLING * IMAGE_SIZE), sample_colour(140))
    canvas, joints = ImageDraw.Draw(image), _sample_pose(rng)
    skin, shirt, trousers = (sample_colour(0, 150) for _ in range(3))
    # Distractor limbs prevent a joint from being identified by local appearance alone.
    for upper_colour, lower_colour, width in [(shirt, skin, 2.5), (trousers, trousers, 3)] * 2:
        start, angle = (rng.uniform(0, IMAGE_SIZE), rng.uniform(0, IMAGE_SIZE)), rng.uniform(-90, 90)
        middle_joint = _offset_point(start, 9, angle)
        draw_stroke([start, middle_joint], width, upper_colour)
        draw_stroke([middle_joint, _offset_point(middle_joint, 9, angle + rng.uniform(-90, 90))], width, lower_colour)
    trunk = [joints[JOINTS.index(name)] for name in ("left shoulder", "right shoulder", "right hip", "left hip")]
    canvas.polygon([(SUPERSAMPLING * x, SUPERSAMPLING * y) for x, y in trunk], shirt)
    styles = {
        "knee": (3, trousers),
        "ankle": (3, trousers),
        "elbow": (2.5, shirt),
        "wrist": (2.5, skin),
        "head": (5, skin),
    }
    for joint_type, style in styles.items():
        for joint_index in (joint_index for joint_index in LIMBS if JOINTS[joint_index].endswith(joint_type)):
            draw_stroke([joints[PARENTS[joint_index]], joints[joint_index]], *style)
    return np.asarray(image.reduce(SUPERSAMPLING)), joints
