"""Normals, gravity and HHA (Gupta et al., 2014).

Depth is `(images, height, width)` in metres, and `cameras` is `(images, 4)`: fx, fy, cx and cy in 0-based pixels. The
camera's x axis points right, y down and z forward. A pixel's ray is `q = ((u - cx) / fx, (v - cy) / fy, 1)`, and its
point is `Z q`.

HHA encodes horizontal disparity, height above the floor and angle with gravity. A hole is a pixel without a depth
measurement, and a speckle is a small connected component of similar depths.
"""

import math
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import torch

from scene_lib.features.depth.holes import fill_holes, is_measured
from scene_lib.features.depth.outliers import find_speckles, mask_outliers

# Window radii, in pixels, of the normals for HHA's angle channel and for the gravity estimate.
ANGLE_RADIUS, GRAVITY_RADIUS = 3, 10
# The normals for gravity are computed over wide windows, so one pixel in nine is sufficient.
GRAVITY_STEP = 3
BLOCK_ROW_COUNT = 32
# In metres. If the lowest point is less than `MIN_CAMERA_HEIGHT` below the camera, the floor is not visible.
MIN_CAMERA_HEIGHT, DEFAULT_CAMERA_HEIGHT = 0.9, 1.3
# Speckles more than `FLOOR_TOLERANCE` metres below every larger component do not define the floor.
FLOOR_TOLERANCE, FLOOR_LOG_STEP = 0.05, 0.1
# Beyond `FAR_DEPTH` metres the tolerance grows by this slope, because an error in gravity tilts distant ground.
FAR_DEPTH, FAR_TOLERANCE_SLOPE = 10, 0.1


