import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, max_pool2d

import scene_lib as sl
from scene_lib.evaluation.ablations import BLOCK_ABLATIONS
from scene_lib.networks.blocks.layers import POOLING_WINDOW, DeformationPool, DropConnect, StochasticPool
from scene_lib.networks.blocks.responses import RECEPTIVE_FIELD_SIZES, STRIDES, strongest_patches
from scene_lib.networks.blocks.small import SmallCNN
from scene_lib.networks.fine_tuning import Augment
from scene_lib.runtime.devices import seed_global_generators

SHAPE = (32, 32, 3)
VARIANTS = {name: ablation.full_overrides for study in BLOCK_ABLATIONS.values() for name, ablation in study.items()}


@pytest.fixture(autouse=True)
def _seed_torch():
    with seed_global_generators(0):
        yield


def create_small_cnn(**settings):
    return sl.create_method("small-cnn", **{"size": 32, "width": 8, "epochs": 4} | settings)


def concatenate_weights(model, suffix="weight"):
    return torch.cat([value.flatten() for name, value in model[-1].state_.items() if name.endswith(suffix)])


def test_stochastic_pooling_samples_proportionally_and_evaluates_the_expectation():
    maps, layer = torch.tensor([[0.0, 1], [3, 4]]).expand(20_000, 1, 2, 2), StochasticPool()
    samples = layer(maps).flatten()
    np.testing.assert_allclose(
        [(samples == value).float().mean() for value in (0, 1, 3, 4)], [0, 1 / 8, 3 / 8, 4 / 8], atol=0.01
    )
    assert layer.eval()(maps[:1]).item() == pytest.approx(26 / 8)
    assert layer(0 * maps[:1]).item() == layer.train()(0 * maps[:1]).item() == 0


def test_deformation_pooling_matches_its_formula_and_limiting_cases():
    maps, layer = torch.randn(2, 3, 7, 6), DeformationPool(3)
    torch.testing.assert_close(layer(maps), max_pool2d(maps, **POOLING_WINDOW))
    layer.costs.data[2:] = 100
    torch.testing.assert_close(layer(maps), maps[..., ::2, ::2])
    a = layer.costs.data.normal_()[:, 1]
    offsets = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    expected = max(maps[0, 1, 2 + y, 4 + x] - a[0] * y - a[1] * x - a[2] * y * y - a[3] * x * x for y, x in offsets)
    torch.testing.assert_close(layer(maps)[0, 1, 1, 2], expected)


def test_dropconnect_masks_are_independent_between_outputs():
    ones, layer = torch.ones(4000, 16), DropConnect(16, 2)
    layer.weight.data.fill_(1)
    layer.bias.data.zero_()
    outputs = layer(ones).detach()
    np.testing.assert_allclose([outputs.mean(), outputs.var()], [16, 16], rtol=0.06)
    assert abs(torch.corrcoef(outputs.T)[0, 1]) < 0.06
    assert (layer.eval()(ones) == 16).all()


@pytest.mark.parametrize("setting", [{}, {"drop": "units"}, {"drop": "weights"}, {"pooling": "stochastic"}])
def test_only_stochastic_blocks_are_nondeterministic_in_training(setting):
    trunk, images = SmallCNN(**setting).layers([SHAPE], 3).trunk, torch.randn(2, 3, 32, 32)
    assert torch.equal(trunk.train()(images), trunk(images)) == (not setting)
    assert torch.equal(trunk.eval()(images), trunk(images))


def test_only_pyramid_pooling_accepts_another_input_size():
    larger = torch.randn(1, 3, 80, 50)
    assert SmallCNN(pooling="pyramid").layers([SHAPE], 3).trunk(larger).shape == (1, 128)
    with pytest.raises(RuntimeError):
        SmallCNN().layers([SHAPE], 3).trunk(larger)


@pytest.mark.parametrize(("setting", "linear"), [({}, True), ({"mlpconv": True}, False)])
def test_mlpconv_makes_the_filters_nonlinear(setting, linear):
    filters, (first, second) = SmallCNN(**setting).layers([SHAPE], 3).trunk[0][:-2], torch.randn(2, 1, 3, 5, 5)
    assert torch.allclose(filters((first + second) / 2), (filters(first) + filters(second)) / 2, atol=1e-5) == linear


def test_stage_applies_average_pooling_and_batch_normalisation():
    stage, images = SmallCNN(pooling="average", batch_norm=True).layers([SHAPE], 3).trunk[0], torch.randn(8, 3, 32, 32)
    activations = stage.train()[:-1](images)
    torch.testing.assert_close(stage(images)[:, :, 1, 1], activations[:, :, 1:4, 1:4].mean((2, 3)))
    torch.testing.assert_close(stage(5 * images), stage(images), atol=1e-4, rtol=0)


def test_prelu_slopes_and_deformation_costs_are_learned(rooms):
    model = create_small_cnn(prelu=True, pooling="deformation").fit(rooms)
    assert (model[-1].state_["trunk.0.1.weight"] != 0.25).all()
    assert concatenate_weights(model, "costs").abs().max() > 1e-3


def test_weight_decay_shrinks_the_weights(rooms):
    assert (
        concatenate_weights(create_small_cnn(decay=10.0).fit(rooms)).norm()
        < 0.7 * concatenate_weights(create_small_cnn().fit(rooms)).norm()
    )


