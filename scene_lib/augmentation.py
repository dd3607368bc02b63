"""Training-set augmentation with crops. It runs inside `fit`, so crops of test images cannot leak into training.

A group is a set of images that are not independent, such as duplicates or frames of one location. An inner split
divides the training images for validation, and keeps each group together.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from scene_lib.compose import resolve_training_data
from scene_lib.data.scenes import Scenes
from scene_lib.data.views import create_sliding_crops
from scene_lib.parts import Part, validate_counts
from scene_lib.runtime.errors import InputError


class WithCrops(ClassifierMixin, Part):
    """Fit `model` on the images and their crops. A crop shares its image's group in every inner split.

    Parameters
    ----------
    model : Any
        Pipeline to fit.
    window : float
        Crop size, as a fraction of the image's width and height.
    count : int
        Crops per axis, giving `count²` per image.
    filtered : bool
        Whether to keep only crops that a model fitted on whole images classifies correctly.

    Attributes
    ----------
    kept_ : float
        Fraction of crops retained.
    """

    def __init__(self, model: Any, window: float = 0.7, count: int = 2, filtered: bool = True) -> None:
        self.model = model
        self.window = window
        self.count = count
        self.filtered = filtered

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        validate_counts(self, "count")
        if not 0 < self.window < 1:
            raise InputError(f"window must be a fraction of the image size, between 0 and 1, not {self.window!r}.")
        scenes, y, groups = resolve_training_data(X, y, groups)
        crops = Scenes(crop for scene in scenes for crop in create_sliding_crops(scene, self.window, self.count))
        if y is None:
            raise InputError("Every training image needs a label: pass y, or labelled scenes.")
        crop_filter = self.model.fit(scenes, y, groups) if self.filtered else None
        y, groups, image_indices = np.asarray(y), np.asarray(groups), np.arange(len(scenes)).repeat(self.count**2)
        keep_mask = np.ones(len(crops), bool) if crop_filter is None else crop_filter.predict(crops) == y[image_indices]
        rows = np.concatenate([np.arange(len(scenes)), image_indices[keep_mask]])
        self.model.fit(Scenes([*scenes, *crops[keep_mask]]), y[rows], groups[rows])
        self.classes_, self.kept_ = self.model.classes_, float(keep_mask.mean())
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.model.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(X)
