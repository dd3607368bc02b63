"""`predict`: each image's most probable classes, from a fitted model or zero-shot from class names."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scene_lib.compose import check_depth
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.data.screening import iterate_signatures
from scene_lib.methods.registry import create_method
from scene_lib.photos.inputs import gather_scenes
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress
from scene_lib.storage.models import load_model

CHUNK_SIZE = 512


@dataclass(frozen=True, repr=False)
class Prediction:
    """The prediction for one image.

    Parameters
    ----------
    scene : Scene
        The image.
    top : tuple of (label, float)
        The most probable classes with their probabilities, in descending order. Empty if there is an `error`.
    error : str
        The reason that the image could not be read, if any.
    """

    scene: Scene
    top: tuple[tuple[Any, float], ...] = ()
    error: str = ""

    @property
    def path(self) -> str:
        """The scene's name: for a file, its path."""
        return self.scene.name

    @property
    def label(self) -> Any:
        """The most probable class, or None if the image could not be read."""
        return self.top[0][0] if self.top else None

    @property
    def probability(self) -> float | None:
        """The probability of `label`, or None if the image could not be read."""
        return self.top[0][1] if self.top else None

    def summary(self) -> dict[str, Any]:
        """Return the object that `scene-lib predict --json` prints.

        Returns
        -------
        dict
            "path" and "error" for a failure. Otherwise "path", "label" and "probability", and "top" if several classes
            are ranked.
        """
        if self.error:
            return {"path": self.path, "error": self.error}
        ranked = [{"label": label, "probability": probability} for label, probability in self.top]
        return {"path": self.path, **ranked[0], **({"top": ranked} if len(ranked) > 1 else {})}

    def __repr__(self) -> str:
        ranking = ", ".join(f"{label} {probability:.0%}" for label, probability in self.top)
        return f"{self.path}: {self.error or ranking}"


def predict(
    pictures: Any,
    model: Any = None,
    labels: Sequence[str] | None = None,
    top: int = 1,
    depth: str | os.PathLike[str] | None = None,
) -> list[Prediction]:
    """Predict the classes of images.

    Parameters
    ----------
    pictures : path, image, Scenes or a sequence of paths, images or arrays
        The images, as `gather_scenes` accepts them.
    model : estimator or path, optional
        A fitted model, or a saved one. Without it, SigLIP classifies zero-shot.
    labels : sequence of str, optional
        The class names for zero-shot classification. By default, common scene categories.
    top : int, default=1
        The number of classes to return for each image.
    depth : path, optional
        A depth map or a directory of depth maps, as `gather_scenes` accepts it.

    Returns
    -------
    list of Prediction
        One for each image. That of an unreadable image has an `error`, and does not affect the others.

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> model = sl.create_method("tiny-image").fit(scenes)
    >>> [prediction] = sl.predict(scenes[0].image(), model, top=3)
    >>> prediction.label == scenes[0].label, len(prediction.top)
    (True, 3)
    """
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    scenes = gather_scenes(pictures, depth)
    model = choose_model(model, labels)
    check_depth(model, scenes, fitting=False)
    chunks = show_progress(range(0, len(scenes), CHUNK_SIZE), label="Predicting", unit="chunk")
    return [
        prediction for start in chunks for prediction in _predict_chunk(model, scenes[start : start + CHUNK_SIZE], top)
    ]


def choose_model(model: Any = None, labels: Sequence[str] | None = None, backbone: str | None = None) -> Any:
    """Load or create the model that `predict` uses.

    Parameters
    ----------
    model : estimator or path, optional
        A fitted model, or a saved one. It excludes `labels` and `backbone`.
    labels : sequence of str, optional
        The class names for zero-shot classification. By default, common scene categories.
    backbone : str, optional
        The SigLIP checkpoint for zero-shot classification.

    Returns
    -------
    estimator
        A fitted model.
    """
    if model is not None:
        if labels is not None or backbone is not None:
            raise InputError("A model has its own classes and network: give --model without --labels and --backbone.")
        return load_model(model) if isinstance(model, str | os.PathLike) else model
    from scene_lib.features.concepts import PatchScores

    names = PatchScores.class_names_file.read_text(encoding="utf-8").splitlines() if labels is None else labels
    if isinstance(names, str) or len(set(names)) < 2:
        raise InputError(f"--labels needs at least two names to choose among, not {names!r}.")
    model = create_method("siglip-zero-shot", **({"backbone": backbone} if backbone else {}))
    model[0].fit(None, list(names))
    return model


def _predict_chunk(model: Any, scenes: Scenes, top: int) -> Iterator[Prediction]:
    errors: dict[int, InputError] = {}
    try:
        probabilities = model.predict_proba(scenes)
    except InputError:
        # Validation decodes every image again, so it runs only after a failure.
        errors = dict(_find_unreadable_scenes(scenes))
        if not errors:
            raise
        readable_indices = [row for row in range(len(scenes)) if row not in errors]
        probabilities = model.predict_proba(scenes[readable_indices]) if readable_indices else []
    classes, rows = model.classes_.tolist(), iter(probabilities)
    for index, scene in enumerate(scenes):
        if index in errors:
            yield Prediction(scene, error=str(errors[index]))
        else:
            row = next(rows)
            top_columns = np.argsort(-row, kind="stable")[:top]
            yield Prediction(scene, tuple((classes[column], float(row[column])) for column in top_columns))


def _find_unreadable_scenes(scenes: Scenes) -> Iterator[tuple[int, InputError]]:
    # A signature is an image's summary for duplicate detection. Computing it shows whether the image decodes.
    for index, (scene, signature) in enumerate(zip(scenes, iterate_signatures(scenes.items), strict=True)):
        try:
            if isinstance(signature, InputError):
                raise signature
            if scene.has_depth:
                scene.depth()
        except InputError as error:
            yield index, error
