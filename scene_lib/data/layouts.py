"""Reading a user's dataset: class directories or label tables, in split directories, wrappers or a zip archive.

A class directory is named after its images' label, and a split directory after a split, such as `train`. A wrapper is a
directory that only encloses the dataset or one split. A flat directory has no subdirectories or tables. A label table
is a CSV or JSON Lines file with one row per image. A scene is one image with its label and other metadata. A `Listing`
contains the scenes found, the skipped files and notes for the user.
"""

import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from scene_lib.data.archives import extract_archive, is_archive
from scene_lib.data.columns import fold_spelling, is_one_to_one
from scene_lib.data.folders import contains_images, list_direct_images, list_image_files, list_subdirectories
from scene_lib.data.labels import read_labelled_table
from scene_lib.data.listing import Listing
from scene_lib.data.scene import FileScene
from scene_lib.data.scenes import SkippedFile
from scene_lib.data.split_directories import find_split_directories, has_splits_within_classes, is_flat
from scene_lib.data.split_names import (
    TRAIN,
    UNLABELLED,
    find_split_in_path,
    identify_split,
    is_generic_name,
    is_unlabelled_name,
)
from scene_lib.data.table_discovery import (
    PRIMARY_TABLE,
    find_label_tables,
    has_class_directories,
    list_conventional_tables,
    list_table_paths,
    require_no_other_labels,
)
from scene_lib.data.tables import Table, parse_table
from scene_lib.runtime.errors import InputError


def read_layout(path: Path) -> Listing:
    """List the labelled images of a dataset, without decoding them.

    Parameters
    ----------
    path : Path
        A directory, a zip archive or a label table. An ambiguous layout raises `InputError`.

    Returns
    -------
    Listing
        Scenes whose splits are all empty, or each "train" or "test". Their names are relative to the directory.
    """
    if path.is_dir() or is_archive(path):
        root = path if path.is_dir() else extract_archive(path)
        listing = _LayoutReader(root).read_directory(root)
        if not listing.scenes:
            names = [child.name for child in (*list_subdirectories(root), *list_table_paths(root))]
            raise InputError(
                f"{path} contains neither a directory of images for each class nor a table with the columns 'image' "
                f"and 'label'.{f' It contains {_join_names(names)}.' if names else ''}"
            )
    else:
        listing = _read_whole_table(parse_table(path), path.parent)
    _validate_scenes(listing.scenes)
    return listing.resolve_validation_split()


