"""Hyperparameter selection and probability calibration on held-out training data.

A group is a set of images that are not independent, such as near-duplicates or frames of one location. A setting is one
candidate combination of hyperparameter values. `Part` is the base class of the library's estimators.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, Self, TypeVar

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from scene_lib.parts import Part, as_vectors
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress
from scene_lib.runtime.workers import map_in_threads

Setting = TypeVar("Setting")
Fold = tuple[np.ndarray, np.ndarray]
FOLD_COUNT = 3
# Rows sampled to estimate the scale, and columns centred per block.
SCALE_SAMPLE_SIZE, BLOCK_COLUMNS = 2**14, 2**10


def make_inner_folds(labels: np.ndarray, groups: np.ndarray, seed: int, count: int = FOLD_COUNT) -> list[Fold]:
    """Create stratified, grouped cross-validation folds.

    A group is not held out if that would remove a class from the training rows.

    Parameters
    ----------
    labels : np.ndarray
        Class indices, `(rows,)`.
    groups : np.ndarray
        Group identifiers, `(rows,)`. A group is never split between folds.
    seed : int
        Random seed.
    count : int
        Maximum number of folds.

    Returns
    -------
    list[Fold]
        Training and held-out row indices of each fold.
    """
    _, first_rows, group_indices, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    # scikit-learn's StratifiedGroupKFold would take longer than the fits, and its folds may change with its version.
    order = np.random.RandomState(seed).permutation(len(group_sizes))
    class_counts, group_folds = np.zeros((labels.max() + 1, count)), np.zeros(len(group_sizes), dtype=int)
    for group in order[np.argsort(-group_sizes[order], kind="stable")]:
        # Assign groups by decreasing size to the fold with the fewest rows of their class, then overall.
        label = labels[first_rows[group]]
        group_folds[group] = (class_counts[label] * len(labels) + class_counts.sum(0)).argmin()
        class_counts[label, group_folds[group]] += group_sizes[group]
    folds = []
    for fold in range(count):
        in_other_folds = group_folds[group_indices] != fold
        required_groups = groups[~np.isin(labels, labels[in_other_folds])]
        is_training = in_other_folds | np.isin(groups, required_groups)
        if not is_training.all():
            folds.append((np.flatnonzero(is_training), np.flatnonzero(~is_training)))
    return folds


def compute_balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Compute sample weights that give each class the same total, as mean-class accuracy does.

    Parameters
    ----------
    labels : np.ndarray
        Class indices, `(rows,)`.

    Returns
    -------
    np.ndarray
        Weights with mean 1, `(rows,)`.
    """
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])


