from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.neighbors import kneighbors_graph
from sklearn.semi_supervised import LabelSpreading

import scene_lib as sl
from scene_lib.data.views import Noisy
from scene_lib.features.backbone import GlobalFeature, resize_to_square
from scene_lib.open_problems import cascade, few_labels, multi_label, surprises, uneven
from scene_lib.open_problems.halves import Half, Halves, fit_probe
from scene_lib.runtime.devices import create_generator

BACKBONE = "random:test_resnet"


def create_clusters(noise=0.25, offset=0.0, size=224, seed=0, log_norm_std=0.0):
    """Create ten classes of thirty training and thirty test vectors, each centred on a coordinate axis."""
    generator, labels = create_generator(seed), np.arange(300) % 10

    def create_half():
        raw = torch.eye(32)[labels] + noise * torch.randn(300, 32, generator=generator) + offset
        return Half(None, raw * (log_norm_std * torch.randn(300, 1, generator=generator)).exp(), labels)

    return Halves(create_half(), create_half(), GlobalFeature(size=size))


def get_values(scores):
    return [score.value for score in scores.values()]


def test_few_shot_normalisation_improves_accuracy_when_norms_vary():
    baseline, normalised, centred = get_values(
        few_labels.evaluate_few_shot(create_clusters(0.1, offset=0.3, log_norm_std=0.4))
    )
    assert min(normalised, centred) > baseline + 0.05
    assert normalised != centred


def test_spread_labels_matches_sklearn():
    train = create_clusters().train
    partial_labels = np.where(np.arange(300) < 20, train.labels, -1)
    graph = kneighbors_graph(train.vectors, 7).toarray()
    reference = LabelSpreading(lambda *_: np.maximum(graph, graph.T), alpha=0.9, max_iter=500, tol=1e-9)
    class_scores = few_labels.spread_labels(
        train.vectors, torch.tensor(partial_labels[:, None] == np.arange(10)).float()
    )
    np.testing.assert_allclose(
        class_scores / class_scores.sum(1, keepdim=True),
        reference.fit(train.vectors, partial_labels).label_distributions_,
        atol=1e-4,
    )


def test_label_spreading_improves_accuracy_on_clusters():
    supervised, propagated, fully_supervised = get_values(
        few_labels.evaluate_semi_supervised(create_clusters(), trial_count=2)
    )
    assert supervised + 0.05 < propagated < fully_supervised


def test_class_weighting_improves_imbalanced_accuracy():
    baseline, balanced = get_values(uneven.evaluate_imbalance(create_clusters(offset=0.3)))
    assert balanced > baseline + 0.03


def test_replay_reduces_catastrophic_forgetting():
    sequential, replayed, joint = get_values(uneven.evaluate_continual(create_clusters(offset=0.3)))
    assert sequential < 0.4
    assert sequential + 0.2 < replayed < joint


@pytest.mark.parametrize(("noise", "min_auc", "max_auc"), [(0.05, 0.97, 1), (100, 0.4, 0.6)])
def test_open_set_auc_depends_on_class_separation(noise, min_auc, max_auc):
    assert all(min_auc <= auc <= max_auc for auc in get_values(surprises.evaluate_open_set(create_clusters(noise))))


@pytest.mark.parametrize(("threshold", "expected_index", "expected_cost"), [(1, 0, 1.25), (0, 1, 0.25)])
def test_cascade_threshold_determines_accuracy_and_cost(threshold, expected_index, expected_cost):
    accuracies, costs = map(
        get_values, cascade.evaluate_cascade(create_clusters(0.2), create_clusters(0.5, size=112, seed=1), threshold)
    )
    assert accuracies[2] == accuracies[expected_index] != accuracies[1 - expected_index]
    assert costs == [1, 0.25, expected_cost]


@pytest.fixture
def image_halves(rooms):
    return Halves.of(rooms, BACKBONE, 64)


def test_pgd_attack_is_bounded_and_increases_loss_more_than_noise(image_halves):
    train, test, feature = image_halves
    classifier = fit_probe(train.vectors, train.labels)
    attacked = surprises.run_pgd_attack(test, feature, classifier, 3, 2)
    perturbations = np.array(
        [
            resize_to_square(adversarial, 64).astype(int) - resize_to_square(clean, 64)
            for adversarial, clean in zip(attacked, test.scenes, strict=True)
        ]
    )
    assert abs(perturbations).max() == 3

    def compute_loss(scenes):
        return -np.log(
            classifier.predict_proba(image_halves.extract_features(scenes))[range(len(scenes)), test.labels]
        ).mean()

    assert compute_loss(attacked) > 1.2 * max(
        compute_loss(test.scenes), compute_loss(sl.Scenes(Noisy.of(scene, sigma=3) for scene in test.scenes))
    )


def test_adversarial_evaluation_uses_adaptive_attack(image_halves, monkeypatch):
    attacked_probes, run_attack = [], surprises.run_pgd_attack
    monkeypatch.setattr(surprises, "run_pgd_attack", lambda *args: attacked_probes.append(args[2]) or run_attack(*args))
    adaptive, transferred = map(get_values, surprises.evaluate_adversarial(image_halves, levels=16))
    assert attacked_probes[0] is attacked_probes[1] is not attacked_probes[2]
    assert adaptive[0] == transferred[0] < transferred[1]


def test_noise_has_requested_std_and_augmentation_improves_accuracy(rooms, image_halves):
    grey = sl.Scenes([np.full((64, 64, 3), 128, np.uint8)])[0]
    assert np.asarray(Noisy.of(grey, sigma=20).image()).std() == pytest.approx(20, rel=0.05)
    baseline, mitigated = get_values(surprises.evaluate_corruption(image_halves, noise=80)[0])
    assert mitigated > baseline


def test_splice_joins_halves_and_windows_recall_both_classes(rooms):
    black, white = sl.Scenes([np.full((8, 8, 3), level, np.uint8) for level in (0, 255)])
    assert multi_label.splice_images(black, white, 4, True)[0, :, 0].tolist() == [0, 0, 255, 255]
    assert multi_label.splice_images(black, white, 4, False)[:, 0, 0].tolist() == [0, 0, 255, 255]
    rng, colours = np.random.default_rng(0), np.indices((2, 2, 2)).reshape(3, -1).T * 160 + 40
    uniform_images = sl.Scenes(
        (colour + rng.integers(-9, 9, (8, 8, 3))).astype(np.uint8) for colour in np.tile(colours, (8, 1))
    )
    labelled = sl.Scenes(replace(scene, label=str(index % 8)) for index, scene in enumerate(uniform_images))
    global_recall, window_recall = get_values(multi_label.evaluate_multi_label(Halves.of(labelled, BACKBONE, 256)))
    assert window_recall > global_recall + 0.1
