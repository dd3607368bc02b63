"""Finding and completing a local copy of a large benchmark, in any of its directory layouts.

Directories are listed, but no image is opened or passed to `stat`: Places365 has 1.8 million.

A list is an official text file of image paths, and an entry is one image that it names. A root is the directory into
which one of the benchmark's archives was unpacked, and to which the entries' paths are relative.

A category is a class as the lists spell it. A partition is one official split into training and test images. The quick
budget is a dataset's reduced form, with a fixed number of images per class.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from scene_lib.data.downloads import install_dataset, list_dataset_directories
from scene_lib.data.folders import hash_file_name, is_visible
from scene_lib.data.large_benchmarks import Archive, LargeBenchmark
from scene_lib.data.scene import FileScene
from scene_lib.data.scenes import DatasetMetadata
from scene_lib.data.split_lists import INDOOR_OUTDOOR, Entry, read_indoor, read_lines
from scene_lib.runtime import settings
from scene_lib.runtime.errors import UnavailableError


class _LocalCopy(NamedTuple):
    """One archive's copy at `root`: the directory of each category, and the required entries that are missing."""

    root: Path
    directories: dict[tuple[str, str], Path]
    missing: list[Entry]


def load_large_benchmark(benchmark: LargeBenchmark, per_class: int | None) -> tuple[list[FileScene], DatasetMetadata]:
    """Load a local copy. Missing lists are downloaded automatically, but images are not.

    Parameters
    ----------
    benchmark : LargeBenchmark
        MIT67, SUN397 or Places365.
    per_class : int or None
        The quick budget's image count per class, or None for all listed images.

    Returns
    -------
    scenes : list of FileScene
    metadata : DatasetMetadata
    """
    command = f"`scene-lib data download {benchmark.name}`"
    if absent := [archive for archive in benchmark.archives if not _find_roots(benchmark, archive)]:
        raise UnavailableError(
            f"{benchmark.name} is not in {settings.get_data_directory()}. It is a "
            f"{sum(archive.megabytes for archive in absent) / 1000:.1f} GB download, so request it explicitly: "
            f"{command}. Or unpack {' and '.join(archive.remote.urls[0] for archive in absent)} "
            f"in {settings.get_data_directory() / benchmark.name}."
        )
    entries = _load_entries(benchmark)
    entries = _select_lowest_hashes(entries, per_class) if per_class else entries
    copies = [_find_best_copy(benchmark, index, entries) for index in range(len(benchmark.archives))]
    for archive, copy in zip(benchmark.archives, copies, strict=True):
        _require_complete(benchmark, archive, copy)
    directories = [copy.directories if copy else {} for copy in copies]
    scenes = [
        FileScene(
            name=f"{label}/{file}", path=directories[archive][directory, category] / file, label=label, split=split
        )
        for label, file, split, category, directory, archive in sorted(entries)
    ]
    indoor = _load_indoor_flags(benchmark, {entry.label for entry in entries})
    return scenes, DatasetMetadata(
        benchmark.name, train=0, indoor=indoor, note=benchmark.note, benchmark=benchmark.name
    )


def download_large_benchmark(benchmark: LargeBenchmark) -> Path:
    """Download the lists, and each archive that has no complete local copy.

    Parameters
    ----------
    benchmark : LargeBenchmark
        MIT67, SUN397 or Places365.

    Returns
    -------
    Path
        The dataset directory that contains the last archive's images.
    """
    dataset_directories = list_dataset_directories(benchmark.name)

    def install_archive(archive: Archive) -> Path:
        return install_dataset(
            [dataset_directory / archive.directory_names[0] for dataset_directory in dataset_directories],
            archive.sources,
            benchmark.name,
        )

    if benchmark.mirror_has_lists and not _find_roots(benchmark, benchmark.archives[0]):
        install_archive(benchmark.archives[0])
    entries = _load_entries(benchmark)
    for index, archive in enumerate(benchmark.archives):
        if (copy := _find_best_copy(benchmark, index, entries)) and not copy.missing:
            root = copy.root
        else:
            root = install_archive(archive)
            _require_complete(benchmark, archive, _find_best_copy(benchmark, index, entries))
    return next(
        dataset_directory for dataset_directory in dataset_directories if root.is_relative_to(dataset_directory)
    )


def count_local_images(benchmark: LargeBenchmark) -> tuple[int, str | None]:
    """Count a benchmark's local JPEG files, without reading its split lists.

    Parameters
    ----------
    benchmark : LargeBenchmark
        MIT67, SUN397 or Places365.

    Returns
    -------
    image_count : int
        The total over the largest copy of each archive.
    directory : str or None
        The first dataset directory that contains one of those copies, if any.
    """
    matches = [
        max((sum(1 for _ in _iterate_image_names(root)), root) for root in roots)
        for archive in benchmark.archives
        if (roots := _find_roots(benchmark, archive))
    ]
    dataset_directories = (
        str(dataset_directory)
        for dataset_directory in list_dataset_directories(benchmark.name)
        for _, root in matches
        if root.is_relative_to(dataset_directory)
    )
    return sum(count for count, _ in matches), next(dataset_directories, None)


