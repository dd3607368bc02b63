import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from scene_lib.encoders.shareable import (
    COVERAGE_SIZE,
    ShareableFilters,
    compute_exemplar_scores,
    compute_triplet_loss,
    find_triplet_neighbours,
    select_filters,
)
from scene_lib.features.local import LocalBatch, LocalFeatures


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def test_exemplar_scores_match_their_definition():
    points, labels = torch.randn(40, 3), torch.arange(40) % 3
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    is_covered = distances <= distances.sort(1).values[:, COVERAGE_SIZE - 1 : COVERAGE_SIZE]
    for index, actual in enumerate(compute_exemplar_scores(points, labels)):
        by_class = [distances[is_covered[:, index] & (labels == label), index] for label in range(3)]
        means = [tensor.mean() if len(tensor) else distances[is_covered].max() for tensor in by_class]
        own_class_distance = means.pop(labels[index])
        assert actual.item() == pytest.approx(np.mean(means) - own_class_distance.item(), abs=1e-4)


def test_select_filters_matches_naive_greedy_search():
    filters, points = 0.7 * normalize(torch.randn(10, 5), dim=1), torch.randn(50, 5)

    def compute_cost(selected):
        return (points - points @ filters[selected].T @ filters[selected]).square().sum(1).mean() + 0.1 * len(selected)

    selected = []
    while compute_cost(
        [*selected, best := min(set(range(10)) - set(selected), key=lambda index: compute_cost([*selected, index]))]
    ) < compute_cost(selected):
        selected.append(best)
    assert 1 < len(selected) < 10
    assert select_filters(filters, points, 0.1).nonzero()[:, 0].tolist() == sorted(selected)


def make_class_patches():
    """Class 0 lies on axes 0 and 2, and class 1 on axes 1 and 2: one pattern is shared."""
    axes, labels = torch.linalg.qr(torch.randn(6, 6)).Q, np.arange(8) % 2
    axis_indices = torch.where(torch.rand(8, 300) < 0.5, torch.tensor(labels)[:, None], 2)
    patches = axes[axis_indices] * torch.randn(8, 300, 1) + 0.03 * torch.randn(8, 300, 6)
    return LocalFeatures.from_batch(LocalBatch.from_maps(patches[:, None])), labels, axes


def test_shareable_filters_select_common_and_class_specific_patterns():
    features, labels, axes = make_class_patches()
    # An initialisation midway between two patterns is a saddle point, so take the best of three fits.
    models = [ShareableFilters(3, 2400, 1.0, sparsity=0.3, cost=0.05, rounds=12, seed=seed) for seed in range(3)]
    patches = features.sample(2400, 0)
    model = min(
        (candidate.fit(features, labels) for candidate in models),
        key=lambda candidate: candidate._compute_reconstruction_loss(patches, candidate.filters_),
    )
    match = (normalize(model.filters_, dim=1) @ axes[:3].T).abs().max(0)
    assert match.values.min() > 0.95
    assert model.picks_[:, match.indices].tolist() == [[1, 0, 1], [0, 1, 1]]


def test_triplet_weight_lowers_the_triplet_loss():
    labels = np.arange(8) % 2
    patches = torch.randn(8, 200, 6)
    patches[..., 0] = 0.1 * patches[..., 0] + 1.5 * torch.tensor(labels)[:, None]
    features, hinges = LocalFeatures.from_batch(LocalBatch.from_maps(patches[:, None])), {}
    points, point_labels = patches.flatten(0, 1), torch.tensor(labels).repeat_interleave(200)
    for weight in (0.0, 100.0):
        model = ShareableFilters(3, 1600, triplets=weight, rounds=40).fit(features, labels)
        responses = (points @ model.filters_.T).abs() / 6**0.5
        positives, negatives = find_triplet_neighbours(responses, point_labels, torch.ones(2, 3))
        hinges[weight] = compute_triplet_loss(responses, responses[positives], responses[negatives], 0.1).mean()
    assert hinges[100.0] < 0.9 * hinges[0.0]


def test_sharing_weight_lowers_the_per_class_reconstruction_error():
    features, labels, _ = make_class_patches()
    (batch,), errors = features, {}
    for weight in (0.0, 20.0):
        model = ShareableFilters(12, 2400, 1.0, sharing=weight, cost=0.05, triplets=0, rounds=12).fit(features, labels)
        reconstruction = (batch.descriptors @ model.filters_.T * model.picks_[labels][:, None]) @ model.filters_
        errors[weight] = (batch.descriptors - reconstruction).square().mean()
    assert errors[20.0] < 0.7 * errors[0.0]


def test_shareable_filters_choose_class_specific_patches_as_exemplars(monkeypatch):
    (features, labels, axes), exemplars = make_class_patches(), []
    monkeypatch.setattr(
        ShareableFilters, "_run_iteration", lambda _, weights, *arguments: exemplars.append(arguments[1]) or weights
    )
    ShareableFilters(3, 2400, exemplars=0.2, rounds=1).fit(features, labels)
    # Half of all patches lie on the shared axis.
    assert len(exemplars[0]) == 480
    assert ((exemplars[0] @ axes[:3].T).abs().argmax(1) == 2).float().mean() < 0.2
