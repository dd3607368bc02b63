"""Semantic segmentation from a frozen backbone's feature maps. The papers also fine-tune the backbone.

The layer "map" is the backbone's last feature map, and "stage:-2" is the output of its second stage from the top. A
stream is a step that extracts such maps. `Objects` contains one image's boxes, labels and scores. `Part` is the base
class of the library's estimators. `chaotic` marks an estimator whose fit a rounding error can lead to another local
optimum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

from scene_lib.applications.boxes import Objects, validate_ground_truth
from scene_lib.applications.masks import DenseCRF, fill_boxes, rasterise_boxes, resize_maps
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.features.backbone import resize_to_square
from scene_lib.networks.maps import Maps
from scene_lib.parts import Part
from scene_lib.runtime import devices
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.workers import map_in_threads
from scene_lib.training import Trainer

SKIP_LAYERS = ("map", "stage:-2", "stage:-3")


@dataclass(eq=False, repr=False)
class UsualMask(Part):
    """Baseline that predicts each pixel's most frequent training class.

    Attributes
    ----------
    mask_ : torch.Tensor
        Most frequent class index of each pixel, `(height, width)`.
    """

    def fit(self, X: Any, y: torch.Tensor) -> Self:
        self.mask_ = y.mode(0).values
        return self

    def predict(self, X: Any, size: Sequence[int]) -> torch.Tensor:
        return _resize_masks(self.mask_[None], size).expand(len(as_scenes(X)), -1, -1)


def _resize_masks(masks: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    return interpolate(masks[:, None].byte(), tuple(size), mode="nearest-exact")[:, 0]


@dataclass(eq=False, repr=False)
class FCN(Part):
    """Sum the upsampled 1 × 1 convolution scores of several layers (Long et al., 2015).

    With hidden units, this is a perceptron on hypercolumns (Hariharan et al., 2015). Upsampling is linear, so the
    first layer runs at each map's native resolution. `fit` takes masks `(images, height, width)` of class indices
    below 256.

    Parameters
    ----------
    layers : Sequence[str]
        Names of the backbone layers.
    hidden : int
        Number of hidden units; 0 for a linear classifier.
    crf : DenseCRF | None
        Optional refinement of the predictions.
    backbone : str
        Name of the pretrained backbone.
    size : int
        Input image size, in pixels.
    trainer : Trainer
        Optimisation settings.
    seed : int
        Random seed.

    Attributes
    ----------
    classes_ : int
        Number of classes.
    """

    chaotic = True

    layers: Sequence[str] = SKIP_LAYERS
    hidden: int = 0
    crf: DenseCRF | None = None
    backbone: str = "resnet18"
    size: int = 224
    trainer: Trainer = field(default_factory=lambda: Trainer(16, 1e-2, batch=8))
    seed: int = 0

    @devices.use_exact_cudnn()
    def fit(self, X: Any, y: torch.Tensor) -> Self:
        scenes = as_scenes(X)
        if y.ndim != 3 or len(y) != len(scenes) or not 0 <= int(y.min()) <= int(y.max()) < 256:
            raise InputError(f"Expected a mask of class indices in 0…255 for each of the {len(scenes)} images.")
        self.classes_ = int(y.max()) + 1
        maps, masks = self._extract_maps(scenes), _resize_masks(y, self.grid).long().to(devices.get_device())
        net = self._build_layers(maps)

        def compute_loss(rows: torch.Tensor) -> torch.Tensor:
            logits = self._run_layers(net, [feature_map[rows] for feature_map in maps])
            return cross_entropy(logits.float().flatten(0, 2), masks[rows].flatten())

        self.trainer.train(net, compute_loss, len(scenes), devices.create_generator(self.seed))
        self.state_ = dict(net.state_dict())
        return self

    @property
    def grid(self) -> tuple[int, int]:
        """Height and width of the output grid."""
        return self.size // 8, self.size // 8

    @devices.use_exact_cudnn()
    @torch.no_grad()
    def predict_logits(self, X: Any) -> torch.Tensor:
        """Return class logits, `(images, height, width, classes)`, at the resolution of `grid`."""
        check_is_fitted(self)
        maps = self._extract_maps(as_scenes(X))
        net = self._build_layers(maps).eval()
        net.load_state_dict(self.state_)
        return torch.cat(
            [
                self._run_layers(net, batch)
                for batch in zip(*(feature_map.split(16) for feature_map in maps), strict=True)
            ]
        )

    def predict(self, X: Any, size: Sequence[int]) -> torch.Tensor:
        """Predict segmentation masks.

        Parameters
        ----------
        X : Any
            Images.
        size : Sequence[int]
            Output height and width.

        Returns
        -------
        torch.Tensor
            Class indices on the CPU, uint8, `(images, *size)`.
        """
        refined = _apply_crf(self.predict_logits(X), as_scenes(X), self.crf)
        return torch.stack([resize_maps(logits[None], size)[0].argmax(2).byte().cpu() for logits in refined])

    def _extract_maps(self, scenes: Scenes) -> list[torch.Tensor]:
        stream = Maps(self.backbone, (self.size,), self.layers).fit(scenes)
        # The stream is not saved with the model, so the resampling filter is fixed, as it is for the detectors.
        stream.interpolation_ = "bicubic"
        maps = stream.transform(scenes)
        return [
            nn.functional.layer_norm(feature_map.to(devices.get_device()), feature_map.shape[3:])
            for feature_map in maps
        ]

    def _build_layers(self, maps: Sequence[torch.Tensor]) -> nn.ModuleDict:
        with devices.seed_global_generators(self.seed):
            projections = nn.ModuleList(
                nn.Linear(feature_map.shape[3], self.hidden or self.classes_) for feature_map in maps
            )
            output_layers = [nn.ReLU(), nn.Linear(self.hidden, self.classes_)] if self.hidden else []
            return nn.ModuleDict({"each": projections, "top": nn.Sequential(*output_layers)}).to(devices.get_device())

    def _run_layers(self, net: Any, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        return net.top(
            sum(resize_maps(layer(feature_map), self.grid) for layer, feature_map in zip(net.each, maps, strict=True))
        )


@dataclass(eq=False, repr=False)
class FromBoxes(Part):
    """Train a segmenter from bounding boxes (Papandreou et al., 2015; Dai et al., 2015).

    Training starts on filled boxes. Each iteration relabels the training images, restricting a position to
    background or the class of a box that contains it, and retrains.

    Parameters
    ----------
    network : FCN
        Segmenter to train.
    rounds : int
        Number of relabelling iterations.
    bias : float
        Subtracted from the background logit during relabelling.
    crf : DenseCRF
        Refinement applied before relabelling.

    Attributes
    ----------
    masks_ : torch.Tensor
        Final pseudo-labels, `(images, height, width)`.
    """

    network: FCN = field(default_factory=lambda: FCN(hidden=64))
    rounds: int = 1
    bias: float = 2.0
    crf: DenseCRF = field(default_factory=DenseCRF)

    def fit(self, X: Any, y: Sequence[Objects]) -> Self:
        scenes, grid = as_scenes(X), self.network.grid
        validate_ground_truth(y, len(scenes))
        self.masks_ = torch.stack([fill_boxes(objects, grid) for objects in y])
        self.network.fit(scenes, self.masks_)
        for _ in range(self.rounds):
            refined = _apply_crf(self.network.predict_logits(scenes), scenes, self.crf)
            self.masks_ = torch.stack([self._relabel_image(*pair) for pair in zip(refined, y, strict=True)])
            self.network.fit(scenes, self.masks_)
        return self

    def predict(self, X: Any, size: Sequence[int]) -> torch.Tensor:
        return self.network.predict(X, size)

    def _relabel_image(self, logits: torch.Tensor, objects: Objects) -> torch.Tensor:
        """Return each position's best class among background and the labels of the boxes that contain it."""
        grid, classes = self.network.grid, torch.arange(logits.shape[2], device=devices.CPU)
        box_masks = rasterise_boxes(objects, grid)[..., None]
        inside_box = (box_masks & (objects.labels[:, None, None, None] == classes)).any(0)
        scores = resize_maps(logits[None], grid)[0].cpu() - self.bias * (classes == 0)
        return scores.where(inside_box | (classes == 0), -torch.inf).argmax(2)


def _apply_crf(logits: torch.Tensor, scenes: Scenes, crf: DenseCRF | None) -> Iterator[torch.Tensor]:
    """Yield each image's `logits`, refined by `crf` unless it is None."""
    if crf is None:
        return iter(logits)
    pairs = list(zip(logits, scenes, strict=True))
    return map_in_threads(lambda pair: crf(pair[0], logits.new_tensor(resize_to_square(pair[1], crf.side))), pairs)
