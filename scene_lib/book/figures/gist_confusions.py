"""The published confusion matrices of the course slides that the GIST chapter reproduces.

A record is a result stored as a JSON file. `Checked` is Markdown text with the measurements that it contains.
"""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from scene_lib.book.figures.class_metrics import compute_class_accuracy
from scene_lib.checked import Checked, format_table
from scene_lib.data import caltech
from scene_lib.data.benchmarks import BENCHMARKS
from scene_lib.evaluation.result import Result


def load_published_confusion(method: str, dataset: str) -> tuple[list[str], np.ndarray]:
    """Load a confusion matrix of the slides.

    Parameters
    ----------
    method : str
        The method's name.
    dataset : str
        The dataset's name.

    Returns
    -------
    classes : list of str
        The sorted classes; empty if the slides have no such matrix.
    confusion : ndarray of shape (classes, classes)
        Row-normalised fractions, as in `Result.confusion`.
    """
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = {
            row["true"]: row for row in csv.DictReader(file) if (row["method"], row["dataset"]) == (method, dataset)
        }
    classes = sorted(rows)
    percentages = [float(rows[true_label][predicted_label]) for true_label in classes for predicted_label in classes]
    return classes, np.reshape(percentages, (len(classes), len(classes))) / 100


def format_added_classes_table(records: Iterable[Result]) -> Checked:
    """Format the accuracy on the eight scene classes and on each added class, with the slides' value in brackets.

    Parameters
    ----------
    records : Iterable[Result]
        One result per row.

    Returns
    -------
    Checked
        A Markdown table.
    """
    groups = {"Eight scenes": list(BENCHMARKS["ot8"].counts)} | {name.capitalize(): [name] for name in caltech.COUNTS}

    def format_cell(record: Result, labels: list[str]) -> str:
        if not set(labels) <= set(record.classes):
            return ""
        classes, confusion = load_published_confusion(record.method, record.dataset)
        published = f" ({confusion.diagonal()[np.isin(classes, labels)].mean():.1%})" if classes else ""
        return f"{compute_class_accuracy(record, labels)}{published}"

    rows = [
        [
            f"`{record.dataset}`",
            str(BENCHMARKS[record.dataset].train),
            *(format_cell(record, labels) for labels in groups.values()),
        ]
        for record in records
    ]
    return format_table(["Dataset", "Training images a class", *groups], rows)
