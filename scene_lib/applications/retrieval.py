"""Retrieval: ranking images by similarity to a query. An image is relevant if it has the query's class.

A group is a set of images that are not independent, such as near-duplicates or frames of one location. `mop-cnn` is
multi-scale orderless pooling (Gong et al., 2014), and its recipe is the function that builds it. A `Score` is a metric
that can be bootstrapped over test images. `chaotic` marks an estimator whose fit a rounding error can lead to another
local optimum.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.base import clone
from torch.nn.functional import normalize

from scene_lib.applications.scores import Score
from scene_lib.classifiers.tuning import encode_labels
from scene_lib.compose import ScenePipeline, make_pipeline
from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import split_scenes
from scene_lib.encoders.normalise import Centre, LocalNormalise, Normalise
from scene_lib.encoders.pca import PCA, LocalPCA
from scene_lib.methods.probes import build_global_feature
from scene_lib.methods.registry import create_method
from scene_lib.networks.penalties import compute_triplet_loss
from scene_lib.parts import Part, Step, as_vectors
from scene_lib.regions.boxes import Grid
from scene_lib.regions.pooling import RegionFeatures
from scene_lib.runtime.devices import create_generator, get_device
from scene_lib.runtime.errors import InputError
from scene_lib.training import minimise_loss


def compute_average_precision(similarities: np.ndarray, relevant: np.ndarray) -> float:
    """Compute average precision, giving tied images their last rank.

    Parameters
    ----------
    similarities : np.ndarray
        Similarity to the query, `(images,)`.
    relevant : np.ndarray
        Boolean mask, `(images,)`.

    Returns
    -------
    float
        The average precision.
    """
    return float((rankdata(-similarities[relevant], "max") / rankdata(-similarities, "max")[relevant]).mean())


def evaluate_retrieval(search: Any, scenes: Scenes) -> Score:
    """Fit a clone of `search` on the first split, and query each test image against test images of other groups.

    Parameters
    ----------
    search : Any
        Estimator with `fit` and `compute_similarities`.
    scenes : Scenes
        Input images.

    Returns
    -------
    Score
        The mean average precision.
    """
    train, test = (scenes[rows] for rows in split_scenes(scenes))
    similarities = clone(search).fit(train, train.labels).compute_similarities(test, test).cpu().numpy()
    other_group, same_class = test.groups[:, None] != test.groups, test.labels[:, None] == test.labels
    rows = zip(similarities, same_class, other_group, strict=True)
    precisions = [
        compute_average_precision(row[eligible], relevant[eligible])
        for row, relevant, eligible in rows
        if relevant[eligible].any()
    ]
    if not precisions:
        raise InputError("No test image has a relevant image: each needs another of its class in a different group.")
    return Score.mean_of(np.array(precisions))


@dataclass(eq=False, repr=False)
class RandomOrder(Part):
    """Baseline that ranks images randomly.

    Parameters
    ----------
    seed : int
        Random seed.
    """

    seed: int = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def compute_similarities(self, queries: Scenes, images: Scenes) -> torch.Tensor:
        """Return uniformly distributed similarities, `(queries, images)`."""
        return torch.rand(len(queries), len(images), generator=create_generator(self.seed), device="cpu")


@dataclass(eq=False, repr=False)
class CosineSearch(Part):
    """Rank images by cosine similarity.

    Parameters
    ----------
    description : ScenePipeline
        Pipeline from images to vectors.

    Attributes
    ----------
    description_ : ScenePipeline
        Its fitted clone.
    """

    description: ScenePipeline

    def fit(self, X: Any, y: Any = None) -> Self:
        self.description_ = clone(self.description).fit(X, y)
        return self

    def compute_similarities(self, queries: Scenes, images: Scenes) -> torch.Tensor:
        """Compute the similarity of each query to each database image.

        Parameters
        ----------
        queries : Scenes
            Query images.
        images : Scenes
            Database images.

        Returns
        -------
        torch.Tensor
            Similarities, `(queries, images)`. Higher is more similar.
        """
        query_vectors = self._compute_descriptors(queries)
        return self._compute_similarities(
            query_vectors, query_vectors if images is queries else self._compute_descriptors(images)
        )

    def _compute_descriptors(self, scenes: Scenes) -> torch.Tensor:
        return normalize(self.description_.transform(scenes), dim=-1)

    def _compute_similarities(self, queries: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        return queries @ images.T


class SubPatchSearch(CosineSearch):
    """Rank images by the mean distance from each query patch to its nearest patch (Razavian et al., 2014).

    Parameters
    ----------
    description : ScenePipeline
        Pipeline from images to local features.
    """

    def _compute_descriptors(self, scenes: Scenes) -> torch.Tensor:
        return normalize(self.description_.transform(scenes).gather_batches().descriptors, dim=-1)

    def _compute_similarities(self, queries: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        max_cosines = (torch.einsum("ipd,qd->iqp", images, patches).amax(2) for patches in queries)
        return -torch.stack([(2 - 2 * cosines).relu().sqrt().mean(1) for cosines in max_cosines])


@dataclass(eq=False, repr=False)
class TripletProjection(Step):
    """Linear projection, initialised to the identity and trained with the triplet loss.

    Parameters
    ----------
    margin : float
        Triplet margin.
    epochs : int
        Number of epochs.
    rate : float
        Learning rate.
    seed : int
        Random seed.

    Attributes
    ----------
    matrix_ : torch.Tensor
        `(dim, dim)`.
    """

    chaotic = True

    margin: float = 0.5
    epochs: int = 20
    rate: float = 1e-3
    seed: int = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        vectors = as_vectors(X)
        labels = torch.tensor(encode_labels(y, len(vectors))[1], device=get_device())

        def compute_loss(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            return compute_triplet_loss(vectors[rows] @ matrix, labels[rows], self.margin)

        initial_parameters = [torch.eye(vectors.shape[1], device=get_device())]
        (self.matrix_,) = minimise_loss(
            compute_loss, initial_parameters, len(vectors), self.epochs, self.rate, create_generator(self.seed), 64
        )
        return self

    def transform(self, X: Any) -> torch.Tensor:
        return as_vectors(X) @ self.matrix_


def neural_codes(backbone: str = "resnet18", layer: str = "embedding", dimensions: int | None = None) -> CosineSearch:
    """Create a search on one layer's centred mean activation (Babenko et al., 2014).

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    layer : str
        Name of the backbone layer.
    dimensions : int | None
        Number of principal components, or None for no PCA.

    Returns
    -------
    CosineSearch
        The unfitted search.
    """
    return CosineSearch(
        make_pipeline(build_global_feature(backbone, layer=layer), PCA(dimensions) if dimensions else Centre())
    )


def orderless_codes(backbone: str = "resnet18", **settings: Any) -> CosineSearch:
    """Create a search on `mop-cnn` features, passing `settings` to that method.

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    **settings : Any
        Recipe keywords of `mop-cnn`.

    Returns
    -------
    CosineSearch
        The unfitted search.
    """
    return CosineSearch(make_pipeline(create_method("mop-cnn", backbone=backbone, **settings)[0], Centre()))


def sub_patches(backbone: str = "resnet18", size: int = 448, dimensions: int = 128) -> SubPatchSearch:
    """Create a search on 30 patches of four sizes, pooled from one map; the paper runs the network per patch.

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    size : int
        Input image size, in pixels.
    dimensions : int
        Number of principal components per patch.

    Returns
    -------
    SubPatchSearch
        The unfitted search.
    """
    patches = RegionFeatures(Grid((1, 2 / 3, 1 / 2, 2 / 5)), backbone, size)
    return SubPatchSearch(make_pipeline(patches, LocalNormalise(), LocalPCA(dimensions)))


def learned_similarity(backbone: str = "resnet18") -> CosineSearch:
    """Create a search with a projection learned from labelled triplets (Wan et al., 2014).

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.

    Returns
    -------
    CosineSearch
        The unfitted search.
    """
    return CosineSearch(make_pipeline(build_global_feature(backbone), Centre(), Normalise(), TripletProjection()))
