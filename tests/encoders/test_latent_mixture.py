import pytest
import torch
from torch.distributions import Dirichlet, Gamma, StudentT
from torch.nn.functional import one_hot

from scene_lib.encoders.latent_mixture import (
    LatentFisherVector,
    Prior,
    compute_latent_scores,
    compute_log_evidence,
    fit_prior,
)
from scene_lib.encoders.mixture import compute_sufficient_statistics
from scene_lib.features.local import LocalBatch, LocalFeatures


def make_random_prior(seed, components=3, dim=2):
    torch.manual_seed(seed)
    positive = [0.5 + 2 * torch.rand(components, width, dtype=torch.float64) for width in (1, dim, dim, dim)]
    return Prior(*positive, torch.randn(components, dim, dtype=torch.float64))


def sum_statistics(points, words):
    return one_hot(words, 3).to(points).mT @ compute_sufficient_statistics(points)


@pytest.mark.parametrize("seed", range(3))
def test_evidence_equals_the_product_of_sequential_predictive_densities(seed):
    prior = make_random_prior(seed)
    points, words = torch.randn(12, 2, dtype=torch.float64), torch.randint(3, (12,))
    (alpha, a, b, beta, m), expected = (tensor.clone() for tensor in prior), 0
    for x, k in zip(points, words, strict=True):
        scale = (b[k] * (beta[k] + 1) / (a[k] * beta[k])).sqrt()
        expected += (alpha[k, 0] / alpha.sum()).log() + StudentT(2 * a[k], m[k], scale).log_prob(x).sum()
        b[k] += beta[k] * (x - m[k]).square() / (2 * (beta[k] + 1))
        m[k] = (beta[k] * m[k] + x) / (beta[k] + 1)
        alpha[k], a[k], beta[k] = alpha[k] + 1, a[k] + 0.5, beta[k] + 1
    torch.testing.assert_close(compute_log_evidence(sum_statistics(points, words)[None], prior)[0], expected)


@pytest.mark.parametrize("seed", range(3))
def test_latent_scores_match_autograd(seed):
    prior = Prior(*(tensor.requires_grad_() for tensor in make_random_prior(seed)))
    sums = (torch.randn(20, 3).softmax(1).T @ compute_sufficient_statistics(torch.randn(20, 2))).double()[None]
    expected = torch.autograd.grad(compute_log_evidence(sums, prior), prior)
    for actual, gradient in zip(compute_latent_scores(sums, prior), expected, strict=True):
        torch.testing.assert_close(actual[0], gradient)


def test_latent_scores_grow_sublinearly_with_repeated_descriptors():
    prior, repeated_sums = (
        make_random_prior(0),
        sum_statistics(torch.ones(1, 2).double(), torch.zeros(1, dtype=torch.long)),
    )
    background_sums = sum_statistics(torch.randn(400, 2).double(), 1 + torch.arange(400) % 2)
    scores = compute_latent_scores(
        torch.stack([background_sums + count * repeated_sums for count in (0, 10, 20, 30)]), prior
    ).alpha[:, 0, 0]
    assert scores.diff().min() > 0
    assert scores.diff()[2] < scores.diff()[1] < scores.diff()[0] / 2


def test_fit_prior_recovers_the_generating_prior():
    truth, images = make_random_prior(1), 3000
    truth = truth._replace(a=truth.a + 1)
    words = torch.multinomial(Dirichlet(truth.alpha[:, 0]).sample([images]), 60, replacement=True)
    precisions = Gamma(truth.a, truth.b).sample([images])
    means = truth.m + torch.randn_like(precisions) * (truth.beta * precisions).rsqrt()
    assigned_components = torch.arange(images)[:, None], words
    sums = sum_statistics(
        means[assigned_components]
        + torch.randn_like(means[assigned_components]) * precisions[assigned_components].rsqrt(),
        words,
    )
    actual = fit_prior(sums, Prior(*map(torch.ones_like, truth)), 20, 0)
    for tensor, expected in zip(actual, truth, strict=True):
        torch.testing.assert_close(tensor, expected, atol=0.06, rtol=0.15)


def test_latent_fisher_vector_is_the_standardised_score_under_the_fitted_prior():
    torch.manual_seed(0)
    points = 3 * torch.randn(200, 1, 2) + torch.randn(200, 30, 2)
    encoder = LatentFisherVector(1, improved=False)
    actual = encoder.fit_transform(LocalFeatures.from_batch(LocalBatch.from_maps(points[:, None])))
    prior, (_, mean, variance) = Prior(*encoder.prior_), encoder.gmm_.mixture
    # The between-image variance is nine times the within-image variance; the initial ratio is one.
    assert prior.beta.max() < 0.4
    sums = compute_sufficient_statistics((points - mean) / variance.sqrt()).sum(1, keepdim=True)
    scores = torch.cat(compute_latent_scores(sums, prior), 2).flatten(1)[:, 1:]
    expected = torch.nn.functional.normalize((scores - scores.mean(0)) / scores.std(0))
    torch.testing.assert_close(actual[:, 1:], expected, atol=2e-3, rtol=0)