def calibrate_temperature(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Fit the temperature that minimises the class-balanced cross-entropy of `softmax(scores / temperature)`.

    As in Platt scaling, labels are smoothed by `1 / (rows + 2)`, so separable scores do not give probability 1.

    Parameters
    ----------
    scores : np.ndarray
        Class scores, `(rows, classes)`.
    labels : np.ndarray
        Class indices, `(rows,)`.

    Returns
    -------
    tuple[float, float]
        The minimum loss and the temperature.
    """
    row_count, class_count = scores.shape
    label_smoothing = 1 / (row_count + 2)
    targets = (
        np.eye(class_count)[labels] * (1 - label_smoothing) + label_smoothing / class_count
    ) * compute_balanced_weights(labels)[:, None]
    score_std = scores.std(1).mean() or 1.0

    def compute_loss(log_temperature: float) -> float:
        return -(targets * log_softmax(scores / (score_std * np.exp(log_temperature)), axis=1)).sum() / row_count

    result = minimize_scalar(compute_loss, bounds=(-5, 5), method="bounded")
    return float(result.fun), float(score_std * np.exp(result.x))


def encode_labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Encode labels as class indices.

    Parameters
    ----------
    y : Any
        Labels, `(count,)`.
    count : int
        Number of images.

    Returns
    -------
    tuple[np.ndarray, np.ndarray]
        Sorted classes, and class indices `(count,)`.
    """
    if y is None or np.shape(y) != (count,):
        raise InputError(f"Expected one label for each of the {count} images.")
    if unlabelled_rows := [row for row, label in enumerate(y) if label is None or label != label or label == ""]:
        raise InputError(f"Image {unlabelled_rows[0]} has no label.")
    classes, labels = np.unique(np.asarray(y), return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes, not {classes.tolist()}.")
    return classes, labels


def encode_partial_labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Encode labels as class indices, with -1 for unlabelled images.

    Parameters
    ----------
    y : Any
        Labels, `(count,)`; "" marks an unlabelled image.
    count : int
        Number of images.

    Returns
    -------
    tuple[np.ndarray, np.ndarray]
        Sorted classes, and class indices `(count,)`.
    """
    if y is None or np.shape(y) != (count,):
        raise InputError(f'Expected one label for each of the {count} images, or "" where there is none.')
    is_labelled, labels = np.array([label != "" for label in y]), np.full(count, -1)
    classes, labels[is_labelled] = encode_labels(np.asarray(y)[is_labelled], int(is_labelled.sum()))
    return classes, labels


class Scorer(ClassifierMixin, Part):
    """Base class for estimators with class scores and a softmax temperature."""

    classes_: np.ndarray
    temperature_: float

    def compute_class_scores(self, X: Any) -> torch.Tensor:
        """Return class scores, `(images, classes)`, on the CPU."""
        raise NotImplementedError

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute class scores.

        Parameters
        ----------
        X : Any
            Inputs, in the form given to `fit`.

        Returns
        -------
        np.ndarray
            Scores, `(images, classes)`. For two classes, as in scikit-learn, the second score minus the first,
            `(images,)`.
        """
        scores = self.compute_class_scores(X)
        return (scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores).numpy()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute class probabilities under a uniform prior, as `softmax(scores / temperature_)`.

        Parameters
        ----------
        X : Any
            Inputs, in the form given to `fit`.

        Returns
        -------
        np.ndarray
            Probabilities, `(images, classes)`, in the order of `classes_`.
        """
        return (self.compute_class_scores(X).double() / self.temperature_).softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Return the label with the highest score for each input, `(images,)`."""
        class_indices = self.compute_class_scores(X).argmax(1).numpy()
        return self.classes_[class_indices]


class Classifier(Scorer):
    """Base class for classifiers of vectors. All classes have equal total weight in training.

    `C` is one value, or the values to choose from. It applies to vectors of unit mean squared distance from their
    centre, so the same values suit any feature.

    Attributes
    ----------
    classes_ : np.ndarray
        Sorted labels, `(classes,)`.
    mean_ : torch.Tensor
        Offset subtracted from every vector, `(dim,)`.
    radius_ : float
        Root mean squared norm of the centred vectors, by which they are divided.
    temperature_ : float
        Softmax temperature, calibrated on held-out training data.
    held_out_loss_ : float
        Calibrated cross-entropy of the selected setting. It requires enough rows for one fold.
    """

    C: float | Sequence[float]
    seed: int

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Standardise the vectors, cross-validate the hyperparameters, and refit on all rows.

        Parameters
        ----------
        X : Any
            Feature vectors, `(rows, dim)`.
        y : Any
            Labels, `(rows,)`.
        groups : Any
            Group identifiers, `(rows,)`. A group is never split between folds. By default, each row is a group.

        Returns
        -------
        Self
            The fitted classifier.
        """
        vectors = as_vectors(X)
        self.classes_, labels = encode_labels(y, len(vectors))
        if not np.size(self.C) or np.min(self.C) <= 0:
            raise InputError(f"C must be positive, not {self.C!r}.")
        self.n_features_in_, self.mean_ = vectors.shape[1], self._compute_offset(vectors)
        # A strided view estimates the scale without copying the data.
        blocks = self._iterate_centred_blocks(vectors[:: 1 + len(vectors) // SCALE_SAMPLE_SIZE])
        mean_squared_norms = [torch.linalg.vector_norm(block, dim=1).square().mean() for block in blocks]
        self.radius_ = torch.stack(mean_squared_norms).sum().sqrt().item() or 1.0
        groups = np.arange(len(labels)) if groups is None else np.asarray(groups)
        self._fit_raw(vectors, labels, make_inner_folds(labels, groups, self.seed))
        return self

    def _iterate_centred_blocks(self, vectors: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield centred column blocks, since a full copy of `vectors` may not fit in memory."""
        return map(torch.sub, vectors.split(BLOCK_COLUMNS, 1), self.mean_.split(BLOCK_COLUMNS))

    def _fit_raw(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        """Fit on unstandardised `vectors`. A subclass overrides this to avoid the standardised copy."""
        self._fit(self._standardise(vectors), labels, folds)

    def _standardise(self, vectors: torch.Tensor) -> torch.Tensor:
        return (vectors - self.mean_).div_(self.radius_)

    def _compute_offset(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the offset that is subtracted from every vector."""
        return vectors.mean(0)

    def compute_class_scores(self, X: Any) -> torch.Tensor:
        check_is_fitted(self)
        vectors = as_vectors(X)
        if vectors.shape[1] != self.n_features_in_:
            raise InputError(f"Expected vectors of length {self.n_features_in_}, not {vectors.shape[1]}.")
        return torch.cat([self._compute_scores(self._standardise(rows)) for rows in vectors.split(512)]).cpu()

    def _search_grid(
        self,
        settings: Sequence[Setting],
        score_held_out: Callable[[Setting, np.ndarray, np.ndarray], np.ndarray],
        labels: np.ndarray,
        folds: list[Fold],
    ) -> Setting:
        """Fit every setting on every fold, and return the one that `_select_setting` selects."""
        tasks = [(setting, *fold) for fold in folds for setting in settings]
        with closing(map_in_threads(lambda task: score_held_out(*task), tasks)) as results:
            return self._select_setting(settings, ([next(results) for _ in settings] for _ in folds), labels, folds)

    def _select_setting(
        self, settings: Sequence[Setting], scores: Iterable[Any], labels: np.ndarray, folds: list[Fold]
    ) -> Setting:
        """Return the setting with the lowest calibrated held-out cross-entropy, or the middle one without folds.

        `scores` is indexed by fold, then setting. Cross-entropy is continuous, whereas accuracy ties or flips on
        rounding errors.
        """
        self.temperature_ = 1.0
        if not folds:
            return settings[len(settings) // 2]
        scores_by_setting = np.concatenate(
            list(show_progress(scores, label="Choosing C", total=len(folds), unit="fold")), 1
        )
        held_out_labels = np.concatenate([labels[held_out] for _, held_out in folds])
        calibrations = [calibrate_temperature(setting_scores, held_out_labels) for setting_scores in scores_by_setting]
        best_index = int(np.argmin([loss for loss, _ in calibrations]))
        self.held_out_loss_, self.temperature_ = calibrations[best_index]
        return settings[best_index]

    def _fit(self, vectors: torch.Tensor, labels: np.ndarray, folds: list[Fold]) -> None:
        raise NotImplementedError

    def _compute_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError
