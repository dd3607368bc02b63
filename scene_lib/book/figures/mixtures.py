"""Figures of synthetic data that motivate each encoding's generative model."""

import math

import torch
from matplotlib.figure import Figure

from scene_lib.encoders.factor_analysers import FactorMixture
from scene_lib.encoders.mixture import GaussianMixture
from scene_lib.encoders.semantic import SPACES
from scene_lib.report.style import COLOURS, create_figure, with_book_style
from scene_lib.runtime.devices import CPU, create_generator


@with_book_style
def plot_simplex() -> Figure:
    """Plot three clusters of probability vectors on the simplex and in natural-parameter space.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (left, right) = create_figure(3.2, 1, 2)
    logits = 4 * torch.eye(3, device=CPU)[:, None] + torch.randn(3, 200, 3, generator=create_generator(0), device=CPU)
    corners = logits.new_tensor([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
    left.fill(*corners.T, fill=False, color="0.6", zorder=0)
    for probabilities, colour, marker in zip(logits.softmax(2), COLOURS, "os^", strict=False):
        left.scatter(*(probabilities @ corners).T, 6, color=colour, marker=marker)
        right.scatter(*SPACES["log-ratio"](probabilities)[:, :2].T, 6, color=colour, marker=marker)
    left.set(title="Probabilities", aspect="equal")
    left.set_axis_off()
    right.set(title="Natural parameters", xlabel="ln(π₁ / π₃)", ylabel="ln(π₂ / π₃)", aspect="equal")
    return figure


@with_book_style
def plot_mixture_fits() -> Figure:
    """Plot a diagonal Gaussian mixture and a mixture of factor analysers, fitted to points on four oblique segments.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(1.6, 1, 2, sharex=True, sharey=True)
    positions = torch.linspace(0, 4, 1200, device=CPU)
    points = torch.stack([positions + 0.4 * positions.floor().clamp_max(3), (positions % 2 - 1).abs()], 1)
    points += 0.04 * torch.randn(points.shape, generator=create_generator(0), device=CPU)
    diagonal, factors = GaussianMixture(4).fit(points), FactorMixture(4, 1, rounds=40).fit(points)
    fits = {
        "Diagonal Gaussians": (diagonal.means_, diagonal.variances_.diag_embed()),
        "Factor analysers": (factors.means_, factors.loadings_ @ factors.loadings_.mT + factors.noise_.diag()),
    }
    angles = torch.linspace(0, 2 * math.pi, 100, device=CPU)
    circle = 2 * torch.stack([angles.cos(), angles.sin()])
    for axes, (title, (means, covariances)) in zip(panels, fits.items(), strict=True):
        axes.scatter(*points.T, 2, color="0.6")
        for ellipse in means.cpu()[..., None] + torch.linalg.cholesky(covariances.cpu()) @ circle:
            axes.plot(*ellipse, color=COLOURS[0])
        axes.set(title=title, aspect="equal", xticks=[], yticks=[])
    return figure
