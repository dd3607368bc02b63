"""`compare`: several methods on the same splits, resuming from the records of an earlier run.

A record is a result stored as a JSON file. A recipe is the function that builds a method's pipeline, and overrides are
its non-default arguments. A method's control is the baseline that it is compared with: a linear probe on the same
backbone. A group is a set of images that are not independent, such as duplicates or the frames of one room.
"""

import os
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scene_lib.compose import check_depth
from scene_lib.data.datasets import DOWNLOADS
from scene_lib.data.images import DECODER_VERSION
from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import Split, split_scenes
from scene_lib.evaluation.comparison import Comparison
from scene_lib.evaluation.records import RECORDS_DIRECTORY, build_record_path, read_record, write_record
from scene_lib.evaluation.result import UNTESTED, Result
from scene_lib.evaluation.runs import (
    DEFAULT_SPLIT_COUNT,
    Dataset,
    as_dataset,
    as_model,
    evaluate,
    format_caveats,
    identify_recipe,
    list_backbones,
    list_split_seeds,
    resolve_model_weights,
)
from scene_lib.methods.registry import JOINED_CONTROLS, create_method, is_method, method_card
from scene_lib.parts import describe_model
from scene_lib.runtime import devices, settings
from scene_lib.runtime.errors import InputError, SkippedWarning
from scene_lib.runtime.files import make_output_directory
from scene_lib.runtime.progress import show_progress


def compare(
    methods: Iterable[Any],
    scenes: Dataset,
    splits: int = DEFAULT_SPLIT_COUNT,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
) -> Comparison:
    """Evaluate several methods on the same splits.

    A method that fails emits a `SkippedWarning` and is listed in `failures`, and the others still run. If all fail, the
    last exception is raised.

    Parameters
    ----------
    methods : iterable of str or estimators
        Method names or pipelines.
    scenes : Scenes, str or path
        The labelled images, or a dataset name or path for `load_dataset`.
    splits : int
        The number of splits.
    seed : int
        The seed of the first split, as in `evaluate`.
    out : path, optional
        The directory to which each result is written as it finishes. An existing record with the same data, splits,
        parameters, weights and precision is reused.
    scheduler : str, path, Dask cluster or distributed.Client, optional
        The Dask scheduler whose workers run the methods. Default: the current process.

    Returns
    -------
    Comparison
        The results, in the order of `methods`.

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> table = sl.compare(["tiny-image", sl.create_method("gist", size=32)], scenes, splits=1)
    >>> [result.title for result in table]
    ['tiny-image', 'gist (size=32)']
    """
    models = [as_model(method) for method in ([methods] if isinstance(methods, str) else methods)]
    seeds, scenes = list_split_seeds(splits, seed), as_dataset(scenes)
    # Validate every model before evaluating the first.
    for model in models:
        check_depth(model, scenes)
    partitions = [split_scenes(scenes, split_seed) for split_seed in seeds]
    paths = [None if out is None else _prepare_record_path(Path(out), model, scenes, seeds) for model in models]
    stored_results = [read_record(path) if path and path.exists() else None for path in paths]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def report_failure(index: int, error: BaseException) -> None:
        errors[index] = error
        if len(errors) < len(models):
            warnings.warn(
                f"{_format_title(models[index])} failed. {_format_error(error)}", SkippedWarning, stacklevel=1
            )

    for index, (model, result) in enumerate(zip(models, stored_results, strict=True)):
        if isinstance(weights := _try_call(resolve_model_weights, model), Exception):
            report_failure(index, weights)
        elif (
            result
            and _is_same_experiment(result, model, weights, scenes, seeds, partitions)
            # The book's records come from several machines, and `reproduce` checks them against this one.
            and (
                Path(out or "").is_relative_to(RECORDS_DIRECTORY) or _is_same_environment(result, scheduler is not None)
            )
        ):
            results[index] = replace(result, note=format_caveats(scenes, partitions[0]))
    pending_indices = [index for index in range(len(models)) if index not in results and index not in errors]
    with closing(
        _evaluate_models([models[index] for index in pending_indices], scenes, splits, seed, scheduler)
    ) as evaluations:
        for position, evaluation in show_progress(
            evaluations, label="Methods", total=len(pending_indices), unit="method"
        ):
            if isinstance(evaluation, BaseException):
                report_failure(pending_indices[position], evaluation)
                continue
            results[pending_indices[position]] = evaluation
            if path := paths[pending_indices[position]]:
                write_record(evaluation, path)
    if errors and not results:
        raise [*errors.values()][-1]
    failures = {_format_title(models[index]): _format_error(errors[index]) for index in sorted(errors)}
    return Comparison((results[index] for index in sorted(results)), failures=failures)


