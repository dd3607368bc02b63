"""Box-and-arrow diagrams, and a timeline."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from scene_lib.report.style import COLOURS, create_figure, with_book_style


@with_book_style
def draw_flowchart(*chains: dict[str, str]) -> Figure:
    """Draw a flowchart with one row of boxes per chain.

    Parameters
    ----------
    *chains : dict[str, str]
        Each maps a step's title to its description, in order.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(1.1 * len(chains))
    axes.set(xlim=(0, max(map(len, chains))), ylim=(len(chains), 0))
    axes.set_axis_off()
    for row, chain in enumerate(chains):
        for column, (title, description) in enumerate(chain.items()):
            colour = COLOURS[row % len(COLOURS)]
            box = FancyBboxPatch((column + 0.1, row + 0.12), 0.8, 0.76, "round,pad=0.02", fc=(*colour, 0.12), ec=colour)
            axes.add_patch(box)
            axes.text(column + 0.5, row + 0.3, title, ha="center", va="center", weight="bold", size=9)
            axes.text(column + 0.5, row + 0.62, description, ha="center", va="center", size=8)
            if column:
                arrow = {"arrowstyle": "-|>", "color": "0.2", "shrinkA": 0, "shrinkB": 0}
                axes.annotate("", (column + 0.08, row + 0.5), (column - 0.08, row + 0.5), arrowprops=arrow)
    return figure


@with_book_style
def draw_timeline(lanes: Mapping[str, Mapping[int, str]]) -> Figure:
    """Draw a vertical timeline with one column per lane, earliest year at the top.

    Parameters
    ----------
    lanes : Mapping[str, Mapping[int, str]]
        Maps a column's title to its events, keyed by year.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    years = [year for lane in lanes.values() for year in lane]
    figure, (axes,) = create_figure(0.6 + 0.2 * (max(years) - min(years)))
    for column, (lane, colour) in enumerate(zip(lanes.values(), COLOURS, strict=False)):
        axes.plot([column] * len(lane), list(lane), "o-", color=colour)
        for year, text in lane.items():
            axes.annotate(text, (column, year), (7, 0), textcoords="offset points", va="center", size=8.5)
    axes.set(xlim=(-0.08, len(lanes)), ylim=(max(years) + 1, min(years) - 1), ylabel="Year")
    axes.set_xticks(range(len(lanes)), list(lanes), ha="left", weight="bold")
    axes.set_yticks(range(min(years) + min(years) % 2, max(years) + 1, 2))
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.grid(False, axis="x")
    return figure
