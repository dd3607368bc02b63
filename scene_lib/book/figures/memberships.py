"""Figures of class-membership probabilities and typicality.

An image's typicality is its summed kernel similarity to the images of its class.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import ImageOps

from scene_lib.book.experiments.memberships import Memberships
from scene_lib.book.experiments.typicality import sort_by_typicality
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.parts import Step
from scene_lib.report.style import create_figure, show_image, with_book_style

COLUMN_COUNT = 6


@with_book_style
def plot_class_probabilities(memberships: Memberships, label: str) -> Figure:
    """Plot a stacked bar of probabilities for each image of one class, highest mean probability at the bottom.

    Parameters
    ----------
    memberships : Memberships
        The test images' class probabilities.
    label : str
        The true class of the images to plot.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    members = memberships.select_class(label)
    figure, (axes,) = create_figure(2.7)
    edges, baseline = np.arange(len(members) + 1), np.zeros(len(members))
    for column in np.argsort(-members.probabilities.mean(0)):
        top = baseline + 100 * members.probabilities[:, column]
        axes.stairs(top, edges, baseline=baseline, fill=True, label=memberships.classes[column], linewidth=0)
        baseline = top
    axes.set(xlim=(0, len(members)), ylim=(0, 100), xlabel=f"Test images of {label}", ylabel="Probability (%)")
    axes.set_title(memberships.scenes.about.title)
    axes.grid(False)
    figure.legend(loc="outside right center", frameon=False, reverse=True)
    return figure


@with_book_style
def plot_predictions(memberships: Memberships, image_count: int = 2 * COLUMN_COUNT) -> Figure:
    """Plot the first images, each titled with its label and its two most probable classes.

    Parameters
    ----------
    memberships : Memberships
        The test images' class probabilities.
    image_count : int, default=2 * COLUMN_COUNT
        The maximum number of images.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    memberships = memberships[:image_count]
    titles = [
        "\n".join(
            [
                f"Label: {scene.label}",
                *(
                    f"{memberships.classes[class_index]} {probabilities[class_index]:.0%}"
                    for class_index in ranking[:2]
                ),
            ]
        )
        for scene, probabilities, ranking in zip(
            memberships.scenes, memberships.probabilities, memberships.ranking, strict=True
        )
    ]
    return _plot_image_grid(memberships.scenes.items, titles)


@with_book_style
def plot_typicality_extremes(descriptor: Step, scenes: Scenes, labels: Sequence[str]) -> Figure:
    """Plot the three most typical and three least typical images of each class.

    Parameters
    ----------
    descriptor : Step
        The feature extractor that defines typicality.
    scenes : Scenes
        The labelled images.
    labels : Sequence[str]
        The classes, one per row.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    ranked = [sort_by_typicality(descriptor, scenes, label) for label in labels]
    selected = [(members, rank % len(members)) for members in ranked for rank in (0, 1, 2, -3, -2, -1)]
    titles = [f"{members[rank].label}\n{rank + 1} of {len(members)}" for members, rank in selected]
    return _plot_image_grid([members[rank] for members, rank in selected], titles)


def _plot_image_grid(scenes: Sequence[Scene], titles: Sequence[str]) -> Figure:
    row_count = max(1, -(-len(scenes) // COLUMN_COUNT))
    figure, panels = create_figure(1.7 * row_count, row_count, COLUMN_COUNT)
    for axes, scene, title in zip(panels, scenes, titles, strict=False):
        show_image(axes, ImageOps.pad(scene.image(256), (256, 256), color="silver"))
        axes.set_title(title, size=8)
    for axes in panels[len(scenes) :]:
        axes.set_axis_off()
    if not scenes:
        figure.suptitle("There are no such images.")
    return figure
