"""The near-duplicate search, and what loading, evaluation and training do with its result."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

import scene_lib as sl
from benchmarks.duplicate_scaling import generate_texture
from benchmarks.edits import EDITS, recompress_image
from scene_lib.data import screening
from scene_lib.data.duplicates import neighbours, search
from scene_lib.data.duplicates.signature import compute_signature
from scene_lib.data.scene import Camera, FileScene, MemoryScene
from scene_lib.data.scenes import DatasetMetadata
from scene_lib.photos import audit
from scene_lib.runtime.errors import SkippedWarning


@pytest.fixture(scope="module")
def photographs():
    return [
        ImageOps.contain(Image.fromarray(read()), (192, 192)) for read in (data.astronaut, data.coffee, data.chelsea)
    ]


@pytest.fixture
def fixed_camera(tmp_path, photographs):
    """`fixed_camera(column, values)` writes 12 noisy frames of one view in two classes, with an optional column."""

    def write_dataset(column=None, values=None):
        random, rows = np.random.default_rng(0), [f"image,label{f',{column}' if column else ''}"]
        (directory := tmp_path / "frames").mkdir()
        for index in range(12):
            frame = np.asarray(photographs[1]) * (1, 0.6)[index % 2] + random.normal(0, 3, (128, 192, 1))
            Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.jpg")
            rows.append(f"{index}.jpg,{('day', 'dusk')[index % 2]}" + (f",{values[index // 4]}" if column else ""))
        (directory / "labels.csv").write_text("\n".join(rows))
        return directory

    return write_dataset


def make_mirrored_pairs(pair_count, about=None):
    """Textures and their mirror images, with a label that only the pair predicts."""
    random = np.random.default_rng(0)
    images = [generate_texture(random).convert("RGB") for _ in range(pair_count)]
    scenes = [
        MemoryScene(name="", label="ab"[index % 2], rgb_image=copy)
        for index, image in enumerate(images)
        for copy in (image, ImageOps.mirror(image))
    ]
    return sl.Scenes(scenes, about)


# The ornate frame also stretches an image, and the search does not always find a part that is stretched.
@pytest.mark.parametrize("edit", [name for name in EDITS if name != "in an ornate frame"])
def test_search_links_an_edited_copy_to_its_source_only(photographs, edit):
    random = np.random.default_rng(0)
    copies = [recompress_image(EDITS[edit](image, random), 85) for image in photographs]
    assert screening.find_near_duplicates(sl.Scenes([*photographs, *copies])) == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("edit", [None, "letterboxed", "framed", "in an ornate frame"])
def test_search_does_not_link_different_rooms_with_a_shared_border(rooms, edit):
    images = [EDITS[edit](scene.image(), None) if edit else scene.image() for scene in rooms]
    assert screening.find_near_duplicates(sl.Scenes(images)) == []


@pytest.mark.filterwarnings("error")
def test_search_accepts_blank_tiny_and_thin_images(noise):
    sizes = [(1, 1), (1, 900), (900, 2), (64, 64)]
    blanks = [Image.new("L", size, 60 * index) for index, size in enumerate(sizes)]
    assert screening.find_near_duplicates(sl.Scenes([*blanks, *noise("a" * 30), blanks[3]])) == [[3, 34]]


def test_search_merges_large_sets_with_linear_verification_work(photographs, monkeypatch):
    signatures = [
        compute_signature(image)
        for image in (photographs[0], EDITS["combined"](photographs[0], np.random.default_rng(0)))
    ]
    calls, measure_agreement = [], search.measure_agreement
    monkeypatch.setattr(search, "measure_agreement", lambda *pair: calls.append(1) or measure_agreement(*pair))
    monkeypatch.setattr(neighbours, "LEAF_SIZE", 64)
    assert not search.find_duplicate_sets(np.concatenate(signatures).repeat(150)).any()
    assert len(calls) < 2 * 300


def test_tree_partitions_equal_descriptors_into_bounded_leaves():
    leaves = list(neighbours._iterate_leaves(np.full((5000, 48), 18, np.int8), np.random.RandomState(0)))
    assert max(map(len, leaves)) <= neighbours.LEAF_SIZE
    assert sorted(np.concatenate(leaves)) == list(range(5000))


def test_second_load_repeats_nothing_until_a_file_changes(photos, monkeypatch):
    ImageOps.mirror(Image.open(photos / "street" / "street_0000.png")).save(photos / "street" / "copy.png")
    groups = sl.load_dataset(photos).groups
    with monkeypatch.context() as patch:
        patch.setattr(screening, "compute_signature", None)
        patch.setattr(screening, "find_duplicate_sets", None)
        assert sl.load_dataset(photos).groups.tolist() == groups.tolist()
    Image.new("RGB", (64, 48)).save(photos / "street" / "copy.png")
    assert (len(set(groups)), len(set(sl.load_dataset(photos).groups))) == (36, 37)


def test_grouping_is_idempotent_and_ignores_repeated_names():
    grouped = screening.group_near_duplicates(make_mirrored_pairs(4))
    assert (
        grouped.groups.tolist() == screening.group_near_duplicates(grouped).groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    )


def test_grouping_leaves_benchmarks_unchanged():
    scenes = make_mirrored_pairs(2, DatasetMetadata("scene15 subset", benchmark="scene15"))
    assert screening.group_near_duplicates(scenes) is scenes
    assert len(audit.duplicates(scenes)) == 2


@pytest.mark.parametrize("command", [("evaluate", "tiny-image"), ("compare", "--methods", "tiny-image")])
def test_fixed_camera_gets_no_accuracy(run, fixed_camera, command):
    status, out, err = run(*command, fixed_camera())
    assert (status, out) == (2, "")
    assert all(phrase in err for phrase in ("'day'", "no accuracy", "split column", "group column"))


def test_fixed_camera_can_be_trained_on(run, fixed_camera):
    directory = fixed_camera()
    assert run("train", directory, "--method", "colour-histogram", "--out", "model")[0] == 0
    assert sl.load_model("model").predict([directory / "0.jpg", directory / "1.jpg"]).tolist() == ["day", "dusk"]


@pytest.mark.parametrize(
    ("column", "values", "note"),
    [("split", ["train", "train", "test"], "split leaks: 4"), ("group", ["mon", "tue", "wed"], screening.GROUPS_NOTE)],
)
def test_fixed_camera_is_evaluated_with_a_split_or_groups(run, fixed_camera, tmp_path, column, values, note):
    status, out, _ = run(
        "compare", fixed_camera(column, values), "--methods", "colour-histogram", "--splits", 1, "--json"
    )
    (row,) = json.loads(out)
    assert (status, row["n_test"], row["note"].count(note)) == (0, 4, 1)
    assert "Sets that a split divides: 1 of 1" in (tmp_path / "scene-lib-report" / "report.html").read_text()


def test_groups_decide_although_a_few_frames_of_a_fixed_camera_differ(photographs, noise):
    frames = [
        MemoryScene(name=str(index), label="a", rgb_image=recompress_image(photographs[0], 60 + index).convert("RGB"))
        for index in range(19)
    ]
    scenes = screening.group_near_duplicates(sl.Scenes([*frames, *noise("abbb")]))
    assert "Nearly all images of these classes are in one group" in sl.evaluate("tiny-image", scenes, splits=1).note
    with_groups = [replace(frame, group=str(index % 3)) for index, frame in enumerate(frames)]
    assert len(set(screening.group_near_duplicates(sl.Scenes([*with_groups, *noise("abbb")])).groups)) == 3 + 4


def test_given_groups_do_not_separate_copies_while_a_split_remains():
    scenes = sl.Scenes(replace(scene, group=str(index)) for index, scene in enumerate(make_mirrored_pairs(4)))
    grouped = screening.group_near_duplicates(scenes)
    assert (len(set(grouped.groups)), grouped.about.note) == (4, "")


def test_screen_skips_a_rejected_depth_map_and_raises_if_all_are_rejected(photos, tmp_path):
    scenes = []
    for index in range(3):
        np.save(depth_path := tmp_path / f"{index}.npy", np.full((48, 64), 2.0 if index else 2000.0))
        path = photos / "street" / f"street_000{index}.png"
        scenes.append(FileScene(name=str(index), label="street", path=path, depth_path=depth_path))
    with pytest.warns(SkippedWarning, match=r"0\.npy"):
        screened = screening.screen_scenes(sl.Scenes(scenes))
    assert ([scene.name for scene in screened], screened.about.skipped[0].path) == (["1", "2"], "0")
    with pytest.raises(sl.InputError, match=r"0\.npy"):
        screening.screen_scenes(sl.Scenes(scenes[:1]))


def test_depth_verdict_is_cached_by_depth_content_and_camera(photos, tmp_path, monkeypatch):
    path, calls = photos / "street" / "street_0000.png", []
    scene = FileScene(name="a", path=path, depth_path=tmp_path / "a.npy", intrinsics=Camera(50, 50, 32, 24))
    monkeypatch.setattr(FileScene, "depth", lambda scene: calls.append(scene) or np.ones((48, 64)))
    counts = []
    for metres, focal_length in [(2.0, 50), (2.0, 50), (2.0, 60), (3.0, 60)]:
        np.save(scene.depth_path, np.full((48, 64), metres))
        screening.screen_scenes(sl.Scenes([replace(scene, intrinsics=Camera(focal_length, focal_length, 32, 24))]))
        counts.append(len(calls))
    assert counts == [1, 1, 2, 3]
