"""Class localisation for fitted models: class activation maps, Grad-CAM and attention maps.

A `Network` is a classifier that trains a head on the outputs of its streams, the transformers that supply the head's
inputs. A probe is a linear classifier on a frozen backbone's features. `extractor.taps` wraps the backbone and returns
its named intermediate outputs. The top layers are the last feature map, the class token and the embedding.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from scene_lib.augmentation import WithCrops
from scene_lib.classifiers import LinearSVM, LogisticRegression
from scene_lib.classifiers.zero_shot import ZeroShot
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.encoders.normalise import Normalise
from scene_lib.features.backbone import GlobalFeature, NetworkPass
from scene_lib.features.extraction import Features
from scene_lib.features.taps import MEAN_PREFIX
from scene_lib.networks.network import Network
from scene_lib.runtime.errors import InputError


class HeatMap(NamedTuple):
    """Spatial evidence for one class in one image.

    Parameters
    ----------
    label : Any
        The class that is explained.
    values : np.ndarray
        Evidence on a grid that covers the whole image, `(height, width)`.
    """

    label: Any
    values: np.ndarray


class _Trace(NamedTuple):
    """One image's feature map and class scores, with callbacks for the gradient and per-position scores."""

    feature_map: torch.Tensor
    scores: torch.Tensor
    compute_gradient: Callable[[torch.Tensor], torch.Tensor]
    compute_position_scores: Callable[[], torch.Tensor]


def class_activation_maps(model: Any, images: Any, label: Any = None) -> list[HeatMap]:
    """Compute class scores at each feature-map position (Zhou et al., 2016).

    The model must score positions individually. Under average pooling, the map's mean is the class logit.

    Parameters
    ----------
    model : Any
        Fitted model.
    images : Any
        Images to explain.
    label : Any
        Class to explain. By default, the predicted class.

    Returns
    -------
    list[HeatMap]
        One map per image.
    """
    traces = _trace_model(model, images, label)
    return [
        _create_heat_map(model, class_index, trace.compute_position_scores()[0, ..., class_index])
        for trace, class_index in traces
    ]


def grad_cam(model: Any, images: Any, label: Any = None) -> list[HeatMap]:
    """Compute Grad-CAM, `ReLU(Σ_k α_k A_k)` (Selvaraju et al., 2017).

    `α_k` is the mean gradient of the class logit with respect to channel `A_k`. The model is a `Network` on a feature
    map, or a linear probe on a backbone's top layers. For a probe on a class token alone, `A` is the input of the last
    block.

    Parameters
    ----------
    model : Any
        Fitted model.
    images : Any
        Images to explain.
    label : Any
        Class to explain. By default, the predicted class.

    Returns
    -------
    list[HeatMap]
        One map per image.
    """
    maps = []
    # cuDNN's recurrent layers give gradients in training mode only.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        for trace, class_index in _trace_model(model, images, label):
            weights = trace.compute_gradient(trace.scores[0, class_index]).mean((1, 2), keepdim=True)
            maps.append(_create_heat_map(model, class_index, (weights * trace.feature_map).sum(3)[0].relu()))
    return maps


def attention_maps(model: Any, images: Any) -> dict[str, list[HeatMap]]:
    """Return a network's attention maps, labelled with the predicted class.

    Parameters
    ----------
    model : Any
        Fitted model.
    images : Any
        Images to explain.

    Returns
    -------
    dict[str, list[HeatMap]]
        For each attention name, one map per image.
    """
    check_is_fitted(model)
    scenes, network = as_scenes(images), model[-1] if isinstance(model, Pipeline) else model
    maps: dict[str, list[HeatMap]] = {}
    if isinstance(network, Network):
        net = network.build_trained_layers()
        for inputs in (network.compute_head_inputs([scene]) for scene in scenes):
            class_index = int(network.head.scores(net, inputs).argmax())
            for name, values in network.head.compute_attention_maps(net, inputs).items():
                maps.setdefault(name, []).append(_create_heat_map(network, class_index, values[0]))
    if not maps:
        raise InputError("This model has no attention over feature-map positions: use grad_cam.")
    return maps


def _create_heat_map(model: Any, class_index: int, values: torch.Tensor) -> HeatMap:
    return HeatMap(model.classes_.tolist()[class_index], values.detach().float().cpu().numpy())


