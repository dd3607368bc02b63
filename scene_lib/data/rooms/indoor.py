"""Floor plans. Each class has characteristic furniture, plus objects from a set that all classes share.

A `SceneBuilder` collects a scene's primitives (boxes, ellipsoids and cones), and is also its seeded random generator.
Lengths are in metres, and y is up.
"""

import functools
import math
from collections.abc import Callable

from scene_lib.data.rooms import furniture as f
from scene_lib.data.rooms.materials import Vector, sample_material
from scene_lib.data.rooms.scene import Light, SceneBuilder, Viewpoint

ObjectBuilder = Callable[[SceneBuilder, float], None]
BACK, LEFT, RIGHT = range(3)


class Room:
    """Four walls and their occupied volumes. The back wall is at z = 0, opposite the camera."""

    def __init__(self, builder: SceneBuilder) -> None:
        self.builder = builder
        self.width, self.depth, self.height = (
            builder.uniform(3.8, 5.6),
            builder.uniform(4.6, 6),
            builder.uniform(2.4, 2.9),
        )
        self.camera_position = (
            builder.sample_offset(self.width / 2 - 0.5),
            builder.uniform(1.15, 1.7),
            self.depth - builder.uniform(0.3, 0.9),
        )
        self.occupied_volumes: list[tuple[Vector, Vector]] = []
        self.reserve_volume(self.camera_position, (1.2, 4, 1.2))
        # Each wall's midpoint, yaw and length.
        self.walls = [
            (0, 0, 0, self.width),
            (-self.width / 2, self.depth / 2, math.pi / 2, self.depth),
            (self.width / 2, self.depth / 2, -math.pi / 2, self.depth),
            (0, self.depth, math.pi, self.width),
        ]
        floors = [
            ("wood", "planks", 1.8),
            ("wood", "planks", 2.4),
            ("stone", "tiles", 1.6),
            ("fabric", "cloth", 0.6),
        ]
        builder.begin_object("floor")
        builder.add(
            sample_material(builder, *builder.choice(floors)),
            (self.width + 1, 1, self.depth + 1),
            (0, -1, self.depth / 2),
        )
        builder.begin_object("ceiling")
        builder.add(
            sample_material(builder, "white")._replace(glow=0.25),
            (self.width + 1, 1, self.depth + 1),
            (0, self.height, self.depth / 2),
        )
        builder.begin_object("wall")
        paint, skirting = sample_material(builder, "paint"), f.sample_veneer(builder)
        accent = builder.choice(
            [
                sample_material(builder, "masonry", "brick", 1.3),
                sample_material(builder, "paint", "stripes"),
                sample_material(builder, "fabric"),
            ]
        )
        for x, z, yaw, length in self.walls:
            with builder.use_frame(x, 0, z, yaw):
                builder.add(
                    accent if builder.sample_bernoulli(0.12) else paint,
                    (length + 0.2, self.height + 0.2, 0.1),
                    (0, -0.1, -0.05),
                )
                builder.add(skirting, (length, 0.09, 0.03))

    def reserve_volume(self, centre: Vector, size: Vector) -> bool:
        """Reserve an axis-aligned volume if it is unoccupied; return whether it was reserved."""
        for other_centre, other_size in self.occupied_volumes:
            if all(
                abs(a - b) < (p + q) / 2 - 0.01
                for a, b, p, q in zip(centre, other_centre, size, other_size, strict=True)
            ):
                return False
        self.occupied_volumes.append((centre, size))
        return True

    def add_at_wall(
        self,
        add_object: ObjectBuilder,
        size: Vector,
        wall: int | None = None,
        wall_offset: float | None = None,
        elevation: float = 0,
    ) -> Vector | None:
        """Add an object at an unoccupied position against a wall.

        Parameters
        ----------
        add_object : ObjectBuilder
            Adds the object's primitives, given its width.
        size : Vector
            Width, height and depth of the volume to reserve.
        wall : int | None
            `BACK`, `LEFT` or `RIGHT`. By default, random.
        wall_offset : float | None
            Distance from the wall's midpoint. By default, up to eight random offsets are tried.
        elevation : float
            Height of the reserved volume above the floor.

        Returns
        -------
        Vector | None
            The centre of the volume, or None if the object does not fit.
        """
        builder, (width, height, depth) = self.builder, size
        for _ in range(8 if wall_offset is None else 1):
            wall_index = builder.choice([BACK, LEFT, RIGHT]) if wall is None else wall
            x, z, yaw, length = self.walls[wall_index]
            max_offset = (length - width) / 2
            sampled_offset = builder.sample_offset(max_offset) if wall_offset is None else wall_offset
            with builder.use_frame(x, 0, z, yaw), builder.use_frame(sampled_offset):
                centre = builder.to_world(0, elevation + height / 2, depth / 2)
                if abs(sampled_offset) <= max_offset and self.reserve_volume(
                    centre, size if wall_index == BACK else (depth, height, width)
                ):
                    add_object(builder, width)
                    return centre
        return None


