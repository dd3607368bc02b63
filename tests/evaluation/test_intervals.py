import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from scene_lib.evaluation.intervals import estimate_accuracy, estimate_difference


def test_accuracy_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels, predicted, groups = rng.choice(4, 200, p=[0.1, 0.1, 0.2, 0.6]), rng.choice(4, 200), np.arange(200)
    image_scores = (labels == predicted)[None].astype(float)
    assert estimate_accuracy(image_scores, labels, groups).value == pytest.approx(
        balanced_accuracy_score(labels, predicted)
    )
    assert estimate_accuracy(image_scores, 0 * labels, groups).value == pytest.approx(accuracy_score(labels, predicted))


@pytest.mark.parametrize("correct_count", [0, 300, 480, 500])
def test_accuracy_of_independent_images_has_the_wilson_interval(correct_count):
    estimate = estimate_accuracy(
        (np.arange(500) < correct_count)[None].astype(float), np.zeros(500, int), np.arange(500)
    )
    assert (estimate.low, estimate.high) == pytest.approx(
        binomtest(correct_count, 500).proportion_ci(method="wilson"), abs=3e-4
    )


def test_difference_of_independent_pairs_has_the_t_interval():
    differences = np.random.default_rng(0).choice([-1.0, 0.0, 1.0], 80)
    estimate = estimate_difference(differences[None], np.zeros(80, int), np.arange(80))
    assert (estimate.low, estimate.high) == pytest.approx(ttest_1samp(differences, 0).confidence_interval())


def test_repeated_splits_and_frames_do_not_narrow_the_interval():
    image_scores, labels, groups = (np.arange(100) % 5 > 0)[None].astype(float), np.arange(100) % 4, np.arange(100)
    expected = estimate_accuracy(image_scores, labels, groups)
    assert estimate_accuracy(image_scores.repeat(10, 0), labels, groups) == pytest.approx(expected)
    assert estimate_accuracy(image_scores.repeat(3, 1), labels.repeat(3), groups.repeat(3)) == pytest.approx(
        expected, abs=1e-3
    )


def test_intervals_have_positive_width_at_zero_variance():
    labels, groups = np.arange(10) % 2, np.arange(10)
    assert estimate_accuracy(np.ones((3, 10)), labels, groups).low < 0.75
    assert estimate_difference(np.zeros((3, 10)), labels, groups).high > 0.1


@pytest.mark.parametrize(
    ("class_sizes", "frame_count"),
    [([60, 60, 60], 1), ([12, 30, 120], 3), ([5] * 10, 1), ([1, 14, 20, 30, 60, 120], 3), ([2] * 12, 1)],
)
def test_intervals_have_nominal_coverage(class_sizes, frame_count):
    """Groups differ in difficulty, and three splits test overlapping halves of them."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    class_accuracies = np.linspace(0.6, 0.9, len(class_sizes))
    strata, groups = labels.repeat(frame_count), np.arange(len(labels)).repeat(frame_count)
    covered, widths, estimates = [], [], []
    for _ in range(400):
        success_probabilities = rng.beta(class_accuracies[labels], 1 - class_accuracies[labels])[groups]
        test_masks = [
            np.concatenate([rng.permutation(size) >= size // 2 for size in class_sizes])[groups] for _ in range(3)
        ]
        first, second = (
            np.where(test_masks, rng.random((3, len(groups))) < p, np.nan)
            for p in (success_probabilities, 0.9 * success_probabilities)
        )
        unpaired, paired = estimate_accuracy(first, strata, groups), estimate_difference(first - second, strata, groups)
        covered.append(
            [
                unpaired.low < class_accuracies.mean() < unpaired.high,
                paired.low < 0.1 * class_accuracies.mean() < paired.high,
            ]
        )
        widths.append(unpaired.high - unpaired.low)
        estimates.append(unpaired.value)
    assert (np.mean(covered, 0) > 0.925).all()
    assert np.mean(widths) < 1.4 * 2 * 1.96 * np.std(estimates)


def test_intervals_have_nominal_coverage_when_few_groups_span_all_classes():
    rng = np.random.default_rng(0)
    groups, labels = np.repeat(np.arange(4), 50), np.arange(200) % 5
    image_scores = [(rng.random(200) < rng.beta(7, 3, 4)[groups])[None].astype(float) for _ in range(500)]
    assert (
        np.mean(
            [(estimate := estimate_accuracy(row, labels, groups)).low < 0.7 < estimate.high for row in image_scores]
        )
        > 0.925
    )
