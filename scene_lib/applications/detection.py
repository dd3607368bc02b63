"""Detectors that classify region proposals: R-CNN, and its successors that share one feature map among regions.

All use a frozen backbone and one class-agnostic box regressor. The papers fine-tune the backbone, fit one regressor per
class, and use 2,000 proposals per image.

`Objects` contains one image's boxes, labels and scores. A `NetworkPass` runs the backbone on batches of images, and
returns named layers. `Part` is the base class of the library's estimators. `chaotic` marks an estimator whose fit a
rounding error can lead to another local optimum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.utils.validation import check_is_fitted
from torch import nn
from torch.nn.functional import cross_entropy, normalize, pad, smooth_l1_loss
from torchvision.ops import box_iou

from scene_lib.applications.boxes import IOU_THRESHOLD, Objects, decode_boxes, encode_boxes, validate_ground_truth
from scene_lib.classifiers import LinearSVM
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.features.backbone import NetworkPass
from scene_lib.features.extraction import Features, concatenate_batches, extract_all, extract_into
from scene_lib.features.weights import Weights, find_weights
from scene_lib.parts import Part
from scene_lib.regions.boxes import RegionSource
from scene_lib.regions.pooling import roi_pool
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.runtime import devices
from scene_lib.training import Trainer

# CONTEXT_MARGIN is relative to a region's size. Regions with an IoU below BACKGROUND_IOU are negatives.
CONTEXT_MARGIN, BACKGROUND_IOU = 1 / 8, 0.3
PYRAMID_BINS = (1, 2, 3)


def add_context_margin(boxes: torch.Tensor) -> torch.Tensor:
    """Enlarge `boxes`, `(…, 4)`, by `CONTEXT_MARGIN` and clip them to the image."""
    margins = CONTEXT_MARGIN * (boxes[..., 2:] - boxes[..., :2])
    return (boxes + torch.cat([-margins, margins], -1)).clamp(0, 1)


def pool_pyramid(maps: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """Average-pool each box in a spatial pyramid.

    Parameters
    ----------
    maps : torch.Tensor
        Feature maps, `(images, height, width, channels)`.
    boxes : torch.Tensor
        `(images, regions, 4)`.

    Returns
    -------
    torch.Tensor
        L2-normalised features, `(images, regions, dim)`.
    """
    return normalize(torch.cat([roi_pool(maps, boxes, bins) / bins for bins in PYRAMID_BINS], 2), dim=2)


@dataclass(frozen=True)
class Examples:
    """Ground-truth boxes and proposals of each training image, with their training targets.

    Parameters
    ----------
    boxes : torch.Tensor
        `(images, regions, 4)`.
    labels : torch.Tensor
        Class of the object matched at IoU 0.5; 0 for background; -1 for padding and ambiguous regions.
    targets : torch.Tensor
        Regression deltas to the matched object, `(images, regions, 4)`.
    """

    boxes: torch.Tensor
    labels: torch.Tensor
    targets: torch.Tensor

    @classmethod
    def of(cls, proposals: torch.Tensor, truth: Sequence[Objects]) -> Self:
        """Match `proposals`, `(images, regions, 4)`, to the ground truth."""
        validate_ground_truth(truth, len(proposals))
        max_object_count = max(len(objects.boxes) for objects in truth)
        true_boxes = torch.stack(
            [pad(objects.boxes, (0, 0, 0, max_object_count - len(objects.boxes))) for objects in truth]
        ).to(proposals)
        true_labels = torch.stack(
            [pad(objects.labels, (0, max_object_count - len(objects.labels))) for objects in truth]
        ).to(true_boxes.device)
        boxes = torch.cat([true_boxes, proposals], 1)
        max_iou, matched_indices = torch.stack(list(map(box_iou, boxes, true_boxes))).nan_to_num().max(2)
        labels = true_labels.gather(1, matched_indices).where(
            max_iou >= IOU_THRESHOLD, -(max_iou >= BACKGROUND_IOU).long()
        )
        targets = encode_boxes(boxes, true_boxes.take_along_dim(matched_indices[..., None], 1)).where(
            labels[..., None] > 0, 0
        )
        return cls(boxes, labels.where(_has_area(boxes), -1), targets)


def _has_area(boxes: torch.Tensor) -> torch.Tensor:
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)


@dataclass(eq=False, repr=False)
class UsualPlaces(Part):
    """Baseline that predicts each class's most frequent training boxes for every image.

    Attributes
    ----------
    guess_ : list[torch.Tensor]
        Boxes, labels and scores of the `Objects` predicted for every image.
    """

    def fit(self, X: Any, y: Sequence[Objects]) -> Self:
        """Rank the boxes in `y` by their number of same-class matches. The images `X` are ignored."""
        boxes, labels, _ = map(torch.cat, zip(*y, strict=True))
        match_counts = ((box_iou(boxes, boxes) >= IOU_THRESHOLD) & (labels[:, None] == labels)).sum(1)
        self.guess_ = list(Objects(boxes, labels, match_counts.float()).suppress_non_maxima())
        return self

    def predict(self, X: Any) -> list[Objects]:
        return [Objects(*self.guess_)] * len(as_scenes(X))


@dataclass(eq=False, repr=False)
class Detector(Part):
    """Base class: scores proposals, optionally regresses their boxes, and applies non-maximum suppression.

    `fit` takes the `Objects` of each image, with labels from 1.

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    layer : str
        Name of the backbone layer.
    size : int
        Input image size, in pixels.
    proposals : RegionSource
        Source of region proposals.
    regression : bool
        Whether to apply bounding-box regression.
    seed : int
        Random seed.
    """

    chaotic = True

    backbone: str = "resnet18"
    layer: str = "stage:-2"
    size: int = 224
    proposals: RegionSource = field(default_factory=lambda: SelectiveSearch(64, scale=150, smallest=0.05))
    regression: bool = True
    seed: int = 0

    @devices.use_exact_cudnn()
    def fit(self, X: Any, y: Sequence[Objects]) -> Self:
        scenes = as_scenes(X)
        self._fit_examples(scenes, Examples.of(self.proposals.fit(scenes).transform(scenes).boxes, y))
        return self

    @devices.use_exact_cudnn()
    def predict(self, X: Any, boxes: torch.Tensor | None = None) -> list[Objects]:
        """Detect objects.

        Parameters
        ----------
        X : Any
            Images.
        boxes : torch.Tensor | None
            Precomputed proposals, `(images, regions, 4)`.

        Returns
        -------
        list[Objects]
            Detections in each image.
        """
        check_is_fitted(self)
        scenes = as_scenes(X)
        boxes = self.proposals.transform(scenes).boxes if boxes is None else boxes
        scores, deltas = self._score_regions(scenes, boxes)
        regressed_boxes, classes = decode_boxes(boxes, deltas * self.regression).cpu(), self.classes_.cpu()

        def select_detections(boxes: torch.Tensor, scores: torch.Tensor, is_valid: torch.Tensor) -> Objects:
            rows, columns = (is_valid[:, None] & (classes > 0)).nonzero().T
            return Objects(boxes[rows], classes[columns], scores[rows, columns]).suppress_non_maxima()

        return list(map(select_detections, regressed_boxes, scores.cpu(), _has_area(boxes).cpu()))

    def _create_extractor(self) -> NetworkPass:
        return NetworkPass(find_weights(self.backbone), self.size, [self.layer])

    def _fit_examples(self, scenes: Scenes, examples: Examples) -> None:
        """Train on `examples`, and set `classes_`, the label of each score column."""
        self.classes_: torch.Tensor
        raise NotImplementedError

    def _score_regions(self, scenes: Scenes, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each box's scores, `(images, regions, classes)`, and regression deltas, `(images, regions, 4)`."""
        raise NotImplementedError


