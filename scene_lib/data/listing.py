"""`Listing`: the scenes that a layout describes, before any image is decoded.

A scene is one image with its label and other metadata. A layout is the arrangement of a dataset's directories and label
tables.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from scene_lib.data.scene import FileScene
from scene_lib.data.scenes import SkippedFile
from scene_lib.data.split_names import TEST, TRAIN, VALIDATION
from scene_lib.runtime.errors import InputError


@dataclass
class Listing:
    """Scenes, with the files that were skipped and the notes for `DatasetMetadata.note`.

    Until `resolve_validation_split` is applied, a scene's `split` may be "validation".
    """

    scenes: list[FileScene] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: Listing) -> Listing:
        return Listing(self.scenes + other.scenes, self.skipped + other.skipped, self.notes + other.notes)

    @property
    def splits(self) -> set[str]:
        return {scene.split for scene in self.scenes}

    def assign_splits(self, splits: Iterable[str]) -> Listing:
        """Return a copy whose scenes have `splits`, one per scene."""
        scenes = [replace(scene, split=split) for scene, split in zip(self.scenes, splits, strict=True)]
        return replace(self, scenes=scenes)

    def resolve_validation_split(self) -> Listing:
        """Return a copy in which validation images are the test set or, if there is one already, training images."""
        validation_scenes = [scene for scene in self.scenes if scene.split == VALIDATION]
        if not validation_scenes:
            return self
        training_labels = {scene.label for scene in self.scenes if scene.split == TRAIN}
        if unknown := next((scene for scene in validation_scenes if scene.label not in training_labels), None):
            raise InputError(
                f"The validation image {unknown.path} has the label {unknown.label!r}, which no training image has."
            )
        if TEST in self.splits:
            target, note = TRAIN, f"The {len(validation_scenes):,} validation images are part of the training set."
        else:
            target, note = TEST, f"The {len(validation_scenes):,} validation images are the test set."
        splits = (target if scene.split == VALIDATION else scene.split for scene in self.scenes)
        return self.assign_splits(splits) + Listing(notes=[note])
