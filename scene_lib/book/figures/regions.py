"""Figures of region proposals, detections and region-based methods.

A cell is one position of a feature map.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image
from torch.nn.functional import one_hot

from scene_lib.data.scenes import Scenes
from scene_lib.features.segmentation import SemanticMaps
from scene_lib.heat_maps import class_activation_maps
from scene_lib.regions.boxes import Regions, RegionSource
from scene_lib.regions.detections import Detections
from scene_lib.report.style import COLOURS, create_figure, show_image, with_book_style
from scene_lib.semantic.objectness import compute_co_occurrence, compute_discriminative_power

IMAGE_WIDTH = 480
LABEL_STYLE = {"size": 7, "va": "top", "clip_on": True, "bbox": {"fc": "white", "lw": 0, "pad": 1, "alpha": 0.85}}


def draw_background(axes: Axes, photo: Image.Image, title: str = "", faded: bool = False) -> None:
    """Draw an image with both coordinates normalised to [0, 1].

    Parameters
    ----------
    axes : Axes
        The target axes.
    photo : PIL.Image.Image
        The image.
    title : str, default=""
        The title of the axes.
    faded : bool, default=False
        Whether to draw it in lightened greyscale, so that overlays are legible.
    """
    resized, aspect_ratio = (
        photo.resize((IMAGE_WIDTH, IMAGE_WIDTH * photo.height // photo.width)),
        photo.height / photo.width,
    )
    faded_image = Image.blend(resized.convert("L").convert("RGB"), Image.new("RGB", resized.size, "white"), 0.3)
    show_image(axes, faded_image if faded else resized, title, extent=(0, 1, 1, 0), aspect=aspect_ratio)
    axes.set(xlim=(0, 1), ylim=(1, 0))


def draw_box(axes: Axes, box: Sequence[float], colour: Any, label: str = "", **style: Any) -> None:
    """Draw a bounding box with an optional text label.

    Parameters
    ----------
    axes : Axes
        The target axes.
    box : Sequence[float]
        `(left, top, right, bottom)`, normalised to [0, 1].
    colour : object
        The Matplotlib colour of the edge.
    label : str, default=""
        The text in the box's top corner.
    **style
        Passed to `Rectangle`.
    """
    left, top, right, bottom = box
    style = {"fill": False, "lw": 1.5} | style
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, ec=colour, **style))
    if label:
        # Near the image's right edge, a left-aligned label would be clipped.
        x, alignment = (left + 0.01, "left") if left < 0.7 else (min(right, 1) - 0.01, "right")
        axes.text(x, min(top + 0.015, 0.9), label, ha=alignment, **LABEL_STYLE)  # type: ignore[arg-type]


@with_book_style
def plot_regions(photo: Image.Image, sources: Mapping[str, RegionSource]) -> Figure:
    """Plot each source's regions, with class labels if the source is a detector.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    sources : Mapping[str, RegionSource]
        The fitted region sources, keyed by title.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    row_count = math.ceil(len(sources) / 2)
    figure, panels = create_figure(row_count * (3.6 * photo.height / photo.width + 0.3), row_count, 2)
    for axes, (title, source) in zip(panels, sources.items(), strict=False):
        regions = source.transform([photo])
        draw_background(axes, photo, f"{title}: {int(regions.mask.sum())} regions", faded=True)
        for index, (box, label) in enumerate(
            zip(regions.boxes[regions.mask], regions.labels[regions.mask], strict=True)
        ):
            object_name = source.names_[label] if isinstance(source, Detections) else ""
            draw_box(axes, box.tolist(), COLOURS[index % 5], object_name)
    return figure


@with_book_style
def plot_object_frequencies(scenes: Scenes, detector: Detections, object_count: int = 20) -> Figure:
    """Plot the percentage of each class's images that contain each object, sorted by discriminative power.

    Parameters
    ----------
    scenes : Scenes
        The labelled images.
    detector : Detections
        The object detector, which is fitted to `scenes`.
    object_count : int, default=20
        The number of most frequent objects to plot.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    detections = detector.fit(scenes).transform(scenes)
    present = (one_hot(detections.labels, len(detector.names_)) * detections.mask[..., None]).amax(1)
    frequencies = compute_co_occurrence(present.float(), scenes.labels).cpu()
    frequent_indices = frequencies.sum(0).topk(min(object_count, frequencies.shape[1])).indices
    sorted_indices = frequent_indices[
        compute_discriminative_power(frequencies[:, frequent_indices]).argsort(descending=True, stable=True)
    ]
    figure, (axes,) = create_figure(1.8 + 0.22 * len(frequencies))
    colour_bar_options = {"label": "Images that show the object (%)"}
    sns.heatmap(
        100 * frequencies[:, sorted_indices],
        vmin=0,
        vmax=100,
        cmap="Blues",
        cbar_kws=colour_bar_options,
        yticklabels=scenes.classes,
        ax=axes,
    )
    axes.set_xticks(
        np.arange(len(sorted_indices)) + 0.5,
        [detector.names_[index] for index in sorted_indices],
        rotation=45,
        ha="right",
    )
    axes.set(xlabel="Detected object, the most discriminative first", ylabel="Class", title=scenes.about.title)
    return figure


@with_book_style
def plot_class_evidence(photo: Image.Image, model: Any) -> Figure:
    """Plot the highest- and lowest-scoring feature-map positions of the two most probable classes.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    model : Pipeline
        A fitted `weldon`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(3.6 * photo.height / photo.width + 0.7, 1, 2)
    head, _ = model[-1].build_trained_head()
    for axes, label in zip(panels, model.classes_[np.argsort(-model.predict_proba([photo])[0])], strict=False):
        scores = class_activation_maps(model, [photo], label)[0].values
        order, map_size = np.argsort(-scores, axis=None), len(scores)
        draw_background(axes, photo, f"Evidence on {label}", faded=True)
        for positions, colour in (order[: head.top], COLOURS[0]), (order[::-1][: head.bottom], COLOURS[3]):
            for row, column in zip(*np.divmod(positions, map_size), strict=True):
                box = np.array([column, row, column + 1, row + 1]) / map_size
                draw_box(axes, box.tolist(), colour, fill=True, fc=(*colour, 0.45), lw=0.8)
    legend_handles = [Patch(color=COLOURS[0], label="Highest cells"), Patch(color=COLOURS[3], label="Lowest cells")]
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=2, frameon=False)
    return figure


