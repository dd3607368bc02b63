"""One image with optional depth, decoded on demand.

A partition is one of a benchmark's official divisions into training and test images. A saturated pixel has the largest
16-bit value, which is stored for a depth beyond the format's range.
"""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from scene_lib.data.camera import Camera, validate_camera
from scene_lib.data.depth import SATURATED_VALUE, convert_to_metres, validate_alignment
from scene_lib.data.images import read_image, read_raw_array, read_size_and_orientation
from scene_lib.runtime.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Scene(ABC):
    """An image, its metadata and optionally a depth map.

    Parameters
    ----------
    name : str
        The identifier in messages and results.
    label : str, optional
        The class; empty if unlabelled.
    group : str, optional
        The location that several frames show. A random split keeps the frames of a group together.
    split : str, optional
        "train" or "test" in an official split. With several official partitions, the split in each, empty where
        unused: "train,,test".
    original : str, optional
        For every duplicate of an image, the `name` of the first.
    """

    name: str
    label: str = ""
    group: str = ""
    split: str = ""
    original: str = ""

    @abstractmethod
    def image(self, min_size: int | None = None) -> Image.Image:
        """Decode the image.

        Parameters
        ----------
        min_size : int, optional
            The size to which the caller will resize, which allows a faster decode at a reduced resolution.

        Returns
        -------
        PIL.Image.Image
            In mode "RGB".
        """

    def read_for_resizing(self, image_size: int) -> Image.Image:
        """Decode the image, keeping a greyscale file's single channel, which is three times faster to resize.

        Parameters
        ----------
        image_size : int
            The size to which the caller will resize.

        Returns
        -------
        PIL.Image.Image
            In mode "RGB" or "L".
        """
        return self.image(image_size)

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of the image's content."""

    @property
    def has_depth(self) -> bool:
        return False

    @property
    def depth_digest(self) -> str:
        """A hash of the depth map's content, with its unit; empty without a depth map."""
        return ""

    @property
    def camera(self) -> Camera | None:
        return None

    @property
    def geometry(self) -> str:
        """A cache key for the depth map and the intrinsics."""
        return f"{self.depth_digest} {self.camera}"

    @property
    def saturation_depth(self) -> float:
        """The value of `depth()` at saturated pixels, in metres; infinite if there is no such value."""
        return math.inf

    def depth(self) -> np.ndarray:
        """Read and validate the depth map.

        Returns
        -------
        numpy.ndarray
            `(height, width)`, float32: metres along the optical axis, with NaN where there is no measurement.

        Raises
        ------
        InputError
            If the map is missing or unreadable, its unit is implausible, or it or the intrinsics do not match the
            image.
        """
        raise InputError(f"{self.name} has no depth map.")

    def get_image_size(self) -> tuple[int, int]:
        """Return the image size to which `camera` refers.

        Returns
        -------
        tuple of int
            The width and height in pixels.
        """
        return self.image().size


@dataclass(frozen=True, kw_only=True, eq=False)
class FileScene(Scene):
    """A scene stored in files.

    Parameters
    ----------
    path : Path
        The image file.
    depth_path : Path, optional
        The depth file.
    depth_units_per_metre : float, default 1000
        The scale of integer depth values.
    intrinsics : Camera, optional
        In the pixels of the image.
    name, label, group, split, original
        As in `Scene`.
    """

    path: Path
    depth_path: Path | None = None
    depth_units_per_metre: float = 1000.0
    intrinsics: Camera | None = None

    def image(self, min_size: int | None = None) -> Image.Image:
        return read_image(self.path, min_size)

    def read_for_resizing(self, image_size: int) -> Image.Image:
        return read_image(self.path, image_size, keep_grey=True)

    @property
    def digest(self) -> str:
        return compute_file_digest(self.path)

    @property
    def has_depth(self) -> bool:
        return self.depth_path is not None

    @property
    def depth_digest(self) -> str:
        return f"{compute_file_digest(self.depth_path)}/{self.depth_units_per_metre:g}" if self.depth_path else ""

    @property
    def camera(self) -> Camera | None:
        return self.intrinsics

    @property
    def saturation_depth(self) -> float:
        return SATURATED_VALUE / self.depth_units_per_metre

    def depth(self) -> np.ndarray:
        if not self.depth_path:
            return super().depth()
        depth = convert_to_metres(self.read_stored_depth(self.depth_path), self.depth_units_per_metre, self.depth_path)
        image_size, is_reoriented = read_size_and_orientation(self.path)
        if is_reoriented:
            raise InputError(
                f"{self.path} is rotated or mirrored by its EXIF orientation, so the orientation of {self.depth_path} "
                "is ambiguous. Save both without an orientation tag."
            )
        validate_alignment(depth, self.depth_path, image_size, self.path)
        validate_camera(self.intrinsics, image_size, self.path)
        return depth

    def read_stored_depth(self, path: Path) -> np.ndarray:
        """Read the stored depth values. A dataset with a custom encoding overrides this method.

        Parameters
        ----------
        path : Path
            The depth file.

        Returns
        -------
        numpy.ndarray
            `(height, width)`, in the file's units.
        """
        return read_raw_array(path)

    def get_image_size(self) -> tuple[int, int]:
        return read_size_and_orientation(self.path)[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryScene(Scene):
    """A scene whose image is in memory.

    Parameters
    ----------
    rgb_image : PIL.Image.Image
        In mode "RGB".
    name, label, group, split, original
        As in `Scene`.
    """

    rgb_image: Image.Image = field(repr=False)

    def image(self, min_size: int | None = None) -> Image.Image:
        return self.rgb_image.copy()

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.rgb_image.size).encode() + self.rgb_image.tobytes()).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Hash a file. The result is memoised until the file changes.

    Parameters
    ----------
    path : Path
        The file.

    Returns
    -------
    str
        The hexadecimal SHA-256 of its bytes.
    """
    try:
        status = path.stat()
        return _compute_digest(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


@lru_cache(maxsize=2**22)
def _compute_digest(path: Path, *_status: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
