"""Dense SIFT, codebooks and encoders, against VLFeat, faiss, scikit-learn and scikit-image.

VLFeat needs `apt-get install libvlfeat-dev`, `pip install cython` and then
`pip install --no-build-isolation cyvlfeat==0.7.1`.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from skimage.feature import fisher_vector
from sklearn import cluster, mixture
from sklearn.exceptions import ConvergenceWarning

from benchmarks.photos import write_photos
from benchmarks.timing import Benchmark, select_target_speedup
from scene_lib.encoders.fisher import compute_fisher_vectors
from scene_lib.encoders.kmeans import KMeans, find_nearest_centres
from scene_lib.encoders.mixture import GaussianMixture, Mixture
from scene_lib.encoders.pca import PCA
from scene_lib.encoders.vlad import compute_vlad
from scene_lib.features.extraction import ACCELERATOR_BATCH, CPU_BATCH
from scene_lib.features.sift import compute_dense_sift
from scene_lib.runtime import devices
from scene_lib.runtime.workers import map_in_threads

ITERATION_COUNT = 20


@dataclass(frozen=True)
class SkippedBenchmark:
    """The result of a benchmark whose peer library is not installed."""

    title: str
    peer_name: str
    agrees: bool = True

    def format_row(self) -> list[str]:
        return [self.title, "", self.peer_name, "", "not measured", "", "the peer is not installed", ""]


def map_batches(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> list[torch.Tensor]:
    """Apply `function` to batches as feature extraction does. Copying the outputs to the CPU synchronises a GPU."""
    batch_size = CPU_BATCH if inputs[0].device.type == "cpu" else ACCELERATOR_BATCH
    batches = list(zip(*(tensor.split(batch_size) for tensor in inputs), strict=True))
    return list(map_in_threads(lambda batch: function(*batch).cpu(), batches))


def create_peer_variants(
    function: Callable[..., np.ndarray], *inputs: np.ndarray
) -> list[Callable[[], list[np.ndarray]]]:
    """Return a sequential and a multithreaded run of `function`, which processes one image per call."""
    images = list(zip(*inputs, strict=True))
    return [
        lambda map_function=map_function: list(map_function(lambda image: function(*image), images))
        for map_function in (map, map_in_threads)
    ]


def compare_elementwise(actual: torch.Tensor, expected: np.ndarray) -> tuple[str, bool]:
    error = np.abs(actual.numpy() - expected).max()
    return f"within {error:.0e}", error <= 1e-4


def create_sift_benchmark(title: str, grey: torch.Tensor) -> Benchmark:
    from cyvlfeat.sift import dsift

    def run_peer(image: np.ndarray) -> np.ndarray:
        # These bounds align its spatial bins with ours, and the wide Gaussian window weights them uniformly.
        bounds = np.array([2, 2, len(image) - 1, len(image) - 1])
        return dsift(image, step=8, size=4, bounds=bounds, window_size=1000, fast=True, float_descriptors=True)[1]

    def check_agreement(our_batches: list[torch.Tensor], peer_descriptors: list[np.ndarray]) -> tuple[str, bool]:
        # Compare interior descriptors only: VLFeat replicates the gradients at the border, and we omit them.
        inner = torch.cat(our_batches)[:, 1:-1, 1:-1]
        expected = torch.tensor(np.stack(peer_descriptors), device=devices.CPU).view(-1, 31, 31, 128)[:, 1:-1, 1:-1]
        mean_cosine = torch.cosine_similarity(inner, expected, dim=-1).mean().item()
        return f"mean cosine {mean_cosine:.4f}", mean_cosine >= 0.99

    def run_ours() -> list[torch.Tensor]:
        return map_batches(lambda batch: compute_dense_sift(batch, contrast=0), grey)

    return Benchmark(
        title,
        "VLFeat",
        run_ours,
        create_peer_variants(run_peer, grey.cpu().numpy()),
        check_agreement,
        select_target_speedup(2),
        len(grey),
    )


def create_kmeans_benchmark(title: str, points: torch.Tensor, peer: str) -> Benchmark:
    array = points.cpu().numpy()

    def run_faiss() -> np.ndarray:
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        model = faiss.Kmeans(array.shape[1], 256, niter=ITERATION_COUNT, max_points_per_centroid=len(array))
        model.train(array)
        return model.centroids

    def run_scikit_learn() -> np.ndarray:
        model = cluster.KMeans(256, init="random", n_init=1, max_iter=ITERATION_COUNT, tol=0, random_state=0)
        return model.fit(array).cluster_centers_

    def check_agreement(model: KMeans, centres: np.ndarray) -> tuple[str, bool]:
        excess = model.error_ / find_nearest_centres(points, points.new_tensor(centres))[0].mean().item() - 1
        return f"error {excess:+.2%}", excess <= 0.005

    run_peer = run_faiss if peer == "faiss" else run_scikit_learn
    return Benchmark(
        title,
        peer,
        lambda: KMeans(256, ITERATION_COUNT).fit(points),
        [run_peer],
        check_agreement,
        select_target_speedup(2),
    )


def fit_peer_mixture(points: np.ndarray, iteration_count: int = ITERATION_COUNT) -> mixture.GaussianMixture:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mixture.GaussianMixture(64, covariance_type="diag", max_iter=iteration_count, tol=0, random_state=0).fit(
            points
        )


def create_mixture_benchmark(title: str, points: torch.Tensor) -> Benchmark:
    array = points.cpu().numpy()

    def run_ours() -> tuple[GaussianMixture, float]:
        model = GaussianMixture(64, ITERATION_COUNT).fit(points)
        return model, model.log_likelihoods_[-1].item()

    def check_agreement(fitted: tuple[GaussianMixture, float], peer_model: Any) -> tuple[str, bool]:
        expected = peer_model.score(array)
        gain = (fitted[0].score(points) - expected) / abs(expected)
        return f"log-likelihood {gain:+.2%}", gain >= -0.001

    return Benchmark(
        title, "scikit-learn", run_ours, [lambda: fit_peer_mixture(array)], check_agreement, select_target_speedup(3)
    )


def create_fisher_benchmark(title: str, descriptors: torch.Tensor) -> Benchmark:
    arrays = descriptors.cpu().numpy()
    peer = fit_peer_mixture(arrays[:16].reshape(-1, arrays.shape[2]), iteration_count=2)
    gaussians = Mixture(*map(descriptors.new_tensor, (peer.weights_, peer.means_, peer.covariances_)))
    mask = torch.ones_like(descriptors[..., 0], dtype=torch.bool)

    def check_agreement(actual: list[torch.Tensor], expected: list[np.ndarray]) -> tuple[str, bool]:
        # scikit-image starts with a block for the weights, and gives the variance block the opposite sign.
        return compare_elementwise(torch.cat(actual), np.stack(expected)[:, 64:] * np.repeat([1, -1], peer.means_.size))

    def run_ours() -> list[torch.Tensor]:
        return map_batches(lambda *batch: compute_fisher_vectors(*batch, gaussians), descriptors, mask)

    return Benchmark(
        title,
        "scikit-image",
        run_ours,
        create_peer_variants(lambda image: fisher_vector(image, peer), arrays),
        check_agreement,
        select_target_speedup(2),
    )


def create_vlad_benchmark(title: str, descriptors: torch.Tensor) -> Benchmark:
    """VLFeat requires precomputed assignments, so both implementations receive them, each in its input format."""
    from cyvlfeat.vlad import vlad as peer_vlad

    codebook = KMeans(64, rounds=5).fit(descriptors[:16].flatten(0, 1))
    words = codebook.predict(descriptors.flatten(0, 1)).view(len(descriptors), -1)
    one_hot, centres = torch.nn.functional.one_hot(words, 64).float(), codebook.centres_.cpu().numpy()

    def run_peer(image: np.ndarray, assignments: np.ndarray) -> np.ndarray:
        return peer_vlad(image, centres, assignments, normalize_components=True)

    def run_ours() -> list[torch.Tensor]:
        return map_batches(lambda *batch: compute_vlad(*batch, codebook.centres_), descriptors, words)

    peer_variants = create_peer_variants(run_peer, descriptors.cpu().numpy(), one_hot.cpu().numpy())
    return Benchmark(
        title,
        "VLFeat",
        run_ours,
        peer_variants,
        lambda actual, expected: compare_elementwise(torch.cat(actual), np.stack(expected)),
        select_target_speedup(2),
    )


def create_benchmarks(directory: Path) -> Iterator[Benchmark | SkippedBenchmark]:
    pixels = np.stack([Image.open(path).convert("L") for path in write_photos(directory, 128, (256, 256))])
    grey = torch.tensor(pixels, dtype=torch.float32, device=devices.get_device())
    sift = compute_dense_sift(grey).flatten(1, 2)
    points = sift.flatten(0, 1)
    reduced = PCA(64).fit_transform(points)

    title = "Dense SIFT, 961 patches"
    yield create_sift_benchmark(title, grey) if find_spec("cyvlfeat") else SkippedBenchmark(title, "VLFeat")
    title = "k-means, 100,000 × 128, K=256, 20 rounds"
    yield (
        create_kmeans_benchmark(title, points[:100_000], "faiss")
        if find_spec("faiss")
        else SkippedBenchmark(title, "faiss")
    )
    yield create_kmeans_benchmark(title, points[:100_000], "scikit-learn")
    yield create_mixture_benchmark("Diagonal GMM, 50,000 × 64, K=64, 20 rounds", reduced[:50_000])
    yield create_fisher_benchmark("Fisher vector, 128 images of 961 × 64, K=64", reduced.view(128, -1, 64))
    title = "VLAD, 128 images of 961 × 128, K=64"
    yield create_vlad_benchmark(title, sift) if find_spec("cyvlfeat") else SkippedBenchmark(title, "VLFeat")
