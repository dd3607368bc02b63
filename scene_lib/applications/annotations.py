"""Detection and segmentation ground truth of the rendered rooms.

The rooms are the built-in dataset of synthetic indoor and outdoor images, named "rooms". `Objects` contains one image's
boxes, labels and scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from scene_lib.applications.boxes import Objects
from scene_lib.data.rendered import RenderedScene
from scene_lib.data.rooms import OBJECTS
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import split_scenes
from scene_lib.runtime.devices import CPU
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.workers import map_in_threads

# Frequent object categories that are rarely only a few pixels wide. All others map to class 0, background.
CLASSES = ("background", "bed", "cabinet", "car", "chair", "house", "picture", "screen", "sofa", "table", "window")


@dataclass(frozen=True)
class Annotated:
    """Scenes with detection and segmentation ground truth.

    Parameters
    ----------
    scenes : Scenes
        Input images.
    objects : Sequence[Objects]
        Boxes and labels of each image.
    masks : torch.Tensor
        Class indices, `(images, height, width)`.
    """

    scenes: Scenes
    objects: Sequence[Objects]
    masks: torch.Tensor

    @classmethod
    def rendered(cls, scenes: Scenes) -> Self:
        """Collect the ground truth of rendered scenes.

        Parameters
        ----------
        scenes : Scenes
            Images of the "rooms" dataset.

        Returns
        -------
        Self
            The annotated scenes.
        """
        objects, masks = zip(*map_in_threads(_render_ground_truth, scenes.items), strict=True)
        return cls(scenes, objects, torch.stack(masks))

    def split(self) -> list["Annotated"]:
        """Return the training and test partitions of the first split."""
        splits = split_scenes(self.scenes)
        return [Annotated(self.scenes[rows], [self.objects[row] for row in rows], self.masks[rows]) for rows in splits]


def _render_ground_truth(scene: Scene) -> tuple[Objects, torch.Tensor]:
    """Return the objects and the class-index mask of `scene`, labelled with indices into `CLASSES`."""
    if not isinstance(scene, RenderedScene):
        raise InputError(f"{scene.name} is not one of the rendered rooms, so its boxes and masks are unknown.")
    rendering, (height, width) = scene.render_ground_truth(), scene.size
    class_indices = torch.tensor([CLASSES.index(name) if name in CLASSES else 0 for name in OBJECTS], device=CPU)
    boxes = rendering.boxes / rendering.boxes.new_tensor([width, height] * 2)
    labels = class_indices[rendering.box_categories]
    objects = Objects(boxes, labels, torch.ones_like(boxes[:, 0])).take(labels > 0)
    return objects, class_indices[rendering.categories].byte()
