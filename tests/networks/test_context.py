"""Sequences and graphs of regions."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from scene_lib.networks.graphs import GraphConvolution, LayoutGraphs, SimilarityGraph
from scene_lib.networks.head import Targets
from scene_lib.networks.sequences import MaskedBiLSTM, RegionSequence
from scene_lib.regions.boxes import Regions, build_square_boxes

SAMPLE_COUNT = 256


def make_region_inputs(object_types, columns):
    """Make 8 × 8 maps with `object_types` in `columns`, both `(images, regions)`, and their boxes in random order."""
    maps = 0.05 * torch.randn(SAMPLE_COUNT, 8, 8, 4)
    maps[torch.arange(SAMPLE_COUNT)[:, None], 4, columns, object_types] += 2
    centres = torch.stack([columns + 0.5, torch.full(columns.shape, 4.5)], 2) / 8
    mask = torch.ones_like(columns, dtype=torch.bool)
    return [
        maps,
        Regions.select_top(99, build_square_boxes(centres, 1 / 8), torch.rand(columns.shape), mask).to_tensor(),
    ]


def make_arrangement_problem():
    """Every image contains the same two objects at random columns. The class is their left-to-right order."""
    labels, columns = torch.randint(2, (SAMPLE_COUNT,)), torch.rand(SAMPLE_COUNT, 8).argsort(1)[:, :2].sort(1).values
    return make_region_inputs(torch.stack([labels, 1 - labels], 1), columns), labels


@pytest.mark.parametrize(
    ("head", "orderless"),
    [
        (RegionSequence(16), RegionSequence(16, context=False)),
        (LayoutGraphs(("spatial",), 32), LayoutGraphs((), 32)),
        (LayoutGraphs(width=32), LayoutGraphs(("similarity",), 32)),
    ],
    ids=["sequence", "spatial graph", "both graphs"],
)
def test_context_heads_separate_classes_that_differ_only_in_arrangement(head, orderless, learns):
    assert learns(head, make_arrangement_problem, epochs=20) > 0.95
    assert learns(orderless, make_arrangement_problem, epochs=20) < 0.65


def test_similarity_graph_links_similar_regions_regardless_of_position():
    graph, nodes = SimilarityGraph(3, 3), 4 * torch.eye(3)[[0, 1, 0, 2]][None]
    graph.embed.weight.data, graph.embed.bias.data = torch.eye(3), torch.zeros(3)
    regions = Regions.select_top(4, torch.rand(1, 4, 4), torch.ones(1, 4), torch.ones(1, 4, dtype=torch.bool))
    torch.testing.assert_close(graph(nodes, regions)[0, 0], torch.tensor([0.5, 0, 0.5, 0]), atol=1e-3, rtol=0)


def test_graph_convolution_matches_a_loop():
    layer, nodes, edges = GraphConvolution(3, 5), torch.randn(1, 4, 3), torch.rand(1, 4, 4)
    for i in range(4):
        messages = sum(edges[0, i, j] * layer.others.weight @ nodes[0, j] for j in range(4))
        torch.testing.assert_close(layer(nodes, edges)[0, i], (layer.own(nodes[0, i]) + messages).relu())


def test_masked_bilstm_matches_torch_on_packed_sequences():
    masked_lstm, reference = MaskedBiLSTM(3, 4), nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    reference.load_state_dict(
        masked_lstm.onward.state_dict() | {f"{k}_reverse": v for k, v in masked_lstm.back.state_dict().items()}
    )
    items, lengths = torch.randn(3, 6, 3), torch.tensor([6, 1, 4])
    expected = pad_packed_sequence(reference(pack_padded_sequence(items, lengths, True, False))[0], True)[0]
    torch.testing.assert_close(masked_lstm(items, torch.arange(6) < lengths[:, None]), expected)


def test_region_vote_downweights_uninformative_regions(trained):
    labels = torch.randint(2, (SAMPLE_COUNT,))
    object_types = torch.cat([labels[:, None], torch.randint(2, 4, (SAMPLE_COUNT, 5))], 1)
    inputs, head = (
        make_region_inputs(object_types, torch.arange(6).expand(SAMPLE_COUNT, 6)),
        RegionSequence(8, context=False),
    )
    weights = head.compute_steps(trained(head, inputs, labels), inputs)[2]
    assert weights[:, 2:].sum(1).mean() < 0.1


@pytest.mark.parametrize("head", [RegionSequence(8), LayoutGraphs(width=8)], ids=repr)
def test_region_heads_accept_any_region_count_and_ignore_padding(head):
    maps, counts = torch.randn(3, 5, 5, 4), torch.tensor([0, 7, 300])
    net = head.layers([(5, 5, 4), (16, 7)], 3).eval()
    for parameter in net.parameters():
        nn.init.normal_(parameter, std=0.3)
    mask = torch.arange(320) < counts[:, None]
    packed = Regions.select_top(
        320, build_square_boxes(torch.rand(3, 320, 2), 0.2), torch.rand(3, 320), mask
    ).to_tensor()
    packed[..., :6][~mask] = torch.nan
    batch_scores = head.scores(net, [maps, packed])
    for row, count in enumerate(counts):
        torch.testing.assert_close(head.scores(net, [maps[[row]], packed[[row], :count]])[0], batch_scores[row])
    targets = Targets(torch.arange(3), torch.ones(3))
    torch.testing.assert_close(
        head.loss(net, [maps, packed], targets), head.loss(net, [maps, packed[:, :300]], targets)
    )


def test_similarity_graph_compares_regions_of_the_same_type(learns):
    def make_pair_problem():
        """Two object types occur twice each, with signs. The class is whether same-type regions have equal signs."""
        labels, signs = torch.randint(2, (SAMPLE_COUNT,)), 2.0 * torch.randint(2, (SAMPLE_COUNT, 2)) - 1
        columns = torch.rand(SAMPLE_COUNT, 8).argsort(1)[:, :4]
        maps, boxes = make_region_inputs(torch.tensor([0, 1, 0, 1]).expand(SAMPLE_COUNT, 4), columns)
        maps[torch.arange(SAMPLE_COUNT)[:, None], 4, columns, 2] += 2 * torch.cat(
            [signs, signs * (2 * labels[:, None] - 1)], 1
        )
        return [maps, boxes], labels

    assert learns(LayoutGraphs(("similarity",), 32, 0), make_pair_problem, epochs=30) > 0.95
    assert learns(LayoutGraphs((), 32, 0), make_pair_problem, epochs=30) < 0.8


def test_region_sequence_loss_includes_a_term_per_step():
    head, (inputs, labels) = RegionSequence(4, dropout=0), make_arrangement_problem()
    net, targets = head.layers([(8, 8, 4), (2, 7)], 2), Targets(labels, torch.ones(SAMPLE_COUNT))
    nn.init.normal_(net.readout.weight)
    step_loss = torch.stack(
        [targets.compute_loss(step) for step in net.readout(head.compute_steps(net, inputs)[1]).unbind(1)]
    ).mean()
    torch.testing.assert_close(
        head.loss(net, inputs, targets) - targets.compute_loss(head.scores(net, inputs)), step_loss
    )
