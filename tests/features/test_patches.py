import pytest
import torch
from PIL import Image

import scene_lib as sl
from scene_lib.encoders.pooling import Pool
from scene_lib.features.backbone import ConvCells, GlobalFeature, resize_to_square
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.features.patches import PatchFeatures

RESNET = "random:test_resnet"


def test_crop_descriptors_match_global_features_of_crops(rooms):
    (batch,) = PatchFeatures(RESNET, (64, 96), 64, 32, crops=True).transform(rooms[:1])
    resized = Image.fromarray(resize_to_square(rooms[0], 96))
    crops = [resized.crop((left, top, left + 64, top + 64)) for top in (0, 32) for left in (0, 32)]
    torch.testing.assert_close(batch.descriptors[0], GlobalFeature(RESNET, size=64).transform([rooms[0], *crops]))
    torch.testing.assert_close(batch.positions[0, :3], torch.tensor([[1 / 2, 1 / 2], [1 / 3, 1 / 3], [2 / 3, 1 / 3]]))
    torch.testing.assert_close(batch.scales[0], torch.tensor([1, *[2 / 3] * 4]))


def test_pooled_patch_descriptors_are_window_means(rooms):
    (map_batch,), (batch,) = (
        step.transform(rooms[:2]) for step in (ConvCells(RESNET, (128,)), PatchFeatures(RESNET, (128,), 64, 32))
    )
    grid = map_batch.descriptors.unflatten(1, (4, 4))
    expected = [grid[:, top : top + 2, left : left + 2].mean((1, 2)) for top in range(3) for left in range(3)]
    torch.testing.assert_close(batch.descriptors, torch.stack(expected, 1))


def test_patch_features_reject_patch_larger_than_image(rooms):
    with pytest.raises(sl.InputError, match="does not fit"):
        PatchFeatures(RESNET, (64,), 96).transform(rooms)


@pytest.mark.parametrize(("rule", "expected"), [("max", [[-1.0], [0.0]]), ("mean", [[-2.0], [0.0]])])
def test_pooling_ignores_padding(rule, expected):
    descriptors, mask = torch.tensor([[-1.0, -3, 9], [5, 5, 5]])[..., None], torch.tensor([[1, 1, 0], [0, 0, 0]]).bool()
    features = LocalFeatures.from_batch(LocalBatch(descriptors, torch.zeros(2, 3, 2), torch.ones(2, 3), mask))
    assert Pool(rule).transform(features).tolist() == expected
