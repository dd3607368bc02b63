"""The solvers, against scikit-learn and the optimality conditions."""

from itertools import islice

import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.lasso import lasso, solve_gram_lasso
from scene_lib.encoders.sparse.proximal import compute_lasso_objective, fista, generate_iterates, ista

SOLVERS = {
    "ista": lambda *problem: ista(*problem, steps=3000),
    "fista": lambda *problem: fista(*problem, steps=1000),
    "active set": lambda points, atoms, penalty: lasso(points, atoms, penalty, tolerance=0).to_dense(len(atoms)),
}


def make_problem(points=20, atoms=40, dim=16, offset=0.0):
    """Return unit points and atoms. An `offset` makes them correlated, as SIFT descriptors are."""
    rng = torch.Generator().manual_seed(0)
    return [normalise_vectors(torch.randn(count, dim, generator=rng) + offset) for count in (points, atoms)]


def assert_optimal(points, atoms, codes, penalty, atol=2e-4):
    correlations = (points - codes @ atoms) @ atoms.T
    assert (correlations.abs() - penalty).max() < atol
    assert (correlations - penalty * codes.sign())[codes != 0].abs().max() < atol


@pytest.mark.parametrize("name", SOLVERS)
def test_lasso_solvers_match_scikit_learn(name):
    points, atoms = make_problem()
    reference = Lasso(0.15 / 16, fit_intercept=False, tol=1e-10, max_iter=10**5).fit(
        atoms.T.double(), points.T.double()
    )
    np.testing.assert_allclose(SOLVERS[name](points, atoms, 0.15), reference.coef_, atol=1e-3)


@pytest.mark.parametrize("shape", [(40,), (20, 40)])
@pytest.mark.parametrize("name", SOLVERS)
def test_weighted_lasso_codes_meet_the_optimality_conditions(name, shape):
    points, atoms = make_problem()
    penalty = 0.1 + 0.3 * torch.rand(shape, generator=torch.Generator().manual_seed(1))
    assert_optimal(points, atoms, SOLVERS[name](points, atoms, penalty), penalty)


def test_ista_is_monotonic_and_fista_converges_faster():
    points, atoms = make_problem(offset=1)
    optimum = compute_lasso_objective(points, atoms, SOLVERS["active set"](points, atoms, 0.1), 0.1).mean()
    ista_gaps, fista_gaps = (
        torch.stack(
            [
                compute_lasso_objective(points, atoms, z, 0.1).mean() - optimum
                for z in islice(generate_iterates(points, atoms, 0.1, m), 99)
            ]
        )
        for m in (False, True)
    )
    assert (ista_gaps.diff() < 0).all()
    assert 0 < fista_gaps[-1] < ista_gaps[-1] / 10


def test_proximal_solvers_take_any_batch_shape():
    points, atoms = make_problem()
    torch.testing.assert_close(fista(points.view(4, 5, 16), atoms, 0.1, 9).flatten(0, 1), fista(points, atoms, 0.1, 9))


@pytest.mark.parametrize(("dim", "offset", "penalty"), [(64, 2, 0.02), (4, 0, 0.01), (8, 1, 0.002)])
def test_active_set_solver_is_optimal_for_correlated_atoms_and_full_rank_supports(dim, offset, penalty):
    points, atoms = make_problem(600, 500, dim, offset)
    assert_optimal(points, atoms, lasso(points, atoms, penalty, tolerance=0).to_dense(500), penalty, atol=1e-3)


def test_default_lasso_tolerance_is_atol_a_thousandth_of_the_optimum():
    points, atoms = make_problem(300, 512, 128, offset=1)
    approximate, exact = (lasso(points, atoms, 0.15, **options).to_dense(512) for options in ({}, {"tolerance": 0}))
    assert (
        compute_lasso_objective(points, atoms, approximate, 0.15).mean()
        < 1.001 * compute_lasso_objective(points, atoms, exact, 0.15).mean()
    )


def test_lasso_handles_duplicate_atoms_zero_atoms_and_zero_points():
    points, atoms = make_problem()
    points[3], atoms = 0, torch.cat([0 * atoms[:1], atoms, atoms, -atoms])
    codes = lasso(points, atoms, 0.05, tolerance=0).to_dense(len(atoms))
    assert_optimal(points, atoms, codes, 0.05)
    assert not codes[3].any()
    assert not lasso(0 * points, atoms, 0.05).values.any()


def test_lasso_codes_are_batch_invariant():
    points, atoms = make_problem(offset=1)
    unbatched = torch.cat([lasso(point[None], atoms, 0.05).to_dense(40) for point in points])
    torch.testing.assert_close(unbatched, lasso(points, atoms, 0.05).to_dense(40), atol=1e-4, rtol=0)


def test_gram_lasso_with_a_ridge_solves_the_elastic_net():
    points, atoms = make_problem(offset=1)
    ridge = torch.linspace(0, 2, 20)
    codes = solve_gram_lasso(points @ atoms.T, atoms @ atoms.T, 0.1, ridge, tolerance=0).to_dense(40)
    for point, code, weight in zip(points, codes, ridge, strict=True):
        augmented_atoms = torch.cat([atoms, weight.sqrt() * torch.eye(40)], 1)
        assert_optimal(torch.cat([point, torch.zeros(40)]), augmented_atoms, code, 0.1)


def test_sparse_code_products_match_dense_products():
    codes = Codes(torch.tensor([[2, 0], [2, 2], [0, 0]]), torch.tensor([[1.0, -2], [3, 0], [0, 0]]))
    dense, matrix = torch.tensor([[-2.0, 0, 1, 0], [0, 0, 3, 0], [0, 0, 0, 0]]), torch.arange(8.0).view(4, 2)
    assert torch.equal(codes.to_dense(4), dense)
    assert torch.equal(codes.multiply_by(matrix), dense @ matrix)
    assert torch.equal(codes.multiply_transposed_by(matrix[:3], 4), dense.T @ matrix[:3])
