"""Per-class metrics of a result.

A tolerance is the largest difference from the stored value that a notebook's rerun may have.
"""

from collections.abc import Iterable
from dataclasses import replace

from scene_lib.checked import Measured
from scene_lib.evaluation.result import Result


def compute_class_accuracy(result: Result, labels: Iterable[str]) -> Measured:
    """Compute the mean accuracy over a subset of the classes.

    Parameters
    ----------
    result : Result
        The evaluation result.
    labels : Iterable[str]
        The classes to average over.

    Returns
    -------
    Measured
        The accuracy. Its tolerance exceeds `result.tolerance`, because the subset has fewer test images.
    """
    labels = sorted(labels)
    class_indices = [result.classes.index(label) for label in labels]
    measured = result.create_measurement(
        f"accuracy on {', '.join(labels)}", result.confusion.diagonal()[class_indices].mean()
    )
    return replace(measured, tolerance=round(result.tolerance * (len(result.classes) / len(class_indices)) ** 0.5, 4))


def get_confusion_rate(result: Result, true_label: str, predicted_label: str) -> float:
    """Return one entry of the row-normalised confusion matrix.

    Parameters
    ----------
    result : Result
        The evaluation result.
    true_label : str
        The true class.
    predicted_label : str
        The predicted class.

    Returns
    -------
    float
        The fraction of the test images of `true_label` that were classified as `predicted_label`.
    """
    return float(result.confusion[result.classes.index(true_label), result.classes.index(predicted_label)])
