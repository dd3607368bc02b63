"""Figures of the spatial envelope.

The spatial envelope (Oliva and Torralba, 2001) describes a scene by global properties, such as naturalness. A class's
spectral signature is its mean amplitude spectrum.
"""

import numpy as np
from matplotlib.figure import Figure

from scene_lib.book.experiments.naturalness import NATURAL
from scene_lib.book.experiments.spectrum import compute_spectral_signatures
from scene_lib.data.scenes import Scenes
from scene_lib.report.style import COLOURS, create_figure, with_book_style


@with_book_style
def plot_spectral_signatures(scenes: Scenes) -> Figure:
    """Plot contours of each class's mean amplitude spectrum at common levels, natural classes first.

    Parameters
    ----------
    scenes : Scenes
        The labelled images.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    spectra = compute_spectral_signatures(scenes)
    row_count = -(-len(spectra) // 4)
    figure, panels = create_figure(1.7 * row_count + 0.7, row_count, 4, sharex=True, sharey=True)
    for axes, label in zip(panels, sorted(spectra, key=lambda label: label not in NATURAL), strict=False):
        frequency = np.fft.fftshift(np.fft.fftfreq(len(spectra[label]), 1 / len(spectra[label])))
        levels = [0.1, 0.2, 0.4, 0.8]
        contour_set = axes.contourf(
            frequency, frequency, spectra[label].cpu(), levels, cmap="Blues", norm="log", extend="max"
        )
        axes.set(title=label, aspect=1, xticks=[-40, 0, 40], yticks=[-40, 0, 40])
        axes.grid(False)
    for axes in panels[len(spectra) :]:
        axes.set_axis_off()
    figure.colorbar(contour_set, ax=panels, label="Mean amplitude", shrink=0.6, format="%.1f")
    figure.supxlabel("Cycles per image across", size="medium")
    figure.supylabel("Cycles per image upwards", size="medium")
    figure.suptitle(scenes.about.title)
    return figure


@with_book_style
def plot_naturalness_axis(log_odds: dict[str, np.ndarray]) -> Figure:
    """Plot one tick per image on the naturalness axis, one row per class, sorted by median.

    Parameters
    ----------
    log_odds : dict[str, np.ndarray]
        Maps a class to its images' log-odds of natural against man-made, of shape `(images,)`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(0.9 + 0.22 * len(log_odds))
    labels = sorted(log_odds, key=lambda label: np.median(log_odds[label]))
    colours = [COLOURS[2 if label in NATURAL else 1] for label in labels]
    axes.eventplot([log_odds[label] for label in labels], colors=colours, linelengths=0.7, linewidths=1)
    axes.axvline(0, color="0.2", linewidth=1)
    axes.set(yticks=range(len(labels)), yticklabels=labels, xlabel="Log-odds of natural against man-made")
    axes.grid(False)
    return figure
