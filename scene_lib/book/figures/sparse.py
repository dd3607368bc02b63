"""Figures of dictionary learning and sparse coding."""

from itertools import islice

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.sparse.predictive import PredictedCodes
from scene_lib.encoders.sparse.proximal import compute_lasso_objective, generate_iterates
from scene_lib.features.pixel_patches import PixelPatches
from scene_lib.features.sift import DenseSIFT
from scene_lib.report.style import COLOURS, WIDTH, create_figure, show_image, with_book_style

PATCH_EXTRACTOR = PixelPatches(patch=8, step=2)
GRID_SIZE = (PATCH_EXTRACTOR.size - PATCH_EXTRACTOR.patch) // PATCH_EXTRACTOR.step + 1
ROW_COUNT, COLUMN_COUNT, TERM_COUNT = 8, 12, 4


def _reshape_to_patches(vectors: torch.Tensor) -> np.ndarray:
    """Reshape the rows of `vectors` to square patches, each normalised to [-1, 1]."""
    scaled = vectors / vectors.abs().amax(1, keepdim=True).clamp_min(1e-12)
    return scaled.cpu().numpy().reshape(-1, PATCH_EXTRACTOR.patch, PATCH_EXTRACTOR.patch)


@with_book_style
def plot_atoms_and_code(photo: Image.Image, position: tuple[int, int]) -> Figure:
    """Plot a dictionary learned from one image's pixel patches, and the sparse code of one patch.

    Parameters
    ----------
    photo : PIL.Image.Image
        The training image.
    position : tuple[int, int]
        The patch's `(row, column)` in the sampling grid.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    (batch,) = PATCH_EXTRACTOR.transform([photo])
    dictionary = Dictionary(ROW_COUNT * COLUMN_COUNT, rounds=24).fit(batch.descriptors[0])
    patch = batch.descriptors[0, position[0] * GRID_SIZE + position[1]][None]
    code = dictionary.code(patch).to_dense(dictionary.atoms)
    top_atoms = code[0].abs().topk(TERM_COUNT).indices.tolist()

    figure = Figure(figsize=(WIDTH, 6))
    panels = figure.subplot_mosaic("PPPDDD;CCCCCC;xr0123", height_ratios=(2.4, 1.3, 1.1))
    show_image(panels["P"], PATCH_EXTRACTOR.pixels(photo), "Photograph", cmap="gray")
    corner = (PATCH_EXTRACTOR.step * position[1] - 0.5, PATCH_EXTRACTOR.step * position[0] - 0.5)
    panels["P"].add_patch(
        Rectangle(corner, PATCH_EXTRACTOR.patch, PATCH_EXTRACTOR.patch, fill=False, ec=COLOURS[1], lw=1.5)
    )
    image_options = {"cmap": "gray", "vmin": -1, "vmax": 1}
    padded = np.pad(_reshape_to_patches(dictionary.atoms_), ((0, 0), (1, 1), (1, 1)), constant_values=1)
    tile_size = padded.shape[1]
    montage = np.block(list(map(list, padded.reshape(ROW_COUNT, COLUMN_COUNT, tile_size, tile_size))))
    show_image(panels["D"], montage, f"{dictionary.atoms} learned atoms", **image_options)

    panels["C"].bar(range(dictionary.atoms), code[0].cpu(), color=COLOURS[0], lw=0)
    panels["C"].set(xlabel="Atom, in reading order", ylabel="Coefficient", xlim=(-1, dictionary.atoms))
    show_image(panels["x"], _reshape_to_patches(patch)[0], "Patch", **image_options)
    show_image(panels["r"], _reshape_to_patches(code @ dictionary.atoms_)[0], "Rebuilt", **image_options)
    for rank, atom in enumerate(top_atoms):
        show_image(
            panels[str(rank)],
            _reshape_to_patches(dictionary.atoms_)[atom],
            f"Atom {atom}\n× {code[0, atom]:.2f}",
            **image_options,
        )
        corner = (tile_size * (atom % COLUMN_COUNT) - 0.25, tile_size * (atom // COLUMN_COUNT) - 0.25)
        panels["D"].add_patch(Rectangle(corner, tile_size - 0.5, tile_size - 0.5, fill=False, ec=COLOURS[0], lw=2))
    return figure


@with_book_style
def plot_convergence(photo: Image.Image, atom_count: int = 128, iteration_count: int = 400) -> Figure:
    """Plot the error of ISTA, FISTA and a learned predictor relative to the exact lasso codes of SIFT descriptors.

    Parameters
    ----------
    photo : PIL.Image.Image
        The training image for the dictionary and the predictor. Its mirror image is the test image.
    atom_count : int, default=128
        The size of the dictionary.
    iteration_count : int, default=400
        The number of ISTA and FISTA iterations.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    predictor = PredictedCodes(atom_count, rounds=8).fit(DenseSIFT(step=2).transform([photo]))
    (batch,) = DenseSIFT(step=16).transform([ImageOps.mirror(photo)])
    points, dictionary, penalty = batch.descriptors[0], predictor.dictionary_.atoms_, predictor.penalty
    exact_codes = lasso(points, dictionary, penalty, tolerance=0).to_dense(atom_count)
    min_objective = compute_lasso_objective(points, dictionary, exact_codes, penalty).sum()

    def compute_errors(codes: torch.Tensor) -> list[float]:
        excess = compute_lasso_objective(points, dictionary, codes, penalty).sum() / min_objective - 1
        return [excess.item(), ((codes - exact_codes).square().sum() / exact_codes.square().sum()).item()]

    figure, panels = create_figure(3.2, 1, 2)
    for name, momentum, line_style in [("ISTA", False, "-"), ("FISTA", True, "--")]:
        curves = np.array(
            [
                compute_errors(codes)
                for codes in islice(generate_iterates(points, dictionary, penalty, momentum), 1, iteration_count + 1)
            ]
        )
        for axes, curve in zip(panels, curves.T, strict=True):
            axes.loglog(np.arange(1, iteration_count + 1), curve, line_style, label=name)
    labels = "Relative excess of the objective", "Relative squared error of codes"
    for axes, error, label in zip(panels, compute_errors(predictor.code(points)), labels, strict=True):
        axes.axhline(error, color=COLOURS[2], ls=":", lw=2, label="Learned predictor, no steps")
        axes.set(xlabel="Steps", ylabel=label)
        # The book's style leaves TeX unparsed, which the default labels of a log axis need.
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
