"""Telling split directories from class directories.

A split directory is named after a split, such as "train", and a class directory after its images' label. A name's
qualifiers are its other non-generic words, such as "station" in "train_station". A generic name, such as "images" or
"train_labels", has only split names and words about storage.
"""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NoReturn

from scene_lib.data.folders import contains_images, list_direct_images, list_subdirectories
from scene_lib.data.split_names import TRAIN, UNLABELLED, identify_split, is_generic_name, parse_split_name
from scene_lib.data.table_discovery import list_table_paths
from scene_lib.runtime.errors import InputError


def find_split_directories(directories: Sequence[Path]) -> dict[Path, str]:
    """Decide whether sibling directories are splits.

    They are if two of them name different splits in the same way, as "seg_train" and "seg_test" do, or if the only
    one with images is a training directory that has subdirectories.

    Parameters
    ----------
    directories : sequence of Path
        All subdirectories of one directory. If they could be splits or classes, `InputError` is raised.

    Returns
    -------
    dict of Path to str
        The split of each split directory, in the order given; empty if they are not splits.
    """
    parsed_names = {path: parse_split_name(path.name) for path in directories if parse_split_name(path.name)[0]}
    pairs = [pair for pair in combinations(parsed_names, 2) if parsed_names[pair[0]][0] != parsed_names[pair[1]][0]]
    qualifiers = {
        parsed_names[first][1] for first, second in pairs if parsed_names[first][1] == parsed_names[second][1]
    }
    splits = {path: split for path, (split, words) in parsed_names.items() if words in qualifiers or not words}
    if qualifiers and not _is_class_beside_unlabelled(splits) and not _are_classes_without_training(directories):
        labelled_splits = [split for split in splits.values() if split != UNLABELLED]
        has_other_images = any(contains_images(path) for path in directories if path not in splits)
        if has_other_images or len(set(labelled_splits)) < len(labelled_splits):
            _raise_ambiguous(directories)
        return splits
    if any(_has_common_subdirectories(*pair) for pair in pairs):
        _raise_ambiguous(directories)
    for path, split in splits.items():
        siblings = [sibling for sibling in directories if sibling != path and contains_images(sibling)]
        if siblings and _resembles_split_directory(path, split, siblings):
            _raise_ambiguous(directories)
    return {}


def has_splits_within_classes(class_directories: Sequence[Path]) -> bool:
    """Return whether the layout is `CLASS/train`, `CLASS/test`.

    Parameters
    ----------
    class_directories : sequence of Path
        The dataset's top-level directories. A mixture of this layout and others raises `InputError`.

    Returns
    -------
    bool
        True if they contain only split directories.
    """
    children = {path: list_subdirectories(path) for path in class_directories}
    divided = [
        path
        for path, subdirectories in children.items()
        if {TRAIN} < {identify_split(child.name) for child in subdirectories} - {""}
    ]
    if not divided:
        return False
    for path, subdirectories in children.items():
        if list_direct_images(path) or not all(
            identify_split(child.name) not in ("", UNLABELLED)
            and all(is_generic_name(grandchild.name) for grandchild in list_subdirectories(child))
            for child in subdirectories
        ):
            raise InputError(
                f"{divided[0]} contains split directories, but {path} is not a class with only split directories of "
                f"images. Pass the directory of one dataset ({', '.join(path.name for path in class_directories)}), "
                "or divide every class in the same way."
            )
    return True


def is_flat(directory: Path) -> bool:
    """Return whether only a directory's own name can label its images.

    Parameters
    ----------
    directory : Path
        An existing directory.

    Returns
    -------
    bool
        True if it has neither subdirectories nor tables.
    """
    return not list_subdirectories(directory) and not list_table_paths(directory)


def _are_classes_without_training(directories: Sequence[Path]) -> bool:
    """Return whether flat directories include a class name and no training split, as "dev", "test" and "prod" do."""
    return all(is_flat(path) and parse_split_name(path.name)[0] != TRAIN for path in directories) and any(
        not parse_split_name(path.name)[0] and not is_generic_name(path.name) for path in directories
    )


def _is_class_beside_unlabelled(splits: dict[Path, str]) -> bool:
    """Return whether a directory such as `train` is a class of images, with only unlabelled data suggesting a split."""
    labelled = [path for path, split in splits.items() if split != UNLABELLED]
    if len(labelled) != 1 or list_subdirectories(labelled[0]):
        return False
    return any(contains_images(path) for path in list_subdirectories(labelled[0].parent) if path not in splits)


def _resembles_split_directory(path: Path, split: str, siblings: Sequence[Path]) -> bool:
    """Return whether the one directory with a split's name seems to contain classes, and so may not be a class."""
    if any(_has_common_subdirectories(path, sibling) for sibling in siblings):
        return True
    return (
        split == TRAIN
        and len(_list_class_names(path)) > len(siblings)
        and not list_direct_images(path)
        and not any(map(_list_class_names, siblings))
    )


def _list_class_names(directory: Path) -> set[str]:
    """Return the names of the subdirectories, below any single wrapper directory."""
    subdirectories = list_subdirectories(directory)
    if len(subdirectories) == 1:
        subdirectories = list_subdirectories(subdirectories[0])
    return {path.name for path in subdirectories}


def _has_common_subdirectories(first: Path, second: Path) -> bool:
    return bool(_list_class_names(first) & _list_class_names(second))


def _raise_ambiguous(directories: Sequence[Path]) -> NoReturn:
    raise InputError(
        f"{directories[0].parent} contains {', '.join(path.name for path in directories)}, which could be splits or "
        "classes. For a given split, keep one directory each for train, val and test, and no other with images. For "
        "a random split, pass the directory that contains the class directories, or label the images in a labels.csv."
    )
