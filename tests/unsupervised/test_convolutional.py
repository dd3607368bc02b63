from itertools import product

import pytest
import torch
from torch.testing import assert_close

from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.errors import InputError
from scene_lib.unsupervised.convolutional import (
    ConvolutionalAutoencoder,
    ConvolutionalDBN,
    compute_hidden_input,
    compute_visible_input,
    sample_pooling_blocks,
)

LEARNER_CLASSES = pytest.mark.parametrize("learner_class", [ConvolutionalDBN, ConvolutionalAutoencoder])


def to_pixel_features(images):
    return LocalFeatures.from_batch(LocalBatch.from_maps(images[..., None]))


def test_convolutional_rbm_matches_enumeration_on_one_block():
    """A 4 × 4 input gives each of two filters one block of 2 × 2, of which at most one unit is active."""
    model, maps = ConvolutionalDBN((3, 2)), torch.rand(1, 3, 4, 4)
    filters, visible_bias, hidden_bias = layer = [0.3 * torch.randn(2, 3, 3, 3), torch.randn(3), torch.randn(2)]
    block_states = torch.cat([torch.zeros(1, 4), torch.eye(4)]).view(5, 2, 2)
    hidden = torch.stack([torch.stack(pair) for pair in product(block_states, repeat=2)])
    energies = -(maps[0].sum((1, 2)) @ visible_bias).expand(25).clone()
    for filter_index, row, column in product(range(2), repeat=3):
        window = maps[0, :, row : row + 3, column : column + 3]
        energies -= hidden[:, filter_index, row, column] * (
            (window * filters[filter_index]).sum() + hidden_bias[filter_index]
        )
    posterior = torch.einsum("s,skij->kij", (-energies).softmax(0), hidden)

    assert_close(model.compute_free_energy(maps, layer, 1)[0], -(-energies).logsumexp(0, keepdim=True))
    assert_close(model.compute_pooled_maps(maps, layer, 1).flatten(), posterior.sum((1, 2)))
    samples = sample_pooling_blocks(compute_hidden_input(maps, layer).expand(40_000, -1, -1, -1), 2)
    assert samples.sum((2, 3)).max() == 1
    assert_close(samples.mean(0), posterior, atol=0.01, rtol=0)


def test_visible_input_is_adjoint_of_hidden_input():
    layer = [torch.randn(4, 2, 3, 3), torch.zeros(2), torch.zeros(4)]
    maps, hidden = torch.randn(1, 2, 7, 7), torch.randn(1, 4, 5, 5)
    assert_close(
        (compute_hidden_input(maps, layer) * hidden).sum(),
        (maps * compute_visible_input(hidden, layer)).sum(),
        atol=1e-4,
        rtol=0,
    )


@LEARNER_CLASSES
def test_filters_recover_a_pattern_at_random_positions(learner_class):
    pattern, positions = torch.randn(1, 1, 4, 4), (torch.rand(40, 1, 45, 45) < 0.01).float()
    pattern /= pattern.norm()
    images = 12 * torch.nn.functional.conv_transpose2d(positions, pattern)[:, 0] + torch.randn(40, 48, 48)

    def measure_similarity(epochs):
        filters = learner_class((2, 2), epochs, rate=0.03, samples=160).fit(to_pixel_features(images)).filters()
        return torch.nn.functional.conv2d(torch.nn.functional.normalize(filters).view(-1, 1, 8, 8), pattern).max()

    assert measure_similarity(12) > 0.8 > 0.5 > measure_similarity(0)


@LEARNER_CLASSES
def test_feature_maps_are_translation_equivariant(learner_class):
    images = torch.randn(2, 1, 55, 55)
    model = learner_class((3, 5), epochs=0, samples=4).fit(to_pixel_features(images[:, 0]))
    assert_close(model.code(images[..., 8:])[:, 3:], model.code(images)[:, 3:, :, 1:])


def test_decoder_receives_only_block_maxima():
    layer = [torch.zeros(1, 1, 8, 8), torch.zeros(1), torch.zeros(1)]
    layer[0][0, 0, 0, 0] = 1
    image = torch.rand(1, 1, 15, 15)
    pooled, unpooled = (
        ConvolutionalAutoencoder(pooling=pooling).reconstruct_maps(image, layer, 0) for pooling in (True, False)
    )
    assert_close(unpooled[..., :8, :8], image[..., :8, :8])
    assert_close(pooled[pooled > 0].sort().values, torch.max_pool2d(image[..., :8, :8], 4).flatten().sort().values)


def test_fit_rejects_images_smaller_than_a_crop():
    with pytest.raises(InputError, match="at least 39"):
        ConvolutionalDBN().fit(to_pixel_features(torch.randn(3, 32, 32)))
