"""Predictive sparse decomposition (Kavukcuoglu et al., 2010): one feed-forward layer in place of the lasso.

    F(x) = g ⊙ shrink(x W + b, 1)

`W`, `b` and the gains `g` minimise the mean of `‖z(x) - F(x)‖²`, where `z(x)` is the lasso code. A prediction
takes one matrix product, and a step of ISTA or FISTA takes two.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch
from torch.nn.functional import mse_loss, softshrink

from scene_lib.encoders.kmeans import compute_chunk_size
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import validate_counts
from scene_lib.runtime.devices import create_generator
from scene_lib.training import minimise_loss

Predictor = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
LEARNING_RATE = 0.005
# Initial standard deviation of a unit's pre-activation (its threshold is one), and its initial gain.
INITIAL_STD, INITIAL_GAIN = 0.5, 0.1


def predict_codes(points: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    """Compute the feed-forward approximation `F(x)` of the lasso codes.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    weights : Tensor of shape (dim, atoms)
        The matrix `W`.
    bias : Tensor of shape (atoms,)
        The bias `b`.
    gains : Tensor of shape (atoms,)
        The gains `g`.

    Returns
    -------
    Tensor of shape (points, atoms)
        Dense codes.
    """
    return gains * softshrink(torch.addmm(bias, points, weights), 1.0)


def fit_predictor(points: torch.Tensor, codes: Codes, atom_count: int, epochs: int = 8, seed: int = 0) -> Predictor:
    """Fit the parameters of `predict_codes` to target codes by minimising the squared error.

    Parameters
    ----------
    points : Tensor of shape (points, dim)
        Input vectors.
    codes : Codes
        Sparse codes of the points.
    atom_count : int
        Number of dictionary atoms.
    epochs : int, default=8
        Number of passes over the training data.
    seed : int, default=0
        Random seed.

    Returns
    -------
    weights : Tensor of shape (dim, atoms)
        The matrix `W`.
    bias, gains : Tensor of shape (atoms,)
        The bias `b` and the gains `g`.
    """
    mean = points.mean(0)
    axes, variances = compute_principal_axes(points - mean, points.shape[1])
    # Gradient descent converges much faster on whitened points; the whitening is then folded into the weights.
    whitening = axes * (variances + 0.1 * variances.mean()).clamp_min(1e-12).rsqrt()
    whitened = (points - mean) @ whitening

    def compute_loss(rows: torch.Tensor, *predictor: torch.Tensor) -> torch.Tensor:
        targets = Codes(codes.indices[rows], codes.values[rows]).to_dense(atom_count)
        return mse_loss(predict_codes(whitened[rows], *predictor), targets, reduction="sum")

    # Initialise each unit's weights along the code-weighted mean of the points that use its atom.
    directions = normalise_vectors(codes.multiply_transposed_by(whitened, atom_count)).T.contiguous()
    initial_parameters = (
        INITIAL_STD * directions,
        points.new_zeros(atom_count),
        points.new_full((atom_count,), INITIAL_GAIN),
    )
    weights, bias, gains = minimise_loss(
        compute_loss, initial_parameters, len(points), epochs, LEARNING_RATE, create_generator(seed)
    )
    weights = whitening @ weights
    return weights, bias - mean @ weights, gains


class PredictedCodes(PooledCodes):
    """Predictive sparse decomposition, max-pooled on a spatial pyramid.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    penalty : float, default=0.15
        Weight of the L1 penalty.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    samples : int, default=24000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=16
        Number of dictionary learning iterations.
    epochs : int, default=8
        Number of epochs of training the predictor on the sample's lasso codes.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * atoms)
        From `transform`: unit vectors.

    Attributes
    ----------
    dictionary_ : Dictionary
        The dictionary that gives the training targets; `transform` does not use it.
    predictor_ : tuple of Tensor
        The weights, bias and gains of `predict_codes`.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self,
        atoms: int = 1024,
        penalty: float = 0.15,
        levels: int = 3,
        samples: int = 24_000,
        rounds: int = 16,
        epochs: int = 8,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.penalty = penalty
        self.levels = levels
        self.samples = samples
        self.rounds = rounds
        self.epochs = epochs
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "samples", "epochs")
        points = X.sample(self.samples, self.seed)
        self.dictionary_ = Dictionary(self.atoms, self.penalty, self.rounds, seed=self.seed).fit(points)
        self.predictor_ = fit_predictor(points, self.dictionary_.code(points), self.atoms, self.epochs, self.seed)
        return self

    def code(self, points: torch.Tensor) -> torch.Tensor:
        return predict_codes(points, *self.predictor_)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        # The codes are dense, and allocating them for a whole batch would cost more than computing them.
        chunk_size, encode_chunk = (
            compute_chunk_size(batch.mask, batch.mask.shape[1] * self.atoms),
            super()._encode_batch,
        )
        chunks = zip(*(tensor.split(chunk_size) for tensor in vars(batch).values()), strict=True)
        return torch.cat([encode_chunk(LocalBatch(*chunk)) for chunk in chunks])
