"""The auxiliary losses and object sequences of the RGB-D recipes' heads, shown with random weights."""

import pytest
import torch

from scene_lib.networks.head import Targets
from scene_lib.regions.boxes import Regions, build_square_boxes

MAP_SHAPE, IMAGE_SHAPE = (4, 4, 8), (40, 40, 3)
LABELS = torch.arange(12) % 3


def make_clustered_maps():
    """Make maps whose mean identifies their class in `LABELS`."""
    return 2 * torch.eye(8)[LABELS][:, None, None] + torch.randn(12, *MAP_SHAPE)


def tie_modalities(*module_lists):
    """Give the second modality's modules the weights of the first's."""
    for first, second in module_lists:
        second.load_state_dict(first.state_dict())


@pytest.mark.mechanism("mmml", {"coupling": 0})
def test_mmml_prefers_the_shared_projection_to_equivalent_private_ones(build_head):
    untrained, inputs = build_head(MAP_SHAPE, MAP_SHAPE), (make_clustered_maps(), make_clustered_maps())
    tie_modalities(untrained.net.own)
    (features,), private_loss = (
        untrained.head.compute_features(untrained.net, inputs),
        untrained.compute_auxiliary_loss(*inputs),
    )
    untrained.net.shared.weight.data += untrained.net.own[0].weight.data
    for projection in untrained.net.own:
        projection.weight.data.zero_()
    torch.testing.assert_close(untrained.head.compute_features(untrained.net, inputs)[0], features)
    assert untrained.compute_auxiliary_loss(*inputs) < private_loss - 0.1


@pytest.mark.mechanism("mmml", {"learnedfeature__network__head__within": 0})
@pytest.mark.mechanism("dmmf", {"within": 0})
@pytest.mark.mechanism("df2net", {"triplet": 0})
def test_first_stage_loss_prefers_compact_classes_within_a_modality(build_head):
    untrained, maps = build_head(MAP_SHAPE), make_clustered_maps()
    next(untrained.head.rounds(untrained.net, None))
    compact, scattered = (
        untrained.compute_auxiliary_loss(maps, labels=labels) for labels in (LABELS, LABELS.sort()[0])
    )
    assert compact < scattered - 0.01


@pytest.mark.mechanism("dmmf", {"across": 0})
def test_dmmf_loss_prefers_classes_that_coincide_across_modalities(build_head):
    untrained, maps = build_head(MAP_SHAPE, MAP_SHAPE), make_clustered_maps()
    tie_modalities(untrained.net.own)
    # Negation preserves the distances within a modality.
    assert untrained.compute_auxiliary_loss(maps, maps) < untrained.compute_auxiliary_loss(maps, -maps) - 0.1


@pytest.mark.mechanism("df2net", {"correlation": 0})
def test_df2net_loss_prefers_correlated_embeddings_of_a_pair(build_head):
    untrained, maps = build_head(MAP_SHAPE, MAP_SHAPE), make_clustered_maps()
    tie_modalities(untrained.net.first, untrained.net.correlative)
    assert untrained.compute_auxiliary_loss(maps, maps) < untrained.compute_auxiliary_loss(maps, maps.roll(1, 0)) - 0.1


@pytest.mark.mechanism("kfs", {"similarity": 0}, {"triplet": 0})
def test_kfs_loss_prefers_matching_attention_maps_and_separated_classes(build_head):
    untrained, maps = build_head(MAP_SHAPE, MAP_SHAPE), make_clustered_maps()
    tie_modalities(untrained.net.branches)
    loss = untrained.compute_auxiliary_loss(maps, maps)
    # Flipping moves the attention map, and preserves the pooled features.
    assert loss < untrained.compute_auxiliary_loss(maps, maps.flip(1)) - 0.1
    assert loss < untrained.compute_auxiliary_loss(maps, maps, labels=LABELS.sort()[0]) - 1e-3


@pytest.mark.mechanism("kfs", {"network__head__keys": 16})
@pytest.mark.mechanism("msn", {"network__head__keys": 16})
@pytest.mark.mechanism("acm", {"network__head__keys": 16})
def test_local_feature_uses_only_the_positions_of_highest_attention(build_head):
    untrained, maps = build_head(MAP_SHAPE), torch.randn(1, *MAP_SHAPE, requires_grad=True)
    keys = untrained.head.select_keys(untrained.net, [maps])
    (gradient,) = torch.autograd.grad(untrained.head.pool_keys(untrained.net, keys)[0].sum(), maps)
    assert gradient.any(3).flatten()[keys[0].attention.flatten().argsort()].tolist() == [False] * 4 + [True] * 12


