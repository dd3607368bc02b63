"""Hierarchical sparse coding (Yu et al., 2011): two layers, from pixels.

The first layer gives each small patch a lasso code `w_i`. The second explains all the codes of a region at once, by
their variances. Let `v_j` be the mean of `w_i²`, for one first-layer atom in one cell of the region. Each
second-layer atom `φ_k` is a pattern of variances, non-negative and of sum one, and the region's code is

    argmin_α Σ_j v_j / (α Φ)_j,    α ≥ 0,  Σ_k α_k = 1

Replacing the last constraint by a penalty `γ ‖α‖₁` would change only the scale of `α`. Without the dictionary's
constraint, `α Φ` would be proportional to `√v`.

An atom is a row of a dictionary. A cell is a square window of patches, and a region is a square window of cells.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.kmeans import compute_chunk_size
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.neighbours import find_k_nearest
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.encoders.sparse.proximal import fista
from scene_lib.encoders.sparse.windows import compute_window_indices, gather_windows, make_window_batch, sample_images
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.devices import CPU, create_generator

# Added to every variance, to avoid division by zero in a uniform region.
VARIANCE_FLOOR = 1e-3


def _normalise_l1(values: torch.Tensor) -> torch.Tensor:
    return values / values.sum(-1, keepdim=True)


def encode_variances(variances: torch.Tensor, patterns: torch.Tensor, candidates: int, iterations: int) -> Codes:
    """Solve for each region's code `α` by exponentiated multiplicative updates.

    Each iteration multiplies `α` by a power of the negative gradient. A step that lowers the objective doubles that
    region's exponent; any other step is rejected, and the exponent is divided by four.

    Parameters
    ----------
    variances : Tensor of shape (regions, dim)
        Positive variances `v`.
    patterns : Tensor of shape (atoms, dim)
        The second-layer dictionary `Φ`.
    candidates : int
        Number of nearest atoms that a code may use.
    iterations : int
        Number of multiplicative updates.

    Returns
    -------
    Codes
        Non-negative codes that sum to one, one row per region.
    """
    # Select candidates by Hellinger distance from the unconstrained optimum.
    indices = find_k_nearest(_normalise_l1(variances.sqrt()).sqrt_(), patterns.sqrt(), min(candidates, len(patterns)))
    chunk_size = compute_chunk_size(variances, 2 * variances.shape[1])
    chunks = zip(variances.split(chunk_size), indices.split(chunk_size), strict=True)
    return Codes(
        indices,
        torch.cat(
            [_solve_mixture_weights(rows, patterns, chunk_indices, iterations) for rows, chunk_indices in chunks]
        ),
    )


def _solve_mixture_weights(
    variances: torch.Tensor, patterns: torch.Tensor, indices: torch.Tensor, iterations: int
) -> torch.Tensor:
    """Return the simplex weights, `(regions, candidates)`, of the atoms at `indices`."""
    candidate_atoms = patterns.index_select(0, indices.flatten()).view(*indices.shape, -1)

    def evaluate_objective(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        model = Codes(indices, logits.softmax(1)).multiply_by(patterns)
        terms = variances / model
        cost = terms.sum(1, keepdim=True)
        return cost, ((terms.div_(model)[:, None] @ candidate_atoms.mT)[:, 0] / cost).log_()

    logits, step_size = variances.new_zeros(indices.shape), variances.new_full((len(indices), 1), 4.0)
    cost, direction = evaluate_objective(logits)
    for _ in range(iterations):
        trial = logits + step_size * direction
        new_cost, new_direction = evaluate_objective(trial)
        accepted = new_cost < cost
        logits, direction = trial.where(accepted, logits), new_direction.where(accepted, direction)
        cost, step_size = new_cost.minimum(cost), (2 * step_size).where(accepted, step_size / 4)
    return logits.softmax(1)


def update_patterns(variances: torch.Tensor, patterns: torch.Tensor, codes: Codes) -> torch.Tensor:
    """Update `Φ` by minimising Jensen's upper bound on the objective, which therefore does not increase.

    Parameters
    ----------
    variances : Tensor of shape (regions, dim)
        Positive variances `v`.
    patterns : Tensor of shape (atoms, dim)
        The current dictionary `Φ`.
    codes : Codes
        Sparse codes of the points.

    Returns
    -------
    Tensor of shape (atoms, dim)
        The updated dictionary; each row sums to one.
    """
    negative_gradient = codes.multiply_transposed_by(variances / codes.multiply_by(patterns).square(), len(patterns))
    return _normalise_l1(patterns * negative_gradient.clamp_min(1e-20).sqrt())


class CodeVariances(Step):
    """First layer of hierarchical sparse coding: the variances of patch codes in each region.

    Parameters
    ----------
    atoms : int, default=16
        Number of dictionary atoms.
    penalty : float, default=0.1
        Weight of the L1 penalty.
    iterations : int, default=4
        Number of FISTA iterations per patch.
    cell : int, default=2
        Distance between cells, in patches. Cells overlap by half.
    cells : int, default=3
        Height and width of a region, in cells.
    stride : int, default=2
        Distance between regions, in cells.
    samples : int, default=8000
        Maximum number of descriptors sampled for fitting.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    dictionary_ : Dictionary
        The first-layer dictionary.
    """

    def __init__(
        self,
        atoms: int = 16,
        penalty: float = 0.1,
        iterations: int = 4,
        cell: int = 2,
        cells: int = 3,
        stride: int = 2,
        samples: int = 8_000,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.penalty = penalty
        self.iterations = iterations
        self.cell = cell
        self.cells = cells
        self.stride = stride
        self.samples = samples
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "iterations", "cell", "cells", "stride", "samples")
        dictionary = Dictionary(self.atoms, self.penalty, rounds=16, seed=self.seed)
        self.dictionary_ = dictionary.fit(X.sample(self.samples, self.seed))
        return self

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        """Compute the code variances of each region of a grid of patches.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        LocalFeatures
            One `v` of dimension `cells² * atoms` per region, scaled so that `√v` sums to one.
        """
        return LocalFeatures(
            len(X), lambda rows, callback: X.read(rows, lambda batch: callback(self._compute_variances(batch)))
        )

    def _compute_variances(self, batch: LocalBatch) -> LocalBatch:
        window_indices, means = compute_window_indices(batch, 2 * self.cell, self.cell), []
        for patches in batch.descriptors.split(compute_chunk_size(batch.descriptors, batch.descriptors[0].numel())):
            codes = fista(patches, self.dictionary_.atoms_, self.penalty, self.iterations)
            means.append(gather_windows(codes.square(), window_indices).mean(3))
        cells = make_window_batch(batch, window_indices, torch.cat(means))
        window_indices = compute_window_indices(cells, self.cells, self.stride)
        deviations = gather_windows((cells.descriptors + VARIANCE_FLOOR).sqrt(), window_indices).flatten(3)
        return make_window_batch(cells, window_indices, _normalise_l1(deviations).square_())


class VarianceCodes(PooledCodes):
    """Second layer of hierarchical sparse coding: max-pooled codes of the output of `CodeVariances`.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    candidates : int, default=8
        Number of nearest atoms that a code may use.
    iterations : int, default=6
        Number of multiplicative updates per code.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    images : int, default=150
        Maximum number of images sampled for fitting.
    samples : int, default=24000
        Number of regions resampled in each dictionary update.
    rounds : int, default=8
        Number of dictionary updates.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    patterns_ : Tensor of shape (atoms, dim)
        The dictionary `Φ`.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self,
        atoms: int = 1024,
        candidates: int = 8,
        iterations: int = 6,
        levels: int = 3,
        images: int = 150,
        samples: int = 24_000,
        rounds: int = 8,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.candidates = candidates
        self.iterations = iterations
        self.levels = levels
        self.images = images
        self.samples = samples
        self.rounds = rounds
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "atoms", "candidates", "iterations", "images", "samples", "rounds")
        rng = create_generator(self.seed)
        regions = torch.cat([batch.descriptors[batch.mask] for batch in sample_images(X, self.images, rng)])

        def sample_regions(count: int) -> torch.Tensor:
            return regions[torch.randint(len(regions), (count,), generator=rng, device=CPU).to(regions.device)]

        initial_patterns = sample_regions(self.atoms).sqrt()
        # Perturb the initial atoms: uniform regions would give identical ones.
        self.patterns_ = _normalise_l1(
            initial_patterns
            * (1 + 0.1 * torch.rand(initial_patterns.shape, generator=rng, device=CPU).to(initial_patterns))
        )
        for _ in range(self.rounds):
            variances = sample_regions(min(self.samples, len(regions)))
            self.patterns_ = update_patterns(variances, self.patterns_, self.code(variances))
        return self

    def code(self, points: torch.Tensor) -> Codes:
        return encode_variances(points, self.patterns_, self.candidates, self.iterations)
