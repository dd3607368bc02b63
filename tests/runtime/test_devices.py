import pytest
import torch

import scene_lib as sl
from scene_lib.runtime import devices


@pytest.fixture
def gpu_without_kernels(monkeypatch):
    create_identity = torch.eye

    def fail_on_cuda(size, device):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return create_identity(size, device=device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "eye", fail_on_cuda)
    monkeypatch.delenv("SCENE_LIB_DEVICE")
    devices._resolve_device.cache_clear()
    yield
    devices._resolve_device.cache_clear()


def test_default_device_is_the_cpu_when_the_gpu_has_no_kernels(gpu_without_kernels):
    with pytest.warns(UserWarning, match="Computing on the CPU.*no kernel image"):
        assert devices.get_device() == devices.CPU


def test_requested_gpu_without_kernels_is_an_error(gpu_without_kernels):
    with sl.config_context(device="cuda"), pytest.raises(sl.InputError, match=r"'cuda'.*no kernel image"):
        devices.get_device()


def test_operator_probe_passes_on_a_complete_backend():
    matrix = 2 * torch.eye(2)
    devices._run_recent_operators(matrix)
    assert torch.equal(matrix, 2 * torch.eye(2))


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
@pytest.mark.parametrize("user_precision", ["tf32", "ieee"])
def test_cudnn_flags_last_until_the_last_overlapping_block_ends(user_precision, monkeypatch, request):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(devices, "get_device", lambda: torch.device("cuda"))
    request.addfinalizer(lambda: setattr(cudnn.conv, "fp32_precision", "tf32"))
    cudnn.conv.fp32_precision = user_precision

    def read_flags():
        return cudnn.deterministic, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision

    first, second = devices.use_exact_cudnn(), devices.use_exact_cudnn()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert read_flags() == (True, "ieee", "ieee")
    second.__exit__(None, None, None)
    assert read_flags() == (False, user_precision, "tf32")
