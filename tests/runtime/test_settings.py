import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import scene_lib as sl
from scene_lib.features.tiny_image import TinyImage
from scene_lib.runtime import devices, settings
from scene_lib.runtime.workers import map_in_threads


def test_config_context_nests_restores_and_leaves_the_environment(tmp_path):
    environment, default_directory = dict(os.environ), settings.get_cache_directory()
    with sl.config_context(precision="bfloat16", cache_directory=tmp_path):
        with sl.config_context(device=torch.device("cpu", 0), data_directory=tmp_path / "data"):
            assert (settings.get_setting("SCENE_LIB_DEVICE"), devices.get_precision()) == ("cpu:0", "bfloat16")
            assert (settings.get_cache_directory(), settings.get_data_directory()) == (tmp_path, tmp_path / "data")
            assert dict(os.environ) == environment
        assert settings.get_setting("SCENE_LIB_DEVICE") == "cpu"
    assert (devices.get_precision(), settings.get_cache_directory()) == ("float32", default_directory)


def test_config_context_reaches_worker_threads_but_not_unrelated_ones(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    with sl.config_context(precision="bfloat16"), ThreadPoolExecutor(1) as unrelated:
        assert set(map_in_threads(lambda _: devices.get_precision(), range(4))) == {"bfloat16"}
        assert unrelated.submit(devices.get_precision).result() == "float32"


def test_disabled_cache_is_neither_read_nor_written(rooms, tmp_path, monkeypatch):
    with sl.config_context(cache_directory=tmp_path, use_cache=False):
        TinyImage().transform(rooms[:1])
    assert not list(tmp_path.iterdir())
    assert TinyImage().transform(rooms[:1]).any()
    monkeypatch.setattr(TinyImage, "compute", lambda _, pixels: 0 * pixels)
    assert TinyImage().transform(rooms[:1]).any()
    with sl.config_context(use_cache=False):
        assert not TinyImage().transform(rooms[:1]).any()


@pytest.mark.parametrize("options", [{"precision": "float16"}, {"use_cache": "no"}])
def test_config_context_names_an_invalid_value(options):
    ((name, value),) = options.items()
    with pytest.raises(sl.InputError, match=f"{name}.*{value}"):
        sl.config_context(**options)
