"""Every method on a CUDA GPU, compared with the CPU. `make gpu` runs this."""

import numpy as np
import pytest
import torch

import scene_lib as sl
from scene_lib.applications import detection, pose, retrieval
from scene_lib.applications.annotations import Annotated
from scene_lib.applications.boxes import mean_average_precision
from scene_lib.applications.masks import mean_iou
from scene_lib.applications.segmentation import FCN, FromBoxes
from scene_lib.data.figures import render_figures
from scene_lib.parts import walk_estimators
from scene_lib.regions.boxes import Grid

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# The contract's tolerance between two batch sizes on one device.
TOLERANCE = 2e-3


@pytest.fixture
def use_device(monkeypatch, tmp_path_factory):
    """`use_device(device)` switches the device, with an empty cache so that no feature is reused."""

    def configure(device, precision="float32"):
        monkeypatch.setenv("SCENE_LIB_DEVICE", device)
        monkeypatch.setenv("SCENE_LIB_PRECISION", precision)
        monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path_factory.mktemp("cache")))

    return configure


@pytest.mark.parametrize("name", sl.list_methods())
def test_method_on_the_gpu_agrees_with_the_cpu(
    name, tiny, rooms, held_out_rooms, assert_above_chance, use_device, tmp_path, record_property
):
    train, test = rooms[::2], held_out_rooms

    def fit_on_device(device, precision="float32"):
        use_device(device, precision)
        model = tiny(name).fit(train, train.labels)
        sl.save_model(model, tmp_path / device)
        return model, model.predict_proba(test)

    def load_and_predict(source, target):
        use_device(target)
        return sl.load_model(tmp_path / source).predict_proba(test)

    (model, on_cpu), (_, on_gpu) = fit_on_device("cpu"), fit_on_device("cuda")
    pairs = {"to": (load_and_predict("cpu", "cuda"), on_cpu), "from": (load_and_predict("cuda", "cpu"), on_gpu)}
    if not any(getattr(part, "chaotic", False) for part in walk_estimators(model)):
        pairs["fit"] = on_gpu, on_cpu
    reduced, repeated = (fit_on_device("cuda", "bfloat16")[1] for _ in range(2))
    differences = {comparison: float(np.abs(first - second).max()) for comparison, (first, second) in pairs.items()}
    for comparison, difference in (differences | {"again": float(np.abs(repeated - reduced).max())}).items():
        record_property(comparison, difference)

    assert all(difference <= TOLERANCE for difference in differences.values()), differences
    np.testing.assert_array_equal(repeated, reduced)
    # A random text tower and a random detector carry no information about the classes.
    for scores in () if name in ("siglip-zero-shot", "coor") else (on_gpu, reduced):
        assert_above_chance(model.classes_[scores.argmax(1)], test.labels)


def evaluate_task(name, rooms):
    """Run a small instance of a task other than classification, and return its score."""
    network = {"backbone": "random:test_resnet", "size": 64}
    train, test = Annotated.rendered(rooms).split()
    if name in ("RCNN", "SPPNet", "FastRCNN"):
        detector = getattr(detection, name)(layer="stage:1", proposals=Grid(), **network)
        return mean_average_precision(detector.fit(train.scenes, train.objects).predict(test.scenes), test.objects)
    if name in ("HolisticPose", "PartPose"):
        figures = render_figures(range(400))
        return pose.pdj(getattr(pose, name)().fit(*figures).predict(figures.pixels), figures.joints)
    if name == "FromBoxes":
        model = FromBoxes(FCN(hidden=16, **network)).fit(train.scenes, train.objects)
        return mean_iou(model.predict(test.scenes, test.masks.shape[1:]), test.masks)
    return retrieval.evaluate_retrieval(getattr(retrieval, name)(network["backbone"]), rooms)


@pytest.mark.parametrize(
    "name", ["RCNN", "SPPNet", "FastRCNN", "HolisticPose", "PartPose", "FromBoxes", "sub_patches", "learned_similarity"]
)
def test_task_score_on_the_gpu_agrees_with_the_cpu(name, rooms, use_device):
    use_device("cpu")
    expected = evaluate_task(name, rooms).value
    use_device("cuda")
    assert evaluate_task(name, rooms).value == pytest.approx(expected, abs=0.06)
