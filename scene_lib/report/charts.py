"""The chart of the HTML report.

Cold-cache time is measured as if no features were cached, so it includes their extraction.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from scene_lib.evaluation.result import Result
from scene_lib.report.style import COLOURS, create_figure, with_book_style

ACCURACY_LABEL = "Mean-class accuracy (%)"


@with_book_style
def plot_accuracy_against_cost(results: Sequence[Result]) -> Figure:
    """Plot accuracies with their 95% intervals against cold-cache run time.

    Parameters
    ----------
    results : Sequence[Result]
        The results, which are numbered in this order. The legend lists the first twelve.

    Returns
    -------
    StyledFigure
        The chart, with a logarithmic time axis.
    """
    figure, (axes,) = create_figure(3.8)
    for rank, result in enumerate(results, 1):
        point = max(result.seconds, 0.01), 100 * result.mean_class_accuracy
        colour = COLOURS[(rank - 1) % len(COLOURS)]
        axes.plot([point[0]] * 2, 100 * np.array(result.interval), color=colour, alpha=0.6)
        axes.plot(*point, "o", color=colour, label=f"{rank}. {result.title[:32]}" if rank <= 12 else None)
        axes.annotate(str(rank), point, (5, 2), textcoords="offset points")
    axes.set(xscale="log", xlabel="Seconds for one split", ylabel=ACCURACY_LABEL)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    figure.legend(loc="outside right upper", frameon=False)
    return figure
