import numpy as np
import torch
from PIL import Image

from scene_lib.book.experiments.spectrum import compute_amplitude_spectra, compute_spectral_signatures
from scene_lib.data.scene import MemoryScene
from scene_lib.data.scenes import Scenes


def test_amplitude_spectra_match_naive_windowed_transform():
    grey = np.random.default_rng(0).uniform(0, 255, (2, 8, 8))
    window = np.sin(np.pi * np.arange(8) / 8) ** 2
    fourier_basis = np.exp(-2j * np.pi * np.outer(np.arange(-4, 4), np.arange(8)) / 8) * window
    expected = [
        np.abs(fourier_basis @ ((image - image.mean()) / image.std(ddof=1)) @ fourier_basis.T) / 8 for image in grey
    ]
    np.testing.assert_allclose(compute_amplitude_spectra(torch.tensor(grey).float()), expected, atol=1e-5)


def test_spectral_signature_peaks_at_class_frequency_for_any_phase():
    def make_grating(phase):
        return np.tile(128 + 100 * np.sin(2 * np.pi * 5 * np.arange(32) / 32 + phase), (32, 1)).astype(np.uint8)

    labelled_images = [
        ("vertical", make_grating(0)),
        ("vertical", make_grating(np.pi)),
        ("horizontal", make_grating(1).T),
        ("uniform", 0 * make_grating(0)),
    ]
    scenes = [
        MemoryScene(name="", label=label, rgb_image=Image.fromarray(image).convert("RGB"))
        for label, image in labelled_images
    ]
    signatures = compute_spectral_signatures(Scenes(scenes), 32)
    peaks = {
        label: (signatures[label] > 0.9 * signatures[label].max()).nonzero().sub(16).tolist() for label in signatures
    }
    assert peaks == {"vertical": [[0, -5], [0, 5]], "horizontal": [[-5, 0], [5, 0]], "uniform": []}
    assert not signatures["uniform"].any()
