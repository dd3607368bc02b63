import numpy as np
import torch

from scene_lib.encoders.random_field import build_context_graph, minimise_field_energy
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.patch_context import SceneField


def build_graphs(features=2):
    batch = LocalBatch.from_maps(torch.zeros(1, 2, 2, 1), torch.zeros(1, 4, 4, 1))
    return build_context_graph(batch.positions[0], batch.scales[0], features)


def test_context_graph_connects_spatial_scale_and_feature_neighbours():
    space, scale, feature = build_graphs()
    # Node 9 is row 1, column 1 of the fine grid, whose first node is 4.
    assert [tensor[9].nonzero()[:, 0].tolist() for tensor in (space, scale, feature)] == [[5, 8, 10, 13], [0], [29]]
    assert torch.equal(build_graphs(), build_graphs().mT)
    assert not build_graphs(1)[2].any()


def test_field_energy_decreases_monotonically_to_a_stationary_point():
    torch.manual_seed(0)
    observed, edge_weights = (3 * torch.randn(1, 40, 5)).softmax(2).double(), build_graphs().sum(0).double()

    def compute_energy(state):
        squared_distances = (state[0, :, None] - state[0]).square().sum(2)
        return (state - observed.sqrt()).square().sum() + (edge_weights * squared_distances).sum() / 2

    energies = torch.stack(
        [compute_energy(minimise_field_energy(observed, edge_weights, steps).sqrt()) for steps in range(10)]
    )
    assert energies.diff().max() < 0
    final_state = minimise_field_energy(observed, edge_weights, 300).sqrt().requires_grad_()
    assert (
        torch.autograd.grad(compute_energy(torch.nn.functional.normalize(final_state, dim=2)), final_state)[0]
        .abs()
        .max()
        < 1e-6
    )


def test_field_corrects_an_isolated_misclassified_patch():
    observed = torch.tensor([0.8, 0.2]).repeat(1, 40, 1)
    observed[0, 9] = torch.tensor([0.1, 0.9])
    # Each edge type reduces the error, and their sum reverses the prediction.
    for edge_weights in build_graphs():
        assert minimise_field_energy(observed, 4 * edge_weights, 20)[0, 9, 0] > 0.3
    assert minimise_field_energy(observed, build_graphs().sum(0), 8)[0, 9, 0] > 0.5
    torch.testing.assert_close(minimise_field_energy(observed, 0 * build_graphs()[0], 8), observed)


def test_scene_field_scores_training_images_out_of_fold():
    torch.manual_seed(0)
    # Each image has a distinct mean feature, and the labels are independent of the features.
    maps, labels = torch.randn(60, 1, 1, 100) + 0.1 * torch.randn(60, 3, 3, 100), np.arange(60) % 2
    features, field = LocalFeatures.from_batch(LocalBatch.from_maps(maps)), SceneField()
    assert (field.fit_transform(features, labels).argmax(1).numpy() == labels).mean() < 0.7
    assert (field.transform(features).argmax(1).numpy() == labels).mean() > 0.95
    maps[..., 0] += 20 * torch.tensor(labels)[:, None, None]
    features = LocalFeatures.from_batch(LocalBatch.from_maps(maps))
    assert field.fit_transform(features, labels).argmax(1).tolist() == labels.tolist()


def test_scene_field_limits_the_effect_of_an_outlier_patch():
    torch.manual_seed(0)
    labels = np.arange(40) % 2
    maps = 0.3 * torch.randn(40, 4, 4, 2) + torch.eye(2)[labels][:, None, None]
    outlier_maps = maps[:1].clone()
    outlier_maps[0, 1, 1] = torch.tensor([0.0, 30.0])
    train, test = (LocalFeatures.from_batch(LocalBatch.from_maps(tensor)) for tensor in (maps, outlier_maps))
    independent_score, smoothed_score = (
        SceneField((weight,) * 3).fit(train, labels).transform(test)[0, 0] for weight in (0, 1)
    )
    assert smoothed_score > independent_score + 1
