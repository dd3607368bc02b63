"""Tiny versions of the registered methods, and the `mechanism` marker.

`@pytest.mark.mechanism(name, *ablations, **overrides)` declares a test of the defining mechanism of the method `name`.
If the test requests the `model` fixture, it runs once on `tiny(name, **overrides)`, where it must pass, and once for
each ablation, where one of its assertions must fail. An ablation is a dictionary whose keys are recipe parameters,
`set_params` paths, or the dotted names of library functions to replace.
"""

import inspect
from dataclasses import dataclass, replace

import pytest
import torch
from scipy.stats import binom
from sklearn.base import clone

import scene_lib as sl
from scene_lib.classifiers import perceptron
from scene_lib.data.rendered import create_rendered_scenes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.methods.registry import import_recipe
from scene_lib.networks.head import Head, Targets
from scene_lib.parts import walk_estimators
from scene_lib.regions.detections import Detections
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.training import Trainer

# The values of the recipe parameters with these names, with which any method fits in about a second.
TINY_PARAMETERS = {
    "size": 64,
    "sizes": (64, 96),
    "components": 3,
    "dimensions": 8,
    "words": 16,
    "topics": 6,
    "atoms": 16,
    "rounds": 3,
    "epochs": 8,
    "width": 16,
    "hidden": 8,
    "filters": 16,
    "patch_size": 32,
    "concepts": 16,
    "factors": 2,
    "side": 48,
    "units": 16,
    "samples": 64,
}
# Larger values for the methods that are at or near chance with `TINY_PARAMETERS` alone.
METHOD_PARAMETERS = {
    "dsfl": {"filters": 64, "size": 96, "dimensions": 32, "atoms": 64},
    "cdbn": {"units": 32},
    "contour-cnn": {"size": 96},
    "deep-sc": {"atoms": 32},
    "dpt-ss-depth": {"hidden": 32},
    "hog": {"cell": 16},
    "otc": {"words": 48},
    "s2ica": {"width": 64},
    "ws-am": {"dimensions": 16},
    **{name: {"size": 128} for name in ("rbm", "dbn", "dbm", "dem", *sl.list_methods("autoencoder"))},
}
SIGNIFICANCE_LEVEL = 0.01


def pytest_configure(config):
    config.addinivalue_line("markers", "mechanism(name, *ablations, **overrides): tests a method's defining mechanism")


