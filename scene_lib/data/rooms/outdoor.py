"""Layouts and objects of streets, suburbs and forests. Roads are parallel to the z axis.

A `SceneBuilder` collects a scene's primitives (boxes, ellipsoids and cones), and is also its seeded random generator.
Lengths are in metres, and y is up.
"""

import itertools
import math

from scene_lib.data.rooms.furniture import SIDES
from scene_lib.data.rooms.materials import Material, sample_material
from scene_lib.data.rooms.scene import Light, SceneBuilder, Shape, Viewpoint


def _add_tree(builder: SceneBuilder, height: float, conifer: bool = False, cluster_count: int = 6) -> None:
    builder.begin_object("tree")
    bark, trunk_diameter = sample_material(builder, "bark", "bark", 1.2), height * builder.uniform(0.03, 0.055)
    leaves = sample_material(
        builder, "autumn" if builder.sample_bernoulli(0.1) and not conifer else "leaf", "leaves", 3
    )
    builder.add(
        bark,
        (trunk_diameter, height * 0.8, trunk_diameter),
        (0, -0.1, 0),
        Shape.CONE,
        taper=0.55,
        roll=builder.sample_offset(0.04),
    )
    for i in range(cluster_count):
        if conifer:
            width, y = height * 0.45 * (1 - 0.85 * i / cluster_count), height * (0.2 + 0.68 * i / cluster_count)
            builder.add(leaves, (width, height * 0.28, width), (0, y, 0), Shape.CONE, taper=0.95)
        else:
            width = height * builder.uniform(0.8, 1.1) / cluster_count**0.5
            radial_offset = height * 0.2 * (1 - 0.7 * i / cluster_count)
            base = (
                radial_offset * math.sin(2.4 * i),
                height * (0.3 + 0.45 * i / cluster_count),
                radial_offset * math.cos(2.4 * i),
            )
            with builder.use_frame(*base, yaw=builder.sample_offset(3)):
                builder.add(leaves, (width, width * 0.85, width), shape=Shape.FOLIAGE)


