import numpy as np
import pytest
import torch
from sklearn.feature_selection import f_classif

from scene_lib.book.experiments import variation
from scene_lib.runtime.devices import create_generator

LABELS = np.arange(600) % 3


def make_gaussian_clusters(separation, dim=8):
    vectors = torch.randn(len(LABELS), dim, generator=create_generator(0))
    vectors[:, 0] += separation * torch.tensor(LABELS)
    return vectors


def test_within_class_variance_ratio_matches_anova():
    vectors = make_gaussian_clusters(2, 1)
    (f_statistic,), _ = f_classif(vectors.numpy(), LABELS)
    assert variation.compute_within_class_variance_ratio(vectors, LABELS) == pytest.approx(
        599 / (597 + 2 * f_statistic), rel=1e-4
    )
    assert variation.compute_within_class_variance_ratio(make_gaussian_clusters(0), LABELS) == pytest.approx(
        1, abs=0.005
    )


def test_nearest_neighbour_error_excludes_the_same_group():
    vectors, labels = torch.tensor([[0.0], [0.0], [1.0], [5.0]]), np.array([0, 0, 1, 1])
    assert variation.compute_nearest_neighbour_error(vectors, labels, np.arange(4)) == 0.25
    assert variation.compute_nearest_neighbour_error(vectors, labels, np.array([0, 0, 1, 2])) == 0.75


def test_centroid_distances_are_normalised_by_class_radius():
    distances = variation.compute_centroid_distances(7 * make_gaussian_clusters(6, 9), LABELS)
    np.testing.assert_allclose(distances, 2 * abs(np.arange(3)[:, None] - np.arange(3)), atol=0.1)
