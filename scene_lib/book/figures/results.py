"""Figures of evaluation results.

A method's control is the baseline that it is compared with: a linear probe on the same backbone. Points are percentage
points. "The part" is the component that an ablation removes. Cold-cache time is measured as if no features were cached,
so it includes their extraction. `Result.unused` counts the images in neither the training set nor the test set.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from scene_lib.evaluation.comparison import Comparison
from scene_lib.evaluation.result import Result
from scene_lib.report.charts import ACCURACY_LABEL
from scene_lib.report.style import COLOURS, create_figure, with_book_style


def _plot_paired_differences(pairs_per_panel: Sequence[Mapping[str, tuple[Result, Result]]], x_label: str) -> Figure:
    titles = list(dict.fromkeys(title for pairs in pairs_per_panel for title in pairs))
    figure, panels = create_figure(1.1 + 0.28 * len(titles), 1, len(pairs_per_panel), sharey=True)
    for axes, pairs in zip(panels, pairs_per_panel, strict=True):
        axes.axvline(0, color="0.3", linewidth=1)
        for title, (result, baseline) in pairs.items():
            gain, row = result.versus(baseline), titles.index(title)
            axes.plot([100 * gain.low, 100 * gain.high], [row, row], color=COLOURS[0])
            axes.plot(100 * gain.value, row, "o", color=COLOURS[0])
            axes.set(title=result.dataset_title, xlabel=x_label)
    panels[0].set(yticks=range(len(titles)), yticklabels=titles, ylim=(len(titles) - 0.5, -0.5))
    return figure


@with_book_style
def plot_gains_over_controls(*tables: Comparison) -> Figure:
    """Plot each method's gain over its control, with the paired 95% interval.

    Parameters
    ----------
    *tables : Comparison
        One comparison per panel.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    return _plot_paired_differences([table.with_controls() for table in tables], "Points over the control")


@with_book_style
def plot_paired_gains(
    *pairs_per_panel: Mapping[str, tuple[Result, Result]], measure: str = "Points gained by the part"
) -> Figure:
    """Plot the accuracy difference within each pair of results, with the paired 95% interval.

    Parameters
    ----------
    *pairs_per_panel : Mapping[str, tuple[Result, Result]]
        One mapping per panel, from a row's title to `(result, baseline)`.
    measure : str, default="Points gained by the part"
        The label of the x-axis.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    return _plot_paired_differences(pairs_per_panel, measure)


@with_book_style
def plot_accuracy_curves(series: Mapping[str, Sequence[Result]], x_values: Sequence[object], x_label: str) -> Figure:
    """Plot accuracy with its 95% interval against a parameter, one line per series.

    Parameters
    ----------
    series : Mapping[str, Sequence[Result]]
        Maps a line's label to one result per value in `x_values`.
    x_values : Sequence[object]
        The parameter's values, which are spaced evenly.
    x_label : str
        The label of the x-axis.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(3.2)
    for (name, results), marker in zip(series.items(), "osD^v", strict=False):
        (line,) = axes.plot([100 * result.mean_class_accuracy for result in results], marker=marker, label=name)
        low, high = 100 * np.array([result.interval for result in results]).T
        axes.fill_between(range(len(x_values)), low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xticks=range(len(x_values)), xticklabels=list(map(str, x_values)), xlabel=x_label, ylabel=ACCURACY_LABEL)
    axes.legend()
    return figure


@with_book_style
def plot_backbone_costs(*tables: Comparison) -> Figure:
    """Plot each backbone's accuracy against its cold-cache time per image.

    Parameters
    ----------
    *tables : Comparison
        One comparison per panel.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(3.6, 1, len(tables), sharex=True)
    for axes, table in zip(panels, tables, strict=True):
        for result, marker in zip(sorted(table, key=lambda record: record.backbone or ""), "osD^vP", strict=False):
            value, bounds = 100 * result.mean_class_accuracy, 100 * np.array(result.interval)[:, None]
            milliseconds = 1000 * result.seconds / (len(result.labels) - result.unused)
            axes.errorbar(milliseconds, value, abs(bounds - value), marker=marker, label=result.backbone)
        axes.set(title=table[0].dataset_title, xscale="log", xlabel="Milliseconds an image")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    panels[0].set(ylabel=ACCURACY_LABEL)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


@with_book_style
def plot_confusion_matrix(result: Result) -> Figure:
    """Plot a row-normalised confusion matrix in percent.

    Parameters
    ----------
    result : Result
        The evaluation result.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(2 + 0.33 * len(result.classes))
    percentages = 100 * result.confusion
    annotations = np.where(percentages >= 0.5, percentages.round().astype(int).astype(str), "")
    tick_labels = {"xticklabels": result.classes, "yticklabels": result.classes}
    colour_bar_options = {"label": "Share of the true class (%)"}
    sns.heatmap(
        percentages,
        vmin=0,
        vmax=100,
        cmap="Blues",
        annot=annotations,
        fmt="",
        cbar_kws=colour_bar_options,
        ax=axes,
        **tick_labels,
    )
    axes.set(xlabel="Predicted class", ylabel="True class", title=f"{result.title} on {result.dataset_title}")
    axes.set_xticklabels(result.classes, rotation=35, ha="right")
    return figure


@with_book_style
def plot_split_accuracies(result: Result) -> Figure:
    """Plot each split's accuracy, with the mean and its 95% interval.

    Parameters
    ----------
    result : Result
        The evaluation result.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(2.6)
    axes.axhspan(*100 * np.array(result.interval), color=COLOURS[0], alpha=0.15, label="95% interval of the mean")
    axes.axhline(100 * result.mean_class_accuracy, color=COLOURS[0], label="Mean")
    axes.plot(result.seeds, 100 * result.split_accuracies, "o", color=COLOURS[1], label="One split")
    axes.set(xlabel="Seed of the split", ylabel=ACCURACY_LABEL, xticks=result.seeds)
    axes.set_title(f"{result.title} on {result.dataset_title}")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
