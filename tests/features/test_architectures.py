"""timm architectures whose outputs are not a single feature map, or whose input size is fixed."""

import pytest
import safetensors.torch
import timm
import torch

import scene_lib as sl
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.taps import Taps, unpack_table
from scene_lib.runtime import settings

# For each architecture: arguments that shrink it, and the shape of its last feature map at 96 pixels.
ARCHITECTURES = {
    "crossvit_tiny_240": ({"embed_dim": [6, 12], "depth": [[1, 1, 0]] * 2, "img_scale": (1, 1)}, (6, 6, 12)),
    "coat_tiny": ({"embed_dims": [8] * 4, "serial_depths": [1] * 4, "parallel_depth": 1}, (3, 3, 8)),
    "coat_lite_tiny": ({"embed_dims": [8] * 4}, (3, 3, 8)),
    "pit_ti_224": ({"base_dims": [2] * 3, "depth": [1] * 3}, (3, 3, 16)),
    "pit_ti_distilled_224": ({"base_dims": [2] * 3, "depth": [1] * 3}, (3, 3, 16)),
}


def create_network(name):
    torch.manual_seed(0)
    return timm.create_model(name, img_size=96, num_classes=5, **ARCHITECTURES[name][0]).eval()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_taps_return_maps_and_logits_of_multi_output_networks(name):
    network = create_network(name)
    images = torch.randn(2, 3, 96, 96)
    expected_logits = network(images)
    outputs = Taps(network, ["logits", "map"])(images)
    torch.testing.assert_close(outputs["logits"], expected_logits)
    assert outputs["map"].shape == (2, *ARCHITECTURES[name][1])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_taps_return_stages_and_block_gradients_of_multi_output_networks(name):
    network = create_network(name)
    if not hasattr(network, "feature_info"):
        pytest.skip(f"timm {timm.__version__} does not declare the stages of {name}")
    outputs, block_outputs = Taps(network, ["logits", "stages", "stage:-2"]).forward_with_blocks(
        torch.randn(2, 3, 96, 96)
    )
    torch.testing.assert_close(unpack_table(outputs["stages"])[-2], outputs["stage:-2"].mean((1, 2)))
    assert torch.autograd.grad(outputs["logits"].sum(), block_outputs[-2])[0].any()


def test_pit_map_contains_patch_tokens_instead_of_class_token():
    network = create_network("pit_ti_224")
    images = torch.randn(2, 3, 96, 96)
    (expected,) = network.forward_intermediates(images, 1, intermediates_only=True)
    torch.testing.assert_close(Taps(network, ["map"])(images)["map"], expected.permute(0, 2, 3, 1))


def test_taps_reject_stages_that_network_does_not_declare():
    network = create_network("coat_lite_tiny")
    network.feature_info = []
    with pytest.raises(sl.InputError, match=r"no output 'stages'\. It has: map, embedding, logits"):
        Taps(network, ["stages"])(torch.zeros(1, 3, 96, 96))
    with pytest.raises(sl.InputError, match="does not expose its blocks"):
        Taps(network, ["map"]).forward_with_blocks(torch.zeros(1, 3, 96, 96))


def test_unsupported_size_is_distinguished_from_corrupt_file(rooms, monkeypatch):
    name = "resmlp_12_224.fb_in1k"
    path = settings.get_data_directory() / "weights" / f"{name}.safetensors"
    path.parent.mkdir(parents=True)
    mixer_class = timm.models.mlp_mixer.MlpMixer
    monkeypatch.setattr(timm.models.mlp_mixer, "MlpMixer", lambda **options: mixer_class(**options | {"num_blocks": 1}))
    safetensors.torch.save_file(timm.create_model(name).state_dict(), path)
    assert GlobalFeature(name).transform(rooms[:1]).shape == (1, 384)
    with pytest.raises(sl.InputError, match=r"does not support size=64.*Use size=224\.$"):
        GlobalFeature(name, size=64).transform(rooms[:1])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(sl.InputError, match="damaged"):
        GlobalFeature(name, size=64).transform(rooms[:1])
