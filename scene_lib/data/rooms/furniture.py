"""Furniture of a given width. Each object is centred on x = 0, has its back at z = 0 and faces +z.

A `SceneBuilder` collects a scene's primitives (boxes, ellipsoids and cones), and is also its seeded random generator.
Lengths are in metres, and y is up.
"""

import itertools
import math

from scene_lib.data.rooms.materials import Material, sample_material
from scene_lib.data.rooms.scene import SceneBuilder, Shape

SIDES = (-1, 1)


def sample_upholstery(builder: SceneBuilder) -> Material:
    return sample_material(
        builder, "fabric", builder.choice(["cloth", "cloth", "stripes", "plaid"]), builder.uniform(0.4, 0.9)
    )


def sample_veneer(builder: SceneBuilder, texture: str = "grain", tile: float = 0.8) -> Material:
    return sample_material(builder, builder.choice(["wood", "wood", "white"]), texture, tile)


def _add_legs(builder: SceneBuilder, material: Material, width: float, height: float, depth: float, z: float) -> None:
    thickness = 0.03 + 0.02 * width
    for i, j in itertools.product(SIDES, SIDES):
        builder.add(material, (thickness, height, thickness), (i * width / 2, 0, z + j * depth / 2))


def add_bed(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("bed")
    frame, sheet, cover = sample_veneer(builder), sample_material(builder, "white", "cloth"), sample_upholstery(builder)
    builder.add(frame, (width + 0.1, builder.uniform(0.9, 1.3), 0.08), (0, 0, 0.04))
    builder.add(frame, (width + 0.1, builder.choice([0.3, 0.3, 0.7]), 0.06), (0, 0, 2.1))
    builder.add(frame, (width, 0.22, 2), (0, 0.08, 1.05))
    builder.add(sheet, (width - 0.04, 0.24, 1.96), (0, 0.3, 1.05))
    builder.add(cover, (width + 0.05, 0.32, 1.3), (0, 0.25, 1.41))
    builder.add(cover, (width + 0.05, 0.18, 1.35), (0, 0.48, 1.38), Shape.ELLIPSOID)
    builder.add(builder.choice([sheet, sample_upholstery(builder)]), (width + 0.08, 0.3, 0.25), (0, 0.3, 0.78))
    for x in (-width / 4, width / 4) if width > 1.25 else (0,):
        builder.add(sheet, (0.68, 0.2, 0.48), (x, 0.58, 0.3), Shape.ELLIPSOID, pitch=builder.uniform(0.3, 0.8))


def add_sofa(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("sofa")
    cloth = sample_material(builder, "fabric", "cloth")
    seat_count = max(1, round(width / 0.8))
    inner_width = width - 0.4
    builder.add(cloth, (width - 0.02, 0.25, 0.84), (0, 0.06, 0.44))
    builder.add(cloth, (width - 0.1, 0.72, 0.18), (0, 0.06, 0.1))
    for side in SIDES:
        x = side * (width / 2 - 0.1)
        builder.add(cloth, (0.19, 0.5, 0.86), (x, 0.05, 0.45))
        builder.add(cloth, (0.24, 0.88, 0.2), (x, 0.11, 0.45), Shape.CONE, pitch=math.pi / 2)
    for seat in range(seat_count):
        x = inner_width * ((seat + 0.5) / seat_count - 0.5)
        builder.add(cloth, (inner_width / seat_count - 0.025, 0.14, 0.68), (x, 0.32, 0.57))
        builder.add(cloth, (inner_width / seat_count - 0.03, 0.44, 0.16), (x, 0.46, 0.26), pitch=-0.22)
        if builder.sample_bernoulli(0.5):
            builder.add(
                sample_upholstery(builder),
                (0.42, 0.38, 0.17),
                (x + builder.sample_offset(0.1), 0.45, 0.43),
                Shape.ELLIPSOID,
                pitch=-0.4,
            )


def add_chair(builder: SceneBuilder, frame: Material, seat: Material, slats: bool) -> None:
    """Add a chair. Unlike other furniture, chairs and tables are centred on z = 0."""
    builder.begin_object("chair")
    _add_legs(builder, frame, 0.38, 0.43, 0.38, 0)
    builder.add(seat, (0.44, 0.05, 0.44), (0, 0.43, 0))
    if slats:
        builder.add(frame, (0.44, 0.1, 0.035), (0, 0.88, -0.2))
        for x in (-0.19, -0.065, 0.065, 0.19):
            builder.add(frame, (0.04, 0.42, 0.03), (x, 0.47, -0.2))
    else:
        builder.add(seat, (0.43, 0.5, 0.05), (0, 0.48, -0.22), pitch=-0.1)


def add_swivel_chair(builder: SceneBuilder) -> None:
    builder.begin_object("chair")
    dark = sample_material(builder, "dark")
    cloth = sample_material(builder, builder.choice(["dark", "fabric"]), "cloth")
    for yaw in (0, 1.05, 2.1):
        with builder.use_frame(yaw=yaw):
            builder.add(dark, (0.6, 0.04, 0.04), (0, 0.03, 0))
    builder.add(sample_material(builder, "metal"), (0.06, 0.4, 0.06), (0, 0.05, 0), Shape.CONE)
    builder.add(cloth, (0.5, 0.08, 0.5), (0, 0.43, 0), Shape.CONE)
    builder.add(dark, (0.07, 0.35, 0.03), (0, 0.42, -0.26))
    builder.add(cloth, (0.46, 0.08, 0.52), (0, 0.8, -0.24), Shape.CONE, pitch=1.45)
    for side in SIDES:
        builder.add(dark, (0.05, 0.03, 0.34), (side * 0.25, 0.65, -0.06))


def add_table(builder: SceneBuilder, width: float, depth: float, height: float, material: Material) -> None:
    builder.begin_object("table")
    if width == depth:
        builder.add(material, (width, 0.04, depth), (0, height - 0.04, 0), Shape.CONE)
        builder.add(material, (0.3, height - 0.04, 0.3), shape=Shape.CONE, taper=0.7)
    else:
        builder.add(material, (width, 0.05, depth), (0, height - 0.05, 0))
        _add_legs(builder, material, width - 0.15, height - 0.05, depth - 0.15, 0)


def add_tableware(builder: SceneBuilder) -> None:
    """Add a pot, bottle, cup or kettle with its base at the origin."""
    builder.begin_object("tableware")
    width, height, taper = builder.choice([(0.22, 0.14, 0), (0.09, 0.28, 0.6), (0.09, 0.1, 0), (0.16, 0.2, 0.3)])
    material = sample_material(builder, builder.choice(["white", "metal", "car"]))
    builder.add(material, (width, height, width), shape=Shape.CONE, taper=taper)


def add_lamp(builder: SceneBuilder, width: float, height: float = 1.6) -> None:
    builder.begin_object("lamp")
    stand = sample_material(builder, builder.choice(["dark", "metal", "wood"]))
    shade = sample_material(builder, "white")._replace(glow=builder.random())
    builder.add(stand, (width * 0.55, 0.08, width * 0.55), (0, 0, 0.2), Shape.CONE, taper=0.8)
    builder.add(stand, (0.03, height - 0.1, 0.03), (0, 0, 0.2), Shape.CONE)
    builder.add(shade, (width, width * 0.7, width), (0, height - width * 0.7, 0.2), Shape.CONE, taper=0.4)


def add_pendant(builder: SceneBuilder, ceiling_height: float) -> None:
    builder.begin_object("lamp")
    builder.add(sample_material(builder, "dark"), (0.02, ceiling_height - 1.9, 0.02), (0, 1.9, 0))
    builder.add(
        sample_material(builder, builder.choice(["white", "fabric"]))._replace(glow=0.7),
        (0.45, 0.22, 0.45),
        (0, 1.75, 0),
        Shape.CONE,
        taper=0.75,
    )


def add_plant(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("plant")
    builder.add(
        sample_material(builder, "masonry"),
        (width / 2, width / 2, width / 2),
        (0, 0, 0.25),
        Shape.CONE,
        taper=0.25,
        roll=math.pi,
    )
    leaves = sample_material(builder, "leaf", "leaves", 0.7)
    for step in range(3):
        base = (builder.sample_offset(width / 6), width * (0.35 + 0.4 * step), 0.25 + builder.sample_offset(width / 6))
        builder.add(leaves, (width * 0.85, width, width * 0.85), base, Shape.FOLIAGE)


def add_screen(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("screen")
    dark = sample_material(builder, "dark")
    display = (
        sample_material(builder, "fabric", "painting", width)._replace(glow=1)
        if builder.sample_bernoulli(0.5)
        else sample_material(builder, "dark")
    )
    builder.add(dark, (width * 0.4, 0.02, 0.18), (0, 0, 0.2))
    builder.add(dark, (0.06, 0.14, 0.03), (0, 0, 0.18))
    builder.add(dark, (width, width * 0.6, 0.04), (0, 0.12, 0.2))
    builder.add(display, (width - 0.05, width * 0.6 - 0.05, 0.01), (0, 0.145, 0.22))


def add_cabinet(builder: SceneBuilder, width: float, height: float, texture: str, tile: float) -> None:
    builder.begin_object("cabinet")
    body = sample_veneer(builder)
    builder.add(body, (width, height, 0.44), (0, 0, 0.22))
    front = body._replace(texture=texture, tile=tile, fitted=True)
    door_count = max(1, round(width / 0.55))
    for door in range(door_count):
        builder.add(
            front,
            (width / door_count - 0.01, height - 0.1, 0.02),
            (width * ((door + 0.5) / door_count - 0.5), 0.07, 0.45),
        )


def add_wardrobe(builder: SceneBuilder, width: float) -> None:
    add_cabinet(builder, width, 2.0, "panel", 2.0)


def add_sideboard(builder: SceneBuilder, width: float) -> None:
    height = builder.uniform(0.75, 1.05)
    add_cabinet(builder, width, height, *builder.choice([("drawer", 0.45), ("panel", 0.9)]))
    with builder.use_frame(builder.sample_offset(width / 3), height):
        builder.choice([add_plant, lambda builder, width: add_lamp(builder, width, 0.5)])(builder, 0.28)


def add_nightstand(builder: SceneBuilder, width: float) -> None:
    add_cabinet(builder, width, 0.52, "drawer", 0.45)
    if builder.sample_bernoulli(0.75):
        with builder.use_frame(y=0.52):
            add_lamp(builder, 0.3, 0.5)


def add_television(builder: SceneBuilder, width: float) -> None:
    add_cabinet(builder, width, 0.48, "drawer", 0.6)
    with builder.use_frame(y=0.48):
        add_screen(builder, width * 0.8)


def add_bookshelf(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("bookshelf")
    frame, shelf_count = sample_veneer(builder), builder.randint(3, 6)
    for side in SIDES:
        builder.add(frame, (0.03, shelf_count * 0.34, 0.33), (side * width / 2, 0, 0.165))
    builder.add(frame, (width + 0.04, 0.03, 0.34), (0, shelf_count * 0.34, 0.17))
    for shelf in range(shelf_count):
        books = frame._replace(texture="books", tile=builder.uniform(0.4, 1.2), fitted=True)
        builder.add(books, (width, 0.34, 0.3), (0, shelf * 0.34, 0.15))


def add_desk(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("desk")
    top, side = sample_veneer(builder), builder.choice(SIDES)
    builder.add(top, (width, 0.04, 0.7), (0, 0.71, 0.35))
    builder.add(top, (0.04, 0.71, 0.66), (-side * (width / 2 - 0.04), 0, 0.35))
    builder.add(
        top._replace(texture="drawer", tile=0.5, fitted=True),
        (0.42, 0.71, 0.64),
        (side * (width / 2 - 0.23), 0, 0.35),
    )
    builder.add(
        sample_material(builder, builder.choice(["dark", "metal"]), "tiles", 0.12), (0.44, 0.02, 0.15), (0, 0.75, 0.53)
    )
    for end in SIDES:
        with builder.use_frame(end * (width / 2 - 0.2), 0.75, 0.42, builder.sample_offset(0.5)):
            builder.add(
                sample_material(builder, builder.choice(["white", "white", "fabric"])),
                (0.21, builder.uniform(0.01, 0.1), 0.3),
            )
    for x in builder.choice([(0,), (0,), (-0.29, 0.29)]):
        with builder.use_frame(x, 0.75, 0, builder.sample_offset(0.1) - x / 2):
            add_screen(builder, 0.55)
    with builder.use_frame(-side * 0.15, 0, builder.uniform(0.85, 1.1), math.pi + builder.sample_offset(1)):
        add_swivel_chair(builder)


def add_fridge(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("fridge")
    body, dark = sample_material(builder, builder.choice(["white", "metal"])), sample_material(builder, "dark")
    builder.add(dark, (width - 0.03, 1.75, 0.62), (0, 0, 0.33))
    for y, height, handle_y in ((0.04, 1.14, 0.75), (1.2, 0.6, 1.26)):
        builder.add(body, (width, height, 0.68), (0, y, 0.34))
        builder.add(dark, (0.025, 0.35, 0.04), (width / 2 - 0.08, handle_y, 0.7))


def _add_stove(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("stove")
    body, dark = sample_material(builder, builder.choice(["white", "metal"])), sample_material(builder, "dark")
    builder.add(body, (width, 0.9, 0.62), (0, 0, 0.31))
    builder.add(dark, (width - 0.12, 0.4, 0.02), (0, 0.25, 0.62))
    builder.add(dark, (width - 0.08, 0.03, 0.05), (0, 0.74, 0.63))
    for i, j in itertools.product(SIDES, SIDES):
        builder.add(dark, (0.2, 0.02, 0.2), (i * 0.14, 0.9, 0.32 + j * 0.14), Shape.CONE)
    builder.add(body, (width, 0.08, 0.5), (0, 1.6, 0.25))
    builder.add(body, (0.26, 0.6, 0.26), (0, 1.68, 0.13))


def add_counter(builder: SceneBuilder, width: float, front: Material, top: Material, stove: bool) -> None:
    """Add a row of kitchen units with a sink and, if `stove`, a stove, below a tiled wall and wall cabinets."""
    unit_count = max(2, round(width / 0.6))
    unit_width = width / unit_count
    stove_index = builder.randrange(unit_count)
    has_wall_cabinets = builder.sample_bernoulli(0.85)
    builder.begin_object("wall")
    builder.add(
        sample_material(builder, builder.choice(["white", "paint", "stone"]), "tiles", 0.6),
        (width, 0.6, 0.02),
        (0, 0.88, 0.01),
    )
    builder.begin_object("counter")
    unit_positions = [unit_width * (i + 0.5) - width / 2 for i in range(unit_count)]
    worktop_positions = [x for i, x in enumerate(unit_positions) if not (stove and i == stove_index)]
    for x in worktop_positions:
        builder.add(
            front._replace(texture=builder.choice(["panel", "panel", "drawer"])),
            (unit_width, 0.76, 0.58),
            (x, 0.1, 0.29),
        )
        builder.add(top, (unit_width, 0.04, 0.62), (x, 0.86, 0.31))
    builder.add(sample_material(builder, "dark"), (width, 0.1, 0.5), (0, 0, 0.25))
    steel, sink_x = sample_material(builder, "metal"), builder.choice(worktop_positions)
    builder.add(steel, (0.5, 0.01, 0.4), (sink_x, 0.9, 0.34))
    builder.add(steel, (0.03, 0.28, 0.03), (sink_x, 0.9, 0.1))
    builder.add(steel, (0.03, 0.03, 0.2), (sink_x, 1.16, 0.19))
    for x in worktop_positions:
        if has_wall_cabinets:
            builder.begin_object("cabinet")
            builder.add(front, (unit_width, 0.72, 0.33), (x, 1.46, 0.165))
        if x != sink_x and builder.sample_bernoulli(0.7):
            with builder.use_frame(x + builder.sample_offset(0.15), 0.9, builder.uniform(0.15, 0.4)):
                add_tableware(builder)
    if stove:
        with builder.use_frame(unit_positions[stove_index]):
            _add_stove(builder, unit_width)


def add_painting(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("picture")
    height, y = builder.uniform(0.4, 0.7), builder.uniform(1.35, 1.5)
    builder.add(sample_material(builder, builder.choice(["wood", "dark"])), (width, height, 0.03), (0, y, 0.015))
    canvas = sample_material(
        builder, builder.choice(["fabric", "car"]), builder.choice(["painting", "painting", "leaves", "border"]), 1.5
    )
    builder.add(canvas, (width - 0.08, height - 0.08, 0.01), (0, y + 0.04, 0.03))


def add_window(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("window")
    frame, glass_width = sample_material(builder, "white"), width - 0.5
    builder.add(frame, (glass_width + 0.12, 1.27, 0.04), (0, 0.94, 0.02))
    builder.add(Material((0.86, 0.93, 1.0), "view", 0.9, True, 1), (glass_width, 1.15, 0.01), (0, 1, 0.04))
    builder.add(frame, (glass_width, 0.04, 0.02), (0, builder.uniform(1.5, 1.9), 0.05))
    builder.add(frame, (glass_width + 0.2, 0.04, 0.12), (0, 0.92, 0.06))
    if builder.sample_bernoulli(0.6):
        cloth, hem_height = sample_material(builder, "fabric", "folds", 0.7), builder.choice([0.05, 0.8])
        for side in SIDES:
            builder.begin_object("curtain")
            builder.add(cloth, (0.36, 2.3 - hem_height, 0.06), (side * (width / 2 - 0.16), hem_height, 0.11))


def add_door(builder: SceneBuilder, width: float) -> None:
    builder.begin_object("door")
    builder.add(sample_material(builder, "white"), (width, 2.1, 0.03), (0, 0, 0.015))
    builder.add(sample_veneer(builder, "panel", 2), (width - 0.14, 2.03, 0.02), (0, 0, 0.03))


def add_rug(builder: SceneBuilder, width: float, depth: float) -> None:
    builder.begin_object("rug")
    builder.add(
        sample_material(builder, "fabric", "border", 4)
        if builder.sample_bernoulli(0.6)
        else sample_upholstery(builder),
        (width, 0.015, depth),
    )


def add_plate(builder: SceneBuilder) -> None:
    builder.begin_object("tableware")
    builder.add(Material((0.95, 0.95, 0.93)), (0.24, 0.015, 0.24), shape=Shape.CONE)
