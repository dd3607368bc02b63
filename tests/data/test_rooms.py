import dataclasses
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from scene_lib.data.rooms import INDOOR, OBJECTS, casting, render
from scene_lib.data.rooms.materials import Material, build_atlas
from scene_lib.data.rooms.scene import SceneBuilder, Shape, Viewpoint
from scene_lib.runtime.errors import InputError

SMALL_SIZE = (48, 64)


@pytest.fixture(scope="module", params=INDOOR)
def label(request):
    return request.param


@pytest.fixture(scope="module")
def renderings(label):
    return [render(label, seed) for seed in range(3)]


def back_project(rendering):
    fx, fy, cx, cy = rendering.intrinsics
    v, u = torch.meshgrid(*(torch.arange(length) for length in rendering.depth.shape), indexing="ij")
    return torch.stack([(u - cx) / fx, (v - cy) / fy, torch.ones(u.shape)], -1) * rendering.depth[..., None]


def mask_categories(rendering, *names):
    return torch.isin(rendering.categories, torch.tensor([OBJECTS.index(name) for name in names]))


def assert_renderings_equal(first, second):
    for a, b in zip(dataclasses.astuple(first), dataclasses.astuple(second), strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True)


def test_render_is_determined_by_seed(label, renderings):
    assert_renderings_equal(renderings[0], render(label, 0))
    assert (renderings[0].rgb != renderings[1].rgb).float().mean() > 0.5


def test_render_is_thread_safe_and_preserves_global_random_state():
    build_atlas.cache_clear()
    python_state, torch_state = random.getstate(), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda label: render(label, 5, SMALL_SIZE), INDOOR))
    for label, rendering in zip(INDOOR, threaded, strict=True):
        assert_renderings_equal(rendering, render(label, 5, SMALL_SIZE))
    assert random.getstate() == python_state
    assert torch.equal(torch.get_rng_state(), torch_state)


def test_render_ignores_default_device():
    build_atlas.cache_clear()
    with torch.device("meta"):
        rendering = render("suburb", 0, SMALL_SIZE)
    assert_renderings_equal(rendering, render("suburb", 0, SMALL_SIZE))


@pytest.mark.parametrize("size", [(1, 1), (37, 21), (5, 90)])
def test_rendering_has_documented_shapes_and_dtypes(size):
    rendering = render("office", 0, size)
    assert (rendering.rgb.shape, rendering.rgb.dtype) == ((*size, 3), torch.uint8)
    assert (rendering.depth.shape, rendering.depth.dtype) == (size, torch.float32)
    assert (rendering.normals.shape, rendering.normals.dtype) == ((*size, 3), torch.float32)
    assert rendering.categories.shape == rendering.instances.shape == size
    assert rendering.boxes.shape == (len(rendering.box_categories), 4)


def test_invalid_label_or_size_raises_input_error():
    with pytest.raises(InputError, match=r"'attic'.*bedroom"):
        render("attic", 0)
    with pytest.raises(InputError, match="size"):
        render("bedroom", 0, (0, 64))


def test_depth_is_nan_only_for_sky(label, renderings):
    for rendering in renderings:
        sky = mask_categories(rendering, "sky")
        assert torch.equal(rendering.depth.isnan(), sky)
        assert (rendering.depth[~sky] > 0).all()
        assert not (INDOOR[label] and sky.any())


def test_floor_distance_along_gravity_equals_camera_height(renderings):
    pixel_count = 0
    for rendering in renderings:
        floor = mask_categories(rendering, "floor", "ground", "road")
        vertical_distance = back_project(rendering)[floor] @ rendering.gravity
        # Roads and their markings are up to 2 cm above the ground.
        tolerance = torch.where(mask_categories(rendering, "road")[floor], 0.021, 1e-3)
        assert ((vertical_distance - rendering.camera_height).abs() < tolerance).all()
        assert (rendering.normals[mask_categories(rendering, "floor", "ground")] @ rendering.gravity < -0.9999).all()
        pixel_count += len(vertical_distance)
    assert pixel_count > 1000


