"""Reading `camera.json`, and validating its intrinsics against an image."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

from scene_lib.data.camera import Camera, read_camera
from scene_lib.data.scene import FileScene
from scene_lib.runtime.errors import InputError

INTRINSICS = {"fx": 52.0, "fy": 53.0, "cx": 32.5, "cy": 25.0}


def write_camera(directory, content):
    path = directory / "camera.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8-sig")
    return path


def create_scene(directory, content):
    """Return a 64 × 48 scene with a depth map of half that resolution."""
    Image.new("RGB", (64, 48)).save(directory / "a.png")
    np.save(directory / "a.npy", np.full((24, 32), 2.0))
    camera, _ = read_camera(write_camera(directory, content))
    return FileScene(name="a", path=directory / "a.png", depth_path=directory / "a.npy", intrinsics=camera)


@pytest.mark.parametrize("key", ["depth_units_per_metre", "depth_units_per_meter", "Depth_Units_Per_Meter"])
def test_read_camera_accepts_the_unit_with_or_without_intrinsics(tmp_path, key):
    assert read_camera(write_camera(tmp_path, {key: 5000})) == (None, 5000)
    assert read_camera(write_camera(tmp_path, INTRINSICS | {key: 5000})) == (Camera(**INTRINSICS), 5000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (INTRINSICS | {"depth_unit_per_metre": 5000}, "'depth_unit_per_metre'. Did you mean 'depth_units_per_metre'"),
        (INTRINSICS | {"depth_scale": 5000}, "unknown key 'depth_scale'"),
        ({"fx": 50, "cx": 32}, "but not fy, cy"),
        (INTRINSICS | {"width": 64}, "but not height"),
        (INTRINSICS | {"fy": 0}, "fy must be a positive number"),
        (INTRINSICS | {"fx": True}, "fx must be a positive number"),
        (INTRINSICS | {"cx": float("nan")}, "cx must be a finite number"),
        ({"depth_units_per_metre": "mm"}, "depth_units_per_metre must be a positive number, not 'mm'"),
        ({"depth_units_per_metre": 1000, "depth_units_per_meter": 5000}, "depth_units_per_metre twice"),
        ([50, 50, 32, 24], "JSON object"),
        ('{"fx": 50,}', "as JSON"),
    ],
)
def test_read_camera_names_the_file_and_the_invalid_key(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"camera\.json.*{message}"):
        read_camera(write_camera(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *(({key: scale * value for key, value in INTRINSICS.items()}, "cx=") for scale in (1 / 64, 0.5, 1.25, 2)),
        (INTRINSICS | {"width": 66, "height": 50}, "width=66"),
        (INTRINSICS | {"fx": 4.2, "fy": 4.2}, "fx=4.2"),
    ],
)
def test_depth_rejects_intrinsics_that_are_not_in_the_image_pixels(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"camera\.json.*a\.png.*64 × 48.*{message}"):
        create_scene(tmp_path, content).depth()


@pytest.mark.parametrize("content", [INTRINSICS, INTRINSICS | {"cy": 5, "width": 64, "height": 48}])
def test_depth_accepts_centred_or_confirmed_intrinsics_after_pickling(tmp_path, content):
    scene = pickle.loads(pickle.dumps(create_scene(tmp_path, content)))
    assert scene.depth()[0, 0] == 2
    assert str(tmp_path) not in scene.geometry
