import pytest
import torch

from scene_lib.runtime.devices import seed_global_generators


@pytest.fixture(autouse=True)
def _seed_generators():
    with seed_global_generators(0):
        yield


@pytest.fixture
def planted_factors():
    """Twelve orthonormal directions in 12 dimensions, and sparse combinations of them with unit Gaussian noise."""
    directions = torch.linalg.qr(torch.randn(12, 12)).Q
    points = 5 * (torch.rand(6000, 12) < 0.15).float() @ directions + torch.randn(6000, 12)
    return directions, points - points.mean(0)


@pytest.fixture
def measure_recovery(planted_factors):
    """A function that fits a learner and returns the mean cosine between each direction and its nearest filter."""
    directions, points = planted_factors

    def compute_mean_cosine(learner):
        filters = torch.nn.functional.normalize(learner.fit(points).filters())
        return (directions @ filters.T).abs().amax(1).mean().item()

    return compute_mean_cosine
