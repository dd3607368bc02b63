"""Each semantic encoder, tested on synthetic descriptors that require its mechanism."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from torch.nn.functional import normalize

import scene_lib as sl
from scene_lib.classifiers import LinearSVM
from scene_lib.encoders.pooling import Pool
from scene_lib.encoders.sparse.llc import LocalLinearCodes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.regions.boxes import Regions
from scene_lib.regions.detections import Detections
from scene_lib.semantic.dictionaries import ClassWords, LabelConsistentCodes
from scene_lib.semantic.layout import ObjectLayout
from scene_lib.semantic.meta_objects import MetaObjects, find_inliers
from scene_lib.semantic.mined_parts import MinedParts, compute_entropy_rank
from scene_lib.semantic.object_field import SceneObjectField, compute_lift, propagate_beliefs
from scene_lib.semantic.objectness import DiscriminativeObjects, compute_co_occurrence, compute_discriminative_power


@pytest.fixture(autouse=True)
def _seed_generator():
    torch.manual_seed(0)


def to_local_features(points):
    return LocalFeatures.from_batch(LocalBatch.from_frames(points, torch.rand(points.shape[1], 3)))


def measure_accuracy(steps, train, test):
    return sl.make_pipeline(*steps, LinearSVM()).fit(*train).score(*test)


def test_entropy_rank_is_mean_entropy_of_top_images():
    scores, labels = torch.randn(3, 20), torch.randint(3, (20,))
    tops = labels[scores.argsort(descending=True)]
    expected = [np.mean([entropy(np.bincount(top[:r])) for r in range(1, 9)]) for top in tops]
    np.testing.assert_allclose(compute_entropy_rank(scores, labels, 8), expected, atol=1e-6)


def test_mined_parts_find_the_discriminative_patch():
    prototypes = 2 * torch.randn(12, 24)

    def make_dataset():
        labels = np.arange(120) % 2
        points = prototypes[torch.randint(2, 12, (120, 20))]
        points[:, 0] = prototypes[labels]
        return to_local_features(points + 0.4 * torch.randn_like(points)), labels

    train, test = make_dataset(), make_dataset()
    assert measure_accuracy([MinedParts(1), Pool("max")], train, test) > 0.97
    # With one candidate there is nothing to rank.
    assert measure_accuracy([MinedParts(1, candidates=1), Pool("max")], train, test) < 0.8


def test_find_inliers_removes_outliers():
    points = torch.cat([torch.randn(190, 5), 8 * normalize(torch.randn(10, 5))])
    kept = find_inliers(points, 0.1, 2)
    assert kept.sum() == 162
    assert not kept[190:].any()
    assert find_inliers(points, 0, 2).all()


def test_meta_object_pruning_excludes_outliers_from_codebook():
    def make_dataset():
        labels, points = np.arange(100) % 2, 0.1 * torch.randn(100, 10, 8)
        points[:, :, 0] += torch.tensor(labels)[:, None]
        points[:, 0] = 30 * normalize(torch.randn(100, 8))
        return to_local_features(points), labels

    train = make_dataset()
    pruned, unpruned = (MetaObjects(2, outliers).fit(*train) for outliers in (0.15, 0))

    def measure_agreement(step):
        words = step.codebook_.predict((train[0].gather_batches().descriptors[:, 1] - step.mean_) / step.radius_)
        return abs(2 * (words.numpy() == train[1]).mean() - 1)

    assert measure_agreement(pruned) == 1
    assert measure_agreement(unpruned) < 0.5


def test_meta_objects_separate_classes_with_equal_means():
    def make_dataset():
        labels, points = np.arange(100) % 2, 0.2 * torch.randn(100, 10, 8)
        points[np.arange(100), :, labels] += torch.tensor([1.0, -1]).repeat(5)
        return to_local_features(points), labels

    train, test = make_dataset(), make_dataset()
    assert measure_accuracy([MetaObjects(4), Pool("mean")], train, test) > 0.95
    assert measure_accuracy([Pool("mean")], train, test) < 0.7


def test_label_consistency_learns_class_specific_atoms():
    def make_dataset():
        """The classes differ in a direction of low variance, to which reconstruction alone allocates no atoms."""
        labels, points = np.arange(200) % 2, torch.zeros(200, 4, 8)
        points[..., :2] = torch.randn(200, 4, 2)
        points = normalize(points, dim=2)
        points[..., 2] = 0.1 * (2 * torch.tensor(labels)[:, None] - 1)
        return to_local_features(points), labels

    train = make_dataset()
    class_components = [
        LabelConsistentCodes(4, consistency, 0.01, 1, 64).fit(*train).atoms_[:, 2] for consistency in (1, 0)
    ]
    assert (class_components[0][:2] < -0.05).all()
    assert (class_components[0][2:] > 0.05).all()
    assert class_components[1].sign().tolist() != [-1, -1, 1, 1]


def test_class_words_represent_low_variance_classes():
    labels, points = np.arange(60) % 3, 0.01 * torch.randn(60, 10, 4)
    points[labels == 0] *= 1000
    points[labels == 1, :, 0] += 0.1
    data = to_local_features(points), labels
    assert measure_accuracy([ClassWords(6, 1, levels=1)], data, data) > 0.95
    assert measure_accuracy([LocalLinearCodes(6, 1, levels=1)], data, data) < 0.75


def test_co_occurrence_and_discriminative_power_match_known_values():
    object_scores = torch.tensor([[1.0, 2, 0, 3], [1, 0, 0, 3], [1, 0, 0, 3], [1, 0, 0, 0]])
    table = compute_co_occurrence(object_scores, ["a", "a", "b", "c"])
    assert table.tolist() == [[1, 1, 0, 3], [1, 0, 0, 3], [1, 0, 0, 0]]
    assert compute_discriminative_power(table).tolist() == [0, 1, 0, 0.5]


def test_discriminative_objects_drop_patches_of_common_objects():
    labels, objects = np.arange(40) % 2, torch.randint(2, 6, (40, 10))
    objects[:, :2] = torch.tensor(labels)[:, None]
    features = to_local_features((6 * torch.eye(6)[objects]).softmax(2))
    step = DiscriminativeObjects(2, likeliest=1).fit(features, labels)
    kept = step.transform(features).gather_batches()
    assert sorted(step.chosen_.tolist()) == [0, 1]
    assert torch.equal(kept.mask, objects < 2)
    assert kept.descriptors.shape == (40, 10, 2)


class MockDetector(Detections):
    """Looks up each scene's objects by its name."""

    def __init__(self, table):
        self.table, self.names_ = table, range(4)

    def fit(self, X, y=None):
        return self

    def compute_probabilities(self, X):
        return self.table[[int(scene.name) for scene in X]]

    def transform(self, X):
        return Regions.from_tensor(self.compute_probabilities(X))


