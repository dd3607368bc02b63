"""Outliers have only a local effect on depth features, and maps without outliers are unchanged."""

import numpy as np
import pytest
import torch
from PIL import Image

from scene_lib.data.rooms import render
from scene_lib.data.scene import Camera, FileScene
from scene_lib.features.depth.geometry import heights, hha
from scene_lib.features.depth.grids import DepthGrid
from scene_lib.features.depth.outliers import mask_outliers
from scene_lib.features.depth.pictures import ENCODINGS, DepthPictures

PATCH = np.s_[108:114, 70:76]


@pytest.fixture(scope="module")
def room():
    return render("bedroom", 1, (120, 160))


def create_scene(directory, room, values, **options):
    directory.mkdir()
    Image.fromarray(room.rgb.numpy()).save(directory / "a.bmp")
    np.save(directory / "a.npy", values)
    paths = {"path": directory / "a.bmp", "depth_path": directory / "a.npy"}
    return FileScene(name=directory.name, **paths, intrinsics=Camera(*room.intrinsics), **options)


@pytest.mark.parametrize(
    ("units_per_metre", "value", "region"),
    [
        (1000, 65535, PATCH),
        (1000, 65535, np.s_[:80]),
        (10_000, 65535, np.s_[90:]),
        (1000, 30_000, PATCH),
        (1000, 1, PATCH),
        (1000, 200, PATCH),
        (None, 12.0, PATCH),
        (None, 40.0, np.s_[::4, ::4]),
        (None, 0.1, np.s_[::9, ::7]),
        (None, 1e10, np.s_[:30]),
        (None, 1e-30, PATCH),
    ],
)
def test_depth_features_treat_outliers_as_holes(tmp_path, room, units_per_metre, value, region):
    values = (room.depth.numpy() * units_per_metre).astype(np.uint16) if units_per_metre else room.depth.numpy().copy()
    scenes = []
    for name, replacement in {"holes": 0, "outliers": value}.items():
        values[region] = replacement
        scenes.append(create_scene(tmp_path / name, room, values, depth_units_per_metre=units_per_metre or 1000))
    for encoding in ENCODINGS:
        expected, actual = (view.image() for view in DepthPictures(encoding).transform(scenes))
        np.testing.assert_array_equal(actual, expected, encoding)
    torch.testing.assert_close(*DepthGrid(2).transform(scenes))


def test_heights_ignore_a_speckle_below_the_floor_but_within_the_depth_range(room):
    depth, cameras = room.depth.repeat(2, 1, 1), torch.tensor([room.intrinsics] * 2)
    depth[1][PATCH] = 0.99 * depth.max()
    assert mask_outliers(depth).isfinite().all()
    expected, actual = heights(depth, cameras, room.gravity.expand(2, 3))
    assert actual[PATCH].min() < -0.2
    actual[PATCH] = expected[PATCH]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_hha_masks_outliers_in_each_map_of_a_batch(room):
    depth = room.depth.repeat(2, 1, 1)
    depth[0][PATCH], depth[1][PATCH] = 0, 65.535
    torch.testing.assert_close(*hha(depth, torch.tensor([room.intrinsics] * 2)), atol=0.2, rtol=0)


def test_mask_outliers_removes_only_the_outlier_from_a_sparse_map(room):
    expected = torch.full_like(room.depth, torch.nan)[None]
    expected[0, ::3, ::3] = room.depth[::3, ::3]
    depth = expected.clone()
    depth[0, 100, 100] = 60
    torch.testing.assert_close(mask_outliers(depth), expected, equal_nan=True)


@pytest.mark.parametrize("label", ["kitchen", "street", "suburb", "forest"])
def test_mask_outliers_preserves_clean_maps(label):
    depth = render(label, 0).depth[None]
    torch.testing.assert_close(mask_outliers(depth), depth, rtol=0, atol=0, equal_nan=True)


def test_mask_outliers_preserves_a_large_distant_surface(room):
    depth = room.depth[None].clone()
    depth[0, 20:50, 30:60] = 40
    assert torch.equal(mask_outliers(depth), depth)


@pytest.mark.parametrize("encoding", ["colour", "shaded"])
def test_speckle_just_outside_the_depth_range_has_a_local_effect(encoding):
    depth, cameras = torch.linspace(2, 4, 160).repeat(2, 120, 1), torch.tensor([[130.0, 130, 80, 60]] * 2)
    depth[1, 50:56, 10:16], depth[1, 50:56, 140:146] = 4.6, 1.75
    assert mask_outliers(depth).isfinite().all()
    expected, actual = ENCODINGS[encoding](depth, cameras)
    torch.testing.assert_close(actual[:, :40], expected[:, :40], atol=1e-2, rtol=0)
