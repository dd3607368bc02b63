"""Ray casting: the nearest intersected primitive, depth and surface normal of each pixel.

Rays are transformed to each primitive's local frame, where it fills [-1, 1]³. A primitive is tested only on the
image tiles that its bounding box covers, and all (primitive, tile) pairs of one shape are batched.

A primitive is a box, ellipsoid or cone with a position, a size and a material.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scene_lib.data.rooms.materials import CPU
from scene_lib.data.rooms.scene import Primitive, Shape, Viewpoint

TILE_SIZE = 8
BATCH_SIZE = 1024  # (primitive, tile) pairs per batch, so that intermediate tensors fit in the CPU cache.
NEAR, FAR = 0.05, 1e6


def to_float_tensor(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=CPU)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Compute the inner product over a leading axis of length 3."""
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


def gather_per_pixel(table: Tensor, index: Tensor) -> Tensor:
    """Gather rows of `table`, `(primitives, k)`, at each pixel's `index`, `(H, W)`, giving `(k, H, W)`."""
    columns = table.T.contiguous()
    return columns.gather(1, index.view(1, -1).expand(len(columns), -1)).view(-1, *index.shape)


def _compute_rotations(angles: Tensor) -> Tensor:
    """Convert `angles`, `(n, 3)` in the order y, x, z, to matrices `(n, 3, 3)` that rotate about z, x, then y."""
    rotations = torch.eye(3, dtype=torch.float32, device=CPU).repeat(3, len(angles), 1, 1)
    for rotation, angle, (i, j) in zip(rotations, angles.T, [(2, 0), (1, 2), (0, 1)], strict=True):
        rotation[:, i, i] = rotation[:, j, j] = angle.cos()
        rotation[:, j, i], rotation[:, i, j] = angle.sin(), -angle.sin()
    return rotations[0] @ rotations[1] @ rotations[2]


class Camera(NamedTuple):
    """A pinhole camera."""

    position: Tensor
    axes: Tensor  # Rows: right, down and forward, in the world frame.
    focal: float  # In pixels.
    height: int
    width: int

    @classmethod
    def of(cls, view: Viewpoint, height: int, width: int) -> "Camera":
        axes = _compute_rotations(to_float_tensor([[view.yaw, -view.pitch, view.roll + math.pi]]))[0].T
        return cls(to_float_tensor(view.position), axes, view.focal * max(height, width), height, width)

    @property
    def centre(self) -> tuple[float, float]:
        """The principal point, in pixels."""
        return (self.width - 1) / 2, (self.height - 1) / 2

    def compute_rays(self, margin: int = 0) -> Tensor:
        """Return ray directions, `(3, H + margin, W + margin)`, in the camera frame. Their z is 1, so t is depth."""
        x, y = (
            (torch.arange(count + margin, dtype=torch.float32, device=CPU) - centre) / self.focal
            for count, centre in zip((self.width, self.height), self.centre, strict=True)
        )
        return torch.stack(torch.broadcast_tensors(x, y[:, None], to_float_tensor(1)))


