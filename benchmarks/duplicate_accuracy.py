"""`python -m benchmarks.duplicate_accuracy links|recall|chance DATASET`: the near-duplicate search on photographs."""

import json
import sys
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from PIL import Image

import scene_lib as sl
from benchmarks.edits import EDITS, recompress_image
from scene_lib.data.duplicates.search import find_duplicate_sets
from scene_lib.data.duplicates.signature import compute_signature
from scene_lib.data.scene import MemoryScene, Scene
from scene_lib.data.screening import find_near_duplicates, screen_scenes

COPIES_PER_EDIT, MAX_IMAGE_SIZE = 100, 320


def read_small_image(scene: Scene) -> Image.Image:
    image = scene.image(MAX_IMAGE_SIZE // 3)
    image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE), Image.Resampling.BILINEAR)
    return image


def search_images(images: Iterable[Image.Image]) -> np.ndarray:
    return find_duplicate_sets(np.concatenate([compute_signature(image) for image in images]))


def list_links(scenes: sl.Scenes) -> None:
    """Print the sets by name, for inspection, and then the further links that each shared border causes."""
    sets = find_near_duplicates(scenes)
    print(json.dumps({"plain": [[scenes[index].name for index in indices] for indices in sets]}), flush=True)
    plain_sets, random = np.arange(len(scenes)), np.random.default_rng(0)
    for indices in sets:
        plain_sets[indices] = indices[0]
    for name in ("letterboxed", "framed", "in an ornate frame"):
        first_indices = search_images(
            recompress_image(EDITS[name](read_small_image(scene), random), 90) for scene in scenes
        )
        indices = np.flatnonzero(plain_sets[first_indices] != plain_sets).tolist()
        print(
            json.dumps({name: [[scenes[first_indices[index]].name, scenes[index].name] for index in indices]}),
            flush=True,
        )


def measure_recall(scenes: sl.Scenes) -> None:
    """Print the fraction of edited copies that join their source. No source has two, which could link each other."""
    random = np.random.default_rng(0)
    sources = random.choice(len(scenes), (len(EDITS), min(COPIES_PER_EDIT, len(scenes) // len(EDITS))), replace=False)
    copies = [
        recompress_image(edit(read_small_image(scenes[index]), random), 90)
        for edit, indices in zip(EDITS.values(), sources, strict=True)
        for index in indices
    ]
    groups = screen_scenes(sl.Scenes([*scenes, *copies])).groups
    for name, is_linked in zip(EDITS, groups[len(scenes) :].reshape(sources.shape) == groups[sources], strict=True):
        print(f"{name}: {is_linked.mean():.0%}")


def measure_chance(scenes: sl.Scenes) -> None:
    """Print the accuracy on 200 images with two random labels and three copies each, without and with grouping."""
    random = np.random.default_rng(0)
    images = [read_small_image(scenes[index]) for index in random.choice(len(scenes), 200, replace=False)]
    labels = random.permutation(["a", "b"] * 100).tolist()
    for name in ("burst", "combined"):
        items = []
        for image, label in zip(images, labels, strict=True):
            for copy in [image, *(recompress_image(EDITS[name](image, random), quality) for quality in (80, 85, 90))]:
                items.append(MemoryScene(name=str(len(items)), label=label, rgb_image=copy.convert("RGB")))
        grouped = screen_scenes(sl.Scenes(items))
        # `evaluate` does not search a built-in dataset, which gives the leaky baseline.
        ungrouped = sl.Scenes(items, replace(grouped.about, rendered=True))
        print(name, *(sl.evaluate("colour-histogram", dataset).headline for dataset in (ungrouped, grouped)), sep=" | ")


if __name__ == "__main__":
    {"links": list_links, "recall": measure_recall, "chance": measure_chance}[sys.argv[1]](sl.load_dataset(sys.argv[2]))
