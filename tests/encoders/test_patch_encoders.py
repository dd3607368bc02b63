"""The smaller encoders of deep local features, against their formulas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import norm
from sklearn.linear_model import Ridge
from torch.nn.functional import normalize

from scene_lib.encoders.detectors import DetectorCodes
from scene_lib.encoders.factor_analysers import FactorScores
from scene_lib.encoders.fisher import compute_fisher_vectors
from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.latent_mixture import LatentFisherVector
from scene_lib.encoders.normalise import LocalNormalise, normalise_vectors
from scene_lib.encoders.semantic import VSAD, NaturalParameters, SharedCodebook
from scene_lib.encoders.sparse.fisher import SparseFisherVector, compute_coding_scores
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.spatial_fisher import CentredPyramid, ScaleBalancedFisher
from scene_lib.encoders.total_variation import DirectionalDistances, compute_directional_distance
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.errors import InputError


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def make_features(*maps, widths=()):
    return replace(LocalFeatures.from_batch(LocalBatch.from_maps(*maps)), widths=widths)


def get_descriptors(features):
    return next(iter(features)).descriptors


def compute_unnormalised_fisher(points, encoder):
    return compute_fisher_vectors(points, torch.ones(points.shape[:2], dtype=torch.bool), encoder.gmm_.mixture)


@pytest.mark.parametrize("dim", [3, 30])
def test_local_normalise_divides_by_the_selected_norm(dim):
    maps = torch.rand(2, 3, 3, dim)
    points = maps.flatten(1, 2)
    divisors = {"length": points.norm(dim=2), "max": points.amax(2), "spectral": torch.linalg.svdvals(points)[:, :1]}
    for by, divisor in divisors.items():
        torch.testing.assert_close(
            get_descriptors(LocalNormalise(by).transform(make_features(maps))), points / divisor[..., None]
        )
        assert not get_descriptors(LocalNormalise(by).transform(make_features(0 * maps))).any()


def test_centred_pyramid_encodes_the_image_its_quadrants_and_its_centre():
    maps, encoder = torch.randn(3, 8, 8, 4), CentredPyramid(2)
    actual = encoder.fit_transform(make_features(maps))
    quadrants = [maps[:, top : top + 4, left : left + 4] for top in (0, 4) for left in (0, 4)]
    regions = [
        normalise_vectors(compute_unnormalised_fisher(tensor.flatten(1, 2), encoder), 0.5)
        for tensor in (maps, *quadrants, maps[:, 2:6, 2:6])
    ]
    torch.testing.assert_close(actual, normalize(torch.cat(regions, 1)), atol=1e-4, rtol=0)


def test_scale_balanced_fisher_weights_scales_equally():
    maps, encoder = (torch.randn(3, 2, 2, 4), torch.randn(3, 9, 9, 4) + 1), ScaleBalancedFisher(2)
    actual = encoder.fit_transform(make_features(*maps))
    expected = sum(normalize(compute_unnormalised_fisher(tensor.flatten(1, 2), encoder)) for tensor in maps)
    torch.testing.assert_close(actual, normalise_vectors(expected, 0.5), atol=1e-4, rtol=0)


def test_softmax_inverts_natural_parameters():
    probabilities = (3 * torch.randn(2, 3, 3, 5)).softmax(3)
    for space in ("log", "log-ratio"):
        natural = get_descriptors(NaturalParameters(space).transform(make_features(probabilities)))
        torch.testing.assert_close(natural.softmax(2), probabilities.flatten(1, 2))
        assert natural[..., -1].any() == (space == "log")


def test_vsad_is_the_gradient_of_the_class_weighted_log_likelihood():
    features, scores = torch.randn(4, 5, 5, 3), (torch.randn(4, 5, 5, 6) + torch.arange(6)).softmax(3)
    encoder = VSAD(concepts=2, dimensions=3)
    actual = encoder.fit_transform(make_features(torch.cat([features, scores], 3), widths=(3, 6)))
    assert encoder.chosen_.tolist() == [5, 4]
    points, weights = encoder.pca_.transform(features.flatten(0, 2)), scores.flatten(0, 2)[:, [5, 4]]
    means = weights.T @ points / weights.sum(0)[:, None]
    scales = ((weights[..., None] * (points[:, None] - means).square()).sum(0) / weights.sum(0)[:, None]).sqrt()
    densities = torch.distributions.Normal(means.requires_grad_(), scales.requires_grad_()).log_prob(points[:25, None])
    mean_gradient, scale_gradient = torch.autograd.grad((weights[:25, :, None] * densities).sum(), [means, scales])
    factor = scales / weights.sum(0).sqrt()[:, None]
    expected = torch.cat([mean_gradient * factor, scale_gradient * factor / 2**0.5]).flatten()
    torch.testing.assert_close(actual[0], normalise_vectors(expected, 0.5), atol=1e-3, rtol=0)


def test_shared_codebook_selects_discriminative_concepts_from_both_vocabularies():
    labels, logits = np.arange(40) % 2, torch.randn(40, 2, 2, 14)
    logits[labels == 0, ..., 3] += 2
    logits[labels == 1, ..., 9] += 2
    scores = torch.cat([tensor.softmax(3) for tensor in logits.split([8, 6], 3)], 3)
    encoder = SharedCodebook(2, neighbours=1).fit(make_features(scores, widths=(8, 6)), labels)
    assert sorted(encoder.chosen_.tolist()) == [3, 9]
    objects, scenes, shared = encoder.transform(make_features(scores)).split([8, 6, 2], 1)
    for actual, probabilities in zip((objects, scenes), scores.split([8, 6], 3), strict=True):
        torch.testing.assert_close(actual, normalize(probabilities.sqrt().amax((1, 2))))
    top_concepts = scores[..., encoder.chosen_].argmax(3).flatten(1)
    torch.testing.assert_close(shared, normalize(torch.nn.functional.one_hot(top_concepts).amax(1).float()))
    with pytest.raises(InputError, match="SideBySide"):
        encoder.fit(make_features(scores), labels)


def test_coding_scores_match_autograd_and_finite_differences():
    points, atoms = torch.randn(20, 5).double(), normalize(torch.randn(8, 5).double())

    def solve_codes(dictionary):
        return lasso(points, dictionary, 0.3, tolerance=0).to_dense(8)

    def compute_log_likelihood(dictionary, z):
        return -((points - z @ dictionary).square().sum() / 2 + 0.3 * z.abs().sum())

    actual, optimal_codes, perturbation = (
        compute_coding_scores(points[None], solve_codes(atoms)[None], atoms)[0],
        solve_codes(atoms),
        torch.randn_like(atoms),
    )
    torch.testing.assert_close(actual, torch.func.grad(compute_log_likelihood)(atoms, optimal_codes))
    # Re-solving the codes for the perturbed dictionary gives the same gradient (the envelope theorem).
    above, below = (
        compute_log_likelihood(tensor, solve_codes(tensor))
        for tensor in (atoms + 1e-4 * perturbation, atoms - 1e-4 * perturbation)
    )
    assert (above - below).item() / 2e-4 == pytest.approx((actual * perturbation).sum().item(), rel=1e-3)


@pytest.mark.parametrize("shift", [-2.0, 0.3, 1.0])
def test_directional_distance_is_the_signed_total_variation_for_equal_variances(shift):
    area = quad(lambda x: abs(norm.pdf(x, shift, 0.7) - norm.pdf(x, 0, 0.7)) / 2, -9, 9, points=[shift / 2])[0]
    assert compute_directional_distance(torch.tensor(shift), 0.7, 0.7).item() == pytest.approx(
        np.sign(shift) * area, abs=1e-5
    )


def test_d3_matches_its_formula():
    maps, encoder = torch.randn(3, 6, 6, 4), DirectionalDistances(3)
    actual, points = encoder.fit_transform(make_features(maps)), maps.flatten(0, 2)
    words, blocks = encoder.codebook_.predict(points), []
    for word, centre in enumerate(encoder.codebook_.centres_):
        image_points, training_points = points[:36][words[:36] == word], points[words == word]
        std_sums = image_points.std(0, correction=0) + training_points.std(0, correction=0)
        blocks.append(torch.erf((image_points.mean(0) - centre) / (2**0.5 * std_sums)))
    torch.testing.assert_close(actual[0], normalize(torch.stack(blocks)).flatten() / 3**0.5, atol=1e-4, rtol=0)


def test_detector_codes_match_one_versus_rest_ridge_regression():
    features, encoder = make_features(torch.randn(4, 6, 6, 5) @ torch.randn(5, 5)), DetectorCodes(3, codebooks=2)
    points = features.sample(encoder.samples, 0)
    encoder.fit(features)
    centred = points - points.mean(0)
    for codebook_index, actual in enumerate(encoder.detectors_.split(3, 1)):
        words = KMeans(3, 10).fit(centred[codebook_index::2]).predict(centred)
        ridge = Ridge(centred.square().sum(0).mean().item()).fit(centred, np.eye(3)[words])
        np.testing.assert_allclose(normalize(actual.T), normalize(torch.tensor(ridge.coef_)), atol=1e-4)


@pytest.mark.parametrize(
    "encoder",
    [
        FactorScores(2, 1),
        LatentFisherVector(2),
        ScaleBalancedFisher(2),
        CentredPyramid(2),
        DirectionalDistances(3),
        SparseFisherVector(4, rounds=2),
        VSAD(2, 2),
        SharedCodebook(3),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
def test_patch_encoders_ignore_padding(encoder):
    batch = LocalBatch.from_maps(torch.rand(6, 4, 4, 6))
    encoder.fit(replace(LocalFeatures.from_batch(batch), widths=(3, 3)), np.arange(6) % 2)
    truncated = LocalBatch(*(tensor[:, :11] for tensor in vars(batch).values()))
    mask = (torch.arange(16) < 11).expand(6, -1)
    padded = replace(batch, descriptors=batch.descriptors.where(mask[..., None], torch.nan), mask=mask)
    actual, expected = (encoder.transform(LocalFeatures.from_batch(tensor)) for tensor in (padded, truncated))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