def pytest_generate_tests(metafunc):
    markers = list(metafunc.definition.iter_markers("mechanism"))
    if markers and "model" in metafunc.fixturenames:
        cases = [
            pytest.param((marker.args[0], marker.kwargs, ablation), id="-ablated-".join([marker.args[0], *ablation]))
            for marker in markers
            for ablation in ({}, *marker.args[1:])
        ]
        metafunc.parametrize("mechanism_case", cases)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Require a failed assertion from a mechanism test that runs on an ablated model."""
    name, _, ablation = pyfuncitem.funcargs.get("mechanism_case", (None, None, None))
    if not ablation:
        return (yield)
    try:
        yield
    except AssertionError:
        return True
    pytest.fail(f"The test passes on {name} with the ablation {ablation}, so it does not test that mechanism.")


@pytest.fixture
def model(mechanism_case, tiny, monkeypatch):
    """The unfitted method of a `mechanism` marker, intact or ablated. The global generator is seeded."""
    name, overrides, ablation = mechanism_case
    recipe_parameters = inspect.signature(import_recipe(name)).parameters
    pipeline = tiny(name, **overrides | {key: value for key, value in ablation.items() if key in recipe_parameters})
    for key, value in ablation.items():
        if key.startswith("scene_lib."):
            monkeypatch.setattr(key, value)
        elif key not in recipe_parameters:
            pipeline.set_params(**{key: clone(value, safe=False)})
    torch.manual_seed(0)
    return pipeline


@pytest.fixture
def tiny(siglip, detr, dpts, common_cache, monkeypatch):
    """`tiny(name, **overrides)` builds a method with tiny parameters, on small random backbones of the same type.

    With `brief=True`, it trains for too few steps to be accurate.
    """
    monkeypatch.setattr(perceptron, "STEP_COUNT", 60)

    def build_method(name, brief=False, **overrides):
        parameters = inspect.signature(import_recipe(name)).parameters
        values = TINY_PARAMETERS | METHOD_PARAMETERS.get(name, {}) | ({"epochs": 2} if brief else {})
        arguments = {key: value for key, value in values.items() if key in parameters}
        for key in (key for key in parameters if key.endswith("backbone")):
            is_transformer = any(architecture in parameters[key].default for architecture in ("vit", "siglip"))
            arguments[key] = "random:test_vit" if is_transformer else "random:test_resnet"
        if "prompts" in parameters:
            arguments["backbone"] = siglip.install()
        if name.startswith("dpt"):
            arguments["backbone"] = dpts[name != "dpt-de"].install()
        if name == "llc-sse":
            arguments["scene_backbone"] = siglip.install()
        for key, checkpoint in {"detector_backbone": detr, "semantic_backbone": siglip}.items():
            if key in parameters:
                arguments[key] = checkpoint.install()
        pipeline = sl.create_method(name, **arguments | overrides)
        for part in walk_estimators(pipeline):
            if isinstance(part, Trainer):
                # On so few images, the default step count would give batches of one or two.
                part.steps = min(part.steps, 2 if brief else 4)
            elif isinstance(part, SelectiveSearch | Detections):
                part.size = 96
        return pipeline

    return build_method


@pytest.fixture(scope="session")
def held_out_rooms(rooms):
    """The 36 test scenes for a model that was fitted to `rooms[::2]`: twelve of each class."""
    additional = [
        scene for scene in create_rendered_scenes(18, (48, 64)) if scene.label in rooms.classes and scene.seed >= 12
    ]
    return sl.Scenes([*rooms[1::2], *additional], rooms.about)


@pytest.fixture
def assert_above_chance():
    """`assert_above_chance(predictions, labels)` is a one-sided binomial test, for classes of equal size."""

    def assert_significant(predictions, labels):
        correct_count = int((predictions == labels).sum())
        p_value = binom.sf(correct_count - 1, len(labels), 1 / len(set(labels)))
        assert p_value < SIGNIFICANCE_LEVEL, f"{correct_count} of {len(labels)} are correct: p = {p_value:.3f}"

    return assert_significant


@pytest.fixture
def make_features():
    """`make_features(descriptors, widths)` wraps descriptors, whose shape sets their positions.

    Those of maps `(images, height, width, dim)` are on a grid, and those of `(images, count, dim)` at the top left.
    """

    def wrap_descriptors(descriptors, widths=()):
        if descriptors.ndim == 4:
            batch = LocalBatch.from_maps(descriptors)
        else:
            batch = LocalBatch.from_frames(descriptors, torch.full((descriptors.shape[1], 3), 0.1))
        return replace(LocalFeatures.from_batch(batch), widths=widths)

    return wrap_descriptors


@dataclass
class UntrainedHead:
    """A recipe's head, and its modules with random weights."""

    head: Head
    net: torch.nn.ModuleDict

    def compute_scores(self, *inputs):
        return self.head.scores(self.net, inputs)

    def compute_auxiliary_loss(self, *inputs, labels=None, teacher=()):
        """Compute the training loss with zero sample weights, which removes the classification terms."""
        labels = torch.arange(len(inputs[0])) % 3 if labels is None else labels
        return self.head.loss(self.net, inputs, Targets(labels, torch.zeros(len(labels)), teacher))

    def measure_interaction(self, build_inputs, shape):
        """Compute the mixed second difference of the scores of `build_inputs(first, second)`, relative to their norm.

        It is zero if the scores are additive in `first` and `second`, which are random tensors of `shape`.
        """
        firsts, seconds = 3 * torch.randn(2, 2, *shape)
        scores = torch.stack([self.compute_scores(*build_inputs(a, b)) for a in firsts for b in seconds])
        return (scores[0] - scores[1] - scores[2] + scores[3]).norm() / scores[0].norm()


@pytest.fixture
def build_head(model):
    """`build_head(*shapes)` returns the `UntrainedHead` of `model` for three classes, in evaluation mode."""

    def build_untrained_head(*shapes):
        head = next(part for part in walk_estimators(model) if isinstance(part, Head))
        net = head.layers(shapes, 3).eval()
        for parameter in net.parameters():
            if not parameter.any():
                torch.nn.init.normal_(parameter, std=0.3)
        return UntrainedHead(head, net)

    return build_untrained_head
