"""`evaluate`: fit and test one method on each split of a dataset.

A recipe is the function that builds a method's pipeline, and overrides are its non-default arguments. A group is a set
of images that are not independent, such as duplicates or the frames of one room.
"""

import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import Pipeline

from scene_lib.augmentation import WithCrops
from scene_lib.compose import Fuse, ScenePipeline, check_depth
from scene_lib.data.datasets import load_dataset
from scene_lib.data.images import DECODER_VERSION
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.data.screening import group_near_duplicates
from scene_lib.data.splits import Split, list_split_caveats, split_scenes
from scene_lib.evaluation.result import UNTESTED, Result
from scene_lib.features.weights import find_weights
from scene_lib.methods.registry import create_method
from scene_lib.parts import describe_model, walk_estimators
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress
from scene_lib.runtime.stopwatch import ColdStopwatch

DEFAULT_SPLIT_COUNT = 3
Dataset = Scenes | str | os.PathLike[str]


def evaluate(
    model: Any,
    scenes: Dataset,
    splits: int = DEFAULT_SPLIT_COUNT,
    seed: int = 0,
    watch: Callable[[int, Any, np.ndarray], None] | None = None,
) -> Result:
    """Fit a clone of `model` on each split's training images, and predict its test images.

    Parameters
    ----------
    model : estimator or str
        A pipeline, or a method name.
    scenes : Scenes, str or path
        The labelled images, or a dataset name or path for `load_dataset`.
    splits : int
        The number of splits. An official split is repeated, and only the estimators' seeds change.
    seed : int
        Split `i` is drawn with `seed + i`, which is also added to every estimator's `seed`.
    watch : callable, optional
        Called after each split as `watch(split_index, fitted_model, test_indices)`.

    Returns
    -------
    Result
        The predictions and their metrics.

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> result = sl.evaluate("tiny-image", scenes, splits=1)
    >>> result.predictions.shape == (1, len(scenes))
    True
    >>> low, high = result.interval
    >>> low <= result.mean_class_accuracy <= high
    True
    """
    model, seeds = as_model(model), list_split_seeds(splits, seed)
    scenes = as_dataset(scenes)
    recipe = identify_recipe(model)
    check_depth(model, scenes)
    partitions = [split_scenes(scenes, seed) for seed in seeds]
    classes, labels = np.unique(scenes.labels, return_inverse=True)
    predictions = np.full((splits, len(scenes)), UNTESTED)
    seconds = []
    for split_index in show_progress(range(splits), label=recipe["method"], unit="split"):
        train, test = partitions[split_index]
        with ColdStopwatch() as stopwatch:
            fitted = fit_copy(model, scenes[train], seeds[split_index])
            predicted = np.asarray(fitted.predict(scenes[test]))
        if unknown_labels := np.setdiff1d(predicted, classes).tolist():
            raise InputError(f"{recipe['method']} predicted {unknown_labels[0]!r}, which is not one of the classes.")
        predictions[split_index, test] = np.searchsorted(classes, predicted)
        seconds.append(stopwatch.seconds)
        if watch:
            watch(split_index, fitted, test)
    weights = resolve_model_weights(model)
    return Result(
        method=recipe["method"],
        overrides=describe_model(recipe["overrides"]),
        parameters=describe_model(model),
        backbone="+".join(list_backbones(model)) or None,
        weights=weights,
        dimension=_get_feature_dimension(fitted),
        chaotic=any(getattr(part, "chaotic", False) for part in walk_estimators(fitted)),
        dataset=scenes.about.name,
        budget=scenes.about.budget,
        rendered=scenes.about.rendered,
        note=format_caveats(scenes, partitions[0]),
        fingerprint=scenes.fingerprint,
        seeds=seeds,
        versions={name: version(name) for name in ("scene-lib", "torch", "timm", "scikit-learn", "pillow")}
        | {"decoder": str(DECODER_VERSION)},
        device=describe_hardware(),
        precision=devices.get_precision() if weights else "float32",
        seconds=round(seconds[0], 2),
        classes=classes.tolist(),
        labels=labels,
        groups=scenes.groups,
        predictions=predictions,
        unused=len(scenes) - sum(map(len, partitions[0])),
    )


def as_model(model: Any) -> Any:
    """Resolve a method name to its pipeline.

    Parameters
    ----------
    model : estimator or str
        A pipeline, or a method name.

    Returns
    -------
    estimator
        A new pipeline for a name, otherwise `model` itself.
    """
    return create_method(model) if isinstance(model, str) else model


