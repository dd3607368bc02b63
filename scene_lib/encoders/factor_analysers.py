"""A mixture of factor analysers (Ghahramani and Hinton, 1996), and its Fisher scores (Dixit and Vasconcelos, 2016).

In component `k`, `x = μ_k + Λ_k z + ε`, with a few factors `z ~ N(0, I)` and diagonal noise `ε ~ N(0, Ψ)`. So a
component has the full covariance `Λ_k Λ_kᵀ + Ψ` at nearly the cost of a diagonal one. With posteriors `q_ik`,

    ∂ ln p / ∂μ_k = Ψ⁻¹ Σ_i q_ik (x_i - μ_k - Λ_k E z)
    ∂ ln p / ∂Λ_k = Ψ⁻¹ Σ_i q_ik ((x_i - μ_k) E zᵀ - Λ_k E z zᵀ)

EM's step for `μ_k` and `Λ_k` sets the same two expressions to zero, so both are computed from the same `Moments`.
"""

import math
from typing import Any, NamedTuple, Self

import torch

from scene_lib.encoders.fisher import compute_component_scale
from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.mixture import compute_posteriors, compute_total_variances
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Part, Step, as_vectors, validate_counts
from scene_lib.runtime.devices import CPU, create_generator

CHUNK_SIZE = 1024


class Analysers(NamedTuple):
    """Weights `(components,)`, means `(components, dim)`, loadings `(components, dim, factors)`, noise `(dim,)`."""

    weights: torch.Tensor
    means: torch.Tensor
    loadings: torch.Tensor
    noise: torch.Tensor


class Moments(NamedTuple):
    """Posterior-weighted sufficient statistics of a set of points, with `y = (z, 1)`."""

    cross: torch.Tensor
    """`(…, components, dim, factors + 1)`: `Σ q (x - μ) E yᵀ`"""
    latent: torch.Tensor
    """`(…, components, factors + 1, factors + 1)`: `Σ q E y yᵀ`"""
    log_likelihood: torch.Tensor


def compute_expected_moments(points: torch.Tensor, sample_weights: torch.Tensor, model: Analysers) -> Moments:
    """Compute the expected sufficient statistics (the E-step). Differentiable in every tensor.

    Parameters
    ----------
    points : Tensor of shape (..., points, dim)
        Input vectors.
    sample_weights : Tensor of shape (..., points)
        Weight of each point.
    model : Analysers
        Model parameters.

    Returns
    -------
    Moments
        Weighted sums over the points, and their weighted log-likelihood `(...)`.
    """
    weights, means, loadings, noise = model
    components, _, factors = loadings.shape
    # Woodbury's identity leaves only M = I + Λᵀ Ψ⁻¹ Λ = L Lᵀ to invert.
    identity, scaled_loadings = torch.eye(factors, dtype=noise.dtype, device=noise.device), loadings / noise[:, None]
    cholesky = torch.linalg.cholesky(identity + loadings.mT @ scaled_loadings)
    inverse_cholesky = torch.linalg.solve_triangular(cholesky, identity, upper=False)
    axes = scaled_loadings @ inverse_cholesky.mT
    projections = (points @ axes.transpose(0, 1).flatten(1)).unflatten(-1, (components, factors))
    projections = projections - (means[:, None] @ axes)[:, 0]
    distances = (points.square() @ (1 / noise))[..., None] - 2 * points @ (means / noise).T
    distances = distances + means.square() @ (1 / noise) - projections.square().sum(-1)
    log_determinants = 2 * cholesky.diagonal(dim1=1, dim2=2).log().sum(1) + (2 * math.pi * noise).log().sum()
    responsibilities, log_likelihoods = compute_posteriors(
        weights.clamp_min(1e-30).log() - (log_determinants + distances) / 2
    )
    responsibilities = (responsibilities * sample_weights[..., None])[..., None]

    weighted = torch.cat([responsibilities * projections, responsibilities], -1)
    totals = weighted.sum(-3)
    products = (weighted.flatten(-2).mT @ points).unflatten(-2, (components, factors + 1))
    products = products - totals[..., None] * means[:, None]
    cross = torch.cat([inverse_cholesky.mT @ products[..., :-1, :], products[..., -1:, :]], -2).mT
    # E z is linear in x - μ, so its moments follow from those of x.
    upper, mass = (axes @ inverse_cholesky).mT @ cross, totals[..., -1:, None]
    second, first = upper[..., :-1] + mass * (inverse_cholesky.mT @ inverse_cholesky), upper[..., -1:]
    latent = torch.cat([torch.cat([second, first], -1), torch.cat([first.mT, mass], -1)], -2)
    return Moments(cross, latent, (log_likelihoods * sample_weights).sum(-1))


def compute_fisher_scores(points: torch.Tensor, sample_weights: torch.Tensor, model: Analysers) -> torch.Tensor:
    """Compute the gradient of the log-likelihood with respect to the loadings and means.

    Parameters
    ----------
    points : Tensor of shape (..., points, dim)
        Input vectors.
    sample_weights : Tensor of shape (..., points)
        Weight of each point.
    model : Analysers
        Model parameters.

    Returns
    -------
    Tensor of shape (..., components, dim, factors + 1)
        The gradient for `Λ` and, in the last column, for `μ`.
    """
    cross, latent, _ = compute_expected_moments(points, sample_weights, model)
    return (cross - model.loadings @ latent[..., :-1, :]) / model.noise[:, None]


