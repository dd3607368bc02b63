"""The lasso, against SPAMS."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.encoders import SkippedBenchmark, map_batches
from benchmarks.photos import write_photos
from benchmarks.timing import Benchmark, select_target_speedup
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.sparse.proximal import compute_lasso_objective
from scene_lib.features.sift import compute_dense_sift
from scene_lib.runtime import devices

PENALTY, IMAGE_COUNT = 0.15, 16


def create_lasso_benchmark(title: str, descriptors: torch.Tensor, atoms: torch.Tensor) -> Benchmark:
    """Both implementations return sparse codes. SPAMS gets all images in one call, so it computes one Gram matrix."""
    import spams

    points = descriptors.flatten(0, 1)
    columns = [np.asfortranarray(matrix.cpu().numpy().T) for matrix in (points, atoms)]

    def run_peer() -> Any:
        return spams.lasso(*columns, lambda1=PENALTY, mode=2, numThreads=torch.get_num_threads())

    def run_ours() -> list[torch.Tensor]:
        gram = atoms @ atoms.T
        return map_batches(lambda batch: torch.stack(lasso(batch.flatten(0, 1), atoms, PENALTY, gram)), descriptors)

    def check_agreement(our_batches: list[torch.Tensor], expected: Any) -> tuple[str, bool]:
        codes = torch.cat([Codes(indices.long(), values).to_dense(len(atoms)) for indices, values in our_batches])
        our_objective, peer_objective = (
            compute_lasso_objective(points.cpu(), atoms.cpu(), dense_codes, PENALTY).mean().item()
            for dense_codes in (codes, torch.from_numpy(expected.toarray().T))
        )
        return f"objective {our_objective / peer_objective - 1:+.3%}", our_objective <= 1.001 * peer_objective

    return Benchmark(title, "SPAMS", run_ours, [run_peer], check_agreement, select_target_speedup(2), len(descriptors))


def create_benchmarks(directory: Path) -> Iterator[Benchmark | SkippedBenchmark]:
    title = "Lasso, 961 × 128, 1,024 atoms"
    if not find_spec("spams"):
        yield SkippedBenchmark(title, "SPAMS")
        return
    pixels = np.stack([Image.open(path).convert("L") for path in write_photos(directory, 3 * IMAGE_COUNT, (256, 256))])
    sift = compute_dense_sift(torch.tensor(pixels, dtype=torch.float32, device=devices.get_device())).flatten(1, 2)
    dictionary = Dictionary(1024, PENALTY, rounds=12).fit(sift[IMAGE_COUNT:].flatten(0, 1))
    yield create_lasso_benchmark(title, sift[:IMAGE_COUNT], dictionary.atoms_)
