"""The Matplotlib style and helpers that all figures use."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
import seaborn as sns
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

Arguments = ParamSpec("Arguments")

COLOURS = sns.color_palette("colorblind")
WIDTH = 7.5
STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper", font_scale=1.1),
    "axes.prop_cycle": cycler(color=COLOURS),
    "figure.constrained_layout.use": True,
    "font.family": "DejaVu Sans",
    "grid.color": "0.9",
    "image.cmap": "viridis",
    # Class names come from users, and may contain dollar signs.
    "text.parse_math": False,
}


@dataclass(frozen=True, repr=False)
class StyledFigure:
    """A Matplotlib figure that a notebook displays as JPEG if it contains photographs, else as a 256-colour PNG."""

    figure: Figure

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        has_photographs = any(image.get_size()[0] > 100 for axes in self.figure.axes for image in axes.images)
        with mpl.rc_context(STYLE), io.BytesIO() as rendered, io.BytesIO() as encoded:
            self.figure.savefig(rendered, format="png", dpi=120, bbox_inches="tight")
            image, image_format = Image.open(rendered).convert("RGB"), "jpeg" if has_photographs else "png"
            (image if has_photographs else image.quantize(method=Image.Quantize.FASTOCTREE)).save(
                encoded, image_format, quality=85
            )
            return {f"image/{image_format}": encoded.getvalue(), "text/plain": "<Picture>"}


def with_book_style(plot_function: Callable[Arguments, Figure]) -> Callable[Arguments, StyledFigure]:
    """Decorate a plotting function to run in the book's style, without changing the global `rcParams`.

    Parameters
    ----------
    plot_function : Callable[Arguments, Figure]
        A function that returns a Matplotlib figure.

    Returns
    -------
    callable
        The same function, returning a `StyledFigure`.
    """

    @wraps(plot_function)
    def plot_with_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> StyledFigure:
        with mpl.rc_context(STYLE):
            return StyledFigure(plot_function(*args, **kwargs))

    return plot_with_style


def create_figure(height: float, row_count: int = 1, column_count: int = 1, **options: Any) -> tuple[Figure, Any]:
    """Create a page-width figure with a grid of axes.

    Parameters
    ----------
    height : float
        The figure's height in inches.
    row_count : int, default=1
        The number of rows of axes.
    column_count : int, default=1
        The number of columns of axes.
    **options
        Passed to `Figure.subplots`.

    Returns
    -------
    figure : Figure
        The new figure.
    panels : ndarray of shape (row_count * column_count,)
        Its axes, in row-major order.
    """
    figure = Figure(figsize=(WIDTH, height))
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options).ravel()


def show_image(axes: Axes, image: Any, title: str = "", **options: Any) -> Any:
    """Draw an image without ticks or grid lines.

    Parameters
    ----------
    axes : Axes
        The target axes.
    image : object
        A PIL image, or an array of shape `(height, width)` or `(height, width, 3)`.
    title : str, default=""
        The title of the axes.
    **options
        Passed to `Axes.imshow`.

    Returns
    -------
    AxesImage
        The artist, for use in a colour bar.
    """
    axes.set(title=title, xticks=[], yticks=[])
    axes.grid(False)
    return axes.imshow(image, **options)
