"""Depth on a coarse grid.

A hole is a pixel without a depth measurement. An `Extractor` maps scenes (images with their metadata and depth) to
named tensors, which are cached under its `key`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from scene_lib.data.scene import Scene
from scene_lib.data.scenes import as_scenes
from scene_lib.features.depth.holes import fill_holes, is_measured
from scene_lib.features.depth.outliers import mask_outliers
from scene_lib.features.depth.pictures import CACHE_VERSION, load_depth_and_camera, require_depth
from scene_lib.features.extraction import Extractor, Features, extract_all
from scene_lib.features.image_ops import pool_adaptively
from scene_lib.parts import Step, validate_counts


@dataclass(eq=False, repr=False)
class DepthGrid(Step):
    """The mean depth in each cell of a grid, in metres, excluding holes and outliers.

    A cell without a measurement is interpolated from the others, and a map without any is zero.

    Parameters
    ----------
    side : int, default=32
        The number of rows, and of columns, of the grid.
    robust : bool, default=True
        Whether saturated pixels and other outliers are treated as holes.
    """

    needs_depth: ClassVar[bool] = True

    side: int = 32
    robust: bool = True

    def transform(self, X: Any) -> torch.Tensor:
        """Compute the grid of each scene.

        Parameters
        ----------
        X : Scenes
            Scenes with depth.

        Returns
        -------
        torch.Tensor
            `(images, side, side)`.
        """
        validate_counts(self, "side")
        scenes = as_scenes(X)
        require_depth(scenes, "DepthGrid")
        return extract_all(scenes, _DepthGridExtractor(self), "cells")


class _DepthGridExtractor(Extractor):
    label, outputs = "Depth", ("cells",)

    def __init__(self, step: DepthGrid) -> None:
        self.side, self.robust = step.side, step.robust
        self.key = f"depth grid {step.version}.{CACHE_VERSION} {step.side} {step.robust}"

    def identify_input(self, scene: Scene) -> str:
        return f"{scene.digest} {scene.depth_digest}"

    def read_input(self, scene: Scene) -> np.ndarray:
        depth = load_depth_and_camera(scene, self.robust)[0]
        depth = mask_outliers(depth) if self.robust else depth
        valid = is_measured(depth)
        sums, counts = pool_adaptively(torch.stack([depth.where(valid, 0), valid.float()]), (self.side, self.side))
        return (fill_holes(sums / counts)[0] * valid.any()).numpy()

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        return {"cells": batch}
