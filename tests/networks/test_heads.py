"""Heads match naive formulas, and solve synthetic problems that need their mechanism."""

from itertools import product

import pytest
import torch
from torch.nn.functional import conv2d, normalize

from scene_lib.networks.convolution import AddedConv, KnowledgeGuided, convolve_reversal_invariant
from scene_lib.networks.dictionary import DictionaryLayers, run_message_passing
from scene_lib.networks.fusion import GatedStreams, StageClassifiers, compute_coherence_loss
from scene_lib.networks.head import Softmax, resample_grid
from scene_lib.networks.recurrent import FourSequences, HierarchicalLSTM, run_lstm_2d
from scene_lib.networks.specialists import SpecialistTree, fit_soft_two_means
from scene_lib.networks.unstructured import Unstructured, swap_blocks
from scene_lib.runtime.devices import seed_global_generators


def compute_accuracy(head, net, inputs, labels):
    return (head.scores(net, inputs).argmax(1) == labels).float().mean().item()


def make_arrangement_problem(count=128):
    """Every map contains the same two objects. The class is their vertical order."""
    labels, maps = torch.arange(count) % 2, 0.1 * torch.randn(count, 4, 4, 3)
    maps[torch.arange(count), :2, :, labels] += 1
    maps[torch.arange(count), 2:, :, 1 - labels] += 1
    return [maps], labels


def test_regrid_averages_by_overlap():
    maps = torch.randn(2, 7, 7, 3)
    fine = maps.repeat_interleave(3, 1).repeat_interleave(3, 2)
    torch.testing.assert_close(resample_grid(maps, 3), fine.unflatten(1, (3, 7)).unflatten(3, (3, 7)).mean((2, 4)))
    torch.testing.assert_close(resample_grid(maps, 21), fine)


@pytest.mark.parametrize("head", [AddedConv(8), FourSequences(6), HierarchicalLSTM((2, 4), 6)], ids=repr)
def test_context_heads_separate_classes_that_differ_only_in_arrangement(head, trained):
    train, test = make_arrangement_problem(), make_arrangement_problem()
    assert compute_accuracy(head, trained(head, *train), *test) > 0.95
    assert compute_accuracy(Softmax(), trained(Softmax(), *train), *test) < 0.65


def test_four_sequences_matches_four_unidirectional_lstms():
    head, maps = FourSequences(5), torch.randn(2, 3, 3, 4)
    net = head.layers([maps.shape[1:]], 2).eval()
    net["readout"] = torch.nn.Identity()
    expected = []
    for lstm, ordered_maps in [(net.rows, maps), (net.columns, maps.transpose(1, 2))]:
        for suffix, sequence in [("", ordered_maps.flatten(1, 2)), ("_reverse", ordered_maps.flatten(1, 2).flip(1))]:
            unidirectional = torch.nn.LSTM(4, 5, batch_first=True)
            unidirectional.load_state_dict(
                {name: lstm.state_dict()[name + suffix] for name in unidirectional.state_dict()}
            )
            expected.append(unidirectional(sequence)[0].mean(1))
    torch.testing.assert_close(head.scores(net, [maps]), torch.cat(expected, 1))


def test_run_lstm_2d_matches_the_sequential_recurrence():
    pre_activations, recurrent = torch.randn(2, 3, 4, 4, 20), torch.randn(2, 10, 20)
    hidden_state, cell_state = torch.zeros(2, 2, 3, 5, 5, 5)
    for row, column in product(range(1, 5), repeat=2):
        neighbours = torch.cat([hidden_state[:, :, row - 1, column], hidden_state[:, :, row, column - 1]], 2)
        i, f, o, g = (pre_activations[:, :, row - 1, column - 1] + neighbours @ recurrent).chunk(4, 2)
        cell = (
            f.sigmoid() * (cell_state[:, :, row - 1, column] + cell_state[:, :, row, column - 1])
            + i.sigmoid() * g.tanh()
        )
        cell_state[:, :, row, column], hidden_state[:, :, row, column] = cell, o.sigmoid() * cell.tanh()
    torch.testing.assert_close(run_lstm_2d(pre_activations, recurrent), hidden_state[:, :, 1:, 1:])


def test_hierarchical_lstm_has_a_global_receptive_field_and_runs_coarse_to_fine():
    head, maps = HierarchicalLSTM((2, 3), 4), torch.randn(1, 3, 3, 4, requires_grad=True)
    net = head.layers([maps.shape[1:]], 2)
    coarse, fine = head.compute_states(net, maps)
    assert torch.autograd.grad(fine.sum(), coarse)[0].abs().min() > 0
    assert torch.autograd.grad(head.compute_states(net, maps)[0].sum(), net.scales[1].recurrent, allow_unused=True) == (
        None,
    )
    # Without connections between scales, the centre depends on all positions only if all four sweeps run.
    for projection in net.scales[1].across:
        torch.nn.init.zeros_(projection.weight)
    assert torch.autograd.grad(head.compute_states(net, maps)[1][0, 1, 1].sum(), maps)[0].abs().sum(3).min() > 1e-5


