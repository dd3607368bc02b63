"""Colour from geometry: textures, one shadow-casting light, ambient occlusion, sky, haze and vignetting.

A `SceneBuilder` collects a scene's primitives (boxes, ellipsoids and cones), and is also its seeded random generator.
Lengths are in metres, and y is up. `Solids` are those primitives as tensors, and `Surface` is the geometry that is
visible at each pixel.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from scene_lib.data.rooms.casting import Camera, Solids, Surface, cast_rays, dot, gather_per_pixel, to_float_tensor
from scene_lib.data.rooms.materials import CPU, build_atlas, sample_texture
from scene_lib.data.rooms.scene import SceneBuilder, Viewpoint


def _broadcast_colour(values: tuple[float, float, float]) -> Tensor:
    return to_float_tensor(values)[:, None, None]


def _transform_vectors(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (matrix @ vectors.flatten(1)).view(-1, *vectors.shape[1:])


def _compute_albedo(builder: SceneBuilder, surface: Surface, pixel_size: Tensor) -> tuple[Tensor, Tensor]:
    """Return albedo, `(3, H, W)`, and emission, `(H, W)`, given each pixel's size in metres, `(H, W)`."""
    names, rows = build_atlas()[0], []
    for primitive in builder.primitives:
        colour, texture, tile, fitted, emission = primitive.material
        repeats = [max(1, round(size / tile)) if fitted else size / tile for size in primitive.size]
        rows.append((*colour, *repeats, names.index(texture), tile, emission))
    table = gather_per_pixel(to_float_tensor(rows), surface.primitive)
    x, y, z = (surface.local + 1) / 2 * table[3:6]
    texels = sample_texture(table[6], x.lerp(z, surface.face[0]), y.lerp(z, surface.face[1]), pixel_size / table[7])
    return texels[1:].addcmul(table[:3], texels[0]), table[8]


