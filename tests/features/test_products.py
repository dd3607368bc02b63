import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info
from torch.utils.flop_counter import FlopCounterMode

from scene_lib.features.acceleration import products
from scene_lib.runtime.devices import create_generator
from scene_lib.runtime.workers import map_in_threads


@pytest.mark.parametrize("shapes", [((5, 7), (7, 3)), ((4, 5, 7), (4, 7, 3)), ((0, 7), (7, 3))])
def test_multiply_matrices_matches_torch_for_any_strides(shapes, one_thread, monkeypatch):
    monkeypatch.setattr(products, "is_amd_processor", lambda: True)
    left, right = (torch.randn(shape, generator=create_generator(0)) for shape in shapes)
    for pair in ((left, right), (left, right.mT.contiguous().mT), (left[..., ::2], right[..., ::2, :])):
        torch.testing.assert_close(products.multiply_matrices(*pair), pair[0] @ pair[1])


@pytest.mark.parametrize("is_amd", [False, True])
def test_multiply_matrices_bypasses_torch_only_on_amd(is_amd, one_thread, monkeypatch):
    monkeypatch.setattr(products, "is_amd_processor", lambda: is_amd)
    with FlopCounterMode(display=False) as counter:
        products.multiply_matrices(torch.ones(2, 3), torch.ones(3, 4))
    assert (counter.get_total_flops() == 0) == is_amd


def test_overlapping_thread_pools_restore_openblas_thread_counts():
    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]

    expected, core_count = get_thread_counts(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        first, second = (map_in_threads(np.sqrt, range(count)) for count in (2, 9))
        next(first), next(second), list(first), list(second)
    finally:
        torch.set_num_threads(core_count)
    assert get_thread_counts() == expected
