"""The `Head` protocol, the operations that heads have in common, and the linear `Softmax` head.

A `Network` trains a head. The teacher is a frozen transformer whose outputs are extra training targets. A cell is a
feature-map position.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout

from scene_lib.parts import Part
from scene_lib.runtime.errors import InputError

Inputs = Sequence[torch.Tensor]
Shapes = Sequence[Sequence[int]]
LABEL_SMOOTHING = 0.1


@dataclass(frozen=True)
class Targets:
    """The training targets of one batch.

    Parameters
    ----------
    labels : Tensor of shape (batch,)
        Class indices.
    weights : Tensor of shape (batch,)
        Class-balancing weights; zero for unlabelled images.
    teacher : Inputs, default=()
        The teacher's outputs for the batch, if there is a teacher.
    """

    labels: torch.Tensor
    weights: torch.Tensor
    teacher: Inputs = ()

    def compute_loss(self, scores: torch.Tensor, sample_weights: torch.Tensor | float = 1.0) -> torch.Tensor:
        """Compute the weighted, label-smoothed cross-entropy.

        Parameters
        ----------
        scores : Tensor of shape (batch, classes)
            Logits.
        sample_weights : Tensor | float, default=1.0
            Further weights, `(batch,)` or one for all, that multiply `weights`.

        Returns
        -------
        Tensor
            The scalar mean over the batch.
        """
        losses = cross_entropy(scores.float(), self.labels, reduction="none", label_smoothing=LABEL_SMOOTHING)
        return (losses * self.weights * sample_weights).mean()


class Head(Part):
    """Base class for the architecture and loss between a backbone's outputs and the class scores.

    A head stores hyperparameters only. `layers` builds its modules, which the other methods receive as `net`. Inputs
    are feature maps `(batch, height, width, channels)` or vectors `(batch, channels)`, centred and of unit scale.

    Attributes
    ----------
    semi_supervised : bool
        Whether the loss uses unlabelled images, which have a weight of zero in `Targets`.
    """

    semi_supervised: ClassVar[bool] = False

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        """Build newly initialised modules.

        Parameters
        ----------
        shapes : Shapes
            The shape of each input, without the batch axis, followed by those of the teacher's outputs.
        classes : int
            Number of classes.

        Returns
        -------
        nn.ModuleDict
            The modules. The default methods expect the final linear classifier under "readout".
        """
        raise NotImplementedError

    def count_teacher_outputs(self) -> int:
        """Return the number of teacher outputs that the loss uses."""
        return 0

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute the logits: by default, the spatial mean of `cell_scores`.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        inputs : Inputs
            One batch of standardised inputs.

        Returns
        -------
        Tensor of shape (batch, classes)
            Logits.
        """
        return self.cell_scores(net, inputs).mean((1, 2))

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        """Compute class activation maps. The default raises `InputError`.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        inputs : Inputs
            One batch of standardised inputs.

        Returns
        -------
        Tensor of shape (batch, height, width, classes)
            Logits at every feature-map position.
        """
        raise InputError(
            f"{type(self).__name__} does not score feature-map positions, so it has no class activation map: "
            "use grad_cam."
        )

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        """Compute the head's intermediate features: by default, only the input of `net.readout`.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        inputs : Inputs
            One batch of standardised inputs.

        Returns
        -------
        list[Tensor]
            Vectors `(batch, dim)`, from the lowest layer to the highest.
        """
        captured: list[torch.Tensor] = []
        with net.readout.register_forward_pre_hook(lambda _, arguments: captured.append(pool_globally(arguments[0]))):
            self.scores(net, inputs)
        return captured

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        """Compute the head's attention maps: by default, none.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        inputs : Inputs
            One batch of standardised inputs.

        Returns
        -------
        dict[str, Tensor]
            Maps `(batch, height, width)` by display name.
        """
        return {}

    def get_classifiers(self, net: Any) -> list[nn.Linear]:
        """Return the linear layers that output class scores."""
        return [net.readout]

    def unwrap_head(self, net: Any) -> tuple["Head", Any]:
        """Return the head and its modules without any `Regularised` wrapper."""
        return self, net

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        """Compute the training loss: by default, the cross-entropy of `scores`. Override it to add auxiliary terms.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        inputs : Inputs
            One batch of standardised inputs.
        targets : Targets
            The labels, weights and teacher outputs of the batch.

        Returns
        -------
        Tensor
            The scalar loss.
        """
        return targets.compute_loss(self.scores(net, inputs))

    def get_feature_dimension(self, net: Any) -> int:
        """Return the length of the feature vector that is classified."""
        return net.readout.in_features

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        """Initialise each training stage in turn. By default, one stage trains all modules.

        Parameters
        ----------
        net : nn.ModuleDict
            The modules that `layers` built.
        batches : callable
            Returns a new iterator over the batches of training inputs, for data-dependent initialisation.

        Yields
        ------
        nn.Module
            The modules to train in this stage. They are trained before the iterator is advanced.
        """
        yield net