def _compute_direct_light(
    builder: SceneBuilder, solids: Solids, camera: Camera, points: Tensor, normals: Tensor
) -> Tensor:
    """Return the Lambertian term, `(H, W)`, zero in shadow. A distant camera at the light renders the shadow map."""
    light, map_size = builder.light, min(max(camera.width // 2, 32), 256)
    distance, texel_size = 20 * light.shadow_radius, 2 * light.shadow_radius / map_size
    sun = Camera.of(Viewpoint((0, 0, 0), light.azimuth, -light.elevation, 0, 10), map_size, map_size)
    target = camera.position + 0.8 * light.shadow_radius * camera.axes[2]
    sun = sun._replace(position=target - distance * sun.axes[2])
    # Walls and ceilings would put the whole room in shadow.
    casts_shadow = torch.tensor([primitive.instance >= 0 for primitive in builder.primitives], device=CPU)
    shadow_map, _ = cast_rays(Solids(*(field[casts_shadow] for field in solids)), sun)
    to_sun = sun.axes @ camera.axes.T
    light_points = _transform_vectors(to_sun, points.add(normals, alpha=1.5 * texel_size))
    light_points += (sun.axes @ (camera.position - sun.position))[:, None, None]
    x, y = (light_points[:2] / light_points[2].clamp(min=1) * sun.focal + (map_size + 1) / 2).clamp(0, map_size + 0.999)
    shadow_map, corner = F.pad(shadow_map, (1, 1, 1, 1), value=1e9), (y.floor() * (map_size + 2) + x.floor()).long()
    corner_visibility = [
        ((shadow_map.take(corner + index_offset) - light_points[2]) / texel_size + 1.5).clamp(0, 1)
        for index_offset in (0, 1, map_size + 2, map_size + 3)
    ]
    visibility = (
        corner_visibility[0]
        .lerp(corner_visibility[1], x.frac())
        .lerp(corner_visibility[2].lerp(corner_visibility[3], x.frac()), y.frac())
    )
    return visibility * _transform_vectors(-to_sun[2:], normals)[0].clamp(min=0)


def _apply_box_filter(image: Tensor, radius: int) -> Tensor:
    """Average `image`, `(..., H, W)`, over square windows of size `2 radius + 1`."""
    height, width = image.shape[-2:]
    padded = F.pad(image.reshape(-1, height, width), (radius,) * 4, mode="replicate")
    for axis, length in ((1, height), (2, width)):
        total = padded.narrow(axis, 0, length).clone()
        for shift in range(1, 2 * radius + 1):
            total += padded.narrow(axis, shift, length)
        padded = total
    return padded.view(image.shape) / (2 * radius + 1) ** 2


def _compute_ambient_occlusion(depth: Tensor) -> Tensor:
    """Return a gain, `(H, W)`, below 1 where a pixel is deeper than its neighbourhood.

    Planes are not darkened, because their inverse depth is linear in the image coordinates.
    """
    inverse_depth, gain = 1 / depth, 1 + 0 * depth
    for radius_fraction in (0.012, 0.04):
        excess = (_apply_box_filter(inverse_depth, max(1, round(radius_fraction * depth.shape[1]))) * depth - 1).clamp(
            min=0
        )
        gain *= 1 - 0.26 * excess / (excess + 1.5 * radius_fraction)
    return gain


def _render_sky(builder: SceneBuilder, directions: Tensor, horizon: Tensor) -> Tensor:
    """Render a sky gradient with a planar cloud layer, `(3, H, W)`, from unit `directions` in the world frame."""
    x, up, z = directions
    up = up.clamp(min=0)
    u, v = (0.1 * axis / (up + 0.15) + builder.light.azimuth for axis in (x, z))
    noise = sample_texture(0 * u + build_atlas()[0].index("rough"), u, v, 0 * u + 1 / 32)[0]
    cloud = ((noise - 1.1) * 5 + 1.5 * builder.light.overcast).clamp(0, 0.9)
    clear = horizon.lerp(_broadcast_colour((0.33, 0.54, 0.88)), (2.2 * up).clamp(max=1))
    return clear.lerp(_broadcast_colour((0.9, 0.91, 0.93)), cloud)


def shade_image(builder: SceneBuilder, solids: Solids, camera: Camera, surface: Surface) -> Tensor:
    """Shade `surface` and return the colour image, uint8, `(H, W, 3)`."""
    light, rays, depth, normals = builder.light, camera.compute_rays(), surface.depth, surface.normals
    view_cosine = dot(normals, rays).abs().clamp(min=0.02)
    albedo, emission = _compute_albedo(builder, surface, depth / camera.focal * view_cosine.rsqrt())
    world_normals = _transform_vectors(camera.axes.T, normals)
    ambient = 0.88 + 0.1 * world_normals[1] + 0.09 * world_normals[0] * math.cos(light.azimuth) + 0.12 * view_cosine
    direct = _compute_direct_light(builder, solids, camera, rays * depth, normals)
    lighting = (_broadcast_colour(light.ambient) * (ambient * _compute_ambient_occlusion(depth))).addcmul_(
        _broadcast_colour(light.direct), direct
    )
    image = albedo * lighting.lerp_(to_float_tensor(1.05), emission)
    squared_ray_norm = dot(rays, rays)
    if math.isfinite(light.visibility):
        horizon = _broadcast_colour((0.8, 0.85, 0.9))
        image.lerp_(horizon, 1 - torch.exp(-depth / light.visibility))
        image.lerp_(
            _render_sky(builder, _transform_vectors(camera.axes.T, rays * squared_ray_norm.rsqrt()), horizon),
            surface.sky.float(),
        )
    # Anti-aliasing: blur only the boundaries between primitives, so that textures stay sharp.
    index = surface.primitive.float()
    edges = ((_apply_box_filter(index, 1) - index).abs() * 8).round().clamp(max=0.7)
    image.lerp_(_apply_box_filter(image, 1), edges)
    image *= 1 - 0.3 * (1 - 1 / squared_ray_norm)
    # Partial exposure compensation brightens dark scenes but preserves some variation in brightness.
    image *= (0.5 / image.mean()).sqrt()
    return (image * 255).clamp(0, 255).round().to(torch.uint8).permute(1, 2, 0).contiguous()
