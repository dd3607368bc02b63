"""Figures of dense SIFT and bags of visual words."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from scene_lib.book.figures.results import ACCURACY_LABEL
from scene_lib.encoders.bag_of_words import BagOfWords, assign_codewords
from scene_lib.evaluation.result import Result
from scene_lib.features.local import LocalFeatures
from scene_lib.features.sift import CELL_COUNT, DIRECTION_COUNT, DenseSIFT
from scene_lib.report.style import COLOURS, create_figure, show_image, with_book_style

SIFT = DenseSIFT()
GRID_SIZE = (SIFT.size - SIFT.patch) // SIFT.step + 1


def _extract_patches(photo: Image.Image) -> np.ndarray:
    """Return each descriptor's pixel patch, with shape `(rows, columns, patch, patch)`."""
    windows = np.lib.stride_tricks.sliding_window_view(SIFT.pixels(photo), (SIFT.patch, SIFT.patch))
    return windows[:: SIFT.step, :: SIFT.step]


@with_book_style
def plot_sift_patches(photo: Image.Image, positions: dict[str, tuple[int, int]]) -> Figure:
    """Plot image patches with their SIFT descriptors overlaid.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    positions : dict[str, tuple[int, int]]
        Maps a title to a patch's `(row, column)` in the sampling grid.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (image_axes, *panels) = create_figure(2.4, 1, 1 + len(positions))
    (batch,) = SIFT.transform([photo])
    histograms = batch.descriptors.cpu().view(GRID_SIZE, GRID_SIZE, CELL_COUNT, CELL_COUNT, DIRECTION_COUNT).numpy()
    show_image(image_axes, SIFT.pixels(photo), "Grey and square", cmap="gray")
    cell_size = SIFT.patch // CELL_COUNT
    for axes, colour, (title, position) in zip(panels, COLOURS[1:], positions.items(), strict=False):
        corner = (SIFT.step * position[1] - 0.5, SIFT.step * position[0] - 0.5)
        image_axes.add_patch(Rectangle(corner, SIFT.patch, SIFT.patch, fill=False, ec=colour, lw=1.5))
        show_image(axes, _extract_patches(photo)[position], title, cmap="gray", vmin=0, vmax=255, alpha=0.6)
        segments = []
        for (row, column, direction), value in np.ndenumerate(histograms[position]):
            centre, angle = (
                cell_size * np.array([column, row]) + (cell_size - 1) / 2,
                2 * np.pi * direction / DIRECTION_COUNT,
            )
            segments.append([centre, centre + 2 * cell_size * value * np.array([np.cos(angle), np.sin(angle)])])
        axes.add_collection(LineCollection(segments, colors="black", lw=1.3), autolim=False)
        axes.spines[:].set(color=colour, linewidth=2.5)
    return figure


@with_book_style
def plot_word_map(photo: Image.Image, word_count: int = 8) -> Figure:
    """Plot a codebook learned from one image: its assignment map, each word's nearest patches, and the spatial pyramid.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    word_count : int, default=8
        The size of the codebook.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure = Figure(figsize=(7.5, 5))
    panels = figure.subplot_mosaic("PME;HHH", height_ratios=(3, 2))
    (batch,) = SIFT.transform([photo])
    encoder = BagOfWords(word_count, levels=2, counts=True).fit(LocalFeatures.from_batch(batch))
    show_image(panels["P"], SIFT.pixels(photo), "Photograph", cmap="gray")
    assignments = assign_codewords(batch, encoder.codebook_).cpu().view(GRID_SIZE, GRID_SIZE)
    colours = ListedColormap(COLOURS[:word_count])
    show_image(panels["M"], assignments, "Each patch's word", cmap=colours, vmin=-0.5, vmax=word_count - 0.5)
    for draw_line in (panels["M"].axhline, panels["M"].axvline):
        draw_line(GRID_SIZE // 2 - 0.5, color="black")

    nearest_indices = (
        torch.cdist(encoder.codebook_.centres_, batch.descriptors[0]).argsort(1)[:, :word_count].cpu().numpy()
    )
    examples = _extract_patches(photo).reshape(-1, SIFT.patch, SIFT.patch)[nearest_indices]
    padded = np.pad(examples, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=255)
    show_image(panels["E"], np.block(list(map(list, padded))), "Typical patches", cmap="gray")
    panels["E"].set_yticks((np.arange(word_count) + 0.5) * padded.shape[2], ["■"] * word_count, size=13)
    for label, colour in zip(panels["E"].get_yticklabels(), COLOURS, strict=False):
        label.set_color(colour)

    regions = ["Whole image", "Top left", "Top right", "Bottom left", "Bottom right"]
    starts = (word_count + 2) * np.arange(len(regions))
    heights = encoder.transform(LocalFeatures.from_batch(batch))[0].cpu()
    panels["H"].bar((starts[:, None] + np.arange(word_count)).ravel(), heights, color=COLOURS[:word_count], lw=0)
    panels["H"].set(xlabel="Region and word", ylabel="Weighted count")
    panels["H"].set_xticks(starts + (word_count - 1) / 2, regions)
    panels["H"].grid(False, axis="x")
    return figure


@with_book_style
def plot_pyramid_accuracy(results: Mapping[tuple[int, int], Result]) -> Figure:
    """Plot accuracy against codebook size and against the number of pyramid levels.

    Parameters
    ----------
    results : Mapping[tuple[int, int], Result]
        The results, keyed by `(words, levels)`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    accuracies = {key: 100 * result.mean_class_accuracy for key, result in results.items()}
    figure, panels = create_figure(3.2, 1, 2, sharey=True)
    parameter_names = ("Words", "Levels")
    for axis, axes in enumerate(panels):
        for marker, fixed_value in zip("osD^v<>", sorted({key[1 - axis] for key in accuracies}), strict=False):
            keys = sorted(key for key in accuracies if key[1 - axis] == fixed_value)
            axes.plot(
                [key[axis] for key in keys], [accuracies[key] for key in keys], marker=marker, label=str(fixed_value)
            )
        axes.set(xlabel=("Words in the codebook", "Levels in the pyramid")[axis], xscale=("log", "linear")[axis])
        ticks = sorted({key[axis] for key in accuracies})
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.legend(title=parameter_names[1 - axis])
    panels[0].set(ylabel=ACCURACY_LABEL)
    first_result = next(iter(results.values()))
    figure.suptitle(f"{first_result.method} on {first_result.dataset_title}")
    return figure