def _evaluate_models(
    models: list[Any], scenes: Scenes, splits: int, seed: int, scheduler: Any
) -> Generator[tuple[int, Any], None, None]:
    """Yield each model's index with its result or exception, in order of completion."""
    if scheduler is None:
        yield from enumerate(_try_call(evaluate, model, scenes, splits, seed) for model in models)
    elif models:
        from scene_lib.evaluation.cluster import connect_cluster

        with connect_cluster(scheduler) as cluster:
            cluster.extract_features(models, scenes)
            yield from cluster.run_tasks(evaluate, [(model, scenes, splits, seed) for model in models])


def _try_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the value of `function(*arguments)`, or the exception that it raises."""
    try:
        return function(*arguments)
    except Exception as error:
        # The frames would keep the failed method's tensors alive while the next one runs.
        traceback.clear_frames(error.__traceback__)
        return error


def _format_title(model: Any) -> str:
    recipe = identify_recipe(model)
    overrides_text = ", ".join(f"{key}={value}" for key, value in describe_model(recipe["overrides"]).items())
    return recipe["method"] + f" ({overrides_text})" * bool(overrides_text)


def _format_error(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def create_concatenated_controls(names: Iterable[str]) -> list[Any]:
    """Create the additional controls of methods that use several networks.

    Parameters
    ----------
    names : iterable of str
        Method names.

    Returns
    -------
    list of estimators
        One linear probe for each set of backbones that differs from that of the method's default control.
    """
    controls = {
        (JOINED_CONTROLS[control], "+".join(sorted(backbone_names)))
        for name in names
        if (control := method_card(name).control) in JOINED_CONTROLS
        and (backbone_names := list_backbones(create_method(name))) != list_backbones(create_method(control))
    }
    return [create_method(name, backbone=backbone) for name, backbone in sorted(controls)]


def _prepare_record_path(output_directory: Path, model: Any, scenes: Scenes, seeds: list[int]) -> Path:
    """Create the directory of a record, and return the record's path.

    Each variant has a distinct path, so only an outdated record is ever replaced.
    """
    recipe, about = identify_recipe(model), scenes.about
    variant = {
        "recipe": describe_model(recipe["overrides"] if is_method(recipe["method"]) else model),
        "data": (about.name not in DOWNLOADS or about.budget != "full") and scenes.fingerprint,
        "seeds": seeds != list_split_seeds(DEFAULT_SPLIT_COUNT, 0) and seeds,
    }
    path = build_record_path(
        output_directory, about.name, recipe["method"], {key: value for key, value in variant.items() if value}
    )
    try:
        # The package's record directory is never inside a dataset, so it needs no `OUTPUT_MARK`.
        for directory in () if output_directory.is_relative_to(RECORDS_DIRECTORY) else (output_directory, path.parent):
            make_output_directory(directory)
    except OSError as error:
        raise InputError(f"Cannot write records in {output_directory}: {error.strerror}.") from error
    return path


def _is_same_experiment(
    result: Result, model: Any, weights: list[str], scenes: Scenes, seeds: list[int], partitions: list[Split]
) -> bool:
    """Return whether `result` is that of `model` on `scenes`. Groups determine splits and validation folds."""
    recorded = result.parameters, result.weights, result.fingerprint, result.seeds
    return (
        recorded == (describe_model(model), weights, scenes.fingerprint, seeds)
        and np.array_equal(result.groups, scenes.groups)
        and all(
            np.array_equal(np.flatnonzero(predictions != UNTESTED), partition.test)
            for predictions, partition in zip(result.predictions, partitions, strict=True)
        )
    )


def _is_same_environment(result: Result, is_distributed: bool) -> bool:
    """Return whether `result` was computed with the current image decoder and precision."""
    # Unless a precision is configured, each Dask worker uses the default of its own hardware.
    ignores_precision = not result.weights or (is_distributed and not settings.get_setting("SCENE_LIB_PRECISION"))
    return result.versions.get("decoder") == str(DECODER_VERSION) and (
        ignores_precision or result.precision == devices.get_precision()
    )
