import numpy as np
import pytest
import torch
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_circles
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from scene_lib.classifiers import KernelSVM, LinearSVM, LogisticRegression
from scene_lib.classifiers.logistic import fit_softmax_path
from scene_lib.classifiers.tuning import make_inner_folds
from scene_lib.runtime.errors import InputError

parametrize_classifiers = pytest.mark.parametrize("model", [LinearSVM(), KernelSVM(), LogisticRegression()], ids=repr)


def create_blobs(sizes=(20, 40, 60), dim=6, cluster_std=5.0):
    """Create centred vectors of unit mean squared norm, which the classifiers' standardisation does not change."""
    vectors, labels = make_blobs(list(sizes), dim, cluster_std=cluster_std, random_state=0)
    vectors -= vectors.mean(0)
    return vectors / np.sqrt((vectors**2).sum(1).mean()), labels


@pytest.mark.parametrize(
    ("model", "reference"),
    [(LinearSVM(2.0), SVC(C=2, kernel="linear")), (KernelSVM("rbf", 2.0, 0.7), SVC(C=2, gamma=0.7))],
)
def test_svms_match_scikit_learn(model, reference):
    vectors, labels = create_blobs()
    weights = compute_sample_weight("balanced", labels)
    expected = [clone(reference).fit(vectors, labels == k, weights).decision_function(vectors) for k in range(3)]
    np.testing.assert_allclose(model.fit(vectors, labels).decision_function(vectors).T, expected, atol=0.01)


@pytest.mark.parametrize("dim", [6, 400])
@pytest.mark.parametrize("C", [0.1, 100.0])
def test_logistic_regression_matches_scikit_learn(dim, C):
    vectors, labels = create_blobs(dim=dim, cluster_std=dim)
    reference = linear_model.LogisticRegression(C=C, class_weight="balanced", tol=1e-9, max_iter=5000).fit(
        vectors, labels
    )
    scores = LogisticRegression(C).fit(vectors, labels).decision_function(vectors)
    np.testing.assert_allclose(scores, reference.decision_function(vectors), atol=0.03)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("distribution", ["gaussian", "outliers", "separable", "constant"])
def test_softmax_path_minimises_loss_for_every_c(distribution, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 4, 80)
    vectors = rng.normal(size=(80, 10)) + (20 if distribution == "separable" else 1) * np.eye(4, 10)[labels]
    vectors[:2] *= 100 if distribution == "outliers" else 1
    vectors = torch.tensor(vectors / vectors.std() * (distribution != "constant"))
    weights, Cs = torch.tensor(compute_sample_weight("balanced", labels)), [1e3, 1e-3, 1.0, 30.0]

    def compute_loss(solution, C):
        errors = -(vectors @ solution[:-1] + solution[-1]).log_softmax(1)[range(80), labels]
        return (solution[:-1].square().sum() / (2 * C) + weights @ errors).item() / 80

    for C, solution in zip(Cs, fit_softmax_path(vectors.float(), labels, Cs).double(), strict=True):
        reference = linear_model.LogisticRegression(C=C, solver="newton-cg", tol=1e-9).fit(vectors, labels, weights)
        expected_loss = compute_loss(torch.tensor(np.vstack([reference.coef_.T, reference.intercept_])), C)
        assert compute_loss(solution, C) == pytest.approx(expected_loss, abs=1e-5)


def test_only_kernel_svm_separates_concentric_circles():
    (train, labels), (test, truth) = (make_circles(200, noise=0.05, factor=0.4, random_state=seed) for seed in (0, 1))
    assert KernelSVM().fit(train, labels).score(test, truth) > 0.98
    assert LinearSVM().fit(train, labels).score(test, truth) < 0.75


@pytest.mark.parametrize("model", [LinearSVM((1e-3, 1e4)), LogisticRegression((1e-3, 1e4))], ids=repr)
def test_selected_c_depends_on_training_data(model):
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 2
    # A small difference between two high-variance columns needs large weights; many noisy columns need small ones.
    weak_signal = rng.normal(size=(120, 1)) + np.outer(labels, [0.05, -0.05]) + rng.normal(0, 0.01, (120, 2))
    noisy = np.random.default_rng(1).normal(size=(120, 60)) + 0.25 * labels[:, None]
    assert (clone(model).fit(weak_signal, labels).C_, clone(model).fit(noisy, labels).C_) == (1e4, 1e-3)


@parametrize_classifiers
def test_classifier_is_invariant_to_scale_and_offset(model):
    vectors, labels = create_blobs()
    first, second = (
        clone(model).fit(inputs, labels).predict_proba(inputs) for inputs in (vectors, vectors * 1000 + 500)
    )
    np.testing.assert_allclose(first, second, atol=0.01)


@parametrize_classifiers
def test_probabilities_are_calibrated(model):
    vectors, labels = create_blobs((800, 800, 800), cluster_std=10)
    probabilities = model.fit(vectors[:300], labels[:300]).predict_proba(vectors[300:])
    is_correct = probabilities.argmax(1) == labels[300:]
    assert 0.5 < is_correct.mean() < 0.9
    assert probabilities.max(1).mean() == pytest.approx(is_correct.mean(), abs=0.06)


@parametrize_classifiers
def test_groups_prevent_duplicate_leakage_between_folds(model):
    vectors = np.random.default_rng(0).normal(size=(30, 50)).repeat(4, 0)
    groups = np.arange(30).repeat(4)
    assert clone(model).fit(vectors, groups % 2).held_out_loss_ < 0.3
    assert clone(model).fit(vectors, groups % 2, groups).held_out_loss_ > 0.6


@pytest.mark.parametrize("seed", range(20))
def test_inner_folds_keep_groups_whole_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    labels, groups = np.append(rng.integers(0, 3, 29), 3), rng.integers(0, 12, 30)
    folds = make_inner_folds(labels, groups, seed)
    assert folds
    for train, held_out in folds:
        assert set(groups[train]).isdisjoint(groups[held_out])
        assert set(labels[train]) == set(labels)


@parametrize_classifiers
@pytest.mark.parametrize("labels", [["a", "b"], ["a", "a", "b"], ["a", "b", "c", "c", "c"]])
def test_classifier_fits_one_row_per_class(model, labels):
    vectors = np.eye(3)[np.unique(labels, return_inverse=True)[1]]
    assert model.fit(vectors, labels).predict(vectors).tolist() == labels


@parametrize_classifiers
def test_invalid_input_raises_input_error(model):
    for vectors, labels, message in [
        (np.eye(2), [0, 0], "two classes"),
        (np.eye(3), [0, 1, np.nan], "Image 2 has no label"),
        (np.eye(2), [0, 1, 1], "one label for each"),
        (np.full((2, 2), np.nan), [0, 1], "NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(vectors, labels)


def test_inner_folds_are_stratified_and_seeded():
    labels = np.repeat([0, 1, 2], [30, 9, 3])
    first, second = (make_inner_folds(labels, np.arange(42), seed) for seed in (0, 1))
    assert [np.bincount(labels[held_out]).tolist() for _, held_out in first] == [[10, 3, 1]] * 3
    assert first[0][1].tolist() != second[0][1].tolist()
