"""The defining mechanism of the recipes that fine-tune a backbone, or combine several layers or networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ImageOps

import scene_lib as sl
from scene_lib.classifiers import LogisticRegression
from scene_lib.data.views import Crop
from scene_lib.evaluation.runs import list_backbones
from scene_lib.evaluation.studies import augment_before_splitting
from scene_lib.evaluation.sweeps import create_concatenated_controls
from scene_lib.features.activeness import ActiveFeatures, compute_activeness
from scene_lib.features.backbone import GlobalFeature, NetworkPass, resize_to_square
from scene_lib.features.patches import PatchFeatures
from scene_lib.features.weights import find_weights
from scene_lib.parts import describe_model, walk_estimators
from scene_lib.selection import select_forward

RESNET = "random:test_resnet"


def compute_unit_feature(layer, scenes, backbone=RESNET):
    return torch.nn.functional.normalize(GlobalFeature(backbone, (layer,), 64).transform(scenes), dim=1)


@pytest.mark.mechanism("ri-conv")
def test_ri_conv_is_mirror_invariant_and_gap_cnn_is_not(tiny, rooms):
    images = [scene.image() for scene in rooms[1::9]]
    for name, is_invariant in [("ri-conv", True), ("gap-cnn", False)]:
        model = tiny(name, size=96, epochs=1).fit(rooms[::2])
        original, mirrored = (model.decision_function(batch) for batch in (images, list(map(ImageOps.mirror, images))))
        assert (np.abs(original - mirrored).max() < 1e-4 * np.abs(original).max()) == is_invariant


@pytest.mark.parametrize(("strategy", "trained"), [("layer-wise", True), ("gradual", True), ("frozen", False)])
@pytest.mark.mechanism("fine-tuned-cnn")
def test_fine_tuning_updates_the_first_layer(tiny, rooms, strategy, trained):
    tuned = tiny("fine-tuned-cnn", strategy=strategy, epochs=1).fit(rooms[::4])[0].streams[0].tuned_
    start = find_weights(RESNET).build().state_dict()["conv1.0.weight"]
    assert torch.equal(tuned.get("conv1.0.weight", start), start) != trained


@pytest.mark.parametrize("name", ["ri-conv", "s2ica", "c-hlstm", "g-ms2f", "ftotlm", "mr-cnn", "fosnet"])
def test_tune_trains_every_backbone(tiny, rooms, name):
    model = tiny(name, tune=True)
    for part in walk_estimators(model):
        if hasattr(part, "trainer"):
            part.trainer.set_params(epochs=1, steps=1)
    model.fit(rooms[::12])
    streams = [stream for part in walk_estimators(model) for stream in getattr(part, "streams", ())]
    assert streams
    for stream in streams:
        start = stream.get_weights().build(64 if stream.get_weights().fixed_size else None).state_dict()
        assert any(not torch.equal(value, start[key]) for key, value in stream.tuned_.items())


def test_activeness_sums_the_gradient_over_the_active_neurons_of_a_window():
    torch.manual_seed(0)
    above, gradient = torch.randn(2, 1, 3, 3, 4)
    actual = compute_activeness(above, gradient, 6)
    for row, column in np.ndindex(6, 6):
        window = (0, slice(max(row // 2 - 1, 0), row // 2 + 2), slice(max(column // 2 - 1, 0), column // 2 + 2))
        assert actual[0, row, column].item() == pytest.approx(
            gradient[window][above[window] > 0].sum().item(), abs=1e-5
        )


@pytest.mark.parametrize("source", ["last", "next"])
@pytest.mark.mechanism("interactive")
def test_interactive_weights_a_low_layer_by_the_score_of_a_high_one(tiny, rooms, source):
    step = tiny("interactive", size=160, blocks=3, source=source)[0]
    assert isinstance(step, ActiveFeatures)
    network = find_weights(RESNET).build()
    config = network.pretrained_cfg
    image = (
        torch.tensor((resize_to_square(rooms[0], 160) / 255 - config["mean"]) / config["std"])
        .float()
        .permute(2, 0, 1)[None]
    )
    low, middle, top = network.forward_intermediates(image, [2, 3, 4], intermediates_only=True)
    (gradient,) = torch.autograd.grad((top if source == "last" else middle).mean((2, 3)).square().sum(), middle)
    weights = compute_activeness(middle.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1), low.shape[2])
    expected, unweighted = (torch.nn.functional.normalize(maps.mean((2, 3))) for maps in (low * weights, low))
    actual = step.transform(rooms[:1])[:, : low.shape[1]]
    assert (actual - expected).norm() < 0.02 * (actual - unweighted).norm()


def test_choose_greedily_selects_complementary_features_and_rejects_noise():
    torch.manual_seed(0)
    labels = torch.arange(120) % 4
    halves = [(bit[:, None] + 0.3 * torch.randn(120, 2)) for bit in (labels % 2, labels // 2)]
    assert select_forward(
        [torch.randn(120, 30), halves[0], torch.randn(120, 30), halves[1]], labels.numpy(), None, 0
    ) == [3, 1]


@pytest.mark.mechanism("dag-cnn")
def test_dag_cnn_concatenates_the_normalised_means_of_the_selected_blocks(tiny, rooms):
    step = tiny("dag-cnn").fit(rooms)[0]
    assert 1 < len(step.chosen_) < 5
    torch.testing.assert_close(
        step.transform(rooms), torch.cat([compute_unit_feature(f"block:{n}", rooms) for n in step.chosen_], 1)
    )


@pytest.mark.mechanism("g-ms2f")
def test_g_ms2f_multiplies_the_probabilities_of_three_stages(tiny, rooms):
    features = [compute_unit_feature(f"stage:{index}", rooms) for index in (2, 3, 4)]
    product = np.prod([LogisticRegression().fit(stage, rooms.labels).predict_proba(stage) for stage in features], 0)
    np.testing.assert_allclose(
        tiny("g-ms2f").fit(rooms).predict_proba(rooms), product / product.sum(1, keepdims=True), atol=1e-6
    )
    tiled = torch.stack([stage.repeat(1, 9)[:, :192] for stage in features])
    for rule, expected in [("sum", tiled.sum(0)), ("product", tiled.prod(0)), ("join", torch.cat(features, 1))]:
        torch.testing.assert_close(tiny("g-ms2f", fusion="features", rule=rule)[0].fit_transform(rooms), expected)


@pytest.mark.mechanism("ftotlm")
def test_ftotlm_concatenates_every_residual_stage(tiny, rooms):
    expected = torch.cat([compute_unit_feature(f"layer{index}", rooms) for index in (1, 2, 3, 4)], 1)
    torch.testing.assert_close(tiny("ftotlm")[0].fit_transform(rooms), expected)


@pytest.mark.mechanism("ftotlm-aug")
def test_ftotlm_aug_trains_on_correctly_classified_crops_in_their_source_groups(tiny, rooms, monkeypatch):
    model, train, fits = tiny("ftotlm-aug", window=0.3), rooms[::2], []
    fit = model[0].model.fit
    monkeypatch.setattr(model[0].model, "fit", lambda *arguments: fits.append(arguments) or fit(*arguments))
    model.fit(train)
    scenes, labels, groups = fits[-1]
    crops = [scene for scene in scenes if isinstance(scene, Crop)]
    assert 0 < len(crops) == round(model[0].kept_ * 4 * len(train)) < 4 * len(train)
    assert tiny("ftotlm").fit(train).predict(crops).tolist() == labels[len(train) :].tolist()
    assert groups[len(train) :].tolist() == [train.items.index(crop.source) for crop in crops]


def test_augmenting_before_the_split_leaks_and_after_it_does_not(tiny, rooms):
    # The labels are random, so any accuracy above chance is leakage.
    labels = np.random.default_rng(0).permutation(rooms.labels)
    shuffled = sl.Scenes(
        (replace(scene, label=str(label)) for scene, label in zip(rooms, labels, strict=True)), rooms.about
    )
    assert sl.evaluate(tiny("ftotlm-aug"), shuffled, splits=2).accuracy < 0.5
    assert sl.evaluate(tiny("ftotlm"), augment_before_splitting(shuffled), splits=2).accuracy > 0.55


@pytest.mark.mechanism("multi-cnn-pyramid")
def test_multi_cnn_pyramid_takes_the_geometric_mean_of_networks_on_quadrants(tiny, rooms):
    model = tiny("multi-cnn-pyramid", second_backbone="random:test_efficientnet").fit(rooms)
    first, second = model[0].branches.values()
    mean = np.sqrt(first.predict_proba(rooms) * second.predict_proba(rooms))
    np.testing.assert_allclose(model.predict_proba(rooms), mean / mean.sum(1, keepdims=True), atol=1e-9)
    assert (list_backbones(first), list_backbones(second)) == ([RESNET], ["random:test_efficientnet"])
    (batch,) = first[0].branches["quadrants"][0].transform(rooms[:1])
    assert batch.positions[0].tolist() == [[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]]


@pytest.mark.mechanism("scale-specific")
def test_scale_specific_uses_the_scene_network_globally_and_the_object_network_on_patches(tiny, rooms):
    (patches,) = PatchFeatures(RESNET, (128,), 64, 32).transform(rooms[:3])
    objects = torch.nn.functional.normalize(patches.descriptors.amax(1))
    expected = torch.cat([compute_unit_feature("embedding", rooms[:3], "random:test_vit"), objects], 1)
    torch.testing.assert_close(tiny("scale-specific")[0].fit_transform(rooms[:3]), expected)


@pytest.mark.mechanism("mr-cnn")
def test_mr_cnn_averages_a_network_for_each_resolution(tiny, rooms):
    model = tiny("mr-cnn", epochs=1).fit(rooms[::2])
    networks = list(model[0].branches.values())
    assert [network.shapes_ for network in networks] == [[[size, size, 96], [1000]] for size in (2, 3)]
    np.testing.assert_allclose(
        model.predict_proba(rooms), np.mean([network.predict_proba(rooms) for network in networks], 0)
    )


@pytest.mark.mechanism("contour-cnn")
def test_contour_cnn_input_contains_only_contours_and_their_salience(tiny, rooms):
    image = rooms[0].image().convert("L")
    original, negative = (
        np.asarray(scene.image()) for scene in tiny("contour-cnn")[0].transform([image, ImageOps.invert(image)])
    )
    assert (original != negative).mean() < 0.02
    contour_pixels = original[original[..., 0] == 0]
    assert np.unique(original[..., 0]).tolist() == [0, 255]
    assert contour_pixels[:, 1].std() > 10
    assert contour_pixels[:, 2].std() > 10


@pytest.mark.mechanism("dsfl")
def test_dsfl_learns_its_filters_from_the_labels(tiny, rooms):
    banks = [tiny("dsfl", filters=16)[:3].fit(rooms, labels)[2] for labels in (rooms.labels, np.roll(rooms.labels, 6))]
    assert banks[0].picks_.shape == (3, 16)
    assert min(banks[0].sharing, banks[0].triplets, banks[0].sparsity, 1 - banks[0].exemplars) > 0
    assert not torch.allclose(banks[0].filters_, banks[1].filters_, atol=1e-3)


def test_methods_on_the_same_backbone_and_size_reuse_cached_features(tiny, rooms, monkeypatch):
    tiny("imagenet-cnn").fit(rooms[::3])
    monkeypatch.setattr(NetworkPass, "load_model", lambda _: pytest.fail("the network ran again"))
    for name in ("dag-cnn", "g-ms2f", "ftotlm"):
        tiny(name).fit(rooms[::3])
    for name in ("gap-cnn", "cfa", "c-hlstm", "dl-cnn", "alternating-specialists"):
        tiny(name, epochs=1).fit(rooms[::3])
    for name in ("s2ica", "mr-cnn"):
        tiny(name, epochs=1, sizes=(64,)).fit(rooms[::3])


def test_with_global_concatenates_the_global_feature(tiny, rooms):
    model = tiny("ftotlm", with_global=True)
    expected = torch.cat(
        [
            tiny("ftotlm")[0].fit_transform(rooms) / 2,
            torch.nn.functional.normalize(GlobalFeature(RESNET).transform(rooms)),
        ],
        1,
    )
    torch.testing.assert_close(model[0].fit_transform(rooms), expected)
    result = sl.evaluate(sl.create_method("gist", size=32, with_global=RESNET), rooms, splits=1)
    assert (result.method, result.backbone, result.dimension) == ("gist", RESNET, 512 + 96)


def test_multi_backbone_method_is_compared_with_a_probe_on_all_its_backbones(tiny, rooms):
    assert [
        list_backbones(control) for control in create_concatenated_controls(["gap-cnn", "fosnet", "scale-specific"])
    ] == [["resnet18", "siglip"]]
    control = sl.create_method("joined-probe", backbone=f"{RESNET}+random:test_vit")
    single = sl.create_method("imagenet-cnn", backbone=RESNET)
    table = sl.compare([tiny("scale-specific"), single, control], rooms, splits=1)
    assert table.control_of(table[0]) is table[2]


def test_sizes_accepts_a_scalar(tiny):
    assert describe_model(tiny("mr-cnn", sizes=64)) == describe_model(tiny("mr-cnn", sizes=(64,)))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ftotlm", {"stages": 0}, "stages must be"),
        ("mr-cnn", {"sizes": ()}, "no branches"),
        ("scale-specific", {"scene_scales": (), "object_scales": ()}, "no branches"),
    ],
)
def test_recipe_without_branches_raises_input_error(tiny, rooms, name, options, message):
    with pytest.raises(sl.InputError, match=message):
        tiny(name, **options).fit(rooms)
