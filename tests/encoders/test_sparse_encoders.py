"""Pooling, and the local and graph codes, each against its naive formula."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.sparse import laplacian
from scene_lib.encoders.sparse.laplacian import (
    HypergraphCodes,
    LaplacianCodes,
    compute_template_affinities,
    solve_graph_codes,
)
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.sparse.lcc import LocalCoordinateCodes, compute_lcc_moments, encode_lcc
from scene_lib.encoders.sparse.llc import LocalLinearCodes, encode_llc
from scene_lib.encoders.sparse.pooling import pool_codes
from scene_lib.encoders.sparse.proximal import compute_lasso_objective, fista
from scene_lib.encoders.sparse.scspm import SparseCodes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.errors import InputError


def make_histograms(*shape, seed=0):
    return normalise_vectors(torch.rand(*shape, 12, generator=torch.Generator().manual_seed(seed)) ** 3)


def make_features(points):
    return LocalFeatures.from_batch(LocalBatch.from_maps(points[None, None]))


def assert_minimum(loss, codes, penalty):
    """Check the lasso's optimality conditions for the smooth `loss`, within the solver's tolerance."""
    negative_gradient = -torch.func.grad(loss)(codes)
    assert negative_gradient.abs().max() < 1.06 * penalty
    assert (negative_gradient - penalty * codes.sign())[codes != 0].abs().max() < 0.06 * penalty


@pytest.mark.parametrize("dense", [False, True])
def test_pool_codes_takes_the_largest_magnitude_per_region_and_ignores_padding(dense):
    maps = make_histograms(2, 4, 4) - 0.2
    batch = LocalBatch.from_maps(maps)
    batch = replace(batch, mask=batch.mask & (torch.arange(16) != 5))
    codes = lasso(maps.view(-1, 12), make_histograms(9, seed=1), 0.05)
    magnitudes = (codes.to_dense(9).abs() * batch.mask.view(-1, 1)).view(2, 4, 4, 9)
    regions = [magnitudes, *(magnitudes[:, y : y + 2, x : x + 2] for y, x in product((0, 2), repeat=2))]
    expected = torch.stack([region.amax((1, 2)) for region in regions], 1)
    assert torch.equal(pool_codes(batch, codes.to_dense(9) if dense else codes, 9, 2), expected)


def test_llc_is_constrained_least_squares_on_the_nearest_atoms():
    points, atoms = make_histograms(10), make_histograms(30, seed=1)
    for point, code in zip(points.double(), encode_llc(points, atoms, 4, 1e-7).to_dense(30), strict=True):
        first, *others = (atoms - point).norm(dim=1).argsort()[:4].tolist()
        # With the first weight as one minus the others, no constraint is left.
        free = torch.linalg.pinv((atoms[others] - atoms[first]).double().T) @ (point - atoms[first])
        expected = torch.zeros(30)
        expected[others], expected[first] = free.float(), 1 - free.sum()
        torch.testing.assert_close(code, expected, atol=1e-4, rtol=0)


def test_lcc_is_the_lasso_weighted_by_squared_distance():
    points, atoms = make_histograms(20), 0.8 * make_histograms(30, seed=1)
    penalty = 0.2 * torch.cdist(points, atoms) ** 2
    actual, expected = encode_lcc(points, atoms, atoms @ atoms.T, 0.2).to_dense(30), fista(points, atoms, penalty, 1000)
    torch.testing.assert_close(
        *(compute_lasso_objective(points, atoms, z, penalty) for z in (actual, expected)), rtol=1e-3, atol=0
    )


def test_lcc_moments_give_the_gradient_of_the_lcc_objective():
    points, atoms = make_histograms(20), make_histograms(9, seed=1)
    codes = lasso(points - 0.2, atoms, 0.05)
    A, B = compute_lcc_moments(points, codes, 9, 0.3)

    def compute_loss(atoms):
        return compute_lasso_objective(
            points, atoms, codes.to_dense(9), 0.3 * (points[:, None] - atoms).square().sum(2)
        ).sum()

    torch.testing.assert_close(A @ atoms - B, torch.func.grad(compute_loss)(atoms))


def test_template_affinities_are_normalised_histogram_intersections():
    points, templates = make_histograms(5), make_histograms(20, seed=1)
    for point, indices, weights in zip(points, *compute_template_affinities(points, templates, 3), strict=True):
        assert indices.tolist() == (templates - point).norm(dim=1).argsort()[:3].tolist()
        overlaps = [
            torch.minimum(point, tensor).sum() / max(point.sum(), tensor.sum()) for tensor in templates[indices]
        ]
        torch.testing.assert_close(weights, torch.stack(overlaps))


@pytest.mark.parametrize("encoder_class", [LaplacianCodes, HypergraphCodes])
def test_graph_codes_minimise_their_objectives(encoder_class, monkeypatch):
    monkeypatch.setattr(laplacian, "JACOBI_ITERATIONS", 25)
    encoder = encoder_class(10, 0.1, smoothness=0.1, neighbours=3, rounds=3).fit(make_features(make_histograms(30)))
    templates, atoms = encoder.templates_, encoder.dictionary_.atoms_
    neighbour_graph = compute_template_affinities(templates, templates, 4)
    weights = neighbour_graph.to_dense(30).maximum(neighbour_graph.to_dense(30).T)

    def compute_joint_loss(codes):
        if encoder_class is LaplacianCodes:
            graph_penalty = (weights * (codes[:, None] - codes).square().sum(2)).triu().sum()
        else:
            edges = zip(*neighbour_graph, strict=True)
            graph_penalty = sum(
                edge_weights.mean() * (codes[edge] - codes[edge].mean(0)).square().sum() for edge, edge_weights in edges
            )
        return ((templates - codes @ atoms).square().sum() + 0.1 * graph_penalty) / 2

    codes = solve_graph_codes(
        templates,
        encoder.dictionary_,
        0.1 * laplacian.compute_laplacian(encoder._compute_affinities(neighbour_graph)),
        25,
    )
    assert_minimum(compute_joint_loss, codes, 0.1)
    torch.testing.assert_close(
        encoder.targets_, codes if encoder_class is LaplacianCodes else codes[neighbour_graph.indices].mean(1)
    )

    points = make_histograms(8, seed=2)
    indices, affinities = compute_template_affinities(points, templates, 3)

    def compute_new_point_loss(codes):
        graph_penalty = (affinities * (codes[:, None] - encoder.targets_[indices]).square().sum(2)).sum()
        return ((points - codes @ atoms).square().sum() + 0.1 * graph_penalty) / 2

    assert_minimum(compute_new_point_loss, encoder.code(points).to_dense(10), 0.1)


@pytest.mark.parametrize(
    ("encoder", "sign", "message"),
    [
        (SparseCodes(4, levels=0, rounds=1), 1, "levels"),
        (LocalLinearCodes(4, neighbours=5), 1, "5 neighbours"),
        (LocalCoordinateCodes(4, locality=-1), 1, "locality"),
        (LaplacianCodes(4, smoothness=-1), 1, "smoothness"),
        (LaplacianCodes(4, templates=5), 1, "more templates"),
        (HypergraphCodes(4), -1, "negative"),
    ],
)
def test_sparse_encoders_reject_invalid_parameters_and_negative_histograms(encoder, sign, message):
    with pytest.raises(InputError, match=message):
        encoder.fit_transform(make_features(sign * make_histograms(20)))
