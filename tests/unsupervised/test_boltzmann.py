from functools import partial
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from scene_lib.runtime.errors import InputError
from scene_lib.unsupervised.belief import DBN, BeliefNetwork, compute_wake_sleep_loss
from scene_lib.unsupervised.deep_boltzmann import DBM
from scene_lib.unsupervised.energy import DEM, HybridMonteCarlo, compute_free_energy
from scene_lib.unsupervised.machines import Chains, Machine
from scene_lib.unsupervised.restricted import RBM

TRAINING = {"epochs": 15, "rate": 0.05}


@pytest.mark.parametrize("options", [{}, {"steps": 3}, {"persistent": True}, {"hidden": "rectified"}])
def test_rbm_recovers_planted_factors(measure_recovery, options):
    assert measure_recovery(RBM((16,), **TRAINING, **options)) > 0.9 > 0.7 > measure_recovery(RBM((16,), epochs=0))


def test_rbm_sparsity_moves_mean_activation_to_target(planted_factors):
    _, points = planted_factors
    plain, sparse = (RBM((16,), sparsity=sparsity, **TRAINING).fit_transform(points).mean() for sparsity in (0, 30))
    assert abs(sparse - 0.05) < 0.02 < abs(plain - 0.05) / 2


@pytest.mark.parametrize("learner_class", [RBM, DBN, DBM, DEM])
def test_samples_come_from_the_modes_of_the_data(learner_class):
    centres = torch.tensor([[3.0] * 4, [-3.0] * 4])
    points = centres.repeat(2000, 1) + torch.randn(4000, 4)

    def measure_distance_to_modes(**training):
        model = learner_class((8,) if learner_class is RBM else (8, 4), **training).fit(points)
        return torch.cdist(model.sample(points[:200], 30), centres).amin(1).median()

    assert measure_distance_to_modes(epochs=30, rate=0.1) < 2 < 5 < measure_distance_to_modes(epochs=0)


def test_dbn_unties_weights_only_in_joint_training(planted_factors):
    _, points = planted_factors
    greedy, tuned = (
        BeliefNetwork.from_parameters(DBN((16, 4), joint=joint).fit(points).parameters_) for joint in (False, True)
    )
    assert torch.equal(greedy.recognition[0][0], greedy.generative[0][0].T)
    assert not torch.allclose(tuned.recognition[0][0], tuned.generative[0][0].T, atol=1e-3)
    assert not torch.allclose(tuned.top.weights[0], greedy.top.weights[0], atol=1e-3)


def test_wake_phase_matches_exact_generative_gradient():
    shapes = (2, 3), (3,), (3, 2), (2,), (3, 2), (3,), (2,)
    parameters = [torch.randn(shape, requires_grad=True) for shape in shapes]
    point, hidden = torch.randn(1, 2), torch.tensor(list(product((0.0, 1.0), repeat=3)))
    probabilities = (point @ parameters[0] + parameters[1]).sigmoid().detach()
    posterior = (probabilities * hidden + (1 - probabilities) * (1 - hidden)).prod(1)
    exact = posterior @ (point - hidden @ parameters[2] - parameters[3]).square().sum(1) / 2
    loss = compute_wake_sleep_loss(
        BeliefNetwork.from_parameters(parameters), point.expand(100_000, -1), Chains(1, persistent=False)
    )
    assert_close(*(torch.autograd.grad(objective, parameters[2:4]) for objective in (loss, exact)), atol=0.03, rtol=0)


def test_sleep_phase_trains_recognition_to_invert_generation():
    generative = [4 * torch.eye(3), torch.zeros(3)]
    recognition = [torch.zeros(3, 3, requires_grad=True), torch.zeros(3, requires_grad=True)]
    network = BeliefNetwork(
        [recognition],
        [generative],
        Machine.from_parameters([torch.zeros(3, 2), torch.zeros(3), torch.zeros(2)], "binary"),
    )
    optimiser = torch.optim.Adam(recognition, 0.1)
    for _ in range(150):
        optimiser.zero_grad()
        compute_wake_sleep_loss(network, torch.zeros(256, 3), Chains(1, persistent=False)).backward()
        optimiser.step()
    assert_close(network.propagate_up(4 * torch.eye(3))[1], torch.eye(3), atol=0.1, rtol=0)


