"""MIT67, SUN397 and Places365, on miniature copies in the official layouts."""

import hashlib
import json
import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from sklearn.dummy import DummyClassifier

import scene_lib as sl
from scene_lib.data import split_lists
from scene_lib.data.datasets import download_dataset, list_datasets
from scene_lib.data.downloads import Remote
from scene_lib.data.large_benchmarks import LARGE_BENCHMARKS
from scene_lib.data.local_copies import _select_lowest_hashes
from scene_lib.runtime import settings

# In the order of Places365's class indices, which differs from the alphabetical order of the labels.
CATEGORIES = ["/f/field/wild", "/f/field_road", "/l/library/indoor"]


def write_dataset(directory, images, list_files):
    """Write the split lists, and distinct images in every format that SUN397's .jpg files contain."""
    for index, name in enumerate(images):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (2 + index % 16, 2 + index // 16), "red")
        image.save(directory / name, ["JPEG", "PNG", "GIF", "BMP"][index % 4])
    for name, lines in list_files.items():
        (directory / name).write_text("\n".join(lines))


def list_mit67_files():
    names = [f"{label}/a room {image_index}.jpg" for image_index in range(7) for label in ("stairscase", "livingroom")]
    return [f"Images/{name}" for name in names], {"TrainImages.txt": names[:8], "TestImages.txt": names[8:12]}


def list_sun397_files():
    list_files = {}
    for index, (train, test) in enumerate(split_lists.PARTITIONS):
        for name, steps in ((train, (0, 1)), (test, (2, 3))):
            list_files[name] = [
                f"{category}/sun_{(index + step) % 11}.jpg" for category in CATEGORIES for step in steps
            ]
    return [
        f"SUN397{category}/sun_{image_index}.jpg" for category in CATEGORIES for image_index in range(12)
    ], list_files


def list_places365_files():
    train = [
        (f"{category}/{image_index:08}.jpg", class_index)
        for class_index, category in enumerate(CATEGORIES)
        for image_index in range(20)
    ]
    validation = [(f"Places365_val_{image_index:08}.jpg", image_index % 3) for image_index in range(6)]
    return [f"data_256{name}" for name, _ in train] + [f"val_256/{name}" for name, _ in validation], {
        split_lists.CATEGORIES: [f"{category} {class_index}" for class_index, category in enumerate(CATEGORIES)],
        split_lists.INDOOR_OUTDOOR: [f"{category} {1 if 'indoor' in category else 2}" for category in CATEGORIES],
        split_lists.PLACES_TRAIN: [f"{name} {class_index}" for name, class_index in train],
        split_lists.PLACES_VALIDATION: [f"{name} {class_index}" for name, class_index in validation],
    }


@pytest.fixture
def miniature(monkeypatch):
    """`miniature(name)` writes a small copy in the data directory, and patches the expected list lengths."""

    def write_miniature(name):
        images, list_files = {
            "mit67": list_mit67_files,
            "sun397": list_sun397_files,
            "places365": list_places365_files,
        }[name]()
        write_dataset(settings.get_data_directory() / name, images, list_files)
        lines = {file: len(list_files[file]) for file in LARGE_BENCHMARKS[name].line_counts}
        monkeypatch.setitem(LARGE_BENCHMARKS, name, replace(LARGE_BENCHMARKS[name], line_counts=lines))
        return settings.get_data_directory() / name

    return write_miniature


def get_scene_names(scenes):
    return {scene.name for scene in scenes}


def test_mit67_uses_the_listed_images_only(miniature):
    miniature("mit67")
    scenes = sl.load_dataset("mit67")
    assert scenes.about.indoor == {"living_room": True, "staircase": True}
    train, test = sl.split_scenes(scenes, seed=12)
    assert len(train) == 8
    assert get_scene_names(scenes[test]) == {
        f"{label}/a room {image_index}.jpg" for label in scenes.classes for image_index in (4, 5)
    }


def test_sun397_seed_selects_official_partition(miniature):
    miniature("sun397")
    scenes = sl.load_dataset("sun397")
    assert scenes.classes == ["field_road", "field_wild", "library_indoor"]
    assert scenes.about.indoor == {"library_indoor": True}
    assert {scene.image().mode for scene in scenes} == {"RGB"}
    result = sl.evaluate(DummyClassifier(), scenes, splits=10)
    for index, scores in enumerate(result.correctness):
        train, test = (
            {f"{label}/sun_{(index + step) % 11}.jpg" for label in scenes.classes for step in steps}
            for steps in ((0, 1), (2, 3))
        )
        assert get_scene_names(scenes[sl.split_scenes(scenes, index).train]) == train
        assert get_scene_names(scenes[np.isfinite(scores)]) == test
    with pytest.raises(sl.InputError, match="10 official partitions"):
        sl.evaluate(DummyClassifier(), scenes, splits=11)


def test_sun397_fingerprint_depends_on_last_partition(miniature):
    last_list_path = miniature("sun397") / "Testing_10.txt"
    original_fingerprint = sl.load_dataset("sun397").fingerprint
    last_list_path.write_text(last_list_path.read_text().replace("sun_1.jpg", "sun_5.jpg"))
    assert sl.load_dataset("sun397").fingerprint != original_fingerprint


def test_places365_maps_class_indices_by_category_file(miniature):
    directory = miniature("places365")
    scenes = sl.load_dataset("places365")
    tested = sorted((scene.path.name, scene.label) for scene in scenes[sl.split_scenes(scenes).test])
    assert [label for _, label in tested] == ["field_wild", "field_road", "library_indoor"] * 2
    assert scenes.about.indoor == {"field_wild": False, "field_road": False, "library_indoor": True}
    (directory / split_lists.INDOOR_OUTDOOR).unlink()
    assert sl.load_dataset("places365").about.indoor == {"library_indoor": True}


@pytest.mark.parametrize("budget", ["quick", "full"])
def test_load_dataset_accesses_no_image_file(miniature, monkeypatch, budget):
    miniature("places365")
    accessed_paths = []
    for owner, name in ((os, "stat"), (Path, "open")):
        wrapped = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda path, *a, wrapped=wrapped, **k: accessed_paths.append(path) or wrapped(path, *a, **k)
        )
    assert len(sl.load_dataset("places365", budget)) == 66
    assert {Path(path).suffix for path in accessed_paths} & {".txt", ".jpg"} == {".txt"}


