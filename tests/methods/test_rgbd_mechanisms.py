"""The RGB-D recipes: their inputs, their classifiers, and the error for missing depth."""

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.preprocessing import FunctionTransformer

import scene_lib as sl
from scene_lib.data.scene import MemoryScene
from scene_lib.features import extraction
from scene_lib.features.backbone import resize_to_square
from scene_lib.features.cell_statistics import CellMeans, CellStatistics
from scene_lib.features.dpt import DptFeature
from scene_lib.features.weights import find_weights
from scene_lib.runtime import settings

DEPTH_METHODS = [name for name in sl.list_methods() if "depth" in sl.method_card(name).needs]


@pytest.fixture
def rgb_only_rooms(rooms):
    return sl.Scenes(MemoryScene(name=scene.name, label=scene.label, rgb_image=scene.image()) for scene in rooms)


@pytest.mark.parametrize("name", DEPTH_METHODS)
def test_missing_depth_raises_before_extraction(name, rgb_only_rooms, monkeypatch):
    monkeypatch.setattr(extraction, "_Extraction", None)
    for run_method in (sl.create_method(name).fit, lambda scenes: sl.compare(["gist", name], scenes)):
        with pytest.raises(sl.InputError, match=f"{name} needs depth, and scenes has none"):
            run_method(rgb_only_rooms)


class DepthOnlyScene(MemoryScene):
    """A uniform grey image with the depth of another scene."""

    has_depth = True

    @classmethod
    def from_scene(cls, scene):
        depth_only = cls(name=scene.name, label=scene.label, rgb_image=Image.new("RGB", (64, 48), "grey"))
        vars(depth_only).update(depth=scene.depth, source=scene)
        return depth_only

    @property
    def depth_digest(self):
        return self.source.depth_digest

    @property
    def camera(self):
        return self.source.camera


@pytest.mark.parametrize("name", sl.list_methods("rgbd"))
def test_single_modality_model_ignores_the_other_modality(name, tiny, rooms, rgb_only_rooms):
    colour, depth = (tiny(name, brief=True, modalities=modality).fit(rooms[::2]) for modality in ("rgb", "depth"))
    np.testing.assert_allclose(colour.predict_proba(rgb_only_rooms[1::2]), colour.predict_proba(rooms[1::2]), atol=1e-3)
    depth_only_scenes = [DepthOnlyScene.from_scene(scene) for scene in rooms[1::2]]
    np.testing.assert_allclose(depth.predict_proba(depth_only_scenes), depth.predict_proba(rooms[1::2]), atol=1e-3)


@pytest.mark.mechanism("rgbd-concat", {"modalities": ("rgb",)})
@pytest.mark.mechanism("grid-rgbd", {"join__weights": {"depth": 0}})
def test_identical_images_are_classified_by_their_depth(model, rooms, assert_above_chance):
    scenes = sl.Scenes(map(DepthOnlyScene.from_scene, rooms))
    assert_above_chance(model.fit(scenes[::2], groups=np.arange(18)).predict(scenes[1::2]), scenes[1::2].labels)


@pytest.mark.parametrize("name", ["trecgnet", "co-training"])
def test_semi_supervised_method_uses_unlabelled_pairs(name, tiny, rooms):
    labels = np.where(np.arange(len(rooms)) % 2, "", rooms.labels)
    semi_supervised, supervised = tiny(name).fit(rooms, labels), tiny(name).fit(rooms[::2])
    assert semi_supervised.classes_.tolist() == rooms.classes
    assert not np.allclose(semi_supervised.predict_proba(rooms), supervised.predict_proba(rooms))
    with pytest.raises(sl.InputError, match="Image 1 has no label"):
        tiny("kfs").fit(rooms, labels)


def test_rsbr_prediction_ignores_the_test_labels(tiny, rooms):
    model = tiny("rsbr").fit(rooms[::2])
    relabelled = sl.Scenes(type(scene)(**vars(scene) | {"label": "other"}) for scene in rooms[1::2])
    np.testing.assert_array_equal(model.predict_proba(relabelled), model.predict_proba(rooms[1::2]))


@pytest.mark.mechanism("depth-fine-tuned", {"fuse__depth__network__tune": False}, epochs=1)
def test_depth_fine_tuned_updates_the_first_layer_from_depth_only(model, rooms):
    branch, weights = model[0].branches["depth"], []
    for scenes in rooms[::6], sl.Scenes(map(DepthOnlyScene.from_scene, rooms[::6])):
        tuned = getattr(branch.fit(scenes, groups=np.arange(6))[-1].streams[0], "tuned_", {})
        assert "conv1.0.weight" in tuned
        weights.append(tuned["conv1.0.weight"])
    assert not torch.equal(weights[0], find_weights("random:test_resnet").build().state_dict()["conv1.0.weight"])
    torch.testing.assert_close(*weights)


