from dataclasses import replace

import numpy as np
import pytest
import torch

from scene_lib.encoders.vlad import VLAD, compute_vlad
from scene_lib.features.local import LocalBatch, LocalFeatures


@pytest.fixture
def batch():
    return LocalBatch.from_maps(torch.randn(3, 6, 6, 5, generator=torch.Generator().manual_seed(0)) + 3)


@pytest.mark.parametrize("power", [1, 0.5])
@pytest.mark.parametrize("intra", [False, True])
def test_vlad_matches_the_naive_formula(batch, power, intra):
    encoder = VLAD(4, power, intra).fit(LocalFeatures.from_batch(batch))
    centres = encoder.codebook_.centres_.numpy()
    for image, actual in zip(
        batch.descriptors.numpy(), encoder.transform(LocalFeatures.from_batch(batch)), strict=True
    ):
        sums = np.zeros_like(centres)
        for x in image:
            word = np.linalg.norm(x - centres, axis=1).argmin()
            sums[word] += x - centres[word]
        sums = np.sign(sums) * np.abs(sums) ** power
        sums /= np.linalg.norm(sums, axis=1, keepdims=True) if intra else 1
        np.testing.assert_allclose(actual, sums.ravel() / np.linalg.norm(sums), atol=1e-4)


def test_vlad_is_zero_for_padding_and_unused_codewords(batch):
    encoder = VLAD(4).fit(LocalFeatures.from_batch(batch))
    mask = torch.arange(36) < torch.tensor([[36], [1], [0]])
    padded = replace(batch, descriptors=batch.descriptors.where(mask[..., None], torch.nan), mask=mask)
    blocks = encoder.transform(LocalFeatures.from_batch(padded)).view(3, 4, 5).norm(dim=2)
    torch.testing.assert_close(blocks.sort().values, torch.tensor([[0.5] * 4, [0, 0, 0, 1], [0] * 4]))


def test_vlad_with_soft_assignments_passes_gradcheck():
    rng = torch.Generator().manual_seed(0)
    shapes = (2, 6, 3), (2, 6, 4), (4, 3)
    inputs = [torch.rand(shape, generator=rng, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(compute_vlad, inputs)


def test_vlad_is_equal_for_one_hot_assignments_and_codeword_indices(batch):
    words, centres = torch.arange(3 * 36).view(3, 36) % 5, batch.descriptors[0, :5] + 1
    soft = compute_vlad(batch.descriptors, torch.eye(5)[words], centres)
    torch.testing.assert_close(soft, compute_vlad(batch.descriptors, words, centres))