@pytest.mark.mechanism("msn", {"distinct": 0}, {"consistent": 0})
def test_msn_loss_penalises_equal_global_features_and_unequal_local_features(build_head):
    untrained, maps = build_head(MAP_SHAPE, MAP_SHAPE), make_clustered_maps()
    tie_modalities(untrained.net.branches)
    loss = untrained.compute_auxiliary_loss(maps, maps)
    assert loss > 0.5
    untrained.net.branches[1].embed.reset_parameters()
    assert untrained.compute_auxiliary_loss(maps, maps) > loss + 0.1


@pytest.mark.mechanism("dcnn", {"patches": False})
def test_dcnn_trains_on_patches_and_then_on_whole_images(build_head):
    untrained, images, input_sizes = build_head(IMAGE_SHAPE), torch.randn(3, *IMAGE_SHAPE), []
    untrained.net.trunk.register_forward_pre_hook(lambda _, inputs: input_sizes.append(inputs[0].shape[2]))
    for _ in untrained.head.rounds(untrained.net, None):
        loss = untrained.head.loss(untrained.net, [images], Targets(LABELS[:3], torch.ones(3)))
        assert torch.autograd.grad(loss, untrained.net.trunk[0][0].weight)[0].any()
    assert input_sizes == [35, 40]


@pytest.mark.mechanism("ss-cnn", {"segmentation": 0})
def test_ss_cnn_segmentation_loss_trains_the_trunk_on_both_modalities(model, build_head):
    teacher = [torch.eye(5)[torch.randint(5, (3, 2, 2))]] if model[0].teacher else []
    untrained = build_head(IMAGE_SHAPE, IMAGE_SHAPE, *(maps.shape[1:] for maps in teacher))
    untrained.compute_auxiliary_loss(*torch.randn(2, 3, *IMAGE_SHAPE), teacher=teacher).backward()
    assert untrained.net.trunk[0][0].weight.grad.abs().sum((0, 2, 3)).all()


@pytest.mark.mechanism("trecgnet", {"translation": 0})
def test_trecgnet_trains_each_encoder_to_predict_the_other_modality(model, build_head, rooms):
    inputs = [stream.fit(rooms[:4]).transform(rooms[:4])[0] for stream in model[0].streams]
    teacher = model[0].teacher.fit_transform(rooms[:4])
    torch.testing.assert_close(teacher[::2], inputs[::-1])
    untrained = build_head(*(tensor.shape[1:] for tensor in inputs + teacher))
    untrained.compute_auxiliary_loss(*inputs, teacher=teacher).backward()
    assert all(branch.encode[0].weight.grad.any() for branch in untrained.net.branches)


def make_object_inputs(*x_positions):
    """Make the inputs for one image with an object of class `i` at each `x_positions[i]`."""
    count = len(x_positions)
    boxes = build_square_boxes(torch.tensor([[[x, 0.5] for x in x_positions]]), 0.1)
    regions = Regions(boxes, torch.ones(1, count), torch.arange(count)[None], torch.ones(1, count, dtype=torch.bool))
    return torch.cat([regions.to_tensor(), torch.ones(1, count, 1)], 2), torch.eye(count)[None]


@pytest.mark.mechanism(
    "soor", {"scene_lib.rgbd.sentences.compute_relations": lambda regions, _: 0 * regions.labels.diag_embed()}
)
def test_soor_encodes_the_relations_between_objects_and_not_their_positions(build_head):
    untrained = build_head((2, 8), (2, 2))
    scores, shifted, swapped = (
        untrained.compute_scores(*make_object_inputs(*positions)) for positions in ((0.1, 0.4), (0.5, 0.9), (0.4, 0.1))
    )
    torch.testing.assert_close(shifted, scores)
    assert (swapped - scores).norm() > 0.01


@pytest.mark.mechanism("rsbr", {"constraint": 0}, {"adjustment": 0})
def test_rsbr_is_guided_by_the_attention_and_the_scores_of_the_semantic_network(build_head):
    untrained, inputs = build_head((3, 8), (3, 3)), make_object_inputs(0.1, 0.5, 0.9)
    semantic = untrained.net.semantic
    # With these weights at zero, the semantic network's scores are independent of its attention.
    semantic.readout.weight.data.zero_()
    for parameter in semantic.attend.score.weight, semantic.readout.bias:
        loss = untrained.compute_auxiliary_loss(*inputs)
        parameter.data *= -3
        assert (untrained.compute_auxiliary_loss(*inputs) - loss).abs() > 1e-3


@pytest.mark.mechanism("rsbr")
def test_rsbr_captions_encode_the_position_of_an_object_in_the_scene(build_head):
    untrained = build_head((1, 8), (1, 1))
    left, also_left, right = (untrained.compute_scores(*make_object_inputs(x)) for x in (0.1, 0.2, 0.9))
    torch.testing.assert_close(also_left, left)
    assert (right - left).norm() > 0.01
