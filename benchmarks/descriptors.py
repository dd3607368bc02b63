"""HOG and LBP from files, against scikit-image."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage.feature import hog, local_binary_pattern

from benchmarks.photos import write_photos
from benchmarks.timing import ON_GPU, Benchmark, select_target_speedup
from scene_lib.features.hog import HOG
from scene_lib.features.lbp import LBP

IMAGE_SIZE = 256


def create_peer_variants(
    compute_descriptor: Callable[[np.ndarray], np.ndarray], paths: list[Path]
) -> list[Callable[[], np.ndarray]]:
    """Return a sequential run of `compute_descriptor` over `paths`, and a run with torch's number of threads."""

    def describe_file(path: Path) -> np.ndarray:
        return compute_descriptor(
            np.asarray(Image.open(path).convert("L").resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC))
        )

    def describe_files(worker_count: int) -> np.ndarray:
        with ThreadPoolExecutor(worker_count) as pool:
            return np.stack(list(pool.map(describe_file, paths)))

    return [partial(describe_files, worker_count) for worker_count in sorted({1, torch.get_num_threads()})]


def check_agreement(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> tuple[str, bool]:
    difference = np.linalg.norm((actual - expected).reshape(len(actual), -1), axis=1)
    error = (difference / np.linalg.norm(expected.reshape(len(actual), -1), axis=1)).max()
    return f"relative L2 ≤ {error:.1e}", error <= tolerance


def create_hog_benchmark(title: str, paths: list[Path], cell_size: int) -> Benchmark:
    compute_hog = partial(hog, pixels_per_cell=(cell_size, cell_size), cells_per_block=(2, 2), feature_vector=False)

    def compare_inner_blocks(actual: torch.Tensor, expected: np.ndarray) -> tuple[str, bool]:
        """Compare the interior blocks only: scikit-image sets the gradient across the image border to zero."""
        return check_agreement(
            actual.cpu().numpy().reshape(expected.shape)[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], 1e-3
        )

    run_ours = partial(HOG(IMAGE_SIZE, cell_size, interpolate=False).transform, paths)
    return Benchmark(
        title,
        "scikit-image",
        run_ours,
        create_peer_variants(compute_hog, paths),
        compare_inner_blocks,
        select_target_speedup(2),
        len(paths),
    )


def create_lbp_benchmark(title: str, paths: list[Path]) -> Benchmark:
    extractor = LBP(IMAGE_SIZE, levels=1, rotation_invariant=True)

    def compute_lbp(grey: np.ndarray) -> np.ndarray:
        radius_histograms = []
        for radius in extractor.radii:
            # scikit-image pads with zeros, so replicate the edges first.
            codes = local_binary_pattern(np.pad(grey, radius, "edge"), 8, radius, "uniform")
            radius_histograms.append(
                np.bincount(codes[radius:-radius, radius:-radius].astype(int).ravel(), minlength=10)
            )
        return np.concatenate(radius_histograms) / grey.size

    def compare_histograms(actual: torch.Tensor, expected: np.ndarray) -> tuple[str, bool]:
        """Compare with a 1% tolerance: scikit-image's rounding breaks some ties between a neighbour and the centre."""
        return check_agreement(actual.cpu().numpy(), expected, 0.01)

    run_ours = partial(extractor.transform, paths)
    return Benchmark(
        title,
        "scikit-image",
        run_ours,
        create_peer_variants(compute_lbp, paths),
        compare_histograms,
        select_target_speedup(2),
        len(paths),
    )


def create_benchmarks(directory: Path) -> Iterator[Benchmark]:
    paths = write_photos(directory, 256 if ON_GPU else 64, (320, 240))
    yield create_hog_benchmark(f"HOG, cells of 8 pixels, {len(paths)} files of 320×240", paths, 8)
    yield create_hog_benchmark(f"HOG, cells of 32 pixels, {len(paths)} files of 320×240", paths, 32)
    yield create_lbp_benchmark(f"LBP, three radii, {len(paths)} files of 320×240", paths)
