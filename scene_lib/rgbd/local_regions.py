"""LM-CNN (Cai and Shao, 2019): the most discriminative proposals of both modalities, fused region by region.

The modalities are colour and depth. A region source is a transformer from images to scored boxes, `Regions`. A stream
is a transformer from images to a list of input tensors for a head, the model that a `Network` trains. `net.early` is
true in the first of the two training stages.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize, one_hot

from scene_lib.classifiers.tuning import compute_balanced_weights, encode_labels
from scene_lib.data.scenes import Scenes, as_scenes
from scene_lib.encoders.kmeans import KMeans
from scene_lib.networks.head import Inputs, Readout, Shapes, Targets, get_channel_count, pool_globally
from scene_lib.parts import Step, validate_counts
from scene_lib.regions.boxes import Regions
from scene_lib.regions.pooling import roi_pool
from scene_lib.rgbd.embeddings import TwoRounds

CHUNK_SIZE, MAX_IMAGES = 128, 400


def compute_purity(clusters: torch.Tensor, labels: np.ndarray, cluster_count: int) -> torch.Tensor:
    """Compute one minus each cluster's normalised class entropy, with balanced classes and add-one smoothing.

    Parameters
    ----------
    clusters : Tensor of shape (rows,)
        Cluster indices.
    labels : ndarray of shape (rows,)
        Class indices.
    cluster_count : int
        Number of clusters.

    Returns
    -------
    Tensor of shape (cluster_count,)
        Purities in [0, 1].
    """
    members = (
        one_hot(clusters.new_tensor(labels))
        * clusters.new_tensor(compute_balanced_weights(labels), dtype=torch.float32)[:, None]
    )
    class_fractions = normalize(one_hot(clusters, cluster_count).T.float() @ members + 1, 1, dim=1)
    return (1 - torch.special.entr(class_fractions).sum(1) / np.log(max(2, class_fractions.shape[1]))).clamp_min(0)


@dataclass(eq=False, repr=False)
class RankedProposals(Step):
    """Selects the proposals that belong to the clusters of highest class purity, packed for a head.

    Parameters
    ----------
    sources : Sequence[Any]
        The region sources whose proposals are combined.
    maps : Sequence[Any]
        The streams whose RoI-pooled feature maps describe a proposal.
    count : int, default=8
        Maximum number of proposals for each image.
    clusters : int, default=64
        Number of k-means clusters.
    ranked : bool, default=True
        Whether to rank by purity. If False, by the source's score, which for selective search is the area.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    codebook_ : KMeans
        The clustering of the training proposals.
    purity_ : Tensor of shape (clusters,)
        Each cluster's purity.
    """

    standardise_outputs: ClassVar[bool] = False

    sources: Sequence[Any]
    maps: Sequence[Any]
    count: int = 8
    clusters: int = 64
    ranked: bool = True
    seed: int = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        validate_counts(self, "count", "clusters")
        scenes = as_scenes(X)
        labels, rows = encode_labels(y, len(scenes))[1], np.random.RandomState(self.seed).permutation(len(scenes))
        for part in (*self.sources, *self.maps):
            part.fit(scenes, labels)
        regions, vectors = zip(*self._describe_proposals(scenes[rows[:MAX_IMAGES]]), strict=True)
        mask = torch.cat([chunk.mask for chunk in regions])
        points = torch.cat(vectors)[mask]
        self.codebook_ = KMeans(min(self.clusters, len(points)), 10, self.seed).fit(points)
        proposal_labels = np.repeat(labels[rows[:MAX_IMAGES]], mask.sum(1).tolist())
        self.purity_ = compute_purity(self.codebook_.predict(points), proposal_labels, self.clusters)
        return self

    def _describe_proposals(self, scenes: Scenes) -> Iterator[tuple[Regions, torch.Tensor]]:
        for start in range(0, len(scenes), CHUNK_SIZE):
            chunk = scenes[start : start + CHUNK_SIZE]
            regions = Regions.concatenate_sets([source.transform(chunk) for source in self.sources])
            maps = [stream.transform(chunk)[0].to(regions.boxes.device) for stream in self.maps]
            yield (
                regions,
                torch.cat([normalize(roi_pool(feature_maps, regions.boxes), dim=2) for feature_maps in maps], 2),
            )

    def transform(self, X: Any) -> list[torch.Tensor]:
        kept = []
        for regions, vectors in self._describe_proposals(as_scenes(X)):
            purities = self.purity_[self.codebook_.predict(vectors.flatten(0, 1))].view_as(regions.scores)
            kept.append(
                Regions.select_top(self.count, regions.boxes, purities if self.ranked else regions.scores, regions.mask)
            )
        return [torch.cat([chunk.to_tensor() for chunk in kept]).cpu()]


@dataclass(eq=False, repr=False)
class ObjectLevelFusion(TwoRounds):
    """Fuses the modalities in each region, and classifies the mean fused region with the global features.

    The inputs are each modality's feature map, followed by the regions. The first stage trains one layer for each
    modality on single regions, with their image's label. The second trains the fusion layer and the classifier.

    Parameters
    ----------
    width : int, default=256
        Dimension of a region's embedding.
    dropout : float, default=0.6
        Probability of dropping each of a classifier's input channels in training.
    """

    width: int = 256
    dropout: float = 0.6

    def layers(self, shapes: Shapes, classes: int) -> nn.ModuleDict:
        validate_counts(self, "width")
        dims = [get_channel_count(self, shape) for shape in shapes[:-1]]
        return self.build_modules(
            local=nn.ModuleList(nn.Linear(dim, self.width) for dim in dims),
            own=nn.ModuleList(Readout(self.width, classes, self.dropout) for _ in dims),
            fuse=nn.Linear(len(dims) * self.width, self.width),
            readout=Readout(sum(dims) + self.width, classes, self.dropout),
        )

    def get_trainable_modules(self, net: Any) -> nn.Module:
        return nn.ModuleList([net.local, net.own] if net.early else [net.fuse, net.readout])

    def _embed_regions(self, net: Any, inputs: Inputs) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Return each modality's region embeddings, and the weights that average over the valid regions."""
        regions = Regions.from_tensor(inputs[-1])
        embeddings = [
            layer(roi_pool(maps, regions.boxes)).relu() for layer, maps in zip(net.local, inputs[:-1], strict=True)
        ]
        return embeddings, normalize(regions.mask.float(), 1, dim=1)[..., None]

    def compute_features(self, net: Any, inputs: Inputs) -> list[torch.Tensor]:
        embeddings, region_weights = self._embed_regions(net, inputs)
        fused = (region_weights * net.fuse(torch.cat(embeddings, 2)).relu()).sum(1)
        return [
            (region_weights * torch.cat(embeddings, 2)).sum(1),
            torch.cat([*map(pool_globally, inputs[:-1]), fused], 1),
        ]

    def scores(self, net: Any, inputs: Inputs) -> torch.Tensor:
        if not net.early:
            return net.readout(self.compute_features(net, inputs)[-1])
        embeddings, region_weights = self._embed_regions(net, inputs)
        return torch.stack(
            [
                (region_weights * classifier(embedding)).sum(1)
                for classifier, embedding in zip(net.own, embeddings, strict=True)
            ]
        ).sum(0)

    def loss(self, net: Any, inputs: Inputs, targets: Targets) -> torch.Tensor:
        if not net.early:
            return super().loss(net, inputs, targets)
        embeddings, region_weights = self._embed_regions(net, inputs)
        region_count = region_weights.shape[1]
        region_targets = Targets(
            targets.labels.repeat_interleave(region_count), targets.weights.repeat_interleave(region_count)
        )
        pairs = zip(net.own, embeddings, strict=True)
        return torch.stack(
            [
                region_targets.compute_loss(
                    classifier(embedding).flatten(0, 1), region_count * region_weights.flatten()
                )
                for classifier, embedding in pairs
            ]
        ).sum()
