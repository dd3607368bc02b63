"""The device and precision that the library computes in, and seeded random numbers."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch.nn import functional

from scene_lib.runtime.errors import InputError
from scene_lib.runtime.settings import PRECISION_NAMES, get_setting

CPU = torch.device("cpu")
PRECISIONS: dict[str, torch.dtype] = {name: getattr(torch, name) for name in PRECISION_NAMES}

_global_generator_lock = threading.RLock()
_cudnn_lock = threading.Lock()
# One entry for each open `use_exact_cudnn` block. The first has the flags' values from before any of them.
_saved_cudnn_flags: list[list[Any]] = []


def get_device() -> torch.device:
    """Return the device on which the library computes.

    Returns
    -------
    torch.device
        `SCENE_LIB_DEVICE` if set, else CUDA or MPS where it can run the library, else the CPU.
    """
    return _resolve_device(get_setting("SCENE_LIB_DEVICE"))


@cache
def _resolve_device(name: str) -> torch.device:
    if name:
        return _validate_device(name)
    accelerator = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    try:
        return _validate_device(accelerator) if accelerator else CPU
    except InputError as error:
        warnings.warn(f"Computing on the CPU. {error}", stacklevel=1)
        return CPU


def _validate_device(name: str) -> torch.device:
    try:
        # Allocation alone succeeds on a GPU for which this build of torch has no kernels.
        matrix = torch.eye(2, device=name).mul_(2)
        if matrix.is_mps:
            _run_recent_operators(matrix)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Device {name!r} (--device, SCENE_LIB_DEVICE) cannot be used: {cause}") from None
    return matrix.device


def _run_recent_operators(matrix: torch.Tensor) -> None:
    """Call the operators that the library needs and that older releases of torch lack on MPS."""
    torch.linalg.solve(torch.linalg.cholesky(matrix), matrix)
    functional.embedding_bag(matrix.new_zeros(1, 1, dtype=torch.long), matrix, mode="sum")
    functional.interpolate(matrix[None, None], size=1, mode="bicubic", antialias=True)


def get_precision() -> str:
    """Return the precision in which networks run.

    Returns
    -------
    {"float32", "bfloat16"}
        `SCENE_LIB_PRECISION` if set, else bfloat16 where the hardware has it, else float32.
    """
    name = get_setting("SCENE_LIB_PRECISION") or ("bfloat16" if has_bfloat16(get_device()) else "float32")
    if name not in PRECISIONS:
        raise InputError(f"SCENE_LIB_PRECISION must be float32 or bfloat16, not {name!r}.")
    return name


def has_bfloat16(target: torch.device) -> bool:
    """Return whether a device runs bfloat16 in hardware. Emulated, it is several times slower than float32.

    Parameters
    ----------
    target : torch.device
        The device.

    Returns
    -------
    bool
        True for a CUDA device with native support, or a CPU with AVX-512 BF16.
    """
    if target.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return target.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def use_exact_cudnn() -> Iterator[None]:
    """Make cuDNN deterministic, and keep it from rounding float32 to TensorFloat-32, inside a block.

    The flags belong to the process, so they are restored when the last block of any thread ends.

    Yields
    ------
    None
        The flags apply until the block exits. They are changed only if the device is CUDA.
    """
    with _cudnn_lock:
        flags = _list_exact_flags() if get_device().type == "cuda" else []
        _saved_cudnn_flags.append([(owner, name, getattr(owner, name)) for owner, name, _ in flags])
        for flag in flags:
            setattr(*flag)
    try:
        yield
    finally:
        with _cudnn_lock:
            for flag in _saved_cudnn_flags.pop():
                setattr(*flag)


def _list_exact_flags() -> list[tuple[Any, str, Any]]:
    """Return the `setattr` arguments that make cuDNN exact."""
    cudnn = torch.backends.cudnn
    flags: list[tuple[Any, str, Any]] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    # From torch 2.9, reading `allow_tf32` raises once a user has set the per-operator flags that replace it.
    with suppress(RuntimeError):
        flags += [(cudnn, "allow_tf32", False)] if cudnn.allow_tf32 else []
    return flags + [
        (getattr(cudnn, name), "fp32_precision", "ieee") for name in ("conv", "rnn") if hasattr(cudnn, name)
    ]


def create_generator(seed: int) -> torch.Generator:
    """Create a random number generator.

    Parameters
    ----------
    seed : int
        Its seed.

    Returns
    -------
    torch.Generator
        On the CPU, so that a seed gives the same numbers on every device.
    """
    return torch.Generator(CPU).manual_seed(seed)


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed torch's global generators, which weight initialisation and dropout use, for a block, and restore them.

    Parameters
    ----------
    seed : int
        The seed of the CPU's generator and of the current device's.

    Yields
    ------
    None
        The block runs under a lock, because all threads use the same generators.
    """
    device = get_device()
    device_indices = [] if device.type == "cpu" else [device.index or 0]
    with (
        _global_generator_lock,
        torch.random.fork_rng(device_indices, device_type=device.type if device_indices else "cuda"),
    ):
        (torch.manual_seed if device_indices else torch.default_generator.manual_seed)(seed)
        yield
