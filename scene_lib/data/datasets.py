"""`load_dataset`: loading a benchmark or a user's labelled images as `Scenes`, in full or as a quick subset.

A part is one separately downloaded dataset: a `Benchmark` is its own only part, and a `Combination` has several.

`Scenes` is a sequence of images with their labels. Its `about` is the dataset's metadata. The budget selects the whole
dataset ("full") or a fixed number of images per class ("quick"). A protocol is a dataset's rule for dividing its images
into training and test sets. The rooms are the built-in dataset of synthetic indoor and outdoor images, named "rooms".
"""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from scene_lib.data import rooms
from scene_lib.data.archives import is_archive
from scene_lib.data.benchmarks import BENCHMARKS, Benchmark, Combination
from scene_lib.data.downloads import install_dataset, list_dataset_directories
from scene_lib.data.folders import hash_file_name
from scene_lib.data.large_benchmarks import LARGE_BENCHMARKS
from scene_lib.data.layouts import read_layout
from scene_lib.data.local_copies import count_local_images, download_large_benchmark, load_large_benchmark
from scene_lib.data.rendered import create_rendered_scenes
from scene_lib.data.scene import FileScene, Scene
from scene_lib.data.scenes import DatasetMetadata, Scenes
from scene_lib.data.screening import screen_scenes
from scene_lib.data.splits import validate_classes
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError, UnavailableError

QUICK_PER_CLASS = 60
ROOMS_PER_CLASS = 200
MAX_AUTOMATIC_DOWNLOAD_MEGABYTES = 500
DOWNLOADS = (*BENCHMARKS, *LARGE_BENCHMARKS)
INDOOR_OUTDOOR_SUFFIX = "-in-out"


def load_dataset(
    dataset: str | os.PathLike[str], budget: str = "full", per_class: int = QUICK_PER_CLASS, for_training: bool = False
) -> Scenes:
    """Load a benchmark, or a user's labelled images.

    Parameters
    ----------
    dataset : str or path
        A benchmark's name; "NAME-in-out" for its `relabel_indoor_outdoor` form; or the path of a directory, zip archive
        or label table. A user's images are all decoded, and unreadable ones are listed in `about.skipped`.
    budget : {"full", "quick"}, default="full"
        "full" is the dataset's protocol. "quick" keeps the `per_class` images of each class whose file names have
        the lowest SHA-256, and splits each class in half unless there is an official split. Of MIT67, SUN397 and
        Places365 it keeps the lowest in each subset of the first official split.
    per_class : int, default=60
        The number of images of each class under the quick budget.
    for_training : bool, default=False
        Whether to raise `InputError`, before decoding a user's images, if their classes cannot be learned.

    Returns
    -------
    Scenes
        The images, labels and split. `about.note` states how validation or unlabelled images were treated.

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> len(scenes) == 2 * len(scenes.classes)
    True
    >>> sl.load_dataset("rooms-in-out", budget="quick", per_class=2).classes
    ['indoor', 'outdoor']
    """
    if budget not in ("quick", "full"):
        raise InputError(f"budget must be 'quick' or 'full', not {budget!r}.")
    if per_class < 2:
        raise InputError(f"per_class must be at least 2, not {per_class}.")
    scenes: Sequence[Scene]
    if (
        isinstance(dataset, str)
        and dataset.endswith(INDOOR_OUTDOOR_SUFFIX)
        and dataset.removesuffix(INDOOR_OUTDOOR_SUFFIX) in (*DOWNLOADS, "rooms")
    ):
        return relabel_indoor_outdoor(load_dataset(dataset.removesuffix(INDOOR_OUTDOOR_SUFFIX), budget, per_class))
    if dataset == "rooms":
        scenes = create_rendered_scenes(ROOMS_PER_CLASS)
        metadata = DatasetMetadata("rooms", train=100, rendered=True, indoor=rooms.INDOOR)
    elif isinstance(dataset, str) and dataset in BENCHMARKS:
        scenes, metadata = _load_benchmark(BENCHMARKS[dataset], per_class if budget == "quick" else None)
    elif isinstance(dataset, str) and dataset in LARGE_BENCHMARKS:
        scenes, metadata = load_large_benchmark(LARGE_BENCHMARKS[dataset], per_class if budget == "quick" else None)
    else:
        user_scenes = _load_path(dataset)
        if for_training:
            validate_classes(user_scenes)
        user_scenes = screen_scenes(user_scenes)
        scenes, metadata = user_scenes.items, user_scenes.about
    if budget == "quick":
        return Scenes(_select_lowest_hashes(scenes, per_class), replace(metadata, budget="quick", train=0.5))
    return Scenes(scenes, metadata)


