"""Depth files, and the RGB-D benchmarks in their official layouts."""

import csv
import io
import shutil
import tarfile
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import scene_lib as sl
from scene_lib.data import diode, sunrgbd
from scene_lib.data.scene import FileScene


@pytest.fixture
def create_scene(tmp_path):
    """Return a factory of scenes with the given depth file and an 8 × 6 image."""

    def write_files(values, name="depth.npy", **options):
        Image.new("RGB", (8, 6)).save(tmp_path / "photo.jpg", **options)
        np.save(tmp_path / name, values) if name.endswith("npy") else Image.fromarray(values).save(tmp_path / name)
        return FileScene(name="photo", path=tmp_path / "photo.jpg", depth_path=tmp_path / name)

    return write_files


def test_depth_converts_every_format_to_metres_with_nan_holes(create_scene):
    millimetres = np.tile(np.array([0, 1500, 65535, 2], np.uint16), (3, 1))
    metres = millimetres / 1000
    files = [(millimetres, "a.png"), (millimetres, "b.npy"), (metres[..., None], "c.npy")]
    files += [(np.where(millimetres, metres, hole), f"{hole}.npy") for hole in (np.nan, np.inf, -1)]
    for values, name in [*files, (metres.astype(np.float32), "d.tif")]:
        np.testing.assert_allclose(create_scene(values, name).depth(), [[np.nan, 1.5, 65.535, 0.002]] * 3, rtol=1e-6)
    assert np.isnan(create_scene(0 * millimetres, "empty.png").depth()).all()


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        (np.full((6, 8), 200, np.uint8), "eight.png", "eight.png is not a depth map"),
        (np.full((6, 8, 3), 2.0), "three.npy", "three.npy is not a depth map"),
        (np.full((6, 8), 2500.0), "millimetres.npy", "millimetres.npy has implausible units.*Convert it to metres"),
        (np.full((6, 8), 3, np.uint16), "metres.png", "metres.png has implausible units.*depth_units_per_metre"),
        (np.full((8, 6), 2.0), "rotated.npy", "rotated.npy does not fit its image: it is 6 × 8, and .* is 8 × 6"),
        (np.tile(np.array([3, 3, 3, 65535], np.uint16), (3, 1)), "saturated.png", "saturated.png has implausible"),
        (np.where(np.arange(192).reshape(12, 16), 3, 9000), "speckle.npy", "speckle.npy has implausible"),
    ],
)
def test_depth_names_an_invalid_file(create_scene, values, name, message):
    with pytest.raises(sl.InputError, match=message):
        create_scene(values, name).depth()


def test_depth_rejects_an_image_with_exif_rotation(create_scene):
    exif = Image.Exif()
    exif[0x0112] = 3
    with pytest.raises(sl.InputError, match="EXIF"):
        create_scene(np.full((6, 8), 2.0), exif=exif).depth()


def test_depth_rejects_floats_that_are_also_plausible_in_the_stated_unit(create_scene):
    assert replace(create_scene(np.full((6, 8), 2.0)), depth_units_per_metre=100).depth()[0, 0] == 2
    with pytest.raises(sl.InputError, match=r"ambiguous.*depth_units_per_metre"):
        replace(create_scene(np.full((6, 8), 200.0)), depth_units_per_metre=100).depth()


def encode_array(values, file_format):
    with io.BytesIO() as buffer:
        np.save(buffer, values) if file_format == "npy" else Image.fromarray(values).save(buffer, file_format)
        return buffer.getvalue()


