"""Inputs, weights and prediction calls that the fixture writer and the tests share.

Nothing here depends on a random number generator or a renderer, whose outputs vary between versions and processors.
"""

import gzip
import hashlib
import json
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

import scene_lib as sl
from scene_lib.data import scene


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayScene(scene.Scene):
    pixels: np.ndarray
    depth_map: np.ndarray
    intrinsics: np.ndarray
    has_depth = True

    def image(self, *_arguments, **_options):
        return Image.fromarray(self.pixels)

    def depth(self):
        return self.depth_map.copy()

    @property
    def digest(self):
        return hashlib.sha256(self.pixels.tobytes()).hexdigest()

    @property
    def depth_digest(self):
        return hashlib.sha256(self.depth_map.tobytes()).hexdigest()

    @property
    def camera(self):
        return scene.Camera(*self.intrinsics.tolist())


def load_scenes(directory):
    """Return the rendered RGB-D scenes stored in `directory`."""
    with np.load(directory / "inputs.npz") as arrays:
        rows = enumerate(zip(arrays["pixels"], arrays["depth"], arrays["intrinsics"], strict=True))
        return sl.Scenes(
            ArrayScene(name=str(index), pixels=pixels, depth_map=depth, intrinsics=intrinsics)
            for index, (pixels, depth, intrinsics) in rows
        )


def install_weights(directory, data_directory):
    """Write the backbones that `directory` describes, with identical bytes and therefore identical hashes everywhere.

    A safetensors file is stored as its header and each tensor's mean and std. Values come from SHAKE-256.
    """
    for name, entry in json.loads(gzip.decompress((directory / "weights.json.gz").read_bytes())).items():
        content = bytes.fromhex(entry["prefix"])
        for key, dtype, count, mean, std in entry["tensors"]:
            integers = np.frombuffer(hashlib.shake_256(key.encode()).digest(count), np.uint8)
            content += ((integers - 127.5) / 74 * std + mean).astype(dtype).tobytes()
        path = data_directory / "weights" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def compute_outputs(model, task, scenes):
    """Return the model's outputs for `task` as nested lists, by name."""
    if task == "classify":
        names = [name for name in ("predict_proba", "decision_function") if hasattr(model, name)]
        outputs = {name: getattr(model, name)(scenes) for name in names}
    elif task == "detect":
        # The order of boxes with nearly equal scores depends on rounding, so only the scores are compared.
        outputs = {"scores": torch.cat([objects.scores.sort().values[-3:] for objects in model.predict(scenes)])}
    elif task == "segment":
        outputs = {"masks": model.predict(scenes, (6, 6))}
    elif task == "pose":
        pixels = np.stack([np.tile(item.pixels, (2, 2, 1))[:64, :64] for item in scenes])
        outputs = {"joints": model.predict(torch.from_numpy(pixels))}
    else:
        outputs = {"similarities": model.compute_similarities(scenes[:2], scenes)}
    return {name: output.tolist() for name, output in outputs.items()}
