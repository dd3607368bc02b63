"""The contract of every registered method."""

import inspect
from contextlib import suppress

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from torch.overrides import TorchFunctionMode

import scene_lib as sl
from scene_lib.data.scene import MemoryScene

# These create a tensor on the default device unless `device` is given.
TENSOR_FACTORIES = {
    *(torch.arange, torch.as_tensor, torch.empty, torch.eye, torch.full, torch.linspace, torch.logspace, torch.ones),
    *(torch.rand, torch.randint, torch.randn, torch.randperm, torch.tensor, torch.zeros, torch.fft.fftfreq),
    *(torch.fft.rfftfreq, torch.hann_window, torch.tril_indices, torch.triu_indices),
}


class DeviceMonitor(TorchFunctionMode):
    """Records each line of `package` that creates a tensor without a `device` argument."""

    def __init__(self, package="scene_lib"):
        super().__init__()
        self.package, self.lines, self.calls = package, set(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        caller = inspect.currentframe().f_back
        if function in TENSOR_FACTORIES and caller.f_globals["__name__"].startswith(self.package):
            self.calls += 1
            if (kwargs or {}).get("device") is None:
                self.lines.add(f"{caller.f_code.co_filename}:{caller.f_lineno}")
        return function(*args, **(kwargs or {}))


class ConstantDepthScene(MemoryScene):
    has_depth, depth_digest = True, "flat"

    def depth(self):
        return np.ones(self.rgb_image.size[::-1], np.float32)


def test_device_monitor_detects_a_missing_device():
    with DeviceMonitor(__name__) as monitor:
        torch.zeros(1, device="cpu")
        assert not monitor.lines
        torch.zeros(1)
    assert len(monitor.lines) == 1


@pytest.mark.parametrize("name", sl.list_methods())
def test_contract(name, tiny, rooms, held_out_rooms, assert_above_chance, tmp_path, common_cache, one_thread):
    # Only monitored fits write to this cache, so every extractor runs under the monitor.
    common_cache("monitored")
    train, test = rooms[::2], held_out_rooms[::6]
    with DeviceMonitor() as monitor:
        model = tiny(name).fit(train, train.labels)
        scores = model.predict_proba(test)
    # Zero-shot classification fits nothing, so it creates no tensor if its features are cached.
    assert monitor.calls or name == "siglip-zero-shot"
    assert not monitor.lines

    assert model.classes_.tolist() == rooms.classes
    assert scores.shape == (len(test), 3)
    np.testing.assert_allclose(scores.sum(1), 1)
    assert model.predict(test).tolist() == model.classes_[scores.argmax(1)].tolist()
    held_out_scores = model.predict_proba(held_out_rooms)
    # A random text tower and a random detector carry no information about the classes.
    if name not in ("siglip-zero-shot", "coor"):
        assert_above_chance(model.classes_[held_out_scores.argmax(1)], held_out_rooms.labels)

    images = [Image.new("RGB", size, colour) for size, colour in [((64, 48), "black"), ((3, 2), "grey")]]
    assert np.isfinite(
        model.predict_proba([ConstantDepthScene(name="flat", rgb_image=image) for image in images])
    ).all()

    # Separate caches make the batch-invariance and determinism checks recompute the features.
    common_cache("unbatched")
    unbatched_scores = np.concatenate([model.predict_proba(held_out_rooms[[index]]) for index in (1, 7, 35)])
    np.testing.assert_allclose(unbatched_scores, held_out_scores[[1, 7, 35]], atol=2e-3)
    common_cache("refit")
    torch.manual_seed(123)
    np.testing.assert_array_equal(clone(model).fit(train, train.labels).predict_proba(test), scores)

    sl.save_model(model, tmp_path / "model.safetensors")
    loaded = sl.load_model(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(test), scores)
    assert loaded.recipe["method"] == name


def test_above_chance_check_rejects_random_guesses(held_out_rooms, assert_above_chance):
    labels, acceptance_count = held_out_rooms.labels, 0
    for guesses in np.random.default_rng(0).choice(held_out_rooms.classes, (2000, len(labels))):
        with suppress(AssertionError):
            assert_above_chance(guesses, labels)
            acceptance_count += 1
    assert 0 < acceptance_count < 20


@pytest.mark.parametrize(
    "name",
    [
        *("bovw", "spm", "hik-codebook", "lda-topics", "vlad", "ifv"),
        *("scspm", "lcc", "llc", "laplacian-sc", "hypergraph-sc"),
        *("super-vector", "smooth-sc", "predictive-sc", "hierarchical-sc", "deep-sc"),
    ],
)
def test_training_on_uniform_images_smaller_than_a_patch_gives_finite_probabilities(name, tiny):
    images = [Image.new("L", (3, 2), intensity) for intensity in range(0, 240, 12)]
    model = tiny(name, size=8).fit(images, [0, 1] * 10)
    assert np.isfinite(model.predict_proba(images)).all()