@pytest.mark.parametrize(("name", "train"), [("mit67", 3), ("sun397", 2), ("places365", 3)])
def test_quick_budget_has_both_splits_and_requires_only_selected_images(miniature, name, train):
    directory = miniature(name)
    full, quick = sl.load_dataset(name), sl.load_dataset(name, "quick", per_class=5)
    for indices, quick_indices, count in zip(
        sl.split_scenes(full), sl.split_scenes(quick, seed=11), (train, 2), strict=True
    ):
        for label in full.classes:
            files = [scene.path.name for scene in full[indices] if scene.label == label]
            lowest = sorted(files, key=lambda file: hashlib.sha256(file.encode()).digest())[:count]
            assert {scene.path.name for scene in quick[quick_indices] if scene.label == label} == set(lowest)
    for path in set(directory.rglob("*.jpg")) - {scene.path for scene in quick}:
        path.unlink()
    assert sl.load_dataset(name, "quick", per_class=5).fingerprint == quick.fingerprint
    with pytest.raises(sl.UnavailableError, match=rf"not a complete copy.*such as .*\.jpg.*data download {name}"):
        sl.load_dataset(name)


EASY_LAYOUT_MOVES = {
    f"data_256{category}": f"places365_standard/train/{category[3:].replace('/', '-')}" for category in CATEGORIES
} | {
    f"val_256/Places365_val_{image_index:08}.jpg": (
        f"places365_standard/val/{category[3:].replace('/', '-')}/Places365_val_{image_index:08}.jpg"
    )
    for image_index, category in enumerate(CATEGORIES * 2)
}


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("mit67", {"Images": "indoorCVPR_09/Images"}),
        ("mit67", {"Images/stairscase": "stairscase", "Images/livingroom": "livingroom"}),
        ("sun397", {"SUN397/f": "f", "SUN397/l": "l", "Testing_01.txt": "Partitions/Testing_01.txt"}),
        ("sun397", {"SUN397/f": "SUN397/SUN397/f", "SUN397/l": "SUN397/SUN397/l"}),
        ("places365", {"data_256": "data_256_standard", "val_256": "val/val_large"}),
        ("places365", EASY_LAYOUT_MOVES),
    ],
)
def test_alternative_directory_layouts_give_same_dataset(miniature, name, moves):
    directory = miniature(name)
    original_fingerprint = sl.load_dataset(name).fingerprint
    for old, new in moves.items():
        os.renames(directory / old, directory / new)
    assert sl.load_dataset(name).fingerprint == original_fingerprint


