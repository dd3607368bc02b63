"""Baselines for the feature learners (Coates et al., 2011): random filters and k-means filters.

A descriptor is the vector of one image patch. `code` encodes descriptors. The unused parameters are inherited from
`Learner`.
"""

import torch

from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.unsupervised.learner import Learner, Tensors, sample_gaussian


class RandomFilters(Learner):
    """Encodes `x` as `max(0, x·w - 1)` for random unit vectors `w`.

    Parameters
    ----------
    widths : Sequence[int], default=(256,)
        The number of filters, as a sequence of one element.
    epochs : int, default=6
        Unused.
    rate : float, default=0.03
        Unused.
    samples : int, default=48000
        Number of descriptors sampled for training.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    parameters_ : list[Tensor]
        One tensor `(dim, width)`, whose columns are the filters.
    curves_ : dict
        Empty, because there is no gradient training.
    """

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        return [normalise_vectors(sample_gaussian(data, random_generator, self.widths[0], data.shape[1])).T]

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return (data @ self.parameters_[0]).sub_(1).relu_()


class ClusteredFilters(RandomFilters):
    """Encodes `x` as `max(0, x·w - 1)`, where the `w` are k-means centroids normalised to unit length.

    Parameters
    ----------
    widths : Sequence[int], default=(256,)
        The number of filters, as a sequence of one element.
    epochs : int, default=6
        Number of k-means iterations.
    rate : float, default=0.03
        Unused.
    samples : int, default=48000
        Number of descriptors sampled for training.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    parameters_ : list[Tensor]
        One tensor `(dim, width)`, whose columns are the filters.
    curves_ : dict
        Empty, because there is no gradient training.
    """

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        return [normalise_vectors(KMeans(self.widths[0], self.epochs, self.seed).fit(data).centres_).T]