def test_sun_rgbd_unpacks_and_reads_its_rotated_bits(tmp_path):
    names = {"kv1/NYUdata/a": "bedroom", "xtion/sun3ddata/b/c/d": "office", "kv2/e": "idk"}
    millimetres = np.full((6, 8), 9001, np.uint16)
    with zipfile.ZipFile(tmp_path / "frames.zip", "w") as archive:
        for index, (name, label) in enumerate(names.items()):
            archive.writestr(f"SUNRGBD/{name}/image/1.jpg", encode_array(np.zeros((6, 8, 3), np.uint8), "jpeg"))
            archive.writestr(
                f"SUNRGBD/{name}/depth_bfx/1.png", encode_array(millimetres << 3 | millimetres >> 13, "png")
            )
            archive.writestr(f"SUNRGBD/{name}/intrinsics.txt", f"{500 + index} 0 5\n0 510 4\n0 0 1")
            archive.writestr(f"SUNRGBD/{name}/scene.txt", label)
            archive.writestr(f"__MACOSX/SUNRGBD/{name}/image/._1.jpg", "")
    train_path, *test_paths = (f"/n/fs/SUNRGBD/{name}/" for name in names)
    savemat(
        tmp_path / "split.mat", {"alltrain": np.array([train_path], object), "alltest": np.array(test_paths, object)}
    )
    with zipfile.ZipFile(tmp_path / "toolbox.zip", "w") as archive:
        archive.write(tmp_path / "split.mat", "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat")
    sunrgbd.unpack_archives([tmp_path / "frames.zip", tmp_path / "toolbox.zip"], tmp_path / "out")
    frames = sunrgbd.read_frames(tmp_path / "out")
    assert [(frame.label, frame.split, frame.group, frame.camera) for frame in frames] == [
        ("bedroom", "train", "", (500, 510, 4, 3)),
        ("office", "test", "xtion/sun3ddata/b/c", (501, 510, 4, 3)),
    ]
    np.testing.assert_allclose(frames[0].depth(), 9.001)


def test_sun_rgbd_reads_the_official_split_and_a_real_frame(shared, tmp_path):
    reference = shared / "reference/sunrgbd"
    splits = sunrgbd.read_split(reference / "allsplit.mat")
    with (reference / "index.csv").open() as file:
        index = [row for row in csv.DictReader(file) if row["scene_type"] in sunrgbd.COUNTS]
    assert Counter(row["scene_type"] for row in index) == sunrgbd.COUNTS
    assert Counter(splits[row["folder"]] for row in index) == {"train": 4845, "test": 4659}
    shutil.copytree(reference / "sample", tmp_path / index[0]["folder"])
    shutil.copy(reference / "allsplit.mat", tmp_path)
    (frame,) = sunrgbd.read_frames(tmp_path)
    assert (frame.label, frame.depth().shape) == ("office", (530, 730))
    assert 0.5 < np.nanmedian(frame.depth()) < 8


def test_diode_is_masked_and_split_by_scene(tmp_path):
    mask = np.arange(48).reshape(6, 8) > 0
    with tarfile.open(tmp_path / "val.tar.gz", "w:gz") as archive:
        for index in range(24):
            environment = "indoors" if index < 12 else "outdoor"
            stem = f"val/{environment}/scene_{index // 4}/scan_{index // 2}/{index}"
            files = {".png": encode_array(np.full((6, 8, 3), index, np.uint8), "png")}
            files["_depth.npy"] = encode_array(np.full((6, 8, 1), 7, np.float32), "npy")
            for suffix, content in (files | {"_depth_mask.npy": encode_array(mask.astype(np.float32), "npy")}).items():
                member = tarfile.TarInfo(stem + suffix)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    diode.unpack_archive([tmp_path / "val.tar.gz"], tmp_path / "out")
    scenes = sl.Scenes(diode.read_frames(tmp_path / "out"))
    assert Counter(scenes.labels.tolist()) == {"indoor": 12, "outdoor": 12}
    np.testing.assert_array_equal(scenes[0].depth(), np.where(mask, 7, np.nan))
    train, test = ({scene.group for scene in scenes[indices]} for indices in sl.split_scenes(scenes))
    assert (len(train), len(test), train & test) == (4, 2, set())


def test_diode_loads_by_name_from_the_official_paths(shared, tmp_path, monkeypatch):
    for listing in (shared / "reference/diode").iterdir():
        for name in listing.read_text().split():
            (tmp_path / "diode/val" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "diode/val" / name).touch()
    monkeypatch.setenv("SCENE_LIB_DATA", str(tmp_path))
    scenes = sl.load_dataset("diode")
    assert (len(scenes), len({scene.group for scene in scenes})) == (771, 6)
    assert all(scene.depth_path.exists() and scene.mask_path.exists() for scene in scenes)


def test_load_dataset_relabels_a_benchmark_as_indoor_or_outdoor():
    scenes = sl.load_dataset("rooms-in-out", "quick", 2)
    assert (scenes.classes, scenes.about.name, scenes.about.rendered) == (["indoor", "outdoor"], "rooms-in-out", True)
    assert {scene.label for scene in scenes if scene.layout == "bedroom"} == {"indoor"}
