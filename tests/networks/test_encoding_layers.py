import pytest
import torch
from torch.func import functional_call

from scene_lib.encoders.factor_analysers import FactorScores
from scene_lib.encoders.vlad import VLAD, compute_vlad
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.networks.encoding import FactorLayer, FactorNetwork, NetVLADLayer
from scene_lib.networks.head import Targets
from scene_lib.networks.local_supervision import LocalSupervision
from scene_lib.runtime.errors import InputError


@pytest.fixture
def points():
    torch.manual_seed(0)
    return torch.randn(3, 40, 4) + 2 * torch.randn(3, 4)[torch.randint(3, (3, 40))]


def initialise_layer(layer, points):
    with torch.no_grad():
        layer.initialise_parameters(points, 0)
    return layer


def to_local_features(points):
    return LocalFeatures.from_batch(LocalBatch.from_maps(points[:, None]))


@pytest.mark.parametrize(
    "build_layer", [lambda: NetVLADLayer(3, 4), lambda: FactorLayer(2, 4, 2)], ids=["vlad", "factors"]
)
def test_encoding_layer_gradients_match_finite_differences(build_layer, points):
    layer = initialise_layer(build_layer(), points.flatten(0, 1)).double()
    names, values = zip(*layer.named_parameters(), strict=True)

    def encode_points(inputs, *parameters):
        return functional_call(layer, dict(zip(names, parameters, strict=True)), inputs)

    inputs = points[:1, :20].double().requires_grad_()
    assert torch.autograd.gradcheck(encode_points, (inputs, *values), fast_mode=True)
    assert all(gradient.any() for gradient in torch.autograd.grad(encode_points(inputs, *values).sum(), values))


def test_netvlad_is_initialised_as_soft_vlad_and_converges_to_hard_vlad(points):
    normalised = NetVLADLayer.project_to_sphere(points)
    layer, hard_vlad = (
        initialise_layer(NetVLADLayer(3, 4), to_local_features(normalised).sample(64_000, 0)),
        VLAD(3, power=1).fit(to_local_features(normalised)),
    )
    distances = torch.cdist(normalised, hard_vlad.codebook_.centres_).square()
    soft_vlad = compute_vlad(normalised, (-layer.sharpness * distances).softmax(2), hard_vlad.codebook_.centres_)
    torch.testing.assert_close(layer(points), soft_vlad, atol=1e-4, rtol=0)
    assert (layer.sharpness * distances.sort(2).values.diff()[..., 0].mean()).exp().item() == pytest.approx(100, 1e-3)
    layer.sharpness *= 1000
    # One descriptor leaves two clusters empty.
    torch.testing.assert_close(
        layer(points[:, :1]), hard_vlad.transform(to_local_features(normalised[:, :1])), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(layer(points), hard_vlad.transform(to_local_features(normalised)), atol=1e-3, rtol=0)


def test_factor_layer_is_initialised_as_factor_scores(points):
    layer = initialise_layer(FactorLayer(2, 4, 2), to_local_features(points).sample(32_000, 0))
    torch.testing.assert_close(
        layer(points), FactorScores(2, 2).fit_transform(to_local_features(points)), atol=1e-3, rtol=0
    )


def test_local_supervision_starts_as_identity_and_is_trained_by_the_auxiliary_loss():
    torch.manual_seed(0)
    inputs, targets = [torch.randn(8, 4, 4, 4), torch.randn(8, 5)], Targets(torch.arange(8) % 2, torch.ones(8))
    for weight in (0.0, 1.0):
        head = LocalSupervision(weight)
        net = head.layers([(4, 4, 4), (5,)], 2)
        torch.testing.assert_close(head.compute_feature_map(net, inputs), inputs[0])
        torch.nn.init.normal_(net.local.weight)
        head.loss(net, inputs, targets).backward()
        assert net.conv.weight.grad.any() == bool(weight)


def test_encoding_head_rejects_a_patch_larger_than_its_image():
    with pytest.raises(InputError, match="patch_size must not exceed"):
        next(FactorNetwork(patches=[128 / 64, 128 / 96]).rounds(None, list))
