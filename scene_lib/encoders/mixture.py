"""A mixture of Gaussians with diagonal covariance, `p(x) = Σ_k π_k N(x; μ_k, σ_k²)`, fitted by EM."""

import math
from typing import Any, NamedTuple, Self

import torch
from torch.nn.functional import threshold

from scene_lib.encoders.kmeans import KMeans, compute_chunk_size
from scene_lib.parts import Part, as_vectors, validate_counts


class Mixture(NamedTuple):
    """Weights `(components,)`; means and variances `(components, dim)`."""

    weights: torch.Tensor
    means: torch.Tensor
    variances: torch.Tensor

    def centre_means(self) -> tuple[Self, torch.Tensor]:
        """Translate the mixture to zero mean: the sufficient statistics lose precision far from the origin.

        Returns
        -------
        mixture : Mixture
            The translated mixture.
        origin : Tensor of shape (dim,)
            The original mean.
        """
        origin = self.weights @ self.means
        return self._replace(means=self.means - origin), origin

    def compute_coefficients(self) -> torch.Tensor:
        """Express the joint log-density as a linear function of the sufficient statistics.

        Returns
        -------
        Tensor of shape (1 + 2 * dim, components)
            `C` such that `compute_sufficient_statistics(x) @ C` is `ln π_k N(x; μ_k, σ_k²)`.
        """
        precisions = 1 / self.variances
        constant_terms = (2 * math.pi * self.variances).log() + self.means.square() * precisions
        constant = self.weights.clamp_min(1e-30).log() - constant_terms.sum(1) / 2
        return torch.cat([constant[:, None], self.means * precisions, -precisions / 2], 1).T


