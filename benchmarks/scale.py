"""`python -m benchmarks.scale`: start-up times, extraction at two dataset sizes, and the streaming solver."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import scene_lib as sl
from benchmarks.photos import write_photos
from benchmarks.timing import CLI_EXECUTABLE, build_subprocess_environment, use_benchmark_settings
from scene_lib.classifiers import LogisticRegression

SCENE15_SIZE, PLACES365_SIZE = 4485, 1_803_460
EXTRACTION_SCRIPT = """
import sys, time
from pathlib import Path
from scene_lib.features.backbone import GlobalFeature
paths = sorted(Path(sys.argv[1]).glob("*.jpg"))[: int(sys.argv[2])]
GlobalFeature().transform(paths[:1])
start = time.perf_counter()
GlobalFeature().transform(paths)
print(time.perf_counter() - start)
"""


def measure_process(directory: Path, *command: object) -> tuple[float, float, str]:
    """Run `command` with an empty cache, and return its elapsed seconds, peak memory in gigabytes and stdout."""
    with sl.config_context(cache_directory=directory / "cache"):
        environment = build_subprocess_environment()
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.PIPE, text=True) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    shutil.rmtree(directory / "cache", ignore_errors=True)
    if status:
        raise RuntimeError(f"{command} failed with exit code {os.waitstatus_to_exitcode(status)}.")
    # `ru_maxrss` is in kilobytes on Linux and in bytes on macOS.
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output


def measure_start_up(directory: Path) -> None:
    (photo,) = write_photos(directory, 1, (4000, 3000))
    sl.save_model(sl.train(sl.load_dataset("rooms", "quick", 4), "imagenet-cnn"), directory / "model")
    for arguments in (["--help"], ["methods"], ["predict", photo, "--model", directory / "model"]):
        seconds = statistics.median(measure_process(directory, CLI_EXECUTABLE, *arguments)[0] for _ in range(5))
        print(f"{arguments[0]}: {seconds:.2f} s")


def measure_extraction(directory: Path) -> None:
    (directory / "many").mkdir()
    originals = [path.read_bytes() for path in write_photos(directory, 100, (256, 256))]
    for index in range(10 * SCENE15_SIZE):
        # Decoders ignore bytes after a JPEG's end marker, but those bytes change the cache key.
        (directory / "many" / f"{index}.jpg").write_bytes(originals[index % 100] + b"%d" % index)
    for count in (SCENE15_SIZE, 10 * SCENE15_SIZE):
        _, peak_gb, seconds = measure_process(
            directory, sys.executable, "-c", EXTRACTION_SCRIPT, directory / "many", count
        )
        print(f"ResNet-18 on {count:,} files: {1000 * float(seconds) / count:.1f} ms each, {peak_gb:.2f} GB at most")


def measure_solver(_: Path) -> None:
    """Time the solver on Gaussian classes with Places365's class count and approximately its class overlap."""
    row_count, generator = 100_000, torch.Generator().manual_seed(0)
    labels, centres = np.arange(row_count + 5000) % 365, 0.13 * torch.randn(365, 512, generator=generator)
    vectors = (centres[labels] + torch.randn(len(labels), 512, generator=generator)) / torch.arange(1, 513).sqrt()
    start = time.perf_counter()
    model = LogisticRegression().fit(vectors[:row_count], labels[:row_count])
    seconds, accuracy = time.perf_counter() - start, model.score(vectors[row_count:], labels[row_count:])
    print(f"Streaming {row_count:,} × 512 in 365 classes, choosing C: {seconds:.0f} s, {accuracy:.1%} right")
    print(f"At that rate {PLACES365_SIZE:,} rows take {seconds * PLACES365_SIZE / row_count / 60:.0f} minutes")


def main(keyword: str = "") -> None:
    for measure in (measure_start_up, measure_extraction, measure_solver):
        if keyword in measure.__name__:
            with use_benchmark_settings(), tempfile.TemporaryDirectory() as directory:
                measure(Path(directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
