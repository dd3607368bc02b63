"""Regions at high values of a class activation map. The feature map is cached; only the classifier is learned.

A region source is a transformer from images to scored boxes, `Regions`. An extractor is a frozen function from an image
to named tensors. The layer "map" is the backbone's last feature map. `chaotic` marks an estimator whose `fit` can reach
another local optimum after a rounding error.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.nn.functional import avg_pool2d, max_pool2d

from scene_lib.classifiers import LogisticRegression
from scene_lib.features.backbone import GlobalFeature, NetworkPass, NetworkStep
from scene_lib.features.extraction import Extractor, Features
from scene_lib.features.local import LocalBatch
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions, RegionSource, build_square_boxes, validate_fractions


def rescale_to_unit_range(maps: torch.Tensor) -> torch.Tensor:
    """Rescale each map to the range [0, 1]. A constant map becomes zero.

    Parameters
    ----------
    maps : Tensor of shape (images, height, width)
        Activation maps.

    Returns
    -------
    Tensor of shape (images, height, width)
        The rescaled maps.
    """
    maps = maps - maps.amin((1, 2), keepdim=True)
    return maps / maps.amax((1, 2), keepdim=True).clamp_min(1e-12)


@dataclass(eq=False, repr=False)
class ActivationMap(NetworkStep):
    """Grad-CAM for the class predicted by a linear probe on the globally average-pooled feature map.

    The probe is fitted to the training images, so their maps nearly always show the true class; those of new images
    may not.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Name of the frozen network.
    size : int, default=448
        Height and width, in pixels, to which images are resized.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    probe_ : LogisticRegression
        The linear probe.
    """

    chaotic = True

    backbone: str = "resnet18"
    size: int = 448
    seed: int = 0

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        super().fit(X)
        means = GlobalFeature(self.backbone, ("map",), self.size).transform(X)
        self.probe_ = LogisticRegression(seed=self.seed).fit(means, y, groups)
        return self

    def get_extractors(self) -> list[Extractor]:
        return [NetworkPass(self.get_weights(), self.size, ["map"])]

    def compute_channel_weights(self, maps: torch.Tensor) -> torch.Tensor:
        """Return the predicted class's weights, `(images, 1, 1, channels)`, proportional to Grad-CAM's."""
        predictions = self.probe_.compute_class_scores(maps.mean((1, 2))).argmax(1)
        return self.probe_.coefficients_.T[predictions][:, None, None]

    def compute_heatmaps(self, maps: torch.Tensor) -> torch.Tensor:
        """Compute the heatmaps.

        Parameters
        ----------
        maps : Tensor of shape (images, height, width, channels)
            Feature maps.

        Returns
        -------
        Tensor of shape (images, height, width)
            Values in [0, 1].
        """
        return rescale_to_unit_range((maps * self.compute_channel_weights(maps)).sum(3).relu())


@dataclass(eq=False, repr=False)
class HotSpots(ActivationMap, RegionSource):
    """Squares centred where the Grad-CAM value and its 3 × 3 mean both reach a threshold (Xia et al., 2019).

    An isolated high value is treated as noise. The highest-scoring position is always selected.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Name of the frozen network.
    size : int, default=448
        Height and width, in pixels, to which images are resized.
    seed : int, default=0
        Seed of the random draws.
    width : float, default=0.25
        The squares' width, as a fraction of the image.
    threshold : float, default=0.5
        Minimum score of a position, in [0, 1].
    count : int, default=64
        Maximum number of regions for each image.

    Attributes
    ----------
    probe_ : LogisticRegression
        The linear probe.
    """

    width: float = 0.25
    threshold: float = 0.5
    count: int = 64

    def find_regions(self, image_count: int, *outputs: Features) -> Regions:
        validate_fractions(self, "width")
        validate_fractions(self, "threshold", allow_zero=True)
        validate_counts(self, "count")
        heatmaps = self.compute_heatmaps(outputs[0]["map"])
        scores = self.score_positions(heatmaps).flatten(1)
        selected = (scores >= self.threshold).scatter(1, scores.argmax(1, keepdim=True), True)
        centres = LocalBatch.from_maps(heatmaps[..., None]).positions
        return Regions.select_top(self.count, build_square_boxes(centres, self.width), scores, selected)

    def score_positions(self, heatmaps: torch.Tensor) -> torch.Tensor:
        """Compute the score of each position, which is compared with `threshold`."""
        return heatmaps.minimum(avg_pool2d(heatmaps, 3, 1, 1, count_include_pad=False))


class Peaks(HotSpots):
    """Squares centred on the local maxima of a class activation map that reach a threshold (Zhao and Larson, 2018).

    The map omits the classifier's negative weights. Its global maximum is always selected.

    Parameters
    ----------
    backbone : str, default="resnet18"
        Name of the frozen network.
    size : int, default=448
        Height and width, in pixels, to which images are resized.
    seed : int, default=0
        Seed of the random draws.
    width : float, default=0.25
        The squares' width, as a fraction of the image.
    threshold : float, default=0.5
        Minimum score of a position, in [0, 1].
    count : int, default=64
        Maximum number of regions for each image.

    Attributes
    ----------
    probe_ : LogisticRegression
        The linear probe.
    """

    def compute_heatmaps(self, maps: torch.Tensor) -> torch.Tensor:
        return rescale_to_unit_range((maps * self.compute_channel_weights(maps).relu()).sum(3))

    def score_positions(self, heatmaps: torch.Tensor) -> torch.Tensor:
        return heatmaps.where(heatmaps == max_pool2d(heatmaps, 3, 1, 1), -1)