def _add_bush(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("bush")
    builder.add(
        sample_material(builder, "leaf", "leaves", 1.5),
        (width, width * 0.8, width),
        (0, -0.2 * width, 0),
        Shape.FOLIAGE,
    )


def _add_car(builder: SceneBuilder) -> None:
    builder.begin_object("car")
    paint, dark, glass = sample_material(builder, "car"), sample_material(builder, "dark"), Material((0.16, 0.2, 0.25))
    cabin_length = builder.uniform(1.5, 2.2)
    builder.add(paint, (1.75, 0.55, 4.2), (0, 0.28, 0))
    builder.add(paint, (1.72, 0.3, 4.2), (0, 0.68, 0), Shape.ELLIPSOID)
    builder.add(glass, (1.55, 0.55, cabin_length), (0, 0.83, -0.2))
    builder.add(paint, (1.58, 0.06, cabin_length + 0.05), (0, 1.37, -0.2))
    builder.add(paint, (1.57, 0.55, 0.1), (0, 0.83, -0.2))
    builder.add(dark, (1.7, 0.14, 4.3), (0, 0.26, 0))
    for end in SIDES:
        builder.add(glass, (1.5, 0.72, 0.4), (0, 0.66, end * (cabin_length / 2 + 0.04) - 0.2), pitch=-end * 0.65)
    for side, end in itertools.product(SIDES, SIDES):
        builder.add(dark, (0.66, 0.22, 0.66), (side * 0.79, 0.22, end * 1.3), Shape.CONE, roll=math.pi / 2)
        builder.add(
            Material((0.7, 0.7, 0.72)),
            (0.36, 0.24, 0.36),
            (side * 0.79, 0.21, end * 1.3),
            Shape.CONE,
            roll=math.pi / 2,
        )
        bulb = Material((0.95, 0.95, 0.85) if end > 0 else (0.75, 0.1, 0.08), glow=0.6)
        builder.add(bulb, (0.36, 0.14, 0.04), (side * 0.62, 0.62, end * 2.1))


def _add_streetlight(builder: SceneBuilder) -> None:
    builder.begin_object("streetlight")
    metal = sample_material(builder, "asphalt")
    builder.add(metal, (0.18, 6, 0.18), shape=Shape.CONE, taper=0.4)
    builder.add(metal, (0.08, 0.08, 1.4), (0, 5.95, 0.65))
    builder.add(sample_material(builder, "white"), (0.3, 0.2, 0.7), (0, 5.85, 1.4), Shape.ELLIPSOID)


def _add_building(builder: SceneBuilder, width: float, height: float) -> None:
    """Add a building whose facade is at z = 0 and faces +z, as in `_add_house`."""
    builder.begin_object("building")
    front = sample_material(
        builder, "masonry", builder.choice(["facade", "facade", "facade", "glazing"]), builder.uniform(2.4, 3.2)
    )
    builder.add(front, (width, height - 3.4, 12), (0, 3.4, -6))
    builder.add(
        sample_material(builder, builder.choice(["fabric", "masonry"]), "shop", 3.4), (width, 3.4, 12), (0, 0, -6)
    )
    for y in (3.3, height):
        builder.add(sample_material(builder, "stone"), (width + 0.1, 0.3, 12.5), (0, y, -6))
    if builder.sample_bernoulli(0.4):
        builder.add(sample_material(builder, "car", "stripes", 3), (width * 0.6, 0.08, 1.5), (0, 2.7, 0.6), pitch=0.4)


def _add_house(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("house")
    storey_count, depth, roof_height = builder.randint(1, 2), builder.uniform(7, 9), builder.uniform(1.8, 2.7)
    height, trim = 2.8 * storey_count, sample_material(builder, "white")
    wall = sample_material(builder, builder.choice(["masonry", "paint"]), builder.choice(["siding", "brick"]), 2)
    roof = sample_material(builder, "roof", "brick", 3)
    builder.add(wall, (width, height, depth), (0, 0, -depth / 2))
    builder.add(
        sample_material(builder, "masonry", "brick"), (0.7, roof_height + 0.7, 0.7), (width / 4, height, -depth / 2)
    )
    yaw, span, ridge = builder.choice([(0, width, depth), (math.pi / 2, depth, width)])
    with builder.use_frame(0, height, -depth / 2, yaw):
        builder.add(
            wall._replace(texture="plain"), (span, 2 * roof_height, ridge - 0.04), (0, -roof_height, 0), Shape.GABLE
        )
        slope, length = math.atan2(roof_height, span / 2), math.hypot(roof_height, span / 2)
        for side in SIDES:
            builder.add(
                roof,
                (length * 1.12, 0.18, ridge + 0.8),
                (side * span * 0.275, roof_height * 0.45, 0),
                roll=-side * slope,
            )
    bay_count = int(width / 2.5)
    entrance_bay, pane = builder.randrange(bay_count), trim._replace(texture="sash", tile=1.4, fitted=True)
    for storey in range(storey_count):
        for bay in range(bay_count):
            x = width * ((bay + 0.5) / bay_count - 0.5)
            if (storey, bay) == (0, entrance_bay):
                builder.add(sample_material(builder, "fabric", "panel", 2), (1.1, 2.15, 0.1), (x, 0, 0))
                builder.add(roof, (2, 0.12, 1.2), (x, 2.4, 0.5), pitch=0.25)
            else:
                builder.add(pane, (1.3, 1.35, 0.1), (x, 2.8 * storey + 0.9, 0))
        for z in (0.27, 0.73):
            builder.add(pane, (width + 0.1, 1.35, 1.2), (0, 2.8 * storey + 0.9, -z * depth))


def _add_fence(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("fence")
    paint, post_count = sample_material(builder, builder.choice(["white", "wood"])), int(width / 0.5)
    for y in (0.3, 0.7):
        builder.add(paint, (width, 0.08, 0.04), (0, y, 0))
    for post in range(post_count + 1):
        builder.add(paint, (0.12, 0.95, 0.06), (width * (post / post_count - 0.5), 0, 0))


def _add_road(
    builder: SceneBuilder, half_width: float, pavement_width: float, has_markings: bool, car_count: int
) -> None:
    builder.begin_object("road")
    builder.add(sample_material(builder, "asphalt", "cloth", 3), (2 * half_width, 1, 400), (0, -0.99, 150))
    paint = sample_material(builder, "white", "cloth")
    for z in range(0, 70, 6) if has_markings else ():
        builder.add(paint, (0.15, 0.1, 3), (0, -0.085, z))
    if has_markings and builder.sample_bernoulli(0.35):
        crossing_z = builder.uniform(7, 16)
        for x in range(1 - int(half_width), int(half_width)):
            builder.add(paint, (0.5, 0.1, 3), (x, -0.08, crossing_z))
    builder.begin_object("sidewalk")
    slabs = sample_material(builder, "stone", "tiles", 4)
    for side in SIDES:
        builder.add(slabs, (pavement_width, 1, 400), (side * (half_width + pavement_width / 2), -0.88, 150))
    for side, z in builder.sample(list(itertools.product(SIDES, range(8, 46, 6))), car_count):
        with builder.use_frame(side * (half_width - 1.1), 0.01, z + builder.sample_offset(0.6), (side > 0) * math.pi):
            _add_car(builder)


def _build_street(builder: SceneBuilder) -> tuple[float, float]:
    half_width, pavement_width, max_height = builder.uniform(3.5, 6.5), builder.uniform(2, 3.5), builder.uniform(9, 26)
    _add_road(builder, half_width, pavement_width, builder.sample_bernoulli(0.85), builder.randint(1, 7))
    for side in SIDES:
        z, has_trees = -6.0, builder.sample_bernoulli(0.45)
        while z < 90:
            width = builder.uniform(8, 16)
            with builder.use_frame(
                side * (half_width + pavement_width + builder.uniform(0, 0.4)), 0, z + width / 2, -side * math.pi / 2
            ):
                _add_building(builder, width, builder.uniform(6.5, max_height))
            with builder.use_frame(side * (half_width + 0.5), 0, z + 11, -side * math.pi / 2):
                if has_trees and builder.sample_bernoulli(0.7):
                    _add_tree(builder, builder.uniform(5, 8))
                else:
                    _add_streetlight(builder)
            z += width + builder.choice([0, 0, 0, 4])
    with builder.use_frame(0, 0, 110, math.pi):
        _add_building(builder, 40, builder.uniform(10, 35))
    return builder.sample_offset(half_width - 1.5), builder.gauss(0, 0.35)


def _build_suburb(builder: SceneBuilder) -> tuple[float, float]:
    half_width, lawn_depth = builder.uniform(2.8, 4), builder.uniform(5, 9)
    _add_road(builder, half_width, 1.4, builder.sample_bernoulli(0.4), builder.randint(0, 3))
    for side, lot in itertools.product(SIDES, range(5)):
        with builder.use_frame(
            side * (half_width + 1.4 + lawn_depth), 0, 15 * lot + builder.sample_offset(1.5), -side * math.pi / 2
        ):
            width = builder.uniform(7.6, 11)
            _add_house(builder, width)
            builder.begin_object("sidewalk")
            builder.add(
                sample_material(builder, "stone", "cloth"), (2.6, 0.1, lawn_depth), (width / 2, -0.07, lawn_depth / 2)
            )
            for _ in range(builder.randint(1, 3)):
                with builder.use_frame(builder.sample_offset(width / 2), 0, 0.9):
                    _add_bush(builder, builder.uniform(1.2, 2.2))
            if lot < 3 and builder.sample_bernoulli(0.35):
                with builder.use_frame(-1.5, 0, lawn_depth - 0.3):
                    _add_fence(builder, width)
            for z in [-13, builder.uniform(2, lawn_depth - 1)][: builder.randint(1, 2)]:
                with builder.use_frame(-7, 0, z):
                    _add_tree(builder, builder.uniform(5, 9) - z / 3, builder.sample_bernoulli(0.25), 5)
    for x in range(-70, 71, 14):
        with builder.use_frame(x, 0, builder.uniform(85, 110)):
            _add_bush(builder, builder.uniform(16, 26))
    return builder.sample_offset(half_width - 1), builder.choice(SIDES) * builder.uniform(0.25, 1.1)


def _build_forest(builder: SceneBuilder) -> tuple[float, float]:
    conifer_probability, has_trail = builder.choice([0.05, 0.3, 0.85]), builder.sample_bernoulli(0.5)
    if has_trail:
        builder.begin_object("road")
        builder.add(
            sample_material(builder, builder.choice(["soil", "stone", "asphalt"]), "rough", 2),
            (builder.uniform(1.5, 3), 1, 200),
            (0, -0.99, 90),
        )

    def sample_position(near: float, far: float) -> tuple[float, float, float]:
        bearing, distance = builder.sample_offset(1), builder.uniform(near, far)
        x = distance * math.sin(bearing)
        return x + math.copysign(1.8 * has_trail, x), 0, distance * math.cos(bearing)

    for count, near, far, cluster_count in ((builder.randint(5, 11), 5, 16, 5), (builder.randint(18, 32), 16, 42, 3)):
        for _ in range(count):
            with builder.use_frame(*sample_position(near, far)):
                _add_tree(builder, builder.uniform(7, 15), builder.sample_bernoulli(conifer_probability), cluster_count)
    for near, far, width in [(4, 25, 1.5)] * builder.randint(6, 20) + [(45, 60, 15)] * 14:
        with builder.use_frame(*sample_position(near, far), yaw=builder.sample_offset(3)):
            _add_bush(builder, width * builder.uniform(0.6, 1.5))
    for _ in range(builder.randint(0, 5)):
        builder.begin_object("rock")
        with builder.use_frame(*sample_position(4, 14), yaw=builder.sample_offset(3)):
            builder.add(
                sample_material(builder, "asphalt", "rough"),
                (builder.uniform(0.5, 1.3), 0.6, 0.6),
                (0, -0.25, 0),
                Shape.ELLIPSOID,
            )
    return 0, builder.sample_offset(0.35)


# Each function builds a scene and returns the camera's x coordinate and yaw.
LAYOUTS = {"street": _build_street, "suburb": _build_suburb, "forest": _build_forest}


def build_scene(builder: SceneBuilder, label: str) -> None:
    """Add the ground and the layout of class `label`, then set the camera and the light."""
    builder.begin_object("ground")
    ground_material = (
        ("soil", "leaves", 2.5) if label == "forest" and builder.sample_bernoulli(0.7) else ("grass", "rough", 2.5)
    )
    builder.add(sample_material(builder, *ground_material), (600, 1, 600), (0, -1, 0))
    x, yaw = LAYOUTS[label](builder)
    camera_position = (x, builder.uniform(1.4, 2), 0)
    builder.viewpoint = Viewpoint(
        camera_position, yaw, builder.uniform(-0.04, 0.17), builder.gauss(0, 0.025), builder.uniform(0.72, 1.1)
    )
    overcast, warmth = builder.random(), builder.uniform(0, 0.14)
    direct, ambient = 0.7 - 0.55 * overcast, builder.uniform(0.62, 0.76) + 0.22 * overcast
    builder.light = Light(
        azimuth=builder.sample_offset(2.2),
        elevation=builder.uniform(0.5, 1.15),
        direct=(direct * (1 + warmth), direct, direct * (1 - 2 * warmth)),
        ambient=(ambient * 0.97, ambient, ambient * 1.04),
        shadow_radius=20,
        visibility=builder.uniform(130, 450),
        overcast=overcast,
    )
