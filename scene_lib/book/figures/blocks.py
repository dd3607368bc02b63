"""Figures of a small network's layers."""

from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch.nn.functional import pad

from scene_lib.data.scenes import as_scenes
from scene_lib.data.views import create_sliding_crops
from scene_lib.networks.blocks.responses import RECEPTIVE_FIELD_SIZES, strongest_patches
from scene_lib.networks.blocks.small import POOLINGS
from scene_lib.report.style import create_figure, show_image, with_book_style
from scene_lib.runtime import devices


@with_book_style
def plot_pooling_layers(map_size: int = 8) -> Figure:
    """Plot a random feature map and each pooling layer's output in training mode.

    Deformation pooling has a cost of 2 for a displacement of one position.

    Parameters
    ----------
    map_size : int, default=8
        The height and width of the input map.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(1.9, 1, len(POOLINGS) + 1)
    with devices.seed_global_generators(0), torch.no_grad():
        input_map = (9.9 * torch.rand(1, 1, map_size, map_size, device=devices.CPU) ** 3).floor()
        layers: dict[str, Any] = {name: build_layer(1) for name, build_layer in POOLINGS.items()}
        layers["deformation"].costs[2:] = 2
        maps = {"input": input_map} | {name: layer(input_map) for name, layer in layers.items()}
    for axes, (name, values) in zip(panels, maps.items(), strict=True):
        show_image(axes, values[0, 0], name.capitalize(), cmap="Blues", vmin=0, vmax=16)
        for row, row_values in enumerate(values[0, 0].tolist()):
            for column, value in enumerate(row_values):
                axes.text(column, row, f"{round(value, 1):g}", ha="center", va="center", size=7)
    return figure


@with_book_style
def plot_filter_responses(model: Any, photos: list[Image.Image], filter_count: int = 8) -> Figure:
    """Plot the greyscale patches that maximally activate some filters of each convolution, one row per filter.

    Parameters
    ----------
    model : Pipeline
        A fitted `small-cnn`.
    photos : list[PIL.Image.Image]
        The images that are searched for patches.
    filter_count : int, default=8
        The number of filters per layer.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    scenes = as_scenes([photo.convert("L") for photo in photos])
    crops = [
        crop
        for scene in scenes
        for crop_fraction, count in ((1, 1), (0.5, 2), (0.33, 3))
        for crop in create_sliding_crops(scene, crop_fraction, count)
    ]
    figure, panels = create_figure(3.6, 1, len(RECEPTIVE_FIELD_SIZES))
    for stage, axes in enumerate(panels):
        patches, activations = strongest_patches(model[-1], crops, stage)
        top_patches = patches[activations[:, -1].topk(filter_count).indices]
        montage = pad(top_patches, (0, 0, *[0, 1 + stage] * 2), value=255).transpose(1, 2).flatten(2, 3).flatten(0, 1)
        show_image(
            axes, montage.byte(), f"Layer {stage + 1}: {RECEPTIVE_FIELD_SIZES[stage]} pixels", interpolation="nearest"
        )
    panels[0].set(ylabel="Filters")
    return figure