def as_dataset(scenes: Dataset) -> Scenes:
    """Load or convert a dataset for training.

    Parameters
    ----------
    scenes : Scenes, str or path
        The labelled images, or a dataset name or path for `load_dataset`.

    Returns
    -------
    Scenes
        The images, with their near-duplicates grouped.
    """
    if isinstance(scenes, str | os.PathLike):
        return load_dataset(scenes, for_training=True)
    return group_near_duplicates(as_scenes(scenes))


def list_split_seeds(splits: int, seed: int) -> list[int]:
    """List the seed of each split.

    Parameters
    ----------
    splits : int
        The number of splits, at least 1.
    seed : int
        The first seed, at least 0.

    Returns
    -------
    list of int
        `splits` consecutive seeds.
    """
    if splits < 1 or seed < 0:
        raise InputError(f"splits must be at least 1 and seed at least 0, not {splits} and {seed}.")
    return list(range(seed, seed + splits))


def identify_recipe(model: Any) -> dict[str, Any]:
    """Identify the recipe that builds a model.

    Parameters
    ----------
    model : estimator
        The model.

    Returns
    -------
    dict
        "method" and "overrides". A pipeline that no recipe builds gets a name that is not a method name.
    """
    if recipe := getattr(model, "recipe", None):
        if describe_model(create_method(recipe["method"], **recipe["overrides"])) == describe_model(model):
            return recipe
        return recipe | {"method": f"edited {recipe['method']}"}
    name = "+".join(name for name, _ in model.steps) if isinstance(model, Pipeline) else type(model).__name__
    return {"method": name, "overrides": {}}


def resolve_model_weights(model: Any) -> list[str]:
    """Resolve the pretrained weights of a model's backbones.

    Parameters
    ----------
    model : estimator
        The model.

    Returns
    -------
    list of str
        The sorted, distinct weight identifiers.
    """
    return sorted({str(find_weights(name)) for name in list_backbones(model)})


def list_backbones(model: Any) -> list[str]:
    """List the backbones that a model uses.

    Parameters
    ----------
    model : estimator
        The model.

    Returns
    -------
    list of str
        The distinct backbone names, in order of occurrence.
    """
    return list(dict.fromkeys(part.backbone for part in walk_estimators(model) if hasattr(part, "backbone")))


def describe_hardware() -> str:
    """Describe the current device, for reporting with timings.

    Returns
    -------
    str
        The GPU name, or the CPU model, thread count and instruction set.
    """
    target = devices.get_device()
    if target.type == "cuda":
        return torch.cuda.get_device_name(target)
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), None)
    # Virtual machines report one model name for several processor generations.
    instruction_set = torch.backends.cpu.get_cpu_capability()
    processor = f"{torch.get_num_threads()} CPU threads of {name or platform.machine()} ({instruction_set})"
    return processor if target.type == "cpu" else f"{target.type} with {processor}"


def _get_feature_dimension(model: Any) -> int | None:
    """Return the dimension of the classifier's input, summed over the branches of a score fusion."""
    match model:
        case Pipeline():
            return _get_feature_dimension(model[-1])
        case WithCrops():
            return _get_feature_dimension(model.model)
        case Fuse():
            return sum(_get_feature_dimension(branch) or 0 for branch in model.branches.values())
    return getattr(model, "n_features_in_", None)


def fit_copy(model: Any, scenes: Scenes, seed: int) -> Any:
    """Fit a clone of `model` with offset seeds.

    scikit-learn's pipelines and searches are adapted so that no group is divided between cross-validation folds.

    Parameters
    ----------
    model : estimator
        The model.
    scenes : Scenes
        The training images.
    seed : int
        The offset that is added to every estimator's `seed`.

    Returns
    -------
    estimator
        The fitted clone.
    """
    estimator = clone(model)
    for part in walk_estimators(estimator):
        if hasattr(part, "seed"):
            part.seed += seed
    if hasattr(estimator, "cv"):
        if isinstance(estimator.cv, int | None):
            estimator.cv = StratifiedGroupKFold(estimator.cv or 5)
        return estimator.fit(scenes, scenes.labels, groups=scenes.groups)
    return (ScenePipeline(estimator.steps) if type(estimator) is Pipeline else estimator).fit(scenes, scenes.labels)


def format_caveats(scenes: Scenes, first_split: Split) -> str:
    """Join the caveats that are shown with a result.

    Parameters
    ----------
    scenes : Scenes
        The dataset.
    first_split : Split
        Its first split.

    Returns
    -------
    str
        The note of the dataset, followed by the caveats of the split.
    """
    return " ".join([scenes.about.note, *list_split_caveats(scenes, first_split)]).strip()
