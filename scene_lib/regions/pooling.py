"""Region features by RoI pooling: one forward pass serves all of an image's boxes.

A region source is a transformer from images to scored boxes, `Regions`. `LocalFeatures` contains the local descriptors
of a set of images, and is read one padded `LocalBatch` at a time. A concept is one of the backbone's pre-training
classes. `chaotic` marks an estimator whose `fit` can reach another local optimum after a rounding error.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.nn.functional import linear, normalize, one_hot

from scene_lib.data.scenes import as_scenes
from scene_lib.features.backbone import NetworkPass, NetworkStep
from scene_lib.features.concepts import extract_linear_classifier
from scene_lib.features.extraction import Features
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions, RegionSource, compute_pairwise_iou


def roi_pool(maps: torch.Tensor, boxes: torch.Tensor, bins: int = 1) -> torch.Tensor:
    """Average the feature maps over each bin of each box.

    Each position is weighted by the area that the bin covers, so box coordinates are not quantised.

    Parameters
    ----------
    maps : Tensor of shape (images, height, width, channels)
        Feature maps.
    boxes : Tensor of shape (images, regions, 4)
        Left, top, right and bottom, as fractions of the image.
    bins : int, default=1
        Number of bins along each axis of a box.

    Returns
    -------
    Tensor of shape (images, regions, bins² · channels)
        The pooled features.
    """

    def compute_coverage(low: torch.Tensor, high: torch.Tensor, position_count: int) -> torch.Tensor:
        # A box of zero area pools the position that contains it.
        low = low.clamp(0, 1 - 1e-3)
        bin_edges = low[..., None].lerp(high.maximum(low + 1e-3)[..., None], _build_edges(bins, low))[..., None]
        position_edges = _build_edges(position_count, low)
        covered = (
            bin_edges[:, :, 1:].minimum(position_edges[1:]) - bin_edges[:, :, :-1].maximum(position_edges[:-1])
        ).relu()
        return normalize(covered, 1, dim=3)

    left, top, right, bottom = boxes.unbind(2)
    row_weights, column_weights = (
        compute_coverage(top, bottom, maps.shape[1]),
        compute_coverage(left, right, maps.shape[2]),
    )
    weights = (row_weights[:, :, :, None, :, None] * column_weights[:, :, None, :, None, :]).flatten(4).flatten(1, 3)
    return (weights @ maps.flatten(1, 2)).view(*boxes.shape[:2], -1)


def _build_edges(count: int, like: torch.Tensor) -> torch.Tensor:
    return torch.linspace(0, 1, count + 1, device=like.device)


@dataclass(eq=False, repr=False)
class RegionFeatures(NetworkStep):
    """One local descriptor for each region: `roi_pool` of the backbone's feature map.

    Parameters
    ----------
    source : RegionSource
        The source of the regions.
    backbone : str, default="resnet18"
        Name of the frozen network.
    size : int, default=448
        Height and width, in pixels, to which images are resized.
    bins : tuple[int, ...], default=(1,)
        The grid sizes whose pooled features are concatenated; `(1, 2)` is a spatial pyramid.
    """

    source: RegionSource
    backbone: str = "resnet18"
    size: int = 448
    bins: tuple[int, ...] = (1,)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        validate_counts(self, "size")
        validate_counts(self, "bins", allow_sequence=True)
        self.source.fit(X, y, groups)
        return super().fit(X)

    def transform(self, X: Any) -> LocalFeatures:
        def describe_batch(backbone_outputs: Features, *source_outputs: Features) -> LocalBatch:
            return self.describe_regions(
                self.source.find_regions(len(backbone_outputs["map"]), *source_outputs), backbone_outputs["map"]
            )

        extractor = NetworkPass(self.get_weights(), self.size, ["map"])
        return LocalFeatures.from_extractors(as_scenes(X), describe_batch, extractor, *self.source.get_extractors())

    def describe_regions(self, regions: Regions, maps: torch.Tensor) -> LocalBatch:
        pooled = torch.cat([roi_pool(maps, regions.boxes, bins) / bins for bins in self.bins], 2)
        return LocalBatch(pooled * regions.mask[..., None], regions.centres, regions.sizes[..., 0], regions.mask)


@dataclass(eq=False, repr=False)
class RegionScores(RegionFeatures):
    """Each region's scores for the backbone's pre-training classes, such as ImageNet's objects.

    Parameters
    ----------
    source : RegionSource
        The source of the regions.
    backbone : str, default="resnet18"
        Name of the frozen network.
    size : int, default=448
        Height and width, in pixels, to which images are resized.
    bins : tuple[int, ...], default=(1,)
        The grid sizes whose pooled features are concatenated; `(1, 2)` is a spatial pyramid.
    probabilities : bool, default=True
        Whether the scores are probabilities instead of logits.

    Attributes
    ----------
    concepts_ : Tensor of shape (concepts, channels)
        The weights of the backbone's classifier.
    bias_ : Tensor of shape (concepts,)
        Its bias.
    """

    probabilities: bool = True

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        super().fit(X, y, groups)
        self.concepts_, self.bias_ = extract_linear_classifier(self, as_scenes(X)[:1], self.size)
        return self

    def transform(self, X: Any) -> LocalFeatures:
        logits = super().transform(X).map(lambda pooled: linear(pooled, self.concepts_, self.bias_))
        return logits.map(lambda scores: scores.softmax(2)) if self.probabilities else logits


def cluster_spectrally(affinities: torch.Tensor, mask: torch.Tensor, count: int) -> torch.Tensor:
    """Cluster the nodes of each image's graph (Ng et al., 2001).

    Nodes are embedded by the leading eigenvectors of `D^-½ A D^-½`, and assigned to the nearest of `count` seeds
    that farthest-point sampling selects. With fewer nodes than `count`, some clusters are empty.

    Parameters
    ----------
    affinities : Tensor of shape (images, nodes, nodes)
        The affinity matrices `A`.
    mask : Tensor of shape (images, nodes)
        False for padding.
    count : int
        Number of clusters.

    Returns
    -------
    Tensor of shape (images, nodes, count)
        One-hot cluster assignments; zeros for padding.
    """
    affinities = affinities.where(mask[:, None] & mask[..., None], 0)
    scale = affinities.sum(2).clamp_min(1e-12).rsqrt()
    # Padding gets eigenvalues below all of the graph's.
    normalised = scale[..., None] * affinities * scale[:, None] - 2 * (~mask).diag_embed()
    eigenvectors = torch.linalg.eigh(normalised.cpu().double())[1][..., -count:].float().to(mask.device)
    embeddings = normalize(eigenvectors, dim=2)
    similarities, rows = embeddings @ embeddings.mT, torch.arange(len(mask), device=mask.device)
    seeds = similarities[rows, mask.int().argmax(1), :, None]
    for _ in range(count - 1):
        seeds = torch.cat([seeds, similarities[rows, seeds.amax(2).where(mask, 2).argmin(1), :, None]], 2)
    return one_hot(seeds.argmax(2), count).float() * mask[..., None]


@dataclass(eq=False, repr=False)
class ClusteredRegions(RegionFeatures):
    """Merges each image's regions by spectral clustering (Xie et al., 2017).

    The affinity of two regions is the mean of their IoU and a Gaussian kernel on their L2-normalised features. A
    cluster has its members' mean feature, position and scale.

    Parameters
    ----------
    source : RegionSource
        The source of the regions.
    backbone : str, default="resnet18"
        Name of the frozen network.
    size : int, default=448
        Height and width, in pixels, to which images are resized.
    bins : tuple[int, ...], default=(1,)
        The grid sizes whose pooled features are concatenated; `(1, 2)` is a spatial pyramid.
    clusters : int, default=12
        Maximum number of clusters for each image.
    """

    chaotic = True

    clusters: int = 12

    def describe_regions(self, regions: Regions, maps: torch.Tensor) -> LocalBatch:
        validate_counts(self, "clusters")
        batch = super().describe_regions(regions, maps)
        unit_descriptors = normalize(batch.descriptors, dim=2)
        affinities = (
            compute_pairwise_iou(regions.boxes) + (4 * (unit_descriptors @ unit_descriptors.mT - 1)).exp()
        ) / 2
        member_weights = normalize(cluster_spectrally(affinities, batch.mask, self.clusters).mT, 1, dim=2)
        descriptors, positions, scales = (
            member_weights @ field for field in (batch.descriptors, batch.positions, batch.scales[..., None])
        )
        return LocalBatch(descriptors, positions, scales[..., 0], member_weights.any(2))
