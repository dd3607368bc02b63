"""Samples of each class's training descriptors, in memory.

`LocalFeatures` contains the local descriptors of a set of images, and is read one padded `LocalBatch` at a time. A
region source is the transformer that finds the boxes that the descriptors describe.
"""

from typing import Any

import numpy as np

from scene_lib.classifiers.tuning import encode_labels
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.errors import InputError

IMAGES_PER_CLASS = 100


def sample_by_class(X: LocalFeatures, y: Any, seed: int) -> list[LocalBatch]:
    """Sample up to `IMAGES_PER_CLASS` images of each class, in random order.

    Parameters
    ----------
    X : LocalFeatures
        The images' local descriptors.
    y : array-like
        The class label of each image.
    seed : int
        Seed of the random draws.

    Returns
    -------
    list[LocalBatch]
        One batch for each class, in sorted order of the labels.
    """
    classes, labels = encode_labels(y, len(X))
    order = np.random.RandomState(seed).permutation(len(X))
    batches = [
        X.select_images(order[labels[order] == label][:IMAGES_PER_CLASS]).gather_batches()
        for label in range(len(classes))
    ]
    for name, batch in zip(classes.tolist(), batches, strict=True):
        if not batch.mask.any():
            raise InputError(f"No region was found in the training images of class {name!r}: relax the region source.")
    return batches
