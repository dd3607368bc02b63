"""Attention layers match their formulas, and solve synthetic problems that the same head fails without them."""

import pytest
import torch
from torch.nn.functional import conv2d

from scene_lib.networks.attention import (
    AttentivePooling,
    ChannelAttention,
    ContextGate,
    SpatialAttention,
    compute_masked_softmax,
)
from scene_lib.networks.attentive import ATTENTION_TYPES, Attentive, MapMultipliers, SemanticGate
from scene_lib.networks.evidence import TopAndBottom, pool_extremes
from scene_lib.networks.glimpses import LayerSpatialAttention, select_one_hot

SAMPLE_COUNT = 256


def draw_bits():
    return torch.randint(2, (SAMPLE_COUNT,))


def to_signs(bits):
    return 2.0 * bits - 1


def test_attention_layers_match_their_formulas():
    maps = torch.randn(2, 3, 4, 16)
    channel, spatial, gate = ChannelAttention(16), SpatialAttention(), ContextGate(5, 16)
    reduction, expansion = channel.score[0].weight, channel.score[2].weight
    summed = sum(
        (statistic @ reduction.T).relu() @ expansion.T
        for statistic in (maps.flatten(1, 2).mean(1), maps.flatten(1, 2).amax(1))
    )
    torch.testing.assert_close(channel(maps)[:, 0, 0], summed.sigmoid())
    planes = torch.stack([maps.mean(3), maps.amax(3)], 1)
    expected = conv2d(planes, spatial.score.weight, spatial.score.bias, padding=1).sigmoid()
    torch.testing.assert_close(spatial(maps)[..., 0], expected[:, 0])
    context, vectors = torch.randn(2, 5), maps[:, 0, 0]
    torch.testing.assert_close(gate(vectors, context), (context @ gate.weight.T + gate.bias).sigmoid() * vectors)


def test_attentive_pooling_ignores_padding_and_accepts_an_empty_set():
    pooling, items = AttentivePooling(3), torch.randn(2, 5, 3)
    torch.nn.init.normal_(pooling.score.weight)
    expected = (items[0, :2] @ pooling.score.weight[0]).softmax(0) @ items[0, :2]
    mask = torch.arange(5) < torch.tensor([[2], [0]])
    torch.testing.assert_close(
        pooling(items.where(mask[..., None], torch.nan), mask), torch.stack([expected, 0 * expected])
    )
    assert not compute_masked_softmax(items[1].T, mask[1]).any()


def make_xor_problem():
    """The class is the XOR of two bits at different positions, so no sum over positions predicts it."""
    first, second, maps = draw_bits(), draw_bits(), 0.05 * torch.randn(SAMPLE_COUNT, 3, 3, 4)
    maps[torch.arange(SAMPLE_COUNT), 1, 0, first] += 3
    maps[torch.arange(SAMPLE_COUNT), 1, 1, 2 + second] += 3
    return [maps], first ^ second


@pytest.mark.parametrize("part", [part for part in ATTENTION_TYPES if part != "pooling"])
def test_attention_module_solves_xor_across_positions(part, learns):
    assert learns(Attentive((part,), 32, 0), make_xor_problem, epochs=40) > 0.95


def test_attentive_head_without_attention_fails_xor(learns):
    assert learns(Attentive((), 32, 0), make_xor_problem, epochs=40) < 0.8


def test_attentive_pooling_selects_the_highest_ranked_position(learns):
    def make_ranking_problem():
        """Each position has a rank and a vote. Ranks have a random offset, so only a comparison finds the top one."""
        votes, ranks = torch.randint(2, (4 * SAMPLE_COUNT, 4)), torch.rand(4 * SAMPLE_COUNT, 4).argsort(1)
        maps = torch.stack([to_signs(votes), ranks + 12 * torch.rand(4 * SAMPLE_COUNT, 1) - 7], 2)
        return [maps.view(-1, 2, 2, 2)], votes[ranks == 3]

    assert learns(Attentive(("pooling",), 32, 0), make_ranking_problem, rate=0.01) > 0.95
    assert learns(Attentive((), 32, 0), make_ranking_problem, rate=0.01) < 0.85


def make_pointer_problem():
    """Two positions indicate opposite classes, and only the second input marks the correct one."""
    labels, column, rows = draw_bits(), draw_bits(), torch.arange(SAMPLE_COUNT)
    maps, pointers = 0.1 * torch.randn(SAMPLE_COUNT, 2, 2, 2), torch.zeros(SAMPLE_COUNT, 2, 2, 1)
    maps[rows, 0, column, labels] += 2
    maps[rows, 0, 1 - column, 1 - labels] += 2
    pointers[rows, 0, column] = 2
    return [maps, pointers], labels


