"""The defining mechanism of each recipe's head, shown with random weights. `tests/networks` trains the heads."""

import pytest
import torch

from scene_lib.networks.head import Softmax
from scene_lib.regions.boxes import Regions, build_square_boxes

MAP_SHAPE = (6, 6, 8)
LINEAR_HEAD = {"network__head": Softmax()}


def shuffle_positions(maps):
    return maps.flatten(1, 2)[:, torch.randperm(maps.shape[1] * maps.shape[2])].view_as(maps)


def measure_change(changed, original):
    return (changed - original).norm() / original.norm()


@pytest.mark.mechanism("gap-cnn", LINEAR_HEAD)
def test_gap_cnn_scores_are_the_mean_of_a_convolutional_activation_map(build_head):
    untrained, maps = build_head(MAP_SHAPE), torch.randn(1, *MAP_SHAPE, requires_grad=True)
    activation_map = untrained.head.cell_scores(untrained.net, [maps])
    torch.testing.assert_close(activation_map.mean((1, 2)), untrained.compute_scores(maps))
    (gradient,) = torch.autograd.grad(activation_map[0, 2, 3, 0], maps)
    assert gradient[0].any(2).nonzero().tolist() == [[row, column] for row in (1, 2, 3) for column in (2, 3, 4)]


@pytest.mark.mechanism("s2ica", {"network__head__swaps": 0})
def test_s2ica_swaps_the_quadrants_of_half_the_training_patches(build_head):
    untrained, maps = build_head(MAP_SHAPE), torch.randn(1, *MAP_SHAPE)
    compute_features = untrained.head.compute_patch_features
    variants = compute_features(untrained.net, [torch.cat([maps, maps.roll((3, 3), (1, 2))])])[:, 0]
    features = compute_features(untrained.net.train(), [maps.expand(200, -1, -1, -1)])[:, 0]
    distances, variant_indices = (features[:, None] - variants).norm(dim=2).min(1)
    assert distances.max() < 1e-4
    assert 0.35 < variant_indices.float().mean() < 0.65


@pytest.mark.mechanism("cfa", LINEAR_HEAD)
@pytest.mark.mechanism("c-hlstm", LINEAR_HEAD)
@pytest.mark.mechanism("sosf-cfa-gaf", {"join__context__learnedfeature__network__head": Softmax()})
def test_recurrent_head_depends_on_the_order_and_context_of_positions(build_head):
    untrained, maps = build_head(MAP_SHAPE), torch.randn(8, *MAP_SHAPE)
    assert measure_change(untrained.compute_scores(shuffle_positions(maps)), untrained.compute_scores(maps)) > 1e-3
    for axis, half_shape in (1, (8, 3, 6, 8)), (2, (8, 6, 3, 8)):
        assert untrained.measure_interaction(lambda *halves, axis=axis: [torch.cat(halves, axis)], half_shape) > 1e-3


@pytest.mark.mechanism("c-hlstm", {"grids": (6,)})
def test_c_hlstm_feeds_coarse_scales_into_the_finest(build_head):
    untrained = build_head(MAP_SHAPE)
    untrained.head.compute_states(untrained.net, torch.randn(2, *MAP_SHAPE))[-1].sum().backward()
    assert (
        sum(scale.recurrent.grad is not None and bool(scale.recurrent.grad.any()) for scale in untrained.net.scales)
        == 3
    )


@pytest.mark.mechanism("dl-cnn", {"network__head__threshold": 1e-6}, {"network__head__regression": 0})
def test_dl_cnn_classifies_sparse_codes_and_trains_their_dictionaries(build_head, trained):
    untrained, inputs = build_head((32,)), [torch.randn(24, 32)]
    (codes,) = untrained.head.compute_features(untrained.net, inputs)
    assert 0.2 < (codes == 0).float().mean() < 0.95
    untrained.compute_scores(*inputs).square().sum().backward()
    assert all(layer.atoms.grad.any() for layer in untrained.net.coder)
    assert trained(untrained.head, inputs, torch.arange(24) % 3, epochs=1).regressor.weight.any()


