"""Listing the image files and subdirectories of a directory tree.

The library marks the directories that it creates for its outputs with the file `OUTPUT_MARK`. Heat maps are the PNG
images that it writes to explain predictions. The quick budget is a dataset's reduced form, with a fixed number of
images per class.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from scene_lib.data.images import is_image
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import HEAT_MAP_NAME, OUTPUT_MARK, is_heat_map


def list_image_files(directory: Path, other_trees: Sequence[Path] = ()) -> list[Path]:
    """List the images in and below a directory, without hidden files or the library's heat maps.

    A symbolic link to a directory is followed unless its target is listed anyway, or contains a listed directory.
    A dangling link is included, so that it is reported as unreadable.

    Parameters
    ----------
    directory : Path
        The root of the tree.
    other_trees : sequence of Path
        Resolved directories that the caller lists separately. Links into them are not followed.

    Returns
    -------
    list of Path
        Paths that start with `directory`, sorted.
    """
    return sorted(_walk_images(directory, other_trees), key=Path.as_posix)


def contains_images(directory: Path) -> bool:
    """Return whether a directory contains an image, stopping at the first.

    Parameters
    ----------
    directory : Path
        Searched recursively.

    Returns
    -------
    bool
        True if `list_image_files` would list anything.
    """
    return any(_walk_images(directory, ()))


def list_direct_images(directory: Path) -> list[Path]:
    """List the images in a directory, but not in its subdirectories.

    Parameters
    ----------
    directory : Path
        An existing directory.

    Returns
    -------
    list of Path
        Sorted.
    """
    return sorted(_select_images(directory, [path.name for path in directory.iterdir() if not path.is_dir()]))


def list_subdirectories(parent: Path) -> list[Path]:
    """List the subdirectories that may be classes or splits.

    Parameters
    ----------
    parent : Path
        A directory of a dataset. A dangling link in it raises `InputError`, since it may stand for a whole class.

    Returns
    -------
    list of Path
        Sorted, without hidden directories, links to an ancestor, or output directories that contain no input image.
    """
    resolved_parent = parent.resolve()
    subdirectories = []
    for path in sorted((path for path in parent.iterdir() if is_visible(path.name)), key=Path.as_posix):
        if path.is_dir():
            is_output_only = (path / OUTPUT_MARK).exists() and not contains_images(path)
            if not is_output_only and not resolved_parent.is_relative_to(path.resolve()):
                subdirectories.append(path)
        elif _is_dangling_link(path) and not is_image(path):
            raise InputError(f"{path} is a link to {path.readlink()}, which does not exist. Repair or remove the link.")
    return subdirectories


def hash_file_name(file_name: str) -> bytes:
    """Compute the sort key by which the quick budget selects files.

    Parameters
    ----------
    file_name : str
        A base name, without directories.

    Returns
    -------
    bytes
        Its SHA-256.
    """
    return hashlib.sha256(os.fsencode(file_name)).digest()


def is_visible(name: str) -> bool:
    """Return whether a directory entry may be part of a dataset.

    Parameters
    ----------
    name : str
        A base name, without directories.

    Returns
    -------
    bool
        False for a hidden entry, and for the metadata directories of macOS and Synology.
    """
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _walk_images(directory: Path, other_trees: Sequence[Path]) -> Iterator[Path]:
    listed_trees = [directory.resolve(), *other_trees]
    visited: set[Path] = set()
    for parent_name, subdirectory_names, file_names in os.walk(directory, onerror=_raise_denied, followlinks=True):
        parent = Path(parent_name)
        if (resolved_parent := parent.resolve()) in visited:
            subdirectory_names.clear()
            continue
        visited.add(resolved_parent)
        subdirectory_names[:] = [
            name
            for name in sorted(filter(is_visible, subdirectory_names))
            if not _is_redundant_link(resolved_parent / name, listed_trees)
        ]
        yield from _select_images(parent, file_names)


def _is_redundant_link(path: Path, listed_trees: Sequence[Path]) -> bool:
    """Return whether `path` links to an ancestor of itself or of a listed tree, or to a visible part of such a tree."""
    if not path.is_symlink():
        return False
    target = path.resolve()
    return any(tree.is_relative_to(target) for tree in (path.parent, *listed_trees)) or any(
        target.is_relative_to(tree) and all(map(is_visible, target.relative_to(tree).parts)) for tree in listed_trees
    )


def _select_images(directory: Path, file_names: Sequence[str]) -> Iterator[Path]:
    is_output_directory = OUTPUT_MARK in file_names
    for name in filter(is_visible, file_names):
        path = directory / name
        if not is_image(path):
            if _is_dangling_link(path):
                yield path
        elif not ((is_output_directory or HEAT_MAP_NAME.fullmatch(name)) and is_heat_map(path)):
            yield path


def _is_dangling_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _raise_denied(error: OSError) -> None:
    """Raise for a directory without read permission, which `os.walk` would silently omit."""
    if isinstance(error, PermissionError):
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")
