import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

from scene_lib.encoders.fisher import FisherVector, compute_fisher_vectors
from scene_lib.encoders.mixture import Mixture
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.local import LocalBatch, LocalFeatures


def make_problem(seed, images=3, count=40, components=4, dim=5):
    rng = np.random.default_rng(seed)
    arrays = (
        rng.normal(20, 1, (images, count, dim)),
        rng.dirichlet(np.full(components, 5)),
        rng.normal(20, 1, (components, dim)),
        rng.uniform(0.5, 2, (components, dim)),
    )
    descriptors, *mixture = (torch.tensor(array).float() for array in arrays)
    return descriptors, torch.ones(images, count, dtype=torch.bool), Mixture(*mixture)


def compute_naive_fisher_vector(descriptors, mixture):
    weights, means, variances = (tensor.double().numpy() for tensor in mixture)
    u, v = np.zeros_like(means), np.zeros_like(means)
    for x in descriptors.numpy():
        posterior = softmax(np.log(weights) + norm.logpdf(x, means, np.sqrt(variances)).sum(1))
        for k, z in enumerate((x - means) / np.sqrt(variances)):
            u[k] += posterior[k] * z / np.sqrt(weights[k])
            v[k] += posterior[k] * (z**2 - 1) / np.sqrt(2 * weights[k])
    return np.concatenate([u.ravel(), v.ravel()]) / len(descriptors)


@pytest.mark.parametrize("seed", range(5))
def test_fisher_vectors_match_the_naive_formula(seed):
    descriptors, mask, mixture = make_problem(seed)
    expected = [compute_naive_fisher_vector(image, mixture) for image in descriptors]
    np.testing.assert_allclose(compute_fisher_vectors(descriptors, mask, mixture), expected, atol=1e-5)


def test_fisher_vector_is_the_scaled_log_likelihood_gradient():
    descriptors, mask, mixture = make_problem(0, images=1)
    means, scales = mixture.means.double().requires_grad_(), mixture.variances.double().sqrt().requires_grad_()
    densities = torch.distributions.Normal(means, scales).log_prob(descriptors[0, :, None]).sum(2)
    (densities + mixture.weights.log()).logsumexp(1).mean().backward()
    factor = scales / mixture.weights.sqrt()[:, None]
    expected = torch.cat([means.grad * factor, scales.grad * factor / 2**0.5]).flatten().float()
    torch.testing.assert_close(compute_fisher_vectors(descriptors, mask, mixture)[0], expected, atol=1e-5, rtol=0)


def test_fisher_vectors_match_scikit_image():
    descriptors, mask, _ = make_problem(1, images=1, count=200)
    reference = GaussianMixture(4, covariance_type="diag", random_state=0).fit(descriptors[0].double().numpy() * 1.02)
    mixture = Mixture(
        *(torch.tensor(array).float() for array in (reference.weights_, reference.means_, reference.covariances_))
    )
    # scikit-image starts with a block for the weights, and gives the variance block the opposite sign.
    expected = fisher_vector(descriptors[0].double().numpy(), reference)[4:] * np.repeat([1, -1], 20)
    np.testing.assert_allclose(compute_fisher_vectors(descriptors, mask, mixture)[0], expected, atol=1e-4)


def test_fisher_vectors_are_invariant_to_order_and_padding():
    descriptors, mask, mixture = make_problem(2)
    padded = torch.cat([descriptors.flip(1), torch.full_like(descriptors, torch.nan)], 1)
    actual = compute_fisher_vectors(padded, torch.cat([mask, ~mask], 1), mixture)
    torch.testing.assert_close(actual, compute_fisher_vectors(descriptors, mask, mixture), atol=1e-5, rtol=0)


def test_fisher_vectors_are_zero_for_empty_images_and_zero_weight_components():
    descriptors, mask, mixture = make_problem(3)
    assert not compute_fisher_vectors(descriptors, ~mask, mixture).any()
    actual = compute_fisher_vectors(descriptors, mask, mixture._replace(weights=torch.tensor([0.5, 0.5, 0, 0])))
    assert actual.isfinite().all()
    assert not actual.view(3, 2, 4, 5)[:, :, 2:].any()


def test_improved_fisher_vector_is_power_and_l2_normalised():
    descriptors = make_problem(4)[0]
    features = LocalFeatures.from_batch(LocalBatch.from_maps(descriptors[:, None]))
    encoder = FisherVector(2).fit(features)
    unnormalised = compute_naive_fisher_vector(descriptors[0], encoder.gmm_.mixture)
    expected = np.sign(unnormalised) * np.sqrt(np.abs(unnormalised) / np.abs(unnormalised).sum())
    np.testing.assert_allclose(encoder.transform(features)[0], expected, atol=1e-4)
    assert normalise_vectors(torch.zeros(1, 3), 0.5).tolist() == [[0, 0, 0]]
