"""Cached features and resumed records belong to the content of a user's objects, not to their `repr`."""

import json
import sys
import threading
from dataclasses import replace
from functools import lru_cache, partial
from types import ModuleType

import numpy as np
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer
from torchvision import transforms

import scene_lib as sl
from scene_lib.classifiers import LinearSVM
from scene_lib.data.scene import Camera
from scene_lib.evaluation import sweeps
from scene_lib.features import extraction
from scene_lib.features.descriptor import Descriptor
from scene_lib.features.tiny_image import TinyImage
from scene_lib.parts import describe_model
from scene_lib.runtime.cache import FeatureCache
from scene_lib.runtime.identity import compute_digest


class CallableDescriptor(Descriptor):
    mode = "RGB"

    def __init__(self, function=None, size=4):
        self.function = function
        self.size = size

    def compute(self, pixels):
        return self.function(pixels.flatten(1) / 255)


def build_linear(value):
    layer = torch.nn.Linear(48, 48, bias=False)
    layer.weight.data = value * torch.eye(48)
    return layer


def build_closure(value):
    return lambda pixels: value * pixels


def execute_source(source, **namespace):
    """Define `target` as a notebook cell would."""
    namespace["__name__"] = "__main__"
    exec(source, namespace)
    return namespace["target"]


def build_module_reference(value):
    module = ModuleType("user_model")
    module.network = build_linear(value)
    return execute_source("def target(x): return module.network(x)", module=module)


def build_edited_class(value):
    source = f"class target(torch.nn.Module):\n def forward(self, x): return {value} * x"
    return execute_source(source, torch=torch)()


SCALERS = {
    "weights": build_linear,
    "bound method": lambda value: build_linear(value).forward,
    "closure": build_closure,
    "partial": lambda value: partial(torch.mul, other=value),
    "default argument": lambda value: lambda pixels, factor=value: factor * pixels,
    "decorated": lambda value: torch.no_grad()(build_closure(value)),
    "memoised": lambda value: lru_cache(build_closure(value)),
    "edited function": lambda value: execute_source(f"def target(x): return {value} * x"),
    "global": lambda value: execute_source("def target(x): return network(x)", network=build_linear(value)),
    "module attribute": build_module_reference,
    "edited class": build_edited_class,
}


@pytest.fixture
def evaluations(monkeypatch):
    """The models that `compare` evaluated instead of resuming."""
    models = []

    def evaluate_and_log(model, *arguments):
        models.append(model)
        return sl.evaluate(model, *arguments)

    monkeypatch.setattr(sweeps, "evaluate", evaluate_and_log)
    return models


def count_cache_entries():
    return len(list(FeatureCache().directory.glob("*/*")))


@pytest.mark.parametrize("build", SCALERS.values(), ids=SCALERS)
def test_descriptor_cache_is_keyed_on_content(build, rooms, monkeypatch):
    monkeypatch.setitem(sys.modules, "user_model", ModuleType("user_model"))
    single, double, repeated = (CallableDescriptor(build(value)).transform(rooms[:2]) for value in (1.0, 2.0, 1.0))
    assert single.any()
    torch.testing.assert_close(double, 2 * single)
    assert torch.equal(repeated, single)
    assert count_cache_entries() == 4


def test_descriptor_cache_follows_weights_changed_in_place(rooms):
    descriptor = CallableDescriptor(build_linear(1.0))
    before = descriptor.transform(rooms[:1])
    descriptor.function.weight.data *= 3
    torch.testing.assert_close(descriptor.transform(rooms[:1]), 3 * before)


def test_digest_covers_every_element_of_a_large_array():
    first, second = np.zeros((2, 5000))
    second[2500] = 1
    assert repr(first) == repr(second)
    assert compute_digest(first) != compute_digest(second)


@pytest.mark.parametrize("convert", [str, lambda path: path])
def test_digest_covers_the_file_that_a_path_names(convert, tmp_path):
    path, digests = tmp_path / "checkpoint.pt", []
    for content in (b"first", b"second", b"first"):
        path.write_bytes(content)
        digests.append(compute_digest(convert(path)))
    assert digests[0] == digests[2] != digests[1]


