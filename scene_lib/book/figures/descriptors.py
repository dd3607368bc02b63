"""Figures of the handcrafted descriptors."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from scene_lib.features.centrist import compute_census_transform
from scene_lib.features.hog import HOG, compute_cell_histograms
from scene_lib.features.lbp import build_uniform_bins, compute_lbp_codes
from scene_lib.features.tiny_image import TinyImage
from scene_lib.report.style import create_figure, show_image, with_book_style
from scene_lib.runtime.devices import CPU

IMAGE_SIZE, CELL_SIZE, LBP_RADIUS = 192, 12, 2


@with_book_style
def plot_local_descriptors(photo: Image.Image) -> Figure:
    """Plot an image's centre crop, tiny image, HOG cells, local binary patterns and census transform.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (original, tiny, glyphs, patterns, census, legend_axes) = create_figure(5.3, 2, 3)
    square = ImageOps.fit(photo, (IMAGE_SIZE, IMAGE_SIZE))
    grey = torch.tensor(HOG(IMAGE_SIZE).pixels(square), dtype=torch.float32, device=CPU)[None]
    show_image(original, square, "The photograph")
    show_image(tiny, TinyImage().pixels(square), "Tiny image", interpolation="nearest")
    show_image(glyphs, grey[0], "HOG cells", cmap="gray", vmin=0, vmax=1000)
    _draw_glyphs(glyphs, compute_cell_histograms(grey, CELL_SIZE)[0].numpy())
    bins = build_uniform_bins(True, CPU)[compute_lbp_codes(grey, LBP_RADIUS)[0]].numpy()
    colour_map = colormaps["viridis"].resampled(9).with_extremes(over="white")
    artist = show_image(patterns, bins, f"LBP, radius {LBP_RADIUS}", cmap=colour_map, vmin=-0.5, vmax=8.5)
    label = "LBP: points at least as bright\n(white: not uniform)"
    figure.colorbar(
        artist, legend_axes.inset_axes((0.05, 0.8, 0.9, 0.07)), location="bottom", label=label, ticks=range(9)
    )
    artist = show_image(census, compute_census_transform(grey)[0], "Census transform", cmap="gray", vmin=0, vmax=255)
    figure.colorbar(
        artist, legend_axes.inset_axes((0.05, 0.3, 0.9, 0.07)), location="bottom", label="Census: the byte's value"
    )
    legend_axes.set_axis_off()
    return figure


def _draw_glyphs(axes: Axes, histograms: np.ndarray) -> None:
    """Draw one stroke per HOG cell and orientation, parallel to the edge, with opacity proportional to the bin."""
    row, column, orientation = np.indices(histograms.shape).reshape(3, -1)
    angle = np.pi * orientation / histograms.shape[2]
    centres = (np.stack([column, row], 1) + 0.5) * CELL_SIZE - 0.5
    # Edges are perpendicular to their gradient.
    half_stroke = 0.47 * CELL_SIZE * np.stack([-np.sin(angle), np.cos(angle)], 1)
    opacity = (histograms / (np.quantile(histograms, 0.98) or 1)).clip(0, 1).ravel()
    strokes = list(np.stack([centres - half_stroke, centres + half_stroke], 1))
    axes.add_collection(LineCollection(strokes, colors="white", alpha=opacity, linewidths=0.8), autolim=False)
