"""The correlated topic model (Blei and Lafferty, 2007), and its Fisher vector (Wei et al., 2017).

An image draws `η ~ N(μ, P⁻¹)`, and each of its `N` words from a topic `β_k` drawn by `softmax(η)`. Unlike a
Dirichlet, the Gaussian models topic correlations. With the posterior taken as `N(λ, diag ν)` and counts `n_w`,

    ln p ≥ Σ_w n_w ln Σ_k e^λ_k β_kw - N ln Σ_k e^(λ_k + ν_k / 2) - KL(N(λ, diag ν) ‖ N(μ, P⁻¹))

and the vector is this bound's gradient with respect to `μ`, `P` and the topics' logits.

A word is a visual word: the codebook entry to which a local descriptor is assigned.
"""

from typing import Any, NamedTuple, Self

import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.topics import Topics, as_counts
from scene_lib.parts import Step, validate_counts

# Pseudocount added to every word of every topic, so that no probability is zero.
SMOOTHING = 0.01
UPDATES_PER_ITERATION = 4


class TopicModel(NamedTuple):
    """`mean` `(topics,)`, `precision` `(topics, topics)` and the row-stochastic `words` `(topics, words)`."""

    mean: torch.Tensor
    precision: torch.Tensor
    words: torch.Tensor


class Posterior(NamedTuple):
    """Variational means `λ` and variances `ν`, each `(images, topics)`."""

    means: torch.Tensor
    variances: torch.Tensor


def compute_elbo(counts: torch.Tensor, posterior: Posterior, model: TopicModel) -> torch.Tensor:
    """Compute the evidence lower bound (ELBO) on each image's log-likelihood.

    Parameters
    ----------
    counts : Tensor of shape (images, words)
        Word counts.
    posterior : Posterior
        Variational parameters of each image.
    model : TopicModel
        Model parameters.

    Returns
    -------
    Tensor of shape (images,)
        The bound.
    """
    means, variances = posterior
    offsets = means - model.mean
    word_term = (counts * (means.softmax(1) @ model.words).log()).sum(1)
    jensen_gap = (means + variances / 2).logsumexp(1) - means.logsumexp(1)
    quadratic_term = ((offsets @ model.precision) * offsets).sum(1) + variances @ model.precision.diagonal()
    kl_divergence = (quadratic_term - len(model.mean) - variances.log().sum(1) - model.precision.logdet()) / 2
    return word_term - counts.sum(1) * jensen_gap - kl_divergence


def infer_posterior(
    counts: torch.Tensor, model: TopicModel, updates: int, initial: Posterior | None = None
) -> Posterior:
    """Maximise the ELBO over the variational parameters by damped Newton steps.

    A step that would lower an image's ELBO is rejected, and that image's step size is halved.

    Parameters
    ----------
    counts : Tensor of shape (images, words)
        Word counts.
    model : TopicModel
        Model parameters.
    updates : int
        Number of variational updates of each image's posterior.
    initial : Posterior or None, default=None
        Initial parameters; by default, derived from the prior.

    Returns
    -------
    Posterior
        Means and variances, each `(images, topics)`.
    """
    word_totals, step_size = counts.sum(1, keepdim=True), torch.ones_like(counts[:, :1])
    means = model.mean.expand(len(counts), -1)
    posterior = initial or Posterior(means, 1 / (model.precision.diagonal() + word_totals * means.softmax(1)))
    best_elbo = compute_elbo(counts, posterior, model)[:, None]
    for _ in range(updates):
        means, variances = posterior
        proportions, expected_proportions = means.softmax(1), (means + variances / 2).softmax(1)
        topic_counts = proportions * ((counts / (proportions @ model.words)) @ model.words.T)
        gradient = topic_counts - word_totals * expected_proportions - (means - model.mean) @ model.precision
        curvature = (
            torch.diag_embed(expected_proportions) - expected_proportions[:, :, None] * expected_proportions[:, None]
        )
        step = torch.linalg.solve(model.precision + word_totals[..., None] * curvature, gradient)
        step = step / (step.abs().amax(1, keepdim=True) / 2).clamp_min(1)
        optimal_variances = 1 / (model.precision.diagonal() + word_totals * expected_proportions)
        candidate = Posterior(means + step_size * step, variances * (optimal_variances / variances) ** (step_size / 2))
        accepted = (elbo := compute_elbo(counts, candidate, model)[:, None]) >= best_elbo
        posterior = Posterior(*(new.where(accepted, old) for new, old in zip(candidate, posterior, strict=True)))
        best_elbo, step_size = (
            elbo.where(accepted, best_elbo),
            torch.where(accepted, (2 * step_size).clamp_max(1), step_size / 2),
        )
    return posterior