def test_digest_identifies_library_objects_and_reference_cycles():
    cycle = []
    cycle.append(cycle)
    values = [cycle, transforms.Resize(8), transforms.Resize(9), torch.nn.MaxPool2d(2), np.tanh, torch.relu, torch.tanh]
    digests = list(map(compute_digest, values))
    assert None not in digests
    assert len(set(digests)) == len(values)


def test_function_that_imports_unversioned_code_has_no_digest():
    assert compute_digest(execute_source("def target(): import user_model_file")) is None
    assert compute_digest(execute_source("def target(): import timm")) is not None


def test_unidentifiable_descriptor_is_neither_cached_nor_resumed(rooms, tmp_path, evaluations):
    lock = threading.Lock()
    model = sl.make_pipeline(CallableDescriptor(lambda pixels: lock and pixels), LinearSVM(C=1.0))
    model[0].transform(rooms)
    assert count_cache_entries() == 0
    for _ in range(2):
        sl.compare([model], rooms, splits=1, out=tmp_path)
    assert len(evaluations) == 2


def test_description_of_a_foreign_transformer_covers_its_function():
    first, second, repeated = (describe_model(FunctionTransformer(build_closure(value))) for value in (1, 2, 1))
    assert first == repeated != second


def test_resume_depends_on_module_weights(rooms, tmp_path, evaluations):
    models = [sl.make_pipeline(CallableDescriptor(build_linear(value)), LinearSVM(C=1.0)) for value in (1.0, 0.0, 1.0)]
    scores = [sl.compare([model], rooms, splits=1, out=tmp_path)[0].mean_class_accuracy for model in models]
    assert evaluations == models[:2]
    assert scores[0] == scores[2] > 0.6
    assert scores[1] == pytest.approx(1 / 3)


def test_resume_depends_on_precision(rooms, tmp_path, evaluations):
    model = sl.create_method("imagenet-cnn", backbone="random:test_resnet", size=32)
    for precision in ("float32", "float32", "bfloat16"):
        with sl.config_context(precision=precision):
            assert sl.compare([model], rooms, splits=1, out=tmp_path)[0].precision == precision
    assert len(evaluations) == 2


def test_resume_depends_on_duplicate_groups(rooms, tmp_path, evaluations):
    linked = sl.Scenes([*(replace(scene, original="first") for scene in rooms[:2]), *rooms[2:]], rooms.about)
    for scenes in (rooms, linked):
        sl.compare(["tiny-image"], scenes, splits=1, out=tmp_path)
    assert len(evaluations) == 2


def test_record_without_decoder_version_is_not_resumed(rooms, tmp_path, evaluations):
    (result,) = sl.compare(["tiny-image"], rooms, splits=1, out=tmp_path)
    (path,) = tmp_path.rglob("*.json")
    sweeps.write_record(replace(result, versions={"scene-lib": "0.1.0"}), path)
    sl.compare(["tiny-image"], rooms, splits=1, out=tmp_path)
    assert len(evaluations) == 2
    assert "decoder" in json.loads(path.read_bytes())["versions"]


def test_features_of_another_decoder_version_are_not_served(rooms, monkeypatch):
    TinyImage().transform(rooms[:1])
    monkeypatch.setattr(extraction, "DECODER_VERSION", 0)
    TinyImage().transform(rooms[:1])
    assert count_cache_entries() == 2


def test_fingerprint_depends_on_intrinsics(tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    scene = replace(sl.Scenes([tmp_path / "file"])[0], depth_path=tmp_path / "file")
    cameras = None, Camera(500, 500, 320, 240), Camera(300, 300, 320, 240)
    assert len({sl.Scenes([replace(scene, intrinsics=camera)]).fingerprint for camera in cameras}) == 3


def test_digest_covers_the_attributes_of_a_function():
    def scale_values(values):
        return values * scale_values.factor

    digests = set()
    for scale_values.factor in (1, 2):
        digests.add(compute_digest(scale_values))
    assert len(digests - {None}) == 2


@pytest.mark.filterwarnings("ignore:.*quantize_per_tensor")
def test_digest_covers_the_scale_of_a_quantised_tensor():
    tensors = [torch.quantize_per_tensor(torch.ones(4) * scale, scale, 0, torch.quint8) for scale in (0.5, 1.0)]
    assert len(set(map(compute_digest, tensors)) - {None}) == 2


def test_object_that_refers_to_a_directory_has_no_digest(tmp_path):
    assert compute_digest({"weights_directory": tmp_path}) is None