def test_object_layout_separates_classes_by_arrangement(noise):
    labels = np.arange(80) % 2
    scenes, tops = noise(labels.astype(str)), torch.tensor([[0.1, 0.6], [0.6, 0.1]])[labels]
    corners = torch.stack([0.7 * torch.rand(80, 2), tops + 0.1 * torch.rand(80, 2)], 2)
    boxes = torch.cat([corners, corners + 0.2], 2)
    regions = Regions(boxes, torch.ones(80, 2), torch.tensor([1, 3]).expand(80, 2), torch.ones(80, 2, dtype=torch.bool))
    step = ObjectLayout(MockDetector(regions.to_tensor())).fit(scenes[:40])
    vectors = step.transform(scenes)
    assert measure_accuracy([], (vectors[:40], labels[:40]), (vectors[40:], labels[40:])) == 1

    u = (torch.cat([regions.centres, regions.sizes], 2)[0] - step.means_[[1, 3]]) / step.variances_[[1, 3]].sqrt()
    expected = torch.zeros(4, 9)
    expected[[1, 3]] = torch.cat([torch.ones(2, 1), u, (u**2 - 1) / 2**0.5], 1)
    expected = normalize((expected.sign() * expected.abs().sqrt()).flatten(), dim=0)
    torch.testing.assert_close(vectors[0], expected, atol=1e-3, rtol=0)


