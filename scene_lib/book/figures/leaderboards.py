"""Figures that compare all methods.

`python -m scene_lib.book.figures.leaderboards FILE` saves the README's figure.

A method's control is the baseline that it is compared with: a linear probe on the same backbone. A card is a method's
metadata in the registry. Points are percentage points.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from scipy.stats import rankdata

from scene_lib.book.figures.results import ACCURACY_LABEL
from scene_lib.evaluation.result import Result
from scene_lib.evaluation.studies import DATASETS
from scene_lib.report.leaderboard import BACKBONE_CATEGORIES, Entry, entries
from scene_lib.report.style import COLOURS, create_figure, with_book_style

ResultPair = tuple[Result, Result]
PositionFunction = Callable[[Entry], tuple[float, float]]


def _get_accuracy_percent(entry: Entry) -> float:
    return 100 * entry.result.mean_class_accuracy


def _draw_markers(
    axes: Axes,
    rows: Sequence[Entry],
    get_position: PositionFunction,
    is_hollow: Callable[[Entry], bool] = lambda _: False,
) -> None:
    """Draw one marker per entry, styled by its backbone category."""
    for category, colour, marker in zip(BACKBONE_CATEGORIES, COLOURS, "so^", strict=False):
        members = [entry for entry in rows if entry.backbone_category == category]
        face_colours = [(1, 1, 1) if is_hollow(entry) else colour for entry in members]
        x, y = np.reshape(list(map(get_position, members)), (-1, 2)).T
        axes.scatter(x, y, 22, face_colours or None, marker=marker, edgecolors=colour, alpha=0.8, zorder=3)
        axes.plot([], [], marker, color=colour, label=category)


def _annotate_methods(axes: Axes, rows: Sequence[Entry], get_position: PositionFunction, above: bool = False) -> None:
    for entry in rows:
        text_options = {"xytext": (-4, 5), "ha": "right"} if above else {"xytext": (6, -3)}
        axes.annotate(
            entry.result.method, get_position(entry), textcoords="offset points", size=7.5, zorder=4, **text_options
        )


def _add_legend(figure: Figure) -> Figure:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


@with_book_style
def plot_accuracy_by_family(*tables: Sequence[Entry]) -> Figure:
    """Plot each method's accuracy in its family's row, with a line at the ResNet-18 linear probe.

    Parameters
    ----------
    *tables : Sequence[Entry]
        One leaderboard per panel. The last determines the order of the families.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    scores: dict[str, list[float]] = {entry.card.family: [] for rows in tables for entry in rows}
    for entry in tables[-1]:
        scores[entry.card.family].append(_get_accuracy_percent(entry))
    families = sorted(scores, key=lambda name: -np.median(scores[name] or [0]))
    figure, panels = create_figure(4.4, 1, len(tables), sharey=True)
    for axes, rows in zip(panels, tables, strict=True):
        _draw_markers(axes, rows, lambda entry: (_get_accuracy_percent(entry), families.index(entry.card.family)))
        (probe,) = (entry for entry in rows if entry.result.method == "imagenet-cnn")
        axes.axvline(_get_accuracy_percent(probe), color="0.3", linewidth=1, linestyle="--")
        axes.set(title=probe.result.dataset_title, xlabel=ACCURACY_LABEL)
    panels[0].set(yticks=range(len(families)), yticklabels=families, ylim=(len(families) - 0.5, -0.5))
    return _add_legend(figure)


def find_pareto_frontier(rows: Sequence[Entry], get_cost: Callable[[Entry], float]) -> list[Entry]:
    """Find the entries that no entry of equal or lower cost outperforms.

    Parameters
    ----------
    rows : Sequence[Entry]
        The leaderboard.
    get_cost : Callable[[Entry], float]
        Returns an entry's cost.

    Returns
    -------
    list[Entry]
        The Pareto-optimal entries, in order of increasing cost.
    """
    optimal: list[Entry] = []
    for entry in sorted(rows, key=lambda entry: (get_cost(entry), -_get_accuracy_percent(entry))):
        if not optimal or _get_accuracy_percent(entry) > _get_accuracy_percent(optimal[-1]):
            optimal.append(entry)
    return optimal