def _require_complete(benchmark: LargeBenchmark, archive: Archive, copy: _LocalCopy | None) -> None:
    if copy and copy.missing:
        example = Path(copy.missing[0].directory, copy.missing[0].file)
        raise UnavailableError(
            f"{copy.root} is not a complete copy of {archive.remote.name}: it lacks {len(copy.missing):,} of "
            f"the required images, such as {example}. Run `scene-lib data download {benchmark.name}`."
        )


def _load_entries(benchmark: LargeBenchmark) -> list[Entry]:
    """Parse the split lists, after downloading any that are missing and checking their line counts."""
    paths = {path.name: path for path in reversed(_find_paths(benchmark, *benchmark.line_counts))}
    if len(paths) < len(benchmark.line_counts):
        targets = [dataset_directory / "lists" for dataset_directory in list_dataset_directories(benchmark.name)]
        directory = install_dataset(
            targets,
            [benchmark.lists, *benchmark.list_mirrors],
            benchmark.name,
            f"The official split of {benchmark.name}",
        )
        paths = {name: directory / name for name in benchmark.line_counts}
    for name, expected_count in benchmark.line_counts.items():
        if (line_count := len(read_lines(paths[name]))) != expected_count:
            raise UnavailableError(
                f"{paths[name]} has {line_count:,} lines, and the official list has {expected_count:,}. "
                f"Remove it, and run `scene-lib data download {benchmark.name}`."
            )
    return benchmark.read(paths)


def _select_lowest_hashes(entries: Sequence[Entry], count: int) -> list[Entry]:
    """Select `count` entries per class of the first partition by name hash, at most half of them test images."""
    entries_by_label: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        entries_by_label[entry.label][entry.split.partition(",")[0]].append(entry)
    hash_name, selected = cache(hash_file_name), []
    for members in entries_by_label.values():
        test_count = min(count // 2, len(members["test"]))
        for split, quota in (("train", count - test_count), ("test", test_count)):
            lowest = sorted(members[split], key=lambda entry: hash_name(entry.file))[:quota]
            selected += [entry._replace(split=split) for entry in lowest]
    return selected


def _load_indoor_flags(benchmark: LargeBenchmark, labels: set[str]) -> dict[str, bool]:
    if benchmark.all_indoor:
        return dict.fromkeys(sorted(labels), True)
    if matches := _find_paths(benchmark, INDOOR_OUTDOOR):
        return read_indoor(matches[0])
    return {label: label.endswith("_indoor") for label in sorted(labels) if label.endswith(("_indoor", "_outdoor"))}


def _find_best_copy(benchmark: LargeBenchmark, archive_index: int, entries: Sequence[Entry]) -> _LocalCopy | None:
    """Return the first copy of an archive that has all its `entries`, else the copy that lacks the fewest."""
    entries_by_category: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.archive == archive_index:
            entries_by_category[entry.directory, entry.category].append(entry)
    copies = []
    for root in _find_roots(benchmark, benchmark.archives[archive_index]):
        copy, scanned_path, names = _LocalCopy(root, {}, []), None, set[str]()
        for (directory, category), members in entries_by_category.items():
            # Places365's "easy" edition has one directory for each class, named like library-indoor.
            flattened_directory = root / category.replace("/", "-")
            path = copy.directories[directory, category] = (
                flattened_directory if flattened_directory.is_dir() else root / directory
            )
            if path != scanned_path:
                scanned_path, names = path, {child.name for child in _list_children(path)}
            copy.missing.extend(entry for entry in members if entry.file not in names)
        if not copy.missing:
            return copy
        copies.append(copy)
    return min(copies, key=lambda copy: len(copy.missing), default=None)


def _find_roots(benchmark: LargeBenchmark, archive: Archive) -> list[Path]:
    """Return the candidate roots of `archive`. With a single archive, the dataset directory is one of them."""
    dataset_directories = list_dataset_directories(benchmark.name) if len(benchmark.archives) == 1 else []
    named_roots = [path for path in _find_paths(benchmark, *archive.directory_names) if path.is_dir()]
    return named_roots + [
        dataset_directory for dataset_directory in dataset_directories if any(_iterate_image_names(dataset_directory))
    ]


def _find_paths(benchmark: LargeBenchmark, *names: str) -> list[Path]:
    """Return the paths called `names` in the dataset's directories, or up to two levels below them."""
    matches, directories_at_depth = [], list_dataset_directories(benchmark.name)
    for depth in range(3):
        matches += [path for directory in directories_at_depth for name in names if (path := directory / name).exists()]
        if depth < 2:
            directories_at_depth = [
                path for directory in directories_at_depth for path in _list_subdirectories(directory)
            ]
    return matches


def _iterate_image_names(directory: Path, depth: int = 5) -> Iterator[str]:
    """Yield the names of the JPEG files below `directory`. `depth` bounds symlink cycles."""
    for child in _list_children(directory):
        if child.name.lower().endswith(".jpg"):
            yield child.name
        elif depth and child.is_dir():
            yield from _iterate_image_names(Path(child), depth - 1)


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(Path(child) for child in _list_children(directory) if child.is_dir())


def _list_children(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as children:
            return [child for child in children if is_visible(child.name)]
    except OSError:
        return []