@pytest.mark.mechanism("mr-cnn", {"fuse__size64__head__guidance": 0})
def test_mr_cnn_loss_is_lowest_when_it_reproduces_the_teacher(build_head):
    untrained, maps = build_head(MAP_SHAPE, (10,)), torch.randn(6, *MAP_SHAPE)
    own_logits = untrained.net.imitation(untrained.head.compute_features(untrained.net, [maps])[0]).detach()
    matched, mismatched = (
        untrained.compute_auxiliary_loss(maps, teacher=[logits]) for logits in (own_logits, -own_logits)
    )
    assert matched < mismatched - 0.01


@pytest.mark.mechanism("fosnet", {"network__head__coherence": 0})
def test_fosnet_penalises_adjacent_positions_that_disagree(build_head):
    untrained, objects = build_head(MAP_SHAPE, (8,)), torch.randn(6, 8)
    smooth = torch.randn(6, 1, 1, 8) * torch.linspace(-1, 1, 6)[:, None, None].expand(6, 6, 1)
    coherent, incoherent = (
        untrained.compute_auxiliary_loss(maps, objects) for maps in (smooth, shuffle_positions(smooth))
    )
    assert coherent < 0.5 * incoherent


@pytest.mark.mechanism("fosnet", LINEAR_HEAD)
@pytest.mark.mechanism("cham", {"gated": False})
@pytest.mark.mechanism("attention-map-input", {"attended": False})
@pytest.mark.mechanism("gated-fusion", {"gated": False})
@pytest.mark.mechanism("acm", {"across": False})
def test_second_input_modulates_the_contribution_of_the_first(build_head):
    assert build_head(MAP_SHAPE, MAP_SHAPE).measure_interaction(lambda *maps: maps, (8, *MAP_SHAPE)) > 1e-3


@pytest.mark.mechanism("cham", {"attended": False})
def test_cham_channel_attention_extends_the_gate_beyond_its_receptive_field(build_head):
    untrained, semantic_maps = build_head(MAP_SHAPE, MAP_SHAPE), torch.randn(4, *MAP_SHAPE, requires_grad=True)
    (gate,) = untrained.head.compute_attention_maps(untrained.net, [torch.randn(4, *MAP_SHAPE), semantic_maps]).values()
    assert torch.autograd.grad(gate[:, 0, 0].sum(), semantic_maps)[0][:, 5, 5].any()


@pytest.mark.mechanism("layer-spatial-attention", {"layer_attention": False}, {"spatial_attention": False})
def test_layer_spatial_attention_weights_the_positions_of_the_selected_layer(build_head):
    untrained = build_head(*[MAP_SHAPE] * 3)
    for selected in 0, 1:
        untrained.net.choose.bias.data = 100 * torch.eye(3)[selected]
        layers = torch.randn(3, 4, *MAP_SHAPE)
        scores = untrained.compute_scores(*layers)
        layers[1 - selected] += 1
        torch.testing.assert_close(untrained.compute_scores(*layers), scores)
        layers[selected] += 1
        assert measure_change(untrained.compute_scores(*layers), scores) > 0.01
    for weights in untrained.head.compute_attention_maps(untrained.net, list(layers)).values():
        assert (weights.amax((1, 2)) > 1.1 * weights.amin((1, 2))).all()


@pytest.mark.mechanism("alternating-specialists", {"depth": 1}, {"network__head__grid": 1})
def test_specialists_split_the_clusters_and_alternate_orderless_with_grid_pooling(build_head):
    untrained, clusters = build_head(MAP_SHAPE), torch.arange(16) % 2
    maps = 4 * torch.eye(8)[clusters][:, None, None] + 0.5 * torch.randn(16, *MAP_SHAPE)
    is_orderless, node_indices = [], []
    for nodes in untrained.head.rounds(untrained.net, lambda: iter([[maps]])):
        is_orderless.append(torch.allclose(nodes[0](maps.flip(1)), nodes[0](maps), atol=1e-5))
        node_indices.append(untrained.head.route_images(untrained.net, maps)[1].tolist())
    assert is_orderless == [True, False, True]
    assert node_indices[1] in ([1, 2] * 8, [2, 1] * 8)


