"""The defining mechanism of ScSPM, and of the local and graph codes."""

from dataclasses import replace

import pytest
import torch

from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.sparse.proximal import fista
from scene_lib.features.local import LocalBatch, LocalFeatures


@pytest.fixture
def fit_encoder(tiny, rooms):
    """`fit_encoder(name)` returns a method's fitted encoder, and held-out descriptors."""

    def fit_method(name, **overrides):
        model = tiny(name, step=8, **overrides)
        held_out = torch.cat([batch.descriptors.flatten(0, 1) for batch in model[0].transform(rooms[1::6])])
        return model[:-1].fit(rooms[::2])[1], held_out[held_out.norm(dim=1) > 0.9]

    return fit_method


@pytest.mark.mechanism("scspm")
def test_scspm_pools_the_maximum_of_lasso_codes_by_region(fit_encoder):
    step, points = fit_encoder("scspm")
    codes = fista(points[:20], step.dictionary_.atoms_, step.penalty, 1000)
    assert 1.5 < (codes != 0).sum(1).float().mean() < 8
    # A repeated descriptor would change a mean, but does not change a maximum.
    batch = LocalBatch.from_frames(points[None, [*range(20), *[0] * 50]], torch.full((70, 3), 0.1))
    pooled = step.transform(LocalFeatures.from_batch(batch)).view(21, 16)
    maxima = codes.abs().amax(0)
    torch.testing.assert_close(pooled[[0, 1, 5]], (maxima / maxima.norm() / 3**0.5).expand(3, -1), atol=0.01, rtol=0)
    rotated = step.transform(LocalFeatures.from_batch(replace(batch, positions=1 - batch.positions))).view(21, 16)
    assert rotated.any(1).nonzero()[:, 0].tolist() == [0, 4, 20]


@pytest.mark.mechanism("lcc")
def test_lcc_prefers_the_nearest_atom_and_the_lasso_the_largest_norm(fit_encoder):
    step, _ = fit_encoder("lcc")
    point = torch.tensor([[1.0, 0]])
    step.atoms_ = torch.tensor([[3.0, 0], [0.9, 0.1]])
    step.gram_ = step.atoms_ @ step.atoms_.T
    assert (step.code(point).to_dense(2) != 0).tolist() == [[False, True]]
    assert (lasso(point, step.atoms_, 0.1).to_dense(2) != 0).tolist() == [[True, False]]


@pytest.mark.mechanism("llc")
def test_llc_reconstructs_from_the_nearest_atoms_with_weights_of_sum_one(fit_encoder):
    step, points = fit_encoder("llc")
    codes, centres = step.code(points), step.codebook_.centres_
    distances, nearest = torch.cdist(points.double(), centres.double()).topk(5, largest=False)
    assert torch.equal(codes.indices, nearest)
    torch.testing.assert_close(codes.values.sum(1), torch.ones(len(points)))
    assert (points - codes.multiply_by(centres)).norm(dim=1).mean() < 0.95 * distances[:, 0].mean()


@pytest.mark.parametrize("name", ["laplacian-sc", "hypergraph-sc"])
@pytest.mark.mechanism("laplacian-sc")
@pytest.mark.mechanism("hypergraph-sc")
def test_graph_penalty_reduces_code_distances_between_similar_descriptors(name, fit_encoder):
    def measure_neighbour_distance(**overrides):
        step, points = fit_encoder(name, **overrides)
        codes = torch.nn.functional.normalize(step.code(points).to_dense(16))
        return (codes - codes[torch.cdist(points, points).argsort(1)[:, 1]]).square().sum(1).mean()

    assert measure_neighbour_distance() < 0.95 * measure_neighbour_distance(smoothness=0)


@pytest.mark.mechanism("hypergraph-sc")
def test_hyperedge_connects_templates_with_a_common_neighbour(tiny):
    # Templates 0 and 2 are both neighbours of 1, and not of each other.
    neighbours = Codes(torch.tensor([[0, 1, 3], [1, 0, 2], [2, 1, 3], [3, 1, 0]]), torch.ones(4, 3))
    assert tiny("laplacian-sc")[1]._compute_affinities(neighbours)[0, 2] == 0
    assert tiny("hypergraph-sc")[1]._compute_affinities(neighbours)[0, 2] > 0