def compute_sufficient_statistics(points: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """Concatenate `(1, x, x²)`, in which a diagonal Gaussian's log-density is linear.

    Parameters
    ----------
    points : Tensor of shape (..., dim)
        Input vectors.
    mask : Tensor of shape (...), default=None
        Values to use instead of the constant one.

    Returns
    -------
    Tensor of shape (..., 1 + 2 * dim)
        The statistics of each point.
    """
    zeroth_order = torch.ones_like(points[..., :1]) if mask is None else mask[..., None].to(points.dtype)
    return torch.cat([zeroth_order, points, points.square()], -1)


def compute_responsibilities(log_joint: torch.Tensor) -> torch.Tensor:
    """Compute the posterior probability of each component.

    Parameters
    ----------
    log_joint : Tensor of shape (..., components)
        `ln p(x, k)`.

    Returns
    -------
    Tensor of shape (..., components)
        Responsibilities.
    """
    # Flush negligible values to zero: denormal numbers would slow the next matrix product tenfold.
    return threshold(log_joint.softmax(-1), 1e-18, 0)


def compute_posteriors(log_joint: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the responsibilities and the marginal log-likelihood, `ln p(x) = ln p(x, k) - ln p(k | x)` for any `k`.

    Parameters
    ----------
    log_joint : Tensor of shape (..., components)
        `ln p(x, k)`.

    Returns
    -------
    responsibilities : Tensor of shape (..., components)
        Posterior probability of each component.
    log_likelihoods : Tensor of shape (...)
        `ln p(x)`.
    """
    responsibilities = compute_responsibilities(log_joint)
    return responsibilities, log_joint.amax(-1) - responsibilities.amax(-1).log()


def split_moments(moments: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Split summed sufficient statistics by order.

    Parameters
    ----------
    moments : Tensor of shape (..., 1 + 2 * dim)
        Sums of `compute_sufficient_statistics`.

    Returns
    -------
    tuple of Tensor
        Sums of `1`, `(..., 1)`, and of `x` and `x²`, each `(..., dim)`.
    """
    dim = moments.shape[-1] // 2
    return moments.split([1, dim, dim], -1)


def compute_total_variances(centred: torch.Tensor) -> torch.Tensor:
    """Compute each dimension's variance over all points, floored so that it is positive.

    Parameters
    ----------
    centred : Tensor of shape (points, dim)
        Zero-mean vectors.

    Returns
    -------
    Tensor of shape (dim,)
        Variances.
    """
    variances = centred.square().mean(0)
    return variances.clamp_min(1e-6 * variances.max()).where(variances.max() > 0, 1)


class GaussianMixture(Part):
    """Gaussian mixture with diagonal covariances, fitted by EM from a k-means initialisation.

    Parameters
    ----------
    components : int, default=64
        Number of mixture components.
    rounds : int, default=20
        Number of EM iterations.
    floor : float, default=0.001
        Minimum variance, as a fraction of that dimension's total variance.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    weights_ : Tensor of shape (components,)
        Mixing weights.
    means_, variances_ : Tensor of shape (components, dim)
        Component means and variances.
    log_likelihoods_ : Tensor of shape (rounds,)
        Mean log-likelihood before each iteration.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(self, components: int = 64, rounds: int = 20, floor: float = 1e-3, seed: int = 0) -> None:
        self.components = components
        self.rounds = rounds
        self.floor = floor
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_counts(self, "components", "rounds")
        points = as_vectors(X)
        origin = points.mean(0)
        points = points - origin
        min_variances = self.floor * compute_total_variances(points)
        assignments = KMeans(self.components, rounds=5, seed=self.seed).fit(points).predict(points)
        chunk_size = compute_chunk_size(points, 2 * self.components)
        chunks = compute_sufficient_statistics(points).split(chunk_size)
        one_hot = torch.eye(self.components, device=points.device)
        moments = sum(
            one_hot[rows].T @ chunk for rows, chunk in zip(assignments.split(chunk_size), chunks, strict=True)
        )
        history = []
        for _ in range(self.rounds):
            moments, total = _run_e_step(chunks, estimate_mixture(moments, min_variances))
            history.append(total / len(points))
        self.weights_, means, self.variances_ = estimate_mixture(moments, min_variances)
        self.means_, self.log_likelihoods_ = means + origin, torch.stack(history)
        return self

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.weights_, self.means_, self.variances_)

    def predict_proba(self, X: Any) -> torch.Tensor:
        """Compute each component's posterior probability.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, components)
            Responsibilities.
        """
        return self._compute_posteriors(X)[0]

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean log-likelihood.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.
        y : array-like, default=None
            Ignored.

        Returns
        -------
        float
            Mean of `ln p(x)` over the rows.
        """
        return self._compute_posteriors(X)[1].mean().item()

    def _compute_posteriors(self, X: Any) -> tuple[torch.Tensor, torch.Tensor]:
        mixture, origin = self.mixture.centre_means()
        return compute_posteriors(
            compute_sufficient_statistics(as_vectors(X) - origin) @ mixture.compute_coefficients()
        )


def _run_e_step(chunks: tuple[torch.Tensor, ...], mixture: Mixture) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each component's posterior-weighted sufficient statistics, and the total log-likelihood."""
    coefficients = mixture.compute_coefficients()
    moments, total = coefficients.new_zeros(coefficients.T.shape), coefficients.new_zeros(())
    for chunk in chunks:
        responsibilities, log_likelihood = compute_posteriors(chunk @ coefficients)
        moments.addmm_(responsibilities.T, chunk)
        total += log_likelihood.sum()
    return moments, total


def estimate_mixture(moments: Any, min_variances: torch.Tensor) -> Mixture:
    """Compute the maximum-likelihood mixture (the M-step).

    Parameters
    ----------
    moments : Tensor of shape (components, 1 + 2 * dim)
        Posterior-weighted sums of `compute_sufficient_statistics`.
    min_variances : Tensor of shape (dim,)
        Lower bound on the variances.

    Returns
    -------
    Mixture
        The estimated parameters.
    """
    mass, first, second = split_moments(moments)
    mass = mass.clamp_min(1e-10)
    means = first / mass
    return Mixture(mass[:, 0] / mass.sum(), means, (second / mass - means.square()).maximum(min_variances))
