import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC

from scene_lib.classifiers import KernelSVM, kernels
from scene_lib.runtime.errors import InputError

parametrize_kernels = pytest.mark.parametrize("kernel", ["intersection", "chi2"])


def compute_naive_intersections(first, second):
    return np.minimum(first[:, None], second).sum(2)


def create_histograms(seed):
    labels = np.arange(90) % 3
    class_distributions = np.random.default_rng(0).dirichlet(np.full(12, 3.0), 3)
    return np.random.default_rng(seed).multinomial(25, class_distributions[labels]) / 25, labels


@pytest.mark.parametrize("histogram_type", ["counts", "real", "empty"])
def test_kernels_match_their_formulas_across_blocks(histogram_type, monkeypatch):
    monkeypatch.setattr(kernels, "BLOCK_ROWS", 100)
    rng = np.random.default_rng(0)
    rows = (
        rng.random((230, 150))
        if histogram_type == "real"
        else rng.poisson(0.7 * (histogram_type == "counts"), (230, 150)) / 7
    )
    rows[[0, 50, 129, 200]], rows[:, 64:70] = 0, 0
    first, second = np.split(rows, [130])
    tensors = torch.tensor(first).float(), torch.tensor(second).float()
    np.testing.assert_allclose(
        kernels.compute_intersections(*tensors), compute_naive_intersections(first, second), atol=1e-4
    )
    np.testing.assert_allclose(
        kernels.compute_chi2_distances(*tensors), -additive_chi2_kernel(first, second), atol=2e-4
    )
    assert torch.equal(torch.cat(tensors), torch.tensor(rows).float())


@parametrize_kernels
def test_kernel_svm_matches_scikit_learn_on_uncentred_histograms(kernel):
    (train, labels), (test, _) = create_histograms(1), create_histograms(2)

    def compute_gram(rows):
        if kernel == "chi2":
            return np.exp(-0.7 * 2 * additive_chi2_kernel(rows, train) / additive_chi2_kernel(train).mean())
        return compute_naive_intersections(rows, train) / (1 - compute_naive_intersections(train, train).mean())

    references = [SVC(C=2, kernel="precomputed").fit(compute_gram(train), labels == label) for label in range(3)]
    scores = KernelSVM(kernel, 2.0, 0.7).fit(train, labels).decision_function(test)
    np.testing.assert_allclose(
        scores.T, [reference.decision_function(compute_gram(test)) for reference in references], atol=0.01
    )


@parametrize_kernels
def test_counts_and_frequencies_give_the_same_model(kernel):
    vectors, labels = create_histograms(1)
    first, second = (KernelSVM(kernel).fit(inputs, labels).predict_proba(inputs) for inputs in (vectors, 25 * vectors))
    np.testing.assert_allclose(first, second, atol=0.01)


def test_intersection_does_not_search_over_gamma():
    model = KernelSVM("intersection").fit(*create_histograms(1))
    assert model.gamma_ == clone(model).set_params(gamma=9.0).fit(*create_histograms(1)).gamma_


@parametrize_kernels
@pytest.mark.parametrize("value", [0, 0.1])
def test_identical_histograms_give_uniform_probabilities(kernel, value):
    model = KernelSVM(kernel).fit(np.full((12, 10), value), np.arange(12) % 2)
    np.testing.assert_allclose(model.predict_proba(np.full((1, 10), value)), 0.5, atol=0.1)


@parametrize_kernels
def test_negative_histograms_raise_input_error(kernel):
    vectors, labels = create_histograms(1)
    with pytest.raises(InputError, match="need histograms"):
        KernelSVM(kernel).fit(vectors - 0.1, labels)
    with pytest.raises(InputError, match="need histograms"):
        KernelSVM(kernel).fit(vectors, labels).predict(-vectors)