@pytest.mark.parametrize("name", LARGE_BENCHMARKS)
def test_download_dataset_unpacks_official_archives(miniature, monkeypatch, tmp_path, name):
    directory = miniature(name)
    original_fingerprint, images = sl.load_dataset(name).fingerprint, len(list(directory.rglob("*.jpg")))
    original = directory.rename(tmp_path / "original")
    (original / "texts").mkdir()
    for path in original.glob("*.txt"):
        shutil.copy(path, original / "texts")

    def save_manual_copy(remote, root, base):
        path, (stem, _, suffix) = settings.get_data_directory() / remote.name, remote.name.partition(".")
        if suffix == "txt":
            shutil.copy(original / remote.name, path)
        else:
            shutil.make_archive(path.with_name(stem), {"tar.gz": "gztar"}.get(suffix, suffix), root, base)
        return replace(remote, checksum="md5:" + hashlib.md5(path.read_bytes()).hexdigest())

    with pytest.raises(
        sl.UnavailableError, match=rf"(?s)could not be downloaded.*save .* in {settings.get_data_directory()}"
    ):
        download_dataset(name)
    benchmark = LARGE_BENCHMARKS[name]
    archives = [
        replace(archive, remote=save_manual_copy(archive.remote, original, archive.directory_names[0]))
        for archive in benchmark.archives
    ]
    remotes = [save_manual_copy(remote, original / "texts", ".") for remote in benchmark.lists.remotes]
    monkeypatch.setitem(
        LARGE_BENCHMARKS, name, replace(benchmark, archives=archives, lists=replace(benchmark.lists, remotes=remotes))
    )
    with pytest.raises(sl.UnavailableError, match=rf"GB download, so request it.*download {name}.*unpack http"):
        sl.load_dataset(name, "quick")
    assert download_dataset(name) == directory
    assert sl.load_dataset(name).fingerprint == original_fingerprint
    assert [(row["here"], row["folder"]) for row in list_datasets() if row["name"] == name] == [
        (images, str(directory))
    ]

    # Lists download automatically; an incomplete directory is preserved, and the cache gets a complete one.
    shutil.rmtree(directory / "lists")
    sl.load_dataset(name)[-1].path.unlink()
    download_dataset(name)
    repaired = sl.load_dataset(name)
    assert repaired.fingerprint == original_fingerprint
    assert repaired[-1].path.is_relative_to(settings.get_cache_directory())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\nPlaces365_val_00000005.jpg 2", "", "has 5 lines, and the official list has 6"),
        ("jpg 2", "jpg 3", "the class 3"),
        ("jpg 2", "jpg", "a name and an integer"),
    ],
)
def test_corrupt_split_list_error_names_file(miniature, old, new, message):
    path = miniature("places365") / split_lists.PLACES_VALIDATION
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(sl.InputError, match=f"{path}.*{message}"):
        sl.load_dataset("places365")


