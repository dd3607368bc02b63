"""DIODE's validation set in its official layout, labelled indoor or outdoor.

DIODE is an RGB-D dataset, and a frame is one image with its depth map. Frames with the same `group` stay on one side of
a random split.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scene_lib.data.downloads import extract_tar
from scene_lib.data.images import read_raw_array
from scene_lib.data.scene import Camera, FileScene, compute_file_digest
from scene_lib.runtime.errors import InputError

COUNTS = {"indoor": 325, "outdoor": 446}
LABELS = {"indoors": "indoor", "outdoor": "outdoor"}
CAMERA = Camera(886.81, 927.06, 512, 384)


@dataclass(frozen=True, kw_only=True, eq=False)
class DiodeFrame(FileScene):
    """A frame whose depth is 0 outside its validity mask."""

    @property
    def mask_path(self) -> Path:
        return self.path.with_name(f"{self.path.stem}_depth_mask.npy")

    @property
    def depth_digest(self) -> str:
        return f"{super().depth_digest}/{compute_file_digest(self.mask_path)}"

    def read_stored_depth(self, path: Path) -> np.ndarray:
        depth, mask = read_raw_array(path), read_raw_array(self.mask_path)
        if depth.shape != mask.shape:
            raise InputError(f"{self.mask_path} does not have the shape of {path}.")
        return np.where(mask > 0, depth, 0)


def read_frames(directory: Path) -> list[FileScene]:
    """List the frames of DIODE's validation set.

    Parameters
    ----------
    directory : Path
        The "val" directory, or its parent.

    Returns
    -------
    list of FileScene
        The frames of one of DIODE's scenes overlap, so they have the same `group`.
    """
    root = directory / "val" if (directory / "val").is_dir() else directory
    return [
        DiodeFrame(
            name=path.relative_to(root).as_posix(),
            label=label,
            group=path.parents[1].name,
            path=path,
            depth_path=path.with_name(f"{path.stem}_depth.npy"),
            intrinsics=CAMERA,
        )
        for subdirectory, label in LABELS.items()
        for path in sorted(root.glob(f"{subdirectory}/scene_*/scan_*/[!.]*.png"))
    ]


def unpack_archive(files: list[Path], directory: Path) -> None:
    """Extract the official tar archive.

    Parameters
    ----------
    files : list of Path
        The archive, as the only item.
    directory : Path
        The output directory.
    """
    with files[0].open("rb") as stream:
        extract_tar(stream, directory, str)
