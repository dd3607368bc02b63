"""The Fisher vector of a mixture whose parameters are per-image latent variables (Cinbis et al., 2016).

An image draws weights `π ~ Dir(α)` and, for each component and dimension, a precision `λ ~ Gamma(a, b)` and a mean
`μ ~ N(m, 1 / βλ)`. Its descriptors are then no longer independent: one makes others like it more likely. With their
assignments fixed, and with `n`, `s` and `t` the sums of `q`, `q z` and `q z²`, the posterior has the same form:

    α* = α + n      β* = β + n      a* = a + n / 2      m* = (β m + s) / β*      b* = b + (β m² + t - β* m*²) / 2

Here `q` is a descriptor's soft assignment to a component, and `z` is the descriptor standardised by that component.
The gradients grow like `ln n`, and so discount repeats as the signed square root does in the plain Fisher vector.
"""

import math
from typing import Any, NamedTuple, Self

import torch

from scene_lib.encoders.fisher import FisherVector, compute_component_moments
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.devices import create_generator
from scene_lib.training import minimise_loss

PRIOR_IMAGES, PRIOR_EPOCHS = 512, 12


class Prior(NamedTuple):
    """`alpha` is `(…, components, 1)`, and the others are `(…, components, dim)`."""

    alpha: torch.Tensor
    a: torch.Tensor
    b: torch.Tensor
    beta: torch.Tensor
    m: torch.Tensor

    def compute_posterior(self, sums: torch.Tensor) -> "Prior":
        """Update the prior with each image's sufficient statistics.

        Parameters
        ----------
        sums : Tensor of shape (images, components, 1 + 2 * dim)
            Sufficient statistics `n`, `s` and `t`, concatenated.

        Returns
        -------
        Prior
            The conjugate posterior, with a leading `images` axis.
        """
        n, s, t = sums.split([1, *[self.m.shape[-1]] * 2], -1)
        beta = self.beta + n
        m = (self.beta * self.m + s) / beta
        scatter = (self.beta * self.m.square() + t - beta * m.square()).relu()
        return Prior(self.alpha + n, self.a + n / 2, self.b + scatter / 2, beta, m)

    def compute_log_normaliser(self) -> torch.Tensor:
        """Return the log normalising constant, `(...)`, without terms that are independent of the parameters."""
        normal_gamma_terms = self.a.lgamma() - self.a * self.b.log() - self.beta.log() / 2
        return normal_gamma_terms.sum((-2, -1)) + self.alpha.lgamma().sum((-2, -1)) - self.alpha.sum((-2, -1)).lgamma()


def compute_log_evidence(sums: torch.Tensor, prior: Prior) -> torch.Tensor:
    """Compute the log-likelihood of descriptors and assignments, with each image's parameters integrated out.

    Parameters
    ----------
    sums : Tensor of shape (images, components, 1 + 2 * dim)
        Sufficient statistics `n`, `s` and `t`, concatenated.
    prior : Prior
        Parameters of the prior.

    Returns
    -------
    Tensor of shape (images,)
        Log marginal likelihoods.
    """
    constant = sums[..., 0].sum(-1) * prior.m.shape[-1] * math.log(2 * math.pi) / 2
    return prior.compute_posterior(sums).compute_log_normaliser() - prior.compute_log_normaliser() - constant


def compute_latent_scores(sums: torch.Tensor, prior: Prior) -> Prior:
    """Compute each image's gradient of `compute_log_evidence` with respect to the prior's parameters.

    Parameters
    ----------
    sums : Tensor of shape (images, components, 1 + 2 * dim)
        Sufficient statistics `n`, `s` and `t`, concatenated.
    prior : Prior
        Parameters of the prior.

    Returns
    -------
    Prior
        One gradient per parameter, with a leading `images` axis.
    """
    posterior = prior.compute_posterior(sums)
    precision, mean_shift = posterior.a / posterior.b, posterior.m - prior.m

    def compute_expected_log_weights(alpha: torch.Tensor) -> torch.Tensor:
        return alpha.digamma() - alpha.sum(-2, keepdim=True).digamma()

    return Prior(
        alpha=compute_expected_log_weights(posterior.alpha) - compute_expected_log_weights(prior.alpha),
        a=posterior.a.digamma() - posterior.b.log() - (prior.a.digamma() - prior.b.log()),
        b=prior.a / prior.b - precision,
        beta=(1 / prior.beta - 1 / posterior.beta - precision * mean_shift.square()) / 2,
        m=prior.beta * precision * mean_shift,
    )