def compute_factor_vectors(points: torch.Tensor, sample_weights: torch.Tensor, model: Analysers) -> torch.Tensor:
    """Compute Fisher scores scaled by `√(Ψ / π)`, as in the Gaussian Fisher vector, then power- and L2-normalised.

    Parameters
    ----------
    points : Tensor of shape (images, points, dim)
        Local descriptors.
    sample_weights : Tensor of shape (..., points)
        Weight of each point.
    model : Analysers
        Model parameters.

    Returns
    -------
    Tensor of shape (images, components * dim * (factors + 1))
        Unit vectors.
    """
    scale = compute_component_scale(model.weights)[:, None, None] * model.noise.sqrt()[:, None]
    return normalise_vectors((compute_fisher_scores(points, sample_weights, model) * scale).flatten(1), power=0.5)


class FactorMixture(Part):
    """Mixture of factor analysers, fitted by EM from a k-means initialisation.

    Parameters
    ----------
    components : int, default=32
        Number of mixture components.
    factors : int, default=8
        Number of latent factors per component.
    rounds : int, default=15
        Number of EM iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    weights_ : Tensor of shape (components,)
        Mixing weights.
    means_ : Tensor of shape (components, dim)
        Component means.
    loadings_ : Tensor of shape (components, dim, factors)
        Factor loadings.
    noise_ : Tensor of shape (dim,)
        Noise variances, common to all components.
    log_likelihoods_ : Tensor of shape (rounds,)
        Mean log-likelihood before each iteration.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(self, components: int = 32, factors: int = 8, rounds: int = 15, seed: int = 0) -> None:
        self.components = components
        self.factors = factors
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_counts(self, "components", "factors", "rounds")
        points = as_vectors(X)
        origin = points.mean(0)
        points = points - origin
        total_variances, sample_weights = (
            compute_total_variances(points),
            torch.full_like(points[:, 0], 1 / len(points)),
        )
        means = KMeans(self.components, rounds=5, seed=self.seed).fit(points).centres_
        initial_noise = torch.randn(*means.shape, self.factors, generator=create_generator(self.seed), device=CPU).to(
            means
        )
        weights = torch.full_like(means[:, 0], 1 / self.components)
        model = Analysers(
            weights, means, initial_noise * (0.1 * total_variances / self.factors).sqrt()[:, None], total_variances / 2
        )
        history, mean_squares = [], points.square().mean(0)
        for _ in range(self.rounds):
            chunks = [
                compute_expected_moments(*tensors, model)
                for tensors in zip(points.split(CHUNK_SIZE), sample_weights.split(CHUNK_SIZE), strict=True)
            ]
            moments = Moments(*(torch.stack(tensors).sum(0) for tensors in zip(*chunks, strict=True)))
            history.append(moments.log_likelihood)
            model = _run_m_step(moments, model.means, mean_squares, 1e-3 * total_variances)
        self.weights_, means, self.loadings_, self.noise_ = model
        self.means_, self.log_likelihoods_ = means + origin, torch.stack(history)
        return self

    @property
    def analysers(self) -> Analysers:
        return Analysers(self.weights_, self.means_, self.loadings_, self.noise_)


def _run_m_step(
    moments: Moments, means: torch.Tensor, mean_squares: torch.Tensor, min_noise: torch.Tensor
) -> Analysers:
    """Return the maximum-likelihood parameters for `moments`, with no noise variance below `min_noise`."""
    cross, latent, _ = moments
    mass = latent[:, -1, -1]
    # The ridge keeps the system non-singular, and the mean unchanged, for an empty component.
    ridge = 1e-9 * torch.eye(latent.shape[1], device=latent.device)
    solution = torch.linalg.solve(latent + ridge, cross, left=False)
    scatter = mean_squares - (means * (2 * cross[..., -1] + mass[:, None] * means)).sum(0)
    noise = (scatter - (solution * cross).sum((0, 2))).maximum(min_noise)
    return Analysers(mass / mass.sum(), means + solution[..., -1], solution[..., :-1], noise)


class FactorScores(Step):
    """Fisher vector of a mixture of factor analysers.

    Parameters
    ----------
    components : int, default=32
        Number of mixture components.
    factors : int, default=8
        Number of latent factors per component.
    samples : int, default=32000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=15
        Number of EM iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    mixture_ : FactorMixture
        The fitted mixture.
    """

    def __init__(
        self, components: int = 32, factors: int = 8, samples: int = 32_000, rounds: int = 15, seed: int = 0
    ) -> None:
        self.components = components
        self.factors = factors
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "samples")
        mixture = FactorMixture(self.components, self.factors, self.rounds, self.seed)
        self.mixture_ = mixture.fit(X.sample(self.samples, self.seed))
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, components * dim * (factors + 1))
            Power- and L2-normalised Fisher scores.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        # Centre the data: distances computed by matrix product lose precision far from the origin.
        model = self.mixture_.analysers
        origin = model.weights @ model.means
        return compute_factor_vectors(
            batch.mask_descriptors() - origin, batch.compute_mean_weights(), model._replace(means=model.means - origin)
        )
