"""Spatial PACT (Wu and Rehg, 2011): principal components of the census histograms of a pyramid's blocks.

The census transform gives each pixel an eight-bit code that compares it with its eight neighbours.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.pca import PCA
from scene_lib.features.centrist import MOMENT_COUNT
from scene_lib.parts import Step

# A feature with a smaller standard deviation contains only rounding noise.
MIN_STD = 1e-4


class SpatialPACT(Step):
    """Reduce the census histogram of each `Centrist` block with one PCA common to all blocks.

    The block's intensity mean and standard deviation, to which the census transform is invariant, are appended.
    Their units differ, so every feature is scaled to unit variance over the training blocks.

    Parameters
    ----------
    components : int, default=40
        Number of principal components.

    Attributes
    ----------
    pca_ : PCA
        The fitted projection.
    spread_ : Tensor of shape (components + 2,)
        Standard deviation of each feature.
    """

    def __init__(self, components: int = 40) -> None:
        self.components = components

    def fit(self, X: torch.Tensor, y: Any = None) -> Self:
        """Fit to blocks `X` of shape `(images, blocks, bins + 2)` and return `self`. `y` is ignored."""
        self.pca_ = PCA(self.components).fit(X.flatten(0, 1)[:, :-MOMENT_COUNT])
        self.spread_ = self._project_blocks(X).std(0, correction=0).clamp_min(MIN_STD)
        return self

    def transform(self, X: torch.Tensor) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : Tensor of shape (images, blocks, bins + 2)
            Output of `Centrist`.

        Returns
        -------
        Tensor of shape (images, blocks * (components + 2))
            Concatenated block features.
        """
        return (self._project_blocks(X) / self.spread_).view(len(X), -1)

    def _project_blocks(self, X: torch.Tensor) -> torch.Tensor:
        histograms, moments = X.flatten(0, 1).tensor_split([-MOMENT_COUNT], 1)
        return torch.cat([self.pca_.transform(histograms), moments], 1)
