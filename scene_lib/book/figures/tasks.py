"""Figures of retrieval, detection, segmentation and pose."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from scene_lib.applications.annotations import CLASSES
from scene_lib.applications.boxes import Objects
from scene_lib.applications.pose import HEAT_MAP_SIZE, PartPose, pdj
from scene_lib.book.figures.regions import draw_background, draw_box
from scene_lib.data.figures import JOINTS, PARENTS
from scene_lib.data.scenes import Scenes
from scene_lib.report.style import COLOURS, create_figure, show_image, with_book_style

CLASS_COLOURS = [(1.0, 1.0, 1.0), *COLOURS]
UNIT_EXTENT: dict[str, Any] = {"extent": (0, 1, 1, 0)}


@with_book_style
def plot_retrieval_results(search: Any, scenes: Scenes, query_indices: Sequence[int], result_count: int = 5) -> Figure:
    """Plot each query beside its top-ranked results, excluding the query itself.

    Parameters
    ----------
    search : object
        A fitted retrieval model with a `compute_similarities` method.
    scenes : Scenes
        The database.
    query_indices : Sequence[int]
        The queries' indices in `scenes`, one per row.
    result_count : int, default=5
        The number of results per query.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(1.2 * len(query_indices), len(query_indices), result_count + 1)
    orders = search.compute_similarities(scenes[list(query_indices)], scenes).argsort(1, descending=True).tolist()
    for row_axes, query, order in zip(panels.reshape(len(query_indices), -1), query_indices, orders, strict=True):
        for axes, index in zip(
            row_axes, [query, *(candidate for candidate in order if candidate != query)], strict=False
        ):
            show_image(axes, scenes[index].image().resize((160, 120)))
            prefix = "Query:" if index == query else "✓" if scenes[index].label == scenes[query].label else "✗"
            axes.set_title(f"{prefix} {scenes[index].label}", size=8)
    return figure


@with_book_style
def plot_detections(
    scenes: Scenes, objects_by_detector: Mapping[str, Sequence[Objects]], image_indices: Sequence[int]
) -> Figure:
    """Plot each detector's top-scoring boxes, one row per image.

    Parameters
    ----------
    scenes : Scenes
        The test images.
    objects_by_detector : Mapping[str, Sequence[Objects]]
        Maps a column's title to each image's objects. The first entry sets the number of boxes per image.
    image_indices : Sequence[int]
        The indices of the images to plot.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(
        len(image_indices) * (5.4 / len(objects_by_detector)) + 0.3, len(image_indices), len(objects_by_detector)
    )
    for row_axes, index in zip(panels.reshape(len(image_indices), -1), image_indices, strict=True):
        box_count = len(next(iter(objects_by_detector.values()))[index].boxes)
        for axes, (title, objects) in zip(row_axes, objects_by_detector.items(), strict=True):
            draw_background(axes, scenes[index].image(), title * (index == image_indices[0]))
            for box, label in zip(objects[index].boxes[:box_count].tolist(), objects[index].labels, strict=False):
                draw_box(axes, box, CLASS_COLOURS[label], CLASSES[label])
    return figure


@with_book_style
def plot_segmentations(scenes: Scenes, masks: Mapping[str, torch.Tensor], image_indices: Sequence[int]) -> Figure:
    """Plot images beside their segmentation masks, one row per image.

    Parameters
    ----------
    scenes : Scenes
        The test images.
    masks : Mapping[str, torch.Tensor]
        Maps a column's title to class indices of shape `(images, height, width)`.
    image_indices : Sequence[int]
        The indices of the images to plot.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(
        len(image_indices) * 5.4 / (len(masks) + 1) + 0.9, len(image_indices), len(masks) + 1
    )
    colour_options = {"cmap": ListedColormap(CLASS_COLOURS), "vmin": -0.5, "vmax": len(CLASSES) - 0.5}
    for row_axes, index in zip(panels.reshape(len(image_indices), -1), image_indices, strict=True):
        show_image(row_axes[0], scenes[index].image(), "Rendered" * (index == image_indices[0]))
        for axes, (title, label_maps) in zip(row_axes[1:], masks.items(), strict=True):
            show_image(
                axes, label_maps[index], title * (index == image_indices[0]), interpolation="nearest", **colour_options
            )
    legend_handles = [
        Patch(color=colour, label=name) for colour, name in zip(CLASS_COLOURS[1:], CLASSES[1:], strict=True)
    ]
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=5, frameon=False)
    return figure


@with_book_style
def plot_skeletons(pixels: torch.Tensor, poses: Mapping[str, torch.Tensor], image_count: int = 6) -> Figure:
    """Plot each method's predicted skeletons, one row per method.

    Parameters
    ----------
    pixels : torch.Tensor
        Shape `(images, height, width, 3)`.
    poses : Mapping[str, torch.Tensor]
        Maps a method to normalised joint coordinates of shape `(images, joints, 2)`.
    image_count : int, default=6
        The number of leading images to plot.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(len(poses) * 7 / image_count, len(poses), image_count)
    for row_axes, (title, predicted) in zip(panels.reshape(len(poses), -1), poses.items(), strict=True):
        for axes, image, pose in zip(row_axes, pixels, predicted, strict=False):
            show_image(axes, image, alpha=0.55, **UNIT_EXTENT)
            axes.plot(*torch.stack([pose, pose[list(PARENTS)]]).permute(2, 0, 1), "k.-", linewidth=1, markersize=3)
        row_axes[0].set_ylabel(title, size=8)
    return figure


@with_book_style
def plot_spatial_correction(model: PartPose, pixels: torch.Tensor) -> Figure:
    """Plot the joint heat map that the spatial model changes most, before and after that model.

    Parameters
    ----------
    model : PartPose
        The fitted pose estimator.
    pixels : torch.Tensor
        Shape `(images, height, width, 3)`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    maps = model.predict_heat_maps(pixels)
    beliefs = model.compute_marginals(maps)
    image_index, joint_index = divmod(int((beliefs - maps).abs().sum(2).argmax()), len(JOINTS))
    figure, panels = create_figure(2.7, 1, 3)
    show_image(panels[0], pixels[image_index], f"Where is the {JOINTS[joint_index]}?", **UNIT_EXTENT)
    for axes, title, joint_maps in zip(panels[1:], ("Heat map", "With the skeleton"), (maps, beliefs), strict=True):
        show_image(axes, pixels[image_index].float().mean(2), title, cmap="gray", **UNIT_EXTENT)
        axes.imshow(
            joint_maps[image_index, joint_index].view(HEAT_MAP_SIZE, HEAT_MAP_SIZE).cpu(),
            "inferno",
            alpha=0.7,
            **UNIT_EXTENT,
        )
    return figure


@with_book_style
def plot_pdj_curves(poses: Mapping[str, torch.Tensor], true_poses: torch.Tensor) -> Figure:
    """Plot the percentage of detected joints (PDJ) against the distance threshold.

    Parameters
    ----------
    poses : Mapping[str, torch.Tensor]
        Maps a method to joint coordinates of shape `(images, joints, 2)`.
    true_poses : torch.Tensor
        The ground truth, of the same shape.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(3)
    thresholds = np.linspace(0, 0.5, 26).tolist()
    for (name, predicted), style in zip(poses.items(), (":", "-.", "--", "-"), strict=False):
        axes.plot(
            thresholds,
            [100 * pdj(predicted, true_poses, threshold).value for threshold in thresholds],
            style,
            label=name,
        )
    axes.set(xlabel="Distance allowed, in torso diagonals", ylabel="Joints detected (%)", title="Rendered figures")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
