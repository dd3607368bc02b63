"""Records: results as small JSON files. Those in `scene_lib/results` are the book's recorded runs.

A recipe is the function that builds a method's pipeline, and overrides are its non-default arguments. A group is a set
of images that are not independent, such as duplicates or the frames of one room. `unused` counts the images in neither
the training set nor the test set of the first split.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from scene_lib.evaluation.result import UNTESTED, Result
from scene_lib.methods.registry import create_method
from scene_lib.parts import describe_model
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import write_atomically
from scene_lib.storage.migrations import migrate_record

FORMAT = 2
RECORDS_DIRECTORY = Path(__file__).parents[1] / "results"
ARRAY_FIELDS = ("labels", "groups", "predictions")


def build_record_path(directory: Path, dataset: str, method: str, variant: dict[str, Any]) -> Path:
    """Return the path of a record.

    Parameters
    ----------
    directory : Path
        The root directory of the records.
    dataset, method : str
        Their names.
    variant : dict
        The JSON values that distinguish this run from the default one.

    Returns
    -------
    Path
        `DATASET/METHOD.json`, with a hash before the extension if `variant` is not empty.
    """
    hashes = [hashlib.sha256(json.dumps(variant, sort_keys=True).encode()).hexdigest()[:8]] * bool(variant)
    return directory / _sanitise_name(dataset) / ".".join([_sanitise_name(method), *hashes, "json"])


def _sanitise_name(name: str) -> str:
    return re.sub(r"[^\w+-]", "_", name)


def write_record(result: Result, path: Path) -> None:
    """Write a record, with one line per field and per split's predictions, so that changes show in a diff.

    Parameters
    ----------
    result : Result
        The result to store.
    path : Path
        The output file, which is replaced atomically.
    """
    width = len(np.base_repr(len(result.classes) - 1, 36))
    shared_groups = np.flatnonzero(np.bincount(result.groups) > 1)
    document = {
        "format": FORMAT,
        "metrics": _compute_metrics(result) | {"interval": np.round(result.interval, 6).tolist()},
        **{field.name: getattr(result, field.name) for field in fields(result) if field.name not in ARRAY_FIELDS},
        "groups": [np.flatnonzero(result.groups == group).tolist() for group in shared_groups],
        "labels": _encode_labels(result.labels, width),
    }
    if not result.unused:
        del document["unused"]
    predictions = [_encode_labels(row, width) for row in result.predictions]
    document["sha256"] = _compute_checksum(json.loads(json.dumps(document | {"predictions": predictions})))
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in document.items()]
    lines.append(' "predictions": ' + json.dumps(predictions, indent=2))
    write_atomically(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_record(path: Path) -> Result:
    """Read a record, migrating fields that an earlier release wrote.

    Parameters
    ----------
    path : Path
        A file written by `write_record`.

    Returns
    -------
    Result
        The stored result. A corrupt file, or an unknown or missing field, raises `InputError`.
    """
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise ValueError("its format needs a newer scene_lib")
        checksum = stored.pop("sha256", None)
        document = migrate_record(stored)
        has_checksum = document.pop("format") > 1 or checksum is not None
        metrics = document.pop("metrics")
        width = len(np.base_repr(len(document["classes"]) - 1, 36))
        labels = _decode_labels(document["labels"], width)
        groups = np.arange(len(labels))
        for members in document["groups"]:
            groups[members] = members[0]
        predictions = np.stack([_decode_labels(row, width) for row in document["predictions"]])
        groups = np.unique(groups, return_inverse=True)[1]
        document |= {"labels": labels, "groups": groups, "predictions": predictions}
        result = Result(**document)
        if any(abs(metrics[name] - value) > 2e-6 for name, value in _compute_metrics(result).items()):
            raise ValueError("its metrics do not follow from its predictions")
        if has_checksum and checksum != _compute_checksum(stored):
            raise ValueError("its checksum does not match, so it is corrupt or was edited")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} is not a valid record: {error}") from error
    return result


def read_records(
    directory: Path = RECORDS_DIRECTORY, methods: Iterable[str] | None = None, datasets: Iterable[str] | None = None
) -> list[Result]:
    """Read the records in a directory.

    Parameters
    ----------
    directory : Path
        The root directory of the records. The default contains the book's.
    methods, datasets : iterable of str, optional
        The names to select. The default is all.

    Returns
    -------
    list of Result
        The results, sorted by path.
    """
    return [
        read_record(path)
        for path in sorted(directory.glob("*/*.json"))
        if (methods is None or path.name.partition(".")[0] in methods)
        and (datasets is None or path.parent.name in map(_sanitise_name, datasets))
    ]


def is_stale(result: Result) -> bool:
    """Return whether a record no longer describes its method.

    Parameters
    ----------
    result : Result
        The recorded result.

    Returns
    -------
    bool
        True if the recipe, built with the record's overrides, has different parameters or estimator versions.
    """
    try:
        return describe_model(create_method(result.method, **result.overrides)) != result.parameters
    except InputError:
        return True


def _compute_checksum(document: dict[str, Any]) -> str:
    """Return the SHA-256 of the parsed JSON, so that whitespace and line endings do not affect it."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _compute_metrics(result: Result) -> dict[str, Any]:
    return {
        "mean_class_accuracy": round(result.mean_class_accuracy, 6),
        "accuracy": round(result.accuracy, 6),
    }


def _encode_labels(labels: np.ndarray, width: int) -> str:
    """Encode class indices in base 36, `width` characters each, with dots for an image that was not tested."""
    return "".join(
        "." * width if label == UNTESTED else np.base_repr(label, 36).zfill(width) for label in labels.tolist()
    )


def _decode_labels(text: str, width: int) -> np.ndarray:
    codes, indices = np.unique(np.frombuffer(text.encode("ascii"), f"S{width}"), return_inverse=True)
    return np.array([UNTESTED if code.startswith(b".") else int(code, 36) for code in codes.tolist()])[indices]
