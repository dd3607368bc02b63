"""Task metrics, stored as functions of test-image multiplicities so that they can be bootstrapped.

An image's multiplicity is the number of times that a bootstrap resample contains it. A cold-cache time includes the
original computation time of every cached feature. A fingerprint is a hash of a dataset's content. `Measured` is one
number with its tolerance on a rerun, and `Checked` is Markdown output with the measurements in it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from scene_lib.checked import Checked, Fragment, Measured, format_table, say
from scene_lib.data.scenes import Scenes
from scene_lib.runtime.stopwatch import ColdStopwatch

RESAMPLE_COUNT = 400
Result = TypeVar("Result")


@dataclass(frozen=True)
class Score:
    """A metric that can be bootstrapped over test images.

    Parameters
    ----------
    images : int
        Number of test images.
    counted : Callable[[np.ndarray], float]
        Computes the metric from each image's multiplicity, `(images,)`.
    """

    images: int
    counted: Callable[[np.ndarray], float]

    @classmethod
    def mean_of(cls, values: np.ndarray) -> "Score":
        """Create the score that is the mean of the per-image `values`, `(images,)`."""
        return cls(len(values), lambda counts: float(np.average(values, weights=counts)))

    @property
    def value(self) -> float:
        """The metric with every test image counted once."""
        return self.counted(np.ones(self.images))

    def __sub__(self, other: "Score") -> "Score":
        """Return the paired difference from `other`, a score on the same images."""
        return Score(self.images, lambda counts: self.counted(counts) - other.counted(counts))

    def interval(self) -> tuple[float, float]:
        """Return the 95% percentile bootstrap interval over test images. It excludes training-set variance."""
        resampled_counts = np.random.RandomState(0).multinomial(
            self.images, np.full(self.images, 1 / self.images), RESAMPLE_COUNT
        )
        low, high = np.quantile([self.counted(counts) for counts in resampled_counts], [0.025, 0.975])
        return float(low), float(high)


def measure_latency(callback: Callable[..., Result], scenes: Scenes, *arguments: object) -> tuple[Result, Measured]:
    """Time `callback(scenes, *arguments)` with a cold cache.

    Parameters
    ----------
    callback : Callable[..., Result]
        Function to time.
    scenes : Scenes
        Input images.
    *arguments : object
        Additional positional arguments of `callback`.

    Returns
    -------
    tuple[Result, Measured]
        The return value of `callback`, and the milliseconds per image.
    """
    with ColdStopwatch() as stopwatch:
        result = callback(scenes, *arguments)
    return result, Measured("milliseconds", 1000 * stopwatch.seconds / len(scenes), None, scenes.fingerprint, ".0f")


def format_score_table(
    scores: Mapping[str, Score],
    metric: str,
    fingerprint: str,
    tolerance: float,
    columns: Mapping[str, Mapping[str, Score | Fragment]] = {},
    against: Mapping[str, str] = {},
) -> Checked:
    """Tabulate scores in percent, each with its paired gain over a reference row.

    Parameters
    ----------
    scores : Mapping[str, Score]
        Scores by method name. The first is the baseline.
    metric : str
        Name of the metric.
    fingerprint : str
        Fingerprint of the dataset.
    tolerance : float
        Allowed deviation on a rerun, as a fraction.
    columns : Mapping[str, Mapping[str, Score | Fragment]]
        Additional columns, by title and method name.
    against : Mapping[str, str]
        Reference row of each method. By default, the baseline.

    Returns
    -------
    Checked
        The table.
    """

    def format_percentage(name: str, value: float, sign: str = "") -> Measured:
        return Measured(name, 100 * value, 100 * tolerance, fingerprint, f"{sign}.1f")

    def format_gain(name: str) -> Checked:
        reference = against.get(name, baseline)
        gain = scores[name] - scores[reference]
        value, low, high = (
            format_percentage(f"{name}: lead", estimate, "+") for estimate in (gain.value, *gain.interval())
        )
        return say(value, " (", low, " to ", high, f") over {reference}")

    def format_cell(name: str, title: str, entry: Score | Fragment) -> Fragment:
        return format_percentage(f"{name}: {title}", entry.value) if isinstance(entry, Score) else entry

    baseline = next(iter(scores))
    rows = [
        [
            name,
            format_cell(name, metric, score),
            "" if name == baseline else format_gain(name),
            *(format_cell(name, title, column.get(name, "")) for title, column in columns.items()),
        ]
        for name, score in scores.items()
    ]
    return format_table(["Method", f"{metric}, %", "Lead (95% interval)", *columns], rows)
