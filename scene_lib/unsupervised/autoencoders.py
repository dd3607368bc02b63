"""Single-layer autoencoders with tied weights, which minimise `‖x - (h Wᵀ + a)‖² / 2` for `h = f(x W + b)`.

With more units than inputs they could learn the identity, which each prevents with a different regulariser.

A descriptor is the vector of one image patch. These models have one training stage. `code` returns the hidden
activations, and `rebuild` the reconstruction of the input.
"""

from dataclasses import dataclass

import torch
from torch.nn.functional import threshold

from scene_lib.parts import validate_positive
from scene_lib.runtime.errors import InputError
from scene_lib.unsupervised.learner import Learner, Tensors, compute_sparsity_penalty, initialise_layer


def compute_squared_error(reconstruction: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """Compute half the squared reconstruction error, averaged over the examples.

    Parameters
    ----------
    reconstruction : Tensor of shape (rows, …)
        The reconstruction of `data`.
    data : Tensor of shape (rows, …)
        The examples.

    Returns
    -------
    Tensor
        The scalar loss.
    """
    return (reconstruction - data).square().sum() / (2 * len(data))


def compute_contractive_penalty(codes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Compute `‖∂h/∂x‖²_F = Σ_j (h_j (1 - h_j))² ‖W_j‖²` for logistic units.

    Parameters
    ----------
    codes : Tensor of shape (rows, units)
        Hidden activations.
    weights : Tensor of shape (dim, units)
        The encoder's weights.

    Returns
    -------
    Tensor of shape (rows,)
        The squared Frobenius norm of each example's Jacobian.
    """
    return (codes * (1 - codes)).square() @ weights.square().sum(0)


def compute_saturation_penalty(codes: torch.Tensor) -> torch.Tensor:
    """Compute the distance of each pre-activation from the nearer saturated region.

    Parameters
    ----------
    codes : Tensor of shape (rows, units)
        Pre-activations clamped to [0, 1].

    Returns
    -------
    Tensor of shape (rows, units)
        The distances.
    """
    return torch.minimum(codes, 1 - codes)


@dataclass(eq=False, repr=False)
class Autoencoder(Learner):
    """An autoencoder with logistic units and no regulariser.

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

    def encode_inputs(self, data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return torch.addmm(parameters[2], data, parameters[0]).sigmoid()

    def decode_codes(self, codes: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return torch.addmm(parameters[1], codes, parameters[0].T)

    def corrupt_inputs(self, data: torch.Tensor) -> torch.Tensor:
        return data

    def compute_penalty(self, codes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor | float:
        return 0.0

    def initialise_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        return initialise_layer(data, self.widths[0], random_generator, -2.0)

    def compute_loss(self, data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        codes = self.encode_inputs(self.corrupt_inputs(data), parameters)
        return compute_squared_error(self.decode_codes(codes, parameters), data) + self.compute_penalty(
            codes, parameters[0]
        )

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        return self.train_stage(
            "layer 1",
            data,
            self.initialise_parameters(data, random_generator),
            self.compute_loss,
            self._reconstruct_data,
        )

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return self.encode_inputs(data, self.parameters_)

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        return self._reconstruct_data(data, self.parameters_)

    def _reconstruct_data(self, data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return self.decode_codes(self.encode_inputs(data, parameters), parameters)


@dataclass(eq=False, repr=False)
class RegularisedAutoencoder(Autoencoder):
    """Base class for autoencoders with a regulariser.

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
    strength : float, default=1.0
        Weight of the penalty; 0 disables it.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    strength: float = 1.0

    def validate_parameters(self) -> None:
        super().validate_parameters()
        validate_positive(self, "strength", allow_zero=True)


@dataclass(eq=False, repr=False)
class SparseAutoencoder(RegularisedAutoencoder):
    """An autoencoder that penalises the KL divergence between each unit's mean activation and a target.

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
    strength : float, default=1.0
        Weight of the penalty; 0 disables it.
    activity : float, default=0.05
        Target mean activation, in (0, 1).

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    activity: float = 0.05

    def validate_parameters(self) -> None:
        super().validate_parameters()
        if not 0 < self.activity < 1:
            raise InputError(f"SparseAutoencoder: activity must be strictly between 0 and 1, not {self.activity!r}.")

    def compute_penalty(self, codes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return self.strength * compute_sparsity_penalty(codes, self.activity)


@dataclass(eq=False, repr=False)
class DenoisingAutoencoder(RegularisedAutoencoder):
    """An autoencoder that reconstructs the clean input from a corrupted one (Vincent et al., 2008).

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
    strength : float, default=0.5
        The fraction of inputs that masking noise sets to zero, or the standard deviation of Gaussian noise.
    noise : str, default="masking"
        "masking" or "gaussian".

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    strength: float = 0.5
    noise: str = "masking"

    def validate_parameters(self) -> None:
        super().validate_parameters()
        if self.noise not in ("masking", "gaussian"):
            raise InputError(f"DenoisingAutoencoder: noise must be 'masking' or 'gaussian', not {self.noise!r}.")
        if self.noise == "masking" and self.strength >= 1:
            raise InputError(
                f"With noise='masking', strength (a recipe's level) must be below 1, not {self.strength!r}."
            )

    def corrupt_inputs(self, data: torch.Tensor) -> torch.Tensor:
        if self.noise == "gaussian":
            return data + self.strength * torch.randn_like(data)
        return data * (torch.rand_like(data) >= self.strength)


class ContractiveAutoencoder(RegularisedAutoencoder):
    """An autoencoder that penalises the squared Frobenius norm of the encoder's Jacobian (Rifai et al., 2011).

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
    strength : float, default=1.0
        Weight of the penalty; 0 disables it.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    def compute_penalty(self, codes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return self.strength * compute_contractive_penalty(codes, weights).mean()


class SaturatingAutoencoder(RegularisedAutoencoder):
    """An autoencoder whose units are clamped to [0, 1] and penalised when unsaturated (Goroshin and LeCun, 2013).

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
    strength : float, default=1.0
        Weight of the penalty; 0 disables it.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    def initialise_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        return initialise_layer(data, self.widths[0], random_generator)

    def encode_inputs(self, data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return torch.addmm(parameters[2], data, parameters[0]).clamp(0, 1)

    def compute_penalty(self, codes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return self.strength * compute_saturation_penalty(codes).sum(1).mean()


@dataclass(eq=False, repr=False)
class ZeroBiasAutoencoder(RegularisedAutoencoder):
    """An autoencoder with thresholded linear units and no biases (Konda et al., 2015).

    The threshold applies in training only; `code` uses a ReLU.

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
    strength : float, default=1.0
        The threshold below which a unit's output is zero.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    def initialise_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        return initialise_layer(data, self.widths[0], random_generator)[:1]

    def encode_inputs(self, data: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return threshold(data @ parameters[0], self.strength, 0.0)

    def decode_codes(self, codes: torch.Tensor, parameters: Tensors) -> torch.Tensor:
        return codes @ parameters[0].T

    def code(self, data: torch.Tensor) -> torch.Tensor:
        return (data @ self.parameters_[0]).relu_()
