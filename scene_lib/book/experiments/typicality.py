"""How typical each image is of its class, by the row sums of an RBF kernel."""

from typing import Any

import numpy as np

from scene_lib.classifiers.kernels import compute_squared_distances
from scene_lib.data.scenes import Scenes
from scene_lib.parts import Step, as_vectors
from scene_lib.runtime.errors import InputError


def compute_kernel_row_sums(vectors: Any) -> np.ndarray:
    """Compute `Σ_j exp(-‖x_i - x_j‖² / r²)`, where `r²` is the mean squared distance from the centroid.

    Parameters
    ----------
    vectors : array or Tensor of shape (images, dim)
        The vectors `x_i`.

    Returns
    -------
    ndarray of shape (images,)
        The row sums of the RBF kernel matrix.
    """
    centred = as_vectors(vectors)
    centred = centred - centred.mean(0)
    total_variance = centred.square().sum(1).mean().item() or 1.0
    return (-compute_squared_distances(centred, centred) / total_variance).exp().sum(1).cpu().numpy()


def sort_by_typicality(descriptor: Step, scenes: Scenes, label: str) -> Scenes:
    """Sort the images of one class by typicality.

    Parameters
    ----------
    descriptor : Step
        The transformer from scenes to vectors.
    scenes : Scenes
        The labelled images.
    label : str
        The class name.

    Returns
    -------
    Scenes
        The images of that class, in descending order of kernel row sum.
    """
    if label not in scenes.classes:
        raise InputError(f"{scenes.about.name} has no class {label!r}. Choose from {', '.join(scenes.classes)}.")
    members = scenes[scenes.labels == label]
    return members[np.argsort(-compute_kernel_row_sums(descriptor.fit_transform(members)), kind="stable")]
