"""Scene description: primitives, a camera and a light. Units are metres, y is up, and the floor is at y = 0."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from scene_lib.data.rooms.materials import Material, Vector

STRUCTURE = ("sky", "wall", "floor", "ceiling", "ground", "road", "sidewalk")
OBJECTS = (
    *STRUCTURE,
    *("bed", "bookshelf", "cabinet", "chair", "counter", "curtain", "desk", "door", "fridge", "lamp"),
    *("picture", "plant", "rug", "screen", "sofa", "stove", "table", "tableware", "window"),
    *("building", "bush", "car", "fence", "house", "rock", "streetlight", "tree"),
)


class Shape(IntEnum):
    """Solids that fill the cube [-1, 1]³ before they are scaled, rotated and translated."""

    BOX = 0
    GABLE = 1  # A box rotated by 45° about z: a rhombus in x and y.
    ELLIPSOID = 2
    FOLIAGE = 3  # An ellipsoid with holes, more of them towards its outline.
    CONE = 4  # Truncated at y = ±1; a cylinder when its taper is 0.


class Primitive(NamedTuple):
    shape: Shape
    centre: Vector
    size: Vector
    angles: Vector  # About y, x and z.
    taper: float
    material: Material
    category: int
    instance: int


class Viewpoint(NamedTuple):
    position: Vector
    yaw: float  # 0 looks along +z.
    pitch: float
    roll: float
    focal: float  # In units of the image's longer side.


class Light(NamedTuple):
    azimuth: float
    elevation: float
    direct: Vector
    ambient: Vector
    shadow_radius: float  # Half the width of the region that the shadow map covers.
    visibility: float = math.inf  # Distance at which haze attenuates a surface's colour by a factor of e.
    overcast: float = 0.0  # Cloud cover, in 0…1.


class SceneBuilder(random.Random):
    """A list of primitives under construction, and the seeded random generator that the layout samples from."""

    viewpoint: Viewpoint
    light: Light

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.primitives: list[Primitive] = []
        self._frame = (0.0, 0.0, 0.0, 0.0)
        self._object_ids = (0, -1)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def sample_offset(self, limit: float) -> float:
        return self.uniform(-limit, limit)

    def to_world(self, x: float, y: float, z: float) -> Vector:
        """Transform a point from the current frame to the world frame."""
        x0, y0, z0, yaw = self._frame
        cos, sin = math.cos(yaw), math.sin(yaw)
        return x0 + cos * x + sin * z, y0 + y, z0 - sin * x + cos * z

    @contextmanager
    def use_frame(self, x: float = 0, y: float = 0, z: float = 0, yaw: float = 0) -> Iterator[None]:
        """Translate and rotate the frame in which primitives are placed."""
        parent_frame = self._frame
        self._frame = (*self.to_world(x, y, z), parent_frame[3] + yaw)
        yield
        self._frame = parent_frame

    def begin_object(self, category: str) -> None:
        """Start an object: the primitives that follow belong to it."""
        self._object_ids = (OBJECTS.index(category), -1 if category in STRUCTURE else len(self.primitives))

    def add(
        self,
        material: Material,
        size: Vector,
        base: Vector = (0, 0, 0),
        shape: Shape = Shape.BOX,
        *,
        taper: float = 0,
        pitch: float = 0,
        roll: float = 0,
    ) -> None:
        """Add a primitive to the current object.

        Parameters
        ----------
        material : Material
            Surface material.
        size : Vector
            Width, height and depth.
        base : Vector
            Centre of the bottom face before rotation, in the current frame.
        shape : Shape
            Unit shape.
        taper : float
            Fraction by which a cone's radius decreases from bottom to top.
        pitch, roll : float
            Rotations about the primitive's centre, in radians.
        """
        centre = self.to_world(base[0], base[1] + size[1] / 2, base[2])
        angles = (self._frame[3], pitch, roll)
        self.primitives.append(Primitive(shape, centre, size, angles, taper, material, *self._object_ids))