def test_reversal_invariant_convolution_is_equivariant_to_mirroring():
    images, weight, bias = torch.randn(2, 3, 5, 5), torch.randn(4, 3, 3, 3), torch.randn(4)
    responses = convolve_reversal_invariant(images, weight, bias)
    original, mirrored = (conv2d(batch, weight, bias, padding=1) for batch in (images, images.flip(3)))
    torch.testing.assert_close(responses, original.maximum(mirrored.flip(3)))
    torch.testing.assert_close(convolve_reversal_invariant(images.flip(3), weight, bias), responses.flip(3))


def test_swap_blocks_exchanges_diagonal_quadrants():
    maps = torch.randn(1, 4, 4, 2)
    swapped = swap_blocks(maps)
    for top, left in product((0, 2), repeat=2):
        assert torch.equal(swapped[:, top : top + 2, left : left + 2], maps[:, 2 - top : 4 - top, 2 - left : 4 - left])


def test_training_with_swaps_generalises_to_rearranged_maps(trained):
    labels, maps = torch.arange(128) % 2, 0.1 * torch.randn(128, 4, 4, 3)
    # The true class's object is always top left, and a weaker object of the other class is bottom right.
    maps[torch.arange(128), :2, :2, labels] += 2
    maps[torch.arange(128), 2:, 2:, 1 - labels] += 1
    accuracies = {
        swaps: compute_accuracy(head, trained(head, [maps], labels), [swap_blocks(maps)], labels)
        for swaps in (0.0, 0.5)
        for head in [Unstructured(16, swaps=swaps, dropout=0)]
    }
    assert accuracies[0.0] < 0.2
    assert accuracies[0.5] > 0.95


def test_unstructured_pools_the_patches_of_every_scale():
    head, inputs = Unstructured(8), [torch.randn(2, 4, 4, 3), torch.randn(2, 8, 8, 3)]
    net = head.layers([maps.shape[1:] for maps in inputs], 2).eval()
    net["readout"] = torch.nn.Identity()
    patches = [inputs[0], *(inputs[1][:, y : y + 4, x : x + 4] for y in (0, 2, 4) for x in (0, 2, 4))]
    expected = torch.stack([head.scores(net, [patch]) for patch in patches]).amax(0)
    torch.testing.assert_close(head.scores(net, inputs), expected)


def test_message_passing_recovers_known_sparse_codes():
    dictionary = normalize(torch.randn(400, 200), dim=1)
    codes = torch.randn(5, 400) * (torch.rand(5, 400) < 0.03)
    torch.testing.assert_close(run_message_passing(codes @ dictionary, dictionary, 1.5, 30), codes, atol=0.01, rtol=0)


def test_dictionary_layers_output_sparse_codes_and_train_their_dictionaries(trained):
    labels = torch.arange(96) % 3
    inputs, head = [torch.randn(3, 16)[labels] + 0.5 * torch.randn(96, 16)], DictionaryLayers(32)
    net = trained(head, inputs, labels, rate=0.01)
    with seed_global_generators(0):
        initial_net = head.layers([(16,)], 3)
    assert compute_accuracy(head, net, inputs, labels) > 0.95
    assert (net.coder(inputs[0]) == 0).float().mean() > 0.4
    assert all(
        (final - initial).abs().max() > 0.01
        for final, initial in zip(net.coder.parameters(), initial_net.coder.parameters(), strict=True)
    )
    assert (net.regressor(net.coder(inputs[0])).argmax(1) == labels).float().mean() > 0.95


def test_coherence_loss_is_the_mean_over_adjacent_pairs():
    scores = torch.randn(2, 3, 4, 5)
    positions = list(product(range(3), range(4)))
    pairs = [
        (scores[:, *a] - scores[:, *b]).square().mean()
        for a, b in product(positions, positions)
        if (b[0] - a[0], b[1] - a[1]) in ((0, 1), (1, 0))
    ]
    torch.testing.assert_close(compute_coherence_loss(scores), torch.stack(pairs).mean())
    assert compute_coherence_loss(torch.randn(2, 1, 1, 5)) == 0


