import numpy as np
import pytest
import torch

from scene_lib.features.pixel_patches import PixelPatches, extract_pixel_patches
from scene_lib.runtime.errors import InputError


def test_pixel_patches_match_naive_formula():
    grey = 20 * torch.rand(2, 9, 11, generator=torch.Generator().manual_seed(0))
    actual = extract_pixel_patches(grey, 3, 2, 4.0)
    assert actual.shape == (2, 4, 5, 9)
    for image, row, column in np.ndindex(2, 4, 5):
        patch = grey[image, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3].numpy().ravel()
        expected = (patch - patch.mean()) / (3 * np.hypot(patch.std(), 4))
        np.testing.assert_allclose(actual[image, row, column], expected, atol=1e-6)


@pytest.mark.parametrize("parameters", [{"patch": 1}, {"size": 3}, {"contrast": 0}, {"step": 0}])
def test_pixel_patches_error_names_invalid_parameter(parameters, rooms):
    with pytest.raises(InputError, match=next(iter(parameters))):
        PixelPatches(**parameters).transform(rooms)
