"""Deciding which of a directory's files are its label tables.

A label table is a CSV or JSON Lines file with one row per image. A generic name, such as "images" or "train_labels",
has only split names and words about storage. A table with such a name is called conventional, and the primary table is
`labels.csv`.
"""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from scene_lib.data import columns
from scene_lib.data.folders import is_visible, list_subdirectories
from scene_lib.data.labels import create_scenes, read_image_names
from scene_lib.data.split_names import TRAIN, UNLABELLED, find_split_in_path, identify_split, is_generic_name
from scene_lib.data.tables import TABLE_SUFFIXES, MissingHeaderError, Table, parse_table
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import PREDICTION_COLUMNS

PRIMARY_TABLE = "labels.csv"


def list_table_paths(directory: Path) -> list[Path]:
    """List the files that have one of `TABLE_SUFFIXES`.

    Parameters
    ----------
    directory : Path
        Its subdirectories are not searched.

    Returns
    -------
    list of Path
        Sorted, without hidden files or competition submissions.
    """
    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in TABLE_SUFFIXES and is_visible(path.name) and "submission" not in path.name.lower()
    )


def find_label_tables(directory: Path) -> dict[str, Table]:
    """Find the tables that label the images in and below a directory.

    A `labels.csv` always counts. Beside class directories, another table counts only if it has a conventional name
    and adds to what the directories say.

    Parameters
    ----------
    directory : Path
        A directory of a dataset. Tables that compete for the same images raise `InputError`.

    Returns
    -------
    dict of str to Table
        One table for all images under the key "", or a table for each split that has one, or nothing.
    """
    if not (paths := list_table_paths(directory)):
        return {}
    primary_path = max((path for path in paths if path.name.lower() == PRIMARY_TABLE), default=None)
    if primary_path:
        split_paths = [path for path in paths if identify_split(path.stem)]
        return _choose_primary_or_split_tables(primary_path, split_paths)
    has_classes = has_class_directories(directory)
    tables = _parse_label_tables(list_conventional_tables(directory), has_classes)
    if not tables and not has_classes:
        tables = _parse_label_tables([path for path in paths if not is_generic_name(path.stem)], has_classes)
    if has_classes and all(map(_restates_directories, tables)):
        return {}
    return _index_by_split(tables)


def list_conventional_tables(directory: Path) -> list[Path]:
    """List the tables that are named as label tables are: `metadata.csv`, `train.csv` and so on.

    Parameters
    ----------
    directory : Path
        Its subdirectories are not searched.

    Returns
    -------
    list of Path
        Sorted, without tables that are named as unlabelled.
    """
    return [
        path
        for path in list_table_paths(directory)
        if is_generic_name(path.stem) and identify_split(path.stem) != UNLABELLED
    ]


def require_no_other_labels(class_directory: Path) -> None:
    """Raise `InputError` if a table in a class directory gives its images several labels.

    Parameters
    ----------
    class_directory : Path
        A directory whose name would be the label of all its images.
    """
    for table in _parse_label_tables(list_conventional_tables(class_directory), has_classes=False):
        if len(set(columns.read_label_column(table))) > 1:
            raise InputError(
                f"{class_directory} would be one class, but {table.path.name} in it has several labels. Merge the "
                f"tables into {class_directory.parent / PRIMARY_TABLE}, or name the directories train and test."
            )


def _choose_primary_or_split_tables(primary_path: Path, split_paths: Sequence[Path]) -> dict[str, Table]:
    try:
        primary_table = parse_table(primary_path)
    except MissingHeaderError:
        # Beside a train.csv, a labels.csv without an image column is a list of the classes.
        if split_tables := _parse_label_tables(split_paths, has_classes=False):
            return _index_by_split(split_tables)
        raise
    if _is_prediction_table(primary_table):
        raise InputError(
            f"{primary_path} contains predictions. Rename it or, to use them as labels, remove 'probability'."
        )
    if not any(columns.read_split_column(primary_table)[0]):
        other_paths = [path for path in list_conventional_tables(primary_path.parent) if path != primary_path]
        competing_paths = split_paths if len(split_paths) > 1 else list(filter(_has_split_column, other_paths))
        if competing_paths:
            raise InputError(
                f"{primary_path} has no split column, but a split seems to be defined in "
                f"{', '.join(path.name for path in competing_paths)}. Keep one or the other, or pass a table's path."
            )
    return {"": primary_table}


