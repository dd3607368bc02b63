"""The defining mechanism of each recipe that probes or prompts a frozen pretrained network."""

import shutil

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import scene_lib as sl
from scene_lib.features.weights import find_weights
from scene_lib.runtime import settings


def resize_images(scenes):
    return [np.array(scene.image().resize((64, 64))) for scene in scenes]


def normalise_images(images, mean=0.5, std=0.5):
    return ((torch.tensor(np.stack(images)) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


@torch.no_grad()
def compute_top_layer(backbone, scenes, **options):
    network = find_weights(backbone).build(**options)
    config = network.pretrained_cfg
    return network.forward_features(normalise_images(resize_images(scenes), config["mean"], config["std"]))


@pytest.mark.mechanism("imagenet-cnn", {"normalise": "passthrough"}, {"globalfeature__layers": ("stage:-2",)})
@pytest.mark.mechanism("places205-cnn")
@pytest.mark.mechanism("places365-cnn")
def test_global_probe_feature_is_the_normalised_mean_of_the_top_layer(model, rooms):
    expected = normalize(compute_top_layer("random:test_resnet", rooms[:3]).mean((2, 3)))
    torch.testing.assert_close(model[:-1].fit_transform(rooms[:3]), expected, atol=1e-4, rtol=0)


@pytest.mark.mechanism("places205-cnn")
@pytest.mark.mechanism("places365-cnn")
def test_places_probe_requires_the_weights_of_its_own_dataset(model, rooms):
    name = model.recipe["method"]
    file_name = {"places205-cnn": "siat_scene_vgg_16", "places365-cnn": "resnet18_places365"}[name]
    with pytest.raises(sl.UnavailableError, match=file_name):
        sl.create_method(name).fit(rooms)


@pytest.mark.mechanism("dinov2-probe", {"globalfeature__layers": ("map", "map")})
def test_dinov2_probe_concatenates_the_class_token_and_the_mean_patch_token(model, rooms):
    tokens = compute_top_layer("random:test_vit", rooms[:3], size=64)
    expected = torch.cat([normalize(tokens[:, 0]), normalize(tokens[:, 1:].mean(1))], 1)
    torch.testing.assert_close(model[:-1].fit_transform(rooms[:3]), expected, atol=1e-4, rtol=0)


@pytest.mark.mechanism("siglip-probe", {"globalfeature__layers": ("map",)})
def test_siglip_probe_feature_is_the_normalised_image_embedding(model, siglip, rooms):
    images = resize_images(rooms[:3])
    expected = normalize(siglip.model.vision_model(normalise_images(images)).pooler_output)
    features = model.set_params(globalfeature__backbone=siglip.install())[:-1].fit_transform(images)
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)


@pytest.mark.mechanism("siglip-zero-shot")
def test_siglip_zero_shot_depends_on_the_class_names_and_not_on_the_training_images(model, rooms):
    def compute_log_odds(training_scenes, names):
        probabilities = model.fit(training_scenes, names).predict_proba(rooms[::12])
        return np.log(probabilities[:, 0] / probabilities[:, 1])

    log_odds = compute_log_odds(rooms[:2], ["bedroom", "forest"])
    assert np.ptp(log_odds) > 1e-3
    np.testing.assert_allclose(compute_log_odds(rooms[-3:], ["street", "forest", "bedroom"]), log_odds, atol=1e-5)
    assert np.abs(compute_log_odds(rooms[:2], ["bedroom", "kitchen"]) - log_odds).max() > 1e-3


@pytest.mark.mechanism("scene-fusion")
def test_scene_fusion_multiplies_four_experts_with_exponents_that_reflect_their_accuracy(model, rooms):
    stack = model.fit(rooms[::2])[0]
    probabilities = np.stack([expert.predict_proba(rooms[1::6]) for expert in stack.branches.values()])
    assert len(probabilities) == 4
    product = np.prod(probabilities ** np.array(stack.factors_)[:, None, None], 0)
    np.testing.assert_allclose(model.predict_proba(rooms[1::6]), product / product.sum(1, keepdims=True), atol=1e-6)
    # The last expert is a random text tower.
    assert stack.factors_[-1] < 0.8 * max(stack.factors_)


@pytest.mark.mechanism("dpt-de")
@pytest.mark.mechanism("dpt-ss")
def test_dpt_probe_feature_is_the_encoder_output_of_the_network_for_its_task(model, dpts, rooms):
    for checkpoint, directory_name in zip(dpts, ("dpt-large", "dpt-large-ade"), strict=True):
        weights_directory = settings.get_data_directory() / "weights"
        shutil.copytree(weights_directory / checkpoint.install().rpartition("/")[2], weights_directory / directory_name)
    name, images, outputs = model.recipe["method"], resize_images(rooms[:2]), []
    network = dpts[name == "dpt-ss"].model
    with torch.no_grad(), network.neck.convs[-1].register_forward_hook(lambda *call: outputs.append(call[2])):
        network(normalise_images(images))
    torch.testing.assert_close(sl.create_method(name, size=64)[:-1].fit_transform(images), outputs[0].flatten(1))
