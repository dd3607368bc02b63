"""Region sources, tested on synthetic images and against the reference libraries' outputs."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou

import scene_lib as sl
from scene_lib.features.backbone import GlobalFeature, resize_to_square
from scene_lib.features.segmentation import SemanticMaps
from scene_lib.methods.probes import build_global_feature
from scene_lib.regions.boxes import Grid, Regions, compute_pairwise_iou
from scene_lib.regions.detections import Detections
from scene_lib.regions.peaks import ActivationMap, HotSpots, Peaks, rescale_to_unit_range
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.runtime.stopwatch import ColdStopwatch


def test_region_selection_sorts_by_score_and_zeroes_padding():
    boxes, scores = torch.rand(1, 4, 4), torch.tensor([[0.2, 0.9, 0.5, 0.7]])
    best = Regions.select_top(4, boxes, scores, torch.tensor([[True, False, True, True]]), torch.tensor([[5, 6, 7, 8]]))
    assert best.labels.tolist() == [[8, 7, 5, 0]]
    assert best.mask.tolist() == [[True, True, True, False]]
    assert torch.equal(best.boxes[0], torch.cat([boxes[0, [3, 2, 0]], torch.zeros(1, 4)]))
    assert all(map(torch.equal, Regions.from_tensor(best.to_tensor()), best))


def test_pairwise_iou_matches_torchvision():
    boxes = box_convert(torch.rand(9, 4, generator=torch.manual_seed(0)), "xywh", "xyxy")
    torch.testing.assert_close(compute_pairwise_iou(boxes[None])[0], box_iou(boxes, boxes))


def test_grid_overlaps_by_half_and_reaches_the_edges(rooms):
    boxes = Grid((1, 0.5)).transform(rooms[:2]).boxes
    assert boxes.shape == (2, 10, 4)
    assert boxes[0, [0, 1, 2, 9]].tolist() == [[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.25, 0, 0.75, 0.5], [0.5, 0.5, 1, 1]]
    assert Grid((0.25,), 1).transform(rooms[:1]).boxes.tolist() == [[[0.375, 0.375, 0.625, 0.625]]]
    with pytest.raises(sl.InputError, match="widths must be above 0 and at most 1"):
        Grid((2,)).transform(rooms)


def test_selective_search_finds_planted_object_deterministically(tmp_path, monkeypatch, rooms):
    pixels = np.full((200, 300, 3), 90, np.uint8)
    pixels[40:120, 150:270] = 220, 30, 30
    boxes = SelectiveSearch().transform([pixels]).boxes[0]
    # The segmentation blurs the image first, which moves an edge by up to five of its 224 pixels.
    assert (boxes - torch.tensor([0.5, 0.2, 0.9, 0.6])).abs().amax(1).min() <= 5.1 / 224

    first = SelectiveSearch(20).transform(rooms[:6])
    assert (compute_pairwise_iou(first.boxes).triu(1) <= 0.6 + 1e-6).all()
    assert (first.scores.diff(dim=1) <= 0).all()
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path))
    assert torch.equal(SelectiveSearch(20).transform(rooms[:6]).boxes, first.boxes)


def test_selective_search_proposal_count_depends_on_image():
    blocks = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8).repeat(10, 0).repeat(10, 1)
    regions = SelectiveSearch(500, smallest=0).transform([Image.new("RGB", (3, 2)), blocks])
    assert regions.mask[0].sum() == 1
    assert regions.mask[1].sum() > 200


def test_detections_match_transformers(detr, rooms):
    detector = Detections(detr.install(), threshold=0, size=64).fit(rooms)
    regions = detector.transform(rooms[:3])
    # The tiny trunk's preprocessing maps pixels to -1…1.
    pixels = (
        torch.tensor(np.stack([resize_to_square(scene, 64) for scene in rooms[:3]])).permute(0, 3, 1, 2) / 127.5 - 1
    )
    with torch.no_grad():
        expected = detr.model(pixels)
    scores, labels = expected.logits.softmax(2)[..., :-1].max(2)
    order = scores.argsort(1, descending=True)
    boxes = box_convert(expected.pred_boxes, "cxcywh", "xyxy").clamp(0, 1)
    assert detector.names_ == ["bed", "car", "tree"]
    assert scores.std(1).min() > 1e-3
    torch.testing.assert_close(regions.scores, scores.gather(1, order), atol=1e-3, rtol=0)
    torch.testing.assert_close(regions.boxes, boxes.take_along_dim(order[..., None], 1), atol=1e-3, rtol=0)
    assert torch.equal(regions.labels, labels.gather(1, order))

    detector.threshold = regions.scores.median().item()
    thresholded, probabilities = detector.transform(rooms[:3]), detector.compute_probabilities(rooms[:3])
    assert torch.equal(thresholded.mask, regions.scores >= detector.threshold)
    torch.testing.assert_close(probabilities.sum(2), thresholded.mask.float())
    assert torch.equal(probabilities.argmax(2), thresholded.labels)


@pytest.mark.parametrize("kind", ["proposals", "detections"])
def test_region_sources_are_cached_and_report_cached_seconds(kind, detr, rooms, monkeypatch):
    source = SelectiveSearch() if kind == "proposals" else Detections(detr.install(), size=64)
    first = source.transform(rooms[:4])
    monkeypatch.setattr(type(source.get_extractors()[0]), "read_input", None)
    with ColdStopwatch() as stopwatch:
        assert torch.equal(source.transform(rooms[:4]).boxes, first.boxes)
    assert len(stopwatch.cached_seconds) == 4
    assert min(stopwatch.cached_seconds.values()) > 0


def test_unit_feature_supports_detectors_and_segmenters(detr, segmenter, rooms):
    for name, length in (detr.install(), 96 + 16), (segmenter.install(), 5):
        vectors = build_global_feature(name).fit_transform(rooms[:2])
        assert vectors.shape == (2, length)
        assert not torch.equal(*vectors)


def test_wrong_network_type_raises_a_descriptive_error(segmenter, rooms):
    with pytest.raises(sl.InputError, match="is not a detector"):
        Detections("random:test_resnet").fit(rooms)
    with pytest.raises(sl.InputError, match="gives no semantic maps"):
        SemanticMaps("random:test_resnet").fit(rooms)
    with pytest.raises(sl.InputError, match="is not a backbone"):
        GlobalFeature(segmenter.install()).transform(rooms)
    with pytest.raises(sl.UnavailableError, match="facebook/detr-absent"):
        Detections("detr-absent").fit(rooms)


def test_semantic_maps_keep_the_segmenters_top_classes(segmenter, rooms):
    step = SemanticMaps(segmenter.install(), side=4, top=2).fit(rooms)
    pixels = torch.tensor(np.stack([resize_to_square(scene, 64) for scene in rooms[:2]])) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    with torch.no_grad():
        scores = segmenter.model(pixels.permute(0, 3, 1, 2)).logits.softmax(1)
    expected = scores.unflatten(2, (4, 4)).unflatten(4, (4, 4)).mean((3, 5)).permute(0, 2, 3, 1)
    expected *= expected >= expected.topk(2).values[..., 1:]
    assert step.names_ == ["wall", "sky", "floor", "tree", "bed"]
    torch.testing.assert_close(step.transform(rooms[:2]), expected)


def test_activation_map_matches_grad_cam_by_autograd(rooms):
    step = ActivationMap("random:test_resnet", 96).fit(rooms, rooms.labels)
    maps = torch.randn(3, 5, 5, 96, generator=torch.manual_seed(0)).requires_grad_()
    (gradient,) = torch.autograd.grad(step.probe_.compute_class_scores(maps.mean((1, 2))).amax(1).sum(), maps)
    expected = (gradient.mean((1, 2), keepdim=True) * maps).sum(3).relu()
    torch.testing.assert_close(step.compute_heatmaps(maps), rescale_to_unit_range(expected), atol=1e-4, rtol=0)


def find_selected_positions(source, heatmaps):
    source.compute_heatmaps = lambda _maps: heatmaps
    regions = source.find_regions(len(heatmaps), {"map": None})
    return [
        {tuple(position) for position in (10 * row[mask]).long().tolist()}
        for row, mask in zip(regions.centres, regions.mask, strict=True)
    ]


def test_peak_count_depends_on_the_heatmap():
    heatmaps = torch.zeros(2, 10, 10)
    heatmaps[:, 2, 3], heatmaps[:, 2, 4], heatmaps[0, 7, 7], heatmaps[1, 7, 7] = 1, 0.9, 0.6, 0.4
    assert find_selected_positions(Peaks(width=0.1), heatmaps) == [{(3, 2), (7, 7)}, {(3, 2)}]


def test_hot_spots_require_high_centre_and_neighbourhood():
    heatmaps = torch.zeros(1, 10, 10)
    heatmaps[0, 1, 1], heatmaps[0, 5:8, 5:8] = 1, 0.7
    heatmaps[0, 0:3, 6:9], heatmaps[0, 1, 7] = 0.7, 0
    assert find_selected_positions(HotSpots(width=0.1, threshold=0.6), heatmaps) == [{(6, 6)}]
