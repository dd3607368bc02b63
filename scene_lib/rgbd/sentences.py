"""Heads that encode an image's objects as text. The inputs are `LocatedObjects`, followed by any feature maps.

`LocatedObjects` supplies two tensors: the detected objects' boxes with their distances, and their one-hot classes. A
head is the model between a backbone's outputs and the class scores. `layers` builds its modules, which the other
methods receive as `net`. A `Readout` is a linear layer with dropout on its input. `net.early` is true in the first of
the two training stages.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from scene_lib.networks.attention import AttentivePooling
from scene_lib.networks.head import Head, Inputs, Readout, Shapes, Targets, get_channel_count, pool_globally
from scene_lib.networks.penalties import compute_soft_label_loss
from scene_lib.networks.sequences import MaskedBiLSTM
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.regions.pooling import roi_pool
from scene_lib.rgbd.embeddings import TwoRounds
from scene_lib.rgbd.objects import (
    CAPTION_VOCABULARY,
    RELATIONS,
    compute_caption_words,
    compute_relations,
    unpack_objects,
)


def concatenate_features(text: torch.Tensor, inputs: Inputs) -> torch.Tensor:
    """Concatenate the text embedding with each feature map's global average and its mean over the objects' boxes.

    Parameters
    ----------
    text : Tensor of shape (batch, dim)
        The text embedding.
    inputs : Inputs
        One batch of standardised inputs.

    Returns
    -------
    Tensor of shape (batch, dim + 2 · Σ channels)
        The concatenation.
    """
    regions, _ = unpack_objects(inputs[0])
    region_weights = normalize(regions.mask.float(), 1, dim=1)[..., None]
    local_features = [(region_weights * roi_pool(maps, regions.boxes)).sum(1) for maps in inputs[2:]]
    return torch.cat([text, *map(pool_globally, inputs[2:]), *local_features], 1)


def _build_text_layers(head: Any, shapes: Shapes, classes: int, word_count: int) -> dict[str, nn.Module]:
    """Build the embeddings, the LSTM, the text-only classifier and the joint classifier that both heads use."""
    validate_counts(head, "hidden")
    text_dim = 2 * head.hidden
    return {
        "objects": nn.Embedding(shapes[1][-1], head.hidden),
        "words": nn.Embedding(word_count, head.hidden),
        "lstm": MaskedBiLSTM(head.hidden, head.hidden),
        "text": Readout(text_dim, classes, head.dropout),
        "readout": Readout(
            text_dim + 2 * sum(get_channel_count(head, shape) for shape in shapes[2:]), classes, head.dropout
        ),
    }


def _encode_phrases(net: Any, phrases: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Encode `(batch, phrases, words, dim)` as one sequence, and return each phrase's mean LSTM state."""
    phrase_length = phrases.shape[2]
    return (
        net.lstm(phrases.flatten(1, 2), mask.repeat_interleave(phrase_length, 1))
        .unflatten(1, (-1, phrase_length))
        .mean(2)
    )


@dataclass(eq=False, repr=False)
class TripletSentence(Head):
    """SOOR (Song et al., 2020): a BiLSTM over the "object relation object" triplets of all pairs of objects.

    Parameters
    ----------
    hidden : int, default=64
        Dimension of the word embeddings and of each LSTM direction.
    objects : int, default=6
        Number of highest-scoring objects to use.
    dropout : float, default=0.3
        Probability of dropping each of a classifier's input channels in training.
    """

    hidden: int = 64
    objects: int = 6
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "objects")
        return nn.ModuleDict(_build_text_layers(self, shapes, classes, len(RELATIONS)))

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        regions, distances = unpack_objects(inputs[0][:, : self.objects])
        count = regions.mask.shape[1]
        # In this order, the triplets with padding in them come last.
        second, first = torch.tril_indices(count, count, device=distances.device)
        object_embeddings, relation_embeddings = (
            net.objects(regions.labels),
            net.words(compute_relations(regions, distances)[:, first, second]),
        )
        mask = regions.mask[:, second]
        states = _encode_phrases(
            net, torch.stack([object_embeddings[:, first], relation_embeddings, object_embeddings[:, second]], 2), mask
        )
        text = (normalize(mask.float(), 1, dim=1)[..., None] * states).sum(1)
        return [text, concatenate_features(text, inputs)]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return net.readout(self.compute_features(net, inputs)[-1])

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        text, joint_features = self.compute_features(net, inputs)
        return targets.compute_loss(net.readout(joint_features)) + targets.compute_loss(net.text(text))


