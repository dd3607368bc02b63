"""Benchmarks on Scene15: an SVM, the CLI against a baseline script, and a sweep against separate runs."""

import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import scene_lib as sl
from benchmarks.timing import CLI_EXECUTABLE, Benchmark, run_command, time_with_empty_cache
from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.weights import find_weights

# All use ResNet-18 at 224 pixels. Methods with other input sizes or backbones reuse fewer cached features.
SWEEP_METHODS = (
    *("imagenet-cnn", "ftotlm", "g-ms2f", "dag-cnn", "fcv"),
    *("ls-dhm", "dl-cnn", "gap-cnn", "cfa", "alternating-specialists"),
)


def create_svm_benchmark(title: str) -> Benchmark:
    """Train on 30,000 dimensions of `ifv`'s Fisher vectors. `SVC` solves one-versus-one problems, which are smaller."""
    scenes = sl.load_dataset("scene15")
    train, test = (scenes[indices] for indices in sl.split_scenes(scenes))

    @cache
    def compute_vectors() -> list[torch.Tensor]:
        encoder = sl.create_method("ifv")[:-1].fit(train)
        return [normalise_vectors(encoder.transform(subset)[:, :30_000]) for subset in (train, test)]

    def run_peer() -> GridSearchCV:
        array = compute_vectors()[0].numpy()
        return GridSearchCV(SVC(kernel="precomputed"), {"C": LinearSVM().C}, cv=3).fit(array @ array.T, train.labels)

    def check_agreement(model: LinearSVM, peer: GridSearchCV) -> tuple[str, bool]:
        train_vectors, test_vectors = compute_vectors()
        gain = model.score(test_vectors, test.labels) - peer.score(
            (test_vectors @ train_vectors.T).numpy(), test.labels
        )
        return f"accuracy {100 * gain:+.1f} points", gain >= -0.005

    return Benchmark(
        title,
        "Gram matrix and SVC",
        lambda: LinearSVM().fit(compute_vectors()[0], train.labels),
        [run_peer],
        check_agreement,
        2,
    )


def create_command_benchmark(title: str, directory: Path) -> Benchmark:
    scenes, split_path = sl.load_dataset("scene15"), directory / "split.json"
    subsets = {
        subset_name: {
            "paths": [str(scene.path) for scene in scenes[indices]],
            "labels": scenes[indices].labels.tolist(),
        }
        for subset_name, indices in sl.split_scenes(scenes)._asdict().items()
    }
    split_path.write_text(
        json.dumps(subsets | {"weights": str(find_weights("resnet18").file), "C": LogisticRegression().C})
    )

    def run_ours() -> float:
        stdout = run_command(CLI_EXECUTABLE, "evaluate", "imagenet-cnn", "scene15", "--splits", 1, "--json")
        return json.loads(stdout)["mean_class_accuracy"]

    def check_agreement(our_accuracy: float, peer_accuracy: float) -> tuple[str, bool]:
        return f"accuracy {100 * (our_accuracy - peer_accuracy):+.1f} points", our_accuracy - peer_accuracy >= -0.003

    peer_variants = [lambda: float(run_command(sys.executable, Path(__file__).with_name("plain.py"), split_path))]
    return Benchmark(
        title, "timm and scikit-learn", run_ours, peer_variants, check_agreement, 2.5, is_long_running=True
    )


def create_sweep_benchmark(title: str) -> Benchmark:
    scenes = sl.load_dataset("scene15", "quick")

    def evaluate_separately() -> list[sl.Result]:
        return [time_with_empty_cache(lambda name=name: sl.evaluate(name, scenes, 1))[1] for name in SWEEP_METHODS]

    def check_agreement(comparison: sl.Comparison, separate_results: list[sl.Result]) -> tuple[str, bool]:
        identical_count = sum(
            np.array_equal(comparison[result.method].predictions, result.predictions) for result in separate_results
        )
        return f"{identical_count} of {len(SWEEP_METHODS)} identical", identical_count == len(SWEEP_METHODS)

    return Benchmark(
        title,
        "ten cold runs",
        lambda: sl.compare(SWEEP_METHODS, scenes, 1),
        [evaluate_separately],
        check_agreement,
        4,
        is_long_running=True,
    )


def create_benchmarks(directory: Path) -> Iterator[Benchmark]:
    yield create_svm_benchmark("Linear SVM, 1,500 × 30,000, choosing C")
    yield create_command_benchmark("`evaluate imagenet-cnn scene15`, one split, as a process", directory)
    yield create_sweep_benchmark("Ten deep methods, one split of 900 images")
