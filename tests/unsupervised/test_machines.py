"""Machines that are small enough to sum over every state."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from sklearn.neural_network import BernoulliRBM
from torch.testing import assert_close

from scene_lib.unsupervised.machines import Chains, Machine, sample_units

SHAPES = pytest.mark.parametrize("widths", [(4, 3), (3, 3, 2), (2, 2, 2, 2)], ids=["rbm", "dbm", "deeper"])


def enumerate_binary_vectors(count):
    return torch.tensor(list(product((0.0, 1.0), repeat=count)))


def make_random_machine(widths, visible="binary", std=0.8):
    weights = [(std * torch.randn(shape)).requires_grad_() for shape in pairwise(widths)]
    return Machine(weights, [(std * torch.randn(width)).requires_grad_() for width in widths], visible)


def compute_naive_energy(machine, states):
    total = states[0].square().sum(1) / 2 if machine.visible == "gaussian" else 0
    for layer, state in enumerate(states):
        for i in range(state.shape[1]):
            total = total - machine.biases[layer][i] * state[:, i]
            for j in range(states[layer + 1].shape[1]) if layer + 1 < len(states) else ():
                total = total - state[:, i] * machine.weights[layer][i, j] * states[layer + 1][:, j]
    return total


def enumerate_states(machine):
    """Every state of a binary machine, and its log-probability."""
    widths = [len(bias) for bias in machine.biases]
    states = list(enumerate_binary_vectors(sum(widths)).split(widths, 1))
    return states, (-compute_naive_energy(machine, states)).log_softmax(0)


def compute_exact_log_likelihood(machine, data):
    states, log_probabilities = enumerate_states(machine)
    return log_probabilities.where((data[:, None] == states[0]).all(2), -torch.inf).logsumexp(1)


def compute_gradient(loss, machine):
    return torch.cat(
        [derivative.flatten() for derivative in torch.autograd.grad(loss, [*machine.weights, *machine.biases])]
    )


@SHAPES
@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_contrastive_loss_has_gradient_of_energy_difference(widths, visible):
    machine = make_random_machine(widths, visible)
    data, model = ([torch.randn(rows, width) for width in widths] for rows in (5, 8))
    difference = compute_naive_energy(machine, data).mean() - compute_naive_energy(machine, model).mean()
    assert_close(
        compute_gradient(machine.compute_contrastive_loss(data, model), machine), compute_gradient(difference, machine)
    )


def test_gaussian_rbm_gradient_matches_exact_gradient():
    machine, data = make_random_machine((1, 3), "gaussian"), torch.tensor([[-1.0], [0.5], [2.0]])

    def compute_log_density(points):
        return torch.stack(
            [
                -compute_naive_energy(machine, [points, hidden.expand(len(points), -1)])
                for hidden in enumerate_binary_vectors(3)
            ]
        ).logsumexp(0)

    exact = compute_log_density(torch.linspace(-15, 15, 3001)[:, None]).logsumexp(0) - compute_log_density(data).mean()
    states = machine.propagate_up(data.repeat(20_000, 1))
    actual = compute_gradient(
        machine.compute_contrastive_loss(states, Chains(30, persistent=False)(machine, states)), machine
    )
    assert_close(actual, compute_gradient(exact, machine), atol=0.02, rtol=0)


@SHAPES
def test_conditional_means_match_enumeration(widths):
    machine = make_random_machine(widths)
    states, log_probabilities = enumerate_states(machine)
    for layer in range(len(widths)):
        others = torch.cat(states[:layer] + states[layer + 1 :], 1)
        conditional = log_probabilities.where((others[:, None] == others).all(2), -torch.inf).softmax(1)
        assert_close(machine.compute_mean(states, layer), conditional @ states[layer])


def test_gaussian_units_have_the_exact_conditional_mean_and_variance():
    machine, grid = make_random_machine((1, 3), "gaussian"), torch.linspace(-12, 12, 2001)[:, None]
    for hidden in enumerate_binary_vectors(3):
        states = [grid, hidden.expand(len(grid), -1)]
        density = (-compute_naive_energy(machine, states)).softmax(0)
        mean = density @ grid
        assert_close(machine.compute_mean(states, 0)[0], mean, atol=1e-4, rtol=0)
        samples = sample_units("gaussian", mean.expand(20_000))
        assert_close(samples.var(), density @ (grid - mean)[:, 0].square(), atol=0.04, rtol=0)


def test_rectified_units_are_noisy_when_active():
    samples = sample_units("rectified", torch.tensor([-8.0, 0.0, 8.0]).expand(20_000, -1))
    assert_close(samples.mean(0), torch.tensor([0, (0.5 / (2 * torch.pi)) ** 0.5, 8]), atol=0.02, rtol=0)
    assert_close(samples[:, 2].std(), torch.tensor(1.0), atol=0.02, rtol=0)


@SHAPES
def test_gibbs_sampling_reaches_the_exact_distribution(widths):
    machine = make_random_machine(widths)
    with torch.no_grad():
        visible = machine.run_gibbs([torch.zeros(40_000, width) for width in widths], 30)[0]
    patterns, counts = visible.unique(dim=0, return_counts=True)
    assert_close(counts / len(visible), compute_exact_log_likelihood(machine, patterns).exp(), atol=0.01, rtol=0)


def test_rbm_gradient_converges_with_chain_length():
    machine = make_random_machine((4, 3), std=2.0)
    data = enumerate_binary_vectors(4)[[1, 6, 6, 11]]
    exact = compute_gradient(-compute_exact_log_likelihood(machine, data).mean(), machine)
    states = machine.propagate_up(data.repeat(10_000, 1))

    def measure_gradient_error(chains):
        return (
            (compute_gradient(machine.compute_contrastive_loss(states, chains(machine, states)), machine) - exact)
            .abs()
            .max()
        )

    assert measure_gradient_error(Chains(60, persistent=False)) < 0.015
    restarted, persistent = Chains(1, persistent=False), Chains(1, persistent=True)
    for _ in range(60):
        errors = measure_gradient_error(restarted), measure_gradient_error(persistent)
    assert errors[1] < 0.015 < 0.05 < errors[0]


def test_dbm_gradient_matches_gradient_of_mean_field_bound():
    machine, data = make_random_machine((3, 3, 2)), enumerate_binary_vectors(3)[[1, 6, 6, 4]]
    with torch.no_grad():
        means = machine.run_mean_field(machine.propagate_up(data), 50)
    bound = compute_mean_field_bound(machine, means).mean()
    repeated_means = [mean.repeat(10_000, 1) for mean in means]
    actual = compute_gradient(
        machine.compute_contrastive_loss(repeated_means, Chains(30, persistent=True)(machine, repeated_means)), machine
    )
    assert_close(actual, compute_gradient(-bound, machine), atol=0.015, rtol=0)
    # The bound is close enough that its gradient is aligned with the likelihood's.
    assert (
        torch.cosine_similarity(
            actual, compute_gradient(-compute_exact_log_likelihood(machine, data).mean(), machine), 0
        )
        > 0.99
    )


def compute_mean_field_bound(machine, means):
    """`Σ_h q(h) log(p(v, h) / q(h))`, summed over every `h`."""
    states, log_probabilities = enumerate_states(machine)
    all_states, all_means = torch.cat(states, 1), torch.cat(means, 1)[:, None]
    posterior = (all_means * all_states + (1 - all_means) * (1 - all_states)).prod(2)
    return (posterior * log_probabilities - torch.xlogy(posterior, posterior)).sum(1)


@torch.no_grad()
def test_mean_field_increases_lower_bound_on_likelihood():
    machine, data = make_random_machine((3, 3, 2), std=1.5), enumerate_binary_vectors(3)
    bounds = torch.stack(
        [compute_mean_field_bound(machine, machine.run_mean_field(machine.propagate_up(data), n)) for n in range(6)]
    )
    assert (bounds.diff(dim=0) > -1e-5).all()
    assert (bounds[-1] - bounds[0]).mean() > 0.02
    assert (bounds[-1] < compute_exact_log_likelihood(machine, data) + 1e-5).all()


def test_shift_biases_matches_energy_of_centred_states():
    machine = make_random_machine((3, 3, 2))
    states, _ = enumerate_states(machine)
    offsets = [torch.rand(len(bias)) for bias in machine.biases]
    centred = [state - offset for state, offset in zip(states, offsets, strict=True)]
    differences = compute_naive_energy(machine.shift_biases(offsets), states) - compute_naive_energy(machine, centred)
    assert differences.std() < 1e-5


@torch.no_grad()
def test_rbm_posterior_matches_scikit_learn():
    data = (torch.rand(50, 6) < 0.4).float()
    reference = BernoulliRBM(4, learning_rate=0.5, random_state=0).fit(data.numpy())
    parameters = reference.components_.T, reference.intercept_visible_, reference.intercept_hidden_
    machine = Machine.from_parameters([torch.tensor(parameter).float() for parameter in parameters], "binary")
    np.testing.assert_allclose(machine.propagate_up(data)[1], reference.transform(data.numpy()), atol=1e-6)