@with_book_style
def plot_semantic_map(photo: Image.Image, extractor: SemanticMaps) -> Figure:
    """Plot an image beside the most probable semantic label at each position.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    extractor : SemanticMaps
        The extractor of per-position label probabilities.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    label_map = extractor.fit_transform([photo])[0].argmax(2).cpu().numpy()
    figure, panels = create_figure(3.6 * photo.height / photo.width + 0.3, 1, 2, width_ratios=(2, 3))
    draw_background(panels[0], photo, "Input")
    draw_background(panels[1], photo, "The likeliest name in each cell", faded=True)
    map_size, present_labels = len(label_map), np.unique(label_map).tolist()
    for (row, column), label in np.ndenumerate(label_map):
        colour = COLOURS[present_labels.index(label) % len(COLOURS)]
        box = np.array([column, row, column + 1, row + 1]) / map_size
        draw_box(panels[1], box.tolist(), "white", fill=True, fc=(*colour, 0.55), lw=0.5)
        name = extractor.names_[label].replace(" ", "\n")
        panels[1].text(*(box[:2] + box[2:]) / 2, name, size=5.5, ha="center", va="center", color="black")
    return figure


def _select_first_image(regions: Regions) -> Regions:
    """Return the first image's regions, without padding, on the CPU."""
    return Regions(*(field[0, regions.mask[0]].cpu() for field in regions))


@with_book_style
def plot_region_votes(photo: Image.Image, model: Any) -> Figure:
    """Plot the regions in sequence order, beside each step's predicted class and voting weight.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    model : Pipeline
        A fitted `m2m-bilstm`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    head, net = model[-1].build_trained_head()
    regions, vectors, weights = head.compute_steps(net, model[-1].compute_head_inputs([photo]))
    labels = model.classes_[net.readout(vectors)[regions.mask].argmax(1).cpu().numpy()]
    figure, (image_axes, bar_axes) = create_figure(3.4, 1, 2, width_ratios=(3, 2))
    draw_background(image_axes, photo, "The regions; 0 is the whole image", faded=True)
    for index, box in list(enumerate(_select_first_image(regions).boxes.tolist()))[1:]:
        draw_box(image_axes, box, COLOURS[index % 5])
        text_box = {"fc": "white", "ec": COLOURS[index % 5], "pad": 1.5}
        image_axes.text((box[0] + box[2]) / 2, (box[1] + box[3]) / 2, str(index), **LABEL_STYLE | {"bbox": text_box})
    step_labels = [f"{index}: {label}" for index, label in enumerate(labels)]
    bar_axes.barh(step_labels, weights[regions.mask].cpu(), color=COLOURS[0])
    bar_axes.set(xlabel="Weight of the vote", title="Each step's class", ylim=(len(step_labels) - 0.5, -0.5))
    return figure


@with_book_style
def plot_region_graphs(photo: Image.Image, model: Any, neighbour_count: int = 2) -> Figure:
    """Plot each graph of a layout graph network, connecting each region to its highest-weighted neighbours.

    Parameters
    ----------
    photo : PIL.Image.Image
        The input image.
    model : Pipeline
        A fitted `lgn`.
    neighbour_count : int, default=2
        The number of edges drawn per region.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    head, net = model[-1].build_trained_head()
    regions, _, edges = head.build_graphs(net, model[-1].compute_head_inputs([photo]))
    centres = _select_first_image(regions).centres[1:]
    figure, panels = create_figure(3.6 * photo.height / photo.width + 0.4, 1, len(edges))
    for axes, (name, weights) in zip(panels, edges.items(), strict=True):
        draw_background(axes, photo, f"{name.capitalize()} graph", faded=True)
        adjacency = weights[0, 1 : len(centres) + 1, 1 : len(centres) + 1].cpu() * (
            1 - torch.eye(len(centres), device="cpu")
        )
        top_edges = adjacency.topk(min(neighbour_count, len(centres)))
        for centre, values, neighbours in zip(centres, top_edges.values, top_edges.indices, strict=True):
            for value, neighbour in zip(values / adjacency.max().clamp_min(1e-12), neighbours, strict=True):
                axes.plot(
                    *torch.stack([centre, centres[neighbour]]).T, color=COLOURS[3], linewidth=0.5 + 3 * value.item()
                )
        axes.plot(*centres.T, "o", color=COLOURS[0], markersize=8, markeredgecolor="white")
    return figure