def compute_topic_scores(counts: torch.Tensor, posterior: Posterior, model: TopicModel) -> TopicModel:
    """Compute each image's gradient of the ELBO with respect to the model parameters.

    Parameters
    ----------
    counts : Tensor of shape (images, words)
        Word counts.
    posterior : Posterior
        Variational parameters of each image.
    model : TopicModel
        Model parameters.

    Returns
    -------
    TopicModel
        Gradients for the mean, the precision and the logits of `words`, each with a leading `images` axis.
    """
    offsets, proportions = posterior.means - model.mean, posterior.means.softmax(1)
    scatter = offsets[:, :, None] * offsets[:, None] + torch.diag_embed(posterior.variances)
    expected_counts = proportions[:, :, None] * model.words * (counts / (proportions @ model.words))[:, None]
    logit_gradient = expected_counts - expected_counts.sum(2, keepdim=True) * model.words
    return TopicModel(offsets @ model.precision, (model.precision.inverse() - scatter) / 2, logit_gradient)


class CorrelatedTopics(Step):
    """Fisher vector of a correlated topic model, fitted by variational EM from a latent Dirichlet allocation.

    Parameters
    ----------
    topics : int, default=32
        Number of topics.
    rounds : int, default=15
        Number of EM iterations.
    updates : int, default=40
        Number of variational updates of each image's posterior.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    mean_ : Tensor of shape (topics,)
        Mean of the topic logits.
    precision_ : Tensor of shape (topics, topics)
        Precision matrix of the topic logits.
    words_ : Tensor of shape (topics, words)
        Word distribution of each topic.
    bounds_ : Tensor of shape (rounds,)
        Penalised mean ELBO after each iteration.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(self, topics: int = 32, rounds: int = 15, updates: int = 40, seed: int = 0) -> None:
        self.topics = topics
        self.rounds = rounds
        self.updates = updates
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to word counts `X` of shape `(images, words)` and return `self`. `y` is ignored."""
        validate_counts(self, "topics", "rounds", "updates")
        counts = as_counts(X)
        words = Topics(self.topics, prior=0.1, rounds=15, updates=15, seed=self.seed).fit(counts).topic_words_
        precision = torch.eye(self.topics, device=counts.device) / 4
        model = TopicModel(torch.zeros_like(precision[0]), precision, words / words.sum(1, keepdim=True))
        posterior, bounds = infer_posterior(counts, model, self.updates // 2), []
        for _ in range(self.rounds):
            model = _run_m_step(counts, posterior, model.words)
            posterior = infer_posterior(counts, model, UPDATES_PER_ITERATION, posterior)
            bounds.append(
                (compute_elbo(counts, posterior, model).sum() + SMOOTHING * model.words.log().sum()) / len(counts)
            )
        self.mean_, self.precision_, self.words_ = model
        self.bounds_ = torch.stack(bounds)
        return self

    def transform(self, X: Any) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : array-like of shape (images, words)
            Word counts.

        Returns
        -------
        Tensor of shape (images, topics * (1 + topics + words))
            The three gradients of `compute_topic_scores`, each power- and L2-normalised.
        """
        return torch.cat([self._encode_batch(counts) for counts in as_counts(X).split(512)])

    def _encode_batch(self, counts: torch.Tensor) -> torch.Tensor:
        # Use float64, so that rounding error does not decide whether a step is accepted.
        model = TopicModel(*(tensor.cpu().double() for tensor in (self.mean_, self.precision_, self.words_)))
        counts = counts.cpu().double()
        mean, precision, words = compute_topic_scores(counts, infer_posterior(counts, model, self.updates), model)
        blocks = (tensor.flatten(1).to(self.mean_) for tensor in (mean, precision, words * model.words.rsqrt()))
        return torch.cat([normalise_vectors(block, power=0.5) for block in blocks], 1)


def _run_m_step(counts: torch.Tensor, posterior: Posterior, words: torch.Tensor) -> TopicModel:
    """Return the model parameters that maximise the ELBO for a fixed `posterior`."""
    mean, proportions = posterior.means.mean(0), posterior.means.softmax(1)
    offsets = posterior.means - mean
    covariance = offsets.T @ offsets / len(counts) + posterior.variances.mean(0).diag()
    expected_counts = SMOOTHING + words * (proportions.T @ (counts / (proportions @ words)))
    precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
    return TopicModel(mean, precision, expected_counts / expected_counts.sum(1, keepdim=True))
