"""Graph-regularised sparse coding: similar descriptors get similar codes (Gao et al., 2010 and 2013).

`smoothness tr(Zᵀ L Z) / 2` is added to the lasso objective of some training descriptors, the templates. `L` is the
Laplacian of a graph or hypergraph of their nearest neighbours. A new descriptor is coupled only to the templates, whose
codes stay fixed, so its code depends on no other new descriptor.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch
from torch.nn.functional import embedding

from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.lasso import solve_gram_lasso
from scene_lib.encoders.sparse.neighbours import find_k_nearest
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.errors import InputError

JACOBI_ITERATIONS = 6


def compute_template_affinities(points: torch.Tensor, templates: torch.Tensor, neighbour_count: int) -> Codes:
    """Weight each point's nearest templates by histogram intersection, divided by the larger histogram's sum.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    templates : Tensor of shape (templates, dim)
        Template histograms.
    neighbour_count : int
        Number of templates per point.

    Returns
    -------
    Codes
        Template indices and weights, each `(points, neighbour_count)`.
    """
    indices = find_k_nearest(points, templates, neighbour_count)
    neighbours = embedding(indices, templates)
    max_sums = neighbours.sum(2).maximum(points.sum(1, keepdim=True))
    return Codes(indices, neighbours.clamp_max_(points[:, None]).sum(2) / max_sums.clamp_min(1e-12))


def compute_laplacian(affinities: torch.Tensor) -> torch.Tensor:
    """Compute the graph Laplacian.

    Parameters
    ----------
    affinities : Tensor of shape (nodes, nodes)
        Symmetric edge weights `W`.

    Returns
    -------
    Tensor of shape (nodes, nodes)
        `L` such that `tr(Zᵀ L Z) = Σ_{i<j} W_ij ‖z_i - z_j‖²`.
    """
    return affinities.sum(1).diag() - affinities


def solve_graph_codes(
    points: torch.Tensor, dictionary: Dictionary, laplacian: torch.Tensor, iteration_count: int
) -> torch.Tensor:
    """Minimise the sum of the lasso objectives plus `tr(Zᵀ L Z) / 2` by block Jacobi iteration.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    dictionary : Dictionary
        A fitted dictionary, which also gives the L1 penalty.
    laplacian : Tensor of shape (points, points)
        The weighted graph Laplacian `L`.
    iteration_count : int
        Number of iterations. Each solves for every code, with the others fixed at their previous values.

    Returns
    -------
    Tensor of shape (points, atoms)
        Dense codes.
    """
    correlations, degrees = points @ dictionary.atoms_.T, laplacian.diagonal()
    adjacency, codes = degrees.diag() - laplacian, torch.zeros_like(correlations)
    for _ in range(iteration_count):
        linear_terms = torch.addmm(correlations, adjacency, codes)
        codes = solve_gram_lasso(linear_terms, dictionary.gram_, dictionary.penalty, degrees).to_dense(dictionary.atoms)
    return codes


class LaplacianCodes(PooledCodes):
    """Laplacian sparse coding of histogram descriptors, max-pooled on a spatial pyramid.

    A descriptor's code minimises its lasso objective plus `smoothness Σ_t w_t ‖z - a_t‖² / 2`, summed over its
    nearest templates `t`, with weights `w_t` from `compute_template_affinities`.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    penalty : float, default=0.15
        Weight of the L1 penalty.
    smoothness : float, default=0.05
        Weight of the graph penalty.
    neighbours : int, default=5
        Number of nearest templates per descriptor.
    templates : int, default=1024
        Maximum number of training descriptors kept as templates.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=32
        Number of dictionary learning iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    dictionary_ : Dictionary
        The fitted dictionary.
    templates_ : Tensor of shape (templates, dim)
        Template descriptors.
    targets_ : Tensor of shape (templates, atoms)
        The targets `a_t`, which are the templates' codes.
    """

    def __init__(
        self,
        atoms: int = 1024,
        penalty: float = 0.15,
        smoothness: float = 0.05,
        neighbours: int = 5,
        templates: int = 1024,
        levels: int = 3,
        samples: int = 64_000,
        rounds: int = 32,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.penalty = penalty
        self.smoothness = smoothness
        self.neighbours = neighbours
        self.templates = templates
        self.levels = levels
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "neighbours", "templates", "samples")
        validate_positive(self, "smoothness", allow_zero=True)
        points = X.sample(self.samples, self.seed)
        if (points < 0).any():
            raise InputError(
                f"{type(self).__name__} needs histograms, but X has negative values (minimum {points.min():g})."
            )
        template_count = min(self.templates, len(points))
        if template_count <= self.neighbours:
            raise InputError(
                f"{self.neighbours} neighbours need more templates than that, but there are {template_count}. "
                "Lower neighbours, or raise templates and samples."
            )
        self.dictionary_ = Dictionary(self.atoms, self.penalty, self.rounds, seed=self.seed).fit(points)
        self.templates_ = points[torch.arange(template_count, device=points.device) * len(points) // template_count]
        # Each template is its own nearest neighbour, so request one more.
        neighbour_graph = compute_template_affinities(self.templates_, self.templates_, self.neighbours + 1)
        codes = solve_graph_codes(
            self.templates_,
            self.dictionary_,
            self.smoothness * compute_laplacian(self._compute_affinities(neighbour_graph)),
            JACOBI_ITERATIONS,
        )
        self.targets_ = self._compute_targets(neighbour_graph, codes)
        return self

    def code(self, points: torch.Tensor) -> Codes:
        indices, weights = compute_template_affinities(points, self.templates_, self.neighbours)
        couplings = Codes(indices, self.smoothness * weights)
        linear_terms = couplings.multiply_by(self.targets_).addmm_(points, self.dictionary_.atoms_.T)
        return solve_gram_lasso(linear_terms, self.dictionary_.gram_, self.penalty, couplings.values.sum(1))

    def _compute_affinities(self, neighbour_graph: Codes) -> torch.Tensor:
        """Return the symmetrised nearest-neighbour affinity matrix of the templates."""
        weights = neighbour_graph.to_dense(len(neighbour_graph.indices))
        return weights.maximum(weights.T)

    def _compute_targets(self, neighbour_graph: Codes, codes: torch.Tensor) -> torch.Tensor:
        return codes


class HypergraphCodes(LaplacianCodes):
    """Hypergraph Laplacian sparse coding of histogram descriptors, max-pooled on a spatial pyramid.

    Each template and its nearest neighbours form a hyperedge `e`, whose weight `w_e` is their mean affinity. The
    templates' penalty is `Σ_e w_e Σ_{i∈e} ‖z_i - m_e‖²`, where `m_e` is the mean code in `e`. A new descriptor joins
    the hyperedges of its nearest templates.

    Parameters
    ----------
    atoms, penalty, smoothness, neighbours, templates, levels, samples, rounds, seed
        As in `LaplacianCodes`.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    dictionary_ : Dictionary
        The fitted dictionary.
    templates_ : Tensor of shape (templates, dim)
        Template descriptors.
    targets_ : Tensor of shape (templates, atoms)
        The hyperedge means `m_e`.
    """

    def _compute_affinities(self, neighbour_graph: Codes) -> torch.Tensor:
        """Return `H W Δ⁻¹ Hᵀ`, for the incidence matrix `H` and the hyperedges' weights `W` and sizes `Δ`."""
        incidence = Codes(neighbour_graph.indices, torch.ones_like(neighbour_graph.values))
        edge_weights = neighbour_graph.values.mean(1, keepdim=True) / neighbour_graph.indices.shape[1]
        return incidence.multiply_transposed_by(edge_weights * incidence.to_dense(len(edge_weights)), len(edge_weights))

    def _compute_targets(self, neighbour_graph: Codes, codes: torch.Tensor) -> torch.Tensor:
        return Codes(
            neighbour_graph.indices, torch.full_like(neighbour_graph.values, 1 / neighbour_graph.indices.shape[1])
        ).multiply_by(codes)
