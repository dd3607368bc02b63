"""Encodings of patches' class probabilities (a bag of semantics) rather than of their features.

A concept is one class of the network that scores the patches, and a vocabulary is a set of concepts. `SideBySide`
concatenates several descriptors of each patch, and `X.widths` lists their dimensions.
"""

from typing import Any, Self

import torch
from sklearn.feature_selection import f_classif
from torch.nn.functional import normalize

from scene_lib.encoders.fisher import compute_fisher_vectors
from scene_lib.encoders.mixture import Mixture, compute_sufficient_statistics, compute_total_variances, estimate_mixture
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.pca import PCA
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.errors import InputError

MIN_PROBABILITY = 1e-20
SPACES = {
    "log": lambda p: p.clamp_min(MIN_PROBABILITY).log(),
    "log-ratio": lambda p: p.clamp_min(MIN_PROBABILITY).log() - p[..., -1:].clamp_min(MIN_PROBABILITY).log(),
    "root": torch.sqrt,
    "simplex": lambda p: p,
}


def validate_two_widths(step: Step, X: LocalFeatures) -> tuple[int, ...]:
    """Check that each descriptor is the concatenation of two descriptors.

    Parameters
    ----------
    step : Step
        The estimator named in the error message.
    X : LocalFeatures
        Local descriptors of each image.

    Returns
    -------
    tuple of int
        The two dimensions.
    """
    if len(X.widths) != 2:
        raise InputError(
            f"{type(step).__name__} needs two descriptors per patch, but X.widths is {X.widths}. "
            "Combine two extractors with SideBySide."
        )
    return X.widths


class NaturalParameters(Step):
    """Map probabilities `π` off the simplex, on which a Gaussian fits them poorly (Dixit et al., 2015). Stateless.

    Parameters
    ----------
    space : {"log", "log-ratio", "root", "simplex"}, default="log"
        The mapping: `ln π_k` or `ln π_k / π_last` (a multinomial's natural parameters), `√π_k`, or the identity.
    """

    def __init__(self, space: str = "log") -> None:
        self.space = space

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Map each patch's probabilities.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            Descriptors of unchanged shape.
        """
        if self.space not in SPACES:
            raise InputError(f"Unknown space {self.space!r}. Choose from {', '.join(SPACES)}.")
        return X.map(SPACES[self.space])


class VSAD(Step):
    """Vector of semantically aggregated descriptors: a Fisher vector over object classes (Wang et al., 2017).

    A patch's soft assignment to class `k` is its class probability, and the class's mean and variance are those of
    the features under the same weights.

    Parameters
    ----------
    concepts : int, default=128
        Number of classes kept, by total probability.
    dimensions : int, default=100
        Dimension of the features after PCA whitening.
    samples : int, default=32000
        Maximum number of descriptors sampled for fitting.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    widths_ : tuple of int
        Dimensions of the features and of the probabilities.
    pca_ : PCA
        The whitening projection.
    chosen_ : Tensor of shape (concepts,)
        Indices of the selected classes.
    weights_ : Tensor of shape (concepts,)
        Class weights.
    means_, variances_ : Tensor of shape (concepts, dimensions)
        Class means and variances.
    """

    # A rounding error can change which concepts `fit` selects.
    chaotic = True

    def __init__(self, concepts: int = 128, dimensions: int = 100, samples: int = 32_000, seed: int = 0) -> None:
        self.concepts = concepts
        self.dimensions = dimensions
        self.samples = samples
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "concepts", "dimensions", "samples")
        self.widths_ = validate_two_widths(self, X)
        features, probabilities = X.sample(self.samples, self.seed).split(self.widths_, 1)
        self.pca_ = PCA(self.dimensions, whiten=True).fit(features)
        self.chosen_ = probabilities.sum(0).argsort(descending=True, stable=True)[: self.concepts]
        points = self.pca_.transform(features)
        mixture = estimate_mixture(
            probabilities[:, self.chosen_].T @ compute_sufficient_statistics(points),
            1e-3 * compute_total_variances(points),
        )
        self.weights_, self.means_, self.variances_ = mixture
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Each patch's features concatenated with its class probabilities, from `SideBySide`.

        Returns
        -------
        Tensor of shape (images, 2 * concepts * dimensions)
            Power- and L2-normalised vectors.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        features, probabilities = batch.mask_descriptors().split(self.widths_, 2)
        points = self.pca_.transform(features.flatten(0, 1)).unflatten(0, batch.mask.shape)
        mixture = Mixture(self.weights_, self.means_, self.variances_)
        return normalise_vectors(
            compute_fisher_vectors(points, batch.mask, mixture, probabilities[..., self.chosen_]), power=0.5
        )


class SharedCodebook(Step):
    """Codes on two concept vocabularies, and on a shared vocabulary selected from both (Jiang et al., 2019).

    A patch's code on an original vocabulary is the square root of its probabilities. The shared vocabulary contains
    the concepts whose pooled codes have the highest ANOVA F statistic, so `fit` requires labels.

    Parameters
    ----------
    concepts : int, default=256
        Size of the shared vocabulary.
    neighbours : int, default=5
        Number of most probable shared concepts kept per patch, with L1-normalised weights.

    Attributes
    ----------
    widths_ : tuple of int
        Sizes of the two vocabularies.
    chosen_ : Tensor of shape (concepts,)
        Indices of the shared concepts.
    """

    # A rounding error can change which concepts `fit` selects.
    chaotic = True

    def __init__(self, concepts: int = 256, neighbours: int = 5) -> None:
        self.concepts = concepts
        self.neighbours = neighbours

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and labels `y` of shape `(images,)`, and return `self`."""
        validate_counts(self, "concepts", "neighbours")
        if y is None:
            raise InputError("SharedCodebook.fit needs the training labels, but y is None.")
        self.widths_ = validate_two_widths(self, X)
        pooled = X.pool(lambda batch: batch.mask_descriptors().sqrt().amax(1))
        f_statistics = pooled.new_tensor(f_classif(pooled.cpu().double().numpy(), y)[0]).nan_to_num()
        self.chosen_ = f_statistics.argsort(descending=True, stable=True)[: self.concepts]
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Each patch's two probability vectors, from `SideBySide`.

        Returns
        -------
        Tensor of shape (images, sum(widths_) + concepts)
            The three codes, each max-pooled and L2-normalised.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        roots = batch.mask_descriptors().sqrt()
        shared_roots = roots[..., self.chosen_]
        top_concepts = shared_roots.topk(min(self.neighbours, shared_roots.shape[2]))
        local_codes = torch.zeros_like(shared_roots).scatter_(
            2, top_concepts.indices, normalize(top_concepts.values, 1, dim=2)
        )
        return torch.cat(
            [normalise_vectors(codes.amax(1)) for codes in (*roots.split(self.widths_, 2), local_codes)], 1
        )
