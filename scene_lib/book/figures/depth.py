"""Figures of depth maps, depth encodings and RGB-D methods.

HHA encodes depth in three channels: horizontal disparity, height above the ground, and the angle between the surface
normal and gravity. A model's `streams` are the feature extractors that supply its head's inputs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from scene_lib.book.figures.regions import draw_background, draw_box
from scene_lib.book.figures.results import ACCURACY_LABEL
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.evaluation.result import Result
from scene_lib.features.depth.pictures import ENCODINGS, DepthPictures
from scene_lib.report.style import COLOURS, WIDTH, create_figure, show_image, with_book_style
from scene_lib.rgbd.objects import compute_caption_words, format_caption, unpack_objects


def _encode_depth(scene: Scene, encoding: str) -> Image.Image:
    return DepthPictures(encoding).transform([scene])[0].image()


@with_book_style
def plot_hha_channels(scene: Scene) -> Figure:
    """Plot an image, its depth (missing values in white), its HHA encoding, and the HHA channels in physical units.

    Parameters
    ----------
    scene : Scene
        A scene with depth.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(4.1, 2, 3)
    hha_image = _encode_depth(scene, "hha")
    disparity, height, angle = np.asarray(hha_image, float).transpose(2, 0, 1)
    show_image(panels[0], scene.image(), "Photograph")
    show_image(panels[2], hha_image, "HHA")
    maps = {"Depth (m)": scene.depth(), "Disparity (1/m)": disparity / 310, "Height (m)": height / 100}
    for axes, (title, values) in zip(panels[[1, 3, 4, 5]], (maps | {"Angle (°)": angle - 38}).items(), strict=True):
        figure.colorbar(show_image(axes, values, title), ax=axes, shrink=0.7)
    return figure


@with_book_style
def plot_depth_encodings(scene: Scene) -> Figure:
    """Plot an image beside each encoding of its depth map.

    Parameters
    ----------
    scene : Scene
        A scene with depth.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(3.9, 2, 3)
    show_image(panels[0], scene.image(), "Photograph")
    for axes, name in zip(panels[1:], ENCODINGS, strict=True):
        show_image(axes, _encode_depth(scene, name), name)
    return figure


@with_book_style
def plot_modality_translations(scenes: Sequence[Scene], model: Any) -> Figure:
    """Plot each modality beside its translation from the other modality.

    Parameters
    ----------
    scenes : Sequence[Scene]
        Scenes with depth, one per row.
    model : Pipeline
        A fitted `trecgnet`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    head, net = model[-1].build_trained_head()
    translated = [
        (images.permute(0, 2, 3, 1).cpu() / 2 + 0.5).clamp(0, 1)
        for images in head.translate_images(net, model[-1].compute_head_inputs(scenes))
    ]
    figure, panels = create_figure(1.75 * len(scenes) + 0.3, len(scenes), 4)
    for row, scene in enumerate(scenes):
        images_by_title = {"Photograph": scene.image(), "From HHA": translated[1][row]}
        images_by_title |= {"HHA": _encode_depth(scene, "hha"), "From the photograph": translated[0][row]}
        for axes, (title, image) in zip(panels[4 * row :], images_by_title.items(), strict=False):
            show_image(axes, image, title * (not row), extent=(0, 4, 3, 0))
    return figure


