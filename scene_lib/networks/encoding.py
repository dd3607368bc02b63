"""Trainable encoding layers. Each is initialised as its unsupervised encoder, then trained with the classifier.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `rounds` initialises the modules from
the training data, and yields those to train.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from scene_lib.encoders.factor_analysers import Analysers, FactorMixture, compute_factor_vectors
from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.mixture import compute_posteriors
from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.encoders.vlad import compute_vlad
from scene_lib.features.patches import average_windows
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, get_channel_count
from scene_lib.parts import validate_counts
from scene_lib.runtime.devices import CPU, create_generator
from scene_lib.runtime.errors import InputError

INITIALISATION_SAMPLE_COUNT = 32_000
# The entries of an L2-normalised encoding are small, and the learning rate assumes inputs of unit scale.
ENCODING_SCALE = 16


class NetVLADLayer(nn.Module):
    """VLAD with the soft assignment `softmax(α (w·x + b))` (Arandjelović et al., 2016).

    It is initialised with `w = 2c` and `b = -‖c‖²`, which gives `softmax(-α ‖x - c‖²)`; `w`, `b` and `c` are then
    trained independently. It maps descriptors `(batch, points, dim)` to `(batch, cluster_count * dim)`.

    Parameters
    ----------
    cluster_count : int
        Number of centres `c`.
    dim : int
        Descriptor length.

    Attributes
    ----------
    sharpness : Tensor
        The scalar inverse temperature `α`.
    """

    sharpness: torch.Tensor

    def __init__(self, cluster_count: int, dim: int) -> None:
        super().__init__()
        self.assignment, self.centres = (
            nn.Linear(dim, cluster_count),
            nn.Parameter(torch.zeros(cluster_count, dim, device=CPU)),
        )
        self.register_buffer("sharpness", torch.ones((), device=CPU))
        self.output_dim = cluster_count * dim

    @staticmethod
    def project_to_sphere(points: torch.Tensor) -> torch.Tensor:
        """Scale each descriptor to the norm `√dim`."""
        return normalize(points, dim=-1) * points.shape[-1] ** 0.5

    def initialise_parameters(self, points: torch.Tensor, seed: int) -> None:
        """Initialise by k-means on `(points, dim)`, with `α` such that the two largest weights are about 100 to 1."""
        points = self.project_to_sphere(points)
        centres = KMeans(len(self.centres), seed=seed).fit(points).centres_
        self.centres.copy_(centres)
        self.assignment.weight.copy_(2 * centres)
        self.assignment.bias.copy_(-centres.square().sum(1))
        top_logits = self.assignment(points).topk(min(2, len(centres))).values
        self.sharpness.copy_(math.log(100) / (top_logits[:, 0] - top_logits[:, -1]).mean().clamp_min(1e-3))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        points = self.project_to_sphere(points)
        return compute_vlad(points, compute_posteriors(self.sharpness * self.assignment(points))[0], self.centres)


class FactorLayer(nn.Module):
    """`compute_factor_vectors` with all parameters of the mixture trainable (Li et al., 2017).

    It maps descriptors `(batch, points, dim)` to `(batch, components * dim * (factors + 1))`.

    Parameters
    ----------
    components : int
        Number of factor analysers.
    dim : int
        Descriptor length.
    factors : int
        Number of latent factors of each analyser.
    """

    def __init__(self, components: int, dim: int, factors: int) -> None:
        super().__init__()
        shapes = (components,), (components, dim), (components, dim, factors), (dim,)
        self.logits, self.means, self.loadings, self.log_noise = (
            nn.Parameter(torch.zeros(shape, device=CPU)) for shape in shapes
        )
        self.output_dim = components * dim * (factors + 1)

    def initialise_parameters(self, points: torch.Tensor, seed: int) -> None:
        """Initialise the mixture by expectation-maximisation on `(points, dim)`."""
        model = FactorMixture(len(self.means), self.loadings.shape[2], seed=seed).fit(points)
        self.logits.copy_(model.weights_.clamp_min(1e-30).log())
        self.means.copy_(model.means_)
        self.loadings.copy_(model.loadings_)
        self.log_noise.copy_(model.noise_.log())

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        model = Analysers(self.logits.softmax(0), self.means, self.loadings, self.log_noise.exp())
        return compute_factor_vectors(points, torch.full_like(points[..., 0], 1 / points.shape[1]), model)


@dataclass(eq=False, repr=False)
class EncodingHead(Head):
    """Base class that reduces local descriptors by a fixed PCA, encodes those of all inputs, and classifies.

    Parameters
    ----------
    components : int, default=64
        Number of clusters or mixture components.
    dimensions : int, default=128
        Maximum descriptor length after PCA.
    patches : Sequence[float], default=()
        For each input map, a window size as a fraction of the map's size; the descriptors are the window means. By
        default, each feature-map position is a descriptor.
    seed : int, default=0
        Seed of the descriptor sample and of the encoder's initialisation.
    """

    components: int = 64
    dimensions: int = 128
    patches: Sequence[float] = ()
    seed: int = 0

    def build_encoder(self, dim: int) -> Any:
        """Build the encoding layer for descriptors of length `dim`."""
        raise NotImplementedError

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "components", "dimensions")
        dim = get_channel_count(self, shapes[0])
        projection, encoder = nn.Module(), self.build_encoder(min(self.dimensions, dim))
        projection.register_buffer("axes", torch.zeros(dim, min(self.dimensions, dim), device=CPU))
        projection.register_buffer("mean", torch.zeros(dim, device=CPU))
        return nn.ModuleDict(
            {"reduce": projection, "encoder": encoder, "readout": Readout(encoder.output_dim, classes)}
        )

    def extract_descriptors(self, inputs: Inputs) -> torch.Tensor:
        """Return the descriptors of all input maps, `(batch, points, channels)`."""
        if not self.patches:
            return torch.cat([maps.flatten(1, 2) for maps in inputs], 1)
        window_sizes = [
            max(1, round(fraction * maps.shape[1])) for fraction, maps in zip(self.patches, inputs, strict=True)
        ]
        pairs = zip(inputs, window_sizes, strict=True)
        return torch.cat(
            [average_windows(maps, window_size, maps.shape[1] - window_size + 1) for maps, window_size in pairs], 1
        )

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(
            ENCODING_SCALE * net.encoder((self.extract_descriptors(inputs) - net.reduce.mean) @ net.reduce.axes)
        )

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        if max(self.patches, default=0) > 1:
            raise InputError(
                f"{type(self).__name__}: patches must be fractions of at most 1, not {max(self.patches):.3g}. "
                "In a recipe, patch_size must not exceed the smallest of sizes."
            )
        with torch.no_grad():
            # The batches are ordered by class, so the same number of descriptors is sampled from each.
            samples_per_batch = max(1, INITIALISATION_SAMPLE_COUNT // sum(1 for _ in batches()))
            generator, samples = create_generator(self.seed), []
            for points in (self.extract_descriptors(inputs).flatten(0, 1) for inputs in batches()):
                samples.append(points[torch.randperm(len(points), generator=generator, device=CPU)[:samples_per_batch]])
            points = torch.cat(samples)
            points = points - net.reduce.mean.copy_(points.mean(0))
            axes, _ = compute_principal_axes(points, self.dimensions)
            net.reduce.axes[:, : axes.shape[1]] = axes
            net.encoder.initialise_parameters(points @ net.reduce.axes, self.seed)
        yield net


@dataclass(eq=False, repr=False)
class NetVLAD(EncodingHead):
    """An `EncodingHead` with a `NetVLADLayer`.

    Parameters
    ----------
    components : int, default=64
        Number of cluster centres.
    dimensions : int, default=128
        Maximum descriptor length after PCA.
    patches : Sequence[float], default=()
        For each input map, a window size as a fraction of the map's size; the descriptors are the window means. By
        default, each feature-map position is a descriptor.
    seed : int, default=0
        Seed of the descriptor sample and of the encoder's initialisation.
    """

    def build_encoder(self, dim: int) -> NetVLADLayer:
        return NetVLADLayer(self.components, dim)


@dataclass(eq=False, repr=False)
class FactorNetwork(EncodingHead):
    """An `EncodingHead` with a `FactorLayer`.

    Parameters
    ----------
    components : int, default=64
        Number of factor analysers.
    dimensions : int, default=128
        Maximum descriptor length after PCA.
    patches : Sequence[float], default=()
        For each input map, a window size as a fraction of the map's size; the descriptors are the window means. By
        default, each feature-map position is a descriptor.
    seed : int, default=0
        Seed of the descriptor sample and of the encoder's initialisation.
    factors : int, default=8
        Number of latent factors of each analyser.
    """

    factors: int = 8

    def build_encoder(self, dim: int) -> FactorLayer:
        validate_counts(self, "factors")
        return FactorLayer(self.components, dim, self.factors)
