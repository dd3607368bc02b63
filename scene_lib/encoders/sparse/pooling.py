"""Spatial pyramid max pooling of the codes of an image's descriptors.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.regions import build_tiling, make_pyramid_grids
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts


def pool_codes(batch: LocalBatch, codes: Codes | torch.Tensor, atom_count: int, levels: int) -> torch.Tensor:
    """Compute each atom's largest absolute coefficient in each region of a spatial pyramid.

    Parameters
    ----------
    batch : LocalBatch
        Padded descriptors of a batch of images.
    codes : Codes or Tensor of shape (images * descriptors, atom_count)
        One row per descriptor, padding included. Dense codes are much slower.
    atom_count : int
        Number of dictionary atoms.
    levels : int
        Number of spatial pyramid levels; level `l` has `4**l` regions.

    Returns
    -------
    Tensor of shape (images, regions, atom_count)
        Pooled codes.
    """
    layout, image_count = build_tiling(make_pyramid_grids(levels), batch.mask.device), len(batch.mask)
    if isinstance(codes, torch.Tensor):
        return layout.pool_maximum(batch, codes.abs().view(image_count, -1, atom_count))
    bin_indices = layout.assign_tiles(batch).view(-1, 1) * atom_count + codes.indices
    maxima = codes.values.new_zeros(image_count, (layout.tiles + 1) * atom_count)
    maxima.scatter_reduce_(1, bin_indices.reshape(image_count, -1), codes.values.abs().reshape(image_count, -1), "amax")
    return torch.stack(
        [
            maxima.view(image_count, -1, atom_count)[:, :-1][:, membership].amax(1)
            for membership in layout.members.bool()
        ],
        1,
    )


class PooledCodes(Step):
    """Base class of encoders that encode each descriptor and max-pool the codes on a spatial pyramid.

    A subclass stores its parameters, including `atoms` and `levels`, and implements `fit` and `code`.
    """

    atoms: int
    levels: int

    def code(self, points: torch.Tensor) -> Codes | torch.Tensor:
        """Encode each point independently of the others.

        Parameters
        ----------
        points : Tensor of shape (points, dim)
            Input vectors.

        Returns
        -------
        Codes or Tensor of shape (points, atoms)
            Sparse or dense codes.
        """
        raise NotImplementedError

    def compute_batch_codes(self, batch: LocalBatch) -> Codes | torch.Tensor:
        """Encode every descriptor of a batch. Override this if a code depends on neighbouring descriptors.

        Parameters
        ----------
        batch : LocalBatch
            Padded descriptors of a batch of images.

        Returns
        -------
        Codes or Tensor of shape (images * descriptors, atoms)
            Sparse or dense codes, padding included.
        """
        return self.code(batch.mask_descriptors().flatten(0, 1))

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, regions * atoms)
            Unit vectors.
        """
        validate_counts(self, "levels")
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        return normalise_vectors(pool_codes(batch, self.compute_batch_codes(batch), self.atoms, self.levels).flatten(1))
