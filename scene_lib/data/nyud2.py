"""Conversion of the official NYU Depth v2 files to the library's RGB-D form.

That form is image files, depth files, a `labels.csv` with one row per frame, and a `camera.json` with the intrinsics. A
frame's group is its room, and a random split keeps a group on one side.
"""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from scipy.io import loadmat

from scene_lib.runtime.progress import show_progress

# Gupta et al. (2013) keep the nine commonest scene types and pool the rest as "others".
COUNTS = {
    "bathroom": 121,
    "bedroom": 383,
    "bookstore": 36,
    "classroom": 49,
    "dining_room": 117,
    "home_office": 50,
    "kitchen": 225,
    "living_room": 221,
    "office": 78,
    "others": 169,
}
# The dataset's toolbox uses 1-based pixel coordinates; `cx` and `cy` are converted to 0-based.
CAMERA = {"fx": 518.8579, "fy": 519.4696, "cx": 324.5824, "cy": 252.7362, "depth_units_per_metre": 1000}


def convert_official_files(files: list[Path], output_directory: Path) -> None:
    """Convert the official MATLAB files to image files and a label table.

    Parameters
    ----------
    files : list of Path
        The labelled `.mat` file, then `splits.mat`.
    output_directory : Path
        Receives the images, the depth maps in millimetres, `labels.csv` and `camera.json`.
    """
    labelled_path, splits_path = files
    train_frame_numbers = set(loadmat(splits_path)["trainNdxs"].ravel().tolist())
    for modality in ("rgb", "depth"):
        (output_directory / modality).mkdir(parents=True)
    (output_directory / "camera.json").write_text(json.dumps(CAMERA, indent=1), encoding="utf-8")
    with (
        h5py.File(labelled_path) as data,
        (output_directory / "labels.csv").open("w", newline="", encoding="utf-8") as table,
    ):
        writer = csv.writer(table)
        writer.writerow(["image", "depth", "label", "split", "group", "scene_type"])
        scene_types, room_names = _read_strings(data, "sceneTypes"), _read_strings(data, "scenes")
        for index, scene_type in enumerate(show_progress(scene_types, label="Converting", unit="frame")):
            image, depth = f"rgb/{index + 1:04d}.png", f"depth/{index + 1:04d}.png"
            Image.fromarray(data["images"][index].T).save(output_directory / image, compress_level=1)
            Image.fromarray((data["depths"][index].T * 1000).round().astype(np.uint16)).save(output_directory / depth)
            split = "train" if index + 1 in train_frame_numbers else "test"
            writer.writerow(
                [image, depth, scene_type if scene_type in COUNTS else "others", split, room_names[index], scene_type]
            )


def _read_strings(data: h5py.File, name: str) -> list[str]:
    """Read a MATLAB cell array of strings, which HDF5 stores as references to arrays of character codes."""
    return ["".join(map(chr, data[reference][()].ravel())) for reference in data[name][()].ravel()]
