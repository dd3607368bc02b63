"""The base class of unsupervised feature learners: example sampling, training stages and learning curves.

A descriptor is the vector of one image patch. `LocalFeatures` contains the local descriptors of a set of images, which
are read in batches. A training stage is one optimisation run: of one layer, or of all layers together. `chaotic` marks
an estimator whose `fit` can reach another local optimum after a rounding error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch.nn.functional import binary_cross_entropy

from scene_lib.features.local import LocalFeatures
from scene_lib.parts import Step, as_vectors, validate_counts, validate_positive
from scene_lib.runtime.devices import CPU, create_generator, use_exact_cudnn
from scene_lib.runtime.errors import InputError
from scene_lib.training import minimise_loss

Tensors = Sequence[torch.Tensor]
VALIDATION_FRACTION = 1 / 32


def compute_unexplained_variance(data: torch.Tensor, reconstruction: torch.Tensor) -> torch.Tensor:
    """Compute the squared reconstruction error as a fraction of the data's variance.

    Parameters
    ----------
    data : Tensor of shape (rows, dim)
        Input vectors.
    reconstruction : Tensor of shape (rows, dim)
        The reconstruction of `data`.

    Returns
    -------
    Tensor
        A scalar; zero for an exact reconstruction.
    """
    return (reconstruction - data).square().sum() / (data - data.mean(0)).square().sum().clamp_min(1e-12)


def compute_sparsity_penalty(activations: torch.Tensor, target: float) -> torch.Tensor:
    """Compute `Σ_j KL(target ‖ mean_j)` up to a constant, where `mean_j` is the mean activation of unit `j`.

    Parameters
    ----------
    activations : Tensor of shape (rows, units, …)
        Activations in [0, 1].
    target : float
        Target mean activation.

    Returns
    -------
    Tensor
        The scalar penalty.
    """
    means = activations.transpose(0, 1).flatten(1).mean(1).clamp(1e-6, 1 - 1e-6)
    return binary_cross_entropy(means, torch.full_like(means, target), reduction="sum")


@dataclass(eq=False, repr=False)
class Learner(Step):
    """Base class for estimators that learn to encode descriptors without labels.

    Training has one or more stages of Adam. A subclass implements `fit_parameters`, `code` and `rebuild`.

    Parameters
    ----------
    widths : Sequence[int], default=(256,)
        Number of units in each hidden layer.
    epochs : int, default=6
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.03
        Learning rate.
    samples : int, default=48000
        Number of descriptors sampled for training.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    chaotic = True
    batch_size: ClassVar[int] = 256
    # The minimum and maximum of `len(widths)`.
    layer_count_range: ClassVar[tuple[int, float]] = (1, 1)

    widths: Sequence[int] = (256,)
    epochs: int = 6
    rate: float = 0.03
    samples: int = 48_000
    seed: int = 0

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        """Train the model.

        Parameters
        ----------
        data : Tensor of shape (rows, dim)
            Input vectors.
        random_generator : torch.Generator
            Source of the random draws, on the CPU.

        Returns
        -------
        Tensors
            The value of `parameters_`, starting with the first layer's filters.
        """
        raise NotImplementedError

    def code(self, data: torch.Tensor) -> torch.Tensor:
        """Encode `data`.

        Parameters
        ----------
        data : Tensor of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, Σ widths)
            The activations of all hidden layers, concatenated.
        """
        raise NotImplementedError

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        """Reconstruct `data` from its code.

        Parameters
        ----------
        data : Tensor of shape (rows, dim)
            Input vectors.

        Returns
        -------
        Tensor of shape (rows, dim)
            The reconstruction.
        """
        raise NotImplementedError

    def validate_parameters(self) -> None:
        """Raise `InputError` for an invalid parameter, before any image is read."""
        validate_counts(self, "samples", *["epochs"] * (self.epochs != 0))
        validate_counts(self, "widths", allow_sequence=True)
        validate_positive(self, "rate")
        min_layers, max_layers = self.layer_count_range
        if not min_layers <= len(self.widths) <= max_layers:
            expected = min_layers if min_layers == max_layers else f"at least {min_layers}"
            raise InputError(f"{type(self).__name__}: len(widths) must be {expected}, not {len(self.widths)}.")

    def sample_examples(self, X: LocalFeatures) -> torch.Tensor:
        """Sample the training examples from `X`."""
        return X.sample(self.samples, self.seed)

    def fit(self, X: Any, y: Any = None) -> Self:
        self.validate_parameters()
        data = self.sample_examples(X) if isinstance(X, LocalFeatures) else as_vectors(X)
        if len(data) < 2:
            raise InputError(f"{type(self).__name__} needs at least two examples, but X gives {len(data)}.")
        self.curves_: dict[str, list[float]] = {}
        with use_exact_cudnn():
            self.parameters_ = list(self.fit_parameters(data, create_generator(self.seed)))
        return self

    def transform(self, X: Any) -> Any:
        if not isinstance(X, LocalFeatures):
            if (vectors := as_vectors(X)).shape[1] != len(self.parameters_[0]):
                raise InputError(
                    f"X must have vectors of length {len(self.parameters_[0])}, as in fit, not {vectors.shape[1]}."
                )
            return self.code(vectors)
        return X.map(lambda points: self.code(points.flatten(0, 1)).unflatten(0, points.shape[:2]))

    def filters(self) -> torch.Tensor:
        """Return the first layer's filters.

        Returns
        -------
        Tensor of shape (widths[0], dim)
            One filter in each row.
        """
        return self.parameters_[0].T

    def train_stage(
        self,
        name: str,
        data: torch.Tensor,
        initial_parameters: Tensors,
        compute_loss: Callable[[torch.Tensor, Tensors], torch.Tensor],
        reconstruct_batch: Callable[[torch.Tensor, Tensors], torch.Tensor],
        rate_factor: float = 1.0,
    ) -> Tensors:
        """Minimise a loss with Adam, and record the learning curve.

        Parameters
        ----------
        name : str
            The stage's key in `curves_`.
        data : Tensor of shape (rows, …)
            Examples. The first `VALIDATION_FRACTION` of them are held out.
        initial_parameters : Tensors
            The starting point.
        compute_loss : Callable[[Tensor, Tensors], Tensor]
            Maps a batch and the parameters to a scalar loss.
        reconstruct_batch : Callable[[Tensor, Tensors], Tensor]
            Maps a batch and the parameters to the batch's reconstruction.
        rate_factor : float, default=1.0
            Multiplies `rate`.

        Returns
        -------
        Tensors
            The trained parameters.
        """
        validation_count = math.ceil(VALIDATION_FRACTION * len(data))
        validation_data, data = data[:validation_count], data[validation_count:]
        curve, processed_count = self.curves_.setdefault(name, []), 0

        @torch.no_grad()
        def record_validation_error(parameters: Tensors) -> None:
            curve.append(
                compute_unexplained_variance(validation_data, reconstruct_batch(validation_data, parameters)).item()
            )

        def compute_batch_loss(rows: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
            nonlocal processed_count
            if not processed_count % len(data):
                record_validation_error(parameters)
            processed_count += len(rows)
            return compute_loss(data[rows], parameters)

        trained_parameters = minimise_loss(
            compute_batch_loss,
            initial_parameters,
            len(data),
            self.epochs,
            rate_factor * self.rate,
            create_generator(self.seed),
            self.batch_size,
        )
        record_validation_error(trained_parameters)
        return trained_parameters


def sample_gaussian(like: torch.Tensor, random_generator: torch.Generator, *shape: int) -> torch.Tensor:
    """Sample from the standard normal distribution, identically on every device.

    Parameters
    ----------
    like : Tensor
        Gives the result's dtype and device.
    random_generator : torch.Generator
        Source of the random draws, on the CPU.
    *shape : int
        The result's shape.

    Returns
    -------
    Tensor
        The samples.
    """
    return torch.randn(shape, generator=random_generator, device=CPU).to(like)


def initialise_layer(
    data: torch.Tensor, width: int, random_generator: torch.Generator, bias: float = 0.0
) -> list[torch.Tensor]:
    """Initialise a layer with random weights whose columns have a norm of about 1/3.

    Parameters
    ----------
    data : Tensor of shape (rows, dim)
        Input vectors.
    width : int
        Number of hidden units.
    random_generator : torch.Generator
        Source of the random draws, on the CPU.
    bias : float, default=0.0
        Initial hidden bias.

    Returns
    -------
    list[Tensor]
        The weights `(dim, width)`, the visible bias `(dim,)` and the hidden bias `(width,)`.
    """
    dim = data.shape[1]
    return [
        sample_gaussian(data, random_generator, dim, width) / (3 * dim**0.5),
        data.new_zeros(dim),
        data.new_full((width,), bias),
    ]
