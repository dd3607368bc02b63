"""Writing output files atomically, without replacing a user's files, and recognising them afterwards.

A heat map is a PNG image that the library writes to show which regions support a prediction.
"""

import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path

from scene_lib.runtime.errors import InputError

# Marks a directory that the library created for its outputs. It is not a class until it contains an input image.
OUTPUT_MARK = ".scene-lib-output"
HEAT_MAP_NAME = re.compile(r".*\.[0-9a-f]{8}\.png")
HEAT_MAP_SOFTWARE = "scene_lib"
PREDICTION_COLUMNS = ("path", "label", "probability", "error")


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees either its previous content or all of the new.

    Parameters
    ----------
    path : Path
        The destination. Missing parent directories are created.
    content : bytes
        The new content.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def require_replaceable(path: Path, kind: str, is_library_output: Callable[[Path], bool]) -> None:
    """Raise `InputError` unless a path is writable, and is absent, an empty file or an earlier output.

    Parameters
    ----------
    path : Path
        The destination.
    kind : str
        The type of output, for the error message: "a saved model".
    is_library_output : callable
        Returns whether an existing file is an output of that type.
    """
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_library_output(path))):
        raise InputError(f"{path} exists and is not {kind}, so it was not replaced.")
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot write {path}: {ancestor} is not a writable directory.")


def make_output_directory(directory: Path) -> None:
    """Create a directory and its missing parents, each with an `OUTPUT_MARK`.

    Parameters
    ----------
    directory : Path
        The output directory. If it exists, it is left unmarked.
    """
    if not directory.exists():
        make_output_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        (directory / OUTPUT_MARK).touch()


def is_heat_map(path: Path) -> bool:
    """Return whether a file is a heat map that this library wrote.

    Parameters
    ----------
    path : Path
        Any path.

    Returns
    -------
    bool
        True for a readable PNG file whose Software field is `HEAT_MAP_SOFTWARE`.
    """
    try:
        with path.open("rb") as file:
            return f"tEXtSoftware\0{HEAT_MAP_SOFTWARE}".encode() in file.read(200)
    except OSError:
        return False