def enumerate_marginals(scene, objects, scene_potentials, pair_potentials):
    joint = torch.zeros(len(scene), *[objects.shape[1]] * len(objects))
    for s, *o in product(*map(range, joint.shape)):
        joint[s, *o] = scene[s] * np.prod([objects[i, k] * scene_potentials[s, k] for i, k in enumerate(o)])
        joint[s, *o] *= np.prod([pair_potentials[a, b] for i, a in enumerate(o) for b in o[:i]])
    joint /= joint.sum()
    return joint.flatten(1).sum(1), joint.transpose(0, 1).flatten(1).sum(1)


@pytest.mark.parametrize(("coupling", "tolerance"), [(0, 1e-5), (0.3, 0.01)], ids=["tree", "loops"])
def test_belief_propagation_matches_enumeration_and_ignores_padding(coupling, tolerance):
    scene, objects, scene_potentials = torch.randn(3).softmax(0), torch.randn(3, 4).softmax(1), torch.rand(3, 4) + 0.2
    pair_potentials = (coupling * (torch.eye(4) * 2 - 1)).exp()
    padded = torch.cat([objects, torch.zeros(2, 4)])
    actual = propagate_beliefs(scene[None], padded[None], scene_potentials, pair_potentials, 10)
    expected = enumerate_marginals(scene, objects, scene_potentials, pair_potentials)
    torch.testing.assert_close(actual[0][0].exp(), expected[0], atol=tolerance, rtol=0)
    torch.testing.assert_close(actual[1][0, 0].exp(), expected[1], atol=tolerance, rtol=0)
    uncoupled = enumerate_marginals(scene, objects, scene_potentials, torch.ones(4, 4))[1]
    assert not coupling or (uncoupled - expected[1]).abs().max() > 2 * tolerance


def test_lift_is_one_for_independence():
    torch.testing.assert_close(compute_lift(torch.tensor([[10.0, 20], [30, 60]])), torch.ones(2, 2))
    assert torch.equal(compute_lift(torch.zeros(2, 2)), torch.ones(2, 2))


def build_field(vectors, objects, **settings):
    feature = MockDetector(vectors)
    feature.transform = feature.fit_transform = feature.compute_probabilities
    return SceneObjectField(feature, MockDetector(objects), **settings)


def test_field_disambiguates_scene_and_objects_jointly(noise):
    labels = np.arange(200) % 2
    scenes, objects = noise(labels.astype(str)), torch.eye(4)[labels][:, None].repeat(1, 2, 1)
    objects[-1, 1] = torch.tensor([0.55, 0.45, 0, 0])
    joint, independent = (
        build_field(torch.randn(200, 3), objects, context=context).fit(scenes[:100], labels[:100]) for context in (1, 0)
    )
    assert joint.score(scenes[100:], labels[100:]) == 1
    assert independent.score(scenes[100:], labels[100:]) < 0.65
    assert [model.infer_marginals(scenes[-1:])[1][0, 1].argmax() for model in (joint, independent)] == [1, 0]


def test_active_learning_queries_near_boundary_and_uses_no_other_label(noise):
    vectors = torch.randn(400, 2)
    labels = (vectors[:, 0] > 0).long().numpy()
    scenes, objects = noise(labels.astype(str)), torch.zeros(400, 1, 4)
    active, baseline = (
        build_field(vectors, objects, share=0.2, strategy=strategy).fit(scenes, labels)
        for strategy in ("entropy", "random")
    )
    assert len(set(active.asked_)) == len(set(baseline.asked_)) == 80
    assert vectors[active.asked_[16:], 0].abs().mean() < 0.4 * vectors[baseline.asked_[16:], 0].abs().mean()
    corrupted_labels = np.where(np.isin(np.arange(400), active.asked_), labels, 1 - labels)
    refitted = build_field(vectors, objects, share=0.2).fit(scenes, corrupted_labels)
    np.testing.assert_array_equal(refitted.predict_proba(scenes), active.predict_proba(scenes))