def relabel_indoor_outdoor(scenes: Scenes) -> Scenes:
    """Relabel scenes as "indoor" or "outdoor".

    Parameters
    ----------
    scenes : Scenes
        A dataset. Classes that are not in its `about.indoor` are dropped.

    Returns
    -------
    Scenes
        Half of each class is for training, unless the scenes have a split.
    """
    metadata, is_indoor = scenes.about, scenes.about.indoor
    relabelled = [
        replace(scene, label="indoor" if is_indoor[scene.label] else "outdoor")
        for scene in scenes
        if scene.label in is_indoor
    ]
    if len({scene.label for scene in relabelled}) < 2:
        raise InputError(f"{metadata.name} does not have both indoor and outdoor classes in `about.indoor`.")
    metadata = replace(
        metadata, name=metadata.name + INDOOR_OUTDOOR_SUFFIX, train=0.5, indoor={"indoor": True, "outdoor": False}
    )
    return Scenes(relabelled, metadata)


def download_dataset(name: str) -> Path:
    """Download a benchmark, unless there is a complete local copy.

    Parameters
    ----------
    name : str
        One of `DOWNLOADS`.

    Returns
    -------
    Path
        The copy's directory. For a combination of benchmarks, that of its last part.
    """
    if name in LARGE_BENCHMARKS:
        return download_large_benchmark(LARGE_BENCHMARKS[name])
    if name not in BENCHMARKS:
        raise InputError(f"There is no download named {name!r}. Choose from {', '.join(DOWNLOADS)}.")
    return [_download_part(part, name) for part in BENCHMARKS[name].parts].pop()


def _download_part(part: Benchmark, name: str) -> Path:
    """Return the directory of a complete copy of one part of the benchmark `name`, downloading it if necessary."""
    for directory, scenes in _find_local_copies(part).items():
        if not _describe_count_mismatch(part, scenes, None):
            return directory
    return install_dataset(list_dataset_directories(part.name), part.sources, name, part_name=part.name)


def list_datasets() -> list[dict[str, Any]]:
    """Describe the built-in datasets and their local copies.

    Returns
    -------
    list of dict
        One for each dataset. "here" is the image count of its largest local copy, and "folder" is the directory of
        that copy's last part.
    """
    fields = ("name", "classes", "images", "here", "megabytes", "folder", "credit")
    rows: list[tuple[Any, ...]] = []
    for benchmark in BENCHMARKS.values():
        local_counts, directories = zip(*map(_find_largest_copy, benchmark.parts), strict=True)
        rows.append(
            (
                benchmark.name,
                len(benchmark.counts),
                sum(benchmark.counts.values()),
                sum(local_counts),
                sum(part.megabytes for part in benchmark.parts),
                directories[-1],
                "; ".join(part.credit for part in benchmark.parts),
            )
        )
    for large_benchmark in LARGE_BENCHMARKS.values():
        local_count, directory = count_local_images(large_benchmark)
        rows.append(
            (
                large_benchmark.name,
                large_benchmark.classes,
                large_benchmark.images,
                local_count,
                large_benchmark.megabytes,
                directory,
                large_benchmark.credit,
            )
        )
    image_count = len(rooms.INDOOR) * ROOMS_PER_CLASS
    rows.append(("rooms", len(rooms.INDOOR), image_count, image_count, 0, None, "Rendered by scene_lib"))
    return [dict(zip(fields, row, strict=True)) for row in rows]


def _find_largest_copy(part: Benchmark) -> tuple[int, str | None]:
    local_copies = _find_local_copies(part)
    return max(((len(scenes), str(directory)) for directory, scenes in local_copies.items()), default=(0, None))


