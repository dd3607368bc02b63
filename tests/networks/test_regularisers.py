"""Each regulariser matches its formula, and has its characteristic effect on a trained head."""

from itertools import product

import pytest
import torch
from torch.nn.functional import multi_margin_loss, normalize

import scene_lib as sl
from scene_lib.networks import penalties
from scene_lib.networks.attentive import Attentive
from scene_lib.networks.head import Softmax, Targets
from scene_lib.networks.regularisers import DEFAULT_TERM_WEIGHTS, Regularised


def test_triplet_loss_matches_a_loop():
    features, labels = torch.randn(7, 4), torch.tensor([0, 0, 1, 1, 1, 2, 0])
    distance = torch.cdist(normalize(features), normalize(features)) ** 2
    losses = [
        (0.5 + distance[a, p] - distance[a, n]).relu()
        for a, p, n in product(range(7), repeat=3)
        if a != p and labels[a] == labels[p] != labels[n]
    ]
    torch.testing.assert_close(penalties.compute_triplet_loss(features, labels, 0.5), torch.stack(losses).mean())
    assert penalties.compute_triplet_loss(features, torch.arange(7), 0.5) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale", [0, 3])
def test_hinge_losses_and_gradients_match_multi_margin_loss(dtype, scale):
    scores, labels = (scale * torch.randn(50, 7)).to(dtype).requires_grad_(), torch.randint(7, (50,))
    actual = penalties.compute_hinge_losses(scores, labels)
    expected = multi_margin_loss(scores.float(), labels, reduction="none")
    torch.testing.assert_close(actual, expected)
    weights = torch.rand(50)
    torch.testing.assert_close(*(torch.autograd.grad(losses, scores, weights) for losses in (actual, expected)))


def test_penalties_match_worked_examples():
    labels = torch.tensor([0, 1])
    assert penalties.compute_hinge_losses(torch.tensor([[2.0, 0], [2, 0]]), labels).tolist() == [0, 1.5]
    features = torch.tensor([[3.0, 0, 3, 0], [3, 0, 3, 0]])
    torch.testing.assert_close(penalties.compute_label_consistency_losses(features, labels, 2), torch.tensor([0.0, 2]))
    centres = torch.tensor([[[1.0, 0, 1, 0], [0, 1, 0, 0]], [[-1, 0, -1, 0], [0, 1, 0, 0]]])
    torch.testing.assert_close(penalties.compute_cluster_distances(features, centres), torch.tensor([0.0, 2]))
    q, p = torch.tensor([[0.25, 0.75]]), torch.tensor([[0.5, 0.5]])
    torch.testing.assert_close(penalties.compute_soft_label_loss(p.log(), q.log()), (q * (q / p).log()).sum())


@pytest.mark.parametrize(("name", "expected"), [("l1", 9), ("l2", 29), ("l21", 7)])
def test_weight_norms_are_added_to_the_loss(name, expected):
    head, inputs, targets = (
        Regularised(Softmax(), {name: 0.1}),
        [torch.randn(2, 2)],
        Targets(torch.arange(2), torch.ones(2)),
    )
    net = head.layers([(2,)], 2).eval()
    net.head.readout.weight.data = torch.tensor([[3.0, 0], [-4, 2]])
    added = head.loss(net, inputs, targets) - Softmax().loss(net.head, inputs, targets)
    assert added.item() == pytest.approx(0.1 * expected, abs=1e-5)


def test_l1_zeroes_weights_l21_zeroes_features_and_l2_only_shrinks(trained):
    labels, vectors = torch.arange(120) % 3, torch.randn(120, 40)
    vectors[:, :3] += 3 * torch.eye(3)[labels]

    def train_weights(**terms):
        return trained(Regularised(Softmax(0), terms), [vectors], labels, epochs=60, rate=0.02).head.readout.weight

    baseline, l1, l2, l21 = train_weights(), train_weights(l1=0.05), train_weights(l2=0.3), train_weights(l21=0.08)
    assert (l1[:, 3:].abs() < 3e-3).float().mean() > 0.9
    assert (l21[:, 3:].norm(dim=0) < 3e-3).float().mean() > 0.9
    assert (l21[:, :3].abs() > 0.03).all()
    assert l2.norm() < 0.6 * baseline.norm()
    assert (l2[:, 3:].abs() < 3e-3).float().mean() < 0.5