def test_normals_are_unit_and_face_the_camera(renderings):
    for rendering in renderings:
        assert (rendering.normals.norm(dim=-1) - 1).abs().max() < 1e-4
        cosine = (F.normalize(back_project(rendering), dim=-1) * rendering.normals).sum(-1)
        assert cosine.nan_to_num(-1).max() < 1e-3


def compute_finite_difference_cosines(points, normals):
    horizontal_tangent, vertical_tangent = points[1:-1, 2:] - points[1:-1, :-2], points[2:, 1:-1] - points[:-2, 1:-1]
    return (F.normalize(torch.linalg.cross(vertical_tangent, horizontal_tangent), dim=-1) * normals[1:-1, 1:-1]).sum(-1)


def test_normals_agree_with_depth_on_flat_faces(renderings):
    for rendering in renderings:
        normals = rendering.normals.permute(2, 0, 1)
        normal_range = F.max_pool2d(normals, 3, 1) + F.max_pool2d(-normals, 3, 1)
        is_planar = (normal_range.amax(0) < 1e-4) & ~mask_categories(rendering, "sky")[1:-1, 1:-1]
        cosines = compute_finite_difference_cosines(back_project(rendering), rendering.normals)[is_planar]
        # The remaining pixels span a depth discontinuity between parallel faces.
        assert (cosines > 0.9999).float().mean() > 0.8


@pytest.mark.parametrize("shape", Shape)
def test_normals_agree_with_depth_on_every_shape(shape):
    builder = SceneBuilder("")
    with builder.use_frame(0, -0.5, 3, yaw=0.5):
        builder.add(Material((1, 1, 1)), (1.5, 1, 0.8), shape=shape, taper=0.4, pitch=-0.7, roll=0.2)
    camera = casting.Camera.of(Viewpoint((0, 0, 0), 0, 0, 0, 1.5), 128, 128)
    surface = casting.compute_visible_surface(casting.Solids.of(builder.primitives), camera)
    points = (camera.compute_rays() * surface.depth.masked_fill(surface.sky, torch.nan)).permute(1, 2, 0)
    cosines = compute_finite_difference_cosines(points, surface.normals.permute(1, 2, 0))
    cosines = cosines[~cosines.isnan() & ~surface.sky[1:-1, 1:-1]]
    assert len(cosines) > 1000
    assert (cosines > 0.999).float().mean() > 0.88


def test_tile_culling_preserves_rendering(label, monkeypatch):
    culled = render(label, 0, (24, 32))

    def list_all_tiles(solids, camera, tile_column_count):
        tile_count = tile_column_count * -(-camera.height // casting.TILE_SIZE)
        return torch.cartesian_prod(torch.arange(len(solids.shape)), torch.arange(tile_count)).T

    monkeypatch.setattr(casting, "_find_covered_tiles", list_all_tiles)
    torch.testing.assert_close(culled.depth, render(label, 0, (24, 32)).depth, equal_nan=True)


def test_boxes_are_tight_on_masks(renderings):
    for rendering in renderings:
        assert len(rendering.boxes) == rendering.instances.max() + 1 > 0
        structure = mask_categories(rendering, "sky", "wall", "floor", "ceiling", "ground", "road", "sidewalk")
        assert torch.equal(rendering.instances == -1, structure)
        for instance, box in enumerate(rendering.boxes):
            y, x = (rendering.instances == instance).nonzero().T
            assert box.tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1]
            assert (rendering.categories[y, x] == rendering.box_categories[instance]).all()


def test_render_gives_same_scene_at_two_sizes(label):
    # At three times the size, every third pixel has the same ray.
    small, large = render(label, 0, SMALL_SIZE), render(label, 0, (144, 192))
    assert torch.equal(small.gravity, large.gravity)
    assert (small.categories == large.categories[1::3, 1::3]).float().mean() > 0.995
    assert small.depth.isclose(large.depth[1::3, 1::3], rtol=1e-3, equal_nan=True).float().mean() > 0.995
    downsampled = F.avg_pool2d(large.rgb.permute(2, 0, 1).float(), 3).permute(1, 2, 0)
    assert (small.rgb - downsampled).abs().mean() < 12