class SPPNet(Detector):
    """Spatial pyramid pooling on one feature map per image, with linear SVMs and ridge regression (He et al., 2015).

    Bins are average-pooled, not max-pooled. The SVMs train on at most eight random background regions per image.

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    layer : str
        Name of the backbone layer.
    size : int
        Input image size, in pixels.
    proposals : RegionSource
        Source of region proposals.
    regression : bool
        Whether to apply bounding-box regression.
    seed : int
        Random seed.

    Attributes
    ----------
    svm_ : LinearSVM
        Region classifier.
    slopes_ : torch.Tensor
        Box regression weights, `(dim, 4)`.
    intercept_ : torch.Tensor
        Box regression bias, `(4,)`.
    """

    def describe(self, scenes: Scenes, boxes: torch.Tensor) -> torch.Tensor:
        """Return the features, `(images, regions, dim)`, of `boxes`, `(images, regions, 4)`."""
        return pool_pyramid(extract_all(scenes, self._create_extractor(), self.layer), add_context_margin(boxes))

    def _fit_examples(self, scenes: Scenes, examples: Examples) -> None:
        random_keys = torch.rand(
            examples.labels.shape, generator=devices.create_generator(self.seed), device=devices.CPU
        )
        random_keys = random_keys.to(examples.labels.device).where(examples.labels == 0, 2)
        selected = (examples.labels > 0) | ((random_keys.argsort(1).argsort(1) < 8) & (examples.labels == 0))
        # Features are computed for the selected regions only, which saves most of R-CNN's forward passes.
        order = selected.byte().argsort(dim=1, descending=True, stable=True)[:, : int(selected.sum(1).max())]
        boxes = (examples.boxes * selected[..., None]).take_along_dim(order[..., None], 1)
        vectors, labels = self.describe(scenes, boxes)[selected.gather(1, order)], examples.labels[selected].cpu()
        groups = scenes.groups[selected.nonzero()[:, 0].cpu()]
        # C is fixed: held-out losses nearly tie, so rounding errors would select it and make the mAP unstable.
        self.svm_ = LinearSVM(3.0, self.seed).fit(vectors, labels.numpy(), groups)
        self.classes_ = labels.unique()
        ridge = Ridge(0.3).fit(vectors.cpu()[labels > 0].numpy(), examples.targets[selected].cpu()[labels > 0].numpy())
        self.slopes_, self.intercept_ = vectors.new_tensor(ridge.coef_.T), vectors.new_tensor(ridge.intercept_)

    def _score_regions(self, scenes: Scenes, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        vectors = self.describe(scenes, boxes)
        scores = self.svm_.compute_class_scores(vectors.flatten(0, 1)).unflatten(0, boxes.shape[:2])
        return scores, vectors @ self.slopes_ + self.intercept_


class _WarpPass(NetworkPass):
    """Extract pyramid features of each box, cropped and warped to the input size. Padding boxes are skipped."""

    cached = False
    supports_large_batches = supports_device_decoding = False

    def __init__(self, weights: Weights, size: int, layer: str, boxes: Mapping[Scene, torch.Tensor]) -> None:
        super().__init__(weights, size, [layer])
        self.boxes = boxes

    def read_input(self, scene: Scene) -> np.ndarray:
        """Return the warped crops, `(regions, size, size, 4)`. The fourth channel is zero for padding boxes."""
        image, boxes = scene.image(8 * self.input_size).convert("RGBX"), self.boxes[scene]
        crops = np.zeros((len(boxes), self.input_size, self.input_size, 4), np.uint8)
        for row in _has_area(boxes).nonzero()[:, 0].tolist():
            corners = tuple((boxes[row].numpy() * (2 * image.size)).tolist())
            crops[row] = np.asarray(image.resize((self.input_size, self.input_size), Image.Resampling.BICUBIC, corners))
        return crops

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        is_valid = batch[:, :, 0, 0, 3] > 0
        # At least one crop is marked valid, because the network does not accept an empty batch.
        is_valid[0, 0] = True
        maps = super().compute_outputs(batch[is_valid][..., :3])[self.layers[0]].float()
        descriptors = pool_pyramid(maps, maps.new_tensor([0, 0, 1, 1]).expand(len(maps), 1, 4))[:, 0]
        return {
            self.layers[0]: descriptors.new_zeros(*is_valid.shape, descriptors.shape[1]).index_put_(
                (is_valid,), descriptors
            )
        }


@dataclass(eq=False, repr=False)
class RCNN(SPPNet):
    """`SPPNet`'s classifier and regressor, with one forward pass per warped region (Girshick et al., 2014).

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    layer : str
        Name of the backbone layer.
    size : int
        Size of each warped region, in pixels.
    proposals : RegionSource
        Source of region proposals.
    regression : bool
        Whether to apply bounding-box regression.
    seed : int
        Random seed.
    """

    size: int = 64

    def describe(self, scenes: Scenes, boxes: torch.Tensor) -> torch.Tensor:
        """Return the features, `(images, regions, dim)`, of `boxes`, with one forward pass per region."""
        crops = dict(zip(scenes, add_context_margin(boxes).cpu(), strict=True))
        extractor = _WarpPass(find_weights(self.backbone), self.size, self.layer, crops)
        return concatenate_batches(extract_into(lambda outputs: outputs[0][self.layer], scenes, extractor), len(scenes))


@dataclass(eq=False, repr=False)
class FastRCNN(Detector):
    """Joint classification and box regression under one multi-task loss (Girshick, 2015).

    Gradients flow through RoI pooling into a 1 × 1 convolution on the frozen feature map.

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    layer : str
        Name of the backbone layer.
    size : int
        Input image size, in pixels.
    proposals : RegionSource
        Source of region proposals.
    regression : bool
        Whether to apply bounding-box regression.
    seed : int
        Random seed.
    width : int
        Number of filters in the convolution.
    trainer : Trainer
        Optimisation settings.

    Attributes
    ----------
    state_ : dict
        State dict of the trained layers.
    """

    width: int = 64
    trainer: Trainer = field(default_factory=lambda: Trainer(20, 3e-3, batch=4))

    def _build_layers(self, channels: int) -> nn.ModuleDict:
        with devices.seed_global_generators(self.seed):
            layers = {
                "conv": nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, self.width), nn.ReLU()),
                "dense": nn.Sequential(nn.Linear(16 * self.width, 4 * self.width), nn.ReLU(), nn.Dropout(0.3)),
                "outputs": nn.Linear(4 * self.width, len(self.classes_) + 4),
            }
            return nn.ModuleDict(layers).to(devices.get_device())

    def _run_layers(self, net: Any, maps: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return class logits and regression deltas. The network outputs the deltas multiplied by 5."""
        outputs = net.outputs(net.dense(roi_pool(net.conv(maps), add_context_margin(boxes), 4))).float()
        return outputs[..., 4:], outputs[..., :4] / 5

    def _fit_examples(self, scenes: Scenes, examples: Examples) -> None:
        maps = extract_all(scenes, self._create_extractor(), self.layer)
        self.classes_ = torch.arange(int(examples.labels.max()) + 1, device=devices.CPU)
        net = self._build_layers(maps.shape[3])

        def compute_loss(rows: torch.Tensor) -> torch.Tensor:
            labels, (scores, deltas) = examples.labels[rows], self._run_layers(net, maps[rows], examples.boxes[rows])
            class_loss = cross_entropy(scores.flatten(0, 1), labels.flatten(), ignore_index=-1, reduction="sum")
            box_loss = smooth_l1_loss(5 * deltas, 5 * examples.targets[rows], reduction="none").sum(2) * (labels > 0)
            return (class_loss + box_loss.sum()) / labels.numel()

        self.trainer.train(net, compute_loss, len(maps), devices.create_generator(self.seed))
        self.state_ = dict(net.state_dict())

    @torch.no_grad()
    def _score_regions(self, scenes: Scenes, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = extract_all(scenes, self._create_extractor(), self.layer)
        net = self._build_layers(maps.shape[3]).eval()
        net.load_state_dict(self.state_)
        scores, deltas = zip(
            *(self._run_layers(net, *batch) for batch in zip(maps.split(4), boxes.split(4), strict=True)), strict=True
        )
        return torch.cat(scores).softmax(2), torch.cat(deltas)