def _has_split_column(path: Path) -> bool:
    try:
        return any(columns.read_split_column(parse_table(path))[0])
    except MissingHeaderError:
        return False


def _parse_label_tables(paths: Sequence[Path], has_classes: bool) -> list[Table]:
    """Parse the tables among `paths` that have labels, or that cannot be ignored although they have none."""
    tables = []
    for path in paths:
        split = identify_split(path.stem)
        try:
            table = parse_table(path)
        except MissingHeaderError:
            # Without class directories, the training table is the only source of labels.
            if not has_classes and split == TRAIN:
                raise
            continue
        if _is_prediction_table(table):
            continue
        if has_classes:
            is_required = any(columns.read_split_column(table)[0]) or any(columns.read_column(table, "group"))
        else:
            is_required = split == TRAIN
        if is_required or any(columns.read_label_column(table)):
            tables.append(table)
    return tables


def _index_by_split(tables: Sequence[Table]) -> dict[str, Table]:
    tables_by_split = {identify_split(table.path.stem): table for table in tables}
    if len(tables_by_split) < len(tables) or ("" in tables_by_split and len(tables) > 1):
        raise InputError(
            f"{tables[0].path.parent} contains the label tables {', '.join(table.path.name for table in tables)}. "
            "Pass the path of one, or keep only one table, or one for each split."
        )
    return tables_by_split


def _is_prediction_table(table: Table) -> bool:
    return tuple(table.header[: len(PREDICTION_COLUMNS)]) == PREDICTION_COLUMNS


def has_class_directories(directory: Path) -> bool:
    """Return whether a subdirectory has a name that could be a class.

    Parameters
    ----------
    directory : Path
        The search descends through generically named subdirectories, such as "images".

    Returns
    -------
    bool
        True if it finds a name for which `is_generic_name` is false.
    """
    return any(
        not is_generic_name(path.name) or (not path.is_symlink() and has_class_directories(path))
        for path in list_subdirectories(directory)
    )


def _restates_directories(table: Table) -> bool:
    """Return whether the class directories beside `table` give the same classes and splits as it does."""
    if any(columns.read_column(table, "group")) or any(columns.read_column(table, "depth")):
        return False
    labels = columns.read_label_column(table)
    splits = [split or identify_split(table.path.stem) for split in columns.read_split_column(table)[0]]
    subdirectories = list_subdirectories(table.path.parent)
    split_directories = [path for path in subdirectories if identify_split(path.name)]
    class_names = {path.name for path in subdirectories if path not in split_directories}
    class_names |= {path.name for parent in split_directories for path in list_subdirectories(parent)}

    def pair_class_with_label(name: str, label: str, split: str) -> tuple[str, str] | None:
        parents = PurePosixPath(name).parts[:-1]
        class_name = next((part for part in parents if part in class_names), None)
        if class_name and (label == class_name or label.isdigit()) and split in ("", find_split_in_path(parents)):
            return class_name, label
        return None

    # The cells are tried first, because their paths may be those of another machine.
    pairs = set(map(pair_class_with_label, read_image_names(table), labels, splits))
    if None in pairs:
        scenes = create_scenes(table, table.path.parent, labels, splits)
        pairs = {pair_class_with_label(scene.name, scene.label, scene.split) for scene in scenes}
    return None not in pairs and columns.is_one_to_one(filter(None, pairs))
