"""`Result`: one method's predictions on one dataset, and the metrics derived from them.

A recipe is the function that builds a method's pipeline, and overrides are its non-default arguments. A group is a set
of images that are not independent, such as duplicates or the frames of one room. The budget is "full", the whole
dataset, or "quick", a subset of each class. A fingerprint is a hash of a dataset's images, labels and protocol.
`Measured` is a number with the tolerance within which a notebook's rerun must match it. `Checked` is Markdown text with
the measurements that it contains.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scene_lib.checked import Checked, Measured, escape_markdown, say
from scene_lib.evaluation import intervals
from scene_lib.evaluation.intervals import Estimate
from scene_lib.runtime.errors import InputError

UNTESTED = -1


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The predictions of one method on every split of one dataset.

    Parameters
    ----------
    method : str
        The method name.
    overrides : dict
        The recipe parameters that the caller set.
    parameters : object
        The JSON description of the whole model.
    backbone : str or None
        The backbone names, joined by "+".
    weights : list of str
        The identifiers of the pretrained weights.
    dimension : int or None
        The dimension of the classifier's input.
    chaotic : bool
        Whether rounding differences can lead fitting to a different optimum.
    dataset, budget : str
        The dataset's name, and "full" or "quick".
    rendered : bool
        Whether the images are synthetic.
    note : str
        Caveats about the dataset and its first split.
    fingerprint : str
        `Scenes.fingerprint` of the dataset.
    seeds : list of int
        The seed of each split.
    versions : dict of str to str
        The versions of the main packages and of the image decoder.
    device, precision : str
        The hardware, and the floating-point precision of the networks.
    seconds : float
        The time of one split with an empty cache: feature extraction, fitting and prediction.
    classes : list of str
        The sorted class names.
    labels, groups : ndarray of shape (images,)
        The class index and the group index of each image.
    predictions : ndarray of shape (splits, images)
        The predicted class indices, with -1 where an image was not tested.
    unused : int
        The number of images in neither the training set nor the test set of the first split.

    Examples
    --------
    >>> import scene_lib as sl
    >>> baseline, probe = sl.recorded_results(["gist", "imagenet-cnn"], "scene15")
    >>> probe.confusion.shape
    (15, 15)
    >>> probe.versus(baseline).low > 0
    True
    """

    method: str
    overrides: dict[str, Any]
    parameters: Any
    backbone: str | None
    weights: list[str]
    dimension: int | None
    chaotic: bool
    dataset: str
    budget: str
    rendered: bool
    note: str
    fingerprint: str
    seeds: list[int]
    versions: dict[str, str]
    device: str
    precision: str
    seconds: float
    classes: list[str]
    labels: np.ndarray
    groups: np.ndarray
    predictions: np.ndarray
    unused: int = 0

    @property
    def accuracy(self) -> float:
        """The fraction of test images that are classified correctly, averaged over the splits."""
        return self._compute_mean_score(np.zeros_like(self.labels))

    @property
    def mean_class_accuracy(self) -> float:
        """The mean of the per-class accuracies, averaged over the splits. This is the primary metric."""
        return self._compute_mean_score(self.labels)

    def _compute_mean_score(self, strata: np.ndarray) -> float:
        """Return the point estimate without computing its interval."""
        return float(intervals.compute_split_scores(self.correctness, strata).mean().clip(0, 1))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `mean_class_accuracy`."""
        return self.mean_class.low, self.mean_class.high

    @cached_property
    def overall(self) -> Estimate:
        """The overall accuracy, with its 95% interval."""
        return intervals.estimate_accuracy(self.correctness, np.zeros_like(self.labels), self.groups)

    @cached_property
    def mean_class(self) -> Estimate:
        """The mean-class accuracy, with its 95% interval."""
        return intervals.estimate_accuracy(self.correctness, self.labels, self.groups)

    @property
    def correctness(self) -> np.ndarray:
        """The `(splits, images)` correctness: 1 if correct, 0 if incorrect, NaN if not tested."""
        return np.where(self.predictions == UNTESTED, np.nan, self.predictions == self.labels)

    @property
    def split_accuracies(self) -> np.ndarray:
        """The `(splits,)` mean-class accuracies."""
        return intervals.compute_split_scores(self.correctness, self.labels)

    @property
    def confusion(self) -> np.ndarray:
        """The `(classes, classes)` confusion matrix. Rows are true classes, normalised to sum to 1."""
        split_indices, image_indices = np.nonzero(self.predictions != UNTESTED)
        counts = np.zeros((len(self.classes), len(self.classes)))
        np.add.at(counts, (self.labels[image_indices], self.predictions[split_indices, image_indices]), 1)
        return counts / counts.sum(1, keepdims=True).clip(1)

    @property
    def tolerance(self) -> float:
        """The maximum accuracy deviation of a rerun: the standard error of a 90% score on this test set.

        It is doubled for a `chaotic` method, whose rerun may converge to another optimum. It is independent of the
        scores, so a result cannot widen its own tolerance.
        """
        test_counts = np.bincount(self.labels[self.predictions[0] != UNTESTED])
        test_counts = test_counts[test_counts > 0]
        return round((1 + self.chaotic) * float(np.sqrt(0.9 * 0.1 * (1 / test_counts).sum()) / len(test_counts)), 4)

    @property
    def title(self) -> str:
        """The method name, with its overrides other than `backbone`."""
        overrides_text = ", ".join(f"{key}={value}" for key, value in self.overrides.items() if key != "backbone")
        return f"{self.method} ({overrides_text})" if overrides_text else self.method

    @property
    def dataset_title(self) -> str:
        """The dataset name, marked if its images are rendered."""
        return f"{self.dataset} (rendered)" if self.rendered else self.dataset

    def is_paired_with(self, other: Result) -> bool:
        """Return whether a paired comparison with `other` is valid.

        Parameters
        ----------
        other : Result
            Another result.

        Returns
        -------
        bool
            True if both have the same dataset fingerprint and the same test images in every split.
        """
        has_same_test_sets = np.array_equal(self.predictions == UNTESTED, other.predictions == UNTESTED)
        return self.fingerprint == other.fingerprint and has_same_test_sets

    def versus(self, other: Result) -> Estimate:
        """Estimate the gain over `other` in mean-class accuracy.

        Parameters
        ----------
        other : Result
            A result on the same images and splits.

        Returns
        -------
        Estimate
            The difference, as a fraction, with its paired 95% interval.
        """
        if not self.is_paired_with(other):
            raise InputError(f"{self.method} and {other.method} were not tested on the same images and splits.")
        return intervals.estimate_difference(self.correctness - other.correctness, self.labels, self.groups)

    def summary(self) -> dict[str, Any]:
        """Return the fields that `scene-lib evaluate --json` prints.

        Returns
        -------
        dict
            The metrics and the protocol. The image counts are those of the first split.
        """
        n_test = int((self.predictions[0] != UNTESTED).sum())
        return {
            "method": self.method,
            "dataset": self.dataset,
            "backbone": self.backbone,
            "accuracy": self.accuracy,
            "mean_class_accuracy": self.mean_class_accuracy,
            "interval": list(self.interval),
            "splits": len(self.seeds),
            "n_train": len(self.labels) - n_test - self.unused,
            "n_test": n_test,
            "seconds": self.seconds,
            "budget": self.budget,
            "rendered": self.rendered,
            "note": self.note,
        }

    def create_measurement(self, name: str, value: float, spec: str = ".1%") -> Measured:
        """Wrap a value so that notebook verification checks it against this result's tolerance.

        Parameters
        ----------
        name : str
            The value's name, which is prefixed with `title`.
        value : float
            The value.
        spec : str
            The format specification.

        Returns
        -------
        Measured
            The value, with its tolerance and the dataset fingerprint.
        """
        return Measured(f"{self.title} {name}", float(value), self.tolerance, self.fingerprint, spec)

    @property
    def headline(self) -> Measured:
        """The mean-class accuracy, as a value that notebook verification checks."""
        return self.create_measurement("mean-class accuracy", self.mean_class_accuracy)

    @property
    def bounds(self) -> Checked:
        """The 95% interval of the mean-class accuracy, formatted for a notebook."""
        return say(
            self.create_measurement("low", self.interval[0]), "–", self.create_measurement("high", self.interval[1])
        )

    @property
    def cost(self) -> Measured:
        """`seconds`, formatted for a notebook, with no tolerance."""
        return Measured(f"{self.title} seconds", self.seconds, None, self.fingerprint, ".0f")

    def format_gain(self, other: Result) -> Checked:
        """Format the gain over `other` for a notebook.

        Parameters
        ----------
        other : Result
            A result on the same images and splits.

        Returns
        -------
        Checked
            The paired difference and its interval in percentage points, as in "+1.2 (+0.4 to +2.0)".
        """
        tolerance = round(100 * float(np.hypot(self.tolerance, other.tolerance)), 2)
        value, low, high = (
            Measured(f"{self.title} - {other.title} {name}", 100 * fraction, tolerance, self.fingerprint, "+.1f")
            for name, fraction in zip(("lead", "low", "high"), self.versus(other), strict=False)
        )
        return say(value, " (", low, " to ", high, ")")

    @property
    def protocol(self) -> str:
        """A description of the dataset, budget, split sizes and caveats."""
        summary = self.summary()
        splits_text = f"{summary['splits']} split{'s' * (summary['splits'] > 1)}"
        return (
            f"{self.dataset_title}, {self.budget} budget: {splits_text} of {summary['n_train']:,} training and "
            f"{summary['n_test']:,} test images. {self.note}"
        ).strip()

    def _format_sentence(self, escape: Any) -> Checked:
        return say(
            *(
                escape(self.title),
                ": ",
                self.headline,
                " mean-class accuracy (95% interval ",
                self.bounds,
                "), ",
            ),
            *(self.create_measurement("overall accuracy", self.accuracy), " overall, on ", escape(self.protocol)),
        )

    def __repr__(self) -> str:
        return str(self._format_sentence(str))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self._format_sentence(escape_markdown)._repr_mimebundle_(**options)
