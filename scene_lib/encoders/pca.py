"""Principal component analysis: projection on the leading eigenvectors of the covariance."""

from typing import Any, Self

import torch

from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, as_vectors, validate_counts, validate_positive


def compute_principal_axes(centred: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the leading principal axes, in order of decreasing variance.

    Axes whose variance is at the level of rounding noise are returned as zero.

    Parameters
    ----------
    centred : Tensor of shape (rows, dim)
        Zero-mean vectors.
    count : int
        Maximum number of axes; `k = min(count, rows, dim)` are returned.

    Returns
    -------
    axes : Tensor of shape (dim, k)
        Unit axes.
    variances : Tensor of shape (k,)
        Variance along each axis.
    """
    row_count, dim = centred.shape
    # With fewer rows than dimensions, the Gram matrix is the smaller one with the same spectrum.
    scatter = centred.T @ centred if dim <= row_count else centred @ centred.T
    eigenvalues, eigenvectors = torch.linalg.eigh(scatter.cpu().double())
    eigenvalues, eigenvectors = (
        eigenvalues.flip(0)[:count].float().to(centred),
        eigenvectors.flip(1)[:, :count].float().to(centred),
    )
    is_significant = eigenvalues > 1e-7 * eigenvalues[0]
    axes = eigenvectors if dim <= row_count else torch.nn.functional.normalize(centred.T @ eigenvectors, dim=0)
    # An eigenvector's sign is arbitrary; fixing it makes devices agree.
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return axes * signs * is_significant, eigenvalues * is_significant / max(row_count - 1, 1)


class PCA(Step):
    """Principal component analysis of vectors.

    Parameters
    ----------
    components : int, default=128
        Maximum output dimension. The actual one is `k = min(components, training rows, dim)`.
    whiten : bool, default=False
        Whether to scale each component to unit variance.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        Training mean.
    axes_ : Tensor of shape (dim, k)
        Principal axes.
    variances_ : Tensor of shape (k,)
        Variance along each axis.
    """

    def __init__(self, components: int = 128, whiten: bool = False) -> None:
        self.components = components
        self.whiten = whiten

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_counts(self, "components")
        vectors = as_vectors(X)
        self.mean_ = vectors.mean(0)
        self.axes_, self.variances_ = compute_principal_axes(vectors - self.mean_, self.components)
        return self

    def transform(self, X: Any) -> Any:
        """Project vectors onto the principal axes.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, k)
            Projected vectors.
        """
        return self._project_vectors(as_vectors(X))

    def _project_vectors(self, vectors: torch.Tensor) -> torch.Tensor:
        projected = (vectors - self.mean_) @ self.axes_
        return projected * self.variances_.clamp_min(1e-30).rsqrt() if self.whiten else projected


class LocalPCA(PCA):
    """Principal component analysis of local descriptors.

    Parameters
    ----------
    components : int, default=128
        Maximum output dimension.
    whiten : bool, default=False
        Whether to scale each component to unit variance.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    mean_, axes_, variances_ : Tensor
        As in `PCA`.
    """

    def __init__(self, components: int = 128, whiten: bool = False, samples: int = 64_000, seed: int = 0) -> None:
        super().__init__(components, whiten)
        self.samples = samples
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "samples")
        return super().fit(X.sample(self.samples, self.seed))

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Project each descriptor onto the principal axes.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            Descriptors of dimension at most `components`.
        """
        return X.map(self._project_vectors)


class LocalWhitening(Step):
    """ZCA whitening of local descriptors: decorrelation without rotation, so that patches keep their spatial layout.

    Parameters
    ----------
    floor : float, default=0.1
        Fraction of the mean variance added to each variance, to limit the amplification of noise.
    scale : float, default=1.0
        Root mean square of the output entries.
    samples : int, default=16000
        Maximum number of descriptors sampled for fitting.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    mean_ : Tensor of shape (dim,)
        Training mean.
    matrix_ : Tensor of shape (dim, dim)
        Whitening matrix.
    """

    def __init__(self, floor: float = 0.1, scale: float = 1.0, samples: int = 16_000, seed: int = 0) -> None:
        self.floor = floor
        self.scale = scale
        self.samples = samples
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "samples")
        validate_positive(self, "floor", "scale")
        points = X.sample(self.samples, self.seed)
        self.mean_ = points.mean(0)
        axes, variances = compute_principal_axes(points - self.mean_, points.shape[1])
        gains = (variances + self.floor * variances.mean()).clamp_min(1e-12).rsqrt()
        rms = ((variances * gains.square()).sum() / points.shape[1]).clamp_min(1e-12).sqrt()
        self.matrix_ = (axes * gains * self.scale / rms) @ axes.T
        return self

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Whiten each descriptor.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            Descriptors of unchanged shape.
        """
        return X.map(lambda points: (points - self.mean_) @ self.matrix_)
