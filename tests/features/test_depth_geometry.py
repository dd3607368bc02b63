"""Holes, normals, gravity and HHA, against the published output, the naive formula and exact geometry."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import scene_lib as sl
from scene_lib.data.rooms import render
from scene_lib.data.scene import Camera, FileScene
from scene_lib.features.depth.geometry import gravity, heights, hha, normals
from scene_lib.features.depth.grids import DepthGrid
from scene_lib.features.depth.holes import fill_holes
from scene_lib.features.depth.pictures import ENCODINGS, DepthPictures


def test_hha_matches_the_published_output(shared):
    depth, expected = (np.array(Image.open(shared / f"reference/hha/{name}.png")) for name in ("depth", "expected"))
    actual = hha(torch.tensor(depth / 1e4).float()[None], torch.tensor([[518.8579, 519.4696, 324.5824, 252.7362]]))
    assert (np.abs(actual[0].round().permute(1, 2, 0).numpy() - expected) <= 1).mean((0, 1)).min() >= 0.99


def test_normals_solve_the_least_squares_problem_of_every_window():
    depth, (fx, fy, cx, cy) = 2 + 0.3 * torch.rand(1, 9, 11, generator=torch.manual_seed(0)), (12.0, 13, 4, 5)
    estimated_normals = normals(depth, torch.tensor([[fx, fy, cx, cy]]), 2)[0]
    rows, columns = np.mgrid[:9, :11]
    rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones((9, 11))], 2)
    for row, column in np.ndindex(9, 11):
        window = (abs(rows - row) <= 2) & (abs(columns - column) <= 2)
        plane = np.linalg.lstsq(rays[window], 1 / depth[0].numpy()[window], rcond=None)[0]
        plane *= np.sign(plane @ rays[row, column]) / np.linalg.norm(plane)
        np.testing.assert_allclose(estimated_normals[:, row, column], plane, atol=1e-4)


def test_geometry_matches_the_rendered_rooms():
    rooms = [render(label, seed, (240, 320)) for label in ("bedroom", "kitchen", "street") for seed in range(3)]
    depth, cameras = torch.stack([room.depth for room in rooms]), torch.tensor([room.intrinsics for room in rooms])
    estimated_gravity, images, estimated_normals = (
        gravity(depth, cameras),
        hha(depth, cameras),
        normals(fill_holes(depth), cameras),
    )
    true_gravity = torch.stack([room.gravity for room in rooms])
    assert (estimated_gravity * true_gravity).sum(1).clamp(max=1).acos().rad2deg().max() < 1.5
    for index, room in enumerate(rooms):
        valid = room.depth.isfinite()
        angles = (-room.normals @ room.gravity).clamp(-1, 1).acos().rad2deg()
        assert (estimated_normals[index].permute(1, 2, 0) + room.normals)[valid].norm(dim=1).median() < 0.01
        assert (images[index, 2] - 38 - angles)[valid].abs().median() < 1.5
        torch.testing.assert_close(images[index], hha(depth[[index]], cameras[[index]])[0], atol=0.2, rtol=0)
    # Heights are relative to the lowest visible point, which in the second room is the floor.
    fx, fy, cx, cy = rooms[1].intrinsics
    rays = torch.stack(
        [*torch.meshgrid((torch.arange(320) - cx) / fx, (torch.arange(240) - cy) / fy, indexing="xy")], 2
    )
    expected_heights = rooms[1].camera_height - depth[1] * (rays @ true_gravity[1, :2] + true_gravity[1, 2])
    torch.testing.assert_close(heights(depth, cameras, true_gravity)[1], expected_heights, atol=0.01, rtol=0)


def test_hha_is_invariant_to_float64_and_autocast():
    room = render("bedroom", 0, (50, 70))
    depth, cameras = room.depth[None], torch.tensor([room.intrinsics])
    with torch.autocast("cpu", torch.bfloat16):
        actual = hha(depth.double(), cameras.double())
    assert torch.equal(actual, hha(depth, cameras))


def test_gravity_keeps_its_initial_estimate_for_a_single_wall():
    direction = gravity(torch.full((1, 60, 80), 2.0), torch.tensor([[70.0, 70, 40, 30]]))
    torch.testing.assert_close(direction, torch.tensor([[0.0, 1, 0]]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("hole", [0, -1, torch.nan, torch.inf])
def test_fill_holes_interpolates_holes_and_preserves_measurements(hole):
    ramp = (2 + torch.arange(37.0) / 37).expand(3, 29, 37)
    depth = ramp.clone()
    depth[0, 10:16, 12:20], depth[1, 1:] = hole, hole
    depth[2] = hole
    filled = fill_holes(depth)
    assert torch.equal(filled[depth == ramp], ramp[depth == ramp])
    assert (filled[0] - ramp[0]).abs().max() < 0.1
    assert 2 <= filled[1].min() <= filled[1].max() <= 3
    assert (filled[2] == 1).all()


def test_colour_encoding_maps_near_to_red_and_far_to_blue():
    assert ENCODINGS["colour"](torch.tensor([[[1.0, 2, 4]]]), None)[0, :, 0].argmax(0).tolist() == [0, 1, 2]


@pytest.fixture
def create_scene(tmp_path):
    def write_files(depth, name, room):
        Image.fromarray(room.rgb.numpy()).save(tmp_path / "photo.png")
        np.save(tmp_path / f"{name}.npy", depth)
        files = {"path": tmp_path / "photo.png", "depth_path": tmp_path / f"{name}.npy"}
        return FileScene(name=name, **files, intrinsics=Camera(*room.intrinsics))

    return write_files


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_depth_views_are_black_without_measurements_and_have_distinct_digests(encoding, create_scene):
    room = render("bedroom", 0, (48, 64))
    complete, empty = create_scene(room.depth, "complete", room), create_scene(0 * room.depth, "empty", room)
    images = DepthPictures(encoding).transform([complete, empty, replace(complete, intrinsics=None)])
    assert [np.array(view.image()).any() for view in images] == [True, False, True]
    assert len({view.digest for view in (complete, *images)}) == 4


def test_hha_is_invariant_to_depth_resolution(create_scene):
    room = render("bedroom", 1, (240, 320))
    scenes = [
        create_scene(room.depth, "full", room),
        create_scene(render("bedroom", 1, (120, 160)).depth, "half", room),
    ]
    full, half = (np.array(view.image().resize((40, 30)), float) for view in DepthPictures().transform(scenes))
    assert np.median(np.abs(full - half), (0, 1)).max() <= 2


def test_depth_grid_averages_measured_pixels(create_scene):
    room, depth = render("bedroom", 0, (48, 64)), np.full((48, 64), np.nan)
    depth[:24, :10], depth[:24, 32:], depth[24:, :32] = 2, 4, 3
    grids = DepthGrid(2).transform([create_scene(depth, "some", room), create_scene(0 * depth, "none", room)])
    torch.testing.assert_close(grids, torch.tensor([[[2.0, 4], [3, 3]], [[0, 0], [0, 0]]]))
    with pytest.raises(sl.InputError, match="Unknown depth encoding"):
        DepthPictures("jet").transform([room.rgb.numpy()])
