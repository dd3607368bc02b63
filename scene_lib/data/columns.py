"""Interpreting a label table's columns: which has each role, and whether its values are valid.

A role is what a column specifies for each row: the image, its label, its group, its depth map or its split.

A group is a set of images that are not independent, such as near-duplicates or frames of one location. A label table is
a CSV or JSON Lines file with one row per image.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath

from scene_lib.data.split_names import (
    TEST,
    TRAIN,
    VALIDATION,
    identify_split,
    is_unlabelled_name,
    parse_split_name,
    tokenise_name,
)
from scene_lib.data.tables import COLUMN_NAMES, Table, find_columns, normalise_column_name
from scene_lib.runtime.errors import InputError

SPLIT_COLUMNS = ("split", "splits", "set", "subset", "partition", "splitname", "datasplit", "datasetsplit")
# These names have other uses too, so they denote the split only if the values do.
OPTIONAL_SPLIT_COLUMNS = ("dataset", "usage", "phase", "stage", "mode", "fold", "type", "traintest")
# The one-hot label table that the annotation service Roboflow exports.
ROBOFLOW_TABLE = "_classes.csv"
# How R, pandas, SQL and spreadsheets export a missing value or a failed formula.
MISSING_VALUE = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|#N/A|#NAME\?|#[A-Z/0]+!")
_SPLITS = frozenset((TRAIN, VALIDATION, TEST))
_BINARY_VALUES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_FLAG_VALUES = frozenset((*_BINARY_VALUES, "yes", "no", "y", "n", "x", "t", "f"))


def select_column(table: Table, role: str) -> int | None:
    """Select the column for a role.

    Parameters
    ----------
    table : Table
        The parsed table.
    role : str
        A key of `COLUMN_NAMES`.

    Returns
    -------
    int or None
        The column's index, if there is one. Columns that are equally plausible raise `InputError`, unless they are
        a class's name and its index.
    """
    indices = find_columns(table.header, role)
    if len(indices) > 1 and role == "label":
        columns = {index: table.get_column(index) for index in indices}
        text_indices = [index for index, cells in columns.items() if not all(map(str.isdigit, cells))]
        if len(text_indices) == 1 and is_one_to_one(zip(*columns.values(), strict=True)):
            return text_indices[0]
    return _select_only_column(table, indices, role)


def is_one_to_one(rows: Iterable[tuple[str, ...]]) -> bool:
    """Return whether columns correspond one to one, as class names and class indices do.

    Parameters
    ----------
    rows : iterable of tuple of str
        The columns' cells, row by row.

    Returns
    -------
    bool
        True if each cell determines the others in its row.
    """
    distinct_rows = set(rows)
    return all(len(set(cells)) == len(distinct_rows) for cells in zip(*distinct_rows, strict=True))


def read_column(table: Table, role: str) -> list[str]:
    """Read the column that has a role.

    Parameters
    ----------
    table : Table
        The parsed table.
    role : str
        A key of `COLUMN_NAMES`: "image", "label", "group" or "depth".

    Returns
    -------
    list of str
        One cell per row; all empty if there is no such column. Labels and groups have normalised whitespace and
        Unicode.
    """
    cells = table.get_column(select_column(table, role))
    for row_index, cell in enumerate(cells):
        if "\n" in cell:
            raise InputError(
                f"{table.format_location(row_index)}: the {role} cell spans several lines. "
                "Is a quotation mark left open?"
            )
    return list(map(_normalise_text, cells)) if role in ("label", "group") else cells


def read_label_column(table: Table) -> list[str]:
    """Read the labels, from a label column or from one-hot columns.

    Parameters
    ----------
    table : Table
        The parsed table.

    Returns
    -------
    list of str
        One label per row; empty if the row has none.
    """
    if not (one_hot_indices := find_one_hot_columns(table)):
        labels = read_column(table, "label")
        # Hugging Face datasets use -1 for the withheld labels of a test set.
        return [""] * len(labels) if set(labels) == {"-1"} else labels
    labels = []
    for row_index, row in enumerate(table.rows):
        if invalid := [index for index in one_hot_indices if row[index].lower() not in _BINARY_VALUES]:
            raise InputError(
                f"{table.format_location(row_index)}: the {table.header[invalid[0]]!r} cell must be 0 or 1, "
                f"not {row[invalid[0]]!r}."
            )
        classes = [table.header[index] for index in one_hot_indices if _BINARY_VALUES[row[index].lower()]]
        if len(classes) > 1:
            raise InputError(
                f"{table.format_location(row_index)}: the image has the classes {_format_names(classes)}. "
                "Each image must have one."
            )
        labels.append(_normalise_text(classes[0]) if classes and not is_unlabelled_name(classes[0]) else "")
    return labels


def find_one_hot_columns(table: Table) -> list[int]:
    """Find the columns that encode the class as one-hot.

    In Roboflow's table, these are all columns with binary cells. Elsewhere binary columns may be attributes, so they
    count only if there is no label column and every row has exactly one 1.

    Parameters
    ----------
    table : Table
        The parsed table.

    Returns
    -------
    list of int
        Column indices; empty if the class is not encoded in this way.
    """
    is_roboflow_table = table.path.name == ROBOFLOW_TABLE
    if not is_roboflow_table and find_columns(table.header, "label"):
        return []
    indices = [
        index
        for index in _list_unassigned_columns(table, ("image", "group", "depth"))
        if table.header[index] and any(row[index].lower() in _BINARY_VALUES for row in table.rows)
    ]
    if is_roboflow_table and not (len(indices) == 1 and find_columns(table.header, "label")):
        return indices
    if len(indices) < 2:
        return []
    is_one_hot = all(sum(_BINARY_VALUES.get(row[index].lower(), 2) for index in indices) == 1 for row in table.rows)
    return indices if is_one_hot else []


def read_split_column(table: Table) -> tuple[list[str], list[str]]:
    """Read each row's split.

    Parameters
    ----------
    table : Table
        The parsed table. A column that resembles a split but has an unknown name raises `InputError`.

    Returns
    -------
    splits : list of str
        "train", "validation" or "test" for each row, or all empty.
    notes : list of str
        One for each unused column that might have been meant as the split.
    """
    names = list(map(normalise_column_name, table.header))
    class_indices = find_one_hot_columns(table)
    candidates = [
        index
        for index in _list_unassigned_columns(table, COLUMN_NAMES)
        if index not in class_indices and _resembles_split(table.header[index], table.get_column(index))
    ]
    named_indices = [index for index in candidates if names[index] == "split"] or [
        index
        for index in candidates
        if names[index] in SPLIT_COLUMNS
        or (names[index] in OPTIONAL_SPLIT_COLUMNS and _has_split_values(table.get_column(index)))
    ]
    split_index = _select_only_column(table, named_indices, "split")
    if split_index is None:
        if candidates:
            name, values = table.header[candidates[0]], sorted(set(table.get_column(candidates[0])))
            raise InputError(
                f"{table.path}: the column {name!r}, with the values {_format_names(values[:5])}, may define a split. "
                "Name it 'split', with the values 'train', 'val' and 'test', or remove it for a random split."
            )
        return table.get_column(None), [
            f"The column {table.header[index]!r} of {table.path.name} mentions training, but is not used as a split."
            for index in _list_unassigned_columns(table, COLUMN_NAMES)
            if len(distinct_cells := set(table.get_column(index))) in (2, 3)
            and TRAIN in map(identify_split, distinct_cells)
        ]
    cells = table.get_column(split_index)
    require_cells(table, cells, table.header[split_index])
    splits = list(map(identify_split, cells))
    for row_index, split in enumerate(splits):
        if split not in _SPLITS:
            raise InputError(
                f"{table.format_location(row_index)}: {table.header[split_index]} must be 'train', 'val' or 'test', "
                f"not {cells[row_index]!r}. For a random split, remove the column."
            )
    return splits, [
        f"The split is from the column {table.header[split_index]!r} of {table.path.name}, not {table.header[index]!r}."
        for index in candidates
        if list(map(identify_split, table.get_column(index))) != splits
    ]


def require_cells(table: Table, cells: Sequence[str], column_name: str) -> None:
    """Raise `InputError` if a column has an empty cell.

    Parameters
    ----------
    table : Table
        The table, for the path and line number in the message.
    cells : sequence of str
        The column, with one cell per row.
    column_name : str
        Its header, for the message.
    """
    if "" in cells:
        raise InputError(f"{table.format_location(cells.index(''))}: the {column_name!r} cell is empty.")


def validate_categories(table: Table, cells: Sequence[str], role: str) -> None:
    """Raise `InputError` if `cells` contain a missing-value marker, or two spellings of one value.

    Two spellings of a label would be scored as two classes, and two spellings of a group would leak. A marker such
    as "NA" is an ordinary value if the row's image is in a directory of that name.

    Parameters
    ----------
    table : Table
        The parsed table.
    cells : sequence of str
        A column of `table`, with one cell per row.
    role : str
        The column's role, such as "label", for the message.
    """
    image_cells = read_column(table, "image")
    spellings: dict[str, str] = {}
    for row_index, cell in enumerate(cells):
        if MISSING_VALUE.fullmatch(cell) and cell not in PureWindowsPath(image_cells[row_index]).parts[:-1]:
            raise InputError(
                f"{table.format_location(row_index)}: the {role} {cell!r} denotes a missing value. "
                f"Supply the {role}, or rename it."
            )
        if (first_spelling := spellings.setdefault(fold_spelling(cell), cell)) != cell:
            raise InputError(
                f"{table.format_location(row_index)}: the {role}s {cell!r} and {first_spelling!r} differ only in "
                "case or number format. Use one spelling, or distinct names."
            )


def fold_spelling(text: str) -> str:
    """Normalise case and number format, to compare spellings.

    Parameters
    ----------
    text : str
        A label or a group.

    Returns
    -------
    str
        A key that is equal for "Forest" and "forest", and for "1" and "1.0".
    """
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", text).casefold())


def _normalise_text(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _select_only_column(table: Table, indices: Sequence[int], role: str) -> int | None:
    if len(indices) > 1:
        names = _format_names(table.header[index] for index in indices)
        raise InputError(f"{table.path}: the columns {names} could each be the {role}. Name exactly one {role!r}.")
    return indices[0] if indices else None


def _list_unassigned_columns(table: Table, roles: Iterable[str]) -> list[int]:
    assigned_indices = {index for role in roles for index in find_columns(table.header, role)}
    return [index for index in range(len(table.header)) if index not in assigned_indices]


def _has_split_values(cells: Sequence[str]) -> bool:
    """Return whether `cells` name two splits, or mark a held-out split among other values."""
    values = set(cells)
    splits = set(map(identify_split, values)) & _SPLITS
    # A qualifier is allowed if every value mentions a split, as in "Training", "PublicTest" and "PrivateTest".
    mentioned_splits = {parse_split_name(value)[0] for value in values}
    if (splits and {TRAIN} < mentioned_splits <= _SPLITS) or {"tr", "te"} <= {value.lower() for value in values}:
        return True
    return len(splits) > 1 or (len(values) == 2 and bool(splits) and (TEST in splits or "" in values))


def _resembles_split(name: str, cells: Sequence[str]) -> bool:
    """Return whether a column's name or values suggest a split, as those of "fold" and "is_test" do."""
    values = {cell.lower() for cell in cells}
    if not any(values):
        return False
    if normalise_column_name(name) in SPLIT_COLUMNS or _has_split_values(cells):
        return True
    split, qualifiers = parse_split_name(name)
    is_flag = split in _SPLITS and set(qualifiers) <= {"is", "in", "for", "use"} and values <= {"", *_FLAG_VALUES}
    words = set(tokenise_name(name))
    has_split_name = bool(words & {"split", "partition", "fold", "kfold"}) or words >= {"train", "test"}
    return len(values) > 1 and (is_flag or has_split_name)