@dataclass(eq=False, repr=False)
class GuidedCaptions(TwoRounds):
    """RSBR (Guo and Liang, 2021): a Semantic Network that guides an Appearance Network.

    The first stage trains the Semantic Network, which attends to the objects' labels. The second trains the
    Appearance Network, which encodes each object's caption with a BiLSTM and pools the captions by attention. If
    there are feature maps, a classifier on the captions alone receives the guidance, and a joint classifier
    predicts.

    Parameters
    ----------
    hidden : int, default=64
        Dimension of the word embeddings and of each LSTM direction.
    constraint : float, default=1.0
        Weight of the KL divergence between the two networks' attention.
    adjustment : float, default=1.0
        Weight of the divergence between the two networks' class probabilities.
    dropout : float, default=0.3
        Probability of dropping each of a classifier's input channels in training.
    """

    hidden: int = 64
    constraint: float = 1.0
    adjustment: float = 1.0
    dropout: float = 0.3

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_positive(self, "constraint", "adjustment", allow_zero=True)
        appearance = _build_text_layers(
            self, shapes, classes, sum(len(choices) for choices, _ in CAPTION_VOCABULARY.values())
        )
        width = 2 * self.hidden
        semantic = {"objects": nn.Embedding(shapes[1][-1], width), "attend": AttentivePooling(width)}
        semantic["readout"] = Readout(width, classes)
        return self.build_modules(semantic=nn.ModuleDict(semantic), attend=AttentivePooling(width), **appearance)

    def get_trainable_modules(self, net: Any) -> nn.Module:
        return net.semantic if net.early else nn.ModuleList(part for name, part in net.items() if name != "semantic")

    def run_semantic_network(self, net: Any, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the Semantic Network's attention weight for each object, and its logits."""
        regions, _ = unpack_objects(inputs[0])
        object_embeddings = net.semantic.objects(regions.labels)
        weights = net.semantic.attend.compute_weights(object_embeddings, regions.mask)
        return weights, net.semantic.readout((weights[..., None] * object_embeddings).sum(1))

    def run_appearance_network(self, net: Any, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the Appearance Network's attention weight for each caption, and the pooled text embedding."""
        regions, distances = unpack_objects(inputs[0])
        words, lengths = (
            compute_caption_words(regions, distances),
            [len(choices) for choices, _ in CAPTION_VOCABULARY.values()],
        )
        words = net.words(words + words.new_tensor([0, *lengths[:-1]]).cumsum(0))
        phrases = torch.cat([words[:, :, :1], net.objects(regions.labels)[:, :, None], words[:, :, 1:]], 2)
        states = _encode_phrases(net, phrases, regions.mask)
        weights = net.attend.compute_weights(states, regions.mask)
        return weights, (weights[..., None] * states).sum(1)

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        text = self.run_appearance_network(net, inputs)[1]
        return [text, concatenate_features(text, inputs)]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        return (
            self.run_semantic_network(net, inputs)[1]
            if net.early
            else net.readout(self.compute_features(net, inputs)[-1])
        )

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        semantic_weights, semantic_scores = self.run_semantic_network(net, inputs)
        if net.early:
            return targets.compute_loss(semantic_scores)
        weights, text = self.run_appearance_network(net, inputs)
        semantic_weights, scores = semantic_weights.detach(), net.readout(concatenate_features(text, inputs))
        total = targets.compute_loss(scores)
        if inputs[2:]:
            scores = net.text(text)
            total = total + targets.compute_loss(scores)
        attention_divergence = (
            (semantic_weights * (semantic_weights.clamp_min(1e-12).log() - weights.clamp_min(1e-12).log()))
            .sum(1)
            .mean()
        )
        return (
            total
            + self.constraint * attention_divergence
            + self.adjustment * compute_soft_label_loss(scores, semantic_scores.detach().float())
        )
