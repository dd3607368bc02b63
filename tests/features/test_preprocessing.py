"""The default input size and interpolation of backbones."""

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import scene_lib as sl
from scene_lib.evaluation.runs import identify_recipe
from scene_lib.features.backbone import ConvCells, GlobalFeature
from scene_lib.features.weights import find_weights
from scene_lib.features.weights.preprocessing import get_preprocessing
from scene_lib.parts import walk_estimators
from scene_lib.runtime import settings

RESNET = "random:test_resnet"


@pytest.fixture
def bilinear_resnet():
    """Install weights for timm's test ResNet, whose configuration has 160 pixels and bilinear interpolation."""
    path = settings.get_data_directory() / "weights" / "test_resnet.r160_in1k.safetensors"
    path.parent.mkdir(parents=True)
    safetensors.torch.save_file(find_weights(RESNET).build().state_dict(), path)
    return "test_resnet"


def compute_reference_embeddings(scenes, size, resampling):
    network = find_weights(RESNET).build()
    pixels = np.stack([scene.image().resize((size, size), resampling) for scene in scenes]) / 255
    images = torch.tensor((pixels - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]).float()
    with torch.no_grad():
        return network.forward_head(network.forward_features(images.permute(0, 3, 1, 2)), pre_logits=True)


def list_input_sizes(model):
    return [step.size for step in walk_estimators(model) if isinstance(step, GlobalFeature)]


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        ("resnet18", (224, "bicubic")),
        ("resnet18.tv_in1k", (224, "bilinear")),
        ("inception_v3", (299, "bicubic")),
        ("random:eca_halonext26ts", (256, "bicubic")),
        ("siglip", (224, "bicubic")),
        ("siglip-base-patch16-256-multilingual", (256, "bicubic")),
        ("places365-resnet18", (224, "bilinear")),
        ("vit_small_patch14_dinov2", (224, "bicubic")),
        ("vgg16", (224, "bicubic")),
        ("detr", (224, "bicubic")),
    ],
)
def test_get_preprocessing_returns_size_and_interpolation(backbone, expected):
    assert get_preprocessing(backbone) == expected


def test_steps_default_to_backbone_size_and_interpolation(rooms, bilinear_resnet):
    expected = compute_reference_embeddings(rooms[:2], 160, Image.Resampling.BILINEAR)
    torch.testing.assert_close(GlobalFeature(bilinear_resnet).fit_transform(rooms[:2]), expected)
    (batch,) = ConvCells(bilinear_resnet).transform(rooms[:2])
    torch.testing.assert_close(batch.descriptors.mean(1), expected)


def test_fitted_interpolation_overrides_default_and_is_in_cache_key(rooms, bilinear_resnet):
    step = GlobalFeature(bilinear_resnet, size=32)
    bilinear = step.fit_transform(rooms[:2])
    step.interpolation_ = "bicubic"
    bicubic = step.transform(rooms[:2])
    torch.testing.assert_close(bicubic, compute_reference_embeddings(rooms[:2], 32, Image.Resampling.BICUBIC))
    assert not torch.allclose(bicubic, bilinear, atol=1e-4)


def test_model_saved_without_interpolation_loads_as_bicubic(rooms, bilinear_resnet, tmp_path):
    step = GlobalFeature(bilinear_resnet, size=32).fit(rooms)
    del step.interpolation_
    sl.save_model(step, tmp_path / "model")
    expected = compute_reference_embeddings(rooms[:2], 32, Image.Resampling.BICUBIC)
    torch.testing.assert_close(sl.load_model(tmp_path / "model").transform(rooms[:2]), expected)


@pytest.mark.parametrize(
    ("method", "overrides", "expected_sizes"),
    [
        ("imagenet-cnn", {"backbone": "inception_v3"}, [299]),
        ("imagenet-cnn", {"backbone": "inception_v3", "size": 224}, [224]),
        ("imagenet-cnn", {"with_global": "inception_v3"}, [224, 299]),
        ("joined-probe", {"backbone": "inception_v3+siglip"}, [299, 224]),
        ("joined-probe", {"backbone": "inception_v3+siglip", "size": 224}, [224, 224]),
        ("mop-cnn", {"backbone": "inception_v3"}, [224]),
    ],
)
def test_create_method_uses_backbone_size_unless_size_is_given(method, overrides, expected_sizes):
    model = sl.create_method(method, **overrides)
    assert list_input_sizes(model) == expected_sizes
    assert identify_recipe(model) == {"method": method, "overrides": overrides}
