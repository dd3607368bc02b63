from dataclasses import replace

import numpy as np
import pytest
import torch

import scene_lib as sl
from scene_lib.features.backbone import resize_to_square
from scene_lib.features.weights import find_weights
from scene_lib.networks import maps as maps_module
from scene_lib.networks import training_data
from scene_lib.networks.fine_tuning import Augment, FineTuning
from scene_lib.networks.head import Softmax
from scene_lib.networks.maps import Maps, TrainableMaps
from scene_lib.networks.network import Network
from scene_lib.runtime.devices import seed_global_generators
from scene_lib.training import Trainer

RESNET, VIT = "random:test_resnet", "random:test_vit"


def create_network(backbone=RESNET, **tuning):
    tune = FineTuning(trainer=Trainer(2, 1e-3, steps=2), **tuning) if tuning else False
    return Network(Softmax(), [Maps(backbone, (64,))], Trainer(2, 0.01, steps=2), tune)


def measure_parameter_changes(model):
    """Return the maximum absolute change of each fine-tuned parameter."""
    pretrained = find_weights(model.streams[0].backbone).build().state_dict()
    return {name: (value - pretrained[name]).abs().max().item() for name, value in model.streams[0].tuned_.items()}


@pytest.mark.parametrize(
    "maps", [Maps(RESNET, (64,), ("map", "mean:stage:2"), mirror=True), Maps(VIT, (60,), ("map", "embedding"))]
)
def test_trainable_maps_match_cached_maps(rooms, maps):
    images = (
        torch.from_numpy(np.stack([resize_to_square(scene, 64) for scene in rooms[:3]])).permute(0, 3, 1, 2).float()
    )
    for differentiable, cached in zip(TrainableMaps(maps)(images), maps.fit_transform(rooms[:3]), strict=True):
        assert (differentiable - cached).norm() < 0.01 * cached.norm()


def test_tune_selects_the_trained_stages_and_their_rates(rooms):
    assert create_network().fit(rooms, rooms.labels).streams[0].tuned_ == {}
    top_stage = measure_parameter_changes(create_network(stages=1).fit(rooms, rooms.labels))
    assert {name.partition(".")[0] for name in top_stage} == {"layer4"}
    all_stages = measure_parameter_changes(create_network(falloff=0.1).fit(rooms, rooms.labels))
    assert all_stages["layer4.0.bn2.bias"] > 5 * all_stages["layer3.0.bn2.bias"] > 0
    assert all_stages["conv1.0.weight"] > 0


def test_gradual_unfreezing_starts_at_the_top():
    _, groups = FineTuning(gradual=True).select_parameters(TrainableMaps(Maps(RESNET, (64,))))
    assert [group.start for group in groups] == [0, 0.2, 0.4, 0.6, 0.8]


@pytest.mark.parametrize("backbone", [RESNET, VIT])
def test_fine_tuning_changes_the_stream_and_not_the_cached_backbone(rooms, backbone):
    frozen = Maps(backbone, (64,)).fit_transform(rooms[:2])[0]
    model = create_network(backbone, falloff=0.5).fit(rooms, rooms.labels)
    trainable = TrainableMaps(model.streams[0])
    trainable.taps.network.load_state_dict(model.streams[0].tuned_, strict=False)
    images = (
        torch.from_numpy(np.stack([resize_to_square(scene, 64) for scene in rooms[:2]])).permute(0, 3, 1, 2).float()
    )
    (tuned,) = model.streams[0].transform(rooms[:2])
    torch.testing.assert_close(tuned, trainable(images)[0], atol=1e-4, rtol=1e-3)
    assert (tuned - frozen).norm() > 0.01 * frozen.norm()
    assert torch.equal(Maps(backbone, (64,)).fit_transform(rooms[:2])[0], frozen)


def test_validation_images_and_their_groups_are_never_trained_on(rooms, monkeypatch):
    stages, train_stage = [], Network._train_stage

    def record_stage(network, state, trainer, module, groups, load_batch):
        trained_indices = set()
        stages.append((state.data.validation_indices, trained_indices))

        def record_batch(indices, training):
            if training:
                trained_indices.update(indices)
            return load_batch(indices, training)

        train_stage(network, state, trainer, module, groups, record_batch)

    monkeypatch.setattr(Network, "_train_stage", record_stage)
    monkeypatch.setattr(training_data, "MIN_VALIDATION_SIZE", 1)
    grouped = sl.Scenes(replace(scene, group=f"{scene.label} {scene.seed // 2}") for scene in rooms)
    model = sl.make_pipeline(create_network(stages=1)).fit(grouped)
    assert [len(losses) for losses in model[0].losses_] == [2, 2]
    for validation_indices, trained_indices in stages:
        assert len(validation_indices)
        assert trained_indices == set(range(len(rooms))) - set(validation_indices)
        assert not set(grouped.groups[validation_indices]) & set(grouped.groups[list(trained_indices)])