def test_official_mit67_lists_match_checksums_and_counts(shared):
    paths = {
        remote.name: shared / "reference/mit67" / remote.name for remote in LARGE_BENCHMARKS["mit67"].lists.remotes
    }
    for remote in LARGE_BENCHMARKS["mit67"].lists.remotes:
        assert remote.checksum == "md5:" + hashlib.md5(paths[remote.name].read_bytes()).hexdigest()
    entries = split_lists.read_mit67(paths)
    assert Counter(entry.split for entry in entries) == {"train": 5360, "test": 1340}
    assert len({(entry.label, entry.file) for entry in entries}) == 6700
    assert set(split_lists._RESPELLED) < {entry.directory for entry in entries}
    assert list(Counter(entry.label for entry in _select_lowest_hashes(entries, 60)).values()) == [60] * 67


def test_first_official_sun397_partition_has_fifty_images_per_class_and_split(shared, monkeypatch):
    directory = shared / "reference/sun397"
    monkeypatch.setattr(split_lists, "PARTITIONS", split_lists.PARTITIONS[:1])
    entries = split_lists.read_sun397({name: directory / name for name in split_lists.PARTITIONS[0]})
    assert list(Counter((entry.label, entry.split) for entry in entries).values()) == [50] * 2 * 397
    assert {entry.label for entry in entries} == set(
        map(split_lists.get_class_label, split_lists.read_lines(directory / "ClassName.txt"))
    )


def test_official_places365_categories_match_indoor_flags(shared):
    directory = shared / "reference/places365"
    classes = [
        split_lists.get_class_label(category)
        for category in split_lists.read_categories(directory / split_lists.CATEGORIES)
    ]
    indoor = split_lists.read_indoor(directory / split_lists.INDOOR_OUTDOOR)
    assert (len(set(classes)), classes[212], list(indoor)) == (365, "library_indoor", classes)
    assert classes != sorted(classes)
    assert (indoor["kitchen"], indoor["coast"]) == (True, False)


def compute_checksum(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


@pytest.fixture
def sun397_shards(miniature, monkeypatch):
    """Replace the miniature SUN397's images by two Parquet files; return them and the original fingerprint."""
    directory = miniature("sun397")
    fingerprint = sl.load_dataset("sun397").fingerprint
    categories = CATEGORIES[::-1]
    rows = [
        {"image": {"bytes": path.read_bytes(), "path": path.name}, "label": index}
        for index, category in enumerate(categories)
        for path in sorted((directory / f"SUN397{category}").iterdir())
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": categories}}}})}
    shutil.rmtree(directory / "SUN397")
    (directory / "data").mkdir()
    shards = [directory / f"data/train-{index:05}-of-00002-abc.parquet" for index in range(2)]
    for index, shard in enumerate(shards):
        parquet.write_table(pyarrow.Table.from_pylist(rows[index::2], metadata=metadata), shard)
    monkeypatch.setattr("scene_lib.data.sun397.SHARD_COUNT", 2)
    return shards, fingerprint


def test_local_parquet_files_give_same_dataset(sun397_shards):
    shards, fingerprint = sun397_shards
    download_dataset("sun397")
    assert sl.load_dataset("sun397").fingerprint == fingerprint
    assert all(shard.exists() for shard in shards)


def test_parquet_mirror_is_verified_and_gives_same_dataset(sun397_shards, serve, monkeypatch):
    shards, fingerprint = sun397_shards
    files, urls = [], {}
    for shard in shards:
        name, content = f"data/{shard.name}", shard.read_bytes()
        files.append(SimpleNamespace(rfilename=name, lfs=SimpleNamespace(sha256=hashlib.sha256(content).hexdigest())))
        urls[name] = serve(content, f"/{name}")
        shard.unlink()
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *_, **__: SimpleNamespace(sha="abc", siblings=files))
    monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda _, name, **__: urls[name])
    archive = replace(LARGE_BENCHMARKS["sun397"].archives[0], remote=Remote((serve(b"<html>"),), None))
    monkeypatch.setitem(LARGE_BENCHMARKS, "sun397", replace(LARGE_BENCHMARKS["sun397"], archives=(archive,)))
    first_shard, last_shard = map(serve.get_resource, urls.values())
    last_shard.content += b"!"
    with pytest.raises(sl.UnavailableError, match=r"00001-of-00002-abc\.parquet: the file has the wrong checksum"):
        download_dataset("sun397")
    last_shard.content = last_shard.content[:-1]
    download_dataset("sun397")
    assert sl.load_dataset("sun397").fingerprint == fingerprint
    assert len(first_shard.requested_offsets) == 1


