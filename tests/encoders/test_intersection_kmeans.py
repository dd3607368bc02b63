import numpy as np
import pytest
import torch

from scene_lib.encoders.intersection_kmeans import IntersectionKMeans
from scene_lib.encoders.kmeans import KMeans
from scene_lib.runtime.errors import InputError


def compute_naive_distances(queries, points, clusters):
    """Squared distances to the clusters' means in the kernel's space, from the whole Gram matrix."""

    def compute_gram(first, second):
        return np.minimum(first[:, None], second).sum(2)

    members = [points[clusters == cluster] for cluster in range(clusters.max() + 1)]
    return np.stack(
        [queries.sum(1) - 2 * compute_gram(queries, m).mean(1) + compute_gram(m, m).mean() for m in members], 1
    )


def test_intersection_kmeans_matches_naive_kernel_kmeans(monkeypatch):
    monkeypatch.setattr("scene_lib.encoders.intersection_kmeans.CLUSTERS_PER_BLOCK", 2)
    points, queries = np.random.default_rng(0).geometric(0.25, (2, 300, 6)).clip(1, 17) - 1
    assert points.max() == 16
    initial_clusters = clusters = KMeans(5, rounds=5).fit(points / 100).predict(points / 100).numpy()
    for _ in range(3):
        clusters = compute_naive_distances(points, points, clusters).argmin(1)
    assert (clusters != initial_clusters).mean() > 0.03
    actual = IntersectionKMeans(5, rounds=3, steps=16).fit(points / 100).predict(queries / 100)
    assert actual.tolist() == compute_naive_distances(queries, points, clusters).argmin(1).tolist()


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_intersection_kmeans_handles_empty_clusters_and_clips_large_values(value):
    model = IntersectionKMeans(4).fit(torch.full((10, 3), value))
    assert torch.cat(model.tables_).isfinite().all()
    assert model.predict(torch.full((1, 3), 500.0)) == model.predict(torch.full((1, 3), value))


def test_intersection_kmeans_rejects_negative_values():
    with pytest.raises(InputError, match="negative"):
        IntersectionKMeans(2).fit(torch.eye(3) - 0.5)
