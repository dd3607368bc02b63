"""Figures of unsupervised feature learners. Each model is a fitted pipeline whose last step is the learner."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.pipeline import Pipeline

from scene_lib.report.style import create_figure, show_image, with_book_style

PATCH_SIZE, PATCH_COUNT = 8, 14


def _build_montage(patches: torch.Tensor, column_count: int) -> np.ndarray:
    """Tile flattened square patches in a grid, separated by one pixel of NaN."""
    squares = torch.nn.functional.pad(
        patches.view(-1, column_count, PATCH_SIZE, PATCH_SIZE), (0, 1, 0, 1), value=torch.nan
    )
    return squares.transpose(1, 2).reshape(-1, column_count * (PATCH_SIZE + 1))[:-1, :-1].cpu().numpy()


def _normalise_contrast(patches: torch.Tensor) -> torch.Tensor:
    return patches / patches.abs().amax(1, keepdim=True).clamp_min(1e-12)


@with_book_style
def plot_filters(models: Mapping[str, Pipeline], column_count: int = 4) -> Figure:
    """Plot the first 32 filters of each learner, each normalised to [-1, 1].

    Parameters
    ----------
    models : Mapping[str, Pipeline]
        The fitted pipelines, keyed by title.
    column_count : int, default=4
        The number of panels per row.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    row_count = math.ceil(len(models) / column_count)
    figure, panels = create_figure(1.25 * row_count, row_count, column_count)
    for axes in panels[len(models) :]:
        axes.set_axis_off()
    for axes, (name, model) in zip(panels, models.items(), strict=False):
        show_image(
            axes, _build_montage(_normalise_contrast(model[-1].filters()[:32]), 8), name, cmap="gray", vmin=-1, vmax=1
        )
    return figure


def _plot_patch_rows(models: Mapping[str, Pipeline], photo: Image.Image, method_name: str) -> Figure:
    """Plot a row of patches of `photo` above the output of each learner's `method_name`, on a common scale."""
    patch_rows: dict[str, torch.Tensor] = {}
    for name, model in models.items():
        descriptors, scale = model[:-1].transform([photo]).gather_batches().descriptors[0], model[-2].scale
        patches = descriptors[len(descriptors) // 3 :: len(descriptors) // (2 * PATCH_COUNT)][:PATCH_COUNT]
        patch_rows |= {"patches": patches / scale, name: getattr(model[-1], method_name)(patches) / scale}
    figure, panels = create_figure(0.5 * len(patch_rows), len(patch_rows))
    for axes, (name, patches) in zip(panels, patch_rows.items(), strict=True):
        show_image(
            axes, _build_montage(patches, PATCH_COUNT), cmap="gray", vmin=-2.5, vmax=2.5, interpolation="nearest"
        )
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    return figure


@with_book_style
def plot_reconstructions(models: Mapping[str, Pipeline], photo: Image.Image) -> Figure:
    """Plot whitened patches and each model's reconstruction of them.

    Parameters
    ----------
    models : Mapping[str, Pipeline]
        The fitted pipelines, keyed by title.
    photo : PIL.Image.Image
        The source of the patches.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    return _plot_patch_rows(models, photo, "rebuild")


@with_book_style
def plot_samples(models: Mapping[str, Pipeline], photo: Image.Image) -> Figure:
    """Plot whitened patches and the samples of each Boltzmann machine's Markov chains, initialised at those patches.

    Parameters
    ----------
    models : Mapping[str, Pipeline]
        The fitted pipelines, keyed by title.
    photo : PIL.Image.Image
        The source of the patches.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    return _plot_patch_rows(models, photo, "sample")


@with_book_style
def plot_learning_curves(models: Mapping[str, Pipeline]) -> Figure:
    """Plot the validation reconstruction error before training and after each epoch, one panel per training stage.

    Parameters
    ----------
    models : Mapping[str, Pipeline]
        The fitted pipelines, keyed by title.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    stages = sorted({stage for model in models.values() for stage in model[-1].curves_})
    figure, panels = create_figure(3, 1, len(stages), sharey=True)
    lines = {}
    for index, (name, model) in enumerate(models.items()):
        for stage, curve in model[-1].curves_.items():
            axes, style = panels[stages.index(stage)], {"color": f"C{index}", "marker": "osD^v<>"[index % 7]}
            (lines[name],) = axes.plot(100 * np.array(curve), markersize=4, **style)
            axes.set(title=stage.capitalize(), xlabel="Epoch")
            axes.xaxis.get_major_locator().set_params(integer=True)
    panels[0].set(ylabel="Unexplained variance (%)", ylim=(0, None))
    figure.legend(lines.values(), lines, loc="outside right center")
    return figure
