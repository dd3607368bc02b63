"""Spectral signatures: the mean amplitude spectrum of a class's images (Oliva and Torralba, 2001)."""

import numpy as np
import torch

from scene_lib.data.scenes import Scenes
from scene_lib.features.gist import crop_grey_square
from scene_lib.runtime.devices import get_device


def compute_amplitude_spectra(grey: torch.Tensor) -> torch.Tensor:
    """Compute `|F(w (I - mean) / std)| / size` for each image `I`.

    Without the Hann window `w`, the discontinuity between opposite borders would add a cross to every spectrum.

    Parameters
    ----------
    grey : Tensor of shape (images, size, size)
        Square grey images in 0..255.

    Returns
    -------
    Tensor of shape (images, size, size)
        The spectra, with zero frequency at the centre.
    """
    size = grey.shape[-1]
    window = torch.hann_window(size, device=grey.device)
    std, mean = torch.std_mean(grey, (1, 2), keepdim=True)
    windowed = (grey - mean) / std.clamp_min(1) * window * window[:, None]
    return torch.fft.fftshift(torch.fft.fft2(windowed, norm="ortho").abs(), (1, 2))


def compute_spectral_signatures(scenes: Scenes, size: int = 128) -> dict[str, torch.Tensor]:
    """Compute each class's mean amplitude spectrum.

    Parameters
    ----------
    scenes : Scenes
        Labelled images.
    size : int, default=128
        Height and width of the central square that is analysed, in pixels.

    Returns
    -------
    dict[str, Tensor]
        A `(size, size)` spectrum for each class name.
    """

    def compute_signature(class_scenes: Scenes) -> torch.Tensor:
        grey = np.stack([crop_grey_square(scene.image(size), size) for scene in class_scenes])
        return compute_amplitude_spectra(torch.as_tensor(grey, device=get_device())).mean(0)

    return {label: compute_signature(scenes[scenes.labels == label]) for label in scenes.classes}
