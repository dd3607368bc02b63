"""GIST (Oliva and Torralba, 2001): the energy of a bank of Gabor filters, averaged on a coarse grid.

For a prefiltered image `I`, a filter `G` and a grid cell `c`, an entry is the mean over `c` of `|I * G|`.
Entry `blocks² (orientations s + j) + blocks column + row` belongs to scale `s` and orientation `j`.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import as_scenes
from scene_lib.features.extraction import Extractor, Features, extract_all
from scene_lib.parts import Step, validate_counts
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError

PREFILTER_BORDER, BORDER = 5, 32
# The width of each scale's window on the spectrum, in multiples of its filters' centre frequency.
WINDOW_WIDTH = 1.65


def crop_grey_square(image: Image.Image, size: int) -> np.ndarray:
    """Convert an image to the grey square that GIST describes.

    The mean of the channels is resized to cover the square, cropped at the centre, and rescaled to span 0..255.

    Parameters
    ----------
    image : PIL.Image.Image
        An RGB image.
    size : int
        Height and width of the result, in pixels.

    Returns
    -------
    ndarray of shape (size, size)
        Grey levels, as float32.
    """
    pixels = np.asarray(image)
    grey = Image.fromarray(pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2])
    crop_size = min(image.size)
    left, top = (image.width - crop_size) / 2, (image.height - crop_size) / 2
    square = np.asarray(
        grey.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + crop_size, top + crop_size))
    )
    # Non-zero contrast is at least one grey level; the floor avoids amplifying rounding noise in a uniform image.
    return (square - square.min()) * np.float32(255 / max(np.ptp(square), 1))


def prefilter_images(grey: torch.Tensor) -> torch.Tensor:
    """Whiten `L = ln(1 + I)` and normalise its local contrast: `W / (0.2 + sqrt|H * W²|)` with `W = L - H * L`.

    `H` is a Gaussian low-pass filter.

    Parameters
    ----------
    grey : Tensor of shape (images, size, size)
        Square grey images in 0..255.

    Returns
    -------
    Tensor of shape (images, size, size)
        The prefiltered images.
    """
    log_image = _pad_symmetrically(grey.log1p(), PREFILTER_BORDER)
    basis = _build_low_pass_basis(log_image.shape[-1], log_image.device)

    def apply_low_pass(image: torch.Tensor) -> torch.Tensor:
        return basis @ (basis.T @ (image @ basis)) @ basis.T

    whitened = log_image - apply_low_pass(log_image)
    normalised = whitened / apply_low_pass(whitened.square()).abs_().sqrt_().add_(0.2)
    return normalised[:, PREFILTER_BORDER:-PREFILTER_BORDER, PREFILTER_BORDER:-PREFILTER_BORDER]


@lru_cache
def _build_low_pass_basis(size: int, device: torch.device) -> torch.Tensor:
    """Build `B` such that `B Bᵀ` filters a column by `H(k) = 2^(-k² / 16)`.

    `H` is separable, and below float32's precision past 20 cycles, so a thin matrix replaces an FFT.
    """
    cycles = np.fft.fftfreq(size, 1 / size)
    cycles = cycles[np.abs(cycles) <= 20]
    phase = 2 * np.pi * np.outer(np.arange(size), cycles) / size
    # An even filter is diagonal in the Hartley basis, which is real.
    basis = (np.cos(phase) + np.sin(phase)) * np.sqrt(2 ** (-(cycles**2) / 16) / size)
    return torch.tensor(basis, dtype=torch.float32, device=device)


def build_gabor_bank(size: int, scales: int = 4, orientations: int = 8) -> torch.Tensor:
    """Build the Gabor filters' transfer functions, `exp(-3.5 (r/f - 1)² - a d²)`.

    `r` is the frequency, `f = 0.3 / 1.85^s` cycles per pixel, and `d` the angle from the filter's direction.
    `a` is 2π for eight orientations. Each filter has one lobe, so its response is complex.

    Parameters
    ----------
    size : int
        Height and width of the spectrum.
    scales : int, default=4
        Number of filter scales.
    orientations : int, default=8
        Number of filter orientations at each scale.

    Returns
    -------
    Tensor of shape (scales, orientations, size, size)
        The transfer functions, in FFT order.
    """
    frequency = torch.fft.fftfreq(size, dtype=torch.float64, device=CPU)
    y, x = torch.meshgrid(frequency, frequency, indexing="ij")
    centre = torch.tensor([_compute_centre_frequency(scale) for scale in range(scales)], dtype=x.dtype, device=CPU)
    directions = torch.arange(orientations, dtype=x.dtype, device=CPU) * math.pi / orientations
    angle = (torch.atan2(y, x) + directions[:, None, None] + math.pi) % (2 * math.pi) - math.pi
    radial = (-3.5 * (torch.hypot(x, y) / centre[:, None, None, None] - 1) ** 2).exp()
    bank = radial * (-2 * math.pi * (orientations / 8) ** 2 * angle**2).exp()
    # Denormal numbers would slow every product.
    return bank.where(bank > 1e-12, 0).float()


def _compute_centre_frequency(scale: int) -> float:
    return 0.3 / 1.85**scale


class _Band(NamedTuple):
    """One scale's filters, each cropped to a square window of the spectrum."""

    window: torch.Tensor  # (orientations, window_size, window_size): indices into the flattened spectrum
    gains: torch.Tensor  # (orientations, window_size, window_size)
    pooling: torch.Tensor  # (window_size, blocks): each sample's weight in each block


