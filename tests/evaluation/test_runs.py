from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import scene_lib as sl
from scene_lib.classifiers import LinearSVM
from scene_lib.data.rendered import create_rendered_scenes
from scene_lib.features.gist import Gist


def test_evaluate_gives_chance_accuracy_on_shuffled_labels():
    scenes = sl.Scenes(
        scene for scene in create_rendered_scenes(60, (24, 32)) if scene.label in ("forest", "office", "street")
    )
    labels = np.random.default_rng(0).permutation(scenes.labels)
    shuffled = sl.Scenes(replace(scene, label=str(label)) for scene, label in zip(scenes, labels, strict=True))
    model = sl.create_method("gist", size=32)
    low, high = sl.evaluate(model, shuffled).interval
    assert low < 1 / 3 < high < 0.5
    assert sl.evaluate(model, scenes).interval[0] > 0.7


def test_evaluate_never_fits_on_test_images(rooms):
    training_sets = []

    class Spy(Gist):
        def fit(self, X, y=None):
            training_sets.append({scene.name for scene in X})
            return self

    model = sl.make_pipeline(Spy(32), LinearSVM())
    result = sl.evaluate(model, rooms, splits=2)
    assert training_sets == [{scene.name for scene in rooms[row == -1]} for row in result.predictions]
    assert training_sets[0] != training_sets[1]
    assert not hasattr(model[-1], "classes_")


def test_evaluate_matches_a_manual_fit(rooms):
    result = sl.evaluate(sl.create_method("gist", size=32), rooms, splits=1, seed=4)
    train, test = sl.split_scenes(rooms, seed=4)
    predicted = sl.create_method("gist", size=32).set_params(kernelsvm__seed=4).fit(rooms[train]).predict(rooms[test])
    assert np.array(result.classes)[result.predictions[0, test]].tolist() == predicted.tolist()
    assert result.accuracy == pytest.approx((predicted == rooms[test].labels).mean())
    assert result.confusion.diagonal().mean() == pytest.approx(result.mean_class_accuracy)
    assert (result.dimension, result.summary()["n_train"], result.backbone) == (512, 18, None)


def test_control_has_the_same_backbone_and_splits(rooms):
    fisher = sl.create_method("fv-cnn", backbone="random:test_resnet", sizes=(64,), components=2, dimensions=4)
    control, other = (
        sl.create_method("imagenet-cnn", backbone=f"random:test_{name}") for name in ("resnet", "byobnet")
    )
    table = sl.compare([other, control, fisher], rooms, splits=1)
    assert table.control_of(table[2]) is table[1]
    assert table[2].versus(table[1]).value == pytest.approx(table[2].mean_class_accuracy - table[1].mean_class_accuracy)
    assert "Points over control" in repr(table)
    with pytest.raises(sl.InputError, match="same images"):
        table[2].versus(sl.evaluate(control, rooms, splits=1, seed=1))


def test_result_renders_measured_values_and_escapes_user_text(rooms):
    scenes = sl.Scenes(rooms, replace(rooms.about, name="<b>$x$|{0}"))
    result = sl.evaluate(sl.create_method("gist", size=32), scenes, splits=1)
    for displayable in (result, sl.Comparison([result])):
        data, metadata = displayable._repr_mimebundle_()
        assert r"\<b\>\$x\$\|\{0\} (rendered)" in data["text/markdown"]
        assert metadata["scene_lib"]["values"][0]["value"] == result.mean_class_accuracy


def test_subsets_and_edited_pipelines_are_renamed(rooms):
    model = sl.create_method("gist").set_params(gist__size=32)
    result = sl.evaluate(model, rooms[:24], splits=1)
    assert (result.method, result.dataset) == ("edited gist", "rooms subset")


def test_result_reports_the_caveats_of_a_predefined_split(rooms):
    scenes = [replace(scene, split="train") for scene in rooms] + [replace(rooms[n], split="test") for n in (0, 12)]
    text = repr(sl.evaluate(sl.create_method("gist", size=32), scenes, splits=1))
    assert "leaks: 2 test images" in text
    assert "not in the mean: street" in text


def test_evaluate_accepts_a_grid_search(rooms):
    model = sl.create_method("imagenet-cnn", backbone="random:test_resnet").set_params(logisticregression__C=1.0)
    result = sl.evaluate(GridSearchCV(model, {"globalfeature__size": [32, 48]}, cv=2), rooms, splits=1)
    assert result.backbone == "random:test_resnet"
    assert result.accuracy > 0.5


def test_tolerance_depends_on_test_size_and_method_but_not_on_scores(rooms):
    deterministic, codebook = sl.compare(
        [sl.create_method("gist", size=32), sl.create_method("vlad", size=32, words=2)], rooms, 1
    )
    assert deterministic.tolerance == pytest.approx((0.9 * 0.1 / 18) ** 0.5, abs=1e-4)
    assert (
        replace(deterministic, predictions=deterministic.predictions.clip(max=0)).tolerance == deterministic.tolerance
    )
    assert codebook.tolerance == pytest.approx(2 * deterministic.tolerance, abs=1e-3)