def test_split_validation_reserves_a_tenth_only_if_representative():
    labels = np.arange(600) % 3
    train_indices, validation_indices = training_data.split_validation(labels, np.arange(600), 0)
    assert np.bincount(labels[validation_indices]).tolist() == [20, 20, 20]
    assert sorted([*train_indices, *validation_indices]) == list(range(600))
    too_few_images, two_groups_per_class = (labels[:150], np.arange(150)), (labels, np.arange(600) % 6)
    for case_labels, groups in (too_few_images, two_groups_per_class):
        assert [len(rows) for rows in training_data.split_validation(case_labels, groups, 0)] == [len(case_labels), 0]


def test_fine_tuning_augments_every_training_image_in_every_epoch(rooms, monkeypatch):
    batch_sizes = []
    monkeypatch.setattr(Augment, "__call__", lambda _, images, size: batch_sizes.append(len(images)) or images)
    create_network(stages=1).fit(rooms, rooms.labels).predict(rooms)
    assert sum(batch_sizes) == 2 * len(rooms)


def test_top_stage_is_the_highest_that_affects_the_outputs():
    top, *_ = TrainableMaps(Maps(RESNET, (64,), ("layer3",))).group_parameters_by_stage()
    assert {name.partition(".")[0] for name in top} == {"layer3"}


def test_network_fits_one_image_per_class(rooms):
    assert create_network(stages=1).fit(rooms[::12], rooms[::12].labels).predict_proba(rooms[:2]).shape == (2, 3)


def test_memory_mapped_inputs_give_the_same_model(rooms, monkeypatch):
    expected = create_network().fit(rooms, rooms.labels).predict_proba(rooms[:3])
    monkeypatch.setattr(maps_module, "MAX_IN_MEMORY_BYTES", 0)
    np.testing.assert_array_equal(create_network().fit(rooms, rooms.labels).predict_proba(rooms[:3]), expected)


def test_fine_tuning_in_bfloat16_is_close_to_float32(rooms, monkeypatch):
    expected = create_network(stages=2).fit(rooms, rooms.labels).predict_proba(rooms)
    monkeypatch.setenv("SCENE_LIB_PRECISION", "bfloat16")
    actual = create_network(stages=2).fit(rooms, rooms.labels).predict_proba(rooms)
    assert 0 < np.abs(actual - expected).mean() < 0.05


def test_augment_applies_each_transformation_within_its_range():
    ramp = torch.linspace(20, 200, 32).expand(64, 3, 32, 32) * torch.tensor([1, 0.8, 0.6])[:, None, None]
    identity_settings = {"crop": (1, 1), "flip": False, "degrees": 0, "colour": 0}

    def augment_ramp(**changes):
        with seed_global_generators(0):
            return Augment(**identity_settings | changes)(ramp, 32)

    torch.testing.assert_close(augment_ramp(), ramp)
    flipped = (augment_ramp(flip=True) - ramp.flip(3)).abs().amax((1, 2, 3)) < 1e-3
    assert 16 < flipped.sum() < 48
    row = augment_ramp(crop=(0.5, 0.5))[:, 0, 0]
    torch.testing.assert_close(row[:, -1] - row[:, 0], torch.full((64,), 90.0), atol=2, rtol=0)
    assert row[:, 0].std() > 15
    centre = augment_ramp(degrees=10)[:, 0, 15:17, 15:17]
    angles = torch.atan2(centre[:, 1, 0] - centre[:, 0, 0], centre[:, 0, 1] - centre[:, 0, 0]).rad2deg().abs()
    assert 8 < angles.max() <= 10.01
    brightness = augment_ramp(colour=0.2).mean((1, 2, 3)) / ramp.mean()
    assert 0.79 < brightness.min() < 0.85 < 1.15 < brightness.max() < 1.21
