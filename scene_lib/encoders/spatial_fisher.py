"""A Fisher vector for each region or scale of an image, all from one mixture (Perronnin et al., 2010).

A tile is one of the rectangles into which the lines of all the grids cut the image. Each region is a union of tiles.
"""

from dataclasses import replace

import torch

from scene_lib.encoders.fisher import FisherVector, compute_fisher_vectors
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.regions import Grids, build_tiling
from scene_lib.features.local import LocalBatch


class SpatialFisherVector(FisherVector):
    """One Fisher vector per region. The default regions are the image, three horizontal bands and four quadrants.

    Parameters
    ----------
    components : int, default=64
        Number of mixture components.
    grids : sequence of (rows, columns), default=((1, 1), (3, 1), (2, 2))
        Grids whose cells are the pooling regions.
    improved : bool, default=True
        Whether to apply the signed square root and L2 normalisation to each region.
    samples : int, default=64000
        Maximum number of descriptors sampled for fitting.
    rounds : int, default=20
        Number of EM iterations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    Tensor of shape (images, regions * 2 * components * dim)
        From `transform`: concatenated vectors; zero for an empty region.

    Attributes
    ----------
    gmm_ : GaussianMixture
        The fitted mixture.
    """

    def __init__(
        self,
        components: int = 64,
        grids: Grids = ((1, 1), (3, 1), (2, 2)),
        improved: bool = True,
        samples: int = 64_000,
        rounds: int = 20,
        seed: int = 0,
    ) -> None:
        super().__init__(components, improved, samples, rounds, seed)
        self.grids = grids

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        layout = build_tiling(self.grids, batch.mask.device)
        descriptors, mask = layout.group_by_tile(batch)
        # Before normalisation a Fisher vector is a mean, so a region's is the weighted mean of its tiles' vectors.
        tile_vectors = torch.stack(
            [compute_fisher_vectors(*image, self.gmm_.mixture) for image in zip(descriptors, mask, strict=True)]
        )
        sizes = layout.members * mask.sum(2)[:, None]
        regions = (sizes / sizes.sum(2, keepdim=True).clamp_min(1)) @ tile_vectors
        return (normalise_vectors(regions, power=0.5) if self.improved else regions).flatten(1)


class CentredPyramid(FisherVector):
    """Fisher vectors of the whole image, its four quadrants and its centre (Gao et al., 2015), each normalised.

    Parameters
    ----------
    components, improved, samples, rounds, seed
        As in `FisherVector`.

    Returns
    -------
    Tensor of shape (images, 6 * 2 * components * dim)
        From `transform`: the concatenated vectors, divided by `√6`.

    Attributes
    ----------
    gmm_ : GaussianMixture
        The fitted mixture.
    """

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        layout, encode_region = build_tiling(((2, 2),), batch.mask.device), super()._encode_batch
        tile_indices, centre = layout.assign_tiles(batch), ((batch.positions - 0.5).abs() < 0.2501).all(2)
        masks = [batch.mask, *(tile_indices == index for index in range(layout.tiles)), batch.mask & centre]
        return torch.cat([encode_region(replace(batch, mask=mask)) for mask in masks], 1) / len(masks) ** 0.5


class ScaleBalancedFisher(FisherVector):
    """The mean of each scale's unit Fisher vector (Yoo et al., 2015), so that the many fine patches do not dominate.

    Parameters
    ----------
    components, improved, samples, rounds, seed
        As in `FisherVector`.

    Returns
    -------
    Tensor of shape (images, 2 * components * dim)
        From `transform`: unit vectors.

    Attributes
    ----------
    gmm_ : GaussianMixture
        The fitted mixture.
    """

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        mixture = self.gmm_.mixture
        total = batch.descriptors.new_zeros(len(batch.mask), 2 * mixture.means.numel())
        for scale in batch.split_by_scale():
            total += normalise_vectors(compute_fisher_vectors(scale.descriptors, scale.mask, mixture))
        return normalise_vectors(total, power=0.5 if self.improved else 1)
