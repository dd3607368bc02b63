"""Parsing a label table, in CSV or JSON Lines, into a header and rows of text.

A label table has one row per image. A column's role is what it specifies: the image, its label, its depth map or its
group. A group is a set of images that are not independent, such as near-duplicates or frames of one location.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from scene_lib.data.images import SUFFIXES
from scene_lib.runtime.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
DELIMITERS = ",;\t|"
MAX_HEADER_ROW = 200
# The normalised column names for each role, in tiers. A column of an earlier tier takes precedence.
COLUMN_NAMES = {
    "image": (
        "image",
        "path paths filepath filepaths imagepath imgpath relativepath",
        "filename filenames file files imagename imagefile imagefilename imgname images img photo picture fname",
        "imageid imgid fileid photoid",
        "id name",
    ),
    "label": (
        "label",
        "labels class classes category categories classname labelname categoryname classlabel target "
        "sceneclass scenelabel scenecategory scenetype classid labelid categoryid classindex",
        "scene",
    ),
    "group": ("group", "groups groupid groupname"),
    "depth": ("depth", "depths depthpath depthfile depthfilename depthmap depthimage"),
}
_IMAGE_NAME = re.compile(rf"\w({'|'.join(map(re.escape, sorted(SUFFIXES)))})\b", re.IGNORECASE)
_ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b\u2060"))


@dataclass(frozen=True)
class Table:
    """A parsed table. Each of `rows` has one cell per `header` cell, and starts at its entry of `line_numbers`."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]

    def get_column(self, index: int | None) -> list[str]:
        """Return the cells of column `index`, or empty cells if it is None."""
        return ["" if index is None else row[index] for row in self.rows]

    def format_location(self, row_index: int) -> str:
        """Return the path and line number of a row, for an error message."""
        return f"{self.path}, line {self.line_numbers[row_index]}"


class MissingHeaderError(InputError):
    """A file has no header row that names an image column."""


def parse_table(path: Path) -> Table:
    """Parse a table that has an image column.

    Parameters
    ----------
    path : Path
        A UTF-8 file: JSON Lines if its extension is `.jsonl`, otherwise delimited text.

    Returns
    -------
    Table
        Stripped cells, without title rows or blank rows.
    """
    try:
        text = path.read_text(encoding="utf-8-sig").translate(_ZERO_WIDTH_CHARACTERS)
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).') from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    table = _parse_json_lines(path, text) if path.suffix.lower() == ".jsonl" else _parse_delimited(path, text)
    if table is None or not find_columns(table.header, "image"):
        raise MissingHeaderError(
            f"{path} has no header row with the columns 'image' and 'label', or equivalents such as 'file_name' "
            f"and 'class'. Its first line is {text.strip().partition(chr(10))[0][:100]!r}."
        )
    return table


def normalise_column_name(name: str) -> str:
    """Convert a column name to the form used in `COLUMN_NAMES`.

    Parameters
    ----------
    name : str
        A header cell.

    Returns
    -------
    str
        In lower case, without spaces or punctuation.
    """
    return re.sub(r"[\W_]", "", name.lower())


def find_columns(header: Sequence[str], role: str) -> list[int]:
    """Find the columns whose names match a role.

    Parameters
    ----------
    header : sequence of str
        The table's column names.
    role : str
        A key of `COLUMN_NAMES`: "image", "label", "group" or "depth".

    Returns
    -------
    list of int
        The indices of the columns in the first tier of `COLUMN_NAMES[role]` that has a match; empty if none has.
    """
    names = list(map(normalise_column_name, header))
    tiers = ([index for index, name in enumerate(names) if name in tier.split()] for tier in COLUMN_NAMES[role])
    return next(filter(None, tiers), [])


def _parse_json_lines(path: Path, text: str) -> Table:
    records = {}
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records[line_number] = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {line_number}: invalid JSON ({error.msg}).") from None
        if not isinstance(records[line_number], dict):
            raise InputError(f"{path}, line {line_number}: expected a JSON object.")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    for key in (header[index] for index in find_columns(header, "label")):
        for line_number, record in records.items():
            if isinstance(record.get(key), list | dict):
                raise InputError(f"{path}, line {line_number}: {key!r} must be one class, not {record[key]!r}.")
    rows = [
        ["" if record.get(key) is None else str(record[key]).strip() for key in header] for record in records.values()
    ]
    return Table(path, header, rows, list(records))


def _iterate_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the stripped cells of each non-blank row."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if any(stripped_cells := [cell.strip() for cell in cells]):
                yield line_number, stripped_cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Is a quotation mark left open?") from None


def _find_header(path: Path, text: str) -> tuple[str, int] | None:
    """Return the delimiter and line number of the first row that names image and label columns.

    Without such a row, the header is the widest row that names an image column.
    """
    candidates = []
    for delimiter in DELIMITERS:
        for line_number, cells in islice(_iterate_rows(path, text, delimiter), MAX_HEADER_ROW):
            if find_columns(cells, "image"):
                if find_columns(cells, "label"):
                    return delimiter, line_number
                candidates.append((-sum(map(bool, cells)), line_number, DELIMITERS.index(delimiter)))
    if not candidates:
        return None
    _, line_number, delimiter_index = min(candidates)
    return DELIMITERS[delimiter_index], line_number


def _parse_delimited(path: Path, text: str) -> Table | None:
    if not (header_position := _find_header(path, text)):
        return None
    delimiter, header_line_number = header_position
    cells_by_line = dict(_iterate_rows(path, text, delimiter))
    header = cells_by_line.pop(header_line_number)
    image_index = find_columns(header, "image")[0]
    table = Table(path, header, [], [])
    for line_number, cells in cells_by_line.items():
        location = f"{path}, line {line_number}"
        padded_cells = (cells + [""] * len(header))[: len(header)]
        if line_number < header_line_number:
            if sum(map(bool, cells)) > 1 and Path(padded_cells[image_index]).suffix.lower() in SUFFIXES:
                raise InputError(f"{location}: an image is listed above the header on line {header_line_number}.")
            continue
        continuation_lines = (line for cell in cells for line in cell.split("\n")[1:])
        if any(delimiter in line and _IMAGE_NAME.search(line) for line in continuation_lines):
            raise InputError(f"{location}: a cell contains the following rows. Is a quotation mark left open?")
        if any(cells[len(header) :]):
            raise InputError(f"{location}: more cells than the header has. Quote text that contains {delimiter!r}.")
        table.rows.append(padded_cells)
        table.line_numbers.append(line_number)
    return table
