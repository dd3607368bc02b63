"""Expanding files, directories, zip archives and tables into the scenes to predict."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scene_lib.data.archives import extract_archive, is_archive
from scene_lib.data.camera import read_camera
from scene_lib.data.columns import read_column, read_label_column, read_split_column
from scene_lib.data.folders import is_visible, list_image_files
from scene_lib.data.labels import create_scenes
from scene_lib.data.scene import FileScene, Scene
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.data.table_discovery import PRIMARY_TABLE, list_conventional_tables
from scene_lib.data.tables import TABLE_SUFFIXES, MissingHeaderError, Table, parse_table
from scene_lib.runtime.errors import InputError, SkippedWarning


def gather_scenes(pictures: Any, depth: str | os.PathLike[str] | None = None) -> Scenes:
    """Collect the scenes to predict.

    Parameters
    ----------
    pictures : path, image, Scenes or a sequence of paths, images or arrays
        A directory or zip archive expands to all images in it, and a table to its rows, which need no labels.
        The label tables in a directory or archive supply its images' depth maps.
    depth : path, optional
        One image's depth map, or a directory of depth maps that have the same stems as the images.

    Returns
    -------
    Scenes
        In the order of `pictures`, and sorted by path within each directory, archive or table.
    """
    scenes = [scene for source in as_scenes(pictures) for scene in _expand_source(source)]
    return Scenes(scenes if depth is None else _attach_depth_maps(scenes, Path(depth)))


def _expand_source(source: Scene) -> Sequence[Scene]:
    if not isinstance(source, FileScene):
        return [source]
    path = source.path
    if path.is_dir() or is_archive(path):
        directory = path if path.is_dir() else extract_archive(path)
        if not (scenes := _list_directory_scenes(directory)):
            raise InputError(f"{path} contains no images.")
        return [replace(scene, name=str(path / scene.path.relative_to(directory))) for scene in scenes]
    if path.suffix.lower() in TABLE_SUFFIXES:
        return [replace(scene, name=str(scene.path)) for scene in _list_table_scenes(parse_table(path), path.parent)]
    return [source]


def _list_directory_scenes(root: Path) -> list[FileScene]:
    paths = list_image_files(root)
    directories = {root / parent for path in paths for parent in path.relative_to(root).parents}
    depth_scenes = {
        scene.path.resolve(): scene
        for directory in sorted(directories)
        for table_path in list_conventional_tables(directory)
        for scene in _read_depth_scenes(table_path, root)
    }
    depth_paths = {scene.depth_path.resolve() for scene in depth_scenes.values() if scene.depth_path}
    return [
        replace(depth_scenes[resolved], path=path) if resolved in depth_scenes else FileScene(name="", path=path)
        for path in paths
        if (resolved := path.resolve()) not in depth_paths
    ]


def _list_table_scenes(table: Table, root: Path) -> list[FileScene]:
    """Return a table's scenes. Prediction needs neither labels nor splits, so invalid ones are left empty."""
    try:
        labels, splits = read_label_column(table), read_split_column(table)[0]
    except InputError:
        labels = splits = table.get_column(None)
    return create_scenes(table, root, labels, splits)


def _read_depth_scenes(table_path: Path, root: Path) -> list[FileScene]:
    try:
        table = parse_table(table_path)
        return _list_table_scenes(table, root) if any(read_column(table, "depth")) else []
    except InputError as error:
        if table_path.name.lower() == PRIMARY_TABLE or not isinstance(error, MissingHeaderError):
            warnings.warn(f"The images are read without their table. {error}", SkippedWarning, stacklevel=1)
        return []


def _attach_depth_maps(scenes: list[Scene], depth: Path) -> Iterator[Scene]:
    if not depth.exists():
        raise InputError(f"--depth: {depth} does not exist.")
    if depth.is_file() and len(scenes) > 1:
        raise InputError(f"--depth names one file for {len(scenes)} images. Pass a directory of depth maps instead.")
    directory = depth if depth.is_dir() else depth.parent
    camera_paths = [parent / "camera.json" for parent in (directory, directory.absolute().parent)]
    intrinsics, units_per_metre = read_camera(next(filter(Path.exists, camera_paths), camera_paths[0]))
    depth_paths_by_stem = defaultdict(list)
    for path in directory.iterdir() if depth.is_dir() else ():
        if is_visible(path.name) and path.suffix.lower() in (".png", ".npy"):
            depth_paths_by_stem[path.stem].append(path)
    image_by_depth_path: dict[Path, Path] = {}
    for scene in scenes:
        if not isinstance(scene, FileScene):
            raise InputError(f"depth= matches files by name, and {scene.name} is not a file.")
        if len(matches := depth_paths_by_stem[scene.path.stem] if depth.is_dir() else [depth]) != 1:
            raise InputError(f"--depth: {depth} contains {len(matches)} maps named {scene.path.stem}; expected one.")
        if (other_image := image_by_depth_path.setdefault(matches[0], scene.path)) != scene.path:
            raise InputError(f"--depth: {matches[0]} could belong to {other_image} or to {scene.path}.")
        yield replace(scene, depth_path=matches[0], depth_units_per_metre=units_per_metre, intrinsics=intrinsics)
