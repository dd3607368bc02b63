"""Scenes from a label table, with the `camera.json` that describes their depth maps.

A label table is a CSV or JSON Lines file with one row per image. A scene is one image with its label and other
metadata. A group is a set of images that are not independent, such as near-duplicates or frames of one location. A
`Listing` contains the scenes found, the skipped files and notes for the user.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

from scene_lib.data import columns
from scene_lib.data.camera import read_camera
from scene_lib.data.folders import list_image_files
from scene_lib.data.listing import Listing
from scene_lib.data.scene import FileScene
from scene_lib.data.scenes import SkippedFile
from scene_lib.data.split_names import find_split_in_path, identify_split
from scene_lib.data.tables import Table, parse_table
from scene_lib.runtime.errors import InputError


def read_labels(path: Path) -> list[FileScene]:
    """Read one label table.

    Parameters
    ----------
    path : Path
        A table with image and label columns, and optionally depth, split and group columns.

    Returns
    -------
    list of FileScene
        Sorted by name, which is the path from the table's directory.
    """
    return read_labelled_table(parse_table(path), path.parent).resolve_validation_split().scenes


def read_labelled_table(table: Table, root: Path) -> Listing:
    """List the scenes of a table for training or evaluation.

    Parameters
    ----------
    table : Table
        The parsed table. Every row must have a label, except that a one-hot row without a class is skipped.
    root : Path
        The dataset's directory, which contains the table. Scene names are relative to it.

    Returns
    -------
    Listing
        The scenes, sorted by name, so that sorting the table in a spreadsheet does not change the splits.
    """
    labels = columns.read_label_column(table)
    if not columns.find_one_hot_columns(table):
        if columns.select_column(table, "label") is None:
            raise InputError(
                f"{table.path} needs the columns 'image' and 'label', but has {', '.join(map(repr, table.header))}. "
                "Name the class column 'label'."
            )
        columns.require_cells(table, labels, "label")
    columns.validate_categories(table, labels, "label")
    columns.validate_categories(table, columns.read_column(table, "group"), "group")
    splits, notes = columns.read_split_column(table)
    scenes = create_scenes(table, root, labels, splits)
    skipped = [
        SkippedFile(scene.name, f"{scene.path} has no class in {table.path}") for scene in scenes if not scene.label
    ]
    return Listing([scene for scene in scenes if scene.label], skipped, notes)


def create_scenes(table: Table, root: Path, labels: Sequence[str], splits: Sequence[str]) -> list[FileScene]:
    """Create a scene for each row of a table.

    Parameters
    ----------
    table : Table
        The parsed table.
    root : Path
        The dataset's directory. The nearest `camera.json` between the table and `root` applies.
    labels, splits : sequence of str
        One value for each row, which may be empty.

    Returns
    -------
    list of FileScene
        Sorted by name.
    """
    if not table.rows:
        raise InputError(f"{table.path} lists no images.")
    groups, depth_cells = columns.read_column(table, "group"), columns.read_column(table, "depth")
    if any(depth_cells):
        columns.require_cells(table, depth_cells, "depth")
    camera_paths = [parent / "camera.json" for parent in table.path.parents if parent.is_relative_to(root)]
    intrinsics, depth_units_per_metre = read_camera(next(filter(Path.exists, camera_paths), camera_paths[0]))
    name_prefix = "".join(f"{part}/" for part in table.path.parent.relative_to(root).parts)
    first_rows: dict[Path, int] = {}
    scenes = []
    for row_index, (name, path) in enumerate(_locate_images(table, labels, splits)):
        if (first_row := first_rows.setdefault(path, row_index)) != row_index:
            raise InputError(
                f"{table.format_location(row_index)}: {name} is already on line {table.line_numbers[first_row]}."
            )
        scenes.append(
            FileScene(
                name=name_prefix + name,
                path=path,
                label=labels[row_index],
                group=groups[row_index],
                split=splits[row_index],
                depth_path=_require_file(table, row_index, depth_cells[row_index]) if depth_cells[row_index] else None,
                depth_units_per_metre=depth_units_per_metre,
                intrinsics=intrinsics,
            )
        )
    return sorted(scenes, key=lambda scene: scene.name)


def read_image_names(table: Table) -> list[str]:
    """Read the image column.

    Parameters
    ----------
    table : Table
        The parsed table.

    Returns
    -------
    list of str
        One cell per row, with backslashes replaced by forward slashes.
    """
    return [cell.replace("\\", "/") for cell in columns.read_column(table, "image")]


def _locate_images(table: Table, labels: Sequence[str], splits: Sequence[str]) -> list[tuple[str, Path]]:
    """Return each row's name and path. Cells are either all paths from the table's directory, or all searched for."""
    names = read_image_names(table)
    columns.require_cells(table, names, "image")
    directory = table.path.parent
    if any(_find_file(directory, name) for name in names):
        return [(name, _require_file(table, row_index, name)) for row_index, name in enumerate(names)]
    paths_by_suffix = _index_images(table)
    locations = []
    for row_index, (name, label, split) in enumerate(zip(names, labels, splits, strict=True)):
        matches = paths_by_suffix.get(PurePosixPath(unicodedata.normalize("NFC", name)).parts, [])
        # A file name may recur in the directories of other splits and classes.
        matches = [path for path in matches if split and find_split_in_path(path.parts[:-1]) == split] or matches
        matches = [path for path in matches if label in path.parts[:-1]] or matches
        if not matches:
            raise InputError(f"{table.format_location(row_index)}: there is no file {name} in or below {directory}.")
        if len(matches) > 1:
            raise InputError(
                f"{table.format_location(row_index)}: {name} could be {matches[0]} or {matches[1]}. "
                "Give each image's path from the table's directory."
            )
        locations.append((matches[0].as_posix(), directory / matches[0]))
    return locations


def _index_images(table: Table) -> dict[tuple[str, ...], list[Path]]:
    """Index the relative paths of the images below a table by their trailing components, with and without extension.

    A table that is named after a split, such as `train.csv`, covers only that split's directory, if there is one.
    """
    paths = [path.relative_to(table.path.parent) for path in list_image_files(table.path.parent)]
    if split := identify_split(table.path.stem):
        paths = [path for path in paths if find_split_in_path(path.parts[:-1]) == split] or paths
    paths_by_suffix = defaultdict(list)
    for path in paths:
        normalised_path = PurePosixPath(unicodedata.normalize("NFC", path.as_posix()))
        for file_name in {normalised_path.name, normalised_path.stem}:
            for start in range(len(path.parts)):
                paths_by_suffix[(*normalised_path.parts[start:-1], file_name)].append(path)
    return paths_by_suffix


def _find_file(directory: Path, name: str) -> Path | None:
    # macOS stores an accented letter decomposed, and a keyboard types it composed.
    spellings = (directory / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next(filter(Path.is_file, chain([directory / name], spellings)), None)


def _require_file(table: Table, row_index: int, cell: str) -> Path:
    name = cell.replace("\\", "/")
    if path := _find_file(table.path.parent, name):
        return path
    raise InputError(f"{table.format_location(row_index)}: there is no file {table.path.parent / name}.")
