"""Each fusion loss against its formula, and its effect on a trained head."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from scene_lib.networks.head import Targets
from scene_lib.regions.boxes import Regions, build_square_boxes
from scene_lib.rgbd import losses
from scene_lib.rgbd.embeddings import DistinctAndCorrelated, PairedMetric
from scene_lib.rgbd.key_cells import KeyCells, KeyGraphs
from scene_lib.rgbd.local_regions import ObjectLevelFusion, RankedProposals, compute_purity
from scene_lib.rgbd.shallow import ShallowNetwork
from scene_lib.rgbd.translation import Translation
from scene_lib.rgbd.weighing import GatedFusion, ModalAttention

SAMPLE_COUNT = 256


def sample_bits():
    return torch.randint(2, (SAMPLE_COUNT,))


def test_losses_match_naive_formulas():
    first, second, labels = torch.randn(5, 4), torch.randn(5, 4), torch.tensor([0, 0, 1, 2, 1])
    distances, pairs = torch.cdist(normalize(first), normalize(second)) ** 2, list(product(range(5), repeat=2))
    same, other = (
        [(i, j) for i, j in pairs if (labels[i] == labels[j]) == is_same_class] for is_same_class in (True, False)
    )
    expected = np.mean([distances[pair] for pair in same]) + np.mean([max(0, 2 - distances[pair]) for pair in other])
    assert losses.compute_contrastive_loss(first, second, labels) == pytest.approx(expected, abs=1e-5)
    expected = np.mean(
        [
            max(0, 0.5 + distances[i, i] - negative_distance)
            for i, j in other
            for negative_distance in (distances[i, j], distances[j, i])
        ]
    )
    assert losses.compute_cross_triplet_loss(first, second, labels) == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(
        losses.compute_orthogonality_loss(first, second), cosine_similarity(first, second).square().mean()
    )
    assert losses.compute_alignment_loss(first, 3 * first + 7) == pytest.approx(0, abs=1e-5)
    assert losses.sum_over_modality_pairs(losses.compute_orthogonality_loss, [first]) == 0


@pytest.fixture
def paired_maps():
    """Two modalities' maps. They encode the class in different channels, and have correlated noise."""
    labels, shared = torch.arange(SAMPLE_COUNT) % 4, torch.randn(SAMPLE_COUNT, 3, 3, 12)
    signals = torch.eye(12)[labels], torch.eye(12)[labels + 4]
    noises = (shared + 0.5 * torch.randn_like(shared) + 0.5 * torch.randn(SAMPLE_COUNT, 1, 1, 12) for _ in signals)
    return [noise + 1.5 * signal[:, None, None] for noise, signal in zip(noises, signals, strict=True)], labels


def test_each_paired_metric_term_reduces_its_distances(paired_maps, trained):
    inputs, labels = paired_maps

    def measure_losses(head):
        net = trained(head, inputs, labels, rate=0.01)
        first, second = head.compute_features(net, inputs)[0].chunk(2, 1)
        gap = (net.own[0].weight - net.own[1].weight).norm()
        return (
            losses.compute_contrastive_loss(first, first, labels),
            losses.compute_contrastive_loss(first, second, labels),
            gap,
        )

    baseline, within, across, coupled = map(
        measure_losses, (PairedMetric(*weights) for weights in ((0, 0), (1, 0), (0, 1), (1, 0, 1)))
    )
    assert within[0] < 0.8 * baseline[0]
    assert across[1] < 0.8 * within[1]
    assert coupled[0] < 0.9 * baseline[0]
    assert coupled[2] < 0.3 * within[2]


def test_df2net_aligns_only_correlative_embeddings(paired_maps, trained):
    def measure_losses(head):
        _, distinctive, correlative = head.compute_embeddings(trained(head, *paired_maps, rate=0.01), paired_maps[0])
        return losses.compute_alignment_loss(*correlative), losses.compute_alignment_loss(*distinctive)

    aligned, baseline = (measure_losses(DistinctAndCorrelated(16, correlation=weight, dropout=0)) for weight in (3, 0))
    assert aligned[0] < 0.3 * min(baseline[0], aligned[1])


def test_df2net_triplet_loss_applies_to_first_stage_only(paired_maps):
    def compute_loss(triplet, early):
        head = DistinctAndCorrelated(16, triplet, dropout=0)
        torch.manual_seed(0)
        net = head.layers([(3, 3, 12)] * 2, 4)
        net.early = early
        return head.loss(net, paired_maps[0], Targets(paired_maps[1], torch.ones(SAMPLE_COUNT)))

    assert compute_loss(1, True) > compute_loss(0, True)
    assert compute_loss(1, False) == compute_loss(0, False)


