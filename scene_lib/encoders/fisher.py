"""The Fisher vector (Perronnin et al., 2010): the gradient of a Gaussian mixture's log-likelihood.

With posteriors `q_ik` and `z_ik = (x_i - μ_k) / σ_k` for an image's `N` descriptors:

    u_k = Σ_i q_ik z_ik / (N √π_k)          v_k = Σ_i q_ik (z_ik² - 1) / (N √(2 π_k))

The vector is every `u_k`, then every `v_k`, as in VLFeat.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.mixture import (
    GaussianMixture,
    Mixture,
    compute_responsibilities,
    compute_sufficient_statistics,
    split_moments,
)
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts

# A component with a smaller weight is empty, and 1/√π would only amplify noise.
MIN_WEIGHT = 1e-6


def compute_component_moments(
    descriptors: torch.Tensor, mask: torch.Tensor, mixture: Mixture, assignments: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Compute each image's means of `q`, `q z` and `q z²`.

    Parameters
    ----------
    descriptors : Tensor of shape (images, descriptors, dim)
        Local descriptors.
    mask : Tensor of shape (images, descriptors)
        True for a valid descriptor, false for padding.
    mixture : Mixture
        Parameters of the Gaussian mixture.
    assignments : Tensor of shape (images, descriptors, components), default=None
        Soft assignments to use instead of the mixture's posteriors `q`.

    Returns
    -------
    mass : Tensor of shape (images, components, 1)
        Mean of `q`.
    first, second : Tensor of shape (images, components, dim)
        Means of `q z` and `q z²`.
    """
    mixture, origin = mixture.centre_means()
    _, means, variances = mixture
    centred = descriptors - origin
    # The statistics of padding are zero. On a GPU, testing `mask.all()` would force a synchronisation.
    statistics = compute_sufficient_statistics(
        centred if mask.is_cpu and mask.all() else centred.where(mask[..., None], 0), mask
    )
    assignments = (
        compute_responsibilities(statistics @ mixture.compute_coefficients()) if assignments is None else assignments
    )
    mass, first, second = split_moments(assignments.mT @ statistics / mask.sum(1).clamp_min(1)[:, None, None])
    residual = first - means * mass
    return mass, residual * variances.rsqrt(), (second - means * (first + residual)) / variances


def compute_component_scale(weights: torch.Tensor) -> torch.Tensor:
    """Compute the Fisher normalisation `1 / √π` of each component.

    Parameters
    ----------
    weights : Tensor of shape (components,)
        Mixing weights `π`.

    Returns
    -------
    Tensor of shape (components,)
        The scale, or zero for a weight below `MIN_WEIGHT`.
    """
    return weights.clamp_min(MIN_WEIGHT).rsqrt() * (weights >= MIN_WEIGHT)


def compute_fisher_vectors(
    descriptors: torch.Tensor, mask: torch.Tensor, mixture: Mixture, assignments: torch.Tensor | None = None
) -> torch.Tensor:
    """Compute unnormalised Fisher vectors.

    Parameters
    ----------
    descriptors : Tensor of shape (images, descriptors, dim)
        Local descriptors.
    mask : Tensor of shape (images, descriptors)
        True for a valid descriptor, false for padding.
    mixture : Mixture
        Parameters of the Gaussian mixture.
    assignments : Tensor of shape (images, descriptors, components), default=None
        Soft assignments to use instead of the mixture's posteriors `q`.

    Returns
    -------
    Tensor of shape (images, 2 * components * dim)
        Every `u_k`, then every `v_k`.
    """
    mass, first, second = compute_component_moments(descriptors, mask, mixture, assignments)
    scale = compute_component_scale(mixture.weights)[:, None]
    return torch.cat([(first * scale).flatten(1), ((second - mass) * (scale / 2**0.5)).flatten(1)], 1)


class FisherVector(Step):
    """Fisher vector of local descriptors under a diagonal Gaussian mixture.

    Parameters
    ----------
    components : int, default=64
        Number of mixture components.
    improved : bool, default=True
        Whether to apply the signed square root and L2 normalisation.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=20
        Number of EM iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    gmm_ : GaussianMixture
        The fitted mixture.
    """

    def __init__(
        self,
        components: int = 64,
        improved: bool = True,
        samples: int = 64_000,
        rounds: int = 20,
        seed: int = 0,
    ) -> None:
        self.components = components
        self.improved = improved
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "samples")
        sample = X.sample(self.samples, self.seed)
        self.gmm_ = GaussianMixture(self.components, self.rounds, seed=self.seed).fit(sample)
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, 2 * components * dim)
            Fisher vectors. A subclass documents its own output size.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        vectors = compute_fisher_vectors(batch.descriptors, batch.mask, self.gmm_.mixture)
        return normalise_vectors(vectors, power=0.5) if self.improved else vectors
