"""An interrupted `Network.fit` is resumed by an identical fit, and by no other."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from PIL import Image

import scene_lib as sl
from scene_lib import training
from scene_lib.data.scene import Camera, FileScene
from scene_lib.networks import FineTuning, Maps, Network, PlainPixels, PretrainedNetwork, Regularised, SmallCNN, Softmax
from scene_lib.parts import Step
from scene_lib.training import Trainer


class GeometryStream(Step):
    """Outputs each scene's mean depth and focal length."""

    def transform(self, X):
        return [torch.tensor([[float(scene.depth().mean()), scene.camera.fx] for scene in X])]


@dataclass(eq=False, repr=False)
class FileStream(Step):
    """Outputs the contents of a file, as a model does whose weights are not among its parameters."""

    path: str

    def transform(self, X):
        return [torch.from_numpy(np.load(self.path))]


@pytest.fixture
def fit_network(monkeypatch):
    """`fit_network(network, scenes)` returns the number of epochs run. It can interrupt the fit after some epochs."""
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", 0)
    finish_epoch = training._TrainerState.finish_epoch

    def fit(network, scenes, labels=None, interrupt_after=None):
        epochs = []

        def count_epoch(state, validation_loss):
            finish_epoch(state, validation_loss)
            epochs.append(state.epoch)
            if len(epochs) == interrupt_after:
                raise InterruptedError

        monkeypatch.setattr(training._TrainerState, "finish_epoch", count_epoch)
        labels = scenes.labels if labels is None else labels
        if interrupt_after:
            with pytest.raises(InterruptedError):
                network.fit(scenes, labels)
        else:
            network.fit(scenes, labels)
        return len(epochs)

    return fit


def save_image(path, value, dtype=np.uint8):
    Image.fromarray(np.full((8, 8), value, dtype)).save(path)
    return path


@pytest.mark.parametrize(
    "change", [None, "pixels", "depth", "intrinsics", "labels", "weights", "teacher", "precision", "parameters"]
)
def test_checkpoint_is_resumed_only_if_nothing_changed(change, fit_network, tmp_path, monkeypatch):
    scenes = sl.Scenes(
        FileScene(
            name=str(index),
            label="ab"[index % 2],
            path=save_image(tmp_path / f"{index}.png", index),
            depth_path=save_image(tmp_path / f"{index}-depth.png", 1000 + index, np.uint16),
            intrinsics=Camera(10.0, 10.0, 4.0, 4.0),
        )
        for index in range(4)
    )
    paths = {name: str(tmp_path / f"{name}.npy") for name in ("weights", "teacher")}
    for path in paths.values():
        np.save(path, np.eye(4, dtype=np.float32))
    streams, labels = [GeometryStream(), FileStream(paths["weights"])], scenes.labels
    head = Regularised(Softmax(), {"soft-labels": 1.0})
    network = Network(head, streams, Trainer(3, steps=1), teacher=FileStream(paths["teacher"]))
    fit_network(network, scenes, interrupt_after=2)
    match change:
        case "pixels":
            scenes = sl.Scenes([replace(scenes[0], path=save_image(tmp_path / "new.png", 99)), *scenes[1:]])
        case "depth":
            depth_path = save_image(tmp_path / "new.png", 2000, np.uint16)
            scenes = sl.Scenes([replace(scenes[0], depth_path=depth_path), *scenes[1:]])
        case "intrinsics":
            scenes = sl.Scenes(replace(scene, intrinsics=Camera(20.0, 20.0, 4.0, 4.0)) for scene in scenes)
        case "labels":
            labels = labels[::-1]
        case "weights" | "teacher":
            np.save(paths[change], 2 * np.eye(4, dtype=np.float32))
        case "precision":
            monkeypatch.setenv("SCENE_LIB_PRECISION", "bfloat16")
        case "parameters":
            network.set_params(head__head__dropout=0.1)
    assert fit_network(network, scenes, labels) == (3 if change else 1)


def test_checkpoint_is_not_resumed_after_the_pretraining_dataset_changed(fit_network, rooms, photos, noise):
    scenes = noise(["a", "b"] * 2)
    network = PretrainedNetwork(SmallCNN(2, 4), [PlainPixels(16)], Trainer(2, steps=1), str(photos))
    fit_network(network, scenes, interrupt_after=3)
    (photos / f"{rooms[0].name}.png").unlink()
    assert fit_network(network, scenes) == 4


def test_fine_tuning_resumes_on_cached_features_to_identical_weights(fit_network, rooms):
    tuning = FineTuning(stages=1, trainer=Trainer(2, steps=1))
    network, scenes = Network(Softmax(), [Maps("random:test_resnet", (64,))], Trainer(1, steps=1), tuning), rooms[::6]
    fit_network(network, scenes, interrupt_after=2)
    assert fit_network(network, scenes) == 2
    resumed = network.state_ | network.streams[0].tuned_
    assert fit_network(network, scenes) == 3
    torch.testing.assert_close(resumed, network.state_ | network.streams[0].tuned_, rtol=0, atol=0)
