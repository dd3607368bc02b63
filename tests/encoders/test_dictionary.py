import pytest
import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.sparse.dictionary import Dictionary, update_atoms
from scene_lib.encoders.sparse.proximal import compute_lasso_objective
from scene_lib.runtime.errors import InputError


@pytest.fixture(scope="module")
def synthetic_data():
    """Twelve atoms, and points that each mix two of them."""
    rng = torch.Generator().manual_seed(0)
    atoms = normalise_vectors(torch.randn(12, 24, generator=rng))
    pairs = torch.rand(1500, 12, generator=rng).argsort(1)[:, :2]
    return atoms, (torch.randn(1500, 2, 1, generator=rng) * atoms[pairs]).sum(1)


def compute_loss(model, points):
    return compute_lasso_objective(points, model.atoms_, model.code(points).to_dense(model.atoms), model.penalty).mean()


@pytest.mark.parametrize("batch", [None, 200])
def test_dictionary_objective_decreases_with_iterations(synthetic_data, batch):
    _, points = synthetic_data
    losses = [compute_loss(Dictionary(12, 0.1, rounds, batch).fit(points), points) for rounds in (1, 2, 4, 12)]
    assert (torch.stack(losses).diff() < 0).all()


@pytest.mark.parametrize("batch", [None, 200])
def test_dictionary_recovers_the_generating_atoms(synthetic_data, batch):
    atoms, points = synthetic_data
    actual = Dictionary(16, 0.2, 40, batch).fit(points).atoms_
    assert (atoms @ actual.T).abs().amax(1).min() > 0.98
    assert actual.norm(dim=1).max() < 1 + 1e-5


def test_unbounded_atom_updates_converge_to_least_squares_and_skip_unused_atoms():
    rng = torch.Generator().manual_seed(0)
    codes, points, start = (torch.randn(shape, generator=rng) for shape in [(30, 5), (30, 3), (5, 3)])
    codes[:, 4], atoms = 0, start
    for _ in range(30):
        atoms = update_atoms(atoms, codes.T @ codes, codes.T @ points, bounded=False)
    torch.testing.assert_close(atoms[:4], torch.linalg.lstsq(codes[:, :4], points).solution)
    assert torch.equal(atoms[4], start[4])


@pytest.mark.parametrize(
    "parameters", [{"atoms": 0}, {"penalty": 0}, {"penalty": float("nan")}, {"batch": 0}, {"rounds": 1.5}]
)
def test_dictionary_names_an_invalid_parameter_in_the_error(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        Dictionary(**parameters).fit(torch.eye(3))