def test_grid_features_match_a_synthetic_image():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[:20, :20, 0], pixels[20:, 20::2] = 255, 255
    assert (CellMeans(2, 40).transform([pixels]) / 255).view(3, 4).tolist() == [
        [1, 0, 0, 0.5],
        [0, 0, 0, 0.5],
        [0, 0, 0, 0.5],
    ]
    statistics = CellStatistics(2, 40).transform([pixels]).view(4, 6)
    torch.testing.assert_close(
        statistics[[0, 1, 3]], torch.tensor([[1, 1, 0, 0, 0, 0], [0] * 6, [0.5, 0, 0, 10, 0, 0.2]])
    )


def test_dpt_feature_equals_the_decoder_input_for_both_file_formats(dpts, rooms):
    pixels = (
        torch.tensor(np.stack([resize_to_square(scene, 64) for scene in rooms[:2]])).permute(0, 3, 1, 2) / 127.5 - 1
    )
    for checkpoint in dpts:
        outputs = []
        with checkpoint.model.neck.convs[-1].register_forward_hook(
            lambda *call, outputs=outputs: outputs.append(call[2].detach())
        ):
            checkpoint.model(pixels)
        torch.testing.assert_close(DptFeature(checkpoint.install(), 64).transform(rooms[:2]), outputs[0].flatten(1))
    file = settings.get_data_directory() / "weights/dpt-ade/model.safetensors"
    torch.save(safetensors.torch.load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()
    torch.testing.assert_close(DptFeature(checkpoint.name, 64).transform(rooms[:2]), outputs[0].flatten(1))
    with pytest.raises(sl.InputError, match="not a DPT model"):
        DptFeature("random:test_resnet").transform(rooms)


@pytest.mark.mechanism("dpt-ss-depth", {"depthpictures": "passthrough"}, {"depthpictures__rgb": 0})
def test_dpt_ss_depth_feature_depends_on_colour_and_depth(model, rooms):
    scenes = [rooms[0], DepthOnlyScene.from_scene(rooms[0]), DepthOnlyScene.from_scene(rooms[-1])]
    original, other_colour, other_depth = model[:-1].fit_transform(sl.Scenes(scenes))
    assert min((original - other_colour).norm(), (other_colour - other_depth).norm()) > 1e-3 * original.norm()


@pytest.mark.mechanism("co-training", {"rounds": 0}, rounds=1)
def test_co_training_labels_an_uninformative_view_from_the_other_view(model, rooms):
    scenes, is_unlabelled = sl.Scenes(map(DepthOnlyScene.from_scene, rooms)), np.arange(36) % 2 == 1
    colour_labels, _ = model.fit(scenes, np.where(is_unlabelled, "", rooms.labels), np.arange(36))[0].taught_
    is_pseudo_labelled = is_unlabelled & (colour_labels >= 0)
    assert set(colour_labels[is_pseudo_labelled]) == {0, 1, 2}
    assert (model.classes_[colour_labels] == rooms.labels)[is_pseudo_labelled].mean() > 0.7


@pytest.mark.mechanism("msmm", {"redundancy": 0})
def test_msmm_selects_accurate_layers_that_are_not_redundant(model):
    labels = torch.arange(80) % 4
    best, complementary = (
        torch.eye(2)[bit] + std * torch.randn(80, 2) for bit, std in ((labels % 2, 0.05), (labels // 2, 0.6))
    )
    layers = {"noise": torch.randn(80, 2), "best": best, "duplicate": best, "complementary": complementary}
    branches = {name: FunctionTransformer(lambda _, vectors=vectors: vectors) for name, vectors in layers.items()}
    for modality in model[0].branches.values():
        selector = modality[-1].set_params(branches=branches).fit(best, labels.numpy())
        assert selector.chosen_ == ["best", "complementary"]


@pytest.mark.mechanism("macaff", {"sparsity": 0}, {"exclusion": 0})
def test_macaff_shrinks_uninformative_gaussians_and_retains_a_weak_modality(model, tiny):
    # The axes are the image, the modality, the order of the Fisher gradient, the Gaussian and the dimension.
    labels, vectors = np.arange(60) % 2, 0.3 * torch.randn(60, 3, 2, 3, 8)
    vectors[::2, :, :, 0] += torch.tensor([0.6, 0.6, 0.2])[:, None, None]

    def measure_norms(pipeline):
        coefficients = pipeline[-1].set_params(C=1.0).fit(vectors.flatten(1), labels).coefficients_
        norms = coefficients.view(3, 2, 3, -1).square().sum((1, 3)).sqrt()
        return norms / norms.sum()

    norms = measure_norms(model)
    assert norms[:, 1:].sum() < 0.5 * measure_norms(tiny("macaff", sparsity=0))[:, 1:].sum()
    assert norms[2, 0] > measure_norms(tiny("macaff", exclusion=0))[2, 0]


@pytest.mark.mechanism("cbcl", {"centroidvote__thresholds": (0,)}, {"centroidvote__thresholds": (9,)})
def test_cbcl_represents_a_class_by_one_centroid_per_cluster(model):
    clusters = torch.arange(40) % 4
    vectors, labels = torch.eye(4)[clusters].repeat(1, 2) + 0.02 * torch.randn(40, 8), (clusters % 2).numpy()
    classifier = model[-1].fit(vectors, labels)
    assert classifier.centroids_[:, :4].argmax(1).tolist() == [0, 2, 1, 3]
    assert classifier.score(vectors, labels) == 1
