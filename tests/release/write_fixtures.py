"""Write one release's fixtures: `PYTHONPATH=CHECKOUT python write_fixtures.py OUTPUT_DIRECTORY WORK_DIRECTORY`.

Every method is fitted with the tiny parameters of the checkout's own tests, and a set cover of the stored names is
kept. An interrupted run resumes from WORK_DIRECTORY. Never rewrite the fixtures of an earlier release.
"""

import gzip
import inspect
import json
import os
import pkgutil
import re
import runpy
import shutil
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import timm
import torch
from extra_models import list_extra_models
from replay import compute_outputs, install_weights, load_scenes
from sklearn.base import BaseEstimator

import scene_lib as sl
from scene_lib.parts import walk_estimators

CHECKOUT = Path(sl.__file__).parents[1]
MAX_FILE_BYTES = 600_000
STORABLE_BASES = (
    "scene_lib.features.segmentation.SemanticMaps",
    "scene_lib.regions.peaks.ActivationMap",
    "scene_lib.unsupervised.autoencoders.Autoencoder",
)


def create_backbones(fixtures, work_directory):
    """Write tiny random checkpoints to the data directory."""
    builders = {
        "siglip-tiny": fixtures["_build_siglip"],
        "detr-tiny": fixtures["_build_detr"],
        "dpt:owner/dpt-depth": partial(fixtures["_build_dpt"], "DPTForDepthEstimation"),
        "dpt:owner/dpt-ade": partial(fixtures["_build_dpt"], "DPTForSemanticSegmentation"),
        "segmenter:owner/segformer-tiny": fixtures["_build_segformer"],
    }
    for index, (name, build) in enumerate(builders.items()):
        (directory := work_directory / f"checkpoint-{index}").mkdir(exist_ok=True)
        fixtures["TinyCheckpoint"](directory, name, build).install()
    for name in ("test_resnet", "test_vit"):
        torch.manual_seed(0)
        path = work_directory / "data" / "weights" / f"{name}.r160_in1k.safetensors"
        safetensors.torch.save_file(timm.create_model(name).state_dict(), path)


def describe_weight_file(path):
    """Return the entry from which `install_weights` writes a file of the same structure."""
    content = path.read_bytes()
    if path.suffix != ".safetensors":
        return {"prefix": content.hex(), "tensors": []}
    prefix = content[: 8 + int.from_bytes(content[:8], "little")]
    header, arrays = json.loads(prefix[8:]), safetensors.numpy.load(content)
    keys = sorted(arrays, key=lambda key: header[key]["data_offsets"])
    tensors = [
        [key, array.dtype.str, array.size, float(array.mean()), float(array.std())]
        for key, array in zip(keys, map(arrays.get, keys), strict=True)
    ]
    return {"prefix": prefix.hex(), "tensors": tensors}


class InstalledCheckpoint(str):
    def install(self):
        return str(self)


def create_tiny_factory():
    """Return the checkout's `tiny` fixture, on weight files instead of seeded random backbones."""
    siglip, detr, *dpts = map(
        InstalledCheckpoint, ["siglip-tiny", "detr-tiny", "dpt:owner/dpt-depth", "dpt:owner/dpt-ade"]
    )
    fixture = runpy.run_path(CHECKOUT / "tests/methods/conftest.py")["tiny"]
    build = inspect.unwrap(fixture)(siglip, detr, dpts, None, pytest.MonkeyPatch())

    def create_tiny(name, **overrides):
        model = build(name, brief=True, **overrides)
        for state in [*map(vars, walk_estimators(model)), model.recipe["overrides"]]:
            state |= {key: value.removeprefix("random:") for key, value in state.items() if type(value) is str}
        return model

    return create_tiny


def list_stored_names(model):
    """Return the classes, attributes and state-dict keys in a model."""
    names = set()
    for part in walk_estimators(model):
        class_name = f"{type(part).__module__}.{type(part).__name__}"
        names |= {class_name} | {f"{class_name}:{name}" for name in vars(part)}
        owner = type(getattr(part, "head", part)).__name__
        names |= {f"{owner}:{re.sub(r'[0-9]+', '0', key)}" for key in getattr(part, "state_", ())}
        names |= {"fine-tuned"} if getattr(part, "tuned_", None) else set()
    return names | ({"calibrated"} if getattr(model, "temperature", 1) != 1 else set())