def fit_prior(sums: torch.Tensor, initial: Prior, epochs: int, seed: int) -> Prior:
    """Maximise the mean log evidence by gradient ascent. Positive parameters are optimised in log space.

    Parameters
    ----------
    sums : Tensor of shape (images, components, 1 + 2 * dim)
        Sufficient statistics `n`, `s` and `t`, concatenated.
    initial : Prior
        Initial parameters.
    epochs : int
        Number of passes over the training data.
    seed : int
        Random seed.

    Returns
    -------
    Prior
        The fitted prior.
    """

    def build_prior(*unconstrained: torch.Tensor) -> Prior:
        alpha, a, b, beta = (parameter.exp() for parameter in unconstrained[:4])
        return Prior(alpha, a, b, beta, unconstrained[4])

    def compute_loss(rows: torch.Tensor, *unconstrained: torch.Tensor) -> torch.Tensor:
        return -compute_log_evidence(sums[rows], build_prior(*unconstrained)).mean()

    return build_prior(
        *minimise_loss(
            compute_loss,
            [*(parameter.log() for parameter in initial[:4]), initial.m],
            len(sums),
            epochs,
            0.2,
            create_generator(seed),
        )
    )


class LatentFisherVector(FisherVector):
    """Fisher vector of a latent Gaussian mixture.

    An ordinary mixture gives the assignments, and the prior is fitted to a subset of the training images. The output
    is always L2-normalised; `improved` adds the signed square root.

    Parameters
    ----------
    components, improved, samples, rounds, seed
        As in `FisherVector`.

    Returns
    -------
    Tensor of shape (images, components * (1 + 4 * dim))
        From `transform`: the standardised gradients of `compute_latent_scores`.

    Attributes
    ----------
    gmm_ : GaussianMixture
        The mixture that gives the assignments.
    prior_ : tuple of Tensor
        The fields of the fitted `Prior`.
    mean_, deviation_ : Tensor of shape (components * (1 + 4 * dim),)
        Mean and floored standard deviation of the training scores.
    """

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        super().fit(X)
        sums = X.sample_images(PRIOR_IMAGES, self.seed).pool(lambda batch: self._compute_statistics(batch).flatten(1))
        sums, ones = sums.view(len(sums), self.components, -1), torch.ones_like(self.gmm_.means_)
        alpha = (self.components * self.gmm_.weights_[:, None] / 4).clamp_min(1e-3)
        self.prior_ = tuple(fit_prior(sums, Prior(alpha, 2 * ones, ones, ones, 0 * ones), PRIOR_EPOCHS, self.seed))
        std, self.mean_ = torch.std_mean(self._compute_scores(sums), 0, correction=0)
        # Floor the standard deviation, or a component that is rare in training would get extreme scores.
        component_std = std.view(self.components, -1)
        self.deviation_ = component_std.maximum(component_std.mean(0) / 2).clamp_min(1e-6).flatten()
        return self

    def _compute_statistics(self, batch: LocalBatch) -> torch.Tensor:
        means = compute_component_moments(batch.descriptors, batch.mask, self.gmm_.mixture)
        return torch.cat(means, 2) * batch.mask.sum(1)[:, None, None]

    def _compute_scores(self, sums: torch.Tensor) -> torch.Tensor:
        return torch.cat(compute_latent_scores(sums, Prior(*self.prior_)), 2).flatten(1)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        scores = (self._compute_scores(self._compute_statistics(batch)) - self.mean_) / self.deviation_
        return normalise_vectors(scores, power=0.5 if self.improved else 1)
