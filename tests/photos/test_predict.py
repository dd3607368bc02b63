import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.classifiers.tuning import Scorer
from scene_lib.data.scene import MemoryScene

PROBE = ("--method", "imagenet-cnn", "--backbone", "random:test_resnet")


@pytest.mark.slow
def test_saved_model_predicts_identically_in_new_process(photos, probe, tmp_path, monkeypatch):
    model = sl.train(photos, probe)
    sl.save_model(model, tmp_path / "model")
    expected = [prediction.summary() for prediction in sl.predict(photos, model, top=3)]
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path / "cold"))
    command = [sys.executable, "-c", "from scene_lib.cli import main; main()", "predict", photos, "--top", "3"]
    process = subprocess.run([*command, "--model", tmp_path / "model", "--json"], capture_output=True, check=True)
    assert model.temperature != 1
    assert json.loads(process.stdout) == expected


def test_predict_writes_ranked_classes_to_json_and_csv(run, photos):
    status, out, _ = run("train", photos, *PROBE, "--out", "model", "--json")
    summary = {"method": "imagenet-cnn", "classes": ["bedroom", "forest", "street"], "n_train": 36, "skipped": []}
    assert (status, json.loads(out)) == (0, summary)
    rows = json.loads(run("predict", photos, "--model", "model", "--top", 9, "--csv", "all.csv", "--json")[1])
    assert np.mean([f"/{row['label']}/" in row["path"] for row in rows]) > 0.8
    with (photos.parent / "all.csv").open() as file:
        for row, line in zip(rows, csv.DictReader(file), strict=True):
            probabilities = [entry["probability"] for entry in row["top"]]
            assert (probabilities, sum(probabilities)) == (sorted(probabilities, reverse=True), pytest.approx(1))
            assert (line["path"], line["label_3"]) == (row["path"], row["top"][2]["label"])
            assert float(line["probability"]) == pytest.approx(row["probability"], abs=1e-6)


class OverconfidentClassifier(Scorer):
    """Predicts the class stored in the first pixel, which is 70% accurate, with a probability near 1."""

    def fit(self, X, y):
        self.classes_, self.temperature_ = np.unique(y), 1.0
        return self

    def compute_class_scores(self, X):
        import torch

        return 10 * torch.eye(2)[[scene.rgb_image.getpixel((0, 0))[0] for scene in X]]


def test_train_calibrates_overconfident_classifier():
    predicted_classes = [(row % 2) ^ (row % 20 < 6) for row in range(400)]
    images = [
        Image.new("RGB", (1, 1), (predicted_class, *divmod(row, 256)))
        for row, predicted_class in enumerate(predicted_classes)
    ]
    scenes = sl.Scenes(
        MemoryScene(name=str(index), label="ab"[index % 2], rgb_image=image) for index, image in enumerate(images)
    )
    uncalibrated = sl.make_pipeline(OverconfidentClassifier())
    model = sl.train(scenes, uncalibrated)
    assert model.predict_proba(scenes).max(1) == pytest.approx(0.7, abs=0.01)
    assert model.predict(scenes).tolist() == uncalibrated.fit(scenes).predict(scenes).tolist()
    assert model.fit(scenes).predict_proba(scenes).max(1).min() > 0.999


def test_train_accepts_non_pipeline_classifier(rooms):
    fused = sl.Fuse({name: sl.create_method(name) for name in ("tiny-image", "colour-histogram")}, "product")
    assert sl.train(rooms, fused).temperature != 1


def test_train_excludes_test_split(rooms):
    scenes = sl.Scenes(replace(scene, split="test" if row % 3 else "train") for row, scene in enumerate(rooms))
    model = sl.train(scenes, "tiny-image")
    expected = sl.create_method("tiny-image").fit(scenes[::3])
    np.testing.assert_array_equal(model.decision_function(rooms), expected.decision_function(rooms))


