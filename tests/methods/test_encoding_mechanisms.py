"""The recipes that encode a backbone's maps, and the patch scores and image transformations that they use."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import scene_lib as sl
from scene_lib import compose
from scene_lib.classifiers import LinearSVM, tuning
from scene_lib.evaluation.studies import TEST_TRANSFORMS, transform_test_images
from scene_lib.features.backbone import ConvCells, GlobalFeature
from scene_lib.features.concepts import PatchScores
from scene_lib.features.local import LocalFeatures
from scene_lib.features.patches import PatchFeatures, SideBySide
from scene_lib.networks.encoding import FactorLayer, NetVLADLayer

RESNET = "random:test_resnet"


@pytest.mark.mechanism("fv-cnn")
def test_fv_cnn_is_orderless_over_every_scale_and_encodes_more_than_the_mean(tiny, rooms):
    model = tiny("fv-cnn").fit(rooms)
    (batch,) = model[0].transform(rooms[:2])
    assert batch.descriptors.shape[1] == 2 * 2 + 3 * 3

    def encode_descriptors(descriptors):
        return model[1:-1].transform(LocalFeatures.from_batch(replace(batch, descriptors=descriptors)))

    vectors, mean = encode_descriptors(batch.descriptors), batch.descriptors.mean(1, keepdim=True)
    assert vectors.shape == (2, 2 * 3 * 8)
    torch.testing.assert_close(encode_descriptors(batch.descriptors.flip(1)), vectors, atol=1e-3, rtol=0)
    assert (encode_descriptors(mean.expand_as(batch.descriptors)) - vectors).norm(dim=1).min() > 0.3


@pytest.mark.parametrize(("name", "layer"), [("netvlad", NetVLADLayer), ("mfafvnet", FactorLayer)])
@pytest.mark.mechanism("netvlad")
@pytest.mark.mechanism("mfafvnet")
def test_training_updates_every_parameter_of_the_encoding_layer(tiny, rooms, monkeypatch, name, layer):
    initial_parameters, start = {}, layer.initialise_parameters

    def record_initial_parameters(self, *arguments):
        start(self, *arguments)
        initial_parameters.update({key: value.clone() for key, value in self.named_parameters()})

    monkeypatch.setattr(layer, "initialise_parameters", record_initial_parameters)
    state = tiny(name, epochs=1).set_params(network__trainer__decay=0).fit(rooms[::2])[0].state_
    assert len(initial_parameters) >= 3
    assert not any(torch.equal(state[f"encoder.{key}"], value) for key, value in initial_parameters.items())


@pytest.mark.mechanism("ls-dhm")
def test_ls_dhm_local_descriptors_depend_on_the_labels(tiny, rooms):
    steps = [tiny("ls-dhm", epochs=1)[0].branches["local"][0] for _ in range(2)]
    pairs = zip(steps, (rooms.labels, np.roll(rooms.labels, 6)), strict=True)
    first, second = (next(iter(step.fit(rooms, labels).transform(rooms[:1]))).descriptors for step, labels in pairs)
    assert (first - second).norm() > 0.01 * first.norm()
    untrained = steps[0].set_params(network__trainer__rate=0).fit(rooms, rooms.labels).transform(rooms[:1])
    (frozen,) = ConvCells(RESNET, (64,), "stage:-2").transform(rooms[:1])
    torch.testing.assert_close(next(iter(untrained)).descriptors, frozen.descriptors)


@pytest.mark.parametrize("crops", [False, True])
def test_patch_scores_of_the_whole_image_equal_the_network_probabilities(rooms, crops):
    (batch,) = PatchScores(RESNET, (64,), 64, 32, crops).fit_transform(rooms[:2])
    expected = GlobalFeature(RESNET, ("logits",), 64).transform(rooms[:2]).softmax(1)
    torch.testing.assert_close(batch.descriptors[:, 0], expected, rtol=1e-4, atol=0)


def test_patch_scores_require_crops_without_global_average_pooling(rooms):
    with pytest.raises(sl.InputError, match="use crops=True"):
        PatchScores("random:test_vit", (64,), 32).fit(rooms[:1])


def test_siglip_patch_scores_equal_zero_shot_probabilities(siglip, rooms):
    names = PatchScores.class_names_file.read_text(encoding="utf-8").splitlines()
    model = sl.create_method("siglip-zero-shot", backbone=siglip.install(), size=64, prompts="a photo of a {}")
    (batch,) = PatchScores(siglip.name, (64,), 64).fit_transform(rooms[:2])
    expected = model.fit([rooms[0]] * len(names), names).predict_proba(rooms[:2])
    np.testing.assert_allclose(batch.descriptors[:, 0, np.argsort(names)], expected, rtol=1e-3)
    assert f" {len(names)} scene names" in " ".join(sl.method_card("llc-sse").deviations)


def test_side_by_side_concatenates_descriptors_of_the_same_patches(rooms):
    sources = [PatchFeatures(RESNET, (64, 96), 32, 32), PatchScores(RESNET, (64, 96), 32, 32)]
    features = SideBySide(sources).fit_transform(rooms[:2])
    for part, source in zip(next(iter(features)).descriptors.split(features.widths, 2), sources, strict=True):
        assert torch.equal(part, next(iter(source.transform(rooms[:2]))).descriptors)
    with pytest.raises(sl.InputError, match="same sizes"):
        SideBySide([sources[0], PatchFeatures(RESNET, (64,), 32, 32)]).fit(rooms[:2])


def test_chunked_prediction_equals_unchunked_prediction(rooms, monkeypatch):
    def compute_scores():
        return sl.make_pipeline(GlobalFeature(RESNET, size=64), LinearSVM(1.0)).fit(rooms[::2]).predict_proba(rooms)

    expected, lengths, transform = compute_scores(), [], GlobalFeature.transform
    monkeypatch.setattr(tuning, "BLOCK_COLUMNS", 20)
    monkeypatch.setattr(compose, "CHUNK_VALUES", 96 * 10)
    monkeypatch.setattr(GlobalFeature, "transform", lambda step, X: lengths.append(len(X)) or transform(step, X))
    np.testing.assert_allclose(compute_scores(), expected, atol=2e-3)
    assert lengths == [18, 10, 10, 10, 6]


def test_robustness_study_applies_the_named_transformation_to_test_images_only(rooms):
    original, changed = (transform_test_images(rooms, name) for name in ("unchanged", "shifted by a quarter"))
    pairs = zip(original, changed, strict=True)
    assert all((first.digest == second.digest) == (first.split == "train") for first, second in pairs)
    before = np.asarray(rooms[0].image())
    after = {name: np.asarray(change(rooms[0]).image()) for name, change in TEST_TRANSFORMS.items()}
    width = before.shape[1]
    np.testing.assert_array_equal(after["shifted by a quarter"][:, width // 4 :], before[:, : -width // 4])
    shuffled = after["shuffled in 4 by 4 blocks"]
    assert not np.array_equal(shuffled, before)
    np.testing.assert_array_equal(np.sort(shuffled, None), np.sort(before, None))
    interior = np.s_[before.shape[0] // 4 : -before.shape[0] // 4, width // 4 : -width // 4]
    assert np.abs(after["turned by 15 degrees"] - np.asarray(rooms[0].image().rotate(15, 3), int))[interior].mean() < 1
    height = before.shape[0]
    centre = rooms[0].image().resize((width, height), box=(width / 6, height / 6, 5 * width / 6, 5 * height / 6))
    assert np.abs(after["enlarged 1.5 times"] - np.asarray(centre, int)).mean() < 2