class _LayoutReader:
    """Reads the directories of the dataset at `root`.

    In its methods, `split` is the split that the directory belongs to, if any, and `training_classes` are the labels
    of the training split, once that has been read.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def read_directory(self, directory: Path, split: str = "", training_classes: Collection[str] = ()) -> Listing:
        """List the labelled images below `directory`; there are none if it has no classes or table."""
        tables = find_label_tables(directory)
        if "" in tables:
            listing = _read_whole_table(tables[""], self.root)
            if tables[""].path.name.lower() == PRIMARY_TABLE:
                return listing
            if has_class_directories(directory):
                listing.notes.append(f"The labels are from {self._format_name(tables[''].path)}, not the directories.")
            return listing + self._report_unlisted_images(directory, listing)
        subdirectories = list_subdirectories(directory)
        if tables:
            split_directories = {path: identify_split(path.name) for path in subdirectories}
            listing = self._read_splits(tables, {path: name for path, name in split_directories.items() if name}, split)
            return listing + self._report_unlisted_images(directory, listing)
        # Inside a split, "train" is a class if a sibling has another kind of name, or if none can contain labels.
        may_contain_splits = not split or (
            all(identify_split(path.name) for path in subdirectories) and not all(map(is_flat, subdirectories))
        )
        if may_contain_splits and (split_directories := find_split_directories(subdirectories)):
            listing = self._read_splits({}, split_directories, split)
        elif wrapper := _find_wrapper(subdirectories, training_classes):
            listing = self.read_directory(wrapper, split, training_classes)
        else:
            listing = self._read_classes(directory, subdirectories, split, training_classes)
        return self._skip_direct_images(directory) + listing if listing.scenes else listing

    def _read_splits(self, tables: dict[str, Table], directories: dict[Path, str], outer_split: str) -> Listing:
        """Read each split from its table or, without one, from its directory."""
        listings = {
            table.path: _apply_default_split(read_labelled_table(table, self.root), split, table.path)
            for split, table in tables.items()
        }
        listed_directories = {
            parent for part in listings.values() for scene in part.scenes for parent in scene.path.parents
        }
        for directory, split in sorted(directories.items(), key=lambda item: item[1] != TRAIN):
            if split in tables or directory in listed_directories:
                continue
            classes = {scene.label for part in listings.values() for scene in part.scenes if scene.split == TRAIN}
            listing = Listing() if split == UNLABELLED else self.read_directory(directory, split, classes)
            if not listing.scenes and not tables and contains_images(directory):
                listing = self._report_unlabelled_directory(directory)
            listings[directory] = _apply_default_split(listing, split, directory)
        combined = sum((listings[path] for path in sorted(listings, key=Path.as_posix)), Listing())
        if outer_split or not combined.scenes:
            return combined
        if TRAIN not in combined.splits:
            raise InputError(
                f"{next(iter(listings)).parent} has no labelled training images in "
                f"{_join_names([path.name for path in listings])}. Add a train directory with a directory for each "
                "class or a label table, or pass the path of one split for a random split."
            )
        if combined.splits != {TRAIN}:
            return combined
        for directory, split in directories.items():
            if split not in (TRAIN, UNLABELLED) and not contains_images(directory):
                raise InputError(f"The split directory {directory} contains no images. Remove it for a random split.")
        note = "Only the training images have labels, so the split is random."
        return combined.assign_splits([""] * len(combined.scenes)) + Listing(notes=[note])

    def _read_classes(
        self, parent: Path, directories: Sequence[Path], split: str, training_classes: Collection[str]
    ) -> Listing:
        listing = Listing()
        class_directories = [path for path in directories if not is_unlabelled_name(path.name)]
        unused_tables = list_conventional_tables(parent)
        if unused_tables and len(class_directories) < 2 and split in ("", TRAIN):
            # The table is the only possible source of labels, so report what it lacks.
            return read_labelled_table(parse_table(unused_tables[0]), self.root)
        if len(class_directories) == 1 and _is_placeholder_class(class_directories[0].name, split, training_classes):
            return listing
        if unused_tables and class_directories:
            table_names = _join_names([self._format_name(path) for path in unused_tables])
            listing.notes.append(f"The labels are the directories' names; not used: {table_names}.")
        has_inner_splits = not split and has_splits_within_classes(class_directories)
        other_trees = [path.resolve() for path in (self.root, *directories)]
        for directory in directories:
            paths = list_image_files(directory, other_trees)
            if directory not in class_directories:
                listing += self._report_unlabelled_directory(directory) if paths else Listing()
                continue
            if not paths and split in ("", TRAIN):
                raise InputError(f"The class directory {directory} contains no images.")
            require_no_other_labels(directory)
            listing.scenes += [
                FileScene(
                    name=self._format_name(path),
                    path=path,
                    label=unicodedata.normalize("NFC", directory.name),
                    split=identify_split(path.relative_to(directory).parts[0]) if has_inner_splits else "",
                )
                for path in paths
            ]
        _require_distinct_directories(listing.scenes)
        return listing

    def _skip_direct_images(self, directory: Path) -> Listing:
        paths = list_direct_images(directory)
        return Listing(
            skipped=[SkippedFile(self._format_name(path), f"{path} is in no class directory") for path in paths]
        )

    def _report_unlabelled_directory(self, directory: Path) -> Listing:
        return Listing(notes=[f"The images in {self._format_name(directory)} have no labels and are not used."])

    def _report_unlisted_images(self, directory: Path, listing: Listing) -> Listing:
        listed_paths = {path for scene in listing.scenes for path in (scene.path, scene.depth_path)}
        listed_paths |= {self.root / skipped.path for skipped in listing.skipped}
        if not (paths := [path for path in list_image_files(directory) if path not in listed_paths]):
            return Listing()
        return Listing(
            notes=[f"Images without a label are not used: {len(paths):,}, such as {self._format_name(paths[0])}."]
        )

    def _format_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _read_whole_table(table: Table, root: Path) -> Listing:
    """Read a table that covers all splits. Without a split column, split directories in its paths give the split."""
    listing = read_labelled_table(table, root)
    if listing.splits != {""}:
        return listing
    splits = [find_split_in_path(PurePosixPath(scene.name).parts[:-1]) for scene in listing.scenes]
    labels = [scene.label for scene in listing.scenes]
    are_classes = is_one_to_one((split or label, label) for split, label in zip(splits, labels, strict=True))
    if not {TRAIN} < set(splits) - {"", UNLABELLED} or are_classes:
        return listing
    for scene, split in zip(listing.scenes, splits, strict=True):
        if split in ("", UNLABELLED):
            raise InputError(
                f"{table.path} lists images in split directories, but {scene.name} is in none. Add a 'split' column."
            )
    return listing.assign_splits(splits)


def _apply_default_split(listing: Listing, split: str, source: Path) -> Listing:
    """Give `split` to the scenes without one. Only a training split may be subdivided."""
    if split != TRAIN and (conflicts := sorted(listing.splits - {"", split})):
        raise InputError(f"{source} is named as the {split} split, but assigns images to the {conflicts[0]} split.")
    return listing.assign_splits(scene.split or split for scene in listing.scenes)


def _find_wrapper(directories: Sequence[Path], training_classes: Collection[str]) -> Path | None:
    """Return the one of sibling `directories` that contains the whole dataset or split, if it is not a class."""
    populated = [path for path in directories if contains_images(path)]
    if len(populated) != 1 or unicodedata.normalize("NFC", (candidate := populated[0]).name) in training_classes:
        return None
    children = list_subdirectories(candidate)
    has_table = bool(list_conventional_tables(candidate))
    if has_table or (is_generic_name(candidate.name) and children):
        return candidate
    if len(directories) > 1:
        # Its siblings are empty classes, unless it is recognisably a dataset.
        return candidate if any(identify_split(child.name) for child in children) else None
    is_class = len(children) < 2 and list_direct_images(candidate) and not list_table_paths(candidate)
    return None if is_class else candidate


def _is_placeholder_class(name: str, split: str, training_classes: Collection[str]) -> bool:
    """Return whether an only directory of images, such as `test/images` or `test/unknown`, names no class."""
    if name in training_classes:
        return False
    return is_generic_name(name) or (split not in ("", TRAIN) and name.lower() == "unknown")


def _require_distinct_directories(scenes: Sequence[FileScene]) -> None:
    """Raise `InputError` if symbolic links put one directory in two classes."""
    first_uses: dict[Path, tuple[Path, str]] = {}
    for directory, label in dict.fromkeys((scene.path.parent, scene.label) for scene in scenes):
        first_directory, first_label = first_uses.setdefault(directory.resolve(), (directory, label))
        if first_label != label:
            raise InputError(f"{first_directory} and {directory} are one directory in two classes. Remove a link.")


def _validate_scenes(scenes: Sequence[FileScene]) -> None:
    """Raise `InputError` for inconsistencies between directories or between tables."""
    first_by_label: dict[str, FileScene] = {}
    first_by_path: dict[Path, FileScene] = {}
    for scene in scenes:
        if (first := first_by_label.setdefault(fold_spelling(scene.label), scene)).label != scene.label:
            raise InputError(
                f"The labels {first.label!r} of {first.path} and {scene.label!r} of {scene.path} differ only in case "
                "or number format. Use one spelling, or distinct names."
            )
        if (first := first_by_path.setdefault(scene.path, scene)) is not scene:
            raise InputError(f"{scene.path} is listed in both the {first.split} and the {scene.split} table.")
        if scene.has_depth != scenes[0].has_depth:
            raise InputError(f"Only one of {scenes[0].path} and {scene.path} has a depth map. Give all or none.")


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)
