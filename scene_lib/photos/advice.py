"""The default methods of a comparison, and the recommendation that follows from its results."""

from collections.abc import Iterable
from typing import NamedTuple

from scene_lib.data.scenes import Scenes
from scene_lib.evaluation.result import Result

# One or two of each family, the fastest first.
DEFAULT_METHODS = ("gist", "imagenet-cnn", "spm", "dag-cnn", "dinov2-probe", "siglip-probe", "fv-cnn", "fine-tuned-cnn")
DEFAULT_DEPTH_METHODS = ("rgbd-concat",)
# A method is preferred to the most accurate one if it loses at most `MAX_ACCURACY_LOSS` of mean class accuracy, and is
# at least `MIN_SPEEDUP` times as fast.
MAX_ACCURACY_LOSS, MIN_SPEEDUP = 0.01, 1.5


class Recommendation(NamedTuple):
    """The recommended result (`choice`), the most accurate (`best`), and those not significantly worse (`tied`)."""

    choice: Result
    best: Result
    tied: list[Result]


def default_methods(scenes: Scenes) -> list[str]:
    """List the methods that `scene-lib compare` runs without `--methods`.

    Parameters
    ----------
    scenes : Scenes
        The dataset. An RGB-D method is included if it has depth.

    Returns
    -------
    list of str
        Method names.
    """
    return [*DEFAULT_METHODS, *DEFAULT_DEPTH_METHODS * scenes.has_depth]


def recommend_method(results: Iterable[Result]) -> Recommendation:
    """Recommend the most accurate method, unless a much faster one is within 1 percentage point and tied with it.

    Parameters
    ----------
    results : iterable of Result
        Results on the same splits.

    Returns
    -------
    Recommendation
        A result is tied if the paired interval of the most accurate one's gain over it includes zero.
    """
    best, *others = sorted(results, key=lambda result: (-result.mean_class_accuracy, result.seconds))
    tied = [result for result in others if best.versus(result).low <= 0]
    faster = [
        result
        for result in tied
        if best.versus(result).value <= MAX_ACCURACY_LOSS and MIN_SPEEDUP * result.seconds <= best.seconds
    ]
    return Recommendation(min(faster, key=lambda result: result.seconds, default=best), best, tied)
