"""`Scenes`: the collection that every method takes.

A `Scene` is one image with its metadata. A group is a set of images that are not independent, such as near-duplicates
or frames of one location. Near-duplicates have the same `original`, the name of the first. A protocol is a dataset's
rule for dividing its images into training and test sets. The quick subset has a fixed number of images per class.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from scene_lib.data.images import apply_orientation, convert_to_rgb
from scene_lib.data.scene import FileScene, MemoryScene, Scene
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.progress import show_progress


class SkippedFile(NamedTuple):
    """A file that was not loaded.

    Attributes
    ----------
    path : str
        Its path.
    error : str
        The reason.
    """

    path: str
    error: str


@dataclass(frozen=True)
class DatasetMetadata:
    """Dataset metadata.

    Parameters
    ----------
    name : str
        The dataset name.
    budget : {"full", "quick"}
        Whether this is the whole dataset or its quick subset.
    train : int or float
        The number or the fraction of training images per class in a random split.
    rendered : bool
        Whether the images are synthetic.
    indoor : mapping of str to bool
        Whether each class is indoor, where known.
    note : str
        A caveat that is shown with every result.
    skipped : tuple of SkippedFile
        The files that were not loaded.
    benchmark : str
        The name of the benchmark that the scenes come from, if any.
    """

    name: str = "scenes"
    budget: str = "full"
    train: int | float = 0.7
    rendered: bool = False
    indoor: Mapping[str, bool] = field(default_factory=dict)
    note: str = ""
    skipped: tuple[SkippedFile, ...] = ()
    benchmark: str = ""

    @property
    def title(self) -> str:
        """The name, marked if the images are rendered."""
        return f"{self.name} (rendered)" if self.rendered else self.name


class Scenes:
    """A lazily decoded sequence of images, with labels and optional depth maps.

    It is indexed like an array: an integer returns a `Scene`; a slice, mask or list of integers returns `Scenes`.

    Parameters
    ----------
    items : iterable
        `Scene` objects, paths, Pillow images or `uint8` arrays of shape (height, width[, channels]).
    about : DatasetMetadata, optional
        The dataset metadata.

    Examples
    --------
    >>> import numpy as np
    >>> import scene_lib as sl
    >>> black, white = np.zeros((8, 8, 3), np.uint8), np.full((8, 8, 3), 255, np.uint8)
    >>> scenes = sl.Scenes([black, white, black])
    >>> len(scenes[1:]), scenes[0].image().size
    (2, (8, 8))
    >>> scenes.groups.tolist()
    [0, 1, 0]
    """

    def __init__(self, items: Iterable[Any], about: DatasetMetadata | None = None) -> None:
        self.items = tuple(_as_scene(item, index) for index, item in enumerate(items))
        self.about = about or DatasetMetadata()

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Scene]:
        return iter(self.items)

    @overload
    def __getitem__(self, key: int | np.integer) -> Scene: ...
    @overload
    def __getitem__(self, key: slice | list[int] | np.ndarray | tuple[Any, ...]) -> Scenes: ...
    def __getitem__(self, key: Any) -> Scene | Scenes:
        if isinstance(key, int | np.integer):
            return self.items[key]
        indices = np.arange(len(self))[key]
        # Rename a subset, so that its results are not reported as those of the full benchmark.
        name = self.about.name if len(indices) == len(self) else self.about.name.removesuffix(" subset") + " subset"
        return Scenes((self.items[index] for index in indices), replace(self.about, name=name))

    def __repr__(self) -> str:
        depth = " with depth" if self.has_depth else ""
        return f"<Scenes {self.about.title}: {len(self):,} images{depth}, {len(self.classes)} classes>"

    @property
    def shape(self) -> tuple[int]:
        """`(images,)`. Without this attribute, scikit-learn would convert the collection to a list."""
        return (len(self),)

    @property
    def labels(self) -> np.ndarray:
        """The `(images,)` class names, with "" for an unlabelled image."""
        return np.array([scene.label for scene in self], dtype=str)

    @property
    def classes(self) -> list[str]:
        """The sorted, distinct class names."""
        return sorted({str(scene.label) for scene in self} - {""})

    @property
    def has_depth(self) -> bool:
        """Whether the collection is non-empty and every image has a depth map."""
        return len(self) > 0 and all(scene.has_depth for scene in self)

    @property
    def groups(self) -> np.ndarray:
        """The `(images,)` group indices, shared by identical files, by copies and by frames of one `group`."""
        components = DisjointSet(range(len(self)))
        first_indices: dict[str, int] = {}
        for index, (scene, digest) in enumerate(zip(self, self._compute_digests(), strict=True)):
            components.merge(index, first_indices.setdefault(digest, index))
            if scene.original:
                components.merge(index, first_indices.setdefault(f"copy of {scene.original}", index))
            if scene.group != "":
                components.merge(index, first_indices.setdefault(f"group {scene.group}", index))
        group_indices: dict[int, int] = {}
        return np.array([group_indices.setdefault(components[index], len(group_indices)) for index in range(len(self))])

    @property
    def fingerprint(self) -> str:
        """A hash of the images, depth maps, intrinsics, labels, groups and protocol, independent of file paths."""
        rows = [
            (digest, _identify_depth(scene), str(scene.label), str(scene.group), str(scene.split))
            for scene, digest in zip(self, self._compute_digests(), strict=True)
        ]
        return hashlib.sha256(ascii((rows, self.about.train)).encode()).hexdigest()[:16]

    def _compute_digests(self) -> list[str]:
        return [scene.digest for scene in show_progress(self, label="Reading", unit="image")]


def _identify_depth(scene: Scene) -> str:
    return scene.geometry if scene.camera else scene.depth_digest


def as_scenes(images: Any) -> Scenes:
    """Convert images to a non-empty `Scenes`.

    Parameters
    ----------
    images : Scenes, iterable, path, PIL.Image.Image or Scene
        One image, or an iterable of the items that `Scenes` accepts. A single array must be in a list.

    Returns
    -------
    Scenes
        The collection, which is `images` itself if that is already `Scenes`.
    """
    if isinstance(images, str | os.PathLike | Image.Image | Scene):
        images = [images]
    if isinstance(images, np.ndarray) and images.dtype == np.uint8 and images.ndim < 4:
        raise InputError(f"An array of shape {images.shape} could be one image or several: pass a list of images.")
    if not isinstance(images, Scenes):
        images = Scenes(images)
    if not len(images):
        raise InputError("No images were given.")
    return images


def _as_scene(image: Any, index: int) -> Scene:
    if isinstance(image, Scene):
        return image
    if isinstance(image, str | os.PathLike):
        return FileScene(name=str(image), path=Path(image))
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim in (2, 3):
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise InputError(f"Image {index} ({type(image).__name__}) is not a path, a Pillow image or a uint8 array.")
    return MemoryScene(name=f"image {index}", rgb_image=convert_to_rgb(apply_orientation(image.copy())))
