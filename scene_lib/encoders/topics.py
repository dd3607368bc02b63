"""Latent Dirichlet allocation (Blei et al., 2003), fitted by batch variational Bayes.

Each topic is a distribution `β_k ~ Dir(η)` over words. An image draws proportions `θ ~ Dir(α)`, and each of its
words from a topic drawn by `θ`. For counts `n_w`, the posteriors `θ ~ Dir(γ)` and `β_k ~ Dir(λ_k)` satisfy

    φ_wk ∝ exp(E ln θ_k + E ln β_kw)        γ_k = α + Σ_w n_w φ_wk        λ_kw = η + Σ_images n_w φ_wk

`φ` is a normalised outer product, so each update is two matrix products and `φ` is never stored.

A word is a visual word: the codebook entry to which a local descriptor is assigned.
"""

from typing import Any, Self

import torch

from scene_lib.parts import Step, as_vectors, validate_counts
from scene_lib.runtime.devices import CPU, create_generator
from scene_lib.runtime.errors import InputError


def _compute_geometric_means(dirichlet: torch.Tensor) -> torch.Tensor:
    """Return `exp E ln p` for each row's Dirichlet distribution. The floor avoids slow denormal products."""
    return (dirichlet.digamma() - dirichlet.sum(1, keepdim=True).digamma()).clamp_min_(-30).exp_()


def infer_topics(counts: torch.Tensor, topic_words: torch.Tensor, prior: float, updates: int) -> torch.Tensor:
    """Infer each image's variational Dirichlet posterior over topics, from a uniform initialisation.

    Parameters
    ----------
    counts : Tensor of shape (images, words)
        Word counts.
    topic_words : Tensor of shape (topics, words)
        The topics' variational parameters `λ`.
    prior : float
        Dirichlet concentration `α`.
    updates : int
        Number of variational updates of each image's posterior.

    Returns
    -------
    Tensor of shape (images, topics)
        The parameters `γ`.
    """
    words = _compute_geometric_means(topic_words)
    posterior = counts.new_ones(len(counts), len(words))
    for _ in range(updates):
        topics = _compute_geometric_means(posterior)
        posterior = prior + topics * ((counts / (topics @ words)) @ words.T)
    return posterior


class Topics(Step):
    """Latent Dirichlet allocation of visual word counts.

    Parameters
    ----------
    topics : int, default=40
        Number of topics.
    prior : float, default=1.0
        Dirichlet concentration, used for both `α` and `η`.
    rounds : int, default=40
        Number of variational EM iterations.
    updates : int, default=30
        Number of variational updates of each image's posterior.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    topic_words_ : Tensor of shape (topics, words)
        The variational parameters `λ`.
    """

    def __init__(
        self, topics: int = 40, prior: float = 1.0, rounds: int = 40, updates: int = 30, seed: int = 0
    ) -> None:
        self.topics = topics
        self.prior = prior
        self.rounds = rounds
        self.updates = updates
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to word counts `X` of shape `(images, words)` and return `self`. `y` is ignored."""
        validate_counts(self, "topics", "rounds", "updates")
        if self.prior <= 0:
            raise InputError(f"Topics: prior must be positive, not {self.prior!r}.")
        counts = as_counts(X)
        noise = torch.rand(self.topics, counts.shape[1], generator=create_generator(self.seed), device=CPU)
        self.topic_words_ = 1 + noise.to(counts.device)
        for _ in range(self.rounds):
            topics, words = (
                _compute_geometric_means(self._infer_posterior(counts)),
                _compute_geometric_means(self.topic_words_),
            )
            self.topic_words_ = self.prior + words * (topics.T @ (counts / (topics @ words)))
        return self

    def transform(self, X: Any) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : array-like of shape (images, words)
            Word counts.

        Returns
        -------
        Tensor of shape (images, topics)
            Expected topic proportions.
        """
        posterior = self._infer_posterior(as_counts(X))
        return posterior / posterior.sum(1, keepdim=True)

    def _infer_posterior(self, counts: torch.Tensor) -> torch.Tensor:
        return infer_topics(counts, self.topic_words_, self.prior, self.updates)


def as_counts(X: Any) -> torch.Tensor:
    """Convert word counts to a tensor, raising `InputError` if any is negative.

    Parameters
    ----------
    X : array-like of shape (rows, dim)
        Input vectors.

    Returns
    -------
    Tensor of shape (rows, dim)
        The counts as floats.
    """
    counts = as_vectors(X)
    if counts.min() < 0:
        raise InputError(f"Topic models need word counts, but X has negative values (minimum {counts.min():g}).")
    return counts
