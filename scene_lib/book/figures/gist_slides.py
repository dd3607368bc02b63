"""Recorded confusion matrices beside those of the course slides.

A record is a result stored as a JSON file. The slides are the course slides whose GIST results the book reproduces.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scene_lib.book.figures.gist_confusions import load_published_confusion
from scene_lib.evaluation.result import Result
from scene_lib.report.style import create_figure, show_image, with_book_style


@with_book_style
def plot_confusion_matrices(*records: Result) -> Figure:
    """Plot each record's confusion matrix in percent, with the slides' matrix on its right.

    Parameters
    ----------
    *records : Result
        Results on one dataset, one per row.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    classes = records[0].classes
    figure, panels = create_figure(
        1 + len(records) * (0.4 + 0.24 * len(classes)), len(records), 2, sharex=True, sharey=True
    )
    for record, recorded_axes, published_axes in zip(records, panels[::2], panels[1::2], strict=True):
        _draw_confusion_matrix(recorded_axes, record.confusion, f"{record.title}, recorded")
        _draw_confusion_matrix(published_axes, load_published_confusion(record.method, record.dataset)[1], "The slides")
        recorded_axes.set(ylabel="True class")
    panels[0].set_yticks(range(len(classes)), classes)
    for axes in panels[-2:]:
        axes.set_xticks(range(len(classes)), classes, rotation=35, ha="right")
        axes.set(xlabel="Predicted class")
    return figure


def _draw_confusion_matrix(axes: Axes, confusion: np.ndarray, title: str) -> None:
    # The square root makes small off-diagonal values visible.
    show_image(axes, np.sqrt(confusion), f"{title}: {confusion.diagonal().mean():.1%}", cmap="Blues", vmin=0, vmax=1)
    axes.set_aspect("auto")
    for row, column in np.argwhere(confusion >= 0.005):
        colour = "white" if confusion[row, column] > 0.36 else "black"
        axes.text(column, row, f"{100 * confusion[row, column]:.0f}", ha="center", va="center", color=colour, size=8)
