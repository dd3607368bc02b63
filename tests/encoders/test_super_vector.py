from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from scene_lib.encoders.super_vector import SuperVector
from scene_lib.features.local import LocalBatch, LocalFeatures


@pytest.mark.parametrize("valid_count", [36, 10, 0])
def test_super_vector_matches_the_naive_formula_with_nan_padding(valid_count):
    batch = LocalBatch.from_maps(torch.randn(2, 6, 6, 5, generator=torch.Generator().manual_seed(0)) + 3)
    encoder = SuperVector(4, 0.5, ((1, 1), (2, 1))).fit(LocalFeatures.from_batch(batch))
    centres, constant = encoder.codebook_.centres_, torch.tensor([0.5 * encoder.codebook_.error_**0.5])
    mask = torch.arange(36) < torch.tensor([[valid_count], [36]])
    padded = replace(batch, descriptors=batch.descriptors.where(mask[..., None], torch.nan), mask=mask)
    actual = encoder.transform(LocalFeatures.from_batch(padded)).view(2, 3, -1)
    for image in range(2):
        for region, rows in enumerate([slice(36), slice(18), slice(18, 36)]):
            points, blocks = batch.descriptors[image, rows][mask[image, rows]], torch.zeros(4, 6)
            words = torch.cdist(points, centres).argmin(1)
            for x, word in zip(points, words, strict=True):
                blocks[word] += torch.cat([constant, x - centres[word]]) / (words == word).float().mean().sqrt()
            torch.testing.assert_close(actual[image, region], normalize(blocks.flatten(), dim=0))
