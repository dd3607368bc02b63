import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from scene_lib.features.gist import Gist, crop_grey_square


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - np.asarray(expected)) / np.linalg.norm(expected)


def compute_naive_gist(grey, blocks):
    """Full-size FFTs in float64, straight from the definition."""
    log = np.pad(np.log1p(grey.astype(float)), 5, "symmetric")
    k = np.fft.fftfreq(len(log), 1 / len(log))
    low_pass = 2 ** (-(k**2 + k[:, None] ** 2) / 16)
    whitened = log - np.fft.ifft2(np.fft.fft2(log) * low_pass).real
    normalised = whitened / (0.2 + np.sqrt(np.abs(np.fft.ifft2(np.fft.fft2(whitened**2) * low_pass))))
    spectrum = np.fft.fft2(np.pad(normalised[5:-5, 5:-5], 32, "symmetric"))
    x, y = np.meshgrid(*[np.fft.fftfreq(len(spectrum))] * 2)
    entries = []
    for scale, orientation in np.ndindex(4, 8):
        angle = np.angle(np.exp(1j * (np.arctan2(y, x) + np.pi * orientation / 8)))
        gabor = np.exp(-3.5 * (np.hypot(x, y) / (0.3 / 1.85**scale) - 1) ** 2 - 2 * np.pi * angle**2)
        energy = np.abs(np.fft.ifft2(spectrum * gabor))[32:-32, 32:-32]
        entries.append(energy.reshape(blocks, -1, blocks, len(grey) // blocks).mean((1, 3)).T)
    return np.ravel(entries)


@pytest.mark.parametrize("name", ["camera", "astronaut"])
@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-5), (False, 0.015)])
def test_gist_matches_reference_implementation(shared, name, exact, tolerance):
    actual = Gist(exact=exact).transform([shared / f"reference/gist/{name}.png"])[0]
    assert compute_relative_error(actual, np.load(shared / f"reference/gist/{name}.npy").ravel()) < tolerance


@pytest.mark.parametrize(("size", "blocks"), [(256, 4), (128, 4), (75, 3), (64, 8)])
def test_gist_matches_naive_formula(size, blocks):
    photo = Image.fromarray(data.coffee())
    expected = compute_naive_gist(crop_grey_square(photo, size), blocks)
    assert compute_relative_error(Gist(size, blocks=blocks, exact=True).transform([photo])[0], expected) < 1e-5
    assert compute_relative_error(Gist(size, blocks=blocks).transform([photo])[0], expected) < 0.015


def test_gist_of_grating_peaks_at_matching_filter_and_cell():
    pixels = np.full((256, 256), 128.0)
    pixels[:64, 192:] += 100 * np.sin(2 * np.pi * 0.3 / 1.85 * np.arange(64))[:, None]
    descriptor = Gist().transform([pixels.astype(np.uint8)]).view(4, 8, 4, 4)
    scale, orientation, column, row = np.unravel_index(descriptor.argmax().item(), descriptor.shape)
    assert (scale, orientation, column, row) == (1, 4, 3, 0)


def test_grey_square_crops_centre_and_rescales_contrast():
    pixels = np.zeros((40, 120, 3), np.uint8)
    pixels[:, 40:80] = np.arange(40)[:, None] + np.array([10, 20, 90])
    np.testing.assert_allclose(crop_grey_square(Image.fromarray(pixels), 40)[0], np.linspace(0, 255, 40), atol=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (333, 217)])
def test_gist_of_uniform_image_is_zero(size):
    torch.testing.assert_close(
        Gist().transform([Image.new("RGB", size, "tan")]), torch.zeros(1, 512), atol=1e-3, rtol=0
    )
