"""`python -m benchmarks.methods [NAME…]` times all methods, or the named ones, and updates their table rows."""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import scene_lib as sl
from benchmarks.arithmetic import count_flops, measure_peak_flops
from benchmarks.photos import write_photos
from benchmarks.timing import (
    CLI_EXECUTABLE,
    REFERENCE_DIRECTORY,
    describe_conditions,
    run_command,
    time_with_empty_cache,
    use_benchmark_settings,
)
from scene_lib.checked import format_table
from scene_lib.data import rooms
from scene_lib.runtime import devices
from scene_lib.runtime.stopwatch import ColdStopwatch

HEADER = ["Method", "Fit, s", "Cached", "Predict, ms", "Cached", "Over its products", "12 MP, ms", "Command, s"]
# These recipes' defaults need more training images than this benchmark has.
RECIPE_OVERRIDES = {"hybrid-cnn": {"atoms": 256}}
TABLE_PATH = REFERENCE_DIRECTORY / "speed-methods.txt"
CLASSES, TRAIN_PER_CLASS, TEST_PER_CLASS = ("bedroom", "kitchen", "street", "forest"), 6, 2


def write_rooms(directory: Path, seeds: range) -> sl.Scenes:
    """Write and load a dataset of rendered 320 × 240 JPEGs with depth. No default was tuned on these seeds."""
    directory.mkdir()
    lines = ["image,label,depth"]
    for name, label, seed in ((f"{label}{seed}", label, seed) for label in CLASSES for seed in seeds):
        rendering = rooms.render(label, seed, (240, 320))
        Image.fromarray(rendering.rgb.numpy()).save(directory / f"{name}.jpg")
        np.save(directory / f"{name}.npy", rendering.depth.numpy())
        lines.append(f"{name}.jpg,{label},{name}.npy")
    (directory / "labels.csv").write_text("\n".join(lines))
    return sl.load_dataset(directory)


def time_cold_and_cached(function: Callable[[], Any]) -> tuple[float, float]:
    """Return the cold-cache and warm-cache seconds of `function`.

    All methods use one cache, so the cold time includes the recorded computation time of every cache hit.
    """
    with ColdStopwatch() as stopwatch:
        function()
    if all(stopwatch.cached_seconds.values()):
        return stopwatch.seconds, stopwatch.seconds - sum(stopwatch.cached_seconds.values())
    start = time.perf_counter()
    function()
    return stopwatch.seconds, time.perf_counter() - start


def measure_method(name: str, train: sl.Scenes, test: sl.Scenes, photo: Path) -> list[float]:
    """Return the numeric columns of `HEADER` for the method `name`."""
    model = sl.create_method(name, **RECIPE_OVERRIDES.get(name, {}))
    model_path, depth_path = photo.with_name("model"), test[0].depth_path
    fit_seconds = time_cold_and_cached(partial(model.fit, train))
    predict_ms = [1000 * seconds / len(test) for seconds in time_cold_and_cached(partial(model.predict, test))]
    # The first image from an empty cache may build a network, which must not enter the per-image FLOP count.
    time_with_empty_cache(partial(model.predict, test[:1]))
    precision = devices.get_precision() if "weights" in sl.method_card(name).needs else "float32"
    _, flop_count = time_with_empty_cache(partial(count_flops, partial(model.predict, test[:1])))
    product_ms = 1000 * flop_count / measure_peak_flops(precision)
    large_image_ms = 1000 * time_with_empty_cache(partial(sl.predict, photo, model, depth=depth_path))[0]
    sl.save_model(model, model_path)
    command = [CLI_EXECUTABLE, "predict", photo, "--model", model_path, "--depth", depth_path]
    command_seconds = time_with_empty_cache(partial(run_command, *command))[0]
    # Below one millisecond of matrix products, overhead dominates the time.
    return [*fit_seconds, *predict_ms, predict_ms[0] / max(product_ms, 1), large_image_ms, command_seconds]


def update_table(names: Sequence[str], directory: Path) -> None:
    """Measure the methods in `names`, or all if it is empty, on inputs written to `directory`."""
    train, test = (
        write_rooms(directory / "train", range(5000, 5000 + TRAIN_PER_CLASS)),
        write_rooms(directory / "test", range(6000, 6000 + TEST_PER_CLASS)),
    )
    (photo,) = write_photos(directory, 1, (4000, 3000))
    lines = TABLE_PATH.read_text(encoding="utf-8").splitlines() if names else []
    rows = {line.split("`")[1]: line.strip("| ").split(" | ") for line in lines if line.startswith("| `")}
    for name in names or [name for name in sl.list_methods() if not sl.method_card(name).requires_specific_weights]:
        rows[name] = [f"`{name}`", *(f"{value:.1f}" for value in measure_method(name, train, test, photo))]
        print(*rows[name], flush=True)
        ranked = sorted(rows.values(), key=lambda row: -float(row[HEADER.index("Over its products")]))
        TABLE_PATH.write_text(f"{format_table(HEADER, ranked)}\n{describe_conditions()}\n", encoding="utf-8")


def main(*names: str) -> None:
    with (
        use_benchmark_settings(),
        tempfile.TemporaryDirectory() as directory,
        sl.config_context(cache_directory=Path(directory) / "cache"),
    ):
        update_table(names, Path(directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
