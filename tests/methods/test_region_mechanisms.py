"""The methods on regions: empty region sets, padding, synthetic images and attention maps."""

import numpy as np
import pytest

import scene_lib as sl
from scene_lib.classifiers import LinearSVM
from scene_lib.parts import walk_estimators
from scene_lib.regions.detections import Detections
from scene_lib.regions.pooling import RegionFeatures


@pytest.mark.parametrize("name", ["soal", "sosf-cfa-gaf", "m2m-bilstm", "lgn"])
def test_method_classifies_without_detections(name, tiny, detr, rooms):
    model, empty_detector = tiny(name), Detections(detr.install(), threshold=1, size=64)
    assert not empty_detector.transform(rooms).mask.any()
    source_attributes = [
        (part, key) for part in walk_estimators(model) for key in ("detector", "source") if hasattr(part, key)
    ]
    assert source_attributes
    for part, key in source_attributes:
        setattr(part, key, empty_detector)
    assert (model.fit(rooms[::2]).predict(rooms[1::2]) == rooms[1::2].labels).mean() > 0.5


@pytest.mark.parametrize("name", ["urdl", "metaobject-cnn", "m2m-bilstm", "lgn"])
def test_padding_does_not_change_predictions(name, tiny, rooms):
    model = tiny(name, regions=200).fit(rooms[::2])
    (source,) = (part for part in walk_estimators(model) if hasattr(part, "count"))
    padded, max_count = model.predict_proba(rooms[1::2]), int(source.transform(rooms[1::2]).mask.sum(1).max())
    assert max_count < source.transform(rooms[:1]).mask.shape[1]
    source.count = max_count
    np.testing.assert_allclose(model.predict_proba(rooms[1::2]), padded, atol=1e-4)


@pytest.mark.mechanism("object-bank")
def test_object_bank_encodes_object_position_in_its_pyramid(tiny):
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    images = rng.integers(100, 130, (80, 96, 96, 3), np.uint8)
    # The small network's receptive fields exclude the border here, so they cannot encode absolute position.
    for image, label in zip(images, labels, strict=True):
        image[40:56, 16 + 48 * label : 32 + 48 * label] = 255, 0, 0
    model = tiny("object-bank", sizes=(384,), patch_size=64).fit(list(images[:40]), labels[:40])
    assert model.score(list(images[40:]), labels[40:]) == 1
    vectors = model[0].transform(list(images)).unflatten(1, (21, 1000))
    class_distances = (vectors[labels == 0].mean(0) - vectors[labels == 1].mean(0)).norm(dim=1)
    assert class_distances[0] < 0.2 * class_distances[1:].max()


@pytest.mark.parametrize("name", ["cham", "layer-spatial-attention", "attention-map-input"])
def test_attention_maps_are_labelled_with_the_predicted_class(name, tiny, rooms):
    model = tiny(name).fit(rooms[::2])
    for maps in sl.attention_maps(model, rooms[1:8:2]).values():
        assert [heat_map.label for heat_map in maps] == model.predict(rooms[1:8:2]).tolist()
        assert all(heat_map.values.shape == (2, 2) and np.ptp(heat_map.values) > 0 for heat_map in maps)
    with pytest.raises(sl.InputError, match="no attention"):
        sl.attention_maps(tiny("imagenet-cnn").fit(rooms), rooms)


def test_cham_accepts_a_segmentation_model(tiny, segmenter, rooms, tmp_path):
    model = tiny("cham", semantic_backbone=segmenter.install()).fit(rooms[::2])
    sl.save_model(model, tmp_path / "model")
    assert sl.load_model(tmp_path / "model").score(rooms[1::2]) > 0.5


def test_fine_tuning_rejects_region_streams(tiny, rooms):
    with pytest.raises(sl.InputError, match="RegionBoxes does not follow augmented images"):
        tiny("lgn").set_params(network__tune=True).fit(rooms)


@pytest.mark.parametrize("name", ["adi-red", "ws-am", "sdo", "hybrid-cnn"])
def test_region_branch_classifies_without_the_global_feature(name, tiny, rooms, held_out_rooms, assert_above_chance):
    for branch in tiny(name)[0].branches.values():
        if any(isinstance(part, RegionFeatures) for part in walk_estimators(branch)):
            model = sl.make_pipeline(branch, LinearSVM()).fit(rooms[::2])
            assert_above_chance(model.predict(held_out_rooms), held_out_rooms.labels)


@pytest.mark.parametrize("name", ["urdl", "metaobject-cnn", "hybrid-cnn", "ws-am"])
def test_image_without_regions_has_finite_probabilities(name, tiny, detr, rooms):
    model = tiny(name).fit(rooms[::2])
    for part in walk_estimators(model):
        if isinstance(part, RegionFeatures):
            part.source = Detections(detr.install(), threshold=1, size=64)
    assert np.isfinite(model.predict_proba(rooms[1:4])).all()


@pytest.mark.parametrize("source", ["grid", "proposals", "peaks", "detections"])
def test_region_pooling_control_accepts_every_source(source, tiny, rooms):
    assert tiny("region-pooling", source=source).fit(rooms[::2]).score(rooms[1::2]) > 0.5


@pytest.mark.parametrize("name", ["weldon", "cham", "layer-spatial-attention", "m2m-bilstm", "lgn", "soal"])
def test_method_learns_in_bfloat16(name, tiny, rooms, held_out_rooms, assert_above_chance, monkeypatch):
    monkeypatch.setenv("SCENE_LIB_PRECISION", "bfloat16")
    assert_above_chance(tiny(name).fit(rooms[::2]).predict(held_out_rooms), held_out_rooms.labels)


def test_soal_queries_its_full_budget_with_a_rare_class(tiny, rooms):
    labels = np.where(np.arange(len(rooms)) < 2, "rare", rooms.labels)
    assert len(tiny("soal", share=0.5).fit(rooms, labels)[-1].asked_) == len(rooms) // 2
