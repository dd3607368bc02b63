"""Regions, and the encoders that pool over them, against a loop over the regions."""

import pytest
import torch

from scene_lib.encoders.bag_of_words import BagOfWords
from scene_lib.encoders.fisher import compute_fisher_vectors
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.regions import build_tiling, make_pyramid_grids
from scene_lib.encoders.spatial_fisher import SpatialFisherVector
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

parametrize_grids = pytest.mark.parametrize(
    "grids", [((1, 1),), make_pyramid_grids(3), [[1, 1], [3, 1], [2, 2]], ((2, 5),)], ids=str
)


@pytest.fixture
def batch():
    """Four images of randomly positioned descriptors, padded with NaN. The third has few, and the last has none."""
    rng = torch.Generator().manual_seed(0)
    descriptors, positions, random_keys = (torch.rand(4, 80, dim, generator=rng) for dim in (5, 2, 1))
    mask = random_keys[..., 0] < torch.tensor([[1], [0.7], [0.05], [0]])
    return LocalBatch(descriptors.where(mask[..., None], torch.nan), positions, torch.ones(4, 80), mask)


def compute_region_masks(batch, grids):
    x, y = batch.positions.unbind(-1)
    return [
        batch.mask & ((y * rows).floor() == row) & ((x * columns).floor() == column)
        for rows, columns in grids
        for row in range(rows)
        for column in range(columns)
    ]


@parametrize_grids
def test_pool_maximum_matches_a_loop_over_regions(batch, grids):
    expected = [
        batch.descriptors.where(region_mask[..., None], 0).amax(1) for region_mask in compute_region_masks(batch, grids)
    ]
    assert torch.equal(build_tiling(grids, CPU).pool_maximum(batch, batch.descriptors), torch.stack(expected, 1))


@parametrize_grids
@pytest.mark.parametrize("improved", [False, True])
def test_spatial_fisher_vector_matches_a_loop_over_regions(batch, grids, improved):
    features = LocalFeatures.from_batch(batch)
    encoder = SpatialFisherVector(3, grids, improved).fit(features)
    regions = [
        compute_fisher_vectors(batch.descriptors, region_mask, encoder.gmm_.mixture)
        for region_mask in compute_region_masks(batch, grids)
    ]
    expected = torch.cat([normalise_vectors(tensor, 0.5) if improved else tensor for tensor in regions], 1)
    torch.testing.assert_close(encoder.transform(features), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("levels", [1, 2, 4])
def test_bag_of_words_intersection_equals_the_pyramid_match_kernel(batch, levels):
    features = LocalFeatures.from_batch(batch)
    encoder = BagOfWords(6, levels, counts=True).fit(features)
    words = torch.cdist(batch.mask_descriptors(), encoder.codebook_.centres_).argmin(2)

    def count_matches(level):
        return sum(
            torch.minimum(*(words[image][region_mask[image]].bincount(minlength=6) for image in (0, 1))).sum().item()
            for region_mask in compute_region_masks(batch, [(2**level, 2**level)])
        )

    finest = levels - 1
    new_matches = sum(
        (count_matches(level) - count_matches(level + 1)) / 2 ** (finest - level) for level in range(finest)
    )
    assert torch.minimum(*encoder.transform(features)[:2]).sum() == pytest.approx(count_matches(finest) + new_matches)


@pytest.mark.parametrize("metric", ["euclidean", "intersection"])
def test_bag_of_words_sums_to_one_unless_the_image_is_empty(batch, metric):
    histograms = BagOfWords(6, 3, metric).fit_transform(LocalFeatures.from_batch(batch))
    assert histograms.shape == (4, 21 * 6)
    assert histograms.sum(1).tolist() == pytest.approx([1, 1, 1, 0])


def test_assign_tiles_includes_the_upper_boundary_in_the_last_tile():
    corners = LocalBatch.from_frames(torch.zeros(1, 3, 1), torch.tensor([[0.0, 0, 1], [1, 0, 1], [1, 1, 1]]))
    assert build_tiling([(2, 2)], CPU).assign_tiles(corners).tolist() == [[0, 1, 3]]


@pytest.mark.parametrize("grids", [(), (2, 2), ((0, 1),), ((1.5, 1),), ((1, 1), (2,))])
def test_build_tiling_rejects_invalid_grids(grids):
    with pytest.raises(InputError, match="grids must be"):
        build_tiling(grids, CPU)


def test_bag_of_words_lists_the_valid_metrics_in_the_error(batch):
    with pytest.raises(InputError, match="euclidean, intersection"):
        BagOfWords(metric="cosine").fit(LocalFeatures.from_batch(batch))
