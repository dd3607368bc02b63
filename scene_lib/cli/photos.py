"""The commands for a user's images: `compare`, `train` and `predict`.

The budget is "full", the whole dataset, or "quick", a subset of each class.
"""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import scene_lib as sl
from scene_lib.checked import escape_control_characters, format_columns
from scene_lib.cli.options import (
    Backbone,
    Budget,
    BudgetOption,
    Dataset,
    Device,
    Json,
    Splits,
    list_runnable_methods,
    parse_method_names,
    print_output,
    split_names,
    suspend_garbage_collection,
)
from scene_lib.photos import DEFAULT_METHOD
from scene_lib.runtime.errors import InputError, SkippedWarning
from scene_lib.runtime.files import PREDICTION_COLUMNS

Scheduler = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address or file. Its workers run the computation.")
]


def compare(
    dataset: Dataset,
    names: Annotated[
        str | None, typer.Option("--methods", help="Names, separated by commas, or all. Default: eight varied ones.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The directory for the report. A rerun resumes from it.")] = Path(
        "scene-lib-report"
    ),
    splits: Splits = 3,
    budget: BudgetOption = Budget.full,
    scheduler: Scheduler = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Evaluate several methods on the same splits, and write a report. Exit 1 if some of them failed."""
    from scene_lib.photos.advice import recommend_method
    from scene_lib.report.page import validate_report_directory

    methods: list[Any] = [] if names in (None, "all") else parse_method_names(names)
    validate_report_directory(out)
    scenes = sl.load_dataset(dataset, budget.value, for_training=True)
    methods = methods or (list_runnable_methods(None, scenes) if names else sl.default_methods(scenes))
    table = sl.compare(methods, scenes, splits, out=out, scheduler=scheduler)
    print_output(as_json, table.summaries(), table)
    report_path = sl.write_report(table, scenes, out, dataset)
    typer.echo(
        escape_control_characters(f"Recommended: {recommend_method(table).choice.title}. The report is {report_path}"),
        err=as_json,
    )
    if table.failures:
        raise typer.Exit(1)


def train(
    dataset: Dataset,
    out: Annotated[Path, typer.Option(help="The model's file. Only an earlier model is replaced.")],
    method: Annotated[str, typer.Option(help="A name from `scene-lib methods`.")] = DEFAULT_METHOD,
    backbone: Backbone = None,
    budget: BudgetOption = Budget.full,
    scheduler: Scheduler = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Fit a method on all the images, or on the training set of their split, and save it."""
    from scene_lib.photos.training import select_training_scenes
    from scene_lib.storage.models import validate_model_path

    model = sl.create_method(method, **({} if backbone is None else {"backbone": backbone}))
    validate_model_path(out)
    scenes = select_training_scenes(sl.load_dataset(dataset, budget.value, for_training=True))
    sl.save_model(sl.train(scenes, model, scheduler), out)
    skipped = [entry._asdict() for entry in scenes.about.skipped]
    summary = {"method": method, "classes": scenes.classes, "n_train": len(scenes), "skipped": skipped}
    counts = f"{len(scenes):,} images in {len(scenes.classes)} classes" + f", {len(skipped)} skipped" * bool(skipped)
    print_output(as_json, summary, escape_control_characters(f"Trained {method} on {counts}. The model is {out}"))
    if scenes.about.note:
        typer.echo(escape_control_characters(f"Note: {scenes.about.note}"), err=True)


def predict(
    paths: Annotated[
        list[str], typer.Argument(help="Images, directories or zip archives of images, or tables of paths.")
    ],
    model: Annotated[Path | None, typer.Option(help="A file from `scene-lib train`.")] = None,
    labels: Annotated[
        str | None, typer.Option(help="Without a model: names, separated by commas. Default: common scenes.")
    ] = None,
    backbone: Annotated[str | None, typer.Option(help="Without a model: another SigLIP.")] = None,
    top: Annotated[int, typer.Option("--top", "--top-k", min=1, help="The number of classes to print per image.")] = 1,
    depth: Annotated[Path | None, typer.Option(help="A depth map, or a directory of maps named as the images.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the predictions to this file too.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Save a heat map for each image.")] = False,
    out: Annotated[Path, typer.Option(help="The directory for heat maps.")] = Path("scene-lib-heat-maps"),
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Classify each image, with a trained model or zero-shot from class names."""
    with suspend_garbage_collection():
        from scene_lib.photos.inputs import gather_scenes
        from scene_lib.photos.prediction import choose_model
        from scene_lib.report import sheets

    if csv:
        sheets.require_csv_path(csv, PREDICTION_COLUMNS)
    if explain and out.exists() and not out.is_dir():
        raise InputError(f"--out: {out} is not a directory.")
    scenes = gather_scenes(paths, depth)
    fitted_model = choose_model(model, None if labels is None else split_names(labels, "--labels"), backbone)
    predictions = sl.predict(scenes, fitted_model, top=top)
    if csv:
        sheets.write_predictions(predictions, csv)
    heat_maps = _write_heat_maps(fitted_model, predictions, out) if explain else {}
    rows = [prediction.summary() | heat_maps.get(index, {}) for index, prediction in enumerate(predictions)]
    lines = [
        (prediction.path, prediction.error or _format_ranking(prediction.top), row.get("heat_map", ""))
        for prediction, row in zip(predictions, rows, strict=True)
    ]
    print_output(as_json, rows, format_columns(lines))
    if (error_count := sum(bool(prediction.error) for prediction in predictions)) == len(predictions):
        raise InputError(f"No image could be read. {predictions[0].error}")
    if error_count:
        warnings.warn(f"{error_count:,} of {len(predictions):,} files could not be read.", SkippedWarning, stacklevel=1)


def _format_ranking(ranking: tuple[tuple[Any, float], ...]) -> str:
    return ", ".join(f"{label} {probability:.1%}" for label, probability in ranking)


def _write_heat_maps(model: Any, predictions: list[Any], output_directory: Path) -> dict[int, dict[str, str]]:
    """Write heat maps, and return their paths by prediction index. A failure only warns, and ends the writing."""
    from scene_lib.report.overlays import write_heat_map
    from scene_lib.runtime.progress import show_progress

    heat_maps = {}
    try:
        for index, prediction in enumerate(show_progress(predictions, label="Heat maps", unit="image")):
            if not prediction.error:
                path = write_heat_map(model, prediction.scene, prediction.label, output_directory)
                heat_maps[index] = {"heat_map": str(path)}
    except InputError as error:
        warnings.warn(f"--explain stopped after {len(heat_maps)} heat maps. {error}", SkippedWarning, stacklevel=1)
    return heat_maps