@with_book_style
def plot_accuracy_by_modality(runs: Mapping[str, Sequence[Result]]) -> Figure:
    """Plot each method's accuracy on RGB, depth and RGB-D, sorted by RGB-D accuracy.

    Parameters
    ----------
    runs : Mapping[str, Sequence[Result]]
        Each method's three results, in that order, keyed by method name.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    names = sorted(runs, key=lambda name: runs[name][-1].mean_class_accuracy)
    figure, (axes,) = create_figure(1.2 + 0.24 * len(names))
    for column, (label, marker) in enumerate({"RGB": "s", "Depth": "^", "Both": "o"}.items()):
        axes.plot([100 * runs[name][column].mean_class_accuracy for name in names], names, marker, label=label)
    axes.set(xlabel=ACCURACY_LABEL, title=runs[names[0]][0].dataset_title)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


@with_book_style
def plot_guided_attention(scene: Scene, model: Any) -> Figure:
    """Plot the detected objects and their captions, with the attention weights of both RSBR networks.

    Parameters
    ----------
    scene : Scene
        A scene with depth.
    model : Pipeline
        A fitted `rsbr`.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    (head, net), inputs = model[-1].build_trained_head(), model[-1].compute_head_inputs([scene])
    regions, distances = unpack_objects(inputs[0])
    names = [model[-1].streams[0].names_[label] for label in regions.labels[regions.mask]]
    figure, (image_axes, bar_axes) = create_figure(
        4.2 + 0.3 * len(names), 2, height_ratios=(3.4, 0.3 + 0.3 * len(names))
    )
    draw_background(image_axes, scene.image(), "The fused detections", faded=True)
    for index, box in enumerate(regions.boxes[regions.mask].tolist()):
        draw_box(image_axes, box, COLOURS[index % 5], str(index + 1))
    rows, words = np.arange(len(names)), compute_caption_words(regions, distances)[regions.mask].tolist()
    networks = {"Semantic": head.run_semantic_network, "Appearance": head.run_appearance_network}
    for offset, (label, run_network) in zip((-0.2, 0.2), networks.items(), strict=True):
        weights = run_network(net, inputs)[0][regions.mask].cpu().numpy()
        bar_axes.barh(rows + offset, weights, 0.4, label=f"{label} Network")
    bar_axes.set_yticks(rows, [f"{row + 1}: {format_caption(names[row], words[row])}" for row in rows], size=7)
    bar_axes.set(xlabel="Attention", ylim=(len(names) - 0.4, -0.6))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


@with_book_style
def plot_depth_histograms(scenes: Scenes) -> Figure:
    """Plot each class's depth histogram, as a percentage of its valid pixels.

    Parameters
    ----------
    scenes : Scenes
        Scenes with depth.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, (axes,) = create_figure(2.8)
    edges = np.geomspace(0.3, 300, 46)
    for label in scenes.classes:
        counts = sum(np.histogram(scene.depth()[::4, ::4], edges)[0] for scene in scenes[scenes.labels == label])
        axes.stairs(100 * np.divide(counts, max(np.sum(counts), 1)), edges, fill=True, alpha=0.6, label=label)
    ticks = [0.5, 1, 2, 5, 10, 20, 50, 100, 200]
    axes.set(xscale="log", xlabel="Depth (m)", ylabel="Measured pixels (%)", title=scenes.about.title)
    axes.set_xticks(ticks, map(str, ticks))
    axes.legend()
    return figure


@with_book_style
def plot_embeddings(embeddings: Mapping[str, tuple[np.ndarray, Scenes, float]]) -> Figure:
    """Plot 3-D embeddings coloured by class, one panel per embedding.

    Parameters
    ----------
    embeddings : Mapping[str, tuple[np.ndarray, Scenes, float]]
        Maps a title to the points `(scenes, 3)`, the scenes and the neighbour precision, which is not drawn.

    Returns
    -------
    StyledFigure
        The figure, which `with_book_style` wraps for display in a notebook.
    """
    figure, panels = create_figure(WIDTH / len(embeddings) + 0.3, 1, len(embeddings), subplot_kw={"projection": "3d"})
    for axes, (title, (points, scenes, _)) in zip(panels, embeddings.items(), strict=True):
        for label, marker in zip(scenes.classes, "o^", strict=False):
            axes.scatter(*points[scenes.labels == label].T, marker=marker, s=10, linewidths=0, label=label)
        axes.set(title=f"{title}\n{scenes.about.title}", xticklabels=[], yticklabels=[], zticklabels=[])
        for dimension, axis in enumerate((axes.xaxis, axes.yaxis, axes.zaxis), 1):
            axis.set_label_text(f"t-SNE {dimension}")
            axis.labelpad = -12
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
