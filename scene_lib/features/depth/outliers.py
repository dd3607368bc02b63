"""Outliers in depth maps: the few pixels that would otherwise set a statistic of the whole map.

A hole is a pixel without a depth measurement. A speckle is a small connected component of similar depths, and a surface
is a larger one.
"""

from functools import partial

import numpy as np
import torch

# In metres. Values outside this range are sentinels, however many pixels have them.
MIN_DEPTH, MAX_DEPTH = 0.02, 1000.0
# A connected component with at most this fraction of the pixels is a speckle.
MAX_SPECKLE_FRACTION = 0.02
# A speckle is an outlier if it extends the larger components' range of log depth by both this factor and this fraction.
MAX_RANGE_FACTOR, MAX_RANGE_FRACTION = 1.2, 0.15
# The largest difference in log depth between connected neighbours.
MAX_LOG_STEP = 0.2
# Beyond this multiple of the median depth, neighbours are compared in disparity, which is linear on a plane. In log
# depth, the ground near the horizon would be disconnected.
DISPARITY_ONSET = 4
# `cv2.filterSpeckles` takes int16 maps: the factor applied to log depth, and the value of holes and speckles.
FIXED_POINT_SCALE, EXCLUDED = 1000, -1


def find_speckles(depth: torch.Tensor, scores: torch.Tensor, max_log_step: float = MAX_LOG_STEP) -> torch.Tensor:
    """Find the pixels of small connected components, where they could determine a maximum.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres, with NaN in holes.
    scores : torch.Tensor
        `(images, statistics, height, width)`: the values whose maxima the caller needs.
    max_log_step : float, default=0.2
        The largest difference in log depth between connected neighbours.

    Returns
    -------
    torch.Tensor
        A boolean mask, `(images, height, width)`. It may be empty for a map whose maxima are all in large components.
    """
    depth_maps, score_maps = (tensor.detach().float().cpu().numpy() for tensor in (depth, scores))
    speckles = [_find_map_speckles(*maps, max_log_step) for maps in zip(depth_maps, score_maps, strict=True)]
    return torch.from_numpy(np.stack(speckles)).to(depth.device)


def _find_map_speckles(depth: np.ndarray, scores: np.ndarray, max_log_step: float) -> np.ndarray:
    valid = ~np.isnan(depth)
    if not (values := depth[valid]).size:
        return valid
    sample = values[:: 1 + len(values) // 4096]
    find_surfaces = partial(
        _find_large_components,
        disparity_onset=DISPARITY_ONSET * float(np.median(sample)),
        max_speckle_area=int(MAX_SPECKLE_FRACTION * depth.size),
        max_log_step=max_log_step,
    )
    # A component that is large within a window is large in the map, so most maps need no full labelling.
    windows = (_crop_around(depth, np.unravel_index(score.argmax(), depth.shape)) for score in scores)
    if all(find_surfaces(window)[position] for window, position in windows):
        return np.zeros_like(valid)
    speckles = valid & ~find_surfaces(depth)
    if 2 * np.count_nonzero(speckles) <= len(values):
        return speckles
    # A sparse map, such as projected lidar, has no large components: use the tails of its distribution.
    low, high = np.quantile(sample, [MAX_SPECKLE_FRACTION, 1 - MAX_SPECKLE_FRACTION], method="nearest")
    return (depth < low / 2) | (depth > 2 * high)


def _crop_around(depth: np.ndarray, position: tuple[np.intp, ...]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return a window of a quarter of the map's height and width that contains `position`, and its position there."""
    size = np.add(depth.shape, 3) // 4
    start = np.clip(position - size // 2, 0, depth.shape - size)
    return depth[tuple(map(slice, start, start + size))], tuple(position - start)


def _find_large_components(
    depth: np.ndarray, disparity_onset: float, max_speckle_area: int, max_log_step: float
) -> np.ndarray:
    import cv2

    levels = FIXED_POINT_SCALE * np.log(1 + disparity_onset / depth)
    levels = np.where(np.isnan(levels), EXCLUDED, levels).astype(np.int16)
    cv2.filterSpeckles(levels, EXCLUDED, max_speckle_area, FIXED_POINT_SCALE * max_log_step)
    return levels != EXCLUDED


def compute_surface_range(depth: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute each map's depth range, excluding speckles.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres, with NaN in holes.

    Returns
    -------
    min_depth, max_depth : torch.Tensor
        `(images, 1, 1)`. For a map without a measurement, `MAX_DEPTH` and `MIN_DEPTH`.
    """
    speckles = find_speckles(depth, torch.stack([depth, -depth], 1).nan_to_num_(-MAX_DEPTH))
    surfaces = depth.masked_fill(speckles, torch.nan)
    min_depth = surfaces.nan_to_num(MAX_DEPTH).amin((1, 2), keepdim=True)
    return min_depth, surfaces.nan_to_num(MIN_DEPTH).amax((1, 2), keepdim=True)


def mask_outliers(depth: torch.Tensor) -> torch.Tensor:
    """Turn sentinel values, and speckles outside the depth range of the rest of their map, into holes.

    Parameters
    ----------
    depth : torch.Tensor
        `(images, height, width)`, in metres.

    Returns
    -------
    torch.Tensor
        `(images, height, width)`, with NaN at outliers and holes. All other values are unchanged.
    """
    depth = depth.where((depth >= MIN_DEPTH) & (depth < MAX_DEPTH), torch.nan)
    min_depth, max_depth = compute_surface_range(depth)
    range_factors = torch.maximum(depth / max_depth, min_depth / depth)
    max_factor = ((max_depth / min_depth) ** MAX_RANGE_FRACTION).clamp_min(MAX_RANGE_FACTOR)
    has_outliers = (range_factors > max_factor).flatten(1).any(1)[:, None, None]
    return depth.masked_fill(has_outliers & (range_factors > 1), torch.nan)