def test_predict_without_model_is_zero_shot(run, photos, rooms, siglip):
    name, image_path = siglip.install(), photos / "forest" / "forest_0000.png"
    (row,) = json.loads(
        run("predict", image_path, "--backbone", name, "--labels", "forest, street,bedroom", "--json")[1]
    )
    expected = sl.create_method("siglip-zero-shot", backbone=name).fit(rooms).predict_proba([image_path])[0]
    assert (row["label"], row["probability"]) == (rooms.classes[expected.argmax()], pytest.approx(expected.max()))
    (row,) = json.loads(run("predict", image_path, "--backbone", name, "--top", 999, "--explain", "--json")[1])
    assert {"beach", "kitchen"} <= {entry["label"] for entry in row["top"]}
    assert Image.open(row["heat_map"]).size == (64, 48)


def test_explain_writes_heat_maps_that_are_not_inputs(run, photos, model_file):
    (photos / "street" / "street_0000.png").rename(photos / "street" / "forest_0000.png")
    arguments = "predict", photos, "--model", model_file, "--explain", "--out", photos / "maps", "--json"
    rows = json.loads(run(*arguments)[1])
    assert len({row["heat_map"] for row in rows}) == 36
    assert json.loads(run(*arguments)[1]) == rows
    assert len(sl.load_dataset(photos)) == 36


def test_explain_supports_trained_network(run, photos):
    network = sl.create_method("gap-cnn", backbone="random:test_resnet", size=96, width=8, epochs=2)
    sl.save_model(sl.train(photos, network), "model")
    (row,) = json.loads(
        run("predict", photos / "forest" / "forest_0000.png", "--model", "model", "--explain", "--json")[1]
    )
    overlay, original = (np.asarray(Image.open(row[key]).convert("RGB")) for key in ("heat_map", "path"))
    assert overlay.shape == original.shape
    assert (overlay != original).any()


def test_explain_warns_for_method_without_heat_maps(run, photos):
    run("train", photos, "--method", "tiny-image", "--out", "model")
    status, out, err = run("predict", photos / "forest", "--model", "model", "--explain", "--json")
    assert (status, len(json.loads(out))) == (0, 12)
    assert "Heat maps need" in err


def test_predict_finds_depth_by_table_or_file_name(run, photos, rooms):
    (photos / "depth").mkdir()
    lines = ["image,label,depth"]
    for scene in rooms:
        np.save(photos / "depth" / scene.name.rpartition("/")[2], scene.depth())
        lines.append(f"{scene.name}.png,{scene.label},depth/{scene.name.rpartition('/')[2]}.npy")
    (photos / "labels.csv").write_text("\n".join(lines))
    (photos / "camera.json").write_text(json.dumps(rooms[0].camera._asdict()))
    assert run("train", photos, "--method", "rgbd-concat", "--backbone", "random:test_resnet", "--out", "m")[0] == 0
    table_rows = json.loads(run("predict", photos, "--model", "m", "--json")[1])
    file_name_rows = json.loads(
        run("predict", photos / "forest", "--model", "m", "--depth", photos / "depth", "--json")[1]
    )
    assert file_name_rows == [
        row | {"probability": pytest.approx(row["probability"], abs=2e-3)} for row in table_rows[12:24]
    ]
    assert "rgbd-concat needs depth" in run("predict", photos / "forest", "--model", "m")[2]
    rooms[0].image().save(photos / "new.jpg")
    assert len(sl.predict(photos, sl.train(rooms, "tiny-image"))) == 37


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict photos --labels forest", "at least two names"),
        ("predict photos --model model.safetensors --labels a,b", "without --labels"),
        ("predict photos --model photos/forest/forest_0000.png", "forest_0000.png is not a readable"),
        ("predict photos --model model.safetensors --depth photos/forest", "0 maps named bedroom_0000"),
        ("predict photos --model model.safetensors --csv mine.csv", "mine.csv exists"),
        ("predict photos --model model.safetensors --explain --out mine.csv", "--out"),
        ("train photos --out mine.csv", "mine.csv exists"),
        ("train photos --out mine.csv/model", "not a writable directory"),
        ("train photos --out photos", "photos exists"),
        ("train photos --out new --method rgbd-concat", "needs depth"),
        ("compare photos --out mine.csv", "not a writable directory"),
    ],
)
@pytest.mark.slow
def test_commands_report_invalid_input_and_preserve_files(run, model_file, tmp_path, arguments, message):
    (tmp_path / "mine.csv").write_text("path,label\na.jpg,mine\n")
    status, out, err = run(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err
    assert (tmp_path / "mine.csv").read_text() == "path,label\na.jpg,mine\n"