def _trace_model(model: Any, images: Any, label: Any) -> Iterator[tuple[_Trace, int]]:
    """Yield each image's trace, and the index of `label` or, if it is None, of the predicted class."""
    check_is_fitted(model)
    classes, scenes = model.classes_.tolist(), as_scenes(images)
    if label is not None and label not in classes:
        raise InputError(f"The model has no class {label!r}. It has: {', '.join(map(str, classes))}.")
    match [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]:
        case [WithCrops() as augmented]:
            yield from _trace_model(augmented.model, scenes, label)
            return
        case [Network() as network]:
            traces = _trace_network(network, scenes)
        case [GlobalFeature() as feature, Normalise() as normaliser, LogisticRegression() | LinearSVM() as classifier]:
            traces = _trace_probe(feature, normaliser, classifier.compute_class_scores, scenes)
        case [ZeroShot() as zero_shot]:
            traces = _trace_probe(
                zero_shot.images, Normalise(), lambda vectors: (vectors @ zero_shot.texts_.T).cpu(), scenes
            )
        case _:
            raise InputError("Heat maps need a Network on a feature map, or a linear probe on a backbone's top layers.")
    for trace in traces:
        yield trace, int(trace.scores.argmax()) if label is None else classes.index(label)


def _trace_network(network: Network, scenes: Scenes) -> Iterator[_Trace]:
    net = network.build_trained_layers()

    def trace_scene(scene: Any) -> _Trace:
        feature_map, *other_outputs = network.compute_stream_outputs([scene])
        if feature_map.ndim != 4:
            raise InputError("This network takes pooled features, so it has no feature map to explain.")
        inputs = network.standardise_inputs([feature_map.requires_grad_(), *other_outputs])
        return _Trace(
            feature_map,
            network.head.scores(net, inputs),
            lambda logit: torch.autograd.grad(logit, feature_map)[0],
            lambda: network.head.cell_scores(net, inputs),
        )

    return map(trace_scene, scenes)


def _trace_probe(
    feature: GlobalFeature, normaliser: Normalise, classify: Callable[[torch.Tensor], torch.Tensor], scenes: Scenes
) -> Iterator[_Trace]:
    extractor, output_names = NetworkPass(feature.get_weights(), feature.size, ["map"]), feature.get_output_names()
    if not set(output_names) <= {"embedding", "class-token", f"{MEAN_PREFIX}map"}:
        raise InputError(f"Heat maps need a probe on the top layers, not on {feature.layers!r}.")
    extractor.load_model()
    network = extractor.taps.network
    class_token_names = (
        {"class-token", "embedding"} if getattr(network, "global_pool", "") == "token" else {"class-token"}
    )

    def run_backbone(image: torch.Tensor) -> tuple[Features, torch.Tensor]:
        """Return the top layers' outputs, and the last spatial activation that they depend on."""
        if set(output_names) <= class_token_names:
            # The class token has zero gradient with respect to the last block's patch tokens.
            outputs, blocks = extractor.taps.forward_with_blocks(image.requires_grad_())
            return outputs, blocks[-2]
        with torch.no_grad():
            activation = network.forward_features(image)
        return extractor.taps.compute_top_layers(activation.requires_grad_()), activation

    def trace_scene(scene: Any) -> _Trace:
        outputs, activation = run_backbone(
            extractor.normalise_pixels(torch.tensor(extractor.read_input(scene), device=extractor.device)[None])
        )
        vector = torch.cat([outputs[name].float() for name in output_names], 1)
        feature_map = extractor.taps.to_feature_map(activation).float()

        def compute_gradient(logit: torch.Tensor) -> torch.Tensor:
            return extractor.taps.to_feature_map(torch.autograd.grad(logit, activation)[0]).float().cpu()

        def compute_position_scores() -> torch.Tensor:
            mean = outputs[f"{MEAN_PREFIX}map"]
            is_average_pooled = mean.shape == vector.shape and (mean - vector).norm() <= 0.01 * vector.norm()
            if not is_average_pooled or (normaliser.power, normaliser.blocks) != (1, 1):
                raise InputError(
                    "This probe is not linear in its feature map, so it has no class activation map: use grad_cam."
                )
            scores = classify(feature_map.flatten(0, 2) / vector.norm().clamp_min(1e-12))
            return scores.view(*feature_map.shape[:3], -1)

        return _Trace(
            feature_map.cpu(), classify(normaliser.transform(vector)), compute_gradient, compute_position_scores
        )

    return map(trace_scene, scenes)
