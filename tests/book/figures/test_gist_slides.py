from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

import scene_lib as sl
from scene_lib.book.figures.class_metrics import compute_class_accuracy, get_confusion_rate
from scene_lib.book.figures.gist_confusions import format_added_classes_table, load_published_confusion
from scene_lib.data.benchmarks import BENCHMARKS
from scene_lib.methods.registry import read_published_accuracies


@pytest.fixture
def create_record(noise):
    """Return a factory of results whose only error is one of two coast images classified as forest."""

    def create_result(dataset):
        result = sl.evaluate(DummyClassifier(), noise(list(BENCHMARKS[dataset].counts) * 2), splits=1)
        predictions = result.labels.copy()
        predictions[0] = result.classes.index("forest")
        return replace(result, method="gist", dataset=dataset, predictions=predictions[None])

    return create_result


@pytest.mark.parametrize(
    "row", [row for row in read_published_accuracies() if "slides" in row.source], ids=lambda row: str(row[:2])
)
def test_published_confusion_is_normalised_and_matches_published_accuracy(row):
    classes, confusion = load_published_confusion(row.method, row.dataset)
    assert classes == sorted(BENCHMARKS[row.dataset].counts)
    np.testing.assert_allclose(confusion.sum(1), 1, atol=1e-5)
    assert confusion.diagonal().mean() == pytest.approx(row.accuracy, abs=1e-4)


def test_class_accuracy_and_confusion_rate_match_known_errors(create_record):
    result = create_record("ot8")
    assert (get_confusion_rate(result, "coast", "forest"), get_confusion_rate(result, "forest", "coast")) == (0.5, 0)
    accuracy = compute_class_accuracy(result, ["street", "coast"])
    assert (accuracy.value, accuracy.tolerance) == pytest.approx((0.75, 2 * result.tolerance))


def test_added_classes_table_includes_published_values_where_available(create_record):
    lines = str(
        format_added_classes_table([create_record("ot8+faces"), create_record("ot8+faces+airplanes+butterflies")])
    ).splitlines()
    assert lines[2] == "| `ot8+faces` | 150 | 93.8% (84.9%) | 100.0% (98.4%) |  |  |"
    assert lines[3].endswith("| 60 | 93.8% | 100.0% | 100.0% | 100.0% |")
