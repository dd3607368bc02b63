from dataclasses import replace

import pytest
import torch
from torchvision.ops import box_convert, roi_align

from scene_lib.encoders.pooling import PyramidMax
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.regions.boxes import Grid, Regions
from scene_lib.regions.pooling import ClusteredRegions, RegionFeatures, RegionScores, cluster_spectrally, roi_pool

BACKBONE = "random:test_resnet"


@pytest.fixture(autouse=True)
def _seed_generator():
    torch.manual_seed(0)


@pytest.mark.parametrize("bins", [1, 2])
def test_roi_pool_matches_roi_align_on_upsampled_map(bins):
    maps, boxes = torch.randn(2, 5, 7, 3), box_convert(0.1 + 0.4 * torch.rand(2, 6, 4), "xywh", "xyxy")
    upsampled = maps.repeat_interleave(140, 1).repeat_interleave(100, 2).permute(0, 3, 1, 2)
    expected = roi_align(upsampled, list(700 * boxes), bins, aligned=True).permute(0, 2, 3, 1).reshape(2, 6, -1)
    torch.testing.assert_close(roi_pool(maps, boxes, bins), expected, atol=0.02, rtol=0)


def test_roi_pool_of_zero_area_box_returns_containing_position():
    maps = torch.randn(1, 2, 2, 3)
    torch.testing.assert_close(roi_pool(maps, torch.tensor([[[1.0, 0, 1, 0]]]))[0, 0], maps[0, 0, 1])


def test_whole_image_region_matches_global_outputs(rooms):
    for step, layer in (RegionFeatures, "embedding"), (RegionScores, "logits"):
        actual = step(Grid((1,)), BACKBONE, 64).fit_transform(rooms[:3]).gather_batches().descriptors[:, 0]
        expected = GlobalFeature(BACKBONE, (layer,), 64).transform(rooms[:3])
        torch.testing.assert_close(actual, expected.softmax(1) if layer == "logits" else expected)


def test_pyramid_max_keeps_negative_responses_and_ignores_padding():
    frames = torch.tensor([[0.2, 0.2, 0.1], [0.3, 0.3, 0.1], [0.8, 0.2, 0.1], [0.8, 0.8, 0.1]])
    batch = LocalBatch.from_frames(torch.tensor([[[-3.0], [-2], [-1], [9]]]), frames)
    batch = replace(batch, mask=torch.tensor([[True, True, True, False]]))
    assert PyramidMax(2).transform(LocalFeatures.from_batch(batch)).tolist() == [[-1, -1, -0.5, 0, 0]]


def test_spectral_clustering_recovers_groups_and_ignores_padding():
    groups = torch.tensor([0, 1, 2, 1, 0, 2, 2, 0, 0, 0])
    affinities = 0.05 + (groups[:, None] == groups).float()
    affinities[8:], affinities[:, 8:] = torch.nan, torch.nan
    members = cluster_spectrally(affinities[None], torch.arange(10)[None] < 8, 3)[0]
    assert torch.equal((members @ members.T).bool()[:8, :8], groups[:8, None] == groups[:8])
    assert not members[8:].any()
    two_node_members = cluster_spectrally(affinities[None], torch.arange(10)[None] < 2, 4)[0]
    assert sorted(two_node_members.sum(0).tolist()) == [0, 0, 1, 1]


def test_clustered_regions_weight_clusters_equally_regardless_of_size():
    maps = torch.zeros(1, 4, 4, 2)
    maps[:, :, :2, 0] = maps[:, :, 2:, 1] = 1
    boxes = torch.tensor([[[0, 0.02 * n, 0.4, 0.6] for n in range(7)] + [[0.6, 0, 1, 1]]])
    regions = Regions.select_top(8, boxes, torch.ones(1, 8), torch.ones(1, 8, dtype=torch.bool))
    merged = ClusteredRegions(Grid(), clusters=2).describe_regions(regions, maps)
    torch.testing.assert_close(merged.descriptors[0], torch.eye(2))
