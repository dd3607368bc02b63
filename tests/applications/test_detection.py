import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert, box_iou

import scene_lib as sl
from scene_lib.applications import detection
from scene_lib.applications.annotations import Annotated
from scene_lib.applications.boxes import Objects, compute_recall, decode_boxes, encode_boxes, mean_average_precision
from scene_lib.features.taps import Taps
from scene_lib.regions.boxes import Grid

DETECTOR_OPTIONS = {"backbone": "random:test_resnet", "layer": "stage:1", "proposals": Grid((0.36,), 6)}


def sample_boxes(count):
    corners = 0.5 * torch.rand(count, 2)
    return torch.cat([corners, corners + 0.2 + 0.3 * torch.rand(count, 2)], 1)


def to_coco(images):
    rows = [
        {"image_id": image, "category_id": label, "bbox": box, "score": score, "area": 1, "iscrowd": 0}
        for image, objects in enumerate(images)
        for box, label, score in zip(
            box_convert(objects.boxes, "xyxy", "xywh").tolist(),
            objects.labels.tolist(),
            objects.scores.tolist(),
            strict=True,
        )
    ]
    result = COCO()
    result.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": label} for label in range(1, 5)],
        "annotations": [row | {"id": annotation_id} for annotation_id, row in enumerate(rows, 1)],
    }
    result.createIndex()
    return result


@pytest.mark.parametrize("seed", range(5))
def test_mean_average_precision_matches_pycocotools(seed):
    torch.manual_seed(seed)
    truth = [Objects(sample_boxes(n), torch.randint(1, 4, (n,)), torch.ones(n)) for n in (0, 3, 9, 5, 1)]
    detections = [Objects(sample_boxes(n), torch.randint(1, 5, (n,)), torch.rand(n)) for n in (4, 40, 60, 30, 0)]

    def compute_reference(rows):
        evaluator = COCOeval(to_coco([truth[row] for row in rows]), to_coco([detections[row] for row in rows]), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        precisions = evaluator.eval["precision"][0, :, :, 0, -1]
        return precisions[precisions >= 0].mean()

    score = mean_average_precision(detections, truth)
    assert 0 < score.value == pytest.approx(compute_reference(range(5)))
    assert score.counted(np.array([1, 0, 2, 1, 1])) == pytest.approx(compute_reference([0, 2, 2, 3, 4]))


def test_decode_boxes_inverts_encode_boxes():
    boxes, targets = sample_boxes(20), sample_boxes(20)
    torch.testing.assert_close(decode_boxes(boxes, encode_boxes(boxes, targets)), targets)
    deltas = encode_boxes(torch.tensor([0, 0, 0.2, 0.4]), torch.tensor([0.1, 0, 0.5, 0.4]))
    np.testing.assert_allclose(deltas, [1, 0, np.log(2), 0], atol=1e-6)


@pytest.mark.parametrize("detector_class", [detection.RCNN, detection.SPPNet, detection.FastRCNN])
def test_detector_suppresses_duplicates_and_regression_increases_iou(detector_class, discs):
    train, test = discs
    detector = detector_class(**DETECTOR_OPTIONS, size=32 if detector_class is detection.RCNN else 64).fit(
        train.scenes, train.objects
    )
    detections = detector.predict(test.scenes)
    without_regression = detector.set_params(regression=False).predict(test.scenes)
    baseline = detection.UsualPlaces().fit(train.scenes, train.objects).predict(test.scenes)
    assert (
        mean_average_precision(detections, test.objects).value
        > 0.3 + mean_average_precision(baseline, test.objects).value
    )

    def compute_mean_iou(images):
        return np.mean(
            [
                box_iou(predicted.boxes[:1], truth.boxes).max()
                for predicted, truth in zip(images, test.objects, strict=True)
            ]
        )

    assert compute_mean_iou(detections) > compute_mean_iou(without_regression) + 0.03
    red_boxes = detections[0].boxes[detections[0].labels == 1]
    assert box_iou(red_boxes, red_boxes).fill_diagonal_(0).max() <= 0.3


@pytest.mark.parametrize(("detector_class", "pass_count"), [(detection.RCNN, 3), (detection.SPPNet, 1)])
def test_only_rcnn_runs_the_network_on_each_region(detector_class, pass_count, discs, monkeypatch):
    scenes = discs[1].scenes
    boxes = torch.cat([sample_boxes(3), torch.zeros(1, 4)])
    batch_sizes = []
    forward = Taps.forward
    detector = detector_class(**DETECTOR_OPTIONS, size=32)
    detector.describe(scenes[:1], boxes[None])
    monkeypatch.setattr(Taps, "forward", lambda self, images: batch_sizes.append(len(images)) or forward(self, images))
    detector.describe(scenes[1:3], boxes.expand(2, -1, -1))
    assert sum(batch_sizes) == 2 * pass_count


def test_fast_rcnn_backpropagates_through_roi_pooling(discs):
    detector = detection.FastRCNN(**DETECTOR_OPTIONS, size=64).set_params(trainer__epochs=1, trainer__decay=0)
    trained_weights = detector.fit(discs[0].scenes, discs[0].objects).state_["conv.1.weight"]
    assert not torch.equal(
        trained_weights, detector._build_layers(trained_weights.shape[1]).state_dict()["conv.1.weight"]
    )


def test_examples_ignore_regions_with_ambiguous_iou():
    truth = Objects(torch.tensor([[0, 0, 0.5, 1]]), torch.tensor([7]), torch.ones(1))
    proposals = torch.tensor([[[0, 0, width, 1] for width in (0.4, 0.2, 0.1, 0)]])
    assert detection.Examples.of(proposals, [truth]).labels.tolist() == [[7, 7, -1, 0, -1]]


def test_annotated_boxes_contain_masks_and_unrendered_images_raise(rooms, discs):
    annotated = Annotated.rendered(rooms[:6])
    for objects, mask in zip(annotated.objects, annotated.masks, strict=True):
        covered = mask == 0
        for box, label in zip(
            (objects.boxes * torch.tensor([64, 48, 64, 48])).round().int(), objects.labels, strict=True
        ):
            window = slice(box[1], box[3]), slice(box[0], box[2])
            covered[window] |= mask[window] == label
        assert covered.all() and mask.any()
    with pytest.raises(sl.InputError, match="not one of the rendered rooms"):
        Annotated.rendered(discs[0].scenes)


@pytest.mark.parametrize(
    ("box", "label", "message"),
    [([0, 0, 30, 20], 1, "not pixels"), ([0.5, 0, 0.2, 1], 1, "left, top"), ([0, 0, 1, 1], 0, "from 1")],
)
def test_invalid_ground_truth_raises_input_error(box, label, message, discs):
    truth = [Objects(torch.tensor([box]).float(), torch.tensor([label]), torch.ones(1))]
    with pytest.raises(sl.InputError, match=message):
        detection.SPPNet(**DETECTOR_OPTIONS).fit(discs[0].scenes[:1], truth)
    with pytest.raises(sl.InputError, match=message):
        mean_average_precision(truth, truth)


def test_recall_counts_the_objects_that_a_proposal_covers():
    truth = Objects(torch.tensor([[0, 0, 0.5, 1], [0.5, 0, 1, 1]]), torch.tensor([1, 2]), torch.ones(2))
    assert compute_recall(torch.tensor([[[0, 0, 0.4, 1], [0.8, 0, 1, 1], [0, 0, 0, 0]]]), [truth]) == 0.5
