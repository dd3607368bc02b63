"""Deep sparse coding (He et al., 2014): layers of lasso codes, joined by a sparse-to-dense step.

Sparse codes make poor lasso inputs: they are high-dimensional, and change abruptly from one patch to the next.
So the codes of each window are max-pooled, and a linear map `W` embeds the result `p` in few dimensions.
`W` minimises a contrastive loss over pairs of windows of one image. With `d = ‖(p - p') W‖`, it is

    d²                      if the windows are adjacent,
    max(0, margin - d)²     if not.

The embedded windows are the next layer's descriptors. The image's vector concatenates the pyramids of all the layers.

An atom is a row of the dictionary, and a code is a vector's coefficients on the atoms. `Codes` stores sparse codes as
the atom indices and values of each row.
"""

from typing import Any, Self

import torch

from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.encoders.pca import compute_principal_axes
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import Dictionary
from scene_lib.encoders.sparse.pooling import pool_codes
from scene_lib.encoders.sparse.windows import compute_window_indices, gather_windows, make_window_batch, sample_images
from scene_lib.features.local import LocalBatch, LocalFeatures
from scene_lib.parts import Step, validate_counts, validate_positive
from scene_lib.runtime.devices import CPU, create_generator
from scene_lib.training import minimise_loss

LEARNING_RATE = 0.003


def pool_windows(codes: Codes, window_indices: torch.Tensor, image_count: int, atom_count: int) -> torch.Tensor:
    """Max-pool the absolute coefficients in each window.

    Parameters
    ----------
    codes : Codes
        Sparse codes of the points.
    window_indices : Tensor of shape (rows, columns, window_size²)
        Output of `compute_window_indices`.
    image_count : int
        Number of images that `codes` covers.
    atom_count : int
        Number of dictionary atoms.

    Returns
    -------
    Tensor of shape (images, rows, columns, atom_count)
        L2-normalised pooled codes.
    """
    indices, values = (
        gather_windows(tensor.unflatten(0, (image_count, -1)), window_indices).flatten(3) for tensor in codes
    )
    return normalise_vectors(
        values.new_zeros(*values.shape[:3], atom_count).scatter_reduce_(3, indices, values.abs(), "amax")
    )


def compute_contrastive_loss(differences: torch.Tensor, adjacent: torch.Tensor, margin: float) -> torch.Tensor:
    """Compute the mean contrastive loss of pairs of embeddings.

    Parameters
    ----------
    differences : Tensor of shape (pairs, dim)
        Difference between the embeddings of each pair.
    adjacent : Tensor of shape (pairs,)
        True for a pair of adjacent windows.
    margin : float
        Margin of the hinge loss.

    Returns
    -------
    Tensor of shape ()
        The mean loss.
    """
    distances = torch.linalg.vector_norm(differences, dim=1)
    return distances.where(adjacent, (margin - distances).relu()).square().mean()