def test_parquet_errors_name_their_cause(sun397_shards, monkeypatch):
    shard = sun397_shards[0][1]
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(sl.UnavailableError, match=f"{shard} could not be unpacked"):
        download_dataset("sun397")
    monkeypatch.setattr("scene_lib.data.sun397.find_spec", lambda _: None)
    with pytest.raises(sl.UnavailableError, match="pip install pyarrow"):
        download_dataset("sun397")


def test_missing_partition_lists_come_from_mirror(miniature, serve, monkeypatch):
    directory = miniature("sun397")
    fingerprint, benchmark = sl.load_dataset("sun397").fingerprint, LARGE_BENCHMARKS["sun397"]
    (mirror,), remotes = benchmark.list_mirrors, []
    for remote in mirror.remotes:
        content = (directory / remote.name).read_bytes()
        remotes.append(Remote((serve(content, f"/{remote.name}"),), compute_checksum(content)))
        (directory / remote.name).unlink()
    unavailable_source = replace(benchmark.lists, remotes=(Remote((serve(b"<html>", "/Partitions.zip"),), None),))
    monkeypatch.setitem(LARGE_BENCHMARKS, "sun397", replace(benchmark, lists=unavailable_source, list_mirrors=()))
    with pytest.raises(sl.UnavailableError, match=r"(?s)official split of sun397.*save Partitions\.zip in"):
        sl.load_dataset("sun397")
    monkeypatch.setitem(
        LARGE_BENCHMARKS,
        "sun397",
        replace(LARGE_BENCHMARKS["sun397"], list_mirrors=(replace(mirror, remotes=remotes),)),
    )
    assert sl.load_dataset("sun397").fingerprint == fingerprint


def test_partition_mirror_checksums_match_official_first_partition(shared):
    checksums = {remote.name: remote.checksum for remote in LARGE_BENCHMARKS["sun397"].list_mirrors[0].remotes}
    for name in split_lists.PARTITIONS[0]:
        assert checksums[name] == compute_checksum((shared / "reference/sun397" / name).read_bytes())


def test_mit67_mirror_supplies_images_and_verified_lists(miniature, serve, monkeypatch, tmp_path):
    directory = miniature("mit67")
    fingerprint, benchmark = sl.load_dataset("mit67").fingerprint, LARGE_BENCHMARKS["mit67"]
    list_remotes = [
        Remote((serve(b"<html>", f"/{name}"),), compute_checksum((directory / name).read_bytes()))
        for name in benchmark.line_counts
    ]
    os.renames(directory / "Images", directory / "indoorCVPR_09/Images")
    content = Path(shutil.make_archive(tmp_path / "mirror", "zip", directory)).read_bytes()
    shutil.rmtree(directory)
    mirror = replace(benchmark.archives[0].mirrors[0], remotes=(Remote((serve(content),), None),))
    archive = replace(benchmark.archives[0], remote=Remote((serve(b"<html>"),), None), mirrors=(mirror,))
    monkeypatch.setitem(LARGE_BENCHMARKS, "mit67", replace(benchmark, archives=(archive,)))
    with pytest.raises(sl.UnavailableError, match=r"TrainImages\.txt is missing or has the wrong checksum"):
        download_dataset("mit67")
    monkeypatch.setitem(
        LARGE_BENCHMARKS,
        "mit67",
        replace(LARGE_BENCHMARKS["mit67"], lists=replace(benchmark.lists, remotes=list_remotes)),
    )
    download_dataset("mit67")
    assert sl.load_dataset("mit67").fingerprint == fingerprint
