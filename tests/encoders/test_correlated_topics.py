import pytest
import torch
from torch.distributions import MultivariateNormal

from scene_lib.encoders.correlated_topics import (
    CorrelatedTopics,
    Posterior,
    TopicModel,
    compute_elbo,
    compute_topic_scores,
    infer_posterior,
)
from scene_lib.encoders.normalise import normalise_vectors


def sample_corpus(images, length, seed=0):
    """Sample counts from four nearly disjoint topics, of which the first two and the last two are correlated."""
    torch.manual_seed(seed)
    words = (torch.eye(4).repeat_interleave(5, 1) * (0.5 + torch.rand(4, 20)) + 0.01).double()
    covariance = torch.block_diag(*[torch.tensor([[1.0, 0.8], [0.8, 1.0]])] * 2).double()
    model = TopicModel(0.3 * torch.randn(4).double(), covariance.inverse(), words / words.sum(1, keepdim=True))
    proportions = MultivariateNormal(model.mean, covariance).sample([images]).softmax(1)
    return torch.distributions.Multinomial(length, proportions @ model.words).sample(), model


def test_elbo_is_a_tight_lower_bound_on_the_monte_carlo_likelihood():
    counts, model = sample_corpus(5, 10)
    sampled_proportions = MultivariateNormal(model.mean, precision_matrix=model.precision).sample([100_000]).softmax(1)
    exact = ((sampled_proportions @ model.words).log() @ counts.T).logsumexp(0) - torch.tensor(100_000.0).log()
    gaps = exact - compute_elbo(counts, infer_posterior(counts, model, 40), model)
    assert 0 < gaps.min() <= gaps.max() < 2.5


@pytest.mark.parametrize("seed", range(3))
def test_inferred_posterior_is_stationary_and_topic_scores_match_autograd(seed):
    counts, model = sample_corpus(1, 200, seed)
    posterior = Posterior(*(tensor.requires_grad_() for tensor in infer_posterior(counts, model, 60)))
    actual = compute_topic_scores(counts, posterior, model)
    parameters = [tensor.clone().requires_grad_() for tensor in (model.mean, model.precision, model.words.log())]
    value = compute_elbo(counts, posterior, TopicModel(*parameters[:2], parameters[2].softmax(1)))
    *expected, means, variances = torch.autograd.grad(value, [*parameters, *posterior])
    assert max(means.abs().max(), variances.abs().max()) < 1e-3
    for tensor, gradient in zip(actual, expected, strict=True):
        torch.testing.assert_close(tensor[0], gradient)


def test_correlated_topics_em_is_monotonic_and_recovers_topics_and_covariance():
    counts, truth = sample_corpus(600, 300)
    fitted = CorrelatedTopics(4, rounds=40).fit(counts.float())
    assert fitted.bounds_.diff().min() > -1e-3
    errors, order = torch.cdist(truth.words.float(), fitted.words_, p=1).min(1)
    assert errors.max() < 0.25
    # Only differences between topic logits are identifiable.
    centre = torch.eye(4) - 0.25
    actual, expected = (
        centre @ tensor.inverse() @ centre for tensor in (fitted.precision_[order][:, order], truth.precision.float())
    )
    torch.testing.assert_close(actual / actual.trace(), expected / expected.trace(), atol=0.06, rtol=0)


def test_correlated_topics_transform_concatenates_three_normalised_gradients():
    counts, model = sample_corpus(3, 100)
    encoder = CorrelatedTopics(4)
    encoder.mean_, encoder.precision_, encoder.words_ = (tensor.float() for tensor in model)
    mean, precision, words = compute_topic_scores(counts, infer_posterior(counts, model, 100), model)
    expected = [normalise_vectors(tensor.flatten(1), 0.5) for tensor in (mean, precision, words / model.words.sqrt())]
    torch.testing.assert_close(encoder.transform(counts), torch.cat(expected, 1).float(), atol=2e-3, rtol=0)
