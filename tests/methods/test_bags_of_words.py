"""The defining mechanism of each method over dense SIFT."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from scene_lib.features.local import LocalBatch, LocalFeatures


def encode_descriptors(steps, descriptors):
    """Encode descriptors `(images, count, dim)`, all at the image's top left, with fitted `steps`."""
    frames = torch.full((descriptors.shape[1], 3), 0.1)
    return steps.transform(LocalFeatures.from_batch(LocalBatch.from_frames(descriptors, frames)))


def measure_layout_sensitivity(model, scenes):
    """Return the relative change of each vector when the descriptors' positions are rotated by 180 degrees."""
    (batch,) = model[0].transform(scenes[:4])
    rotated = replace(batch, positions=1 - batch.positions)
    before, after = (model[1:-1].transform(LocalFeatures.from_batch(variant)) for variant in (batch, rotated))
    return (before - after).norm(dim=1) / before.norm(dim=1)


@pytest.mark.mechanism("bovw")
def test_bovw_counts_nearest_words_regardless_of_position(tiny, rooms):
    model = tiny("bovw").fit(rooms[::4])
    near_words = model[1].codebook_.centres_[[3, 3, 3, 7]] + 1e-3
    assert encode_descriptors(model[1], near_words[None])[0].tolist() == [
        {3: 0.75, 7: 0.25}.get(word, 0) for word in range(16)
    ]
    assert not measure_layout_sensitivity(model, rooms).any()


@pytest.mark.mechanism("spm", {"levels": 1})
@pytest.mark.mechanism("hik-codebook", {"levels": 1})
@pytest.mark.mechanism("ifv", {"spatialfishervector__grids": ((1, 1),)})
def test_pyramid_encoding_depends_on_the_layout(model, rooms):
    assert measure_layout_sensitivity(model.fit(rooms[::4]), rooms).min() > 0.2


@pytest.mark.mechanism("spm")
def test_spm_scores_by_the_intersection_of_weighted_pyramids(tiny, rooms):
    model = tiny("spm").fit(rooms[::2])
    pyramids, svm = model[:-1].transform(rooms[1::2]), model[-1]
    levels = torch.stack([level.sum(1) for level in pyramids.split([16, 4 * 16, 16 * 16], 1)], 1)
    torch.testing.assert_close(levels, torch.tensor([0.25, 0.25, 0.5]).expand_as(levels))
    intersections = torch.minimum(pyramids[:, None] / svm.radius_, svm.support_vectors_).sum(2) / svm.spread_
    np.testing.assert_allclose(model.decision_function(rooms[1::2]), intersections @ svm.dual_ + svm.bias_, atol=1e-3)


@pytest.mark.mechanism("hik-codebook")
def test_hik_codebook_assigns_by_intersection_and_spm_by_distance(tiny):
    # The query has a large difference from the first word in one bin, and a small one from the second in the others.
    words = torch.tensor([[8.0] + [0] * 8, [0] + [2] * 8])
    query = torch.zeros(1, 9)
    for name, expected in [("hik-codebook", 0), ("spm", 1)]:
        step = tiny(name, words=2, levels=1)[1].fit(
            LocalFeatures.from_batch(LocalBatch.from_maps(words.expand(1, 5, 2, 9)))
        )
        first, second, assigned = encode_descriptors(step, torch.cat([words, query])[:, None])
        assert not torch.equal(first, second)
        assert torch.equal(assigned, (first, second)[expected])


@pytest.mark.mechanism("lda-topics")
def test_lda_topics_groups_co_occurring_words(tiny):
    words = torch.eye(4)
    training = words[torch.tensor([[0, 1] * 50, [2, 3] * 50] * 4)]
    steps = tiny("lda-topics", words=4, topics=2)[1:-1].fit(
        LocalFeatures.from_batch(LocalBatch.from_maps(training[:, None]))
    )
    topic_proportions = encode_descriptors(steps, words[:, None].expand(4, 100, 4))
    assert topic_proportions.amax(1).min() > 0.9
    first, second, third, fourth = topic_proportions.argmax(1)
    assert first == second != third == fourth


@pytest.mark.mechanism("vlad")
def test_vlad_preserves_residual_signs_and_discounts_bursts(tiny, rooms):
    step = tiny("vlad").fit(rooms[::4])[1]
    centres, offset = (
        step.codebook_.centres_,
        torch.zeros(128).index_put_((torch.arange(2),), torch.tensor([4e-3, 1e-3])),
    )
    vector = encode_descriptors(step, torch.cat([centres[[0] * 9] + offset, centres[[1]] - offset])[None]).view(16, 128)
    torch.testing.assert_close(vector[:2, :2], torch.tensor([[2.0, 1], [-2, -1]]) / 10**0.5, atol=0.02, rtol=0)


@pytest.mark.mechanism("ifv")
def test_ifv_encodes_variance_and_power_normalises_each_region(tiny, rooms):
    model = tiny("ifv").fit(rooms[::4])
    improved = model[:-1].transform(rooms[:2]).view(2, 8, 2 * 3 * 8)
    unnormalised = model.set_params(spatialfishervector__improved=False)[:-1].transform(rooms[:2]).view_as(improved)
    torch.testing.assert_close(improved * improved.abs(), unnormalised / unnormalised.abs().sum(2, keepdim=True))
    assert unnormalised.view(2, 8, 2, -1)[:, :, 1].norm(dim=2).min() > 0.1
