import importlib

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn

import scene_lib as sl
from scene_lib.features.acceleration.folding import fold_batch_norm
from scene_lib.features.backbone import ConvCells, GlobalFeature, NetworkPass
from scene_lib.features.taps import Taps, unpack_table
from scene_lib.features.weights import find_weights
from scene_lib.parts import Step, get_fit_kind
from scene_lib.runtime import settings


def install_weights(name, seed=0):
    """Save a random network with non-trivial batch normalisation in the data directory."""
    torch.manual_seed(seed)
    network = timm.create_model(name)
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1.0)
    path = settings.get_data_directory() / "weights" / f"{name}.{network.pretrained_cfg['tag']}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(network.state_dict(), path)
    return network.eval(), path


def preprocess_images(network, scenes, size=160):
    config = network.pretrained_cfg
    resampling = Image.Resampling[config["interpolation"].upper()]
    pixels = np.stack([scene.image().resize((size, size), resampling) for scene in scenes]) / 255
    return torch.tensor((pixels - config["mean"]) / config["std"]).float().permute(0, 3, 1, 2)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_byobnet", "test_convnext", "test_vit"])
def test_optimised_network_matches_timm(rooms, name):
    network, _ = install_weights(name)
    with torch.no_grad():
        features = network.forward_features(preprocess_images(network, rooms[:5]))
        expected = torch.cat([network.forward_head(features, pre_logits=True), network.forward_head(features)], 1)
    assert_close(GlobalFeature(name, ("embedding", "logits"), 160).transform(rooms[:5]), expected)


@pytest.mark.parametrize(("name", "stage"), [("test_resnet", 2), ("test_convnext", 1), ("test_vit", 3)])
def test_stage_matches_timm_intermediate(rooms, name, stage):
    network, _ = install_weights(name)
    with torch.no_grad():
        (expected,) = network.forward_intermediates(
            preprocess_images(network, rooms[:2]), [stage], intermediates_only=True
        )
    (batch,) = ConvCells(name, (160,), f"stage:{stage}").transform(rooms[:2])
    assert_close(batch.descriptors, expected.flatten(2).mT)
    assert_close(GlobalFeature(name, [f"stage:{stage}"], 160).transform(rooms[:2]), expected.mean((2, 3)))


@pytest.mark.parametrize("layer", ["conv1", "bn1"])
def test_tapped_layer_is_unaffected_by_folding_and_in_place_activation(rooms, layer):
    network, _ = install_weights("test_resnet")
    with torch.no_grad():
        expected = network.conv1(preprocess_images(network, rooms[:2]))
        expected = network.bn1(expected) if layer == "bn1" else expected
    assert_close(GlobalFeature("test_resnet", [layer], 160).transform(rooms[:2]), expected.mean((2, 3)))


def test_folding_removes_every_resnet_batch_norm():
    taps, probe = Taps(install_weights("test_resnet")[0], ["embedding"]), torch.randn(1, 3, 64, 64)
    assert fold_batch_norm(taps, probe)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        taps(probe)
    operations = {event.key for event in profile.key_averages()}
    assert "aten::conv2d" in operations
    assert "aten::batch_norm" not in operations


def test_folding_is_reverted_if_a_tapped_convolution_would_change():
    taps, probe = Taps(install_weights("test_resnet")[0], ["conv1", "embedding"]), torch.randn(1, 3, 64, 64)
    expected = taps(probe)
    assert not fold_batch_norm(taps, probe)
    torch.testing.assert_close(taps(probe), expected, rtol=0, atol=0, equal_nan=True)


def test_passes_that_override_read_disable_device_decoding():
    for module in ("applications.detection", "features.patches", "networks.maps"):
        importlib.import_module(f"scene_lib.{module}")
    overriding = [cls for cls in NetworkPass.__subclasses__() if cls.read_input is not NetworkPass.read_input]
    assert len(overriding) >= 3
    assert not any(cls.supports_device_decoding for cls in overriding)


def test_fit_kind_is_inherited_until_fit_is_overridden():
    class Stateless(Step):
        pass

    class FitMixin:
        def fit(self, X, y=None):
            return self

    class Learner(FitMixin, GlobalFeature):
        pass

    steps = [Stateless(), GlobalFeature(), Learner()]
    assert list(map(get_fit_kind, steps)) == ["stateless", "frozen", "learned"]
    assert [step.__sklearn_tags__().requires_fit for step in steps] == [False, True, True]


