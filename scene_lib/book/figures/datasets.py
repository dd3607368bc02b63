"""Figures of datasets."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from scene_lib.data.benchmarks import BENCHMARKS
from scene_lib.data.scenes import Scenes
from scene_lib.evaluation.result import Result
from scene_lib.report.style import create_figure, show_image, with_book_style


@with_book_style
def plot_class_examples(scenes: Scenes, image_index: int = 0) -> Figure:
    """Plot one image of each class.

    Parameters
    ----------
    scenes : Scenes
        The dataset.
    image_index : int, default=0
        The index of the image within its class.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    column_count = 4 if len(scenes.classes) % 5 else 5
    row_count = -(-len(scenes.classes) // column_count)
    figure, panels = create_figure(row_count * 6.8 / column_count + 0.3, row_count, column_count)
    for axes, label in zip(panels, scenes.classes, strict=False):
        show_image(axes, scenes[scenes.labels == label][image_index].image(), label)
    for axes in panels[len(scenes.classes) :]:
        axes.set_axis_off()
    figure.suptitle(scenes.about.title)
    return figure


@with_book_style
def plot_colour_and_depth(scenes: Scenes) -> Figure:
    """Plot each scene's image above its depth map.

    Parameters
    ----------
    scenes : Scenes
        Scenes with depth.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(3.4, 2, len(scenes))
    for scene, colour_axes, depth_axes in zip(scenes, panels, panels[len(scenes) :], strict=False):
        show_image(colour_axes, scene.image(), scene.label)
        artist = show_image(depth_axes, scene.depth(), norm=LogNorm(1, 64))
    figure.colorbar(
        artist, ax=panels[len(scenes) :], label="Depth (m)", ticks=[1, 4, 16, 64], format="%d"
    ).minorticks_off()
    figure.suptitle(scenes.about.title)
    return figure


@with_book_style
def plot_class_sizes(*names: str) -> Figure:
    """Plot the number of images per class, one panel per benchmark.

    Parameters
    ----------
    *names : str
        The benchmarks' names.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(3.4, 1, len(names), sharex=True)
    for axes, name in zip(panels, names, strict=True):
        labels, counts = zip(*sorted(BENCHMARKS[name].counts.items(), key=lambda item: item[1]), strict=True)
        axes.barh(np.array(labels), counts)
        axes.set(title=name, xlabel="Images")
        axes.grid(False, axis="y")
    return figure


@with_book_style
def plot_class_ambiguity(distances: np.ndarray, result: Result, annotation_count: int = 5) -> Figure:
    """Plot each class pair's confusion rate against the distance between the class centroids.

    Parameters
    ----------
    distances : np.ndarray
        Shape `(classes, classes)`: the centroid distances, in class radii.
    result : Result
        The result that provides the confusion matrix.
    annotation_count : int, default=5
        The number of most confused pairs to annotate.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    pairs, confusion_percent = np.triu_indices(len(distances), 1), 50 * (result.confusion + result.confusion.T)
    figure, (axes,) = create_figure(3.6)
    axes.plot(distances[pairs], confusion_percent[pairs], "o", alpha=0.6)
    for pair in sorted(zip(*pairs, strict=True), key=lambda pair: -confusion_percent[pair])[:annotation_count]:
        text, position = (
            " and ".join(result.classes[class_index] for class_index in pair),
            (distances[pair], confusion_percent[pair]),
        )
        axes.annotate(text, position, (6, -2), textcoords="offset points", size=8)
    axes.set(xlabel="Distance between the centres, in class radii", ylabel="Mistaken for each other (%)")
    return figure
