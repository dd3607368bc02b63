"""Classifiers and branch selection that fuse frozen features, tested on synthetic vectors."""

import numpy as np
import torch

from scene_lib.classifiers import LinearSVM
from scene_lib.classifiers.centroids import CentroidVote, cluster_sequentially, compute_block_distances
from scene_lib.classifiers.group_lasso import ModalityAware, solve_structured_regression
from scene_lib.classifiers.perceptron import Perceptron
from scene_lib.parts import Step
from scene_lib.rgbd.co_training import CoTraining
from scene_lib.rgbd.layer_choice import ChosenBranches


class LookupFeature(Step):
    def __init__(self, table):
        self.table = table

    def transform(self, X):
        return self.table[[int(scene.name) for scene in X]]


def make_xor_dataset(count=200):
    bits = torch.randint(2, (count, 2))
    return 2.0 * bits + 0.2 * torch.randn(count, 2), (bits[:, 0] ^ bits[:, 1]).numpy()


def test_centroids_grow_online():
    points = torch.tensor([[0.0], [1], [10], [2], [12.5]])
    assert cluster_sequentially(points, 2, [1]).tolist() == [[1], [10], [12.5]]
    assert compute_block_distances(torch.tensor([[3.0, 4, 0, 1]]), torch.zeros(1, 4), [1, 3]).item() == (5 + 3) / 4


def test_centroid_vote_and_perceptron_solve_xor():
    train, test = make_xor_dataset(), make_xor_dataset()
    voter = CentroidVote(2, thresholds=(0.5,)).fit(*train)
    assert len(voter.centroids_) < 10
    assert voter.score(*test) > 0.97
    assert Perceptron().fit(*train).score(*test) > 0.97
    assert LinearSVM().fit(*train).score(*test) < 0.8


def test_structured_regression_reaches_gradient_descent_minimum():
    vectors, targets, groups = torch.randn(30, 8), torch.randn(30, 2), torch.tensor([0, 0, 1, -1, 2, 2, 3, -1])

    def compute_objective(weights):
        grouped = sum(weights[groups == group].norm() for group in range(4))
        exclusive = weights.norm(dim=1).view(2, 4).sum(1).square().sum()
        return (vectors @ weights - targets).square().sum() + 0.5 * weights.square().sum() + 3 * grouped + 2 * exclusive

    weights = (0.1 * torch.randn(8, 2)).requires_grad_()
    optimiser = torch.optim.Adam([weights], 0.003)
    for _ in range(500):
        optimiser.zero_grad()
        compute_objective(weights).backward()
        optimiser.step()
    assert (
        compute_objective(solve_structured_regression(vectors, targets, groups, 2, (0.5, 3, 2), 50))
        <= compute_objective(weights) + 1e-3
    )


def test_group_lasso_drops_gaussians_and_exclusive_lasso_keeps_weak_modality():
    labels = np.arange(200) % 2
    vectors, sign = torch.randn(200, 2, 2, 4, 2), torch.tensor(2.0 * labels - 1)
    vectors[:, 0, 0, 0, 0] += 3 * sign
    vectors[:, 1, 0, 1, 0] += 0.7 * sign

    def compute_group_norms(sparsity, exclusion):
        model = ModalityAware(2, 4, 2, sparsity, exclusion, 1.0, 30).fit(vectors.flatten(1), labels)
        return model.coefficients_.view(2, 2, 4, -1).square().sum((1, 3)).sqrt()

    unregularised, grouped, exclusive = (
        compute_group_norms(0, 0),
        compute_group_norms(12, 0),
        compute_group_norms(0, 300),
    )
    assert (unregularised > 1e-3).all()
    assert (grouped > 1e-3).nonzero().tolist() == [[0, 0]]
    assert exclusive[1, 1] > 0.15 * exclusive[0, 0]
    assert (exclusive > 1e-2).sum() == 2


def test_chosen_branches_prefer_weak_branch_to_redundant_one(noise):
    labels = np.arange(150) % 2
    scenes, sign = noise(labels.astype(str)), torch.tensor(2.0 * labels - 1, dtype=torch.float32)[:, None]
    informative = 0.8 * sign + torch.randn(150, 6)
    tables = {
        "good": informative,
        "copy": informative + 0.2 * torch.randn(150, 6),
        "weak": 0.5 * sign + torch.randn(150, 6),
    }
    branches = {name: LookupFeature(table) for name, table in (tables | {"noise": torch.randn(150, 6)}).items()}
    diverse, baseline = (ChosenBranches(branches, 2, redundancy).fit(scenes) for redundancy in (0.5, 0))
    assert (diverse.chosen_[1], set(baseline.chosen_)) == ("weak", {"good", "copy"})
    torch.testing.assert_close(diverse.transform(scenes), diverse.fit_transform(scenes))


def test_co_training_transfers_labels_to_unlabelled_subclass(noise):
    labels, subclasses = np.arange(240) % 2, np.arange(240) // 2 % 2
    scenes = noise(labels.astype(str))
    # The first view encodes the class. In the second, each subclass of each class has a separate axis.
    views = [
        LookupFeature(3 * torch.eye(4)[indices] + 0.3 * torch.randn(240, 4))
        for indices in (labels, labels + 2 * subclasses)
    ]
    partial_labels = np.where((subclasses == 0) & (np.arange(240) < 40), scenes.labels, "")
    co_trained, supervised = (
        CoTraining(views, iteration_count).fit(scenes, partial_labels) for iteration_count in (5, 0)
    )
    unseen = views[1].table[subclasses == 1], labels[subclasses == 1]
    assert co_trained.probes_[1].score(*unseen) > 0.95
    assert supervised.probes_[1].score(*unseen) < 0.8
    assert (supervised.taught_ >= 0).sum(1).tolist() == [20, 20]
    assert (CoTraining(views, 0).fit(scenes, labels).taught_ >= 0).mean() == 0.5


def test_co_training_pseudo_labels_every_cluster(noise):
    labels, subclasses = np.arange(120) % 2, np.arange(120) // 2 % 2
    table = torch.tensor(np.stack([(2 * labels - 1) * (1 + 2 * subclasses), 4 * subclasses], 1)) + 0.1 * torch.randn(
        120, 2
    )
    scenes = noise(labels.astype(str))
    partial_labels = np.where(np.arange(120) < 40, scenes.labels, "")
    for clusters, expected in (1, {1}), (2, {0, 1}):
        training_labels = CoTraining([LookupFeature(table)], 3, clusters).fit(scenes, partial_labels).taught_[0]
        assert set(subclasses[40:][training_labels[40:] >= 0]) == expected
