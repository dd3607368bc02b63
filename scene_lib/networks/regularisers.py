"""Regularisation terms that can be added to the loss of any head.

A head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. A `Network` trains a head on the
outputs of its streams, such as `Maps`, which extracts a backbone's layers. The teacher is a frozen transformer whose
outputs are extra training targets.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from scene_lib.networks import penalties
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets
from scene_lib.networks.maps import Maps
from scene_lib.networks.network import Network
from scene_lib.networks.streams import Together
from scene_lib.parts import walk_estimators
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

TRIPLET_MARGIN, CLUSTERS_PER_CLASS = 0.5, 3
NORMS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "l1": lambda weight: weight.abs().sum(),
    "l2": lambda weight: weight.square().sum(),
    "l21": lambda weight: torch.linalg.vector_norm(weight, dim=0).sum(),
}
# Each regulariser's default weight.
DEFAULT_TERM_WEIGHTS = {
    "l1": 1e-3,
    "l2": 1e-2,
    "l21": 3e-3,
    "triplet": 0.3,
    "auxiliary": 1.0,
    "label-consistency": 0.3,
    "clustering": 0.3,
    "soft-labels": 0.25,
}


@dataclass(eq=False, repr=False)
class Regularised(Head):
    """Wraps a head, and adds weighted regularisation terms to its loss. The scores are unchanged.

    - "l1", "l2", "l21": that norm of the classifier's weights, squared for L2. L2,1 groups the weights by feature.
    - "triplet": the triplet loss on the classified feature.
    - "auxiliary": the hinge loss of a second classifier on the head's lowest trainable feature.
    - "label-consistency": each class is assigned some units of the feature, and should activate only those.
    - "clustering": the distance from the feature to the nearest of three learned centres of its class.
    - "soft-labels": the distillation loss of a second linear layer that predicts a teacher's probabilities.

    If nothing below the classifier is trained, the class probabilities are used as the feature.

    Parameters
    ----------
    head : Head
        The head to regularise.
    terms : Mapping[str, float]
        The weight of each term, by name.
    tuned : bool, default=False
        Whether the backbone is fine-tuned, which makes the head's inputs trainable features.
    """

    head: Head
    terms: Mapping[str, float]
    tuned: bool = False

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        head_shapes = shapes[:-1] if "soft-labels" in self.terms else shapes
        input_shapes, head_layers = (
            head_shapes[: len(head_shapes) - self.head.count_teacher_outputs()],
            self.head.layers(head_shapes, classes),
        )
        with torch.enable_grad():
            dummy_inputs = [torch.zeros(1, *shape, device=CPU, requires_grad=self.tuned) for shape in input_shapes]
            trainable_dims = [
                feature.shape[1]
                for feature in self.head.compute_features(head_layers.eval(), dummy_inputs)
                if feature.requires_grad
            ]
        lowest_dim, highest_dim = (trainable_dims[0], trainable_dims[-1]) if trainable_dims else (classes, classes)
        if "label-consistency" in self.terms and highest_dim < classes:
            raise InputError(
                f"Label consistency needs a unit for each of the {classes} classes, but the feature has {highest_dim}. "
                "Use a wider head."
            )
        factories: dict[str, Callable[[], nn.Module]] = {
            "auxiliary": lambda: Readout(lowest_dim, classes),
            "clustering": lambda: nn.Embedding(classes, CLUSTERS_PER_CLASS * highest_dim),
            "soft-labels": lambda: Readout(highest_dim, shapes[-1][0]),
        }
        extra_layers = nn.ModuleDict({name: factory() for name, factory in factories.items() if name in self.terms})
        for centres in extra_layers["clustering"].parameters() if "clustering" in extra_layers else ():
            # A small norm lets the centres change direction quickly at the common learning rate.
            nn.init.normal_(centres, std=0.01)
        net: Any = nn.ModuleDict({"head": head_layers, "extras": extra_layers})
        net.class_count, net.uses_probabilities = classes, not trainable_dims
        return net

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        total, features = self.head.loss(net.head, inputs, targets), []
        if self.terms.keys() - NORMS.keys():
            features = (
                [self.scores(net, inputs).float().softmax(1)]
                if net.uses_probabilities
                else self.compute_features(net, inputs)
            )
        for name, weight in self.terms.items():
            total = total + weight * self._compute_term(name, net, features, targets)
        return total

    def _compute_term(self, name: str, net: Any, features: Inputs, targets: Targets) -> torch.Tensor:
        labels = targets.labels
        if name in NORMS:
            return torch.stack(
                [NORMS[name](classifier.weight) for classifier in self.head.get_classifiers(net.head)]
            ).sum()
        if name == "triplet":
            return penalties.compute_triplet_loss(features[-1], labels, TRIPLET_MARGIN)
        if name == "soft-labels":
            return penalties.compute_soft_label_loss(net.extras[name](features[-1]), targets.teacher[-1])
        if name == "auxiliary":
            losses = penalties.compute_hinge_losses(net.extras[name](features[0]), labels)
        elif name == "clustering":
            losses = penalties.compute_cluster_distances(
                features[-1], net.extras[name](labels).unflatten(1, (CLUSTERS_PER_CLASS, -1))
            )
        else:
            losses = penalties.compute_label_consistency_losses(features[-1], labels, net.class_count)
        return (losses * targets.weights).mean()

    def rounds(self, net: Any, batches: Callable[[], Iterator[Inputs]]) -> Iterator[nn.Module]:
        return (nn.ModuleList([module, net.extras]) for module in self.head.rounds(net.head, batches))

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return self.head.scores(net.head, inputs)

    def cell_scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return self.head.cell_scores(net.head, inputs)

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        return self.head.compute_features(net.head, inputs)

    def compute_attention_maps(self, net: Any, inputs: Inputs) -> dict[str, torch.Tensor]:
        return self.head.compute_attention_maps(net.head, inputs)

    def get_classifiers(self, net: Any) -> list[nn.Linear]:
        return self.head.get_classifiers(net.head)

    def get_feature_dimension(self, net: Any) -> int:
        return self.head.get_feature_dimension(net.head)

    def unwrap_head(self, net: Any) -> tuple[Head, Any]:
        return self.head.unwrap_head(net.head)


def resolve_term_weights(regularisers: str | Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    """Validate regularisers and resolve their weights.

    Parameters
    ----------
    regularisers : str | Sequence[str] | Mapping[str, float]
        One name or several, which get their default weights, or a mapping from names to weights.

    Returns
    -------
    dict[str, float]
        The weight of each regulariser, by name.
    """
    names = [regularisers] if isinstance(regularisers, str) else list(regularisers)
    if unknown := [name for name in names if name not in DEFAULT_TERM_WEIGHTS]:
        raise InputError(f"Unknown regulariser {unknown[0]!r}. Choose from {', '.join(DEFAULT_TERM_WEIGHTS)}.")
    terms = {
        name: (regularisers if isinstance(regularisers, Mapping) else DEFAULT_TERM_WEIGHTS)[name] for name in names
    }
    for name, weight in terms.items():
        if not isinstance(weight, int | float) or not 0 <= weight < torch.inf:
            raise InputError(f"The weight of {name!r} must be a number of at least 0, not {weight!r}.")
    return terms


def add_regularisers(model: Any, terms: Mapping[str, float]) -> None:
    """Wrap the head of every `Network` in a model in `Regularised`, in place.

    Soft labels come from the pre-trained classifier of the network's first backbone.

    Parameters
    ----------
    model : estimator
        A model that contains at least one `Network`.
    terms : Mapping[str, float]
        The weight of each regulariser, by name.
    """
    networks = [part for part in walk_estimators(model) if isinstance(part, Network)]
    if not networks:
        raise InputError(f"regularisers={list(terms)} needs a method that trains a network, and this one does not.")
    for network in networks:
        network.head = Regularised(network.head, dict(terms), bool(network.tune))
        if "soft-labels" in terms:
            streams = [stream for stream in walk_estimators(network.streams) if isinstance(stream, Maps)] or [Maps()]
            # SigLIP, which some methods read first, has no classifier.
            teacher_stream = min(streams, key=lambda stream: stream.backbone.startswith("siglip"))
            logits = Maps(teacher_stream.backbone, teacher_stream.sizes[:1], ("logits",))
            network.teacher = Together([network.teacher, logits]) if network.teacher else logits
