import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from safetensors import safe_open
from sklearn.preprocessing import StandardScaler

import scene_lib as sl
from scene_lib.classifiers import KernelSVM, LinearSVM
from scene_lib.encoders.normalise import Normalise
from scene_lib.features.gist import Gist


@pytest.fixture
def saved(rooms, tmp_path):
    model = sl.create_method("imagenet-cnn", backbone="random:test_resnet", size=32).fit(rooms)
    sl.save_model(model, tmp_path / "model.safetensors")
    return model, tmp_path / "model.safetensors"


def edit_document(path, change):
    """Rewrite the model's JSON text as format 1, which has no checksum."""
    with safe_open(path, "pt") as file:
        text = file.metadata()["scene_lib"].replace('"format": 2', '"format": 1')
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), {"scene_lib": change(text)}))


@pytest.mark.slow
def test_load_model_predicts_the_same_in_a_new_process(saved, photos, tmp_path, monkeypatch):
    model, path = saved
    photo = photos / "forest/forest_0000.png"
    expected = model.predict_proba(photo)
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path / "cold"))
    code = "import sys, scene_lib as sl; print(sl.load_model(sys.argv[1]).predict_proba(sys.argv[2]).tolist())"
    stdout = subprocess.check_output([sys.executable, "-c", code, path, photo])
    np.testing.assert_allclose(json.loads(stdout), expected, atol=1e-4)


def test_load_model_preserves_the_label_dtype(rooms, tmp_path):
    joined = sl.make_pipeline(sl.Join({"a": Gist(32), "b": Gist(32, blocks=2)}), LinearSVM())
    model = sl.Fuse({"joined": joined, "kernel": sl.make_pipeline(Gist(32), KernelSVM())}, "product")
    model.fit(rooms, np.arange(36) // 12 * 10)
    sl.save_model(model, tmp_path / "m")
    loaded = sl.load_model(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(rooms), model.predict_proba(rooms))
    assert set(loaded.predict(rooms).tolist()) == {0, 10, 20}


def test_save_model_overwrites_only_a_model(saved, tmp_path):
    model, path = saved
    sl.save_model(model, path)
    (tmp_path / "thesis.txt").write_text("Chapter 1")
    with pytest.raises(sl.InputError, match="not replaced"):
        sl.save_model(model, tmp_path / "thesis.txt")
    assert (tmp_path / "thesis.txt").read_text() == "Chapter 1"


def test_save_model_rejects_unfitted_and_foreign_estimators(rooms, tmp_path):
    with pytest.raises(sl.InputError, match="not been fitted"):
        sl.save_model(sl.create_method("gist"), tmp_path / "m")
    with pytest.raises(sl.InputError, match="StandardScaler"):
        sl.save_model(sl.make_pipeline(Gist(32), StandardScaler(), LinearSVM()).fit(rooms), tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "newer scene_lib"),
        ("scene_lib.encoders.normalise.Normalise", "collections.Counter", "collections.Counter is not one"),
        ("scene_lib.encoders.normalise.Normalise", "scene_lib.storage.models.Path", "is not one"),
        ('"version": 1', '"version": 99', "version 99"),
        ("scene_lib.encoders.normalise.Normalise", "scene_lib.storage.models.Pipeline", "is not one"),
        ("scene_lib.encoders.normalise.Normalise", "scene_lib.__main__.Normalise", "is not one"),
        ("scene_lib.encoders.normalise.Normalise", "scene_lib.runtime.errors.InputError", "is not one"),
        ('["power", ', '["exponent", ', r"lacks the parameters \['power'\]"),
        ('["radius_", ', '["scale_", ', r"unknown state \['scale_'\]"),
        ('["radius_", ', '["predict", ', r"unknown state \['predict'\]"),
        ('["radius_", ', '["C_", ', r"lacks the fitted attributes \['radius_'\]"),
        ('["weights_", ', '["interpolation_", ', r"lacks the fitted attributes \['weights_'\]"),
        ('"format": 1', '"format": "1"', "not an integer"),
    ],
)
def test_load_model_rejects_invalid_state(saved, old, new, message):
    edit_document(saved[1], lambda text: text.replace(old, new))
    with pytest.raises(sl.InputError, match=message):
        sl.load_model(saved[1])


def test_load_model_names_a_truncated_file(saved):
    saved[1].write_bytes(saved[1].read_bytes()[:-10])
    with pytest.raises(sl.InputError, match=r"model\.safetensors is not a readable"):
        sl.load_model(saved[1])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-4096] + bytes(4096),
        lambda content: content.replace(b'power\\", 1.0', b'power\\", 0.5'),
    ],
    ids=["tensors", "structure"],
)
def test_load_model_rejects_a_checksum_mismatch(rooms, tmp_path, corrupt):
    model, path = sl.make_pipeline(Gist(32), Normalise(), LinearSVM()).fit(rooms), tmp_path / "model"
    sl.save_model(model, path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(sl.InputError, match="checksum does not match"):
        sl.load_model(path)
    sl.save_model(model, path)
    np.testing.assert_array_equal(sl.load_model(path).predict(rooms), model.predict(rooms))


def test_load_model_rejects_an_unknown_state_dict_key(tmp_path):
    path = Path(shutil.copy(Path(__file__).parents[1] / "release/0.1.0/models/attentive.safetensors", tmp_path))
    edit_document(path, lambda text: text.replace("readout.weight", "output.weight"))
    with pytest.raises(sl.InputError, match=r"output\.weight"):
        sl.load_model(path)