@pytest.fixture
def clustered_problem(trained):
    """Two classes of three clusters each, and a function that trains a regularised head and returns its features."""
    clusters = torch.arange(240) % 6
    labels, maps = clusters % 2, 0.5 * torch.randn(240, 1, 1, 12)
    maps[torch.arange(240), 0, 0, clusters] += 2.5

    def train_features(terms, teacher=()):
        head = Regularised(Attentive(width=16, dropout=0), terms)
        net = trained(head, [maps], labels, teacher, epochs=25, rate=0.01)
        return head.compute_features(net, [maps]), net

    return train_features, labels, clusters, maps


def test_triplet_term_trains_the_features_without_cross_entropy(clustered_problem):
    _, labels, _, maps = clustered_problem
    head = Regularised(Attentive(width=16, dropout=0), {"triplet": 1})
    net = head.layers([maps.shape[1:]], 2)
    initial_loss = penalties.compute_triplet_loss(head.compute_features(net, [maps])[-1], labels, 0.5)
    # With zero sample weights, the cross-entropy has no gradient.
    targets, optimiser = Targets(labels[:60], torch.zeros(60)), torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(60):
        optimiser.zero_grad()
        head.loss(net, [maps[:60]], targets).backward()
        optimiser.step()
    assert penalties.compute_triplet_loss(head.compute_features(net, [maps])[-1], labels, 0.5) < 0.3 * initial_loss


def test_label_consistency_concentrates_each_class_in_its_units(clustered_problem):
    train_features, labels, *_ = clustered_problem
    class_units = torch.arange(16) % 2 == labels[:, None]
    baseline, regularised = (normalize(train_features(terms)[0][-1]) for terms in ({}, {"label-consistency": 1}))
    assert (regularised**2 * class_units).sum(1).mean() > 0.95
    assert (baseline**2 * class_units).sum(1).mean() < 0.8


def test_clustering_loss_reduces_within_cluster_variance(clustered_problem):
    train_features, _, clusters, _ = clustered_problem
    baseline, regularised = (normalize(train_features(terms)[0][-1]) for terms in ({}, {"clustering": 3}))
    variances = [
        sum(vectors[clusters == index].var(0).sum() for index in range(6)) for vectors in (baseline, regularised)
    ]
    assert variances[1] < 0.5 * variances[0]


def test_auxiliary_loss_backpropagates_directly_to_the_lower_layer():
    head, maps = Regularised(Attentive(width=8), {"auxiliary": 1}), torch.randn(4, 2, 2, 3)
    net = head.layers([(2, 2, 3)], 2)
    torch.nn.init.normal_(net.extras.auxiliary.weight)
    # The main classifier is zero-initialised, so it backpropagates no gradient.
    head.loss(net, [maps], Targets(torch.arange(4) % 2, torch.ones(4))).backward()
    assert net.head.first.weight.grad.any()
    assert not net.head.second.weight.grad.any()


def test_soft_labels_preserve_the_clusters_that_only_the_teacher_separates(clustered_problem):
    train_features, _, clusters, _ = clustered_problem
    features, net = train_features({"soft-labels": 1}, [5 * torch.eye(6)[clusters]])
    assert (net.extras["soft-labels"](features[-1]).argmax(1) == clusters).float().mean() > 0.9


def test_create_method_rejects_invalid_regularisers():
    with pytest.raises(sl.InputError, match="Unknown regulariser 'l3'"):
        sl.create_method("gap-cnn", regularisers="l3")
    with pytest.raises(sl.InputError, match="weight of 'l1'"):
        sl.create_method("gap-cnn", regularisers={"l1": -1})
    with pytest.raises(sl.InputError, match="trains a network"):
        sl.create_method("gist", regularisers="l1")


@pytest.mark.parametrize("name", [name for name in DEFAULT_TERM_WEIGHTS if name != "soft-labels"])
def test_regularised_zero_initialised_linear_classifier_learns(name, learns):
    def make_problem():
        labels = torch.arange(300) % 3
        return [torch.randn(300, 8) + 4 * torch.eye(8)[labels]], labels

    assert learns(Regularised(Softmax(), {name: DEFAULT_TERM_WEIGHTS[name]}), make_problem) > 0.95


def test_inapplicable_terms_raise_input_error(rooms, siglip):
    with pytest.raises(sl.InputError, match="a unit for each of the 9 classes"):
        Regularised(Attentive(width=8), {"label-consistency": 1}).layers([(2, 2, 3)], 9)
    with pytest.raises(sl.InputError, match="has no classifier"):
        sl.create_method("small-network", backbone=siglip.install(), size=64, regularisers="soft-labels").fit(rooms)
