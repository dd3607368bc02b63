"""Object fusion, spatial relations and captions, and the heads that encode them."""

import pytest
import torch
from torch.nn.functional import one_hot

from scene_lib.networks.head import Targets
from scene_lib.regions.boxes import Regions, build_square_boxes
from scene_lib.rgbd.objects import (
    RELATIONS,
    RelationCounts,
    compute_caption_words,
    compute_relations,
    format_caption,
    fuse_detections,
)
from scene_lib.rgbd.sentences import GuidedCaptions, TripletSentence

SAMPLE_COUNT = 256


def make_regions(*objects):
    """One image's regions, from each object's x, y, score and class."""
    table = torch.tensor(objects)[None]
    return Regions(build_square_boxes(table[..., :2], 0.2), table[..., 2], table[..., 3].long(), table[..., 2] > 0)


def make_object_inputs(centres, labels, mask=None, distances=None):
    mask = torch.ones_like(labels, dtype=torch.bool) if mask is None else mask
    packed = Regions(build_square_boxes(centres, 0.2), mask.float(), labels, mask).to_tensor()
    distances = torch.zeros(labels.shape) if distances is None else distances
    return [torch.cat([packed, distances[..., None]], 2), one_hot(labels, 6).float()]


def test_fuse_detections_merges_matching_boxes_and_combines_scores():
    colour = make_regions((0.2, 0.2, 0.6, 1), (0.8, 0.8, 0.6, 2), (0.5, 0.5, 0.9, 3))
    depth = make_regions((0.21, 0.2, 0.5, 1), (0.8, 0.8, 0.5, 4), (0.2, 0.8, 0.75, 5), (0.8, 0.8, 0, 2))
    fused = fuse_detections([colour, depth], 0.7, 5)
    assert fused.labels[fused.mask].tolist() == [3, 1, 5]
    torch.testing.assert_close(fused.scores[fused.mask], torch.tensor([0.9, 0.8, 0.75]))
    assert torch.equal(fused.boxes[0, 1], colour.boxes[0, 0])
    assert fuse_detections([colour], 0.7, 5).mask.sum() == 1


def test_relations_and_captions_match_known_layout():
    regions = make_regions((0.2, 0.5, 1, 0), (0.8, 0.5, 1, 0), (0.2, 0.9, 1, 0), (0.22, 0.5, 1, 0), (0.5, 0.1, 1, 0))
    distances = torch.tensor([[1.5, 1.5, 1.5, 1.5, 4]])
    table = compute_relations(regions, distances)[0]
    assert [RELATIONS[index] for index in table[0]] == ["is", "left of", "above", "overlapping", "in front of"]
    assert [RELATIONS[index] for index in table[:, 0]] == ["is", "right of", "below", "overlapping", "behind"]
    assert RELATIONS[compute_relations(regions, 0 * distances)[0, 0, 4]] == "below"
    words = compute_caption_words(regions, distances)[0].tolist()
    assert format_caption("bed", words[2]) == "middle-sized bed at the bottom left of the scene, near"
    assert format_caption("clock", words[4]) == "middle-sized clock at the top centre of the scene, far"


def make_arrangement_dataset():
    """Every image contains the same two objects. The class is which is on the left."""
    labels = torch.randint(2, (SAMPLE_COUNT,))
    x = torch.tensor([[0.15, 0.85], [0.85, 0.15]])[labels] + 0.05 * torch.rand(SAMPLE_COUNT, 2)
    return make_object_inputs(
        torch.stack([x, 0.4 + 0.2 * torch.rand(SAMPLE_COUNT, 2)], 2), torch.tensor([1, 2]).repeat(SAMPLE_COUNT, 1)
    ), labels


@pytest.mark.parametrize("head", [TripletSentence(16), GuidedCaptions(16, 0, 0)], ids=repr)
def test_text_heads_separate_classes_by_arrangement(head, learns):
    assert learns(head, make_arrangement_dataset) > 0.95


def test_relation_counts_encode_arrangement_and_ignore_unseen_triplets():
    class MockObjects:
        names_ = range(6)
        fit = transform = staticmethod(lambda inputs: inputs)

    inputs, labels = make_arrangement_dataset()
    step = RelationCounts(MockObjects()).fit(inputs)
    vectors = step.transform(inputs)
    assert torch.equal(vectors, vectors[[int(labels.argmin()), int(labels.argmax())]][labels])
    assert len(vectors.unique(dim=0)) == 2
    assert step.transform(make_object_inputs(torch.rand(1, 2, 2), torch.tensor([[0, 5]]))).tolist() == [[0] * 6 + [1]]


def make_cluttered_dataset():
    """One object of five determines the class."""
    labels, objects = torch.randint(2, (SAMPLE_COUNT,)), torch.randint(2, 6, (SAMPLE_COUNT, 5))
    objects[torch.arange(SAMPLE_COUNT), torch.randint(5, (SAMPLE_COUNT,))] = labels
    return make_object_inputs(torch.rand(SAMPLE_COUNT, 5, 2), objects), labels


def test_constraint_aligns_attention_with_semantic_network(trained):
    inputs, labels = make_cluttered_dataset()

    def measure_attention_difference(head):
        net = trained(head, inputs, labels)
        return (
            (head.run_semantic_network(net, inputs)[0] - head.run_appearance_network(net, inputs)[0])
            .abs()
            .sum(1)
            .mean()
        )

    assert measure_attention_difference(GuidedCaptions(8, 3, 0)) < 0.3 * measure_attention_difference(
        GuidedCaptions(8, 0, 0)
    )


def test_adjustment_needs_no_labels_and_does_not_train_semantic_network():
    inputs, labels = make_cluttered_dataset()
    for adjustment in 0, 1:
        head = GuidedCaptions(8, 0, adjustment)
        net = head.layers([(5, 8), (5, 6)], 2)
        torch.nn.init.normal_(net.semantic.readout.weight)
        head.loss(net, inputs, Targets(labels, torch.zeros(SAMPLE_COUNT))).backward()
        assert net.readout.weight.grad.any() == adjustment
        assert net.semantic.readout.weight.grad is None


@pytest.mark.parametrize("head", [TripletSentence(8), GuidedCaptions(8)], ids=repr)
def test_text_heads_ignore_padding_and_accept_no_objects(head):
    counts, maps = torch.tensor([0, 3, 40]), torch.randn(3, 4, 4, 5)
    inputs = make_object_inputs(
        torch.rand(3, 50, 2), torch.randint(6, (3, 50)), torch.arange(50) < counts[:, None], torch.rand(3, 50)
    )
    net = head.layers([(50, 8), (50, 6), (4, 4, 5)], 3).eval()
    for parameter in net.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    batch_scores = head.scores(net, [*inputs, maps])
    for row, count in enumerate(counts.clamp_min(1)):
        unpadded = [*(tensor[[row], :count] for tensor in inputs), maps[[row]]]
        torch.testing.assert_close(head.scores(net, unpadded)[0], batch_scores[row])
