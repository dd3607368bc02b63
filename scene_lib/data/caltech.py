"""The three classes of Caltech-101 that are added to the eight scenes, and their paths in its archives.

The eight scenes are the outdoor classes of Oliva and Torralba's benchmark, "ot8".
"""

import zipfile
from pathlib import Path, PurePosixPath

from scene_lib.data.downloads import extract_tar

COUNTS = {"face": 435, "airplane": 800, "butterfly": 91}
LABELS = {"Faces": "face", "airplanes": "airplane", "butterfly": "butterfly"}
ROOT_DIRECTORY = "101_ObjectCategories"


def map_member(member: PurePosixPath) -> str | None:
    """Select the archive members to extract.

    Parameters
    ----------
    member : PurePosixPath
        A path in the archive.

    Returns
    -------
    str or None
        The image's path in the official layout; None for other classes and for AppleDouble files.
    """
    is_selected = member.parent.name in LABELS and member.match("image_*.jpg")
    return f"{ROOT_DIRECTORY}/{member.parent.name}/{member.name}" if is_selected else None


def unpack_official(files: list[Path], output_directory: Path) -> None:
    """Extract the images from the tar.gz inside the official zip archive.

    Parameters
    ----------
    files : list of Path
        The zip archive, as the only item.
    output_directory : Path
        Receives the paths that `map_member` returns.
    """
    with (
        zipfile.ZipFile(files[0]) as zip_archive,
        zip_archive.open(f"caltech-101/{ROOT_DIRECTORY}.tar.gz") as tar_stream,
    ):
        extract_tar(tar_stream, output_directory, map_member)
