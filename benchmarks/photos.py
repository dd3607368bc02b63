"""Benchmark input files, generated from the openly licensed photographs of scikit-image and scikit-learn."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_images


def write_photos(directory: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Write `count` distinct JPEGs of `size` (width, height): resized random crops with uniform noise."""
    originals = [data.astronaut(), data.coffee(), data.rocket(), data.chelsea(), *load_sample_images().images]
    generator = np.random.default_rng(0)
    paths = [directory / f"{size[0]}x{size[1]}-{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        photo = Image.fromarray(originals[index % len(originals)])
        left, top, right, bottom = generator.uniform(0, 0.2, 4) * (2 * photo.size)
        crop = photo.resize(size, Image.Resampling.BICUBIC, (left, top, photo.width - right, photo.height - bottom))
        noisy = np.asarray(crop) + generator.integers(-4, 5, (size[1], size[0], 1), dtype=np.int16)
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths
