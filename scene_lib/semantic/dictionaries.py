"""Dictionaries whose atoms are associated with classes.

An atom is one row of a dictionary. `LocalFeatures` contains the local descriptors of a set of images, which are read in
batches. `chaotic` marks an estimator whose `fit` can reach another local optimum after a rounding error.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.nn.functional import normalize, one_hot

from scene_lib.encoders.kmeans import KMeans
from scene_lib.encoders.sparse.codes import Codes
from scene_lib.encoders.sparse.dictionary import (
    BATCH_SIZE,
    Moments,
    compute_code_moments,
    fit_dictionary,
    initialise_atoms,
)
from scene_lib.encoders.sparse.lasso import lasso
from scene_lib.encoders.sparse.llc import LocalLinearCodes
from scene_lib.encoders.sparse.pooling import PooledCodes
from scene_lib.features.local import LocalFeatures
from scene_lib.parts import validate_counts, validate_positive
from scene_lib.runtime.devices import create_generator
from scene_lib.semantic.samples import sample_by_class


def _allocate_atoms(atom_count: int, class_count: int) -> list[int]:
    """Divide `atom_count` among the classes as evenly as possible."""
    return [atom_count // class_count + (index < atom_count % class_count) for index in range(class_count)]


@dataclass(eq=False, repr=False)
class LabelConsistentCodes(PooledCodes):
    """Lasso codes on a label-consistent dictionary (Jiang et al., 2011).

    The dictionary minimises `‖x - z D‖² / 2 + consistency ‖q - z A‖² / 2 + penalty ‖z‖₁`, where `q` is the one-hot
    class of the descriptor's image, so descriptors of one class use the same atoms. This is ordinary dictionary
    learning on `[x, √consistency q]`. New descriptors are encoded with `D` only.

    Parameters
    ----------
    atoms : int, default=1024
        Number of atoms.
    consistency : float, default=0.25
        Weight of the label-consistency term.
    penalty : float, default=0.15
        Weight of the L1 penalty.
    levels : int, default=2
        Number of spatial pyramid levels for pooling.
    rounds : int, default=16
        Number of dictionary-learning iterations.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    atoms_ : Tensor of shape (atoms, dim)
        The dictionary `D`, with L2-normalised rows.
    gram_ : Tensor of shape (atoms, atoms)
        Its Gram matrix.
    """

    chaotic = True

    atoms: int = 1024
    consistency: float = 0.25
    penalty: float = 0.15
    levels: int = 2
    rounds: int = 16
    seed: int = 0

    def fit(self, X: LocalFeatures, y: Any = None) -> Self:
        validate_counts(self, "atoms", "rounds")
        validate_positive(self, "penalty")
        validate_positive(self, "consistency", allow_zero=True)
        class_descriptors, random_generator = (
            [batch.descriptors[batch.mask] for batch in sample_by_class(X, y, self.seed)],
            create_generator(self.seed),
        )
        label_codes = self.consistency**0.5 * one_hot(
            torch.arange(len(class_descriptors), device=class_descriptors[0].device)
        )
        augmented = [
            torch.cat([points, label_code.expand(len(points), -1)], 1)
            for points, label_code in zip(class_descriptors, label_codes, strict=True)
        ]
        allocations = zip(augmented, _allocate_atoms(self.atoms, len(class_descriptors)), strict=True)
        initial_dictionary = torch.cat(
            [initialise_atoms(points, count, random_generator) for points, count in allocations]
        )
        joint_dictionary = fit_dictionary(
            torch.cat(augmented), initial_dictionary, self._compute_moments, self.rounds, BATCH_SIZE, random_generator
        )
        self.atoms_ = normalize(joint_dictionary[:, : -len(class_descriptors)], dim=1)
        self.gram_ = self.atoms_ @ self.atoms_.T
        return self

    def _compute_moments(self, points: torch.Tensor, dictionary: torch.Tensor) -> Moments:
        return compute_code_moments(points, lasso(points, dictionary, self.penalty), self.atoms)

    def code(self, points: torch.Tensor) -> Codes:
        return lasso(points, self.atoms_, self.penalty, self.gram_)


class ClassWords(LocalLinearCodes):
    """`LocalLinearCodes` whose codebook is learned by k-means within each class, with equally many atoms for each.

    Parameters
    ----------
    atoms : int, default=1024
        Number of atoms, over all classes.
    neighbours : int, default=5
        Number of nearest atoms that encode a descriptor.
    ridge : float, default=1e-4
        Regularisation of the local least-squares problem.
    levels : int, default=3
        Number of spatial pyramid levels for pooling.
    samples : int, default=64000
        Unused: `sample_by_class` selects the training descriptors.
    rounds : int, default=10
        Number of k-means iterations.
    seed : int, default=0
        Seed of the random draws.

    Attributes
    ----------
    codebook_ : KMeans
        The centroids of all classes.
    """

    def fit_codebook(self, X: LocalFeatures, y: Any) -> KMeans:
        class_descriptors = [batch.descriptors[batch.mask] for batch in sample_by_class(X, y, self.seed)]
        centres = [
            KMeans(min(count, len(points)), self.rounds, self.seed).fit(points).centres_
            for points, count in zip(
                class_descriptors, _allocate_atoms(self.atoms, len(class_descriptors)), strict=True
            )
            if count
        ]
        codebook = KMeans(self.atoms, self.rounds, self.seed)
        codebook.centres_ = torch.cat(centres)
        return codebook
