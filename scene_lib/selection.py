"""Selection of backbone blocks on held-out training data.

A group is a set of images that are not independent, such as duplicates or frames of one location. `chaotic` marks an
estimator whose `fit` can reach another local optimum after a rounding error.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from scene_lib.classifiers import LogisticRegression
from scene_lib.data.scenes import as_scenes
from scene_lib.encoders.normalise import normalise_vectors
from scene_lib.features.backbone import NetworkStep
from scene_lib.features.extraction import extract_all
from scene_lib.features.taps import unpack_table
from scene_lib.parts import validate_counts
from scene_lib.runtime.errors import InputError


def select_forward(candidates: Sequence[torch.Tensor], y: Any, groups: Any, seed: int) -> list[int]:
    """Run forward selection from the last candidate, until a linear probe's held-out loss stops decreasing.

    Parameters
    ----------
    candidates : Sequence[torch.Tensor]
        Feature blocks, each `(rows, dim)`.
    y : Any
        Labels, `(rows,)`.
    groups : Any
        Group identifiers, `(rows,)`. A group is never split between folds.
    seed : int
        Random seed.

    Returns
    -------
    list[int]
        Indices of the selected candidates.
    """

    def compute_loss(indices: list[int]) -> float:
        probe = LogisticRegression(10.0, seed).fit(torch.cat([candidates[index] for index in indices], 1), y, groups)
        # `held_out_loss_` is unset when there are too few images for a fold.
        return getattr(probe, "held_out_loss_", math.inf)

    selected = [len(candidates) - 1]
    best_loss = compute_loss(selected)
    while losses := {
        index: compute_loss([*selected, index]) for index in range(len(candidates)) if index not in selected
    }:
        best_index = min(losses, key=losses.__getitem__)
        if not losses[best_index] < best_loss:
            break
        selected, best_loss = [*selected, best_index], losses[best_index]
    return selected


class ChosenBlocks(NetworkStep):
    """Concatenate the average-pooled, L2-normalised outputs of selected backbone blocks.

    Parameters
    ----------
    backbone : str
        Name of the pretrained backbone.
    size : int
        Input image size, in pixels.
    blocks : str | Sequence[int]
        "greedy" for forward selection, "all", or block indices.
    seed : int
        Random seed.

    Attributes
    ----------
    chosen_ : list[int]
        Indices of the selected blocks.
    """

    chaotic = True

    def __init__(
        self, backbone: str = "resnet18", size: int = 224, blocks: str | Sequence[int] = "greedy", seed: int = 0
    ) -> None:
        self.backbone = backbone
        self.size = size
        self.blocks = blocks
        self.seed = seed

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        block_features = super().fit(X)._pool_blocks(X)
        if self.blocks == "greedy":
            self.chosen_ = select_forward(block_features, y, groups, self.seed)
        else:
            self.chosen_ = list(range(len(block_features)) if self.blocks == "all" else np.ravel(self.blocks).tolist())
        if not self.chosen_ or not all(
            index in range(-len(block_features), len(block_features)) for index in self.chosen_
        ):
            raise InputError(
                f"blocks must be 'greedy', 'all' or indices below {len(block_features)}, not {self.blocks!r}."
            )
        return self

    def transform(self, X: Any) -> torch.Tensor:
        block_features = self._pool_blocks(X)
        return torch.cat([block_features[index] for index in self.chosen_], 1)

    def _pool_blocks(self, X: Any) -> list[torch.Tensor]:
        validate_counts(self, "size")
        table = extract_all(as_scenes(X), self._create_passes([self.size], ["blocks"])[0], "blocks")
        return [normalise_vectors(row) for row in unpack_table(table)]