def list_estimator_classes():
    """Return every estimator class by its qualified name."""
    classes = {}
    for module in pkgutil.walk_packages(sl.__path__, "scene_lib."):
        if not re.match(r"scene_lib\.(cli|report|book|_)", module.name):
            for name, value in vars(import_module(module.name)).items():
                if inspect.isclass(value) and issubclass(value, BaseEstimator) and value.__module__ == module.name:
                    classes[f"{module.name}.{name}"] = value
    return classes


def select_cover(candidates, sizes):
    """Greedily select the candidates with the most uncovered names per byte, then drop redundant ones."""
    selected, uncovered = [], set().union(*candidates.values())
    while uncovered:
        selected.append(max(candidates, key=lambda name: len(candidates[name] & uncovered) / (sizes[name] + 5000)))
        uncovered -= candidates[selected[-1]]
    for name in sorted(selected, key=sizes.get, reverse=True):
        if candidates[name] <= set().union(*(candidates[other] for other in selected if other != name)):
            selected.remove(name)
    return sorted(selected)


def write_json_lines(path, mapping):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_inputs(fixtures, rooms, output_directory, work_directory):
    create_backbones(fixtures, work_directory)
    root = work_directory / "data" / "weights"
    paths = [path for path in sorted(root.rglob("*.*")) if path.is_file() and path.suffix != ".vocab"]
    entries = {path.relative_to(root).as_posix(): describe_weight_file(path) for path in paths}
    (output_directory / "weights.json.gz").write_bytes(gzip.compress(json.dumps(entries).encode(), mtime=0))
    scenes = rooms[[1, 13, 25]]
    np.savez_compressed(
        output_directory / "inputs.npz",
        pixels=[np.asarray(scene.image()) for scene in scenes],
        depth=[scene.depth() for scene in scenes],
        intrinsics=[scene.camera for scene in scenes],
    )


def write_records(rooms, output_directory):
    """Write two records, and the summaries of their results."""
    directory = output_directory / "records"
    shutil.rmtree(directory, ignore_errors=True)
    methods = [sl.create_method("gist", size=32), sl.create_method("imagenet-cnn", backbone="test_resnet", size=32)]
    results = sl.compare(methods, rooms, splits=2, out=directory)
    write_json_lines(output_directory / "summaries.json", {result.method: result.summary() for result in results})


def main(output_directory, work_directory):
    (output_directory / "models").mkdir(parents=True, exist_ok=True)
    work_directory.mkdir(parents=True, exist_ok=True)
    fixtures = runpy.run_path(CHECKOUT / "tests/conftest.py")
    os.environ.update(fixtures["_environment"](work_directory))
    rooms = inspect.unwrap(fixtures["rooms"])()
    if not (output_directory / "inputs.npz").exists():
        write_inputs(fixtures, rooms, output_directory, work_directory)
    install_weights(output_directory, work_directory / "data")
    create_tiny, scenes, train = create_tiny_factory(), load_scenes(output_directory), rooms[::2]
    jobs = {name: ("classify", lambda name=name: create_tiny(name).fit(train)) for name in sl.list_methods()}
    jobs |= list_extra_models(create_tiny, train)
    entries, sizes = {}, {}
    for name, (task, fit_model) in jobs.items():
        path, entry_path = work_directory / f"{name}.safetensors", work_directory / f"{name}.json"
        if not entry_path.exists():
            print(name, flush=True)
            sl.save_model(model := fit_model(), path)
            entry = {"task": task, "outputs": compute_outputs(model, task, scenes)}
            entry_path.write_text(json.dumps(entry | {"names": sorted(list_stored_names(model))}))
        entries[name], sizes[name] = json.loads(entry_path.read_text()), path.stat().st_size
    candidates = {name: set(entry.pop("names")) for name, entry in entries.items() if sizes[name] <= MAX_FILE_BYTES}
    selected = select_cover(candidates, sizes)
    for path in (output_directory / "models").iterdir():
        path.unlink()
    for name in selected:
        shutil.copy(work_directory / f"{name}.safetensors", output_directory / "models")
    write_json_lines(output_directory / "outputs.json", {name: entries[name] for name in selected})
    # A base class that no model contains is not stored state, so it may be renamed without a migration.
    stored_names = set().union(*candidates.values())
    classes = {
        name: {"version": getattr(value, "version", 0), "parameters": value._get_param_names()}
        for name, value in list_estimator_classes().items()
        if name in stored_names or name in STORABLE_BASES or not (value.__subclasses__() or "._" in name)
    }
    write_json_lines(output_directory / "classes.json", classes)
    write_records(rooms, output_directory)
    print(len(selected), "models,", sum(map(sizes.get, selected)), "bytes")
    print("Classes in no model:", sorted(set(classes) - stored_names))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