def _furnish_bedroom(room: Room) -> Vector | None:
    builder = room.builder
    width = builder.choice([1.0, 1.4, 1.6, 1.8])
    wall, wall_offset = builder.choice(
        [(BACK, builder.sample_offset(0.9)), (BACK, builder.sample_offset(0.9)), (LEFT, 0.8), (RIGHT, -0.8)]
    )
    camera_target = room.add_at_wall(f.add_bed, (width, 1.3, 2.15), wall, wall_offset)
    for side in f.SIDES:
        room.add_at_wall(f.add_nightstand, (0.45, 1, 0.46), wall, wall_offset + side * (width / 2 + 0.32))
    if builder.sample_bernoulli(0.6):
        room.add_at_wall(f.add_wardrobe, (builder.uniform(1, 1.7), 2, 0.5))
    return camera_target


def _add_dining_set(room: Room, length: float, z: float) -> Vector | None:
    builder = room.builder
    x, is_rotated, depth = builder.sample_offset(0.4), builder.sample_bernoulli(0.3), length if length < 1.25 else 0.95
    if not room.reserve_volume(
        (x, 0.5, z), (depth + 0.9, 1, length + 0.5) if is_rotated else (length + 0.5, 1, depth + 0.9)
    ):
        return None
    frame = f.sample_veneer(builder)
    has_slats, has_plates = builder.sample_bernoulli(0.6), builder.sample_bernoulli(0.6)
    seat, chairs_per_side = builder.choice([frame, sample_material(builder, "fabric", "cloth")]), int(length / 0.62)
    chair_poses = [
        (length * ((i + 0.5) / chairs_per_side - 0.5), depth, yaw)
        for i in range(chairs_per_side)
        for yaw in (0, math.pi)
    ]
    with builder.use_frame(x, 0, z, is_rotated * math.pi / 2 + builder.sample_offset(0.08)):
        f.add_table(builder, length, depth, 0.75, frame)
        for edge_offset, table_extent, yaw in [*chair_poses, (0, length, math.pi / 2), (0, length, -math.pi / 2)]:
            with builder.use_frame(yaw=yaw):
                with builder.use_frame(
                    edge_offset, 0, -table_extent / 2 - builder.uniform(0, 0.2), builder.sample_offset(0.2)
                ):
                    f.add_chair(builder, frame, seat, has_slats)
                if has_plates:
                    with builder.use_frame(edge_offset, 0.75, 0.17 - table_extent / 2):
                        f.add_plate(builder)
        with builder.use_frame(y=0.75):
            f.add_tableware(builder)
        if builder.sample_bernoulli(0.65):
            f.add_pendant(builder, room.height)
    return x, 0.7, z


def _furnish_dining_room(room: Room) -> Vector | None:
    builder = room.builder
    camera_target = _add_dining_set(
        room, builder.uniform(1.1, 2.1), max(1.4, room.camera_position[2] - builder.uniform(2.3, 3))
    )
    room.add_at_wall(f.add_sideboard, (builder.uniform(1.1, 1.8), 1.3, 0.46))
    return camera_target


def _furnish_kitchen(room: Room) -> Vector | None:
    builder = room.builder
    front = sample_material(builder, builder.choice(["wood", "white", "paint", "fabric"]), "panel", 0.7)
    add_counter = functools.partial(
        f.add_counter,
        front=front,
        top=sample_material(builder, builder.choice(["stone", "dark", "wood"]), "rough", 0.5),
    )
    side, width = builder.choice(f.SIDES), builder.uniform(2.4, room.width - 0.9)
    wall_offset = side * (room.width - width - 0.01) / 2
    camera_target = room.add_at_wall(functools.partial(add_counter, stove=True), (width, 2.2, 0.62), BACK, wall_offset)
    room.add_at_wall(f.add_fridge, (0.75, 1.8, 0.7), BACK, wall_offset - side * (width / 2 + 0.4))
    if builder.sample_bernoulli(0.7):
        width = builder.uniform(1.2, 2.2)
        wall_offset = -side * ((room.depth - width) / 2 - 0.62)
        room.add_at_wall(
            functools.partial(add_counter, stove=False), (width, 2.2, 0.62), RIGHT if side > 0 else LEFT, wall_offset
        )
    if builder.sample_bernoulli(0.35):
        _add_dining_set(room, builder.uniform(0.8, 1.3), 2.2)
    return camera_target


def _add_lounge(builder: SceneBuilder, width: float) -> None:
    f.add_sofa(builder, width)
    with builder.use_frame(builder.sample_offset(0.2), 0, 1.55, builder.sample_offset(0.1)):
        if builder.sample_bernoulli(0.7):
            f.add_rug(builder, width, 1.4)
        f.add_table(builder, *builder.choice([(1.1, 0.55), (0.9, 0.5), (0.75, 0.75)]), 0.42, f.sample_veneer(builder))
        with builder.use_frame(builder.sample_offset(0.25), 0.42):
            f.add_tableware(builder)


