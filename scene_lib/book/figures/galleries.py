"""Rows of captioned images."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from scene_lib.data.scene import Scene
from scene_lib.report.style import create_figure, show_image, with_book_style

MAX_IMAGES, THUMBNAIL_SIZE = 4, 320


@with_book_style
def plot_captioned_images(scenes: Mapping[str, Scene]) -> Figure:
    """Plot the first `MAX_IMAGES` scenes in a row.

    Parameters
    ----------
    scenes : Mapping[str, Scene]
        The scenes, keyed by caption.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(2.3, 1, min(len(scenes), MAX_IMAGES))
    for axes, (caption, scene) in zip(panels, scenes.items(), strict=False):
        thumbnail = scene.image(THUMBNAIL_SIZE)
        thumbnail.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        show_image(axes, thumbnail, caption)
    return figure
