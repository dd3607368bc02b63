"""k-means: centres that minimise `Σ_i min_k ‖x_i - c_k‖²`, by Lloyd's algorithm with k-means++ initialisation."""

import math
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from scene_lib.features.acceleration.products import multiply_matrices
from scene_lib.parts import Part, as_vectors, validate_counts
from scene_lib.runtime.devices import CPU, create_generator
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.workers import map_in_threads

# Number of chunks in one task of a worker thread.
CHUNKS_PER_TASK = 4


def compute_chunk_size(points: torch.Tensor, column_count: int) -> int:
    """Compute how many rows of an intermediate matrix to process at once; on a CPU, as many as fit in the cache.

    Parameters
    ----------
    points : Tensor
        Any tensor on the target device.
    column_count : int
        Number of columns of the matrix.

    Returns
    -------
    int
        Number of rows per chunk, at least one.
    """
    return max(1, (2**18 if points.device.type == "cpu" else 2**26) // column_count)


def find_nearest_centres(points: torch.Tensor, centres: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Find each point's nearest centre.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    centres : Tensor of shape (centres, dim)
        Cluster centres.

    Returns
    -------
    distances : Tensor of shape (points,)
        Squared distance to that centre.
    indices : Tensor of shape (points,)
        Index of that centre.
    """
    partial_distances, indices = _find_nearest_centres(points, centres)
    return (partial_distances + torch.linalg.vector_norm(points, dim=1).square()).relu(), indices


def _find_nearest_centres(points: torch.Tensor, centres: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `‖c‖² - 2 x · c` for each point's nearest centre `c`, and the index of `c`."""
    squared_norms, scaled_centres, chunk_size = (
        centres.square().sum(1),
        (-2 * centres).T.contiguous(),
        compute_chunk_size(points, len(centres)),
    )

    def search_chunks(task_points: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [
            find_row_minima(multiply_matrices(chunk, scaled_centres).add_(squared_norms))
            for chunk in task_points.split(chunk_size)
        ]

    partial_distances, indices = zip(
        *chain.from_iterable(map_in_threads(search_chunks, points.split(CHUNKS_PER_TASK * chunk_size))), strict=True
    )
    return torch.cat(partial_distances), torch.cat(indices)


def find_row_minima(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Find the minimum of each row.

    Parameters
    ----------
    matrix : Tensor of shape (rows, columns)
        Input values.

    Returns
    -------
    values, indices : Tensor of shape (rows,)
        Each minimum and its column index.
    """
    if matrix.device.type != "cpu":
        return matrix.min(1)
    # NumPy's argmin uses SIMD instructions, and torch's does not.
    columns = torch.from_numpy(matrix.detach().numpy().argmin(1))
    return matrix.gather(1, columns[:, None])[:, 0], columns


def initialise_kmeans_plus_plus(points: torch.Tensor, centre_count: int, rng: torch.Generator) -> torch.Tensor:
    """Choose initial centres by greedy k-means++ on a subsample.

    Each step draws a few candidates with probability proportional to their squared distance from the nearest centre,
    and keeps the one that lowers the inertia most.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    centre_count : int
        Number of centres.
    rng : Generator
        Random number generator, on the CPU.

    Returns
    -------
    Tensor of shape (centre_count, dim)
        Initial centres.
    """
    order = torch.randperm(len(points), generator=rng, device=CPU)[: max(4096, 16 * centre_count)]
    sample = points[order.to(points.device)]
    squared_norms = sample.square().sum(1)
    draws = torch.rand(centre_count, 2 + int(math.log(centre_count)), generator=rng, device=CPU).to(points.device)
    centres, distances = [sample[0]], (sample - sample[0]).square().sum(1)
    for draw in draws[1:]:
        cumulative = distances.cumsum(0)
        candidates = torch.searchsorted(cumulative, draw * cumulative[-1]).clamp_max(len(sample) - 1)
        candidate_distances = torch.addmm(
            squared_norms + squared_norms[candidates, None], sample[candidates], sample.T, alpha=-2
        )
        candidate_distances = candidate_distances.relu_().minimum(distances)
        best = candidate_distances.sum(1).argmin()
        centres.append(sample[candidates[best]])
        distances = candidate_distances[best]
    return torch.stack(centres)


def run_lloyd(points: torch.Tensor, centres: torch.Tensor, iteration_count: int) -> torch.Tensor:
    """Run Lloyd's algorithm. Empty clusters are relocated to the points farthest from their centres.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    centres : Tensor of shape (centres, dim)
        Cluster centres.
    iteration_count : int
        Number of iterations.

    Returns
    -------
    Tensor of shape (centres, dim)
        Updated centres.
    """
    squared_norms = torch.linalg.vector_norm(points, dim=1).square()
    for _ in range(iteration_count):
        partial_distances, indices = _find_nearest_centres(points, centres)
        (sums,), (counts,) = sum_by_word(points[None], indices[None], len(centres))
        replacements = points[
            (partial_distances + squared_norms).topk(len(centres)).indices[((counts == 0).cumsum(0) - 1).relu()]
        ]
        centres = (sums / counts.clamp_min(1)[:, None]).where(counts[:, None] > 0, replacements)
    return centres


def sum_by_word(descriptors: torch.Tensor, words: torch.Tensor, word_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Sum and count each image's descriptors by codeword.

    Sorting, unlike `index_add_`, is deterministic on a GPU, and needs no synchronisation.

    Parameters
    ----------
    descriptors : Tensor of shape (images, descriptors, dim)
        Local descriptors.
    words : Tensor of shape (images, descriptors)
        Codeword indices, with `word_count` for padding.
    word_count : int
        Codebook size.

    Returns
    -------
    sums : Tensor of shape (images, word_count, dim)
        Sum of each codeword's descriptors.
    counts : Tensor of shape (images, word_count)
        Number of each codeword's descriptors.
    """
    image_count, bags = len(words), torch.arange(len(words) * (word_count + 1) + 1, device=words.device)
    sorted_bags, order = sort_integers((words + bags[: -1 : word_count + 1, None]).flatten(), len(bags))
    offsets = torch.searchsorted(sorted_bags, bags)
    sums = embedding_bag(order, descriptors.flatten(0, 1), offsets, mode="sum", include_last_offset=True)
    return sums.view(image_count, word_count + 1, -1)[:, :-1], offsets.diff().view(image_count, -1)[:, :-1]


def sort_integers(values: torch.Tensor, upper_bound: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Sort non-negative integers stably.

    Parameters
    ----------
    values : Tensor of shape (count,)
        Integers to sort.
    upper_bound : int
        Exclusive upper bound on `values`.

    Returns
    -------
    sorted_values, order : Tensor of shape (count,)
        The sorted values and their original indices.
    """
    if not values.is_cpu:
        return values.sort(stable=True)
    # NumPy uses radix sort for narrow integers, several times faster than torch's comparison sort.
    order = torch.from_numpy(values.numpy().astype(np.min_scalar_type(upper_bound)).argsort(kind="stable"))
    return values.take(order), order


class KMeans(Part):
    """k-means clustering with greedy k-means++ initialisation.

    Parameters
    ----------
    clusters : int, default=256
        Number of clusters.
    rounds : int, default=20
        Number of k-means iterations.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    centres_ : Tensor of shape (clusters, dim)
        Cluster centres.
    error_ : float
        Mean squared distance from a training point to its nearest centre.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(self, clusters: int = 256, rounds: int = 20, seed: int = 0) -> None:
        self.clusters = clusters
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to vectors `X` of shape `(rows, dim)` and return `self`. `y` is ignored."""
        validate_counts(self, "clusters", "rounds")
        points = as_vectors(X)
        if len(points) < self.clusters:
            raise InputError(
                f"{self.clusters} clusters need as many descriptors, but X has {len(points)}. "
                "Use fewer clusters or more data."
            )
        # Centre the data: distances computed by matrix product lose precision far from the origin.
        origin = points.mean(0)
        points = points - origin
        centres = run_lloyd(
            points, initialise_kmeans_plus_plus(points, self.clusters, create_generator(self.seed)), self.rounds
        )
        self.centres_, self.error_ = centres + origin, find_nearest_centres(points, centres)[0].mean().item()
        return self

    def predict(self, X: Any) -> torch.Tensor:
        """Assign each vector to its nearest centre.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows,)
            Cluster indices.
        """
        origin = self.centres_.mean(0)
        return find_nearest_centres(as_vectors(X) - origin, self.centres_ - origin)[1]
