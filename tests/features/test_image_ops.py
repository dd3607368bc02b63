import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d
from torchvision.transforms.functional import normalize

from scene_lib.features.image_ops import _pool_by_matrix_products, normalise_images
from scene_lib.runtime.devices import create_generator


@pytest.mark.parametrize("input_shape", [(2, 3, 8, 8), (2, 3, 12, 9), (2, 30, 29), (2, 3, 2, 5)])
@pytest.mark.parametrize("output_size", [(3, 3), (4, 1), (14, 13)])
def test_pooling_by_matrix_products_matches_torch(input_shape, output_size):
    maps = torch.randn(input_shape, generator=create_generator(0))
    torch.testing.assert_close(_pool_by_matrix_products(maps, output_size), adaptive_avg_pool2d(maps, output_size))


def test_normalise_images_matches_torchvision_and_is_differentiable_after_inference_mode():
    pixels, mean, std = 255 * torch.rand(2, 4, 5, 3, generator=create_generator(0)), [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
    with torch.inference_mode():
        actual = normalise_images(pixels, mean, std)
    torch.testing.assert_close(actual, normalize(pixels.permute(0, 3, 1, 2) / 255, mean, std))
    (gradient,) = torch.autograd.grad(normalise_images(pixels.requires_grad_(), mean, std).sum(), pixels)
    torch.testing.assert_close(gradient[0, 0, 0], 1 / (255 * torch.tensor(std)))