class Readout(nn.Linear):
    """A zero-initialised linear classifier over the last axis, with channel-wise dropout on its input.

    Parameters
    ----------
    input_dim : int
        Number of input channels.
    class_count : int
        Number of classes.
    dropout_rate : float, default=0.0
        Probability of dropping a channel, at all positions of an image at once.
    """

    def __init__(self, input_dim: int, class_count: int, dropout_rate: float = 0.0) -> None:
        super().__init__(input_dim, class_count)
        self.dropout_rate = dropout_rate
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if self.training and self.dropout_rate:
            shape = len(features), *[1] * (features.ndim - 2), features.shape[-1]
            features = features * dropout(features.new_ones(shape), self.dropout_rate)
        return super().forward(features)


def get_channel_count(head: Head, shape: Sequence[int]) -> int:
    """Return the channel count of a feature map, and raise `InputError` if the input is not a map.

    Parameters
    ----------
    head : Head
        The head to name in the error message.
    shape : Sequence[int]
        The input's shape without the batch axis: `(height, width, channels)`.

    Returns
    -------
    int
        Number of channels.
    """
    if len(shape) != 3:
        raise InputError(
            f"{type(head).__name__} needs a feature map (height, width, channels), but its input has shape "
            f"{tuple(shape)}. Choose a layer with spatial axes, such as 'map'."
        )
    return shape[2]


def pool_globally(features: torch.Tensor) -> torch.Tensor:
    """Apply global average pooling to feature maps. Vectors are returned unchanged.

    Parameters
    ----------
    features : Tensor
        Maps `(batch, height, width, channels)` or vectors `(batch, channels)`.

    Returns
    -------
    Tensor of shape (batch, channels)
        The spatial means.
    """
    return features.mean((1, 2)) if features.ndim == 4 else features


def resample_grid(maps: torch.Tensor, grid_size: int) -> torch.Tensor:
    """Resample square feature maps by area: an output is the mean of the inputs, weighted by their overlap with it.

    Parameters
    ----------
    maps : Tensor of shape (batch, size, size, channels)
        Feature maps.
    grid_size : int
        Height and width of the output.

    Returns
    -------
    Tensor of shape (batch, grid_size, grid_size, channels)
        The resampled maps.
    """
    input_edges, output_edges = (
        torch.linspace(0, 1, count + 1, device=maps.device) for count in (maps.shape[1], grid_size)
    )
    overlap = (
        grid_size
        * (output_edges[1:, None].minimum(input_edges[1:]) - output_edges[:-1, None].maximum(input_edges[:-1])).relu()
    )
    return (torch.kron(overlap, overlap).to(maps.dtype) @ maps.flatten(1, 2)).unflatten(1, (grid_size, grid_size))


@dataclass(eq=False, repr=False)
class Softmax(Head):
    """A linear classifier on the concatenation of the globally average-pooled inputs.

    Parameters
    ----------
    dropout : float, default=0.2
        Probability of dropping each of the classifier's input channels in training.
    """

    dropout: float = 0.2

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        return nn.ModuleDict({"readout": Readout(sum(shape[-1] for shape in shapes), classes, self.dropout)})

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(torch.cat([pool_globally(tensor) for tensor in inputs], 1))

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(inputs[0]) if [tensor.ndim for tensor in inputs] == [4] else super().cell_scores(net, inputs)