def _run_in_float32(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Disable autocast: slopes are small differences of large numbers, which half precision would round to zero."""

    @wraps(function)
    def call_function(depth: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        converted = (argument.float() if torch.is_tensor(argument) else argument for argument in arguments)
        with torch.autocast(depth.device.type, enabled=False):
            return function(depth.float(), *converted, **options)

    return call_function


@lru_cache(maxsize=16)
def _build_line_filters(length: int, radius: int, step: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    """Return the mean weights, slope weights and centre of the window at every `step`th pixel of a line."""
    positions = torch.arange(length, dtype=torch.float32, device=device)
    windows = ((positions[::step, None] - positions).abs() <= radius).float()
    mean = windows / windows.sum(1, keepdim=True)
    centres = (windows @ positions) / windows.sum(1)
    offsets = windows * (positions - centres[:, None])
    return mean, offsets / offsets.square().sum(1, keepdim=True).clamp_min(1e-6), centres


def _apply_filter(weights: torch.Tensor, maps: torch.Tensor, radius: int, step: int) -> torch.Tensor:
    """Compute `weights @ maps` for banded `weights`, in blocks that skip most of the zeros."""
    blocks = []
    for start in range(0, len(weights), BLOCK_ROW_COUNT):
        band = slice(max(start * step - radius, 0), (start + BLOCK_ROW_COUNT) * step + radius)
        blocks.append(weights[start : start + BLOCK_ROW_COUNT, band] @ maps[:, band])
    return torch.cat(blocks, 1)


def _compute_rays(
    cameras: torch.Tensor, columns: torch.Tensor, rows: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    fx, fy, cx, cy = cameras.T[..., None, None]
    return (columns - cx) / fx, (rows[:, None] - cy) / fy


def _compute_pixel_rays(depth: torch.Tensor, cameras: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return _compute_rays(cameras, *(torch.arange(depth.shape[axis], device=depth.device) for axis in (2, 1)))


@_run_in_float32
def normals(depth: torch.Tensor, cameras: torch.Tensor, radius: int = ANGLE_RADIUS, step: int = 1) -> torch.Tensor:
    """Estimate surface normals.

    On a plane `n · q = 1 / Z`, and this is that equation's least-squares solution in each window. `q` is linear in the
    pixel coordinates, so the solution is two slopes and a mean, each a separable filter.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres, without holes.
    cameras : torch.Tensor
        `(images, 4)`: fx, fy, cx and cy.
    radius : int, default=3
        The window's radius in pixels.
    step : int, default=1
        The stride between windows.

    Returns
    -------
    torch.Tensor
        `(images, 3, ⌈height / step⌉, ⌈width / step⌉)`: unit vectors that point away from the camera.
    """
    row_mean, row_slope, rows = _build_line_filters(depth.shape[1], radius, step, depth.device)
    column_mean, column_slope, columns = _build_line_filters(depth.shape[2], radius, step, depth.device)
    disparity = depth.reciprocal()
    means, slopes = (_apply_filter(weights, disparity.mT, radius, step).mT for weights in (column_mean, column_slope))
    x, y = _compute_rays(cameras, columns, rows)
    nx = cameras[:, 0, None, None] * _apply_filter(row_mean, slopes, radius, step)
    ny = cameras[:, 1, None, None] * _apply_filter(row_slope, means, radius, step)
    nz = _apply_filter(row_mean, means, radius, step).sub_(nx * x).sub_(ny * y)
    # A window that the border truncates is not centred on its pixel.
    pixel_x, pixel_y = (rays[:, ::step, ::step] for rays in _compute_pixel_rays(depth, cameras))
    signs = nz.addcmul(nx, pixel_x).addcmul_(ny, pixel_y).sign_()
    scale = nx.square().addcmul_(ny, ny).addcmul_(nz, nz).clamp_min_(1e-24).rsqrt_().mul_(signs)
    return torch.stack([nx, ny, nz], 1).mul_(scale[:, None])


@_run_in_float32
def gravity(depth: torch.Tensor, cameras: torch.Tensor) -> torch.Tensor:
    """Estimate the direction that is most nearly parallel to the floors' normals and orthogonal to the walls'.

    The initial estimate is the camera's y axis. Surfaces within 45°, and then 15°, of horizontal or vertical are floors
    and walls, and the next estimate is the eigenvector of `Σ_walls n nᵀ - Σ_floors n nᵀ` with the smallest eigenvalue.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres. Holes and outliers are excluded.
    cameras : torch.Tensor
        `(images, 4)`: fx, fy, cx and cy.

    Returns
    -------
    torch.Tensor
        `(images, 3)`: unit vectors that point down.
    """
    return _estimate_gravity(mask_outliers(depth), cameras)


def _estimate_gravity(depth: torch.Tensor, cameras: torch.Tensor) -> torch.Tensor:
    vectors = normals(fill_holes(depth), cameras, GRAVITY_RADIUS, GRAVITY_STEP)
    vectors = (vectors * is_measured(depth[:, None, ::GRAVITY_STEP, ::GRAVITY_STEP])).flatten(2)
    direction = depth.new_tensor([0, 1, 0]).expand(len(depth), 3)
    for angle in [math.radians(45)] * 5 + [math.radians(15)] * 5:
        cosines = (direction[:, None] @ vectors).abs()
        scatter = (vectors * ((cosines < math.sin(angle)).float() - (cosines > math.cos(angle)).float())) @ vectors.mT
        # A single wall leaves a plane of solutions. This regulariser selects the one nearest the previous estimate.
        scatter = scatter - (1e-5 * vectors.shape[2]) * direction[:, :, None] * direction[:, None]
        eigenvector = torch.linalg.eigh(scatter.cpu().double())[1][..., 0].float().to(depth.device)
        direction = eigenvector.where((eigenvector * direction).sum(1, keepdim=True) >= 0, -eigenvector)
    return direction


def heights(depth: torch.Tensor, cameras: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    """Compute each pixel's height above the floor, which is the lowest measured point that is not an outlier.

    If that point is less than 0.9 m below the camera, the floor is assumed to be 1.3 m below the camera.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres.
    cameras : torch.Tensor
        `(images, 4)`: fx, fy, cx and cy.
    down : torch.Tensor
        `(images, 3)`: the direction of gravity.

    Returns
    -------
    torch.Tensor
        `(images, height, width)`, in metres.
    """
    return _compute_heights(mask_outliers(depth), cameras, down)


def _compute_heights(
    depth: torch.Tensor, cameras: torch.Tensor, direction: torch.Tensor, robust: bool = True
) -> torch.Tensor:
    x, y = _compute_pixel_rays(depth, cameras)
    gx, gy, gz = direction.T[..., None, None]
    below_camera = fill_holes(depth) * (gx * x + (gy * y + gz))
    candidates = below_camera.where(is_measured(depth), 0)
    floor = candidates.amax((1, 2), keepdim=True)
    # A speckle can be inside the map's depth range and still be below the floor.
    if robust and (speckles := find_speckles(depth, candidates[:, None], FLOOR_LOG_STEP)).any():
        lowest_surface = candidates.masked_fill(speckles, 0).amax((1, 2), keepdim=True)
        tolerances = FLOOR_TOLERANCE + FAR_TOLERANCE_SLOPE * (depth - FAR_DEPTH).clamp_min(0)
        has_outliers = (candidates > lowest_surface + tolerances).flatten(1).any(1)[:, None, None]
        floor = lowest_surface.where(has_outliers, floor)
    return floor.where(floor >= MIN_CAMERA_HEIGHT, DEFAULT_CAMERA_HEIGHT) - below_camera


@_run_in_float32
def hha(depth: torch.Tensor, cameras: torch.Tensor, robust: bool = True) -> torch.Tensor:
    """Encode depth as horizontal disparity, height above the floor, and the normal's angle with gravity.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres. Holes and outliers are filled.
    cameras : torch.Tensor
        `(images, 4)`: fx, fy, cx and cy.
    robust : bool, default=True
        Whether outliers are treated as holes.

    Returns
    -------
    torch.Tensor
        `(images, 3, height, width)` in 0…255: `310 / max(Z, 1)`, centimetres, and degrees plus 38.
    """
    depth = mask_outliers(depth) if robust else depth
    filled, direction = fill_holes(depth), _estimate_gravity(depth, cameras)
    cosines = (direction[:, None] @ normals(filled, cameras).flatten(2)).view_as(depth)
    channels = (
        310 / filled.clamp_min(1),
        100 * _compute_heights(depth, cameras, direction, robust),
        cosines.clamp(-1, 1).acos().rad2deg() + 38,
    )
    return torch.stack(channels, 1).clamp_(0, 255)
