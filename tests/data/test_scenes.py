import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.data.scenes import as_scenes


def test_scenes_supports_array_indexing(noise):
    scenes = noise("aabbc")
    assert scenes.shape == (5,)
    assert scenes[-1].label == "c"
    for key in (slice(1, 3), [1, 2], np.array([False, True, True, False, False]), (np.array([1, 2]), ...)):
        assert [scene.name for scene in scenes[key]] == ["1", "2"]


def test_reloading_a_dataset_decodes_no_image(photos, monkeypatch):
    first = sl.load_dataset(photos)
    monkeypatch.setattr(type(first[0]), "image", None)
    assert sl.load_dataset(photos).fingerprint == first.fingerprint


def test_groups_are_transitive_over_group_names_and_identical_files(noise):
    items = list(noise("aaaaa", ["x", "x", "y", "y", ""]))
    items[2] = replace(items[2], rgb_image=items[1].rgb_image)
    assert sl.Scenes(items).groups.tolist() == [0, 0, 0, 0, 1]


def test_fingerprint_depends_on_content_and_labels_but_not_on_paths(photos, tmp_path):
    original = sl.load_dataset(photos).fingerprint
    copy = shutil.copytree(photos, tmp_path / "elsewhere")
    assert sl.load_dataset(copy).fingerprint == original
    Image.new("RGB", (64, 48)).save(copy / "forest" / "forest_0003.png")
    assert sl.load_dataset(copy).fingerprint != original
    (photos / "street").rename(photos / "town")
    assert sl.load_dataset(photos).fingerprint != original


def test_as_scenes_gives_equal_pixels_for_paths_images_and_arrays(photos):
    path = photos / "forest" / "forest_0000.png"
    scenes = as_scenes([path, str(path), Image.open(path), np.asarray(Image.open(path))])
    assert len({scene.image().tobytes() for scene in scenes}) == 1


@pytest.mark.parametrize(
    ("images", "message"),
    [([], "No images"), ([np.zeros((4, 4, 3))], "uint8"), (np.zeros((4, 4, 3), np.uint8), "list of images")],
)
def test_as_scenes_rejects_invalid_input(images, message):
    with pytest.raises(sl.InputError, match=message):
        as_scenes(images)


def test_depth_is_optional(rooms, noise):
    assert rooms.has_depth
    assert rooms[0].depth().shape == (48, 64)
    assert rooms[0].camera.cx == 31.5
    assert not noise("ab").has_depth
    with pytest.raises(sl.InputError, match="no depth"):
        noise("ab")[0].depth()