def test_dbm_first_layer_receives_top_down_input(planted_factors):
    _, points = planted_factors
    model = DBM((16, 4), **TRAINING).fit(points)
    before = model.transform(points)[:, :16]
    model.parameters_[4] += 5
    assert (model.transform(points)[:, :16] - before).abs().max() > 0.1


def test_dbm_centring_changes_updates_but_not_initialisation(planted_factors):
    _, points = planted_factors

    def encode_with_and_without_centring(epochs):
        return [DBM((16, 4), epochs, centred=centred).fit_transform(points) for centred in (True, False)]

    assert_close(*encode_with_and_without_centring(0))
    assert not torch.allclose(*encode_with_and_without_centring(3), atol=1e-3)


def test_dbm_recognition_model_initialises_nearer_the_fixed_point(planted_factors):
    _, points = planted_factors
    model = DBM((16, 8), recognition=True, **TRAINING).fit(points)
    machine, recogniser = model.unpack_machines(model.parameters_)
    fixed_point = machine.run_mean_field(machine.propagate_up(points), 50)[1]
    recognition_error, bottom_up_error = (
        (initialiser.propagate_up(points)[1] - fixed_point).abs().mean() for initialiser in (recogniser, machine)
    )
    assert recognition_error < bottom_up_error / 2


def test_dem_free_energy_marginalises_the_top_layer():
    first, top, *biases = parameters = [torch.randn(shape) for shape in ((2, 4), (4, 3), (2,), (4,), (3,))]
    points, hidden = torch.randn(5, 2), torch.tensor(list(product((0.0, 1.0), repeat=3)))
    pre_activations = (points @ first + biases[1]).sigmoid() @ top + biases[2]
    energies = (points.square().sum(1) / 2 - points @ biases[0])[:, None] - pre_activations @ hidden.T
    assert_close(compute_free_energy(points, parameters), -(-energies).logsumexp(1))


def test_hybrid_monte_carlo_reaches_the_exact_distribution():
    energy = partial(
        compute_free_energy, parameters=[2 * torch.randn(shape) for shape in ((1, 4), (4, 3), (1,), (4,), (3,))]
    )
    grid = torch.linspace(-15, 15, 3001)
    exact = (-energy(grid[:, None])).softmax(0).cumsum(0)
    # At this step size, the chains' variance would be too large without the Metropolis test.
    chains = HybridMonteCarlo(torch.zeros(10_000, 1), leapfrog_steps=4, step_size=1.5)
    for _ in range(60):
        chains.update_chains(energy)
    assert ((chains.points <= grid).float().mean(0) - exact).abs().max() < 0.02


def test_dem_lower_layer_is_trained_unless_frozen(planted_factors):
    _, points = planted_factors
    first = RBM((16,)).fit(points).filters()
    assert_close(DEM((16, 4), joint=False).fit(points).filters(), first)
    assert not torch.allclose(DEM((16, 4)).fit(points).filters(), first, atol=1e-2)


def test_each_stage_records_a_learning_curve(planted_factors):
    curves = DBM((16, 4), epochs=4).fit(planted_factors[1]).curves_
    assert {name: len(curve) for name, curve in curves.items()} == {"layer 1": 5, "layer 2": 5, "together": 5}
    assert curves["layer 1"][-1] < curves["layer 1"][0]


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (RBM((8, 4)), r"len\(widths\) must be 1, not 2"),
        (DBN((8,)), "at least 2"),
        (DBM((8, 0)), "widths"),
        (RBM(hidden="tanh"), "'tanh'"),
        (RBM(hidden="rectified", sparsity=1), "binary"),
        (RBM(epochs=-1), "epochs"),
        (RBM(steps=0), "steps"),
        (DEM((8, 4), leaps=0), "leaps"),
    ],
)
def test_boltzmann_machines_reject_invalid_parameters(learner, message):
    with pytest.raises(InputError, match=message):
        learner.fit(torch.randn(10, 4))
