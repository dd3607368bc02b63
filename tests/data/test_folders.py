import shutil

import pytest
from PIL import Image, PngImagePlugin

import scene_lib as sl
from scene_lib.data.folders import list_image_files
from scene_lib.runtime.files import OUTPUT_MARK, make_output_directory

CLASSES = ["bedroom", "forest", "street"]


def test_load_dataset_ignores_system_files_and_finds_nested_images(photos):
    expected = sl.load_dataset(photos).fingerprint
    for name in (
        ".DS_Store",
        "forest/._a.png",
        "forest/Thumbs.db",
        "forest/.ipynb_checkpoints/a.png",
        "__MACOSX/a.png",
    ):
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_bytes(b"not an image")
    (photos / "street" / "trip").mkdir()
    (photos / "street" / "street_0011.png").rename(photos / "street" / "trip" / "LAST.PNG")
    assert sl.load_dataset(photos).fingerprint == expected


def test_load_dataset_errors_name_the_path(photos):
    with pytest.raises(sl.InputError, match="forest contains neither"):
        sl.load_dataset(photos / "forest")
    with pytest.raises(sl.InputError, match="'scene16' is neither a path nor a benchmark"):
        sl.load_dataset("scene16")


def test_directory_name_is_distinguished_from_benchmark(photos):
    assert sl.load_dataset(photos.rename(photos.with_name("scene15"))).about.name == "scene15/"


@pytest.mark.parametrize(
    "links",
    [
        {"forest/all": "."},
        {"all": "."},
        {"forest/parent": ".."},
        {"forest/other": "street", "street/other": "bedroom", "bedroom/other": "forest"},
    ],
)
def test_link_cycles_add_no_images(photos, links):
    expected = list_image_files(photos)
    for name, target in links.items():
        (photos / name).symlink_to(photos / target)
    assert [scene.path for scene in sl.load_dataset(photos)] == list_image_files(photos) == expected


@pytest.mark.parametrize("storage", ["elsewhere", "photos/.storage"])
def test_links_to_unlisted_directories_are_followed_once(photos, tmp_path, storage):
    expected = sl.load_dataset(photos).fingerprint
    (tmp_path / storage).mkdir()
    (photos / "forest").symlink_to((photos / "forest").rename(tmp_path / storage / "forest"))
    street = (photos / "street").rename(tmp_path / storage / "street")
    (photos / "street").mkdir()
    for name in ("first", "second"):
        (photos / "street" / name).symlink_to(street)
    (street / "see_also").symlink_to(photos / "forest")
    assert sl.load_dataset(photos).fingerprint == expected


def test_directory_linked_into_two_classes_is_rejected(photos):
    (photos / "woods").symlink_to(photos / "forest")
    with pytest.raises(sl.InputError, match=r"forest and .*woods are one directory"):
        sl.load_dataset(photos)


def test_dangling_class_link_is_rejected(photos):
    (photos / "beach").symlink_to(photos / "unmounted")
    with pytest.raises(sl.InputError, match=r"beach is a link to .*unmounted"):
        sl.load_dataset(photos)


def test_dangling_link_nested_in_class_is_reported(photos):
    (photos / "forest" / "2024").mkdir()
    (photos / "forest" / "2024" / "trip").symlink_to(photos / "unmounted")
    with pytest.warns(sl.SkippedWarning, match="forest/2024/trip"):
        assert len(sl.load_dataset(photos)) == 36


def test_output_directory_becomes_class_when_images_are_added(photos, tmp_path):
    expected = sl.load_dataset(photos).fingerprint
    (photos / "forest").rename(tmp_path / "forest")
    make_output_directory(photos / "forest")
    (photos / "forest" / "predictions.csv").write_text("path,label,probability,error\n")
    assert sl.load_dataset(photos).classes == ["bedroom", "street"]
    shutil.copytree(tmp_path / "forest", photos / "forest", dirs_exist_ok=True)
    assert (photos / "forest" / OUTPUT_MARK).exists()
    assert sl.load_dataset(photos).fingerprint == expected


def test_heat_maps_are_recognised_by_content(photos):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "scene_lib")
    make_output_directory(photos / "maps")
    for name in ("forest/a.0123abcd.png", "maps/renamed.png"):
        Image.new("RGB", (8, 8)).save(photos / name, pnginfo=metadata)
    (photos / "street" / "street_0000.png").rename(photos / "street" / "a.0123abcd.png")
    scenes = sl.load_dataset(photos)
    assert (len(scenes), scenes.classes) == (36, CLASSES)
