"""SUN RGB-D in its official layout: a directory for each frame, and the toolbox's `allsplit.mat`.

A frame is one image with its depth map. The frames of one video have the same `group`, which marks them as not
independent.
"""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from scene_lib.data.downloads import extract_zip
from scene_lib.data.images import read_raw_array
from scene_lib.data.scene import Camera, FileScene
from scene_lib.runtime.errors import InputError

# The 19 scene types of Song et al.'s benchmark.
COUNTS = {
    **{"bathroom": 624, "bedroom": 1084, "classroom": 1023, "computer_room": 179, "conference_room": 290},
    **{"corridor": 373, "dining_area": 397, "dining_room": 200, "discussion_area": 201, "furniture_store": 965},
    **{"home_office": 169, "kitchen": 498, "lab": 258, "lecture_theatre": 176, "library": 381},
    **{"living_room": 524, "office": 1046, "rest_space": 924, "study_space": 192},
}
FRAMES, SPLIT = "SUNRGBD", "allsplit.mat"


@dataclass(frozen=True, kw_only=True, eq=False)
class SunFrame(FileScene):
    """A frame whose depth file has SUN RGB-D's bit-rotated encoding."""

    def read_stored_depth(self, path: Path) -> np.ndarray:
        """Decode millimetres, which the files store rotated left by three bits."""
        values = read_raw_array(path).astype(np.uint16)
        return values >> 3 | values << 13


def read_split(path: Path) -> dict[str, str]:
    """Read the official split, which lists the frames by absolute paths on its authors' machine.

    Parameters
    ----------
    path : Path
        The toolbox's MATLAB file, `SPLIT`.

    Returns
    -------
    dict of str to str
        "train" or "test", by the frame's directory relative to `SUNRGBD`.
    """
    try:
        lists = loadmat(path, simplify_cells=True)
        return {
            str(frame_path).rpartition(f"{FRAMES}/")[2].strip("/"): split
            for split in ("train", "test")
            for frame_path in np.ravel(lists[f"all{split}"])
        }
    except (OSError, ValueError, KeyError, MatReadError) as error:
        raise InputError(f"Cannot read {path}: {error!r}") from error


def read_frames(directory: Path) -> list[FileScene]:
    """List the frames of the 19 classes.

    Parameters
    ----------
    directory : Path
        Contains the frames and the official split's file.

    Returns
    -------
    list of FileScene
        With the dataset's inpainted depth maps. Empty if the split's file is missing.
    """
    candidates = [directory / SPLIT, directory / "SUNRGBDtoolbox" / "traintestSUNRGBD" / SPLIT]
    if not (split_path := next(filter(Path.exists, candidates), None)):
        return []
    root = directory / FRAMES if (directory / FRAMES).is_dir() else directory
    frames = (_read_frame(root, name, split) for name, split in sorted(read_split(split_path).items()))
    return [frame for frame in frames if frame]


def _read_frame(root: Path, name: str, split: str) -> SunFrame | None:
    directory = root / name
    files = [min(directory.glob(pattern), default=None) for pattern in ("image/[!.]*.jpg", "depth_bfx/[!.]*.png")]
    if not (files[0] and files[1]):
        return None
    try:
        label = (directory / "scene.txt").read_text(encoding="utf-8").strip()
        fx, _, cx, _, fy, cy, *_ = map(float, (directory / "intrinsics.txt").read_text(encoding="utf-8").split())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read scene.txt and intrinsics.txt in {directory}: {error}") from error
    if label not in COUNTS:
        return None
    # The SUN3D frames were extracted from videos, with one directory per video.
    group = name.rpartition("/")[0] if "sun3ddata" in name else ""
    # The toolbox uses 1-based pixel coordinates.
    camera = Camera(fx, fy, cx - 1, cy - 1)
    return SunFrame(
        name=name, label=label, split=split, group=group, path=files[0], depth_path=files[1], intrinsics=camera
    )


def unpack_archives(files: list[Path], directory: Path) -> None:
    """Extract the files that `read_frames` requires.

    Parameters
    ----------
    files : list of Path
        The zip archives of the frames and of the toolbox.
    directory : Path
        The output directory.
    """

    def map_member(member: PurePosixPath) -> str | None:
        if member.name == SPLIT:
            return SPLIT
        is_required = member.parent.name in ("image", "depth_bfx") or member.name in ("scene.txt", "intrinsics.txt")
        return str(member) if is_required and member.parts[0] == FRAMES else None

    for archive in files:
        extract_zip(archive, directory, map_member)