def _furnish_living_room(room: Room) -> Vector | None:
    builder = room.builder
    wall, wall_offset = builder.choice(
        [(BACK, builder.sample_offset(0.6)), (BACK, builder.sample_offset(0.6)), (LEFT, 0.9), (RIGHT, -0.9)]
    )
    camera_target = room.add_at_wall(_add_lounge, (builder.uniform(1.8, 2.4), 0.9, 1.9), wall, wall_offset)
    room.add_at_wall(f.add_sofa, (builder.choice([0.95, 0.95, 1.7]), 0.9, 0.9))
    if builder.sample_bernoulli(0.7):
        room.add_at_wall(f.add_television, (builder.uniform(1.1, 1.5), 1.3, 0.46))
    room.add_at_wall(f.add_lamp, (0.42, 1.6, 0.42))
    return camera_target


def _furnish_office(room: Room) -> Vector | None:
    builder = room.builder
    camera_target = room.add_at_wall(f.add_desk, (builder.uniform(1.3, 1.8), 1, 1.3), BACK)
    for _ in range(builder.randint(0, 3)):
        room.add_at_wall(f.add_desk, (builder.uniform(1.3, 1.7), 1, 1.3))
    for _ in range(builder.randint(0, 2)):
        room.add_at_wall(f.add_bookshelf, (builder.uniform(0.8, 1.2), 2.1, 0.35))
    room.add_at_wall(lambda builder, width: f.add_cabinet(builder, width, 1.3, "drawer", 0.6), (0.5, 1.3, 0.46))
    return camera_target


# Each function furnishes a room and returns the camera's target point, or None if the main object does not fit.
LAYOUTS = {
    "bedroom": _furnish_bedroom,
    "kitchen": _furnish_kitchen,
    "living_room": _furnish_living_room,
    "office": _furnish_office,
    "dining_room": _furnish_dining_room,
}
# Each object's builder, its size, and the probability of trying to add it to a room of any class.
SHARED_FURNITURE: list[tuple[ObjectBuilder, Vector, float]] = [
    (_add_lounge, (1.9, 0.9, 1.9), 0.12),
    (f.add_door, (0.95, 2.1, 0.5), 0.5),
    (f.add_bookshelf, (0.9, 2.1, 0.35), 0.45),
    (f.add_sideboard, (1.2, 1.3, 0.46), 0.45),
    (f.add_plant, (0.55, 1.3, 0.55), 0.5),
    (f.add_lamp, (0.42, 1.6, 0.42), 0.25),
    (f.add_sofa, (0.95, 0.9, 0.9), 0.35),
    (f.add_desk, (1.2, 1, 1.3), 0.25),
    (f.add_television, (1.1, 1.3, 0.46), 0.3),
    (f.add_wardrobe, (1.1, 2, 0.5), 0.25),
]


def build_scene(builder: SceneBuilder, label: str) -> None:
    """Build and furnish a room, then set the camera and the light."""
    room = Room(builder)
    x, _, z = LAYOUTS[label](room) or (0, 0, 1)
    if label != "dining_room" and builder.sample_bernoulli(0.12):
        _add_dining_set(room, builder.uniform(0.8, 1.2), builder.uniform(2, 3))
    for _ in range(builder.randint(1, 2)):
        room.add_at_wall(f.add_window, (builder.uniform(1.4, 2.2), 1.2, 0.15), elevation=1.05)
    for add_object, size, probability in SHARED_FURNITURE:
        if builder.sample_bernoulli(probability):
            room.add_at_wall(add_object, size)
    for _ in range(builder.randint(1, 4)):
        room.add_at_wall(f.add_painting, (builder.uniform(0.4, 1), 0.8, 0.05), elevation=1.35)
    yaw = math.atan2(x - room.camera_position[0], z - room.camera_position[2]) + builder.gauss(0, 0.2)
    if builder.sample_bernoulli(0.22):
        # Looking across the room leaves the characteristic furniture at the edge of the view, or outside it.
        yaw += math.copysign(builder.uniform(0.4, 0.9), room.camera_position[0])
    builder.viewpoint = Viewpoint(
        room.camera_position, yaw, builder.uniform(-0.28, -0.06), builder.gauss(0, 0.025), builder.uniform(0.72, 1.05)
    )
    warmth, ambient, direct = builder.uniform(-0.04, 0.1), builder.uniform(0.58, 0.82), builder.uniform(0.25, 0.5)
    builder.light = Light(
        azimuth=math.pi + builder.sample_offset(1.3),
        elevation=builder.uniform(0.6, 1.1),
        direct=(direct * (1 + warmth), direct, direct * (1 - 2 * warmth)),
        ambient=(ambient * (1 + warmth / 2), ambient, ambient * (1 - warmth)),
        shadow_radius=3.6,
    )
