"""Heads that embed each modality's global feature, under losses within and between the modalities.

A modality is colour or depth. A head is the model between a backbone's outputs and the class scores. `layers` builds
its modules, which the other methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `rounds`
yields the modules to train in each stage. `LearnedFeature` trains a head and outputs the feature vectors that it
classifies.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, pool_globally
from scene_lib.networks.penalties import compute_triplet_loss
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.rgbd.losses import compute_alignment_loss, compute_contrastive_loss, sum_over_modality_pairs


def build_zero_linear(dim: int, width: int) -> nn.Linear:
    """Build a linear layer without bias, initialised to zero.

    Parameters
    ----------
    dim : int
        Number of inputs.
    width : int
        Number of outputs.

    Returns
    -------
    nn.Linear
        The layer.
    """
    layer = nn.Linear(dim, width, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


class TwoRounds(Head):
    """Base class for heads trained in two stages.

    `net.early` is True during the first stage only. In the subclasses that have it, `net.own` contains the first
    stage's classifier for each modality.
    """

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        for early in True, False:
            net.early = early
            yield self.get_trainable_modules(net)

    def get_trainable_modules(self, net: Any) -> nn.Module:
        """Return the modules that the current stage trains."""
        return net

    @staticmethod
    def build_modules(**modules: nn.Module) -> nn.ModuleDict:
        """Build the `nn.ModuleDict` of a two-stage head, with `early` set to False."""
        net: Any = nn.ModuleDict(modules)
        net.early = False
        return net


@dataclass(eq=False, repr=False)
class PairedMetric(Head):
    """Metric learning with one linear projection `I + S + V_m` for each modality `m`, for use in a `LearnedFeature`.

    Only the contrastive loss trains the projections. The head's classifier serves for early stopping.

    Parameters
    ----------
    within : float, default=1.0
        Weight of the contrastive loss on pairs of one modality.
    across : float, default=0.0
        Weight of the contrastive loss on pairs of two modalities.
    coupling : float, default=0.0
        Weight of the multi-task penalty `Σ ‖V_m‖²`. With 0, the shared matrix `S` is omitted.
    """

    within: float = 1.0
    across: float = 0.0
    coupling: float = 0.0

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_positive(self, "within", "across", "coupling", allow_zero=True)
        dim = shapes[0][-1]
        projections = nn.ModuleList(build_zero_linear(dim, dim) for _ in shapes)
        # "own" contains the matrices `V_m`, and "shared" is `S`.
        return nn.ModuleDict(
            {"own": projections, "shared": build_zero_linear(dim, dim), "readout": Readout(len(shapes) * dim, classes)}
        )

    def _project_inputs(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        pairs = zip(net.own, map(pool_globally, inputs), strict=True)
        return [
            normalize(features + projection(features) + (net.shared(features) if self.coupling else 0))
            for projection, features in pairs
        ]

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return [torch.cat(self._project_inputs(net, inputs), 1)]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        vectors = self.compute_features(net, inputs)[0].detach()
        # Unit vectors are scaled up, or the classifier would learn too slowly at the projections' learning rate.
        return net.readout(vectors * vectors.shape[1] ** 0.5)

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        projected, labels = self._project_inputs(net, inputs), targets.labels
        total = targets.compute_loss(self.scores(net, inputs))
        total = total + self.across * sum_over_modality_pairs(compute_contrastive_loss, projected, labels)
        for projection, features in zip(net.own, projected, strict=True):
            total = (
                total
                + self.within * compute_contrastive_loss(features, features, labels)
                + self.coupling * projection.weight.square().sum()
            )
        return total


@dataclass(eq=False, repr=False)
class DistinctAndCorrelated(TwoRounds):
    """DF²Net (Li et al., 2018): distinctive and correlative embeddings of each modality, classified together.

    The first stage trains one layer for each modality, with its own classifier and a triplet loss. The second trains
    a distinctive embedding, with the classification loss only, and a correlative one, which is also aligned with the
    other modality's.

    Parameters
    ----------
    width : int, default=512
        Dimension of the first and the distinctive embedding. The correlative one has a quarter of it.
    triplet : float, default=0.3
        Weight of the triplet loss.
    correlation : float, default=0.3
        Weight of the alignment loss between the correlative embeddings.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    """

    width: int = 512
    triplet: float = 0.3
    correlation: float = 0.3
    dropout: float = 0.6

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width")
        validate_positive(self, "triplet", "correlation", allow_zero=True)
        width, correlative_width = self.width, max(1, self.width // 4)
        return self.build_modules(
            first=nn.ModuleList(nn.Linear(shape[-1], width) for shape in shapes),
            own=nn.ModuleList(Readout(width, classes, self.dropout) for _ in shapes),
            distinctive=nn.ModuleList(build_zero_linear(width, width) for _ in shapes),
            correlative=nn.ModuleList(nn.Linear(width, correlative_width) for _ in shapes),
            readout=Readout(len(shapes) * (width + correlative_width), classes, self.dropout),
        )

    def compute_embeddings(self, net: Any, inputs: Inputs) -> tuple[list[torch.Tensor], ...]:
        """Return each modality's first, distinctive and correlative embedding."""
        first = [layer(pool_globally(maps)).relu() for layer, maps in zip(net.first, inputs, strict=True)]
        distinctive = [embedding + layer(embedding) for layer, embedding in zip(net.distinctive, first, strict=True)]
        return first, distinctive, [layer(embedding) for layer, embedding in zip(net.correlative, first, strict=True)]

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        first, distinctive, correlative = self.compute_embeddings(net, inputs)
        return [torch.cat(first, 1), torch.cat(distinctive + correlative, 1)]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        if not net.early:
            return net.readout(self.compute_features(net, inputs)[-1])
        pairs = zip(net.own, self.compute_embeddings(net, inputs)[0], strict=True)
        return torch.stack([classifier(embedding) for classifier, embedding in pairs]).sum(0)

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        first, distinctive, correlative = self.compute_embeddings(net, inputs)
        if net.early:
            pairs = zip(net.own, first, strict=True)
            losses = [
                targets.compute_loss(classifier(embedding))
                + self.triplet * compute_triplet_loss(embedding, targets.labels, 0.5)
                for classifier, embedding in pairs
            ]
            return torch.stack(losses).sum()
        scores = net.readout(torch.cat(distinctive + correlative, 1))
        return targets.compute_loss(scores) + self.correlation * sum_over_modality_pairs(
            compute_alignment_loss, correlative
        )

    def get_trainable_modules(self, net: Any) -> nn.Module:
        return nn.ModuleList([net.first, net.own] if net.early else [net.distinctive, net.correlative, net.readout])
