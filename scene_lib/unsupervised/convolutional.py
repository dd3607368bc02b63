"""Convolutional feature learners: two layers, each followed by pooling, trained greedily on crops.

A training stage trains one layer. A block is one non-overlapping pooling window. CD-1 is contrastive divergence with
one Gibbs sweep. The input, `LocalFeatures`, contains one descriptor of length 1 for each pixel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

from scene_lib.features.image_ops import pool_adaptively
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import validate_positive
from scene_lib.runtime.devices import CPU, create_generator, use_exact_cudnn
from scene_lib.runtime.errors import InputError
from scene_lib.unsupervised.autoencoders import compute_squared_error
from scene_lib.unsupervised.learner import Learner, Tensors, compute_sparsity_penalty, sample_gaussian
from scene_lib.unsupervised.machines import compute_activation, sample_units

# Each layer's kernel size and pooling block size, and the smallest crop that gives the second layer 3 × 3 blocks.
KERNEL_SIZES, BLOCK_SIZES, CROP_SIZE = (8, 3), (4, 2), 39
CROPS_PER_IMAGE = 8


def compute_hidden_input(maps: torch.Tensor, layer: Tensors) -> torch.Tensor:
    """Convolve a layer's input with its filters.

    Parameters
    ----------
    maps : Tensor of shape (batch, channels, height, width)
        The layer's input.
    layer : Tensors
        The filters, the visible bias and the hidden bias.

    Returns
    -------
    Tensor
        The hidden pre-activations, `(batch, filters, hidden height, hidden width)`.
    """
    return functional.conv2d(maps, layer[0], layer[2])


def compute_visible_input(hidden: torch.Tensor, layer: Tensors) -> torch.Tensor:
    """Apply the transposed convolution to a layer's hidden states.

    Parameters
    ----------
    hidden : Tensor of shape (batch, filters, hidden height, hidden width)
        The hidden states.
    layer : Tensors
        The filters, the visible bias and the hidden bias.

    Returns
    -------
    Tensor of shape (batch, channels, height, width)
        The visible pre-activations.
    """
    return functional.conv_transpose2d(hidden, layer[0], layer[1])


def upsample_blocks(pooled: torch.Tensor, block_size: int) -> torch.Tensor:
    """Repeat each pooled value over its block.

    Parameters
    ----------
    pooled : Tensor of shape (batch, filters, rows, columns)
        One value for each block.
    block_size : int
        Height and width of a pooling block.

    Returns
    -------
    Tensor of shape (batch, filters, rows · block_size, columns · block_size)
        The upsampled maps.
    """
    return pooled.repeat_interleave(block_size, 2).repeat_interleave(block_size, 3)


def compute_pooling_odds(pre_activation: torch.Tensor, block_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the odds of probabilistic max pooling.

    At most one unit of a block is active: unit `i` with probability `e_i / (1 + Σ e)`, where
    `e = exp(pre_activation)`.

    Parameters
    ----------
    pre_activation : Tensor of shape (batch, filters, height, width)
        The hidden units' input.
    block_size : int
        Height and width of a pooling block.

    Returns
    -------
    tuple[Tensor, Tensor]
        Each unit's `e`, and each block's `Σ e`.
    """
    unit_odds = pre_activation.clamp_max(30).exp()
    return unit_odds, functional.avg_pool2d(unit_odds, block_size, divisor_override=1)


def sample_pooling_blocks(pre_activation: torch.Tensor, block_size: int) -> torch.Tensor:
    """Sample the hidden units under probabilistic max pooling, by the Gumbel-max trick.

    The odds are divided by exponential noise. A unit then has its block's maximum with that unit's probability.

    Parameters
    ----------
    pre_activation : Tensor of shape (batch, filters, height, width)
        The hidden units' input.
    block_size : int
        Height and width of a pooling block.

    Returns
    -------
    Tensor of shape (batch, filters, height, width)
        Binary states, with at most one active unit in each block.
    """
    unit_odds, _ = compute_pooling_odds(pre_activation, block_size)
    scores = unit_odds / -torch.rand_like(unit_odds).log()
    max_scores = functional.max_pool2d(scores, block_size)
    return (
        scores == upsample_blocks(max_scores.where(max_scores * -torch.rand_like(max_scores).log() > 1, -1), block_size)
    ).to(pre_activation)