@pytest.mark.parametrize("term", ["similarity", "triplet", "consistent", "distinct"])
def test_each_key_cells_weight_reduces_its_loss(term, paired_maps, trained):
    def measure_losses(head):
        net = trained(head, *paired_maps, epochs=20)
        keys = head.select_keys(net, paired_maps[0])
        return {
            "similarity": 1 - torch.stack([modality.attention.flatten() for modality in keys]).corrcoef()[0, 1],
            "triplet": losses.compute_cross_triplet_loss(*head.pool_keys(net, keys), paired_maps[1]),
            "consistent": losses.compute_alignment_loss(*head.pool_keys(net, keys)),
            "distinct": losses.compute_orthogonality_loss(*(modality.global_feature for modality in keys)),
        }[term]

    assert measure_losses(KeyCells(3, 16, **{term: 5})) < 0.6 * measure_losses(KeyCells(3, 16))


def make_xor_maps():
    """Each modality encodes one bit, and the class is their XOR, which no additive model can predict."""
    bits = sample_bits(), sample_bits()
    maps = [2 * torch.eye(4)[bit][:, None, None] + 0.1 * torch.randn(SAMPLE_COUNT, 2, 2, 4) for bit in bits]
    return maps, bits[0] ^ bits[1]


def add_regions(draw):
    def draw_with_regions():
        maps, labels = draw()
        centres, ones = (
            torch.tensor([[0.25, 0.25], [0.75, 0.75]]).expand(SAMPLE_COUNT, 2, 2),
            torch.ones(SAMPLE_COUNT, 2),
        )
        return [*maps, Regions.select_top(2, build_square_boxes(centres, 0.5), ones, ones.bool()).to_tensor()], labels

    return draw_with_regions


@pytest.mark.parametrize(
    ("head", "ablated", "draw"),
    [
        (KeyGraphs(2, 16, dropout=0), KeyGraphs(2, 16, across=False), make_xor_maps),
        (ModalAttention(16, dropout=0), ModalAttention(16, across=False), add_regions(make_xor_maps)),
    ],
    ids=["graph across", "attention across"],
)
def test_cross_modal_interaction_solves_xor(head, ablated, draw, learns):
    assert learns(head, draw, epochs=25) > 0.95
    assert learns(ablated, draw, epochs=25) < 0.8


def test_gated_fusion_selects_the_reliable_modality(learns):
    def make_flagged_maps():
        """One modality encodes the class and a flag, the other a random bit. An additive model scores 7/8."""
        labels, reliable = sample_bits(), sample_bits()
        bits = [labels.where(reliable == modality, sample_bits()) for modality in range(2)]
        features = [
            torch.eye(3)[bit] + torch.eye(3)[2] * (reliable == modality)[:, None] for modality, bit in enumerate(bits)
        ]
        return [2 * feature[:, None, None] + 0.1 * torch.randn(SAMPLE_COUNT, 2, 2, 3) for feature in features], labels

    assert learns(GatedFusion(dropout=0), make_flagged_maps, epochs=25) > 0.98
    assert learns(GatedFusion(gated=False, dropout=0), make_flagged_maps, epochs=25) < 0.92


def test_intra_modal_graph_solves_xor_of_two_positions(learns):
    def make_single_modality_maps():
        (first, second), labels = make_xor_maps()
        return [torch.cat([first[:, :1], second[:, :1].roll(2, 3)], 1)], labels

    assert learns(KeyGraphs(4, 32, dropout=0), make_single_modality_maps, epochs=25, rate=0.01) > 0.95
    assert learns(KeyGraphs(4, 32, within=False), make_single_modality_maps, epochs=25, rate=0.01) < 0.8


def test_object_level_fusion_combines_modalities_per_region(learns):
    def make_paired_regions():
        """Each modality contains the same two objects. The class is whether their positions match."""
        bits = sample_bits(), sample_bits()
        objects = [torch.stack([bit, 1 - bit], 1)[:, :, None].expand(-1, -1, 2) for bit in bits]
        return [2 * torch.eye(2)[indices] + 0.1 * torch.randn(SAMPLE_COUNT, 2, 2, 2) for indices in objects], bits[
            0
        ] ^ bits[1]

    assert learns(ObjectLevelFusion(32, 0), add_regions(make_paired_regions), epochs=25, rate=0.01) > 0.95
    assert learns(GatedFusion(gated=False), make_paired_regions) < 0.65