def fit_embedding(
    maps: torch.Tensor, dimensions: int, margin: float, epochs: int, rng: torch.Generator
) -> torch.Tensor:
    """Fit the linear embedding `W` by gradient descent on the contrastive loss, from a PCA initialisation.

    Parameters
    ----------
    maps : Tensor of shape (images, rows, columns, atoms)
        Pooled codes.
    dimensions : int
        Maximum embedding dimension.
    margin : float
        Margin of the hinge loss.
    epochs : int
        Number of passes over the training data.
    rng : Generator
        Random number generator, on the CPU.

    Returns
    -------
    Tensor of shape (atoms, k)
        The matrix `W`, with `k <= dimensions`.
    """
    _, height, width, _ = maps.shape
    pooled = maps.flatten(0, 2)

    def draw_integers(low: int, high: int, count: int) -> torch.Tensor:
        return torch.randint(low, high, (count,), generator=rng, device=CPU).to(maps.device)

    def compute_loss(rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        image, y, x = rows // (height * width), rows // width % height, rows % width
        # Draw half of the partners from the adjacent windows, and half uniformly from the image.
        is_local = draw_integers(0, 2, len(rows)).bool()
        partner_y, partner_x = (
            (coordinate + draw_integers(-1, 2, len(rows)))
            .clamp(0, size - 1)
            .where(is_local, draw_integers(0, size, len(rows)))
            for coordinate, size in ((y, height), (x, width))
        )
        adjacent = (partner_y - y).abs().maximum((partner_x - x).abs()) <= 1
        return compute_contrastive_loss((pooled[rows] - maps[image, partner_y, partner_x]) @ weights, adjacent, margin)

    sample = pooled[draw_integers(0, len(pooled), min(len(pooled), 8192))]
    axes, _ = compute_principal_axes(sample - sample.mean(0), dimensions)
    return minimise_loss(compute_loss, [axes], len(pooled), epochs, LEARNING_RATE, rng)[0]


class DeepCodes(Step):
    """Multi-layer sparse coding of descriptors on a regular grid.

    Embedded windows are centred and L2-normalised, so that one `penalty` suits every layer.

    Parameters
    ----------
    atoms : int, default=1024
        Number of dictionary atoms.
    layers : int, default=2
        Number of sparse coding layers.
    dimensions : int, default=64
        Dimension of the embedding between layers.
    penalty : float, default=0.25
        Weight of the L1 penalty.
    window : int, default=3
        Height and width of a pooling window, in descriptors.
    stride : int, default=2
        Distance between windows, in descriptors.
    margin : float, default=1.0
        Margin of the hinge loss.
    levels : int, default=3
        Number of spatial pyramid levels; level `l` has `4**l` regions.
    images : int, default=100
        Maximum number of images sampled for fitting.
    rounds : int, default=16
        Number of dictionary learning iterations per layer.
    epochs : int, default=2
        Number of training epochs per embedding.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    dictionaries_ : list of Dictionary
        One dictionary per layer.
    embeddings_ : list of (Tensor, Tensor)
        For each layer except the last, `W` and the mean embedded window.
    """

    # A rounding error can change the outcome of `fit`, as another seed would.
    chaotic = True

    def __init__(
        self,
        atoms: int = 1024,
        layers: int = 2,
        dimensions: int = 64,
        penalty: float = 0.25,
        window: int = 3,
        stride: int = 2,
        margin: float = 1.0,
        levels: int = 3,
        images: int = 100,
        rounds: int = 16,
        epochs: int = 2,
        seed: int = 0,
    ) -> None:
        self.atoms = atoms
        self.layers = layers
        self.dimensions = dimensions
        self.penalty = penalty
        self.window = window
        self.stride = stride
        self.margin = margin
        self.levels = levels
        self.images = images
        self.rounds = rounds
        self.epochs = epochs
        self.seed = seed

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        """Fit to the training images' descriptors `X` and return `self`. `y` is ignored."""
        validate_counts(self, "layers", "dimensions", "window", "stride", "levels", "images", "epochs")
        validate_positive(self, "margin")
        rng = create_generator(self.seed)
        batches = sample_images(X, self.images, rng)
        self.dictionaries_: list[Dictionary] = []
        self.embeddings_: list[tuple[torch.Tensor, torch.Tensor]] = []
        for layer in range(self.layers):
            points = torch.cat([batch.descriptors[batch.mask] for batch in batches])
            self.dictionaries_.append(Dictionary(self.atoms, self.penalty, self.rounds, seed=self.seed).fit(points))
            if layer + 1 < self.layers:
                pooled = [self._pool_layer_codes(batch, self._encode_layer(layer, batch)) for batch in batches]
                maps = torch.cat([batch_maps for _, batch_maps in pooled])
                weights = fit_embedding(maps, self.dimensions, self.margin, self.epochs, rng)
                self.embeddings_.append((weights, maps.mean((0, 1, 2)) @ weights))
                batches = [
                    self._embed_windows(layer, batch, *windows) for batch, windows in zip(batches, pooled, strict=True)
                ]
        return self

    def transform(self, X: LocalFeatures) -> torch.Tensor:
        """Encode each image as one vector.

        Parameters
        ----------
        X : LocalFeatures
            Local descriptors of each image.

        Returns
        -------
        Tensor of shape (images, layers * regions * atoms)
            Unit vectors.
        """
        return X.pool(self._encode_batch)

    def _encode_batch(self, batch: LocalBatch) -> torch.Tensor:
        pyramids = []
        for layer in range(self.layers):
            codes = self._encode_layer(layer, batch)
            pyramids.append(pool_codes(batch, codes, self.atoms, self.levels).flatten(1))
            if layer + 1 < self.layers:
                batch = self._embed_windows(layer, batch, *self._pool_layer_codes(batch, codes))
        return normalise_vectors(torch.cat(pyramids, 1))

    def _encode_layer(self, layer: int, batch: LocalBatch) -> Codes:
        return self.dictionaries_[layer].code(batch.mask_descriptors().flatten(0, 1))

    def _pool_layer_codes(self, batch: LocalBatch, codes: Codes) -> tuple[torch.Tensor, torch.Tensor]:
        window_indices = compute_window_indices(batch, self.window, self.stride)
        return window_indices, pool_windows(codes, window_indices, len(batch.mask), self.atoms)

    def _embed_windows(
        self, layer: int, batch: LocalBatch, window_indices: torch.Tensor, maps: torch.Tensor
    ) -> LocalBatch:
        weights, centre = self.embeddings_[layer]
        return make_window_batch(batch, window_indices, normalise_vectors(maps @ weights - centre))