def test_taps_preserve_channels_last_layout():
    network = timm.create_model(
        "swin_tiny_patch4_window7_224", img_size=64, embed_dim=6, depths=(1, 1), num_heads=(1, 1)
    )
    actual = Taps(network.eval(), ["map", "stage:0"])(torch.zeros(1, 3, 64, 64))
    assert (actual["map"].shape, actual["stage:0"].shape) == ((1, 8, 8, 12), (1, 16, 16, 6))


def test_transformer_size_is_rounded_to_patch_multiple(rooms):
    (batch,) = ConvCells("random:test_vit", (32, 60)).transform(rooms[:1])
    assert batch.scales[0].tolist() == [1 / 2] * 4 + [1 / 4] * 16
    assert batch.positions[0, :4].tolist() == [[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]]


def test_global_feature_concatenates_class_token_and_mean_patch_token(rooms):
    network, _ = install_weights("test_vit")
    with torch.no_grad():
        tokens = network.forward_features(preprocess_images(network, rooms[:2]))
    actual = GlobalFeature("test_vit", ("class-token", "map"), 160).transform(rooms[:2])
    assert_close(actual, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))


def test_steps_with_same_backbone_and_size_share_cache(rooms, monkeypatch):
    GlobalFeature("random:test_resnet", size=64).transform(rooms)
    monkeypatch.setattr(NetworkPass, "load_model", lambda _: pytest.fail("the network ran again"))
    assert sum(len(batch.mask) for batch in ConvCells("random:test_resnet", (64,)).transform(rooms)) == len(rooms)
    layers = ("stage:1", "block:-2", "logits")
    assert len(GlobalFeature("random:test_resnet", layers, 64).transform(rooms)) == len(rooms)


def test_blocks_table_keeps_channel_count_of_each_block():
    network, images = timm.create_model("resnet18").eval(), torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        actual = Taps(network, ["blocks", "layer3.0", "block:-1"])(images)
    rows = unpack_table(actual["blocks"])
    assert [row.shape[1] for row in rows] == [64, 64, 64, 128, 128, 256, 256, 512, 512]
    assert_close(rows[5], actual["layer3.0"].mean((1, 2)))
    assert_close(actual["block:-1"], actual["map"])


def test_cache_key_includes_weights_size_and_precision(rooms, monkeypatch):
    def extract_features(size=64):
        return GlobalFeature("test_resnet", size=size).transform(rooms[:2])

    install_weights("test_resnet")
    first = extract_features()
    assert not torch.equal(extract_features(96), first)
    monkeypatch.setenv("SCENE_LIB_PRECISION", "bfloat16")
    reduced = extract_features()
    assert not torch.equal(reduced, first)
    assert torch.cosine_similarity(reduced, first).min() > 0.998
    install_weights("test_resnet", seed=1)
    assert not torch.equal(extract_features(), reduced)


def test_fitted_step_rejects_other_weights(rooms):
    install_weights("test_resnet")
    step = GlobalFeature("test_resnet").fit(rooms)
    install_weights("test_resnet", seed=1)
    with pytest.raises(sl.InputError, match="fitted on the weights"):
        step.transform(rooms)


def test_random_weights_preserve_global_rng_state():
    state = torch.get_rng_state()
    find_weights("random:test_byobnet").build()
    assert torch.equal(torch.get_rng_state(), state)


def test_missing_or_mismatched_weights_report_remedy(rooms):
    with pytest.raises(sl.UnavailableError, match=r"save it as .*weights/test_nfnet\.r160_in1k\.safetensors"):
        find_weights("test_nfnet")
    _, path = install_weights("test_resnet")
    safetensors.torch.save_file({"other": torch.zeros(1)}, path)
    with pytest.raises(sl.InputError, match=f"{path.name}.*replace it with https://"):
        GlobalFeature("test_resnet").transform(rooms)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (GlobalFeature("resnet19"), "Unknown backbone 'resnet19'"),
        (GlobalFeature("resnet18.nonsense"), "Unknown backbone"),
        (GlobalFeature("random:test_resnet", ["layer9"]), "no layer 'layer9'.*layer4"),
        (GlobalFeature("random:test_resnet", ["stage:9"]), "no layer 'stage:9'.*5 stages"),
        (GlobalFeature("random:test_resnet", ["class-token"]), "no output 'class-token'"),
        (GlobalFeature("random:test_resnet", size=0), "size must be"),
        (GlobalFeature("random:test_resnet", size=(32, 48)), "size must be"),
        (GlobalFeature("random:test_convnext", size=8), r"cannot run at size 8 \(its default is size=160\)"),
    ],
)
def test_global_feature_rejects_invalid_parameters(rooms, step, message):
    with pytest.raises(sl.InputError, match=message):
        step.transform(rooms[:1])
