"""k-means in the space of the histogram intersection kernel, `K(x, y) = Σ_d min(x_d, y_d)` (Wu and Rehg, 2009).

For integers, `K(x, y) = φ(x) · φ(y)` with the unary code `φ(x)_dt = [x_d ≥ t]`. A centre `m` is the mean code
of its cluster, and

    ‖φ(x) - m‖² = Σ_d x_d - 2 Σ_d T_d(x_d) + ‖m‖²,    where T_d(v) = Σ_{t ≤ v} m_dt.

So a distance costs one look-up in `T` for each dimension, whatever the cluster's size.
"""

from typing import Any, Self

import torch
from torch.nn.functional import embedding_bag

from scene_lib.encoders.kmeans import KMeans, compute_chunk_size, find_row_minima
from scene_lib.parts import Part, as_vectors, validate_counts
from scene_lib.runtime.errors import InputError

# The look-up table of this many clusters fits in the CPU cache.
CLUSTERS_PER_BLOCK = 64


class IntersectionKMeans(Part):
    """Kernel k-means for histograms, initialised by Euclidean k-means. An empty cluster's centre is the zero histogram.

    Parameters
    ----------
    clusters : int, default=256
        Number of clusters.
    rounds : int, default=20
        Number of k-means iterations.
    steps : int, default=64
        Number of quantisation steps between zero and the largest training value.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    unit_ : float
        Size of one quantisation step.
    tables_ : list of Tensor
        Column blocks of the look-up table `T`, `(dim * (steps + 1), clusters)`.
    norms_ : Tensor of shape (clusters,)
        Squared norm of each centre in the kernel's feature space.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(self, clusters: int = 256, rounds: int = 20, steps: int = 64, seed: int = 0) -> None:
        self.clusters = clusters
        self.rounds = rounds
        self.steps = steps
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_counts(self, "clusters", "rounds", "steps")
        points = as_vectors(X)
        self.unit_ = points.max().item() / self.steps or 1.0
        table_rows = self._quantise_points(points)
        self._update_centres(table_rows, KMeans(self.clusters, rounds=5, seed=self.seed).fit(points).predict(points))
        for _ in range(self.rounds):
            self._update_centres(table_rows, self._find_nearest_centres(table_rows))
        return self

    def predict(self, X: Any) -> torch.Tensor:
        """Assign each histogram to its nearest centre.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows,)
            Cluster indices.
        """
        return self._find_nearest_centres(self._quantise_points(as_vectors(X)))

    def _quantise_points(self, points: torch.Tensor) -> torch.Tensor:
        """Quantise each value and return its row index in `tables_`."""
        if points.min() < 0:
            raise InputError(
                f"The intersection metric needs histograms, but X has negative values (minimum {points.min():g}). "
                'Use non-negative descriptors or metric="euclidean".'
            )
        row_offsets = (self.steps + 1) * torch.arange(points.shape[1], dtype=torch.int32, device=points.device)
        return (points / self.unit_).round_().clamp_max_(self.steps).int().add_(row_offsets)

    def _update_centres(self, table_rows: torch.Tensor, assignments: torch.Tensor) -> None:
        dim = table_rows.shape[1]
        bin_indices = (table_rows * self.clusters).add_(assignments[:, None].int()).flatten()
        counts = bin_indices.bincount(minlength=dim * (self.steps + 1) * self.clusters).view(dim, -1, self.clusters)
        tail_counts = counts.flip(1).cumsum(1).flip(1)
        centres = tail_counts / tail_counts[:, :1].clamp_min(1)
        centres[:, 0] = 0
        self.tables_ = [block.contiguous() for block in centres.cumsum(1).flatten(0, 1).split(CLUSTERS_PER_BLOCK, 1)]
        self.norms_ = centres.square().sum((0, 1))

    def _find_nearest_centres(self, table_rows: torch.Tensor) -> torch.Tensor:
        chunks = table_rows.split(compute_chunk_size(table_rows, CLUSTERS_PER_BLOCK))
        kernels = (
            torch.cat([embedding_bag(chunk, table, mode="sum") for table in self.tables_], 1) for chunk in chunks
        )
        return torch.cat([find_row_minima(kernel.sub_(self.norms_, alpha=0.5).neg_())[1] for kernel in kernels])