@lru_cache(maxsize=8)
def _build_bands(
    size: int, scales: int, orientations: int, blocks: int, exact: bool, device: torch.device
) -> list[_Band]:
    """Crop each scale's filters to their pass band, whose small inverse FFT gives the response at fewer points.

    Shifting the band to the origin changes only the response's phase. With `exact`, the window is the whole spectrum.
    """
    padded_size = size + 2 * BORDER
    bands = []
    for scale, filters in enumerate(build_gabor_bank(padded_size, scales, orientations)):
        width = WINDOW_WIDTH * _compute_centre_frequency(scale) * padded_size * max(1, 8 / orientations)
        window_size = padded_size if exact else min(padded_size, _find_fast_fft_size(max(width, 16 * blocks)))
        rows, columns = (_find_max_energy_window(filters.square().sum(axis), window_size) for axis in (2, 1))
        window = rows[:, :, None] * padded_size + columns[:, None, :]
        gains = filters.flatten(1).gather(1, window.flatten(1)).view_as(window) / padded_size**2
        bands.append(
            _Band(window.to(device), gains.to(device), _build_pooling_matrix(size, window_size, blocks).to(device))
        )
    return bands


def _find_fast_fft_size(min_size: float) -> int:
    return min(size for odd_factor in (1, 3, 5) for power in range(16) if (size := odd_factor << power) >= min_size)


def _find_max_energy_window(energy: torch.Tensor, length: int) -> torch.Tensor:
    """Return, for each row, the indices of the circular window of `length` entries with the most energy."""
    total_length = energy.shape[1]
    start = energy.double().repeat(1, 2).unfold(1, length, 1)[:, :total_length].sum(2).argmax(1)
    return (start[:, None] + torch.arange(length, device=CPU)) % total_length


def _build_pooling_matrix(size: int, sample_count: int, blocks: int) -> torch.Tensor:
    """Return the weight in each block of `sample_count` equally spaced samples of the padded image."""
    step = (size + 2 * BORDER) / sample_count
    centres = torch.arange(sample_count, device=CPU)[:, None] * step
    edges = torch.arange(blocks + 1, device=CPU) * size // blocks + BORDER - 0.5
    overlap = (torch.minimum(centres + step / 2, edges[1:]) - torch.maximum(centres - step / 2, edges[:-1])).relu()
    return overlap / overlap.sum(0)


