"""The indoor-outdoor table of Ciubotariu et al. (2021): its published values and their reproduction.

A recipe is the function that builds a method's pipeline; its `cells` is the number of grid cells per image. A record is
a result stored as a JSON file. `Checked` is Markdown text with the measurements that it contains.
"""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from scene_lib.checked import Checked, Fragment, Measured, escape_markdown, format_table, say
from scene_lib.data.scenes import Scenes
from scene_lib.evaluation.binary import (
    BinaryResult,
    compute_neighbour_precision,
    compute_tsne_embedding,
    estimate_binary_metrics,
    evaluate_binary,
)
from scene_lib.evaluation.intervals import Estimate
from scene_lib.evaluation.result import Result
from scene_lib.methods.registry import create_method

METRIC_TITLES = {"auc": "AUC"}
MAX_EMBEDDED_SCENES = 1000


class PublishedRow(NamedTuple):
    """One row of the published table.

    Attributes
    ----------
    method : str
        The method's name.
    overrides : dict[str, object]
        The keyword arguments of its recipe.
    published : dict[str, float]
        The published metrics as fractions, keyed by name.
    """

    method: str
    overrides: dict[str, Any]
    published: dict[str, float]

    def create_model(self) -> Any:
        """Create the row's unfitted pipeline."""
        return create_method(self.method, **self.overrides)


def load_published_rows() -> list[PublishedRow]:
    """Load the published table.

    Returns
    -------
    list[PublishedRow]
        The rows in the slides' order.
    """
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = [(row.pop("method"), row.pop("cells"), row) for row in csv.DictReader(file)]
    return [
        PublishedRow(
            name, {"cells": int(cells)} if cells else {}, {key: float(value) for key, value in row.items() if value}
        )
        for name, cells, row in rows
    ]


def format_published_table() -> Checked:
    """Format the published metrics, with the mean of specificity and sensitivity beside the AUC.

    Returns
    -------
    Checked
        A Markdown table.
    """

    def format_row(row: PublishedRow) -> list[str]:
        published = row.published
        recalls = published["specificity"], published["sensitivity"]
        values = published["accuracy"], *recalls, sum(recalls) / 2, published["auc"]
        return [row.method, str(row.overrides.get("cells", "")), *(f"{value:.1%}" for value in values)]

    return format_table(
        ["Method", "Cells", "Accuracy", "Specificity", "Sensitivity", "Their mean", "AUC"],
        map(format_row, load_published_rows()),
    )


def format_metrics_table(results: Iterable[Result | BinaryResult]) -> Checked:
    """Format each result's binary metrics with their 95% intervals.

    Parameters
    ----------
    results : Iterable[Result | BinaryResult]
        One result per row. A plain `Result` is a record, which has no decision scores and therefore no AUC.

    Returns
    -------
    Checked
        A Markdown table, followed by the protocol.
    """

    def format_cell(result: Result, name: str, estimate: Estimate, is_recomputed: bool) -> Fragment:
        # `result.tolerance` applies to the mean of both classes; a single class's rate has fewer test images.
        value, low, high = (
            Measured(f"{result.title} {name} {field}", field_value, 2 * result.tolerance, result.fingerprint)
            for field, field_value in zip(("value", "low", "high"), estimate, strict=False)
        )
        text = say(value, " (", low, "–", high, ")")
        return text if is_recomputed else str(text)

    rows: list[list[Fragment]] = []
    for item in results:
        result, metrics = item if isinstance(item, BinaryResult) else (item, estimate_binary_metrics(item))
        rows.append(
            [
                escape_markdown(result.title),
                *(format_cell(result, *pair, item is not result) for pair in metrics.items()),
            ]
        )
    header = ["Method", *(METRIC_TITLES.get(name, name.capitalize()) for name in metrics)]
    return say(format_table(header, rows), "\n", escape_markdown(result.protocol))


def embed_scenes(model: Any, scenes: Scenes) -> tuple[Any, Scenes, float]:
    """Compute a t-SNE embedding of a method's features.

    Parameters
    ----------
    model : Pipeline
        The method. All steps but its classifier are fitted and applied.
    scenes : Scenes
        The scenes, which are subsampled uniformly to at most `MAX_EMBEDDED_SCENES`.

    Returns
    -------
    points : ndarray of shape (len(subset), 3)
        The embedding.
    subset : Scenes
        The embedded scenes.
    precision : float
        The nearest-neighbour precision of `points`.
    """
    subset = scenes[:: -(-len(scenes) // MAX_EMBEDDED_SCENES)]
    points = compute_tsne_embedding(model[:-1].fit_transform(subset))
    return points, subset, compute_neighbour_precision(points, subset.labels, subset.groups)


def reproduce_row(row: PublishedRow, scenes: Scenes, split_count: int) -> dict[str, Any]:
    """Evaluate the method of one published row.

    Parameters
    ----------
    row : PublishedRow
        The row to reproduce.
    scenes : Scenes
        A two-class dataset.
    split_count : int
        The number of train-test splits.

    Returns
    -------
    dict
        `method`, `dataset`, each metric as `[value, low, high]`, the `published` metrics, and the embedding's
        `precision`, which is None unless the row publishes one.
    """
    result, metrics = evaluate_binary(row.create_model(), scenes, split_count)
    return {
        "method": result.title,
        "dataset": result.dataset_title,
        **{name: list(estimate[:3]) for name, estimate in metrics.items()},
        "precision": embed_scenes(row.create_model(), scenes)[2] if "precision" in row.published else None,
        "published": row.published,
    }


def format_terminal_rows(rows: list[dict[str, Any]]) -> list[list[str]]:
    """Format reproduced rows for a terminal, each above its published values.

    Parameters
    ----------
    rows : list[dict[str, object]]
        The evaluated rows, as dictionaries of metrics.

    Returns
    -------
    list[list[str]]
        The cells of the header, and of two lines per row.
    """
    metric_names = ["accuracy", "auc", "balanced", "specificity", "sensitivity"]
    lines = [["Method", *(METRIC_TITLES.get(name, name.capitalize()) for name in metric_names), "Precision"]]
    for row in rows:
        measured = ["{:.1%} ({:.1%}–{:.1%})".format(*row[name]) for name in metric_names]
        values = [row["precision"], *(row["published"].get(name) for name in (*metric_names, "precision"))]
        precision, *published = ("" if value is None else f"{value:.1%}" for value in values)
        lines += [[row["method"], *measured, precision], ["  published, on DIODE", *published]]
    return lines
