"""FLOP counts of matrix products and convolutions, and the machine's peak FLOP/s."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

from scene_lib.features.acceleration import products
from scene_lib.runtime import devices

aten = torch.ops.aten
# Operators that torch's counter omits. Each formula receives the shapes of the operator's arguments.
EXTRA_FLOP_FORMULAS = {
    aten.addmm_: lambda _, left, right, **__: 2 * math.prod(left) * right[1],
    aten._scaled_dot_product_flash_attention_for_cpu: lambda query, key, *_, **__: 4 * math.prod(query) * key[2],
}


def count_flops(function: Callable[[], Any]) -> int:
    """Count the FLOPs of the matrix products in `function`, on one thread because torch's counter is thread-local."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        # The counter does not intercept NumPy's products, so route them through torch.
        with (
            mock.patch.object(products, "is_amd_processor", lambda: False),
            FlopCounterMode(display=False, custom_mapping=EXTRA_FLOP_FORMULAS) as counter,
        ):
            function()
    finally:
        torch.set_num_threads(thread_count)
    return counter.get_total_flops()


@cache
def measure_peak_flops(precision: str = "float32") -> float:
    """Measure the peak FLOP/s: the fastest of five runs of a large product by torch, by NumPy or as a convolution."""
    device = devices.get_device()
    matrix_size = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(matrix_size, matrix_size, device=device).to(devices.PRECISIONS[precision])
    feature_map, filters = (
        matrix.view(1, matrix_size, 1, matrix_size).permute(0, 3, 1, 2),
        matrix.view(matrix_size, matrix_size, 1, 1),
    )

    def time_product(product: Callable[[], torch.Tensor]) -> float:
        start = time.perf_counter()
        product()[(0, 0)].sum().item()
        return time.perf_counter() - start

    with devices.use_exact_cudnn():
        implementations = [lambda: matrix @ matrix, lambda: torch.conv2d(feature_map, filters)]
        if device.type == "cpu" and precision == "float32":
            implementations.append(lambda: torch.from_numpy(matrix.numpy() @ matrix.numpy()))
        return 2 * matrix_size**3 / min(map(time_product, 5 * implementations))