@pytest.mark.parametrize(
    ("head", "ablated_head"),
    [(SemanticGate(16, 8), SemanticGate(16, 8, gated=False)), (MapMultipliers(8), MapMultipliers(8, attended=False))],
    ids=["cham", "attention-map-input"],
)
def test_gating_head_uses_its_second_input_to_select_a_position(head, ablated_head, learns):
    assert learns(head, make_pointer_problem) > 0.95
    assert learns(ablated_head, make_pointer_problem) < 0.65


def test_channel_attention_gives_the_semantic_gate_a_global_receptive_field():
    maps, semantic = torch.randn(1, 9, 9, 4), torch.randn(1, 9, 9, 3).requires_grad_()
    for attended in True, False:
        head = SemanticGate(8, 16, attended)
        net = head.layers([maps.shape[1:], semantic.shape[1:]], 2)
        corner = head.compute_attention_maps(net, [maps, semantic])["Semantic gate"][0, 0, 0]
        assert torch.autograd.grad(corner, semantic)[0][0, 8, 8].any() == attended


def test_select_one_hot_samples_from_the_softmax_and_has_a_gradient():
    logits = torch.tensor([0.0, 1, 2]).repeat(20_000, 1).requires_grad_()
    samples = select_one_hot(logits, training=True)
    assert set(samples.flatten().tolist()) == {0, 1}
    torch.testing.assert_close(samples.mean(0), logits[0].softmax(0), atol=0.01, rtol=0)
    assert torch.autograd.grad(samples[:, 0].sum(), logits)[0].any()
    assert select_one_hot(logits[:1], training=False).tolist() == [[0, 0, 1]]


def test_layer_attention_selects_the_layer_that_the_top_layer_indicates(learns):
    def make_layer_problem():
        labels, correct_layer = draw_bits(), draw_bits()
        signals = [to_signs(labels) * to_signs(correct_layer == index) for index in (0, 1)]
        maps = [
            signal[:, None, None, None] + 0.1 * torch.randn(SAMPLE_COUNT, 2, 2, 2)
            for signal in (*signals, to_signs(correct_layer))
        ]
        return maps, labels

    assert learns(LayerSpatialAttention(2, 16, 8, dropout=0), make_layer_problem, epochs=30) > 0.95
    assert learns(LayerSpatialAttention(2, 16, 8, layer_attention=False), make_layer_problem) < 0.65


def test_spatial_attention_peaks_at_the_discriminative_position(trained):
    labels, positions, maps = draw_bits(), torch.randint(25, (SAMPLE_COUNT,)), torch.zeros(SAMPLE_COUNT, 25, 3)
    maps[..., 0] = 2 * torch.randn(SAMPLE_COUNT, 25)
    maps[torch.arange(SAMPLE_COUNT), positions] = torch.stack(
        [to_signs(labels), torch.ones(SAMPLE_COUNT), torch.zeros(SAMPLE_COUNT)], 1
    )
    inputs, head = [maps.view(SAMPLE_COUNT, 5, 5, 3)], LayerSpatialAttention(2, 16, 8, dropout=0)
    attention_maps = head.compute_attention_maps(trained(head, inputs, labels, epochs=30), inputs)
    assert max((weights.flatten(1).argmax(1) == positions).float().mean() for weights in attention_maps.values()) > 0.9


def test_pool_extremes_matches_sorting():
    scores = torch.randn(3, 10, 4)
    ranked = scores.sort(1, descending=True).values
    torch.testing.assert_close(pool_extremes(scores, 3, 2), (ranked[:, :3].mean(1) + ranked[:, -2:].mean(1)) / 2)
    torch.testing.assert_close(pool_extremes(scores, 99, 0), scores.mean(1))


def test_top_pooling_detects_a_small_object_that_average_pooling_misses(learns):
    def make_small_object_problem():
        labels, maps = draw_bits(), 0.3 * torch.randn(SAMPLE_COUNT, 8, 8, 2)
        maps[torch.arange(SAMPLE_COUNT), 3, 3, labels] += 3
        return [maps - maps.mean((1, 2), keepdim=True)], labels

    assert learns(TopAndBottom(1, 1, 0), make_small_object_problem) > 0.95
    assert learns(TopAndBottom(64, 0, 0), make_small_object_problem) < 0.65


def test_bottom_pooling_counts_negative_evidence():
    maps = torch.zeros(2, 2, 2, 2)
    maps[:, 0, 0, 0], maps[1, 1, 1, 1] = 1, 1
    net = TopAndBottom().layers([(2, 2, 2)], 1).eval()
    net.readout.weight.data = torch.tensor([[1.0, -1]])
    assert TopAndBottom(1, 0).scores(net, [maps]).tolist() == [[1], [1]]
    assert TopAndBottom(1, 1).scores(net, [maps]).tolist() == [[0.5], [0]]