@dataclass(eq=False, repr=False)
class Convolutional(Learner):
    """Base class for learners that map the pixels of square greyscale images to two layers' pooled feature maps.

    Both maps are on the second layer's grid. A subclass implements `compute_loss`, `compute_pooled_maps` and
    `reconstruct_maps` for one layer.

    Parameters
    ----------
    widths : Sequence[int], default=(32, 224)
        Number of filters in each of the two layers.
    epochs : int, default=3
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.01
        Learning rate.
    samples : int, default=1600
        Number of training crops.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    batch_size = 16
    layer_count_range = (2, 2)

    widths: Sequence[int] = (32, 224)
    epochs: int = 3
    rate: float = 0.01
    samples: int = 1600

    def compute_loss(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        raise NotImplementedError

    def compute_pooled_maps(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        raise NotImplementedError

    def reconstruct_maps(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        """Reconstruct the layer's input `maps` from its hidden units."""
        raise NotImplementedError

    def initialise_parameters(
        self, maps: torch.Tensor, layer_index: int, random_generator: torch.Generator
    ) -> list[torch.Tensor]:
        channels, width, kernel_size = maps.shape[1], self.widths[layer_index], KERNEL_SIZES[layer_index]
        filters = sample_gaussian(maps, random_generator, width, channels, kernel_size, kernel_size) / (
            3 * kernel_size * channels**0.5
        )
        return [filters, maps.new_zeros(channels), maps.new_zeros(width)]

    def sample_examples(self, X: LocalFeatures) -> torch.Tensor:
        """Sample random crops, `(samples, 1, 39, 39)`, ordered by image."""
        subset, random_generator = (
            X.sample_images(math.ceil(self.samples / CROPS_PER_IMAGE), self.seed),
            create_generator(self.seed),
        )
        crops = (
            torch.cat([_reshape_to_images(batch) for batch in subset]).unfold(2, CROP_SIZE, 1).unfold(3, CROP_SIZE, 1)
        )
        rows, columns = torch.randint(crops.shape[2], (2, self.samples), generator=random_generator, device=CPU)
        return crops[torch.arange(self.samples, device=CPU) * len(crops) // self.samples, :, rows, columns]

    def fit_parameters(self, data: torch.Tensor, random_generator: torch.Generator) -> Tensors:
        parameters: list[torch.Tensor] = []
        for layer_index in range(2):
            compute_loss, reconstruct_batch = (
                partial(self.compute_loss, layer_index=layer_index),
                partial(self.reconstruct_maps, layer_index=layer_index),
            )
            parameters += self.train_stage(
                f"layer {layer_index + 1}",
                data,
                self.initialise_parameters(data, layer_index, random_generator),
                compute_loss,
                reconstruct_batch,
            )
            data = torch.cat(
                [self.compute_pooled_maps(batch, parameters[-3:], layer_index) for batch in data.split(self.batch_size)]
            )
        return parameters

    def code(self, data: torch.Tensor) -> torch.Tensor:
        """Encode images.

        Parameters
        ----------
        data : Tensor of shape (images, 1, height, width)
            Greyscale images.

        Returns
        -------
        Tensor of shape (images, Σ widths, rows, columns)
            Both layers' pooled maps.
        """
        first = self.compute_pooled_maps(data, self.parameters_[:3], 0)
        second = self.compute_pooled_maps(first, self.parameters_[3:], 1)
        return torch.cat([pool_adaptively(first, second.shape[2:]), second], 1)

    def rebuild(self, data: torch.Tensor) -> torch.Tensor:
        """Reconstruct crops through the first layer.

        Parameters
        ----------
        data : Tensor of shape (crops, 1, height, width)
            Greyscale crops.

        Returns
        -------
        Tensor of shape (crops, 1, height, width)
            The reconstruction.
        """
        return self.reconstruct_maps(data, self.parameters_[:3], 0)

    def transform(self, X: LocalFeatures) -> LocalFeatures:
        @use_exact_cudnn()
        def encode_batch(batch: LocalBatch) -> LocalBatch:
            return LocalBatch.from_maps(self.code(_reshape_to_images(batch)).permute(0, 2, 3, 1))

        return X.transform_batches(encode_batch)

    def filters(self) -> torch.Tensor:
        return self.parameters_[0].flatten(1)


def _reshape_to_images(batch: LocalBatch) -> torch.Tensor:
    image_count, pixel_count, dim = batch.descriptors.shape
    image_size = math.isqrt(pixel_count)
    if dim != 1 or image_size**2 != pixel_count or image_size < CROP_SIZE:
        raise InputError(
            f"X must contain the pixels of square greyscale images at least {CROP_SIZE} wide, "
            f"not {pixel_count} descriptors of length {dim}."
        )
    return batch.descriptors.reshape(image_count, 1, image_size, image_size)


@dataclass(eq=False, repr=False)
class ConvolutionalDBN(Convolutional):
    """Convolutional RBMs with probabilistic max pooling (Lee et al., 2009), trained by CD-1.

    Parameters
    ----------
    widths : Sequence[int], default=(32, 224)
        Number of filters in each of the two layers.
    epochs : int, default=3
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.01
        Learning rate.
    samples : int, default=1600
        Number of training crops.
    seed : int, default=0
        Seed of the random draws.
    sparsity : float, default=1.0
        Weight of a penalty on filters whose mean block activation differs from `activity`.
    activity : float, default=0.1
        Target probability that a block is active.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    sparsity: float = 1.0
    activity: float = 0.1

    def validate_parameters(self) -> None:
        super().validate_parameters()
        validate_positive(self, "sparsity", "activity", allow_zero=True)
        if self.activity > 1:
            raise InputError(f"ConvolutionalDBN: activity must be between 0 and 1, not {self.activity!r}.")

    def initialise_parameters(
        self, maps: torch.Tensor, layer_index: int, random_generator: torch.Generator
    ) -> list[torch.Tensor]:
        filters, visible_bias, hidden_bias = super().initialise_parameters(maps, layer_index, random_generator)
        return [
            filters,
            maps.mean((0, 2, 3)).logit(1e-4) if layer_index else visible_bias,
            hidden_bias - 2 * math.log(3 * BLOCK_SIZES[layer_index]),
        ]

    def compute_free_energy(
        self, maps: torch.Tensor, layer: Tensors, layer_index: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each crop's free energy, and each block's odds of being active."""
        _, block_odds = compute_pooling_odds(compute_hidden_input(maps, layer), BLOCK_SIZES[layer_index])
        visible = maps * layer[1][:, None, None] - (not layer_index) * maps.square() / 2
        return -visible.sum((1, 2, 3)) - block_odds.log1p().sum((1, 2, 3)), block_odds

    def run_gibbs(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        hidden = sample_pooling_blocks(compute_hidden_input(maps, layer), BLOCK_SIZES[layer_index])
        return sample_units(_get_visible_type(layer_index), compute_visible_input(hidden, layer))

    def compute_loss(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        with torch.no_grad():
            negative_samples = self.run_gibbs(maps, layer, layer_index)
        (positive_energy, block_odds), (negative_energy, _) = (
            self.compute_free_energy(states, layer, layer_index) for states in (maps, negative_samples)
        )
        penalty = (
            self.sparsity
            * block_odds[0, 0].numel()
            * compute_sparsity_penalty(block_odds / (1 + block_odds), self.activity)
        )
        return (positive_energy - negative_energy).mean() + penalty

    def compute_pooled_maps(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        _, block_odds = compute_pooling_odds(compute_hidden_input(maps, layer), BLOCK_SIZES[layer_index])
        return block_odds / (1 + block_odds)

    def reconstruct_maps(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        unit_odds, block_odds = compute_pooling_odds(compute_hidden_input(maps, layer), BLOCK_SIZES[layer_index])
        return compute_activation(
            _get_visible_type(layer_index),
            compute_visible_input(unit_odds / upsample_blocks(1 + block_odds, BLOCK_SIZES[layer_index]), layer),
        )


def _get_visible_type(layer_index: int) -> str:
    return "binary" if layer_index else "gaussian"


@dataclass(eq=False, repr=False)
class ConvolutionalAutoencoder(Convolutional):
    """Stacked convolutional autoencoders with tied weights (Masci et al., 2011).

    Parameters
    ----------
    widths : Sequence[int], default=(32, 224)
        Number of filters in each of the two layers.
    epochs : int, default=3
        Number of epochs in each stage. With 0, the weights keep their random initial values.
    rate : float, default=0.01
        Learning rate.
    samples : int, default=1600
        Number of training crops.
    seed : int, default=0
        Seed of the random draws.
    pooling : bool, default=True
        Whether the decoder receives only each block's maximum activation, which is the only regulariser.

    Attributes
    ----------
    parameters_ : list[Tensor]
        The learned weights and biases, starting with the first layer's filters.
    curves_ : dict[str, list[float]]
        Each stage's fraction of unexplained variance on validation examples, before every epoch and after the last.
    """

    pooling: bool = True

    def compute_loss(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        return compute_squared_error(self.reconstruct_maps(maps, layer, layer_index), maps)

    def compute_pooled_maps(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        return functional.max_pool2d(compute_hidden_input(maps, layer), BLOCK_SIZES[layer_index]).relu()

    def reconstruct_maps(self, maps: torch.Tensor, layer: Tensors, layer_index: int) -> torch.Tensor:
        hidden, block_size = compute_hidden_input(maps, layer).relu(), BLOCK_SIZES[layer_index]
        if self.pooling:
            hidden = hidden * (
                hidden == upsample_blocks(functional.max_pool2d(hidden.detach(), block_size), block_size)
            )
        return compute_visible_input(hidden, layer)
