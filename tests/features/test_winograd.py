import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d

from scene_lib.features.acceleration import winograd
from scene_lib.runtime.devices import create_generator, seed_global_generators


@pytest.mark.parametrize("tile_size", [4, 7])
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 5, 14, 14), (5, 64, 33, 47)])
def test_convolve_tiles_matches_conv2d(tile_size, shape):
    rng = create_generator(0)
    maps, weight, bias = (torch.randn(size, generator=rng) for size in (shape, (6, shape[1], 3, 3), 6))
    expected = conv2d(maps.double(), weight.double(), bias.double(), padding=1)
    actual = winograd.convolve_tiles(maps, winograd.transform_filters(weight, tile_size), bias, tile_size)
    assert actual.shape == expected.shape
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("options", [{"stride": 2}, {"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}])
def test_supports_winograd_rejects_other_geometries(options):
    assert winograd.supports_winograd(nn.Conv2d(128, 128, 3, padding=1))
    assert not winograd.supports_winograd(nn.Conv2d(128, 128, 3, padding=1, **options))


def test_winograd_module_uses_direct_convolution_only_for_gradients(monkeypatch):
    with seed_global_generators(0):
        conv, maps = nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False), torch.randn(2, 64, 32, 32)
    module, expected, calls, convolve = winograd.WinogradConv2d(conv, "test"), conv(maps), [], winograd.convolve_tiles
    monkeypatch.setattr(winograd, "convolve_tiles", lambda *args: calls.append(args) or convolve(*args))
    assert (module(maps) - expected).norm() < 1e-4 * expected.norm()
    assert module.state_dict().keys() == conv.state_dict().keys()
    maps.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(layer(maps).square().sum(), maps) for layer in (module, conv)))
    assert len(calls) == 1
