"""Figures of networks' inputs, feature maps and weights.

A cell is one position of a feature map.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from scene_lib.data.scenes import Scenes
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.pca import PCA
from scene_lib.features.backbone import ConvCells
from scene_lib.features.contours import draw_contours
from scene_lib.heat_maps import HeatMap
from scene_lib.networks.fine_tuning import Augment
from scene_lib.networks.network import LearnedFeature
from scene_lib.report.style import COLOURS, create_figure, show_image, with_book_style
from scene_lib.runtime import devices

INPUT_SIZE = 224


@with_book_style
def plot_feature_maps(photo: Image.Image, extractors: dict[str, ConvCells]) -> Figure:
    """Plot an image beside its feature maps, with the first three principal components as RGB.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    extractors : dict[str, ConvCells]
        The feature-map extractors, keyed by title.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(7.2 / (len(extractors) + 1) + 0.5, 1, len(extractors) + 1)
    show_image(panels[0], photo.resize((448, 448)), "Input")
    for axes, (title, extractor) in zip(panels[1:], extractors.items(), strict=True):
        (batch,) = extractor.transform([photo])
        colours = PCA(3, whiten=True).fit_transform(batch.descriptors[0]).mul(1.5).sigmoid().cpu()
        map_size = math.isqrt(len(colours))
        show_image(
            axes,
            colours.view(map_size, map_size, 3),
            f"{title}\n{map_size} × {map_size} cells",
            interpolation="nearest",
        )
    return figure


@with_book_style
def plot_augmented_views(photo: Image.Image, augment: Augment, view_count: int = 4) -> Figure:
    """Plot an image beside random augmentations of it.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    augment : Augment
        The augmentation used in fine-tuning.
    view_count : int, default=4
        The number of augmented views.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(7.2 / (view_count + 1) + 0.35, 1, view_count + 1)
    pixels = np.array(photo.resize((INPUT_SIZE, INPUT_SIZE)))
    with devices.seed_global_generators(0):
        views = augment(torch.from_numpy(pixels).permute(2, 0, 1).float().expand(view_count, -1, -1, -1), INPUT_SIZE)
    show_image(panels[0], pixels, "Input")
    for index, (axes, view) in enumerate(zip(panels[1:], views, strict=True), 1):
        show_image(axes, view.permute(1, 2, 0).byte(), f"View {index}")
    return figure


@with_book_style
def plot_heat_maps(photos: Sequence[Image.Image], maps: Mapping[str, Sequence[HeatMap]]) -> Figure:
    """Plot heat maps over their images, one row per image. Each map has an independent colour scale.

    Parameters
    ----------
    photos : Sequence[PIL.Image.Image]
        The input images.
    maps : Mapping[str, Sequence[HeatMap]]
        Maps a column's title to one heat map per image.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    column_count = len(maps) + 1
    figure, panels = create_figure(len(photos) * (7.2 / column_count + 0.45), len(photos), column_count)
    for row, photo in enumerate(photos):
        resized = photo.resize((INPUT_SIZE, INPUT_SIZE))
        show_image(panels[row * column_count], resized, "Input")
        for column, (title, image_maps) in enumerate(maps.items(), 1):
            axes, (label, values) = panels[row * column_count + column], image_maps[row]
            extent = show_image(axes, resized.convert("L"), f"{title}\n{label}", cmap="gray").get_extent()
            axes.imshow(values, "inferno", alpha=0.6, extent=extent, interpolation="catrom")
    return figure


@with_book_style
def plot_contours(photo: Image.Image, sigma: float = 1.5) -> Figure:
    """Plot an image beside the three channels of its weighted line drawing.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    sigma : float, default=1.5
        The standard deviation of the edge detector's Gaussian, in pixels.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(2.15, 1, 4)
    resized = photo.resize((INPUT_SIZE, INPUT_SIZE))
    show_image(panels[0], resized, "Input")
    channels = draw_contours(resized, sigma, weighted=True).split()
    for axes, channel, title in zip(panels[1:], channels, ("Contours", "Ribbon symmetry", "Separation"), strict=True):
        show_image(axes, channel, title, cmap="gray", vmin=0, vmax=255)
    return figure


@with_book_style
def plot_patch_scales(photo: Image.Image, image_sizes: Sequence[int]) -> Figure:
    """Plot the position and content of the central 224-pixel patch at each image size.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    image_sizes : Sequence[int]
        The sizes in pixels to which the image is resized, one per column.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(2 * 7.2 / len(image_sizes) + 0.4, 2, len(image_sizes))
    for image_axes, patch_axes, size in zip(panels, panels[len(image_sizes) :], image_sizes, strict=False):
        resized, start = photo.resize((size, size)), (size - INPUT_SIZE) // 2
        show_image(image_axes, resized, f"Image at {size}")
        image_axes.add_patch(
            Rectangle((start, start), INPUT_SIZE - 2, INPUT_SIZE - 2, fill=False, color=COLOURS[1], linewidth=2)
        )
        show_image(patch_axes, resized.crop((start, start, start + INPUT_SIZE, start + INPUT_SIZE)))
    return figure


@with_book_style
def plot_image_grid(images: Mapping[str, Image.Image], column_count: int = 3) -> Figure:
    """Plot titled images in a grid.

    Parameters
    ----------
    images : Mapping[str, PIL.Image.Image]
        The images, keyed by title.
    column_count : int, default=3
        The number of images per row.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    row_count = math.ceil(len(images) / column_count)
    figure, panels = create_figure(row_count * (7.2 / column_count + 0.2), row_count, column_count)
    for axes, (title, image) in zip(panels, images.items(), strict=False):
        show_image(axes, image, title.capitalize())
    return figure


@with_book_style
def plot_classifier_weights(models: Mapping[str, Any], feature_count: int = 96) -> Figure:
    """Plot the absolute weights of each network's classification layer.

    Parameters
    ----------
    models : Mapping[str, object]
        Fitted pipelines that end in a network, keyed by title.
    feature_count : int, default=96
        The number of leading features to plot.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(1.25 * len(models) + 0.3, len(models))
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        head, net = model[-1].build_trained_head()
        magnitudes = head.get_classifiers(net)[0].weight[:, :feature_count].abs().cpu()
        figure.colorbar(show_image(axes, magnitudes, title, cmap="Blues", vmin=0, aspect="auto"), ax=axes, aspect=6)
        axes.set(ylabel="Class")
    panels[-1].set(xlabel="Feature")
    return figure


@with_book_style
def plot_feature_similarity(models: Mapping[str, Any], scenes: Scenes, max_images: int = 100) -> Figure:
    """Plot each network's cosine-similarity matrix of centred features, with images sorted by class.

    Parameters
    ----------
    models : Mapping[str, object]
        Fitted pipelines that end in a network, keyed by title.
    scenes : Scenes
        The labelled images.
    max_images : int, default=100
        The maximum size of the uniform subsample of `scenes`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(6.6 / len(models) + 0.6, 1, len(models))
    subset = scenes[np.argsort(scenes.labels, kind="stable")[:: math.ceil(len(scenes) / max_images)]]
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        features = LearnedFeature(model[-1]).transform(subset)
        unit_features = normalise_vectors(features - features.mean(0))
        artist = show_image(axes, unit_features @ unit_features.T, title, cmap="RdBu", vmin=-1, vmax=1)
        axes.set(xlabel="Images, by class")
    figure.colorbar(artist, ax=panels, label="Cosine", shrink=0.8)
    return figure