def compute_gist(
    grey: torch.Tensor, scales: int = 4, orientations: int = 8, blocks: int = 4, exact: bool = False
) -> torch.Tensor:
    """Compute GIST descriptors.

    Parameters
    ----------
    grey : Tensor of shape (images, size, size)
        Square grey images in 0..255.
    scales : int, default=4
        Number of filter scales.
    orientations : int, default=8
        Number of filter orientations at each scale.
    blocks : int, default=4
        Number of pooling cells along each axis.
    exact : bool, default=False
        Whether to compute each response from the whole spectrum. Otherwise only its filter's pass band is used, which
        is faster and within 1.5% of the exact descriptor.

    Returns
    -------
    Tensor of shape (images, scales · orientations · blocks²)
        The descriptors.
    """
    spectra = torch.fft.fft2(_pad_symmetrically(prefilter_images(grey), BORDER)).flatten(1)
    bands = _build_bands(grey.shape[-1], scales, orientations, blocks, exact, grey.device)
    # One image's responses fit in the CPU cache, whereas a batch's do not.
    chunks = spectra.split(1 if grey.device.type == "cpu" else 16)
    return torch.cat([torch.cat([_compute_band_energies(chunk, band) for band in bands], 1) for chunk in chunks])


def _compute_band_energies(spectra: torch.Tensor, band: _Band) -> torch.Tensor:
    band_spectra = spectra.gather(1, band.window.view(1, -1).expand(len(spectra), -1)).view(-1, *band.window.shape)
    response = torch.fft.ifft2(band_spectra.mul_(band.gains), norm="forward")
    # Complex `abs` guards against overflow, at several times the cost.
    modulus = response.real.square().addcmul_(response.imag, response.imag).sqrt_()
    return (band.pooling.T.contiguous() @ modulus @ band.pooling).mT.flatten(1)


def _pad_symmetrically(images: torch.Tensor, border: int) -> torch.Tensor:
    """Pad by reflection including the edge pixel, which torch's "reflect" mode excludes."""
    for axis in (1, 2):
        before, after = (images.narrow(axis, start, border).flip(axis) for start in (0, -border))
        images = torch.cat([before, images, after], axis)
    return images


class Gist(Step):
    """The GIST descriptor.

    `transform` returns `(images, scales · orientations · blocks²)`: 512 dimensions by default.

    Parameters
    ----------
    size : int, default=256
        Height and width of the central square that is described, in pixels.
    scales : int, default=4
        Number of filter scales.
    orientations : int, default=8
        Number of filter orientations at each scale.
    blocks : int, default=4
        Number of pooling cells along each axis.
    exact : bool, default=False
        Whether to compute each response from the whole spectrum. Otherwise only its filter's pass band is used, which
        is faster and within 1.5% of the exact descriptor.
    """

    def __init__(
        self, size: int = 256, scales: int = 4, orientations: int = 8, blocks: int = 4, exact: bool = False
    ) -> None:
        self.size = size
        self.scales = scales
        self.orientations = orientations
        self.blocks = blocks
        self.exact = exact

    def transform(self, X: Any) -> torch.Tensor:
        validate_counts(self, "size", "scales", "orientations", "blocks")
        if self.size < max(BORDER, self.blocks):
            raise InputError(f"Gist: size must be at least {max(BORDER, self.blocks)}, not {self.size}.")
        return extract_all(as_scenes(X), _GistExtractor(self), "gist")


class _GistExtractor(Extractor):
    label = "GIST"
    outputs = ("gist",)

    def __init__(self, step: Gist) -> None:
        self.options = step.get_params()
        self.key = f"gist {step.version} {self.options}"
        self.size = self.options.pop("size")

    def read_input(self, scene: Scene) -> np.ndarray:
        return crop_grey_square(scene.image(self.size), self.size)

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        return {"gist": compute_gist(batch, **self.options)}
