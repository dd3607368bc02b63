"""HHA encoding, against a direct NumPy implementation of its formula."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import uniform_filter

from benchmarks.timing import Benchmark
from scene_lib.data.rooms import render
from scene_lib.features.depth.geometry import hha
from scene_lib.runtime.devices import get_device


def compute_reference_hha(depth: np.ndarray, camera: tuple[float, ...]) -> np.ndarray:
    """Compute HHA of shape `(3, height, width)` by solving a 3 × 3 system for every pixel and radius."""
    fx, fy, cx, cy = camera
    rows, columns = np.indices(depth.shape)
    rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(depth)], 2)

    def estimate_normals(radius: int) -> np.ndarray:
        terms = rays[..., None] * rays[..., None, :], (rays / depth[..., None])[..., None]
        sums = (uniform_filter(term, 2 * radius + 1, mode="constant", axes=(0, 1)) for term in terms)
        plane_coefficients = np.linalg.solve(*sums)[..., 0]
        return (
            plane_coefficients
            * (np.sign((plane_coefficients * rays).sum(2)) / np.linalg.norm(plane_coefficients, axis=2))[..., None]
        )

    smoothed_normals, gravity = estimate_normals(10).reshape(-1, 3), np.array([0.0, 1, 0])
    for angle in np.radians([45] * 5 + [15] * 5):
        walls, floors = (
            smoothed_normals[abs(smoothed_normals @ gravity) < np.sin(angle)],
            smoothed_normals[abs(smoothed_normals @ gravity) > np.cos(angle)],
        )
        eigenvector = np.linalg.eigh(walls.T @ walls - floors.T @ floors)[1][:, 0]
        gravity = eigenvector * np.sign(eigenvector @ gravity)
    projections = depth * (rays @ gravity)
    height = (projections.max() if projections.max() >= 0.9 else 1.3) - projections
    angles = np.degrees(np.arccos((estimate_normals(3) @ gravity).clip(-1, 1)))
    return np.stack([310 / depth.clip(1), 100 * height, angles + 38]).clip(0, 255).round()


def _check_agreement(actual: np.ndarray, expected: np.ndarray) -> tuple[str, bool]:
    fraction = (abs(actual - expected) <= 1).mean()
    return f"{fraction:.1%} within 1 level", fraction >= 0.99


def _create_hha_benchmark(height: int, width: int, target: float | None) -> Benchmark:
    room = render("bedroom", 7, (height, width))

    def run_ours() -> np.ndarray:
        cameras = torch.tensor([room.intrinsics], device=get_device())
        return hha(room.depth[None].to(get_device()), cameras)[0].round().cpu().numpy()

    peer_variants = [lambda: compute_reference_hha(room.depth.double().numpy(), room.intrinsics)]
    return Benchmark(
        f"HHA, {width}x{height}", "the formula in NumPy", run_ours, peer_variants, _check_agreement, target
    )


def create_benchmarks(_directory: Path) -> Iterator[Benchmark]:
    yield _create_hha_benchmark(480, 640, 20)
    yield _create_hha_benchmark(240, 320, None)