@with_book_style
def plot_accuracy_against_time(rows: Sequence[Entry], min_accuracy: float = 60) -> Figure:
    """Plot accuracy against run time, and annotate the Pareto frontier. Hollow markers were timed without AVX-512.

    Parameters
    ----------
    rows : Sequence[Entry]
        The leaderboard.
    min_accuracy : float, default=60
        Only methods above this accuracy, in percent, are drawn.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    rows = [entry for entry in rows if _get_accuracy_percent(entry) > min_accuracy]
    figure, (axes,) = create_figure(4.6)

    def get_position(entry: Entry) -> tuple[float, float]:
        return entry.result.seconds, _get_accuracy_percent(entry)

    _draw_markers(axes, rows, get_position, lambda entry: entry.lacks_avx512)
    optimal = find_pareto_frontier(rows, lambda entry: entry.result.seconds)
    axes.step(*np.transpose(list(map(get_position, optimal))), where="post", color="0.5", linewidth=1)
    # The annotations of adjacent points on the frontier would overlap.
    annotated = [
        entry
        for entry, successor in pairwise(optimal)
        if _get_accuracy_percent(successor) > _get_accuracy_percent(entry) + 0.7
    ]
    _annotate_methods(axes, [*annotated, optimal[-1]], get_position, above=True)
    axes.set(xscale="log", xlabel="Seconds for one split, from an empty cache", ylabel=ACCURACY_LABEL, xlim=(6, None))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    return _add_legend(figure)


@with_book_style
def plot_accuracy_against_year(rows: Sequence[Entry], min_accuracy: float = 60) -> Figure:
    """Plot each published method's accuracy against its year of publication.

    Parameters
    ----------
    rows : Sequence[Entry]
        The leaderboard.
    min_accuracy : float, default=60
        Only methods above this accuracy, in percent, are drawn.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    rows = [
        entry
        for entry in rows
        if _get_accuracy_percent(entry) > min_accuracy and entry.card.year and entry.card.name != "scene-fusion"
    ]
    figure, (axes,) = create_figure(4)
    _draw_markers(axes, rows, lambda entry: (entry.card.year or 0, _get_accuracy_percent(entry)))
    axes.set(xlabel="Year of the paper", ylabel=ACCURACY_LABEL)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _add_legend(figure)


def compute_ranks(rows: Sequence[Entry]) -> dict[Entry, tuple[float, float]]:
    """Rank the entries that have a published accuracy.

    Parameters
    ----------
    rows : Sequence[Entry]
        The leaderboard.

    Returns
    -------
    dict[Entry, tuple[float, float]]
        Each entry's published rank and measured rank. The highest accuracy has rank 1.
    """
    published_accuracies = {entry: entry.published.accuracy for entry in rows if entry.published}
    published_ranks, measured_ranks = (
        rankdata(-np.array(scores))
        for scores in (list(published_accuracies.values()), list(map(_get_accuracy_percent, published_accuracies)))
    )
    return dict(zip(published_accuracies, zip(published_ranks, measured_ranks, strict=True), strict=True))


@with_book_style
def plot_rank_comparison(rows: Sequence[Entry]) -> Figure:
    """Plot measured rank against published rank.

    Parameters
    ----------
    rows : Sequence[Entry]
        The leaderboard of one dataset.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    rank_pairs, (figure, (axes,)) = compute_ranks(rows), create_figure(5)
    axes.axline((1, 1), slope=1, color="0.7", linewidth=1)
    _draw_markers(axes, list(rank_pairs), rank_pairs.__getitem__)
    _annotate_methods(axes, list(rank_pairs), rank_pairs.__getitem__)
    ticks = [1, *range(5, len(rank_pairs) + 1, 5)]
    axes.set(xlabel="Published rank", xlim=(len(rank_pairs) + 1, -2), xticks=ticks, title=rows[0].result.dataset_title)
    axes.set(ylabel="Measured rank", ylim=(len(rank_pairs) + 1, 0), yticks=ticks)
    return _add_legend(figure)


@with_book_style
def plot_gains_by_backbone(
    methods: Mapping[str, tuple[ResultPair, ResultPair]], backbone_names: Sequence[str]
) -> Figure:
    """Plot each method's gain over the same backbone's linear probe, with its paired 95% interval.

    Parameters
    ----------
    methods : Mapping[str, tuple[ResultPair, ResultPair]]
        Maps a method to its `(result, control)` pair on each of two backbones.
    backbone_names : Sequence[str]
        The titles of the two panels.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    order = sorted(methods, key=lambda name: -Result.versus(*methods[name][0]).value)
    figure, panels = create_figure(1 + 0.17 * len(order), 1, 2, sharey=True, sharex=True)
    for column, (axes, title) in enumerate(zip(panels, backbone_names, strict=True)):
        value, low, high, _ = 100 * np.transpose([Result.versus(*methods[name][column]) for name in order])
        axes.axvline(0, color="0.3", linewidth=1)
        axes.hlines(range(len(order)), low, high, color=COLOURS[0])
        axes.plot(value, range(len(order)), "o", color=COLOURS[0], markersize=4)
        axes.set(title=title, xlabel="Points over the probe")
    panels[0].set(yticks=range(len(order)), yticklabels=order, ylim=(len(order) - 0.5, -0.5))
    return figure


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(plot_accuracy_by_family(*map(entries, DATASETS))._repr_mimebundle_()["image/png"])
