import numpy as np
import pytest
import torch
from sklearn import linear_model, svm

from scene_lib.classifiers import KernelSVM, LinearSVM, LogisticRegression, streaming
from scene_lib.classifiers import svm as svm_module


@pytest.fixture(autouse=True)
def _lower_streaming_threshold(monkeypatch):
    for name, value in {"STREAMING_THRESHOLD": 200, "BLOCK_SIZE": 128, "PCA_SAMPLE_SIZE": 100, "AXIS_COUNT": 8}.items():
        monkeypatch.setattr(streaming, name, value)
    monkeypatch.setattr(svm_module, "LANDMARK_COUNT", 100)


def create_clusters(row_count, seed):
    """Create three overlapping, anisotropic classes of unequal size."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    return (rng.normal(size=(row_count, 20)) + 1.5 * np.eye(3, 20)[labels]) * np.geomspace(1, 0.1, 20) + 5, labels


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        (LogisticRegression(C=3.0), linear_model.LogisticRegression(C=3, tol=1e-9, max_iter=1000)),
        (LinearSVM(C=0.3), svm.LinearSVC(C=0.3, intercept_scaling=100, dual=False, tol=1e-9)),
    ],
)
def test_streaming_solver_matches_sklearn_without_gram_matrix(model, reference, monkeypatch):
    monkeypatch.setattr(type(model), "_fit_exact", None)
    vectors, labels = create_clusters(900, 0)
    model.fit(vectors, labels)
    standardised = (vectors - model.mean_.numpy()) / model.radius_
    reference.fit(standardised, labels, sample_weight=len(labels) / (3 * np.bincount(labels)[labels]))
    np.testing.assert_allclose(model.decision_function(vectors), reference.decision_function(standardised), atol=0.02)


@pytest.mark.parametrize("classifier_class", [LogisticRegression, LinearSVM])
def test_streaming_calibration_matches_exact_solver(classifier_class, monkeypatch):
    train, (vectors, labels) = create_clusters(900, 0), create_clusters(5000, 1)

    def compute_test_loss():
        true_class_probabilities = classifier_class().fit(*train).predict_proba(vectors)[np.arange(len(labels)), labels]
        return np.mean([-np.log(true_class_probabilities[labels == label]).mean() for label in range(3)])

    streaming_loss = compute_test_loss()
    monkeypatch.setattr(streaming, "STREAMING_THRESHOLD", 1000)
    assert streaming_loss < 1.03 * compute_test_loss()


@pytest.mark.parametrize("kernel", ["rbf", "chi2", "intersection"])
def test_nystrom_approximation_retains_kernel_accuracy(kernel):
    points = torch.rand(1600, 2, generator=torch.Generator().manual_seed(0))
    inside = ((points - 0.5).norm(dim=1) < 0.4).numpy()
    model = KernelSVM(kernel).fit(points[:800], inside[:800])
    assert len(model.support_vectors_) <= 102
    assert model.score(points[800:], inside[800:]) > 0.93
    assert LinearSVM().fit(points[:800], inside[:800]).score(points[800:], inside[800:]) < 0.7
