"""`python -m benchmarks.duplicate_scaling [COUNT…]`: the CPU time and memory of `load_dataset` as a dataset grows."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.edits import EDITS
from scene_lib.data.datasets import load_dataset

IMAGE_SIZE, CLASS_COUNT = 96, 10
# Of every 20 images, one is an edited copy of the one before it, and one is a frame of the same fixed camera.
PERIOD, COPY_OFFSET, FRAME_OFFSET = 20, 1, 2


def generate_texture(random: np.random.Generator) -> Image.Image:
    """Generate grey noise whose amplitude falls with frequency, as a photograph's does."""
    pixels = np.zeros((3, 3), np.float32)
    for size in (6, 12, 24, 48):
        pixels = cv2.resize(pixels, (size, size)) + random.standard_normal((size, size), np.float32)
    return Image.fromarray((128 + 25 * cv2.resize(pixels, (IMAGE_SIZE, IMAGE_SIZE))).clip(0, 255).astype(np.uint8))


def write_dataset(directory: Path, image_count: int) -> None:
    random, edits = np.random.default_rng(0), list(EDITS.values())
    image = background = generate_texture(random)
    for label in range(CLASS_COUNT):
        (directory / str(label)).mkdir(parents=True)
    for index in range(image_count):
        if index % PERIOD == COPY_OFFSET:
            image = edits[index // PERIOD % len(edits)](image.convert("RGB"), random)
        elif index % PERIOD == FRAME_OFFSET:
            image = EDITS["burst"](background.convert("RGB"), random)
        else:
            image = generate_texture(random)
        image.save(directory / str(random.integers(CLASS_COUNT)) / f"{index}.jpg", quality=90)


def measure_load(directory: str) -> None:
    """Print the cost of one load in this process, and how its groups compare with what was generated."""
    start = time.process_time()
    scenes = load_dataset(directory)
    seconds = time.process_time() - start
    # Linux counts in kilobytes, and macOS in bytes.
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    groups = scenes.groups[np.argsort([int(Path(scene.name).stem) for scene in scenes])].reshape(-1, PERIOD)
    row = {
        "images": len(scenes),
        "cpu_seconds": round(seconds, 1),
        "peak_gigabytes": round(peak_bytes / 1e9, 2),
        "copy_recall": np.mean(groups[:, 0] == groups[:, COPY_OFFSET]),
        "fixed_camera_groups": len(set(groups[:, FRAME_OFFSET])),
        "wrong_links": int((np.bincount(groups.ravel())[groups[:, FRAME_OFFSET + 1 :]] > 1).sum()),
    }
    print(json.dumps(row))


def main(*image_counts: str) -> None:
    """Load each dataset twice, in new processes: with an empty cache, then with the cache of the first load."""
    code = "import sys; from benchmarks.duplicate_scaling import measure_load; measure_load(sys.argv[1])"
    for image_count in map(int, image_counts or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as directory:
            write_dataset(Path(directory, "images"), image_count - image_count % PERIOD)
            environment = os.environ | {"SCENE_LIB_CACHE": f"{directory}/cache", "SCENE_LIB_PROGRESS": "0"}
            for _ in range(2):
                subprocess.run([sys.executable, "-c", code, f"{directory}/images"], env=environment, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