@pytest.mark.mechanism("weldon", {"bottom": 0}, {"top": 196, "bottom": 196})
def test_weldon_scores_by_the_highest_and_lowest_regions_only(build_head):
    untrained, maps = build_head((14, 14, 8)), torch.randn(1, 14, 14, 8, requires_grad=True)
    order = untrained.head.cell_scores(untrained.net, [maps])[..., 0].flatten().argsort()
    (gradient,) = torch.autograd.grad(untrained.compute_scores(maps)[0, 0], maps)
    assert gradient.any(3).flatten()[order].tolist() == [True] * 40 + [False] * 116 + [True] * 40


def make_region_inputs(left, right):
    """Make 2 × 2 maps with the vectors `left` and `right`, `(images, dim)`, in the top row, and their boxes."""
    top_row = torch.stack([left, right], 1)
    boxes = build_square_boxes(torch.tensor([[0.25, 0.25], [0.75, 0.25]]).expand(len(left), 2, 2), 0.5)
    scores = torch.ones(len(left), 2)
    return torch.stack([top_row, 0 * top_row], 1), Regions.select_top(2, boxes, scores, scores.bool()).to_tensor()


@pytest.mark.mechanism("m2m-bilstm", {"context": False})
@pytest.mark.mechanism("lgn", {"graphs": ("similarity",)})
def test_region_head_distinguishes_arrangements_of_the_same_regions(build_head):
    untrained, (first, second) = build_head((2, 2, 8), (2, 7)), 3 * torch.randn(2, 8, 8)
    scores, swapped = (
        untrained.compute_scores(*make_region_inputs(*pair)) for pair in ((first, second), (second, first))
    )
    assert measure_change(swapped, scores) > 1e-4


@pytest.mark.mechanism("m2m-bilstm", {"weighted": False})
def test_m2m_bilstm_votes_with_unequal_weights(build_head):
    untrained, inputs = build_head((2, 2, 8), (2, 7)), make_region_inputs(*torch.randn(2, 8, 8))
    _, vectors, weights = untrained.head.compute_steps(untrained.net, inputs)
    expected = (weights[..., None] * untrained.net.readout(vectors).softmax(2)).sum(1)
    torch.testing.assert_close(untrained.compute_scores(*inputs).exp(), expected)
    assert weights.std(1).mean() > 0.01


@pytest.mark.mechanism("lgn", {"graphs": ("spatial",)})
def test_lgn_passes_messages_on_the_similarity_graph(build_head):
    untrained = build_head((2, 2, 8), (2, 7))
    untrained.compute_scores(*make_region_inputs(*torch.randn(2, 8, 8))).sum().backward()
    gradient = untrained.net.graphs.similarity.embed.weight.grad
    assert gradient is not None
    assert gradient.any()


@pytest.mark.mechanism("mapnet", {"within": False})
def test_mapnet_attention_makes_the_regions_of_one_modality_compete(build_head):
    assert build_head((2, 2, 8), (2, 7)).measure_interaction(make_region_inputs, (8, 8)) > 1e-3


@pytest.mark.mechanism("mapnet", {"across": False})
@pytest.mark.mechanism("lm-cnn")
def test_region_head_combines_the_modalities_nonlinearly(build_head):
    def build_inputs(colour, depth):
        return make_region_inputs(colour, 0 * colour)[0], *make_region_inputs(depth, 0 * depth)

    assert build_head((2, 2, 8), (2, 2, 8), (2, 7)).measure_interaction(build_inputs, (8, 8)) > 1e-3


@pytest.mark.mechanism("acm", {"within": False})
def test_acm_graph_connects_the_positions_of_one_modality(build_head):
    assert build_head((2, 2, 8)).measure_interaction(lambda *rows: [torch.cat(rows, 1)], (8, 1, 2, 8)) > 1e-3
