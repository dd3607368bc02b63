import pytest
import torch
from torch.distributions import MultivariateNormal

from scene_lib.encoders.factor_analysers import (
    Analysers,
    FactorMixture,
    FactorScores,
    compute_expected_moments,
    compute_fisher_scores,
)
from scene_lib.features.local import LocalBatch, LocalFeatures


def make_model(seed, components=3, dim=6, factors=2):
    torch.manual_seed(seed)
    tensors = torch.randn(components).softmax(0), torch.randn(components, dim), torch.randn(components, dim, factors)
    return Analysers(*(tensor.double() for tensor in (*tensors, 0.2 + torch.rand(dim))))


def compute_covariances(model):
    return model.loadings @ model.loadings.mT + model.noise.diag()


def compute_log_likelihood(points, model):
    densities = MultivariateNormal(model.means, compute_covariances(model)).log_prob(points[:, None])
    return (densities + model.weights.log()).logsumexp(1).mean()


def sample_points(model, count):
    component_indices = torch.multinomial(model.weights, count, replacement=True)
    return MultivariateNormal(model.means[component_indices], compute_covariances(model)[component_indices]).sample()


@pytest.mark.parametrize("seed", range(3))
def test_fisher_scores_match_autograd_on_the_full_covariance_likelihood(seed):
    model = make_model(seed)
    images, sample_weights = sample_points(model, 60).view(2, 30, -1), torch.full((2, 30), 1 / 30, dtype=torch.float64)
    actual, totals = (
        compute_fisher_scores(images, sample_weights, model),
        compute_expected_moments(images, sample_weights, model).log_likelihood,
    )
    parameters = model.loadings.requires_grad_(), model.means.requires_grad_()
    for points, scores, total in zip(images, actual, totals, strict=True):
        torch.testing.assert_close(total, compute_log_likelihood(points, model))
        loadings, means = torch.autograd.grad(compute_log_likelihood(points, model), parameters)
        torch.testing.assert_close(scores, torch.cat([loadings, means[..., None]], 2))


@pytest.mark.parametrize("seed", range(3))
def test_factor_mixture_em_is_monotonic_and_recovers_the_generating_parameters(seed):
    truth = make_model(seed, dim=8)
    truth = truth._replace(means=8 * truth.means + 50, weights=torch.tensor([0.2, 0.3, 0.5]).double())
    fitted = FactorMixture(3, 2, rounds=80).fit(sample_points(truth, 9000).float())
    assert fitted.log_likelihoods_.diff().min() > -1e-3
    assert fitted.log_likelihoods_[-1] > fitted.log_likelihoods_[0] + 1
    actual, order = fitted.analysers, fitted.weights_.argsort()
    torch.testing.assert_close(actual.weights[order], truth.weights.float(), atol=0.02, rtol=0)
    torch.testing.assert_close(actual.means[order], truth.means.float(), atol=0.25, rtol=0)
    torch.testing.assert_close(actual.noise, truth.noise.float(), atol=0, rtol=0.15)
    # Loadings are identifiable only up to a rotation.
    assert (compute_covariances(actual)[order] - compute_covariances(truth)).norm() < 0.08 * compute_covariances(
        truth
    ).norm()


def test_factor_scores_separate_images_that_differ_only_in_correlation():
    torch.manual_seed(0)
    signs = torch.tensor([1.0, -1.0]).repeat(10)[:, None]
    first = torch.randn(20, 400)
    points = torch.stack([first, signs * first + 0.3 * torch.randn(20, 400), torch.randn(20, 400)], 2)
    features = LocalFeatures.from_batch(LocalBatch.from_maps(points[:, None]))
    vectors = FactorScores(1, 2).fit_transform(features)
    assert torch.equal((vectors @ vectors[0]).sign(), signs[:, 0])
