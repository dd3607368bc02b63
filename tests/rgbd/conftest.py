import pytest
import torch


@pytest.fixture(autouse=True)
def _seed_generator():
    torch.manual_seed(0)
