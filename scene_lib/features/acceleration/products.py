"""Single-threaded matrix products on AMD processors, where NumPy's OpenBLAS is faster than torch's MKL."""

import platform
from functools import cache
from pathlib import Path

import numpy as np
import torch


@cache
def is_amd_processor() -> bool:
    """Return whether the CPU's vendor is AMD, which Linux reports in /proc/cpuinfo and Windows in its name.

    Returns
    -------
    bool
    """
    cpu_info = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (cpu_info.read_text(encoding="utf-8") if cpu_info.exists() else platform.processor())


def _should_use_openblas(*operands: torch.Tensor) -> bool:
    # With several threads, the two libraries' thread pools would compete for the cores.
    return (
        is_amd_processor()
        and torch.get_num_threads() == 1
        and not torch.is_autocast_enabled("cpu")
        and all(tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.requires_grad for tensor in operands)
    )


def multiply_matrices(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Compute `left @ right`, with OpenBLAS if the operands are float32 on one core of an AMD processor.

    Parameters
    ----------
    left : Tensor of shape (..., rows, inner)
    right : Tensor of shape (..., inner, columns)

    Returns
    -------
    Tensor of shape (..., rows, columns)
    """
    if not _should_use_openblas(left, right):
        return left @ right
    with np.errstate(all="ignore"):
        return torch.from_numpy(left.numpy() @ right.numpy())
