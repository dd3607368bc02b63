"""Writing predictions and results as CSV files that spreadsheets open safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scene_lib.checked import escape_control_characters
from scene_lib.evaluation.comparison import Comparison
from scene_lib.photos.prediction import Prediction
from scene_lib.runtime.files import PREDICTION_COLUMNS, make_output_directory, require_replaceable, write_atomically

RESULT_COLUMNS = ("method", "dataset", "backbone", "mean_class_accuracy", "low", "high", "accuracy")
RESULT_DETAIL_COLUMNS = ("splits", "n_train", "n_test", "seconds", "note", "error")


def require_csv_path(path: Path, header: Sequence[str]) -> None:
    """Raise `InputError` if writing a CSV file would replace anything but an earlier one of the same type.

    Parameters
    ----------
    path : Path
        The destination.
    header : sequence of str
        The leading columns of that type of file.
    """

    def has_expected_header(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            columns = file.readline(2**20).rstrip("\n").split(",")
        extra_columns = columns[len(header) :]
        expected_extras = (list(RESULT_DETAIL_COLUMNS), _list_rank_columns(len(extra_columns) // 2))
        return columns[: len(header)] == list(header) and extra_columns in expected_extras

    require_replaceable(path, "a table that scene_lib wrote", has_expected_header)


def write_predictions(predictions: Sequence[Prediction], path: Path) -> None:
    """Write a row for each prediction, with its lower-ranked classes as "label_2", "probability_2" and so on.

    Parameters
    ----------
    predictions : sequence of Prediction
        At least one prediction.
    path : Path
        The destination.
    """
    require_csv_path(path, PREDICTION_COLUMNS)
    rows = (
        [prediction.path, prediction.label, prediction.probability, prediction.error, *sum(prediction.top[1:], ())]
        for prediction in predictions
    )
    rank_count = max(len(prediction.top) for prediction in predictions)
    _write_csv(path, [*PREDICTION_COLUMNS, *_list_rank_columns(rank_count - 1)], rows)


def write_results(table: Comparison, path: Path) -> None:
    """Write a row for each method, in descending order of accuracy, and then one for each that failed.

    Parameters
    ----------
    table : Comparison
        The results.
    path : Path
        The destination.
    """
    require_csv_path(path, RESULT_COLUMNS)
    rows = [
        result.summary() | {"method": result.title, "low": result.interval[0], "high": result.interval[1]}
        for result in sorted(table, key=lambda result: -result.mean_class_accuracy)
    ]
    rows += [{"method": title, "error": cause} for title, cause in table.failures.items()]
    header = [*RESULT_COLUMNS, *RESULT_DETAIL_COLUMNS]
    _write_csv(path, header, ([row.get(name) for name in header] for row in rows))


def _list_rank_columns(count: int) -> list[str]:
    return [f"{name}_{rank}" for rank in range(2, count + 2) for name in ("label", "probability")]


def format_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format a table as CSV.

    Parameters
    ----------
    header : sequence of str
        The column names.
    rows : iterable of sequences
        The cells. Short rows are padded, floats are rounded and formulas are escaped.

    Returns
    -------
    str
    """
    with io.StringIO() as text:
        csv.writer(text).writerows(
            [header, *([*map(_format_cell, row), *[""] * (len(header) - len(row))] for row in rows)]
        )
        return text.getvalue()


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    content = format_csv(header, rows)
    make_output_directory(path.parent)
    # Excel reads a file as UTF-8 only if it has a byte-order mark, which some other programs mishandle.
    write_atomically(path, content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _format_cell(value: Any) -> Any:
    """Round a float, or prefix an apostrophe to a formula, also after a semicolon, which may delimit cells."""
    if isinstance(value, str):
        return re.sub(r"""(^|;)(?=[\s"]*[-=+@])""", r"\1'", escape_control_characters(value))
    return round(value, 6) if isinstance(value, float) else value