class Solids(NamedTuple):
    """Primitives as tensors. A point q of the unit shape lies at `centre + basis @ q`."""

    shape: Tensor
    centre: Tensor
    basis: Tensor
    taper: Tensor

    @classmethod
    def of(cls, primitives: Sequence[Primitive]) -> "Solids":
        table = to_float_tensor(
            [
                (primitive.shape, primitive.taper, *primitive.centre, *primitive.size, *primitive.angles)
                for primitive in primitives
            ]
        )
        basis = _compute_rotations(table[:, 8:]) * table[:, None, 5:8] / 2
        basis[table[:, 0] == Shape.GABLE] @= to_float_tensor([[0.5, -0.5, 0], [0.5, 0.5, 0], [0, 0, 1]])
        return cls(table[:, 0], table[:, 2:5], basis, table[:, 1])

    def compute_local_transforms(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """Return the camera-to-local matrices, `(n, 3, 3)`, and the camera position in each local frame, `(n, 3)`."""
        inverse = torch.linalg.inv(self.basis)
        return inverse @ camera.axes.T, (inverse @ (camera.position - self.centre)[..., None])[..., 0]


def _find_covered_tiles(solids: Solids, camera: Camera, tile_column_count: int) -> tuple[Tensor, Tensor]:
    """Return primitive and tile indices, each `(pairs,)`, for the tiles in each primitive's screen bounding box."""
    signs = torch.cartesian_prod(*[to_float_tensor([-1, 1])] * 3)
    corners = (signs @ solids.basis.mT + (solids.centre - camera.position)[:, None]) @ camera.axes.T
    edge_starts = corners[:, [0, 2, 4, 6, 0, 1, 4, 5, 0, 1, 2, 3]]
    edge_ends = corners[:, [1, 3, 5, 7, 2, 3, 6, 7, 4, 5, 6, 7]]
    # Corners behind the camera have no projection, so the edges' intersections with the near plane replace them.
    crossing = ((NEAR - edge_starts[..., 2:]) / (edge_ends - edge_starts)[..., 2:]).nan_to_num().clamp(0, 1)
    points = torch.cat([corners, edge_starts.lerp(edge_ends, crossing)], dim=1)
    pixels = points[..., :2] / points[..., 2:] * camera.focal + to_float_tensor(camera.centre)
    is_behind = points[..., 2:] < NEAR / 2
    min_pixel = pixels.masked_fill(is_behind, FAR).amin(1).clamp(min=0).ceil()
    max_pixel = (
        pixels.masked_fill(is_behind, -FAR).amax(1).minimum(to_float_tensor([camera.width, camera.height]) - 1).floor()
    )
    first_tile = (min_pixel / TILE_SIZE).long()
    span = ((max_pixel / TILE_SIZE).long() - first_tile + 1) * (min_pixel <= max_pixel)
    tile_counts = span.prod(1)
    primitive_index = torch.repeat_interleave(tile_counts)
    rank = torch.arange(len(primitive_index), device=CPU) - (tile_counts.cumsum(0) - tile_counts)[primitive_index]
    span_width = span[:, 0][primitive_index]
    offset = (first_tile[:, 1] * tile_column_count + first_tile[:, 0])[primitive_index]
    return primitive_index, offset + rank // span_width * tile_column_count + rank % span_width


def _mask_misses(miss: Tensor, t: Tensor) -> Tensor:
    """Return `t`, plus `2 FAR` where `miss` is positive. Arithmetic is several times faster than boolean masks."""
    return t.add(miss.sign_().clamp_(min=0), alpha=2 * FAR)


def _intersect_shape(shape: Shape, origin: Tensor, ray: Tensor, taper: Tensor) -> Tensor:
    """Return the t, `(pairs, pixels)`, at which `origin + t ray`, `(3, pairs, pixels)`, enters the unit shape."""
    if shape in (Shape.BOX, Shape.GABLE):
        inverse_direction = ray.add_(1e-20).reciprocal_()
        slab_centre, slab_half_width = -origin * inverse_direction, inverse_direction.abs()
        t_entry = (slab_centre - slab_half_width).amax(0)
        return _mask_misses(t_entry - slab_centre.add_(slab_half_width).amin(0), t_entry)
    # Starting from the point nearest the centre keeps the quadratics accurate for small, distant shapes.
    squared_norm = dot(ray, ray)
    t_closest = -dot(ray, origin) / squared_norm
    point = origin.addcmul(t_closest, ray)
    if shape == Shape.CONE:
        radius, slope = 1 - taper / 2 * (point[1] + 1), -taper / 2 * ray[1]
        a = ray[0] ** 2 + ray[2] ** 2 - slope**2
        b = point[0] * ray[0] + point[2] * ray[2] - radius * slope
        discriminant = b**2 - a * (point[0] ** 2 + point[2] ** 2 - radius**2)
        t_lateral = (-b - discriminant.abs().sqrt()) / a
        t_lateral = _mask_misses(torch.maximum(-discriminant, (point[1] + t_lateral * ray[1]).abs() - 1), t_lateral)
        t_cap = (-ray[1].sign() - point[1]) / ray[1]
        cap_miss = (point[0] + t_cap * ray[0]) ** 2 + (point[2] + t_cap * ray[2]) ** 2 - (radius + t_cap * slope) ** 2
        return t_closest + torch.minimum(t_lateral.nan_to_num_(FAR), _mask_misses(cap_miss, t_cap).nan_to_num_(FAR))
    margin = 1 - dot(point, point)
    t_offset = -(margin.abs() / squared_norm).sqrt()
    if shape == Shape.FOLIAGE:
        point.addcmul_(t_offset, ray)
        hole_noise = (17 * point + 2.5 * (9 * point.roll(1, 0)).sin()).sin().sum(0)
        margin -= (0.3 + 0.2 * hole_noise).clamp_(min=0)
    return _mask_misses(-margin, t_closest + t_offset)


def cast_rays(solids: Solids, camera: Camera) -> tuple[Tensor, Tensor]:
    """Find the nearest intersection of each pixel's ray.

    Parameters
    ----------
    solids : Solids
        Primitives to intersect.
    camera : Camera
        Camera that emits the rays.

    Returns
    -------
    tuple[Tensor, Tensor]
        Depth and primitive index, each `(H, W)`. They are `FAR` and 0 where a ray intersects nothing.
    """
    tile_row_count, tile_column_count = -(-camera.height // TILE_SIZE), -(-camera.width // TILE_SIZE)
    compute_rays = camera.compute_rays(TILE_SIZE)[:, : tile_row_count * TILE_SIZE, : tile_column_count * TILE_SIZE]
    compute_rays = (
        compute_rays.reshape(3, tile_row_count, TILE_SIZE, tile_column_count, TILE_SIZE)
        .permute(1, 3, 0, 2, 4)
        .reshape(-1, 3, TILE_SIZE**2)
    )
    to_local, origins = solids.compute_local_transforms(camera)
    primitive_indices, tiles = _find_covered_tiles(solids, camera, tile_column_count)
    shapes = solids.shape[primitive_indices]
    # Positive floats sort as their bits do, so one minimum over (depth bits, index) finds both.
    nearest = (to_float_tensor(FAR).view(torch.int32).long() << 32).repeat(
        tile_row_count * tile_column_count, TILE_SIZE**2
    )
    for shape in Shape:
        pairs = (shapes == shape).nonzero()[:, 0]
        for batch in pairs.split(BATCH_SIZE) if len(pairs) else ():
            primitive_index, tile = primitive_indices[batch], tiles[batch]
            ray = (
                (to_local.index_select(0, primitive_index) @ compute_rays.index_select(0, tile))
                .transpose(0, 1)
                .contiguous()
            )
            t = _intersect_shape(
                shape, origins[primitive_index].T.contiguous()[..., None], ray, solids.taper[primitive_index, None]
            )
            keys = primitive_index[:, None].add(_mask_misses(NEAR - t, t.abs()).view(torch.int32), alpha=1 << 32)
            nearest.scatter_reduce_(0, tile[:, None].expand_as(keys), keys, "amin")
    nearest = (
        nearest.view(tile_row_count, tile_column_count, TILE_SIZE, TILE_SIZE)
        .transpose(1, 2)
        .reshape(tile_row_count * TILE_SIZE, -1)
    )
    nearest = nearest[: camera.height, : camera.width]
    depth = (nearest >> 32).int().view(torch.float32)
    missed = depth > FAR / 2
    return depth.masked_fill(missed, FAR), (nearest & 0xFFFFFFFF).masked_fill(missed, 0)


class Surface(NamedTuple):
    """Per-pixel geometry buffers, `(H, W)` or `(3, H, W)`. Where `sky` is true, the other fields are undefined."""

    sky: Tensor
    primitive: Tensor
    depth: Tensor
    normals: Tensor  # Unit, in the camera frame.
    local: Tensor  # The point on the unit shape.
    face: Tensor  # One-hot: the unit shape's axis that is nearest to the normal.


def compute_visible_surface(solids: Solids, camera: Camera) -> Surface:
    """Cast the rays of `camera` at `solids`, and compute the position and normal of each intersection."""
    depth, index = cast_rays(solids, camera)
    sky = depth == FAR
    depth = depth.clamp(max=1e3)
    to_local, origins = solids.compute_local_transforms(camera)
    shape_attributes = [solids.shape <= Shape.GABLE, solids.shape == Shape.CONE, solids.taper]
    table = gather_per_pixel(torch.cat([to_local.flatten(1), origins, torch.stack(shape_attributes, 1)], 1), index)
    matrix, origin, (is_box, is_cone, taper) = table[:9].unflatten(0, (3, 3)), table[9:12], table[12:]
    ray = dot(matrix.transpose(0, 1), camera.compute_rays())
    local = origin.addcmul(depth, ray)
    # A box is entered through the slab that is entered last. Unlike the largest coordinate of the point,
    # this cannot pick a back face.
    slab_entries = -origin * ray.add_(1e-20).reciprocal() - ray.abs().reciprocal()
    normal = local.lerp(-ray.sign() * _compute_one_hot_argmax(slab_entries), is_box)
    radius = 1 - taper / 2 * (local[1] + 1)
    on_cap = (local[1].abs() - 1).abs() < ((local[0] ** 2 + local[2] ** 2).sqrt() - radius).abs()
    normal[1].lerp_(taper / 2 * radius, is_cone)
    is_cap = is_cone * on_cap
    normal *= 1 - is_cap
    normal[1] -= is_cap * ray[1].sign()
    normals = dot(matrix, normal)
    normals *= dot(normals, normals).clamp_(min=1e-20).rsqrt_()
    return Surface(sky, index, depth, normals, local, _compute_one_hot_argmax(normal.abs()))


def _compute_one_hot_argmax(values: Tensor) -> Tensor:
    """Return the one-hot argmax over a leading axis of length 3. Ties resolve to the lowest index."""
    one_hot = (values - values.amax(0)).sign_().add_(1)
    one_hot[1] *= 1 - one_hot[0]
    one_hot[2] = 1 - one_hot[0] - one_hot[1]
    return one_hot
