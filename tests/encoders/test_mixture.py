import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm
from sklearn import mixture

from scene_lib.encoders.mixture import GaussianMixture

WEIGHTS = np.array([0.2, 0.3, 0.5])
MEANS = np.array([[0.0, 0.0], [4.0, 1.0], [8.0, -3.0]]) + 1000
SCALES = np.array([[0.5, 1.5], [1.0, 0.4], [0.7, 1.0]])


def sample_points(seed, count=6000):
    rng = np.random.default_rng(seed)
    component = rng.choice(3, count, p=WEIGHTS)
    return rng.normal(MEANS[component], SCALES[component]).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_gaussian_mixture_em_is_monotonic_and_recovers_the_generating_parameters(seed):
    model = GaussianMixture(3, seed=seed).fit(sample_points(seed))
    order = model.means_[:, 0].argsort()
    np.testing.assert_allclose(model.weights_[order], WEIGHTS, atol=0.03)
    np.testing.assert_allclose(model.means_[order], MEANS, atol=0.15)
    np.testing.assert_allclose(model.variances_[order].sqrt(), SCALES, rtol=0.1)
    assert model.log_likelihoods_.diff().min() > -1e-5
    assert model.log_likelihoods_[-1] > model.log_likelihoods_[0]


def test_gaussian_mixture_posteriors_and_likelihood_match_scipy():
    points = sample_points(0, 500)
    model = GaussianMixture(4).fit(points)
    weights, means, variances = (tensor.double().numpy() for tensor in model.mixture)
    joint = np.log(weights) + norm.logpdf(points[:, None], means, np.sqrt(variances)).sum(2)
    np.testing.assert_allclose(model.predict_proba(points), softmax(joint, 1), atol=1e-4)
    assert model.score(points) == pytest.approx(logsumexp(joint, 1).mean(), abs=1e-4)


def test_gaussian_mixture_likelihood_matches_scikit_learn():
    points = sample_points(1).astype(float)
    reference = mixture.GaussianMixture(3, covariance_type="diag", tol=1e-6, random_state=0).fit(points)
    assert GaussianMixture(3).fit(points).score(points) == pytest.approx(reference.score(points), rel=1e-3)


@pytest.mark.parametrize("points", [np.zeros((20, 3)), np.eye(3)[[0, 1] * 10]])
def test_gaussian_mixture_is_finite_on_degenerate_data(points):
    model = GaussianMixture(4).fit(points)
    assert all(tensor.isfinite().all() for tensor in model.mixture)
    assert np.isfinite(model.score(points + 1))
