import numpy as np
import pytest
import torch

import scene_lib as sl
from scene_lib.features.backbone import ConvCells, resize_to_square
from scene_lib.features.weights import find_weights

SMALL_OPTIONS = {"backbone": "random:test_resnet", "size": 96}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("imagenet-cnn", {}),
        ("gap-cnn", {"width": 8, "epochs": 1}),
        ("fine-tuned-cnn", {"epochs": 1}),
        ("fosnet", {"scene_backbone": "random:test_vit", "epochs": 1}),
    ],
)
def test_class_activation_map_mean_equals_logit(rooms, name, options):
    model = sl.create_method(name, **SMALL_OPTIONS, **options).fit(rooms[::3])
    logits = model.decision_function(rooms[1:3])
    maps = sl.class_activation_maps(model, rooms[1:3], "forest")
    np.testing.assert_allclose([heat_map.values.mean() for heat_map in maps], logits[:, 1], atol=2e-3, rtol=1e-3)
    assert all(heat_map.values.ndim == 2 and heat_map.values.std() > 0 for heat_map in maps)
    assert [heat_map.label for heat_map in sl.grad_cam(model, rooms[1:3])] == model.predict(rooms[1:3]).tolist()


def test_grad_cam_of_linear_head_equals_activation_map_without_bias(rooms):
    model = sl.create_method("fine-tuned-cnn", strategy="frozen", **SMALL_OPTIONS).fit(rooms)
    (feature_maps,), network = model[0].streams[0].transform(rooms[:1]), model[0]
    for class_index, label in enumerate(model.classes_):
        weights = network.state_["readout.weight"][class_index] * network.scalings_[0][0]
        (heat_map,) = sl.grad_cam(model, rooms[:1], label)
        np.testing.assert_allclose(heat_map.values, (feature_maps[0] @ weights / 9).relu(), atol=1e-5)


def test_grad_cam_of_transformer_probe_uses_patch_tokens(rooms):
    model = sl.create_method("dinov2-probe", backbone="random:test_vit", size=64).fit(rooms)
    (batch,), vector = ConvCells("random:test_vit", (64,)).transform(rooms[:1]), model[0].transform(rooms[:1])
    logits = model[2].compute_class_scores(model[1].transform(vector.requires_grad_()))[0]
    for label, logit in zip(model.classes_, logits, strict=True):
        weights = torch.autograd.grad(logit, vector, retain_graph=True)[0].chunk(2, 1)[1][0] / 16
        (heat_map,) = sl.grad_cam(model, rooms[:1], label)
        np.testing.assert_allclose(heat_map.values.ravel(), (batch.descriptors[0] @ weights).relu(), atol=1e-3)
    with pytest.raises(sl.InputError, match="use grad_cam"):
        sl.class_activation_maps(model, rooms[:1])


def test_grad_cam_of_class_token_uses_last_block_input(rooms):
    model = sl.create_method("imagenet-cnn", backbone="random:test_vit", size=64).fit(rooms)
    network, image = find_weights("random:test_vit").build(64), torch.tensor(resize_to_square(rooms[0], 64)) / 127.5 - 1
    (inputs,) = ConvCells("random:test_vit", (64,), "block:-2").transform(rooms[:1])
    block_inputs = []
    network.blocks[-1].register_forward_pre_hook(lambda _, arguments: block_inputs.extend(arguments))
    vector = network.forward_head(network.forward_features(image.permute(2, 0, 1)[None]), pre_logits=True)
    logits, peaks = model[2].compute_class_scores(model[1].transform(vector))[0], []
    for label, logit in zip(model.classes_, logits, strict=True):
        weights = torch.autograd.grad(logit, block_inputs, retain_graph=True)[0][0, 1:].mean(0)
        (heat_map,) = sl.grad_cam(model, rooms[:1], label)
        np.testing.assert_allclose(heat_map.values.ravel(), (inputs.descriptors[0] @ weights).relu(), atol=1e-4)
        peaks.append(heat_map.values.max())
    assert max(peaks) > 1e-3


def test_unsupported_model_or_label_raises_input_error(rooms):
    with pytest.raises(sl.InputError, match="Heat maps need"):
        sl.grad_cam(sl.create_method("tiny-image").fit(rooms), rooms[:1])
    model = sl.create_method("cfa", hidden=4, epochs=1, **SMALL_OPTIONS).fit(rooms[::3])
    assert sl.grad_cam(model, rooms[:1])[0].values.shape == (3, 3)
    with pytest.raises(sl.InputError, match="use grad_cam"):
        sl.class_activation_maps(model, rooms[:1])
    with pytest.raises(sl.InputError, match="no class 'beach'"):
        sl.grad_cam(model, rooms[:1], "beach")