def test_purity_is_highest_for_single_class_cluster():
    purities = compute_purity(torch.tensor([0] * 40 + [1] * 40), np.array([0] * 40 + [0, 1] * 20), 3)
    assert purities[0] > 0.6
    assert purities[1:].max() < 0.25


def test_translation_trains_encoder_on_unlabelled_pairs(trained):
    maps = torch.randn(SAMPLE_COUNT, 2, 2, 3)
    pixels = (maps.mean((1, 2), keepdim=True).expand(-1, 8, 8, -1) / 2).flip(3)

    def measure_translation_error(translation):
        head, unlabelled = (
            Translation(1, 64, translation),
            Targets(sample_bits(), torch.zeros(SAMPLE_COUNT), [maps.flip(3), pixels]),
        )
        net = head.layers([(2, 2, 3), (2, 2, 3), (8, 8, 3)], 2)
        optimiser, before = torch.optim.Adam(net.parameters(), 0.01), net.branches[0].encode[0].weight.clone()
        for _ in range(80):
            optimiser.zero_grad()
            head.loss(net, [maps], unlabelled).backward()
            optimiser.step()
        assert torch.equal(before, net.branches[0].encode[0].weight) == (not translation)
        return (head.translate_images(net, [maps])[0] - pixels.permute(0, 3, 1, 2)).abs().mean()

    assert measure_translation_error(1) < 0.5 * measure_translation_error(0)


def make_striped_images():
    labels, lines = torch.arange(64) % 2, (torch.arange(40.0) * 0.8).sin().expand(40, 40)
    return [torch.stack([lines, lines.T])[labels][..., None] + 0.3 * torch.randn(64, 40, 40, 3)], labels


def test_patch_pretraining_updates_only_trunk_and_patch_classifier():
    head, (inputs, labels) = ShallowNetwork(4, patches=True), make_striped_images()
    net = head.layers([(40, 40, 3)], 2)
    for classifier in net.patch, net.readout:
        torch.nn.init.normal_(classifier.weight)
    has_gradient = []
    for _ in head.rounds(net, None):
        net.zero_grad()
        head.loss(net, inputs, Targets(labels, torch.ones(64))).backward()
        has_gradient.append(
            [layer.weight.grad is not None for layer in (net.trunk[0][0], net.patch, net.top[0], net.readout)]
        )
    assert has_gradient == [[True, True, False, False], [True, False, True, True]]


def test_segmentation_loss_trains_trunk_without_labels():
    (inputs, labels), masks = make_striped_images(), torch.eye(2)[torch.randint(2, (64, 2, 2))]
    for weight in 0, 1:
        head = ShallowNetwork(4, segmentation=weight)
        net = head.layers([(40, 40, 3), (2, 2, 2)][: 1 + weight], 2)
        torch.nn.init.normal_(net.segment.weight)
        head.loss(net, inputs, Targets(labels, torch.zeros(64), [masks])).backward()
        assert net.trunk[0][0].weight.grad.any() == weight


def test_intra_modal_attention_solves_xor_of_two_regions(learns):
    def make_single_modality_maps():
        (first, second), labels = make_xor_maps()
        return [torch.cat([first[:, :1], second[:, :1].roll(2, 3)], 1)], labels

    assert learns(ModalAttention(16, dropout=0), add_regions(make_single_modality_maps), epochs=25) > 0.95
    assert learns(ModalAttention(16, within=False), add_regions(make_single_modality_maps), epochs=25) < 0.8


def test_ranked_proposals_prefer_discriminative_to_larger_box(noise):
    labels, maps = np.arange(60) % 2, 0.05 * torch.randn(60, 2, 2, 3) + torch.tensor([0, 0, 1])
    maps[np.arange(60), 1, 1] = torch.eye(3)[labels]
    boxes = torch.tensor([[0, 0, 1, 0.5], [0.5, 0.5, 1, 1]]).expand(60, 2, 4)
    regions = Regions.select_top(2, boxes, torch.tensor([0.5, 0.25]).expand(60, 2), torch.ones(60, 2, dtype=torch.bool))

    def mock_step(select_rows):
        return SimpleNamespace(fit=lambda *_: None, transform=lambda X: select_rows([int(scene.name) for scene in X]))

    parts = (
        [mock_step(lambda rows: Regions(*(field[rows] for field in regions)))],
        [mock_step(lambda rows: [maps[rows]])],
    )
    for ranked in True, False:
        (kept,) = RankedProposals(*parts, 1, 3, ranked).fit_transform(noise(labels.astype(str)), labels)
        assert torch.equal(kept[:, 0, :4], boxes[:, int(ranked)])
