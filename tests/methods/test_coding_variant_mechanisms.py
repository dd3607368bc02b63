"""The defining mechanism of each variant of sparse coding."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from scene_lib.encoders.sparse import deep
from scene_lib.features.local import LocalBatch, LocalFeatures


def make_colocated_batch(descriptors):
    """Make a batch of descriptors `(images, count, dim)`, all at the image's top left."""
    return LocalBatch.from_frames(descriptors, torch.full((descriptors.shape[1], 3), 0.1))


def shuffle_descriptors(batch):
    order = torch.randperm(batch.mask.shape[1], generator=torch.Generator().manual_seed(0))
    return LocalFeatures.from_batch(replace(batch, descriptors=batch.descriptors[:, order]))


@pytest.mark.mechanism("super-vector")
def test_super_vector_encodes_offsets_weighted_by_the_root_of_word_frequency(tiny, rooms):
    step = tiny("super-vector").fit(rooms[::4])[2]
    centres, offset = step.codebook_.centres_, 0.01 * torch.eye(8)[0]
    batch = make_colocated_batch(torch.cat([centres[[0] * 9] + offset, centres[[1]] - offset])[None])
    first, second = step.transform(LocalFeatures.from_batch(batch)).view(8, 16, 9)[0, :2, :2]
    assert first.min() > 0.01
    torch.testing.assert_close(first / second, torch.tensor([3.0, -3]), atol=0.01, rtol=0)


@pytest.mark.mechanism("smooth-sc")
def test_smooth_sc_smooths_similar_descriptors_and_codes_by_correlation(tiny, rooms):
    step = tiny("smooth-sc").fit(rooms[::4])[2]
    x, orthogonal = torch.eye(8)[:2]
    near = normalize(x + 0.4 * orthogonal, dim=0)
    separate_codes = step.compute_batch_codes(make_colocated_batch(torch.stack([x, near])[:, None])).to_dense(16)
    joint_codes = step.compute_batch_codes(make_colocated_batch(torch.stack([x, near, -x])[None])).to_dense(16)
    assert (joint_codes[0] - joint_codes[1]).norm() < 0.5 * (separate_codes[0] - separate_codes[1]).norm()
    torch.testing.assert_close(joint_codes[2], -separate_codes[0])
    torch.testing.assert_close(separate_codes[0], (step.atoms_ @ x) * (separate_codes[0] != 0))


@pytest.mark.mechanism("predictive-sc")
def test_predictive_sc_approximates_the_lasso_without_the_dictionary(tiny, rooms):
    model = tiny("predictive-sc").set_params(predictedcodes__epochs=100).fit(rooms[::2])
    step, points = model[1], model[0].transform(rooms[1::2]).sample(500, 0)
    exact = step.dictionary_.code(points).to_dense(16)
    del step.dictionary_
    assert (step.code(points) - exact).square().sum() < 0.3 * (exact - exact.mean(0)).square().sum()


@pytest.mark.mechanism("hierarchical-sc")
def test_hierarchical_sc_encodes_co_located_patches_and_ignores_their_signs(tiny, rooms):
    model = tiny("hierarchical-sc").set_params(variancecodes__levels=1).fit(rooms)
    (batch,) = model[0].transform(rooms[:4])
    signs = torch.randn(*batch.mask.shape, 1, generator=torch.Generator().manual_seed(0)).sign()
    original = model[1:-1].transform(LocalFeatures.from_batch(batch))
    flipped = model[1:-1].transform(LocalFeatures.from_batch(replace(batch, descriptors=signs * batch.descriptors)))
    torch.testing.assert_close(flipped, original)
    assert (model[1:-1].transform(shuffle_descriptors(batch)) - original).norm(dim=1).min() > 0.2


@pytest.mark.mechanism("deep-sc")
def test_deep_sc_depends_on_adjacency_in_its_upper_layers_only(tiny, rooms):
    model = tiny("deep-sc", layers=3, step=4, atoms=16).set_params(deepcodes__levels=1).fit(rooms)
    (batch,) = model[0].transform(rooms[:4])
    original, shuffled = (
        normalize(model[1].transform(features).view(4, 3, 16), dim=2)
        for features in (LocalFeatures.from_batch(batch), shuffle_descriptors(batch))
    )
    torch.testing.assert_close(shuffled[:, 0], original[:, 0], atol=1e-3, rtol=0)
    assert (shuffled - original)[:, 1:].norm(dim=2).min() > 0.1


@pytest.mark.mechanism("deep-sc")
def test_deep_sc_embedding_reduces_the_contrastive_loss_of_neighbours(tiny, rooms, monkeypatch):
    def measure_loss(rate):
        monkeypatch.setattr(deep, "LEARNING_RATE", rate)
        model = tiny("deep-sc", step=4).set_params(deepcodes__epochs=20).fit(rooms)
        (batch,), step = model[0].transform(rooms[::9]), model[1]
        maps = step._pool_layer_codes(batch, step._encode_layer(0, batch))[1] @ step.embeddings_[0][0]
        near, far = maps.diff(dim=2).flatten(0, 2), (maps[:, :, 3:] - maps[:, :, :3]).flatten(0, 2)
        return deep.compute_contrastive_loss(
            torch.cat([near, far]), torch.arange(len(near) + len(far)) < len(near), 1.0
        )

    assert measure_loss(deep.LEARNING_RATE) < 0.9 * measure_loss(0.0)
