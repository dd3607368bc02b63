"""Smooth, predicted, hierarchical and deep codes against their naive formulas or optimality conditions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d, max_pool2d, normalize

from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.deep import DeepCodes, compute_contrastive_loss, fit_embedding, pool_windows
from scene_lib.encoders.sparse.hierarchical import VARIANCE_FLOOR, CodeVariances, encode_variances, update_patterns
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.sparse.predictive import PredictedCodes, fit_predictor, predict_codes
from scene_lib.encoders.sparse.proximal import fista, ista
from scene_lib.encoders.sparse.smooth import SmoothCodes, smooth_descriptors, solve_marginal_regression
from scene_lib.encoders.sparse.windows import compute_window_indices, gather_windows, make_window_batch
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.runtime.errors import InputError


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def make_unit_vectors(*shape, seed=0):
    return normalize(torch.randn(shape, generator=make_generator(seed)), dim=-1)


def test_window_batch_has_the_window_values_centres_and_sizes():
    batch = LocalBatch.from_maps(torch.arange(40.0).view(2, 4, 5, 1))
    window_indices = compute_window_indices(batch, 3, 2)
    window_values = gather_windows(batch.descriptors, window_indices)[..., 0]
    assert window_values[1, 0, 1].tolist() == [22, 23, 24, 27, 28, 29, 32, 33, 34]
    coarse = make_window_batch(batch, window_indices, window_values)
    torch.testing.assert_close(coarse.positions[1], torch.tensor([[0.3, 0.375], [0.7, 0.375]]))
    torch.testing.assert_close(coarse.scales, torch.full((2, 2), 0.6))


def test_window_indices_repeat_the_edge_of_a_small_grid():
    assert compute_window_indices(LocalBatch.from_maps(torch.ones(1, 1, 2, 1)), 3, 2).tolist() == [[[0, 1, 1] * 3]]


def test_window_indices_reject_multiple_scales_and_padding():
    grid = LocalBatch.from_maps(torch.ones(1, 4, 4, 1))
    scales = LocalBatch.from_maps(torch.ones(1, 4, 4, 1), torch.ones(1, 2, 2, 1))
    for batch in scales, replace(grid, mask=torch.arange(16)[None] < 12):
        with pytest.raises(InputError, match="one full grid"):
            compute_window_indices(batch, 2, 1)


def test_smoothing_matches_the_naive_formula():
    points = make_unit_vectors(600, 4)
    weights = (1 - ((points[:, None] - points).norm(dim=2) / 0.9) ** 3).relu() ** 3
    torch.testing.assert_close(smooth_descriptors(points, 0.9), normalize(weights @ points))


@pytest.mark.parametrize(("budget", "max_nonzeros"), [(2.0, 50), (9.0, 3), (0.01, 3)])
def test_marginal_regression_matches_the_naive_formula(budget, max_nonzeros):
    points, atoms = make_unit_vectors(30, 8), make_unit_vectors(20, 8, seed=1)
    for x, actual in zip(
        points, solve_marginal_regression(points, atoms, budget, max_nonzeros).to_dense(20), strict=True
    ):
        expected = torch.zeros(20)
        for k in (atoms @ x).abs().argsort(descending=True)[:max_nonzeros]:
            if expected.any() and expected.abs().sum() + (atoms[k] @ x).abs() > budget:
                break
            expected[k] = atoms[k] @ x
        torch.testing.assert_close(actual, expected)


def test_smooth_codes_ignore_padding():
    batch = LocalBatch.from_maps(make_unit_vectors(2, 6, 6, 4))
    encoder = SmoothCodes(8, bandwidth=1.8, rounds=2).fit(LocalFeatures.from_batch(batch))
    mask = (torch.arange(36) < 20).expand(2, -1)
    padded = replace(batch, descriptors=batch.descriptors.where(mask[..., None], torch.nan), mask=mask)
    truncated = LocalBatch(*(tensor[:, :20] for tensor in vars(batch).values()))
    torch.testing.assert_close(
        encoder.transform(LocalFeatures.from_batch(padded)), encoder.transform(LocalFeatures.from_batch(truncated))
    )


def test_incoherence_penalty_reduces_atom_correlations():
    features = LocalFeatures.from_batch(LocalBatch.from_maps(make_unit_vectors(4, 12, 12, 8) + 0.5))
    unpenalised, penalised = (
        SmoothCodes(16, 0.3, most=2, incoherence=weight).fit(features).atoms_ for weight in (0, 1)
    )
    assert (penalised @ penalised.T).square().sum() < 0.8 * (unpenalised @ unpenalised.T).square().sum()


def test_predict_codes_matches_the_naive_formula():
    points, weights, (bias, gains) = (
        4 * make_unit_vectors(9, 5),
        make_unit_vectors(5, 7, seed=1),
        make_unit_vectors(2, 7, seed=2),
    )
    inputs = points @ weights + bias
    expected = gains * (inputs - inputs.clamp(-1, 1))
    torch.testing.assert_close(predict_codes(points, weights, bias, gains), expected)


def test_predictor_approximates_held_out_lasso_codes_better_than_two_ista_steps():
    atoms = normalize(make_unit_vectors(24, 16, seed=1) + 0.2)
    mixtures = torch.rand(4500, 24, generator=make_generator()).topk(2).indices
    train, test = atoms[mixtures].mean(1).split(4000)
    predictor = fit_predictor(train, lasso(train, atoms, 0.1), 24, epochs=12)
    exact = lasso(test, atoms, 0.1).to_dense(24)
    estimates = predict_codes(test, *predictor), ista(test, atoms, 0.1, 2)
    predictor_error, ista_error = ((tensor - exact).square().sum() for tensor in estimates)
    assert predictor_error < 0.3 * ista_error


@pytest.fixture
def regions():
    """Variances `(50, 12)` and patterns `(6, 12)`."""
    deviations, patterns = (normalize(make_unit_vectors(rows, 12, seed=rows).abs() + 0.05, p=1) for rows in (50, 6))
    return deviations.square(), patterns


def test_variance_codes_meet_the_optimality_conditions(regions):
    variances, patterns = regions
    codes = encode_variances(variances, patterns, candidates=6, iterations=300).to_dense(6)
    model = codes @ patterns
    # On the simplex, the negative gradient equals the objective for the atoms in use, and is less for the rest.
    ratios = (variances / model.square()) @ patterns.T / (variances / model).sum(1, keepdim=True)
    torch.testing.assert_close(codes.sum(1), torch.ones(50))
    assert ratios.max() < 1.01
    assert ratios[codes > 0.02].min() > 0.99
    assert (codes < 1e-3).float().mean() > 0.1


def test_update_patterns_lowers_the_objective(regions):
    variances, patterns = regions
    codes, costs = encode_variances(variances, patterns, candidates=2, iterations=6), []
    for _ in range(5):
        costs.append((variances / codes.multiply_by(patterns)).sum().item())
        patterns = update_patterns(variances, patterns, codes)
    assert (np.diff(costs) < 0).all()
    torch.testing.assert_close(patterns.sum(1), torch.ones(6))


def test_code_variances_match_the_naive_formula():
    patches = make_unit_vectors(2, 12, 16, 9)
    features = LocalFeatures.from_batch(LocalBatch.from_maps(patches))
    encoder = CodeVariances(5, cell=2, cells=3, stride=2).fit(features)
    (actual,) = encoder.transform(features)
    cells = avg_pool2d(
        fista(patches, encoder.dictionary_.atoms_, encoder.penalty, encoder.iterations).square().movedim(3, 1), 4, 2
    )
    for index, (row, column) in enumerate(np.ndindex(2, 3)):
        region = (
            cells[:, :, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3].movedim(1, 3).flatten(1) + VARIANCE_FLOOR
        )
        torch.testing.assert_close(actual.descriptors[:, index], region / region.sqrt().sum(1, keepdim=True) ** 2)


def test_pooled_windows_match_dense_max_pooling():
    indices = torch.rand(2 * 5 * 7, 9, generator=make_generator()).topk(2).indices
    codes, window_indices = (
        Codes(indices, make_unit_vectors(70, 2)),
        compute_window_indices(LocalBatch.from_maps(torch.ones(2, 5, 7, 1)), 3, 2),
    )
    expected = max_pool2d(codes.to_dense(9).abs().view(2, 5, 7, 9).movedim(3, 1), 3, 2).movedim(1, 3)
    torch.testing.assert_close(pool_windows(codes, window_indices, 2, 9), normalize(expected, dim=3))


def test_contrastive_loss_is_quadratic_for_adjacent_pairs_and_a_squared_hinge_otherwise():
    differences = torch.tensor([[3.0, 4], [0.3, 0.4], [3, 4]])
    loss = compute_contrastive_loss(differences, torch.tensor([True, False, False]), margin=2)
    assert loss.item() == pytest.approx((25 + 1.5**2 + 0) / 3)


def test_embedding_prefers_the_slowly_varying_feature_to_the_high_variance_one():
    ramp = (torch.arange(12.0) / 12).expand(20, 12, 12)
    noise = 0.4 * torch.randn(20, 12, 12, generator=make_generator())
    maps = torch.stack([ramp + noise, noise], 3).repeat(1, 1, 1, 32)
    embedded = maps @ fit_embedding(maps, 1, 1.0, 20, make_generator())
    assert abs(np.corrcoef(embedded.flatten(), ramp.flatten())[0, 1]) > 0.9


@pytest.mark.parametrize(
    ("encoder_class", "name"),
    [(SmoothCodes, "bandwidth"), (PredictedCodes, "epochs"), (CodeVariances, "cells"), (DeepCodes, "layers")],
)
def test_sparse_encoders_name_a_zero_parameter_in_the_error(encoder_class, name):
    with pytest.raises(InputError, match=name):
        encoder_class(**{name: 0}).fit(LocalFeatures.from_batch(LocalBatch.from_maps(make_unit_vectors(1, 4, 4, 3))))
