"""Raw grey patches on a regular grid, and whitened pixels, for methods that learn their own descriptor."""

import torch

from scene_lib.features.descriptor import LocalDescriptor
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.errors import InputError


def extract_pixel_patches(grey: torch.Tensor, patch: int, step: int, contrast: float) -> torch.Tensor:
    """Extract mean-subtracted, contrast-normalised patches on a regular grid.

    A patch with standard deviation `d` gets the norm `d / √(d² + contrast²)`, so that faint noise is not amplified.

    Parameters
    ----------
    grey : Tensor of shape (images, height, width)
        Grey levels in 0..255.
    patch : int
        Height and width of a patch, in pixels.
    step : int
        Stride between patches, in pixels.
    contrast : float
        Regulariser of the normalisation, in grey levels.

    Returns
    -------
    Tensor of shape (images, rows, columns, patch²)
        The flattened patches.
    """
    patches = grey.unfold(1, patch, step).unfold(2, patch, step).flatten(3)
    centred = patches - patches.mean(3, keepdim=True)
    norm = torch.linalg.vector_norm(centred, dim=3, keepdim=True)
    return centred.mul_((norm.square() + (patch * contrast) ** 2).rsqrt())


def whiten_images(grey: torch.Tensor, contrast: float) -> torch.Tensor:
    """Whiten images with the filter `f exp(-(f / 0.4)⁴)` of Olshausen and Field (1997).

    A natural image's spectrum falls as `1 / f`, so this flattens it. Each pixel is then divided by
    `√(d² + contrast²)`, where `d` is the root mean square of its 9 × 9 neighbourhood.

    Parameters
    ----------
    grey : Tensor of shape (images, size, size)
        Square grey images in 0..255.
    contrast : float
        Regulariser of the local contrast normalisation.

    Returns
    -------
    Tensor of shape (images, size, size)
        The whitened images.
    """
    padded = torch.nn.functional.pad(grey, (8,) * 4, "replicate")
    rows, columns = (
        frequencies(padded.shape[1], device=grey.device) for frequencies in (torch.fft.fftfreq, torch.fft.rfftfreq)
    )
    frequency = torch.hypot(rows[:, None], columns) / 0.4
    filtered = torch.fft.irfft2(torch.fft.rfft2(padded) * frequency * (-(frequency**4)).exp(), padded.shape[1:])
    power = filtered.square().unfold(1, 9, 1).mean(3).unfold(2, 9, 1).mean(3)
    return filtered[:, 8:-8, 8:-8] * (power[:, 4:-4, 4:-4] + contrast**2).rsqrt()


class WhitenedPixels(LocalDescriptor):
    """The pixels of the whitened grey image, as one-dimensional local descriptors.

    `transform` returns `LocalFeatures`.

    Parameters
    ----------
    size : int, default=128
        Height and width to which the image is resized, in pixels.
    contrast : float, default=2.0
        Regulariser of the local contrast normalisation.
    scale : float, default=1.0
        Factor by which the whitened pixels are multiplied.
    """

    def __init__(self, size: int = 128, contrast: float = 2.0, scale: float = 1.0) -> None:
        self.size = size
        self.contrast = contrast
        self.scale = scale

    def check(self) -> None:
        super().check()
        validate_positive(self, "contrast", "scale")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.scale * whiten_images(pixels, self.contrast)[..., None]


class PixelPatches(LocalDescriptor):
    """Mean-subtracted, contrast-normalised grey patches on a regular grid.

    `transform` returns `LocalFeatures` of `patch²` dimensions, which are not cached.

    Parameters
    ----------
    size : int, default=256
        Height and width to which the image is resized, in pixels.
    patch : int, default=5
        Height and width of a patch, in pixels.
    step : int, default=2
        Stride between patches, in pixels.
    contrast : float, default=4.0
        Regulariser of the normalisation, in grey levels, as in `extract_pixel_patches`.
    """

    def __init__(self, size: int = 256, patch: int = 5, step: int = 2, contrast: float = 4.0) -> None:
        self.size = size
        self.patch = patch
        self.step = step
        self.contrast = contrast

    def check(self) -> None:
        validate_counts(self, "size", "patch", "step")
        if not 2 <= self.patch <= self.size or not self.contrast > 0:
            raise InputError(f"PixelPatches needs 2 ≤ patch ≤ size and contrast > 0, not {self.get_params()}.")

    def compute(self, pixels: torch.Tensor) -> torch.Tensor:
        return extract_pixel_patches(pixels, self.patch, self.step, self.contrast)
