"""The defining mechanism of each recipe's encoder of deep local features, on synthetic descriptors."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from scene_lib.encoders.fisher import FisherVector
from scene_lib.encoders.pooling import Pool
from scene_lib.encoders.vlad import VLAD
from scene_lib.features.local import LocalBatch, LocalFeatures


@pytest.fixture
def fit_encoder(make_features):
    """`fit_encoder(steps, descriptors, labels, widths)` fits `steps`, and returns a function that encodes with them."""

    def fit_steps(steps, descriptors, labels=None, widths=()):
        steps.fit(make_features(descriptors, widths), labels)
        return lambda new_descriptors: steps.transform(make_features(new_descriptors, widths))

    return fit_steps


def measure_distance(first, second):
    """Return the smallest distance between corresponding rows."""
    return (first - second).norm(dim=1).min()


def collapse_to_mean(descriptors):
    return descriptors.mean(1, keepdim=True).expand_as(descriptors)


@pytest.mark.mechanism(
    "fcv",
    {"layer": "map"},
    {"localnormalise": "passthrough"},
    {"localnormalise__by": "length"},
    {"fishervector": Pool("mean")},
)
def test_fcv_fisher_encodes_max_normalised_positions_of_a_middle_layer(model, rooms, fit_encoder, make_features):
    assert model[0].transform(rooms[:1]).gather_batches().mask.shape == (1, 4 * 4)
    descriptors = torch.rand(8, 30, 12)
    encode = fit_encoder(model[1:-1], descriptors)
    torch.testing.assert_close(encode(descriptors * (1 + torch.rand(8, 30, 1))), encode(descriptors), atol=2e-3, rtol=0)
    normalised = model[1].transform(make_features(descriptors)).gather_batches().descriptors
    torch.testing.assert_close(normalised.amax(2), torch.ones(8, 30))
    vectors, collapsed = (model[2:-1].transform(make_features(x)) for x in (normalised, collapse_to_mean(normalised)))
    assert measure_distance(vectors, collapsed) > 0.3


@pytest.mark.mechanism("sfv", {"space": "simplex"})
def test_sfv_distinguishes_patches_that_differ_only_in_small_probabilities(model, fit_encoder):
    encode = fit_encoder(model[1:-1], (4 * torch.randn(8, 30, 8)).softmax(2))
    first, second = (2 * torch.randn(2, 4, 1, 8) + 20 * torch.eye(8)[0]).softmax(3)
    assert (first - second).abs().max() < 1e-4
    assert measure_distance(encode(first), encode(second)) > 0.1


@pytest.mark.mechanism("mop-cnn", {"sizes": ()}, {"join__level2__vlad": Pool("mean")})
def test_mop_cnn_pools_two_patch_scales_by_orderless_vlad(model, rooms, fit_encoder):
    _, *levels = model[0].branches.values()
    assert [level[0].transform(rooms[:1]).gather_batches().scales.unique().item() for level in levels] == [0.5, 0.25]
    descriptors = torch.randn(8, 30, 8)
    for level in levels:
        encode = fit_encoder(level[1:], descriptors)
        torch.testing.assert_close(encode(descriptors.flip(1)), encode(descriptors), atol=2e-3, rtol=0)
        assert measure_distance(encode(descriptors), encode(collapse_to_mean(descriptors))) > 0.3


@pytest.mark.mechanism(
    "dsp", {"merge__size64__localnormalise__by": "length"}, {"merge__size64__centredpyramid": FisherVector(3)}
)
def test_dsp_divides_a_map_by_its_spectral_norm_and_encodes_its_layout(model, fit_encoder, make_features):
    maps = torch.randn(8, 4, 4, 8)
    for branch in model[0].branches.values():
        normalised = branch[1].transform(make_features(maps)).gather_batches().descriptors
        torch.testing.assert_close(torch.linalg.matrix_norm(normalised, 2), torch.ones(8))
        encode = fit_encoder(branch[1:], maps)
        assert measure_distance(encode(maps), encode(maps.flip(1))) > 0.3


@pytest.mark.mechanism("mpp-cnn", {"scalebalancedfisher": FisherVector(3)})
def test_mpp_cnn_weights_scales_equally_whatever_their_patch_counts(model):
    def make_two_scales(coarse, fine):
        frames = torch.tensor([[0.5, 0.5, 0.5]] * coarse.shape[1] + [[0.5, 0.5, 0.25]] * fine.shape[1])
        return LocalFeatures.from_batch(LocalBatch.from_frames(torch.cat([coarse, fine], 1), frames))

    coarse, fine = torch.randn(2, 8, 10, 8)
    vectors = model[1:-1].fit_transform(make_two_scales(coarse, fine))
    repeated = model[1:-1].transform(make_two_scales(coarse, fine.repeat(1, 9, 1)))
    torch.testing.assert_close(repeated, vectors, atol=2e-3, rtol=0)
    assert measure_distance(model[1:-1].transform(make_two_scales(-coarse, fine)), vectors) > 0.3


@pytest.mark.mechanism(
    "duca",
    {"withcrops__model__join__scenes__pool__rule": "mean"},
    {"withcrops__model__join__scenes__detectorcodes": "passthrough"},
    words=4,
)
def test_duca_keeps_the_best_score_of_one_detector_per_cluster_and_codebook(model, fit_encoder):
    centres = 5 * torch.randn(4, 12)
    patches = centres.repeat(6, 1) + 0.1 * torch.randn(8, 24, 12)
    encode = fit_encoder(model[0].model[0].branches["scenes"][1:-1], patches)
    scores = encode(centres[:, None])
    assert (scores > 0).view(4, 3, 4).sum(2).eq(1).all()
    assert (scores > 0).sum(0).eq(1).all()
    torch.testing.assert_close(encode(centres[None, :2])[0], scores[:2].amax(0))


@pytest.mark.mechanism("d3", {"join__distances": VLAD(6)})
def test_d3_signs_the_shift_of_a_mean_and_discounts_it_by_the_variance(model, fit_encoder):
    encode = fit_encoder(model["join"], 20 * torch.eye(8)[:6].repeat(20, 1) + torch.randn(8, 120, 8))
    mean = model["join"].branches["distances"].codebook_.centres_[0] + 0.3 * torch.tensor([1, 1, -1, 0, 0, 0, 0, 0])
    deviation = 2 * torch.eye(8)[1]
    positive, dispersed, negative = encode(torch.stack([mean + deviation, mean - deviation])[None])[0, :3]
    assert negative < 0 < dispersed < 0.5 * positive


@pytest.mark.mechanism("emfs", {"context": (0, 0, 0)})
def test_emfs_context_suppresses_an_isolated_patch_of_another_class(model, fit_encoder):
    labels, prototypes = np.arange(20) % 2, torch.eye(4)[:2].repeat(1, 2)
    maps = prototypes[labels][:, None, None] + 0.1 * torch.randn(20, 3, 3, 8)
    encode, test_maps = (
        fit_encoder(model[1], maps, labels, (4, 4)),
        prototypes[[0, 0, 1], None, None].repeat(1, 3, 3, 1),
    )
    test_maps[1, 1, 1] = prototypes[1]
    pure, one_outlier, all_outliers = encode(test_maps)[:, 0]
    # Without context, one of the nine patches causes a ninth of the decrease in log-probability.
    assert 0 < pure - one_outlier < 0.7 * (pure - all_outliers) / 9


@pytest.mark.mechanism("llc-sse", {"concepts": 12}, concepts=2)
def test_llc_sse_shared_code_uses_only_the_discriminative_concepts_of_both_vocabularies(model, fit_encoder):
    labels, scores = np.arange(20) % 2, 0.1 * torch.rand(20, 4, 12)
    scores[::2, :, 1] += 0.5
    scores[1::2, :, 8] += 0.5
    encode = fit_encoder(model[1], scores, labels, (6, 6))
    # Row `i` doubles the score of concept `i`. The shared code follows the 12 entries of the original vocabularies.
    changes = encode(scores[0] * (1 + torch.eye(12)[:, None])) - encode(scores[:1])
    assert (changes[:, 12:].norm(dim=1) > 1e-5).nonzero()[:, 0].tolist() == [1, 8]


@pytest.mark.mechanism("vsad", {"vsad": FisherVector(4)})
def test_vsad_assigns_a_feature_by_its_object_probabilities(model, fit_encoder):
    encode = fit_encoder(
        model[1], torch.cat([torch.randn(8, 30, 8), torch.randn(8, 30, 4).softmax(2)], 2), None, (8, 4)
    )
    same_feature = torch.cat([torch.randn(8).expand(4, 8), torch.eye(4)], 1)[:, None]
    is_active = encode(same_feature).view(4, 2, 4, -1).abs().amax((1, 3)) > 1e-4
    assert is_active.sum(0).tolist() == is_active.sum(1).tolist() == [1] * 4


@pytest.mark.mechanism("scfvc", {"sparsefishervector__penalty": 1e-4})
def test_scfvc_is_the_normalised_product_of_sparse_codes_and_residuals(model, fit_encoder):
    descriptors, encoder = normalize(torch.randn(8, 30, 8), dim=2), model[-2].set_params(rounds=2)
    vector = fit_encoder(encoder, descriptors)(descriptors[:1])[0]
    codes = encoder.code(descriptors[0]).to_dense(16)
    assert (codes != 0).sum(1).float().mean() < 6
    gradient = codes.T @ (descriptors[0] - codes @ encoder.dictionary_.atoms_)
    expected = normalize(normalize(gradient.sign() * gradient.abs().sqrt()).flatten(), dim=0)
    torch.testing.assert_close(vector, expected, atol=2e-3, rtol=0)


@pytest.mark.mechanism("mfa-fs", {"factorscores": FisherVector(1)}, components=1)
def test_mfa_fs_distinguishes_correlations_with_equal_marginals(model, fit_encoder):
    encode = fit_encoder(model[-2], torch.randn(8, 30, 1) + 0.3 * torch.randn(8, 30, 8))
    correlated = torch.linspace(-2, 2, 9)[None, :, None].expand(1, 9, 8)
    assert measure_distance(encode(correlated), encode(correlated * torch.tensor([1, -1] * 4))) > 0.3


@pytest.mark.mechanism("latmog", {"latentfishervector": FisherVector(3, improved=False)})
def test_latmog_discounts_repeats_without_power_normalisation(model, fit_encoder):
    encode = fit_encoder(model[-2], torch.randn(16, 1, 8) + torch.randn(16, 30, 8))
    # A gradient of independent descriptors is a sum, so its direction does not depend on the repeat count.
    descriptors = torch.randn(1, 4, 8)
    once, repeated, saturated = (normalize(encode(descriptors.repeat(1, count, 1))) for count in (1, 51, 101))
    assert measure_distance(once, repeated) > max(0.1, 2 * measure_distance(repeated, saturated))


@pytest.mark.mechanism("ctv", {"bagofwords__counts": False}, words=4, topics=4)
def test_ctv_learns_which_topics_are_correlated(model, fit_encoder, make_features):
    logits = 1.5 * torch.randn(60, 2).repeat_interleave(2, 1) + torch.randn(60, 4)
    words = torch.eye(4)
    fit_encoder(model[-3:-1], words[torch.multinomial(logits.softmax(1), 100, replacement=True)])
    word_indices = model[-3].transform(make_features(words[:, None])).argmax(1)
    topics = model[-2].words_[:, word_indices].argmax(0)
    assert len(topics.unique()) == 4
    covariance = model[-2].precision_.inverse()[topics][:, topics]
    assert min(covariance[0, 1], covariance[2, 3]) > covariance[:2, 2:].max() + 0.5


@pytest.mark.mechanism("sparse-multi-view", {"join__scene2__sparsecodes": Pool("max")})
def test_sparse_multi_view_max_pools_sparse_codes_of_two_scales_and_two_networks(model, rooms, fit_encoder):
    (_, *views), descriptors, sources = model[0].branches.values(), torch.randn(4, 30, 8), set()
    for view in views:
        encode = fit_encoder(view[1:], descriptors)
        assert 0.05 < (encode(descriptors[0, :, None]) != 0).float().mean() < 0.4
        torch.testing.assert_close(encode(descriptors[:, [0, 1, 1, 1]]), encode(descriptors[:, :2]), atol=2e-3, rtol=0)
        sources.add((view[0].backbone, view[0].transform(rooms[:1]).gather_batches().scales.unique().item()))
    assert sources == {(f"random:test_{name}", scale) for name in ("vit", "resnet") for scale in (0.5, 0.25)}


@pytest.mark.mechanism("bag-of-parts", {"minedparts__candidates": 1}, parts=1)
def test_bag_of_parts_mines_the_patch_that_identifies_a_class(model, fit_encoder):
    labels, common_patches = np.arange(24) % 2, 3 * torch.eye(12)[[2, 3, 4, 5, 6, 7, 8, 9]].expand(24, 8, 12)
    patches = torch.cat([3 * torch.eye(12)[labels][:, None], common_patches], 1)
    encode = fit_encoder(model[3:-1], patches + 0.1 * torch.randn_like(patches), labels)
    scores = encode(patches[:2])[:, :2]
    assert (scores[0] - scores[1]).abs().min() > 1


@pytest.mark.mechanism("urdl", {"consistency": 0})
def test_urdl_atoms_are_specific_to_a_class(model, tiny, fit_encoder):
    labels = np.arange(16) % 2
    regions = normalize(torch.randn(16, 40, 16) + 0.5 * torch.eye(16)[labels][:, None], dim=2)

    def measure_specificity(encoder):
        fit_encoder(encoder, regions, labels)
        first, second = (encoder.code(regions[label::2].flatten(0, 1)).to_dense(16).sum(0) for label in range(2))
        # The first half of the atoms is allocated to the first class.
        return (first - second)[:8].sum() + (second - first)[8:].sum()

    assert measure_specificity(model[-2]) > 1.4 * measure_specificity(tiny("urdl", consistency=0)[-2])


@pytest.mark.mechanism("metaobject-cnn", {"outliers": 0}, words=2)
def test_metaobject_cnn_assigns_typical_regions_to_clusters_and_outliers_to_the_background(model, make_features):
    labels = np.arange(16) % 2
    regions = 3 * torch.eye(8)[labels][:, None] + 0.1 * torch.randn(16, 30, 8)
    regions[:, :3] = 4 * torch.eye(8)[2] + torch.randn(16, 3, 8)
    probabilities = (
        model["metaobjects"].fit_transform(make_features(regions), labels).gather_batches().descriptors.square()
    )
    assert probabilities[:, :3].sum(2).mean() < 0.7 * probabilities[:, 3:].sum(2).mean()
    assert probabilities[:, 3:].mean(1).argmax(1).tolist() in ([0, 1] * 8, [1, 0] * 8)


@pytest.mark.mechanism("sdo", {"concepts": 8}, concepts=2)
def test_sdo_encodes_only_the_patches_that_contain_a_discriminative_object(model, fit_encoder):
    labels, scores = np.arange(16) % 2, 0.01 * torch.rand(16, 12, 8)
    scores[:, :6] += 0.5 * torch.eye(8)[labels][:, None]
    scores[:, :, 2:] += 0.05 + 0.05 * torch.rand(16, 12, 6)
    encode, changed = fit_encoder(model[0].branches["objects"][1:], scores, labels), scores.clone()
    changed[:, 6:] *= 2
    torch.testing.assert_close(encode(changed), encode(scores))
    assert measure_distance(encode(scores[::2]), encode(scores[1::2])) > 0.3


@pytest.mark.mechanism("hybrid-cnn", {"join__mid-level__join__specific": Pool("max")})
def test_hybrid_cnn_codes_a_class_on_its_own_half_of_the_specific_dictionary(model, fit_encoder):
    labels = np.arange(8) % 2
    regions = 4 * torch.eye(8)[labels][:, None] + 0.3 * torch.randn(8, 12, 8)
    vectors = fit_encoder(model[0].branches["mid-level"]["join"], regions, labels)(regions[:2])
    # The shared dictionary's 5 × 16 entries precede the whole image's code on the class-specific dictionary.
    assert [half.any(1).tolist() for half in vectors[:, 80:96].split(8, 1)] == [[True, False], [False, True]]
