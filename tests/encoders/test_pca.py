import numpy as np
import pytest
import torch
from sklearn import decomposition

from scene_lib.encoders.pca import PCA, LocalPCA
from scene_lib.features.local import LocalBatch, LocalFeatures


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(("rows", "dim"), [(200, 12), (20, 300)])
def test_pca_matches_scikit_learn(rows, dim, whiten):
    rng = np.random.default_rng(0)
    train, test = (rng.normal(50, np.geomspace(10, 0.1, dim), (rows, dim)) for _ in range(2))
    expected = decomposition.PCA(5, whiten=whiten, svd_solver="full").fit(train).transform(test)
    np.testing.assert_allclose(PCA(5, whiten).fit(train).transform(test), expected, atol=2e-3)


@pytest.mark.parametrize("rank", [0, 2])
def test_pca_whitening_zeroes_directions_without_variance(rank):
    rng = np.random.default_rng(0)
    pca = PCA(6, whiten=True).fit(rng.normal(size=(50, rank)) @ rng.normal(size=(rank, 6)))
    assert (pca.transform(rng.normal(size=(5, 6)))[:, rank:] == 0).all()


def test_local_pca_projects_descriptors_and_preserves_positions():
    batch = LocalBatch.from_maps(torch.randn(4, 5, 5, 8, generator=torch.Generator().manual_seed(0)))
    (actual,) = LocalPCA(3).fit_transform(LocalFeatures.from_batch(batch))
    expected = PCA(3).fit_transform(batch.descriptors.flatten(0, 1))
    torch.testing.assert_close(actual.descriptors.flatten(0, 1), expected, atol=1e-3, rtol=0)
    assert torch.equal(actual.positions, batch.positions)
