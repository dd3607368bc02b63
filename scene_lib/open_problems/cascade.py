"""Real-time classification with a low-resolution to high-resolution cascade.

`Halves` contains a frozen network's features of the training and test images, as one `Half` each. A probe is logistic
regression on those features. `Scores` maps each variant's name to a `Score`, a metric that can be bootstrapped over
test images.
"""

import numpy as np

from scene_lib.applications.scores import Score
from scene_lib.open_problems.halves import Halves, Scores, fit_probe


def evaluate_cascade(large: Halves, small: Halves, confidence_threshold: float = 0.8) -> tuple[Scores, Scores]:
    """Evaluate two input sizes and their cascade.

    The cascade accepts the prediction on the `small` input if its probability exceeds `confidence_threshold`.

    Parameters
    ----------
    large : Halves
        Features at the large size.
    small : Halves
        Features at the small size.
    confidence_threshold : float
        Probability above which the small input's prediction is accepted.

    Returns
    -------
    tuple[Scores, Scores]
        Accuracies, and pixel counts relative to the large input, to which a CNN's cost is proportional.
    """
    large_probabilities, small_probabilities = (
        fit_probe(halves.train.vectors, halves.train.labels).predict_proba(halves.test.vectors)
        for halves in (large, small)
    )
    is_uncertain = small_probabilities.max(1) <= confidence_threshold
    relative_cost = (small.feature.size / large.feature.size) ** 2
    variants = {
        f"{large.feature.size} pixels": (large_probabilities, np.ones(len(large_probabilities))),
        f"{small.feature.size} pixels": (small_probabilities, np.full(len(large_probabilities), relative_cost)),
        "Cascade of the two": (
            np.where(is_uncertain[:, None], large_probabilities, small_probabilities),
            relative_cost + is_uncertain,
        ),
    }
    accuracies = {
        name: large.test.compute_accuracy(probabilities.argmax(1)) for name, (probabilities, _) in variants.items()
    }
    return accuracies, {name: Score.mean_of(cost) for name, (_, cost) in variants.items()}
