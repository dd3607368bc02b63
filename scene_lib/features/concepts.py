"""Patch descriptors on the probability simplex: the posterior of each of a network's classes.

A concept is one of those classes. SigLIP is an image-text model, which scores an image against text prompts.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import linear, normalize

from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.features.backbone import GlobalFeature, NetworkStep
from scene_lib.features.extraction import Features
from scene_lib.features.local import LocalBatch
from scene_lib.features.patches import PatchFeatures, extract_windows
from scene_lib.features.text import embed_prompts, read_logit_scale
from scene_lib.features.weights.siglip import SiglipWeights
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError


def extract_linear_classifier(
    step: NetworkStep, scenes: Scenes, size: int | None, advice: str = ""
) -> tuple[torch.Tensor, torch.Tensor]:
    """Extract the backbone's linear classifier.

    Parameters
    ----------
    step : NetworkStep
        Provides the backbone.
    scenes : Scenes
        The images for the check that `size` enables. One is enough.
    size : int or None
        If given, check at this input size that the classifier's input is the spatial mean of the feature map. Only then
        can it be applied to any region of the map.
    advice : str, default=""
        Appended to the error message of that check.

    Returns
    -------
    weight : Tensor of shape (class_count, channels)
    bias : Tensor of shape (class_count,)
    """
    weights = step.get_weights()
    classifier = weights.build().get_classifier()
    if not isinstance(classifier, torch.nn.Linear):
        raise InputError(f"{weights.name} has no classifier that is one linear layer, so it cannot score patches.")
    if size:
        features = (GlobalFeature(step.backbone, (layer,), size) for layer in ("map", "embedding"))
        map_mean, embedding = (feature.transform(scenes) for feature in features)
        if map_mean.shape != embedding.shape or (map_mean - embedding).norm() > 0.01 * embedding.norm():
            raise InputError(f"The classifier of {weights.name} does not take the mean of its feature map{advice}.")
    return classifier.weight.detach().to(devices.get_device()), classifier.bias.detach().to(devices.get_device())


class PatchScores(PatchFeatures):
    """Describe each patch by its probabilities for the backbone's classes, such as ImageNet's objects.

    SigLIP has no classifier, so its classes are the generic scene names in `scene_names.txt`.

    Parameters
    ----------
    backbone, sizes, patch, stride, crops
        As in `PatchFeatures`.

    Attributes
    ----------
    concepts_ : Tensor of shape (class_count, dim)
        The classifier's weight, or SigLIP's text embeddings times its logit scale.
    bias_ : Tensor of shape (class_count,), or None for SigLIP
    """

    class_names_file = Path(__file__).with_name("scene_names.txt")

    def fit(self, X: Any, y: Any = None) -> Self:
        super().fit(X)
        weights = self.get_weights()
        if isinstance(weights, SiglipWeights):
            prompts = [
                [f"a photo of a {name}"] for name in self.class_names_file.read_text(encoding="utf-8").splitlines()
            ]
            self.concepts_, self.bias_ = read_logit_scale(weights) * embed_prompts(weights, prompts), None
            return self
        size = None if self.crops else int(np.min(self.sizes))
        self.concepts_, self.bias_ = extract_linear_classifier(self, as_scenes(X)[:1], size, ": use crops=True")
        return self

    def create_batch_builder(self) -> Callable[..., LocalBatch]:
        build_batch = super().create_batch_builder()

        def compute_probabilities(*outputs_by_size: Features) -> LocalBatch:
            batch = build_batch(*outputs_by_size)
            embeddings = normalize(batch.descriptors, dim=2) if self.bias_ is None else batch.descriptors
            return replace(batch, descriptors=linear(embeddings, self.concepts_, self.bias_).softmax(2))

        return compute_probabilities

    def _create_pooler(self, size: int) -> Callable[[Features], torch.Tensor]:
        if self.crops or self.bias_ is not None:
            return super()._create_pooler(size)
        # SigLIP's text embeddings are aligned with the attention-pooled tokens, not with their mean.
        extractor = self._create_pass(size)
        extractor.load_model()

        @torch.no_grad()
        def pool_with_attention(outputs: Features) -> torch.Tensor:
            maps = outputs["map"].to(devices.PRECISIONS[extractor.precision])
            tokens = extract_windows(maps, self._compute_window_size(maps, size), self._count_patches(size)).flatten(
                2, 3
            )
            pooled = extractor.taps.network.forward_head(tokens.flatten(0, 1), pre_logits=True)
            return pooled.float().unflatten(0, tokens.shape[:2])

        return pool_with_attention
