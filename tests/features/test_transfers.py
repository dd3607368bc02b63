from functools import partial

import numpy as np
import pytest
import torch
import torchvision.io
from PIL import ExifTags, Image
from skimage import data

import scene_lib as sl
from scene_lib.features.acceleration.transfers import copy_to_device, copy_to_host, decode_on_device
from scene_lib.features.backbone import resize_to_square

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@pytest.mark.skipif(not hasattr(torchvision.io, "decode_jpeg"), reason="needs torchvision's JPEG decoder")
@pytest.mark.parametrize("device", DEVICES)
def test_decode_on_device_decodes_supported_jpegs_and_matches_pillow(device, tmp_path):
    photo, rotation_exif, host_scenes = Image.fromarray(data.chelsea()), Image.Exif(), []
    rotation_exif[ExifTags.Base.Orientation] = 6
    files = {
        "baseline.jpg": (photo, {}),
        "rotated.jpg": (photo, {"exif": rotation_exif}),
        "grey.jpg": (photo.convert("L").resize((60, 90)), {}),
        "cmyk.jpg": (photo.convert("CMYK"), {}),
        "progressive.jpg": (photo.rotate(180), {"progressive": True}),
        "other.png": (photo, {}),
    }
    for name, (image, options) in files.items():
        image.save(tmp_path / name, **options)
    scenes = sl.Scenes([*(tmp_path / name for name in files), photo]).items
    actual = decode_on_device(
        scenes, 224, torch.device(device), lambda scene: host_scenes.append(scene) or resize_to_square(scene, 224)
    )
    assert host_scenes == [scenes[index] for index in (1, 3, 5, 6)]
    errors = np.abs(actual.cpu().numpy().astype(int) - np.stack([resize_to_square(scene, 224) for scene in scenes]))
    assert errors.mean((1, 2, 3)).max() < 1


@pytest.mark.parametrize("error_type", [ImportError, RuntimeError, TypeError])
@pytest.mark.parametrize("device", DEVICES)
def test_decode_on_device_falls_back_if_the_decoder_is_missing_or_fails(device, error_type, tmp_path, monkeypatch):
    def raise_error(*_):
        raise error_type

    if error_type is ImportError:
        monkeypatch.delattr(torchvision.io, "decode_jpeg", raising=False)
    else:
        monkeypatch.setattr(torchvision.io, "decode_jpeg", raise_error, raising=False)
    Image.fromarray(data.chelsea()).save(path := tmp_path / "photo.jpg")
    scenes = sl.Scenes([path]).items
    actual = decode_on_device(scenes, 32, torch.device(device), partial(resize_to_square, size=32))
    np.testing.assert_array_equal(actual.cpu(), [resize_to_square(scenes[0], 32)])


@pytest.mark.parametrize("device", DEVICES)
def test_decode_on_device_names_a_truncated_file(device, tmp_path):
    Image.fromarray(data.chelsea()).save(path := tmp_path / "truncated.jpg")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(sl.InputError, match=r"truncated\.jpg"):
        decode_on_device(sl.Scenes([path]).items, 32, torch.device(device), partial(resize_to_square, size=32))


@pytest.mark.parametrize("device", DEVICES)
def test_round_trip_to_device_preserves_values(device):
    batch, device = torch.arange(2.0**22).view(64, -1), torch.device(device)
    assert torch.equal(copy_to_host({"doubled": 2 * copy_to_device(batch, device)}, device)()["doubled"], 2 * batch)
