"""Commands for the recorded results.

A record is a result stored as a JSON file. It is stale if its method's parameters or versions have since changed. A
study is a recorded experiment that varies one factor.
"""

from typing import Annotated

import typer

import scene_lib as sl
from scene_lib.checked import format_columns
from scene_lib.cli.options import (
    Datasets,
    Device,
    Json,
    Methods,
    list_runnable_methods,
    parse_method_names,
    print_output,
    split_names,
)
from scene_lib.runtime.errors import InputError


def show_results(names: Methods = None, datasets: Datasets = None, as_json: Json = False) -> None:
    """Show the recorded full-protocol results."""
    table = sl.Comparison(_read_selected_records(names, datasets), recorded=True)
    print_output(as_json, table.summaries(), table)


def reproduce_results(
    sample: Annotated[int | None, typer.Option(min=1, help="Rerun this many rows, drawn at random.")] = None,
    within: Annotated[float | None, typer.Option(min=0, help="Maximum recorded seconds per row.")] = None,
    names: Methods = None,
    datasets: Datasets = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rerun recorded results. Exit 1 if one is out of tolerance, or if none could be compared."""
    from scene_lib.evaluation import reproduction

    records = [
        record for record in _read_selected_records(names, datasets) if within is None or record.seconds <= within
    ]
    reruns = reproduction.reproduce_sample(records, sample) if sample else reproduction.reproduce_all(records)
    rows = [rerun.to_dict() for rerun in reruns]
    cells = [[f"{cell:.1%}" if isinstance(cell, float) else cell or "" for cell in row.values()] for row in rows]
    print_output(
        as_json, rows, format_columns([[name.capitalize() for name in rows[0]], *cells]) if rows else "No records."
    )
    verdicts = [row["verdict"] for row in rows]
    failed_count, skipped_count = verdicts.count(reproduction.FAILED), verdicts.count(reproduction.NOT_COMPARED)
    typer.echo(
        f"{len(rows) - skipped_count} compared, {skipped_count} not compared; {failed_count} out of tolerance",
        err=as_json,
    )
    if failed_count or skipped_count == len(rows):
        raise typer.Exit(1)


def record_results(
    names: Methods = None,
    datasets: Datasets = None,
    studies: Annotated[str | None, typer.Option(help="Studies, separated by commas, or all.")] = None,
    device: Device = None,
) -> None:
    """Record the missing and stale results in the package, on the book's datasets by default. Use an idle machine."""
    from scene_lib.evaluation.records import RECORDS_DIRECTORY
    from scene_lib.evaluation.studies import DATASETS, STUDIES, record_studies

    dataset_names = None if datasets is None else _parse_benchmark_names(datasets)
    tables = []
    if studies is None or names is not None:
        for scenes in map(sl.load_dataset, dataset_names or DATASETS):
            tables.append(sl.compare(list_runnable_methods(names, scenes), scenes, out=RECORDS_DIRECTORY))
            typer.echo(tables[-1])
    if studies is not None:
        for table in record_studies(
            list(STUDIES) if studies == "all" else split_names(studies, "--studies"), dataset_names
        ):
            tables.append(table)
            typer.echo(table)
    if any(table.failures for table in tables):
        raise typer.Exit(1)


def _parse_benchmark_names(names: str | None) -> list[str]:
    from scene_lib.data.datasets import DOWNLOADS

    dataset_names = list(DOWNLOADS) if names is None else split_names(names, "--datasets")
    if unknown_names := [name for name in dataset_names if name not in DOWNLOADS]:
        raise InputError(f"--datasets: {unknown_names[0]!r} is not one of {', '.join(DOWNLOADS)}.")
    return dataset_names


def _read_selected_records(names: str | None, datasets: str | None) -> list["sl.Result"]:
    from scene_lib.evaluation import records

    return records.read_records(
        records.RECORDS_DIRECTORY,
        None if names is None else parse_method_names(names),
        None if datasets is None else _parse_benchmark_names(datasets),
    )
