import numpy as np
import pytest
import torch
from sklearn import cluster
from sklearn.datasets import make_blobs

from scene_lib.encoders.kmeans import KMeans, find_nearest_centres, run_lloyd
from scene_lib.runtime.errors import InputError


@pytest.mark.parametrize("seed", range(3))
def test_nearest_centre_search_matches_brute_force(seed):
    rng = torch.Generator().manual_seed(seed)
    points, centres = torch.randn(3000, 7, generator=rng), torch.randn(200, 7, generator=rng)
    expected = (points[:, None] - centres).square().sum(2)
    distances, indices = find_nearest_centres(points, centres)
    torch.testing.assert_close(distances, expected.amin(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(distances, expected[range(3000), indices], atol=1e-4, rtol=0)


def test_lloyd_matches_scikit_learn_from_the_same_initialisation():
    points = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    expected = cluster.KMeans(6, init=points[:6].numpy(), max_iter=5, tol=0).fit(points.numpy())
    np.testing.assert_allclose(run_lloyd(points, points[:6], 5), expected.cluster_centers_, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_recovers_clusters_far_from_the_origin(seed):
    points, truth, centres = make_blobs(2000, 8, centers=10, cluster_std=0.2, random_state=seed, return_centers=True)
    model = KMeans(10, seed=seed).fit(points + 1e4)
    np.testing.assert_allclose(model.centres_[model.predict(points + 1e4)] - 1e4, centres[truth], atol=0.1)
    assert model.error_ == pytest.approx(8 * 0.2**2, rel=0.05)


def test_lloyd_relocates_an_empty_cluster_to_the_farthest_point():
    centres = run_lloyd(torch.tensor([[0.0], [1.0], [9.0]]), torch.tensor([[0.0], [99.0]]), 2)
    assert centres.tolist() == [[0.5], [9.0]]


def test_kmeans_handles_identical_points_and_rejects_too_few():
    assert KMeans(4).fit(np.ones((10, 3))).centres_.tolist() == [[1, 1, 1]] * 4
    with pytest.raises(InputError, match="4 clusters"):
        KMeans(4).fit(np.ones((3, 3)))
