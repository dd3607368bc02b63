"""`write_report`: a comparison as one self-contained HTML page, and a CSV."""

import base64
import io
import os
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from scene_lib.checked import escape_control_characters
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.data.screening import find_near_duplicates
from scene_lib.evaluation.comparison import Comparison
from scene_lib.evaluation.result import UNTESTED, Result
from scene_lib.methods.registry import create_method, is_method, method_card
from scene_lib.photos import audit
from scene_lib.photos.advice import recommend_method
from scene_lib.report import sheets
from scene_lib.report.charts import plot_accuracy_against_cost
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import make_output_directory, require_replaceable, write_atomically

PAGE_NAME, CSV_NAME = "report.html", "results.csv"
GENERATOR_TAG = b'<meta name="generator" content="scene_lib">'
# The limits on the entries shown in a section, and on the classes of a full confusion matrix.
MAX_ENTRIES, MAX_MATRIX_CLASSES = 24, 30
THUMBNAIL_SIZE = 192


def validate_report_directory(directory: Path) -> None:
    """Raise `InputError` if `write_report` would replace a file that it did not write.

    Parameters
    ----------
    directory : Path
        The report's output directory. It need not exist.
    """

    def is_report(path: Path) -> bool:
        with path.open("rb") as file:
            return GENERATOR_TAG in file.read(500)

    require_replaceable(directory / PAGE_NAME, "a report", is_report)
    sheets.require_csv_path(directory / CSV_NAME, sheets.RESULT_COLUMNS)


def write_report(table: Comparison, scenes: Scenes, folder: str | os.PathLike[str], source: str = "FOLDER") -> Path:
    """Write `report.html` and `results.csv`. To look for wrong labels, the best method is fitted three more times.

    Parameters
    ----------
    table : Comparison
    scenes : Scenes
        The scenes on which `table` was measured.
    folder : str or path
        The output directory.
    source : str
        The dataset argument of the training command that the page shows.

    Returns
    -------
    Path
        The path of `report.html`.
    """
    directory = Path(folder)
    if {result.fingerprint for result in table} != {scenes.fingerprint}:
        raise InputError("table must contain at least one result, and all must have been measured on scenes.")
    validate_report_directory(directory)
    make_output_directory(directory)
    sheets.write_results(table, directory / CSV_NAME)
    recommendation = recommend_method(table)
    ranked = sorted(table, key=lambda result: (result is not recommendation.best, -result.mean_class_accuracy))
    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"thumbnail": cache(_encode_thumbnail), "percent": "{:.1%}".format, "points": _format_points}
    environment.globals |= {"list_confusions": _list_confusions, "get_summary": _get_summary}
    environment.globals |= {"max_entries": MAX_ENTRIES, "max_matrix_classes": MAX_MATRIX_CLASSES}
    environment.finalize = lambda value: escape_control_characters(value) if type(value) is str else value
    page = environment.get_template("report.html").render(
        scenes=scenes,
        ranked=ranked,
        recommendation=recommendation,
        command=_format_train_command(recommendation.choice, source),
        failures=table.failures,
        chart=_encode_data_uri(plot_accuracy_against_cost(ranked)._repr_mimebundle_()["image/png"], "png"),
        errors=audit.worst_errors(recommendation.best, table, scenes),
        **_check_duplicates(recommendation.best, scenes),
        **_check_labels(ranked, scenes),
    )
    write_atomically(directory / PAGE_NAME, page.encode())
    return directory / PAGE_NAME


def _check_duplicates(result: Result, scenes: Scenes) -> dict[str, Any]:
    """List the duplicates, and count the sets that a split of `result` divided between test and other images."""
    is_tested = result.predictions != UNTESTED
    divided_count = sum(
        bool((is_tested[:, indices] != is_tested[:, indices[:1]]).any()) for indices in find_near_duplicates(scenes)
    )
    return {"duplicates": audit.duplicates(scenes), "divided_count": divided_count}


def _check_labels(ranked: Sequence[Result], scenes: Scenes) -> dict[str, Any]:
    """Check the labels with the best registered method. A failure is shown on the page, in that section only."""
    try:
        reference_result = next((result for result in ranked if is_method(result.method)), ranked[0])
        wrong_labels = audit.likely_wrong_labels(
            create_method(reference_result.method, **reference_result.overrides), scenes
        )
    except Exception as error:
        return {"check_method": "", "wrong_labels": [], "check_error": str(error) or type(error).__name__}
    return {"check_method": reference_result.title, "wrong_labels": wrong_labels, "check_error": ""}


def _format_train_command(choice: Result, source: str) -> str:
    """Return the command that trains the method, or "" if the command line cannot express its parameters."""
    if not is_method(choice.method) or choice.overrides.keys() - {"backbone"}:
        return ""
    backbone = ["--backbone", choice.overrides["backbone"]] if choice.overrides else []
    return f"scene-lib train {shlex.join([source, '--method', choice.method, *backbone])} --out model.safetensors"


def _get_summary(result: Result) -> str:
    return method_card(result.method).summary.partition("\n")[0] if is_method(result.method) else ""


def _list_confusions(result: Result) -> list[tuple[str, str, float]]:
    """List the most frequent errors: the true class, the predicted class, and the fraction of the true class."""
    rates = result.confusion * (1 - np.eye(len(result.classes)))
    cells = zip(*np.unravel_index(np.argsort(-rates, None, "stable")[:MAX_ENTRIES], rates.shape), strict=True)
    return [
        (result.classes[row], result.classes[column], rates[row, column]) for row, column in cells if rates[row, column]
    ]


def _format_points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}".replace("-", "−")


def _encode_thumbnail(scene: Scene) -> str:
    image = scene.image(THUMBNAIL_SIZE)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    # Pillow would copy a comment from the original file.
    image.info.clear()
    with io.BytesIO() as stream:
        image.save(stream, "JPEG", quality=80)
        return _encode_data_uri(stream.getvalue(), "jpeg")


def _encode_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