def _find_local_copies(benchmark: Benchmark) -> dict[Path, list[FileScene]]:
    """Return the copies in the data directory and in the cache, complete or not."""
    return {
        directory: scenes
        for directory in list_dataset_directories(benchmark.name)
        if (scenes := benchmark.read(directory))
    }


def _load_benchmark(
    benchmark: Benchmark | Combination, per_class: int | None
) -> tuple[list[FileScene], DatasetMetadata]:
    scenes_by_part = [(part, _load_part(part, benchmark.name, per_class)) for part in benchmark.parts]
    note = " ".join(filter(None, (part.caveat(scenes) for part, scenes in scenes_by_part)))
    indoor = {label: label in benchmark.indoor for label in benchmark.counts}
    metadata = DatasetMetadata(
        benchmark.name, train=benchmark.train or 0, indoor=indoor, note=note, benchmark=benchmark.name
    )
    return [scene for _, scenes in scenes_by_part for scene in scenes], metadata


def _load_part(part: Benchmark, name: str, per_class: int | None) -> list[FileScene]:
    """Return the scenes of one part of the benchmark `name`."""
    copies = _find_local_copies(part)
    if not copies:
        if part.megabytes > MAX_AUTOMATIC_DOWNLOAD_MEGABYTES:
            raise UnavailableError(
                f"{part.name} is not in {settings.get_data_directory()}. It is a {part.megabytes / 1000:.1f} GB "
                f"download, so request it explicitly: `scene-lib data download {name}`."
            )
        directory = _download_part(part, name)
        copies = {directory: part.read(directory)}
    directory, scenes = min(copies.items(), key=lambda copy: bool(_describe_count_mismatch(part, copy[1], per_class)))
    if mismatch := _describe_count_mismatch(part, scenes, per_class):
        alternative = "" if _describe_count_mismatch(part, scenes, QUICK_PER_CLASS) else " or use the quick budget"
        raise UnavailableError(
            f"{directory} is not a complete copy of {part.name}: {mismatch}. "
            f"Run `scene-lib data download {name}`{alternative}."
        )
    return scenes


def _describe_count_mismatch(benchmark: Benchmark, scenes: Sequence[Scene], per_class: int | None) -> str:
    """Describe the first class whose image count does not suit the budget; return an empty string if all do."""
    actual_counts = Counter(scene.label for scene in scenes)
    for label in sorted(actual_counts.keys() | benchmark.counts.keys()):
        expected_count = benchmark.counts.get(label, 0)
        if not min(expected_count, per_class or expected_count) <= actual_counts[label] <= expected_count:
            return f"it has {actual_counts[label]} images of {label!r}, not {expected_count}"
    return ""


def _load_path(dataset: str | os.PathLike[str]) -> Scenes:
    path = Path(dataset).expanduser().absolute()
    if not dataset or not path.exists():
        raise InputError(f"{str(dataset)!r} is neither a path nor a benchmark ({', '.join([*DOWNLOADS, 'rooms'])}).")
    listing = read_layout(path)
    name = path.stem if is_archive(path) else (path if path.is_dir() else path.parent).resolve().name
    # Results on a user's dataset must be distinguishable from those on a benchmark of the same name.
    name = f"{name}/" if name in (*DOWNLOADS, "rooms") else name
    return Scenes(listing.scenes, DatasetMetadata(name, note=" ".join(listing.notes), skipped=tuple(listing.skipped)))


def _select_lowest_hashes(scenes: Sequence[Scene], count: int) -> list[Scene]:
    """Select the `count` scenes of each class whose file names have the lowest hashes, preserving their order."""
    by_class: dict[str, list[Scene]] = defaultdict(list)
    for scene in scenes:
        by_class[scene.label].append(scene)
    selected = {scene for members in by_class.values() for scene in sorted(members, key=_hash_scene_name)[:count]}
    return [scene for scene in scenes if scene in selected]


def _hash_scene_name(scene: Scene) -> bytes:
    return hash_file_name(PurePosixPath(scene.name).name)