def test_object_gate_selects_the_relevant_scene_channel(trained):
    relevant_channel, signs = torch.arange(256) % 2, torch.randn(256, 2).sign()
    labels = (signs[torch.arange(256), relevant_channel] > 0).long()
    inputs = [signs[:, None, None] + 0.3 * torch.randn(256, 3, 3, 2), 2.0 * torch.eye(2)[relevant_channel] - 1]
    head = GatedStreams(dropout=0)
    assert compute_accuracy(head, trained(head, inputs, labels, rate=0.1), inputs, labels) > 0.98
    assert compute_accuracy(Softmax(), trained(Softmax(), inputs, labels, rate=0.1), inputs, labels) < 0.85


def test_coherence_loss_favours_spatially_uniform_evidence(trained):
    labels, maps = torch.arange(64) % 2, torch.zeros(64, 3, 3, 2)
    maps[..., 0] = (2.0 * labels - 1)[:, None, None]
    maps[:, 1, 1, 1] = 9 * (2.0 * labels - 1)
    peak_weight_fractions = {}
    for coherence in (0.0, 1.0):
        weights = trained(GatedStreams(coherence, 0), [maps, torch.zeros(64, 1)], labels).readout.weight.abs().sum(0)
        peak_weight_fractions[coherence] = weights[1] / weights.sum()
    assert peak_weight_fractions[0.0] > 0.45
    assert peak_weight_fractions[1.0] < 0.1


def test_distillation_loss_trains_the_shared_convolution(trained):
    maps, labels = torch.randn(128, 1, 1, 6), torch.arange(128) % 2
    teacher, agreement, convs = 4 * maps[:, 0, 0, :3], {}, {}
    for guidance in (0.0, 0.25):
        head = KnowledgeGuided(16, dropout=0, guidance=guidance)
        net = trained(head, [maps], labels, [teacher])
        predicted = net.imitation(head.compute_feature_map(net, [maps]).mean((1, 2))).argmax(1)
        agreement[guidance], convs[guidance] = (predicted == teacher.argmax(1)).float().mean(), net.conv.weight
    assert agreement[0.0] < 0.5 < 0.9 < agreement[0.25]
    assert (convs[0.0] - convs[0.25]).abs().max() > 0.1


@pytest.mark.parametrize("rule", ["sum", "product"])
def test_stage_classifiers_train_independently_and_fuse_by_rule(rule, trained):
    labels = torch.arange(64) % 2
    inputs, head = [labels[:, None] - 0.5 + 0.1 * torch.randn(64, width) for width in (2, 3)], StageClassifiers(rule, 0)
    net, single_stage = trained(head, inputs, labels), trained(head, inputs[:1], labels)
    torch.testing.assert_close(net.stages[0].weight, single_stage.stages[0].weight)
    first, second = (readout(features).softmax(1) for readout, features in zip(net.stages, inputs, strict=True))
    expected = normalize(first + second if rule == "sum" else first * second, p=1)
    torch.testing.assert_close(head.scores(net, inputs).softmax(1), expected)


def test_soft_two_means_recovers_clusters_and_ignores_zero_weights():
    centres = torch.tensor([[3.0, 0], [-3, 0], [0, 40]])
    points = centres.repeat_interleave(50, 0) + 0.1 * torch.randn(150, 2)
    fitted_centres = fit_soft_two_means(points, (torch.arange(150) < 100).float(), 8.0)
    torch.testing.assert_close(fitted_centres, centres[:2], atol=0.1, rtol=0)


def test_specialists_solve_a_problem_that_the_orderless_root_cannot(trained):
    (maps,), labels = make_arrangement_problem(256)
    # Two appearance clusters, with opposite mappings from arrangement to class.
    clusters = torch.arange(256) // 128
    maps[..., 2] += 6.0 * clusters[:, None, None] - 3
    head, labels = SpecialistTree(depth=1, width=8, grid=2, dropout=0), labels ^ clusters
    net = trained(head, [maps], labels)
    _, node_indices = head.route_images(net, maps)
    assert sorted(node_indices.view(2, 128).unique(dim=1).flatten().tolist()) == [1, 2]
    assert compute_accuracy(head, net, [maps], labels) > 0.95
    net.active_level = 0
    assert compute_accuracy(head, net, [maps], labels) < 0.65


def test_specialist_levels_alternate_pooling_and_children_copy_their_parent():
    head, maps = SpecialistTree(width=4, grid=2), torch.randn(3, 4, 4, 3)
    net = head.layers([maps.shape[1:]], 2).eval()
    assert [[node.grid for node in level] for level in net.levels] == [[1], [2, 2], [1, 1, 1, 1]]
    root, child, grandchild = (level[0] for level in net.levels)
    torch.nn.init.normal_(root.readout.weight)
    child.initialise_from_parent(root)
    grandchild.initialise_from_parent(child)
    for node in (child, grandchild):
        torch.testing.assert_close(node.readout(node(maps)), root.readout(root(maps)))
