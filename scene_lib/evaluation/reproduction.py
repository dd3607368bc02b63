"""Rerunning recorded results.

A record is a result stored as a JSON file. Its overrides are the method's non-default parameters, and its tolerance is
the largest accuracy difference that a rerun may have.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scene_lib.data.datasets import load_dataset
from scene_lib.evaluation.result import Result
from scene_lib.evaluation.runs import evaluate
from scene_lib.methods.registry import create_method
from scene_lib.runtime.errors import UnavailableError
from scene_lib.runtime.progress import show_progress

PASSED, FAILED, NOT_COMPARED = "passed", "failed", "not compared"


@dataclass(frozen=True)
class Reproduction:
    """A record and its rerun.

    Parameters
    ----------
    record : Result
        The recorded result.
    rerun : Result or None
        The new result, or None if the data or weights are unavailable.
    skip_reason : str
        Why the two cannot be compared, or "" if they can.
    """

    record: Result
    rerun: Result | None
    skip_reason: str = ""

    @property
    def verdict(self) -> str:
        """`PASSED` if both accuracies are within the record's tolerance, else `FAILED`; or `NOT_COMPARED`."""
        if self.skip_reason or not self.rerun:
            return NOT_COMPARED
        deviation = max(
            abs(self.rerun.mean_class_accuracy - self.record.mean_class_accuracy),
            abs(self.rerun.accuracy - self.record.accuracy),
        )
        return PASSED if deviation <= self.record.tolerance else FAILED

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `scene-lib reproduce --json` prints."""
        return {
            "method": self.record.title,
            "dataset": self.record.dataset,
            "recorded": self.record.mean_class_accuracy,
            "rerun": self.rerun and self.rerun.mean_class_accuracy,
            "tolerance": self.record.tolerance,
            "verdict": self.verdict,
            "reason": self.skip_reason,
        }


def reproduce_record(record: Result) -> Reproduction:
    """Rerun a record's method, with its overrides and seeds, on the local copy of its dataset.

    Parameters
    ----------
    record : Result
        The recorded result.

    Returns
    -------
    Reproduction
        The record and its rerun.
    """
    try:
        scenes = load_dataset(record.dataset, record.budget)
        model = create_method(record.method, **record.overrides)
        rerun = evaluate(model, scenes, len(record.seeds), record.seeds[0])
    except UnavailableError as error:
        return Reproduction(record, None, str(error).splitlines()[0])
    if rerun.fingerprint != record.fingerprint:
        return Reproduction(record, rerun, "The record was made on other data.")
    if rerun.weights != record.weights:
        return Reproduction(record, rerun, "The record was made with other weights.")
    return Reproduction(record, rerun)


def reproduce_all(records: Sequence[Result]) -> Iterator[Reproduction]:
    """Rerun every record, lazily and in order.

    Parameters
    ----------
    records : sequence of Result
        The recorded results.

    Returns
    -------
    iterator of Reproduction
        One per record.
    """
    return map(reproduce_record, show_progress(records, label="Records", unit="record"))


def reproduce_sample(records: Sequence[Result], count: int) -> Iterator[Reproduction]:
    """Rerun records in random order until `count` have run.

    Parameters
    ----------
    records : sequence of Result
        The recorded results.
    count : int
        The number of reruns. A record whose data or weights are unavailable does not count.

    Yields
    ------
    Reproduction
        One per attempted record.
    """
    with show_progress(label="Records", total=min(count, len(records)), unit="record") as bar:
        for record in random.sample(records, len(records)):
            yield (reproduction := reproduce_record(record))
            if reproduction.rerun:
                bar.update()
                if not (count := count - 1):
                    return
