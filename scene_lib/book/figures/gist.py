"""Figures of the stages of the GIST descriptor."""

import numpy as np
import torch
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Wedge
from PIL import Image

from scene_lib.features.gist import Gist, build_gabor_bank, crop_grey_square, prefilter_images
from scene_lib.report.style import COLOURS, create_figure, show_image, with_book_style
from scene_lib.runtime.devices import CPU


@with_book_style
def plot_prefiltering(photo: Image.Image) -> Figure:
    """Plot a greyscale image before and after the GIST prefilter.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (input_axes, output_axes) = create_figure(3.6, 1, 2)
    grey = crop_grey_square(photo, 256)
    show_image(input_axes, grey, "Grey, cropped and stretched", cmap="gray")
    prefiltered = prefilter_images(torch.tensor(grey, device=CPU)[None])[0]
    show_image(output_axes, prefiltered, "After the prefilter", cmap="gray", vmin=-1.5, vmax=1.5)
    return figure


@with_book_style
def plot_filter_bank() -> Figure:
    """Plot the Gabor filters' pass bands, and one spatial kernel per scale.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure = Figure(figsize=(7.5, 3.6))
    panels = figure.subplot_mosaic("FF01;FF23")
    bank = build_gabor_bank(256)
    frequency = np.fft.fftshift(np.fft.fftfreq(256))
    for scale, filters in enumerate(bank):
        for gains in np.fft.fftshift(filters.numpy(), (1, 2)):
            panels["F"].contour(frequency, frequency, gains, [0.7], colors=[COLOURS[scale]])
        kernel = np.fft.fftshift(np.fft.ifft2(filters[2 * scale].numpy())).real[104:153, 104:153]
        show_image(panels[str(scale)], kernel / kernel.max(), cmap="RdBu_r", vmin=-1, vmax=1)
        panels[str(scale)].set_title(f"Scale {scale}, orientation {2 * scale}", color=COLOURS[scale], size=9)
    panels["F"].set(xlabel="Cycles per pixel across", ylabel="Cycles per pixel down", aspect=1, ylim=(0.5, -0.5))
    return figure


@with_book_style
def plot_gist_descriptors(photos: dict[str, Image.Image]) -> Figure:
    """Plot each block's filter energies as a polar glyph over its image, with wedges parallel to the detected edges.

    Parameters
    ----------
    photos : dict[str, PIL.Image.Image]
        The images, keyed by title.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(7.2 / len(photos) + 1.2, 1, len(photos))
    energies = Gist().transform(list(photos.values())).cpu().view(-1, 4, 8, 4, 4).numpy()
    for axes, (title, photo), energy in zip(panels, photos.items(), energies, strict=True):
        show_image(axes, crop_grey_square(photo, 256), title, cmap="gray", alpha=0.6)
        wedges, values = [], []
        for scale, orientation, column, row, half in np.ndindex(4, 8, 4, 4, 2):
            # Edges are perpendicular to the filter's wave vector.
            angle = 90 - 22.5 * orientation + 180 * half
            centre = (64 * column + 31.5, 64 * row + 31.5)
            wedges.append(Wedge(centre, 26 - 6 * scale, angle - 11.25, angle + 11.25, width=6))
            values.append(energy[scale, orientation, column, row])
        glyphs = PatchCollection(wedges, array=values, cmap="magma", clim=(0, np.quantile(energies, 0.99)), lw=0)
        axes.add_collection(glyphs)
    figure.colorbar(glyphs, ax=panels, label="Mean filter energy", location="bottom", shrink=0.5, extend="max")
    return figure
