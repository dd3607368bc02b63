import pytest
import timm
import torch
from PIL import Image

from scene_lib.data.scenes import Scenes
from scene_lib.features import backbone
from scene_lib.features.acceleration import resnets
from scene_lib.features.backbone import NetworkPass
from scene_lib.features.extraction import CPU_BATCH, extract_into
from scene_lib.features.taps import Taps
from scene_lib.features.weights import Weights, find_weights
from scene_lib.runtime.devices import create_generator, seed_global_generators


@pytest.mark.parametrize("layers", [["embedding"], ["stage:0"], ["layer1", "mean:layer2"], ["layer2", "layer4", "map"]])
def test_chunked_resnet_matches_timm_at_every_layer(layers, monkeypatch):
    monkeypatch.setattr(resnets, "CHUNK_PIXELS", 2 * 32**2)
    with seed_global_generators(0), torch.no_grad():
        taps, images, sizes = Taps(timm.create_model("test_resnet").eval(), layers), torch.randn(5, 3, 32, 32), []
        expected = taps(images)
        taps.replace_modules({taps.network: resnets.ChunkedResNet(taps.network)})
        taps.network.conv1.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        torch.testing.assert_close(taps(images), expected, equal_nan=True)
    assert sizes == [2, 2, 1]


def test_large_batch_reaches_the_callback_in_ordered_chunks(rooms, monkeypatch, tmp_path):
    scenes, extractor = rooms[:22], NetworkPass(find_weights("random:resnet10t"), 32, ["map"])
    assert extractor.cpu_batch_size > len(scenes)
    chunks = list(extract_into(lambda outputs: outputs[0]["map"], scenes, extractor))
    assert max(map(len, chunks)) == CPU_BATCH

    monkeypatch.setattr(backbone, "RESNET_BATCH_PIXELS", 0)
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path))
    expected = list(extract_into(lambda outputs: outputs[0]["map"], scenes, extractor))
    torch.testing.assert_close(torch.cat(chunks), torch.cat(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224"])
def test_features_are_batch_invariant(name, one_thread, monkeypatch):
    """Otherwise a result would depend on which method filled the cache."""
    # By default, the residual branches of a randomly initialised ResNet output zero.
    monkeypatch.setattr(timm.models.resnet.BasicBlock, "zero_init_last", lambda _: None)
    extractor = NetworkPass(Weights(name, None, "non-zero residuals"), 224, ["map"])
    extractor.load_model()
    pixels = torch.randint(255, (5, 224, 224, 3), generator=create_generator(0), dtype=torch.uint8)
    pixels[1:4] = pixels[1:4, ..., :1].clone()
    with torch.no_grad():
        expected = extractor.compute_outputs(pixels)["map"]
        actual = torch.cat([extractor.compute_outputs(batch)["map"] for batch in pixels.split([2, 3])])
    # AVX2 kernels sum in one order for every batch size. Others may round differently.
    tolerance = 0 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 1e-4
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def test_greyscale_file_gives_the_same_pixels_as_its_rgb_copy(tmp_path):
    image = Image.fromarray(torch.randint(255, (40, 50), generator=create_generator(0), dtype=torch.uint8).numpy())
    image.save(tmp_path / "grey.png")
    grey, colour = Scenes([tmp_path / "grey.png", image.convert("RGB")])
    assert grey.read_for_resizing(32).mode == "L"
    assert backbone.resize_to_square(grey, 32).tolist() == backbone.resize_to_square(colour, 32).tolist()