@pytest.mark.parametrize("augment", [False, True])
def test_augment_inputs_changes_pixels_only_when_enabled(augment):
    pixels = 255 * torch.rand(4, *SHAPE)
    (views,) = create_small_cnn(augment=augment)[-1].head.augment_inputs([pixels])
    assert (views.shape, torch.equal(views, pixels)) == (pixels.shape, not augment)


def test_exemplar_pretraining_ignores_labels_and_initialises_the_trunk(rooms):
    first, second = (
        create_small_cnn(pretraining="exemplars").fit(rooms, y)[-1] for y in (rooms.labels, np.roll(rooms.labels, 5))
    )
    name = "trunk.0.0.weight"
    assert torch.equal(first.start_[name], second.start_[name])
    assert torch.equal(first._build_layers().state_dict()[name], first.start_[name])
    assert not torch.equal(first.start_[name], create_small_cnn().fit(rooms)[-1]._build_layers().state_dict()[name])


def test_exemplar_pretraining_makes_views_of_an_image_nearest_neighbours(rooms):
    network = (
        create_small_cnn(pretraining="exemplars", epochs=150)[-1].set_params(trainer__steps=2).fit(rooms, rooms.labels)
    )
    (pixels,), augmenting_head = (
        network.compute_head_inputs(rooms),
        SmallCNN(augment=Augment(crop=(0.5, 1.0), degrees=10, colour=0.4)),
    )

    def measure_match_rate(net):
        first, second = (
            net.trunk(augmenting_head.normalise_pixels(augmenting_head.augment_inputs([pixels.repeat(8, 1, 1, 1)])[0]))
            for _ in range(2)
        )
        image_indices = torch.arange(len(first)) % len(pixels)
        return (image_indices[torch.cdist(first, second).argmin(1)] == image_indices).float().mean()

    assert measure_match_rate(network._build_layers()) > measure_match_rate(network.head.layers([SHAPE], 3)) + 0.1


def test_supervised_pretraining_fits_the_source_and_rejects_overlapping_images(rooms, photos):
    source = sl.load_dataset(photos)
    start = create_small_cnn(pretraining=str(photos)).fit(rooms)[-1].start_
    learned = create_small_cnn().fit(source)[-1].state_
    assert all(torch.equal(value, learned[name]) for name, value in start.items())
    with pytest.raises(sl.InputError, match="contains some of the training images"):
        create_small_cnn(pretraining=str(photos)).fit(source[::2])


def test_cascade_freezes_its_first_stage_and_improves_the_likelihood(rooms):
    single, cascade = create_small_cnn().fit(rooms), create_small_cnn(stages=2).fit(rooms)
    assert all(torch.equal(value, cascade[-1].state_[f"0.{name}"]) for name, value in single[-1].state_.items())
    true_class_indices = np.arange(len(rooms)), np.searchsorted(rooms.classes, rooms.labels)
    assert (
        np.log(cascade.predict_proba(rooms)[true_class_indices]).mean()
        > np.log(single.predict_proba(rooms)[true_class_indices]).mean()
    )


def test_ensemble_averages_distinct_networks(rooms):
    model = create_small_cnn(members=2).fit(rooms)
    first, second = (member.predict_proba(rooms) for member in model[-1].branches.values())
    assert not np.allclose(first, second)
    np.testing.assert_allclose(model.predict_proba(rooms), (first + second) / 2)


@pytest.mark.parametrize("name", sorted(VARIANTS.keys() - {"pre-training with labels", "twice the epochs"}))
@pytest.mark.slow
def test_variant_learns_and_round_trips_through_save_model(name, rooms, tmp_path):
    model = create_small_cnn(epochs=20, **VARIANTS[name]).fit(rooms[::2])
    assert model.score(rooms[1::2]) > 0.5
    sl.save_model(model, tmp_path / "model")
    np.testing.assert_array_equal(sl.load_model(tmp_path / "model").predict_proba(rooms), model.predict_proba(rooms))


def test_strongest_patch_reproduces_its_response(rooms):
    network = create_small_cnn(size=64).fit(rooms)[-1]
    (head, net), (patches, responses) = network.build_trained_head(), strongest_patches(network, rooms, 0)
    conv = net.trunk[0][0]
    recomputed = conv2d(head.normalise_pixels(patches[3]), conv.weight, conv.bias)[:, 3, 0, 0].relu()
    torch.testing.assert_close(recomputed, responses[3])


@pytest.mark.parametrize("stage", range(3))
def test_receptive_fields_match_the_gradient_support(stage):
    trunk, image = SmallCNN(pooling="average", prelu=True).layers([SHAPE], 3).trunk, torch.randn(1, 3, 96, 96)
    trunk[stage][:-1](trunk[:stage](image.requires_grad_()))[0, :, 5, 5].sum().backward()
    rows = image.grad.abs().sum((0, 1, 3)).nonzero()[:, 0]
    assert (len(rows), rows.median()) == (RECEPTIVE_FIELD_SIZES[stage], 5 * STRIDES[stage])


def test_small_cnn_rejects_invalid_block_settings(rooms):
    for settings, cause in ({"pooling": "min"}, "pooling must be"), ({"mlpconv": True, "drop": "units"}, "no dense"):
        with pytest.raises(sl.InputError, match=cause):
            create_small_cnn(**settings).fit(rooms)
