"""Testing published claims against recorded experiments.

A claim states that an effect lies in a range. It holds if the effect's interval is inside that range, and does not hold
if the two are disjoint. The intervals are simultaneous, at a family-wise 95% level by the Bonferroni correction.

A group is a set of images that are not independent, such as duplicates or the frames of one room.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scene_lib.evaluation import intervals
from scene_lib.evaluation.intervals import Estimate
from scene_lib.evaluation.result import Result
from scene_lib.runtime.errors import InputError

HOLDS, FAILS, UNDECIDED, UNTESTABLE = "holds", "does not hold", "undecided", "not testable with these data"
POSITIVE_RANGE = (0.0, math.inf)


@dataclass(frozen=True, eq=False)
class Effect:
    """A paired difference between results.

    Parameters
    ----------
    differences : ndarray of shape (splits, images)
        The per-image differences in correctness, with NaN where an image was not tested.
    on : Result
        A result on the same test images, which supplies their labels and groups.
    """

    differences: np.ndarray
    on: Result

    @classmethod
    def of(cls, *pairs: tuple[Result, Result]) -> "Effect":
        """Average the gains of several results over their baselines.

        Parameters
        ----------
        *pairs : (Result, Result)
            A result and its baseline. All must have the same test images and splits.

        Returns
        -------
        Effect
            The mean difference over the pairs.
        """
        results = [result for pair in pairs for result in pair]
        reference = results[0]
        for result in results:
            if not (
                np.array_equal(result.labels, reference.labels)
                and np.array_equal(_get_test_mask(result), _get_test_mask(reference))
            ):
                raise InputError(f"{result.title} and {reference.title} were not tested on the same images and splits.")
        return cls(
            np.mean([treatment.correctness - baseline.correctness for treatment, baseline in pairs], 0), reference
        )

    def __sub__(self, other: "Effect") -> "Effect":
        return Effect(self.differences - other.differences, self.on)

    def estimate_mean(self, level: float | None = None) -> Estimate:
        """Estimate the difference in mean-class accuracy.

        Parameters
        ----------
        level : float, optional
            The confidence level, for an interval whose degrees of freedom allow for the number of splits. Default: the
            unadjusted 95% interval.

        Returns
        -------
        Estimate
            The effect and its interval, as fractions.
        """
        if level is None:
            return intervals.estimate_difference(self.differences, self.on.labels, self.on.groups)
        return intervals.estimate_difference_at_level(self.differences, self.on.labels, self.on.groups, level)


def _get_test_mask(result: Result) -> np.ndarray:
    return np.isfinite(result.correctness)


class Claim(NamedTuple):
    """A statement that effects lie in a range.

    Parameters
    ----------
    text : str
        The statement.
    source : str
        Its citation.
    experiment : str
        The experiment that tests it or, if `effects` is empty, the reason why there is none.
    effects : sequence of Effect
        The effects, all of which are claimed to lie in the range.
    points : (float, float)
        The range, in percentage points. Default: any positive effect.
    """

    text: str
    source: str
    experiment: str
    effects: Sequence[Effect] = ()
    points: tuple[float, float] = POSITIVE_RANGE


class Judgement(NamedTuple):
    """The verdict on a claim.

    Attributes
    ----------
    claim : Claim
        The claim.
    verdict : str
        `HOLDS`, `FAILS`, `UNDECIDED` or `UNTESTABLE`.
    estimate : Estimate or None
        The effect least favourable to the claim, with its simultaneous interval.
    unadjusted : Estimate or None
        The same effect, with its unadjusted 95% interval.
    """

    claim: Claim
    verdict: str
    estimate: Estimate | None = None
    unadjusted: Estimate | None = None


def get_approximate_range(points: float) -> tuple[float, float]:
    """Return the range that counts as approximately equal to a stated effect size.

    Parameters
    ----------
    points : float
        The effect size, in percentage points.

    Returns
    -------
    (float, float)
        0.5 and 1.5 times `points`.
    """
    return points / 2, 1.5 * points


def compute_verdict(estimate: Estimate, points: tuple[float, float]) -> str:
    """Compare an interval with a claimed range.

    Parameters
    ----------
    estimate : Estimate
        The effect, as a fraction.
    points : (float, float)
        The claimed range, in percentage points.

    Returns
    -------
    str
        `HOLDS` if the range contains the interval, `FAILS` if they are disjoint, otherwise `UNDECIDED`.
    """
    low, high = 100 * estimate.low, 100 * estimate.high
    if points[0] < low and high < points[1]:
        return HOLDS
    return FAILS if high < points[0] or low > points[1] else UNDECIDED


def compute_bonferroni_level(claims: Iterable[Claim]) -> float:
    """Compute the Bonferroni-corrected confidence level of each interval.

    Parameters
    ----------
    claims : iterable of Claim
        The claims that are tested together.

    Returns
    -------
    float
        `1 - 0.05 / effect_count`.
    """
    return 1 - 0.05 / max(1, sum(len(claim.effects) for claim in claims))


def judge(claims: Sequence[Claim]) -> list[Judgement]:
    """Test claims jointly. A claim holds if all its effects do, and does not hold if any effect does not.

    Parameters
    ----------
    claims : sequence of Claim
        The claims, whose effects share one Bonferroni correction.

    Returns
    -------
    list of Judgement
        One verdict per claim, in order.
    """
    level, judgements = compute_bonferroni_level(claims), []
    for claim in claims:
        estimates = sorted((effect.estimate_mean(level), effect.estimate_mean()) for effect in claim.effects)
        candidates = (
            Judgement(claim, compute_verdict(adjusted, claim.points), adjusted, unadjusted)
            for adjusted, unadjusted in estimates
        )
        worst = min(candidates, key=lambda candidate: (FAILS, UNDECIDED, HOLDS).index(candidate.verdict), default=None)
        judgements.append(worst or Judgement(claim, UNTESTABLE))
    return judgements
