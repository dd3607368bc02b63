"""The official lists of MIT67, SUN397 and Places365, and the conversion of their category names to labels.

A list is a text file with one image path or one category per line. A category is a class as the list spells it, such as
"/l/library/indoor", and its label is the name that the library uses, such as "library_indoor".
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from scene_lib.runtime.errors import InputError

CATEGORIES, INDOOR_OUTDOOR = "categories_places365.txt", "IO_places365.txt"
PLACES_TRAIN, PLACES_VALIDATION = "places365_train_standard.txt", "places365_val.txt"
PARTITIONS = [(f"Training_{index:02}.txt", f"Testing_{index:02}.txt") for index in range(1, 11)]

# MIT67's directory names concatenate, reverse or misspell these words.
_RESPELLED = {
    name.replace("_", ""): name
    for name in (
        *("art_studio", "clothing_store", "computer_room", "dental_office", "game_room", "grocery_store"),
        *("hair_salon", "hospital_room", "jewellery_shop", "living_room", "movie_theater", "pool_inside"),
        *("prison_cell", "shoe_shop", "toy_store", "train_station", "video_store", "waiting_room", "wine_cellar"),
    )
} | {
    "kindergarden": "kindergarten",
    "laboratorywet": "wet_laboratory",
    "stairscase": "staircase",
    "studiomusic": "music_studio",
}


class Entry(NamedTuple):
    """A listed image: `directory/file` in the archive of index `archive`. `category` is its class as listed."""

    label: str
    file: str
    split: str
    category: str
    directory: str
    archive: int = 0


def read_lines(path: Path) -> list[str]:
    """Read the lines of a text file.

    Parameters
    ----------
    path : Path
        A UTF-8 file. An unreadable one raises `InputError`.

    Returns
    -------
    list of str
        The non-empty lines, without surrounding whitespace.
    """
    try:
        return [text for line in path.read_text(encoding="utf-8-sig").splitlines() if (text := line.strip())]
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


@cache
def get_class_label(category: str) -> str:
    """Convert a category of SUN397 or Places365 to a label.

    Parameters
    ----------
    category : str
        Such as "/l/library/indoor".

    Returns
    -------
    str
        Such as "library_indoor".
    """
    return "_".join(category.split("/")[2:])


def read_categories(path: Path) -> list[str]:
    """Read the category list of Places365.

    Parameters
    ----------
    path : Path
        A file with lines like "/a/airfield 0". The indices must be unique, and consecutive from 0.

    Returns
    -------
    list of str
        The categories in index order.
    """
    indexed_categories = sorted(
        (class_index, category) for category, class_index in _parse_indexed_lines(read_lines(path), path)
    )
    if [class_index for class_index, _ in indexed_categories] != list(range(len(indexed_categories))):
        raise InputError(f"{path} does not have consecutive, unique class indices from 0.")
    return [category for _, category in indexed_categories]


def read_mit67(lists: Mapping[str, Path]) -> list[Entry]:
    """Read the official split of MIT67.

    Parameters
    ----------
    lists : mapping of str to Path
        The path of each official list, by its file name.

    Returns
    -------
    list of Entry
        The training images, then the test images.
    """
    entries = []
    for split, name in (("train", "TrainImages.txt"), ("test", "TestImages.txt")):
        for line in read_lines(lists[name]):
            directory, _, file = line.rpartition("/")
            entries.append(Entry(_RESPELLED.get(directory, directory), file, split, directory, directory))
    return entries


def read_sun397(lists: Mapping[str, Path]) -> list[Entry]:
    """Read the ten official partitions of SUN397, each of which is a split into training and test images.

    Parameters
    ----------
    lists : mapping of str to Path
        The path of each official list, by its file name.

    Returns
    -------
    list of Entry
        One for each listed image. Its `split` has one comma-separated value per partition, empty where it is unused.
    """
    splits_by_path: dict[str, list[str]] = defaultdict(lambda: [""] * len(PARTITIONS))
    for index, (train, test) in enumerate(PARTITIONS):
        for split, name in (("test", test), ("train", train)):
            for line in read_lines(lists[name]):
                splits_by_path[line][index] = split
    entries = []
    for line, splits in splits_by_path.items():
        directory, _, file = line.rpartition("/")
        entries.append(Entry(get_class_label(directory), file, ",".join(splits), directory[3:], directory[1:]))
    return entries


def read_places365(lists: Mapping[str, Path]) -> list[Entry]:
    """Read the official split of Places365.

    Parameters
    ----------
    lists : mapping of str to Path
        The path of each official list, by its file name.

    Returns
    -------
    list of Entry
        The training images, and the validation images as the test split: the test set's labels are not public.
    """
    classes = [(get_class_label(category), category[3:]) for category in read_categories(lists[CATEGORIES])]
    entries = []
    for archive, (split, name) in enumerate((("train", PLACES_TRAIN), ("test", PLACES_VALIDATION))):
        for path, class_index in _parse_indexed_lines(read_lines(lists[name]), lists[name]):
            if class_index >= len(classes):
                raise InputError(f"{lists[name]} gives {path} the class {class_index}, which {CATEGORIES} lacks.")
            (label, category), (directory, _, file) = classes[class_index], path.lstrip("/").rpartition("/")
            # There are 1.8 million entries, but only a few thousand different names.
            entries.append(Entry(label, sys.intern(file), split, category, sys.intern(directory), archive))
    return entries


def read_indoor(path: Path) -> dict[str, bool]:
    """Read whether each class is indoors.

    Parameters
    ----------
    path : Path
        A file with one category per line, followed by 1 for indoors or 2 for outdoors.

    Returns
    -------
    dict of str to bool
        By label, True for indoors.
    """
    return {get_class_label(category): code == 1 for category, code in _parse_indexed_lines(read_lines(path), path)}


def _parse_indexed_lines(lines: list[str], path: Path) -> Iterator[tuple[str, int]]:
    for line in lines:
        name, _, class_index = line.rpartition(" ")
        if not (name and class_index.isdecimal()):
            raise InputError(f"{path} has the line {line[:80]!r}, where a name and an integer are expected.")
        yield name, int(class_index)
