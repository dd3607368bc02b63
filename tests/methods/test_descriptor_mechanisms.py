"""The defining mechanism of each handcrafted descriptor, tested through its recipe."""

import numpy as np
import pytest
import torch

import scene_lib as sl


def make_texture(seed=0, high=64):
    return np.random.default_rng(seed).integers(0, high, (64, 64), dtype=np.uint8)


@pytest.mark.mechanism("tiny-image")
def test_tiny_image_retrieves_the_nearest_example_under_other_lighting(tiny):
    layouts = [np.kron(make_texture(seed)[:8, :8], np.ones((8, 8), np.uint8)) for seed in range(12)]
    labels = np.arange(12) % 3
    # On raw pixels, brightness and contrast would determine the nearest neighbour.
    train = [layout * (1 + index % 2) + 10 * index for index, layout in enumerate(layouts)]
    test = [layout * (2 - index % 2) + 10 * (11 - index) for index, layout in enumerate(layouts)]
    assert tiny("tiny-image", size=16).fit(train, labels).score(test, labels) == 1


@pytest.mark.mechanism("hog")
def test_hog_ignores_local_contrast_and_polarity_but_not_orientation(tiny):
    image = np.tile(make_texture()[0], (64, 1))
    relit = image * np.where(np.arange(64) < 32, 1, 4).astype(np.uint8)
    vectors = tiny("hog", cell=8)[:-1].fit_transform([image, relit, 255 - image, image.T])
    original, brighter, negative, transposed = vectors.view(4, 7, 7, 36)
    uniformly_lit_columns = [0, 1, 5, 6]
    torch.testing.assert_close(
        brighter[:, uniformly_lit_columns], original[:, uniformly_lit_columns], atol=1e-5, rtol=0
    )
    torch.testing.assert_close(negative, original, atol=1e-5, rtol=0)
    assert (transposed * original).sum(2).max() < 0.01


@pytest.mark.mechanism("lbp")
def test_lbp_ignores_lighting_and_depends_on_scale_and_layout(tiny):
    def measure_distance(first, second, **options):
        return torch.pdist(tiny("lbp", **options)[:-1].fit_transform([first, second])).item()

    assert measure_distance(make_texture(), 3 * make_texture() + 20) == 0
    coarse = np.tile(np.arange(64, dtype=np.uint8) // 8 % 2 * 99, (64, 1))
    # The larger the radius, the more pixels have a darker stripe on their circle.
    by_radius = tiny("lbp", levels=1)[0].transform([coarse]).view(3, 59)
    assert (by_radius[:, 57].diff() < -0.05).all()
    halves = np.vstack([make_texture()[:32], coarse[:32]]), np.vstack([coarse[:32], make_texture()[:32]])
    assert measure_distance(*halves) > 4 * measure_distance(*halves, levels=1)
    assert measure_distance(make_texture(), np.rot90(make_texture()), levels=1, rotation_invariant=True) < 1e-6
    assert measure_distance(make_texture(), np.rot90(make_texture()), levels=1) > 0.01


@pytest.mark.mechanism("centrist")
def test_centrist_components_encode_pixel_order_and_moments_encode_pixel_values(rooms):
    encoder = sl.create_method("centrist", size=64)[:-1].fit(rooms)
    image = make_texture(high=16)
    patched = image.copy()
    patched[20:23, 20:23] = 0
    original, squared, changed = encoder.transform([image, image**2, patched]).view(3, 31, 42)
    # The finest level's 25 blocks are computed on the original pixels, not on downsampled ones.
    torch.testing.assert_close(squared[6:, :40], original[6:, :40])
    assert (squared[:, 40:] > 2 * original[:, 40:]).all()
    # The changed patch lies in one block of the grid, and in one of the shifted grid.
    assert ((changed - original)[6:, :40].norm(dim=1) > 1e-4).nonzero().ravel().tolist() == [5, 16]


@pytest.mark.mechanism("otc")
def test_otc_ignores_lighting_and_attenuates_low_contrast_patches(tiny):
    stripes = np.tile(np.arange(64, dtype=np.uint8) // 3 % 2, (64, 1))
    (batch,) = tiny("otc")[0].transform([100 * stripes, 200 * stripes + 50, stripes + 90, 100 * stripes.T])
    original, relit, low_contrast, transposed = batch.descriptors[:, :, 1:]
    assert (relit - original).norm(dim=1).max() < 0.01
    assert original.norm(dim=1).min() > 0.99
    assert low_contrast.norm(dim=1).max() < 0.5
    # Vertical stripes appear in the first curve (rightward), and horizontal ones in the fifth (downward).
    strongest = [
        descriptors[:, :96].view(-1, 8, 12).norm(dim=2).argmax(1).unique().tolist()
        for descriptors in (original, transposed)
    ]
    assert strongest == [[0], [4]]
