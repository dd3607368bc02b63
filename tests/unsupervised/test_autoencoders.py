import pytest
import torch
from torch.testing import assert_close

from scene_lib.runtime.errors import InputError
from scene_lib.unsupervised.autoencoders import (
    ContractiveAutoencoder,
    DenoisingAutoencoder,
    SaturatingAutoencoder,
    SparseAutoencoder,
    ZeroBiasAutoencoder,
    compute_contractive_penalty,
    compute_saturation_penalty,
)
from scene_lib.unsupervised.controls import ClusteredFilters, RandomFilters
from scene_lib.unsupervised.learner import compute_sparsity_penalty, compute_unexplained_variance
from scene_lib.unsupervised.restricted import RBM
from scene_lib.unsupervised.unrolled import DeepAutoencoder


def fit_with_and_without_regulariser(learner_class, strength, points, **options):
    return [
        learner_class((24,), epochs=15, rate=0.03, strength=value, **options).fit(points) for value in (strength, 0)
    ]


def test_contractive_penalty_matches_autograd_jacobian():
    points = torch.randn(7, 5)
    model = ContractiveAutoencoder((9,), epochs=0).fit(points)
    model.parameters_ = [torch.randn_like(parameter) for parameter in model.parameters_]
    jacobians = [torch.autograd.functional.jacobian(model.code, point[None]) for point in points]
    expected = torch.stack([jacobian.square().sum() for jacobian in jacobians])
    assert_close(compute_contractive_penalty(model.code(points), model.parameters_[0]), expected)


def test_contractive_penalty_reduces_code_sensitivity(planted_factors):
    _, points = planted_factors
    perturbed = points + 0.1 * torch.randn_like(points)
    models = fit_with_and_without_regulariser(ContractiveAutoencoder, 5, points)
    contractive, unregularised = (
        compute_unexplained_variance(model.code(points), model.code(perturbed)) for model in models
    )
    assert contractive < 0.9 * unregularised


def test_sparsity_penalty_matches_kl_divergence():
    codes = torch.rand(50, 6)
    divergence = torch.distributions.kl_divergence(*map(torch.distributions.Bernoulli, (0.1, codes.mean(0)))).sum()
    assert_close(
        compute_sparsity_penalty(codes, 0.1) - compute_sparsity_penalty(torch.full((1, 6), 0.1), 0.1), divergence
    )


def test_sparsity_penalty_moves_mean_activation_to_target(planted_factors):
    _, points = planted_factors
    sparse, unregularised = (
        model.code(points).mean() for model in fit_with_and_without_regulariser(SparseAutoencoder, 30, points)
    )
    assert abs(sparse - 0.05) < 0.02 < abs(unregularised - 0.05) / 2


@pytest.mark.parametrize(("noise", "strength"), [("masking", 0.5), ("gaussian", 3.0)])
def test_denoising_autoencoder_removes_its_noise(noise, strength):
    points = torch.randn(6000, 3) @ torch.randn(3, 12)
    denoising, unregularised = fit_with_and_without_regulariser(DenoisingAutoencoder, strength, points, noise=noise)
    noisy = denoising.corrupt_inputs(points)
    assert compute_unexplained_variance(points, denoising.rebuild(noisy)) < 0.8 * compute_unexplained_variance(
        points, unregularised.rebuild(noisy)
    )
    assert torch.equal(denoising.code(points), denoising.code(points))


def test_saturation_penalty_is_distance_to_saturated_region():
    pre_activations, grid = torch.linspace(-1, 2, 31), torch.linspace(-3, 3, 6001)
    saturated = grid[(grid <= 0) | (grid >= 1)]
    assert_close(
        compute_saturation_penalty(pre_activations.clamp(0, 1)),
        (pre_activations[:, None] - saturated).abs().amin(1),
        atol=2e-3,
        rtol=0,
    )


def test_saturation_penalty_saturates_units(planted_factors):
    _, points = planted_factors
    codes = (model.code(points) for model in fit_with_and_without_regulariser(SaturatingAutoencoder, 3, points))
    saturated, unregularised = (((code > 0) & (code < 1)).float().mean() for code in codes)
    assert saturated < 0.7 * unregularised


def test_zero_bias_threshold_recovers_planted_factors(measure_recovery):
    thresholded, unregularised = (
        ZeroBiasAutoencoder((24,), epochs=20, rate=0.03, strength=threshold) for threshold in (2.5, 0)
    )
    assert measure_recovery(thresholded) > measure_recovery(unregularised) + 0.1


def test_zero_bias_features_scale_with_their_input(planted_factors):
    _, points = planted_factors
    model = ZeroBiasAutoencoder((24,)).fit(points)
    assert_close(model.code(points / 8), model.code(points) / 8)
    selected = model.encode_inputs(points, model.parameters_)
    assert_close(selected, model.code(points) * (model.code(points) > 1))


def test_deep_autoencoder_improves_on_rbm_initialisation(planted_factors):
    _, points = planted_factors
    model = DeepAutoencoder((16, 8), epochs=15, rate=0.05).fit(points)
    assert model.curves_["layer 1"] == RBM((16,), epochs=15, rate=0.05).fit(points).curves_["layer 1"]
    unrolled, *_, tuned = model.curves_["together"]
    untrained = DeepAutoencoder((16, 8), pretrained=False).fit(points).curves_["together"][0]
    assert tuned < unrolled < untrained - 0.05


def test_clustered_filters_depend_on_data_and_random_filters_do_not(measure_recovery, planted_factors):
    clustered, random_filters = ClusteredFilters((24,)), RandomFilters((24,))
    assert measure_recovery(clustered) > 0.9 > 0.7 > measure_recovery(random_filters)
    _, points = planted_factors
    assert torch.equal(random_filters.filters(), RandomFilters((24,)).fit(points + 1).filters())


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (SparseAutoencoder(activity=1), "between 0 and 1"),
        (DenoisingAutoencoder(strength=1), "below 1"),
        (DenoisingAutoencoder(noise="salt"), "'salt'"),
        (ContractiveAutoencoder(strength=-1), "strength"),
    ],
)
def test_autoencoders_reject_invalid_parameters(learner, message):
    with pytest.raises(InputError, match=message):
        learner.fit(torch.randn(10, 4))
