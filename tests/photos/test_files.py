"""Image files in any supported format or condition give the same results as plain ones."""

import json
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.data import screening
from scene_lib.data.scene import FileScene
from scene_lib.data.scenes import DatasetMetadata


def save_rotated(image, path):
    tags = Image.Exif()
    tags[0x0112] = 6
    options_by_suffix = {".jpg": {"subsampling": 0}, ".avif": {"subsampling": "4:4:4"}, ".heic": {"chroma": 444}}
    options = options_by_suffix.get(path.suffix, {"lossless": True})
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=tags.tobytes(), quality=100, **options)


def save_with_invalid_exif(image, path):
    """Save a rotated image whose EXIF resolution has the wrong type."""
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    tags = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=tags, quality=100, subsampling=0)


SAVERS = {
    "a.JPG": lambda image, path: image.save(path, quality=100, subsampling=0),
    "a.webp": lambda image, path: image.save(path, lossless=True),
    "a.TIFF": lambda image, path: image.save(path),
    "a.bmp": lambda image, path: image.save(path),
    "a.gif": lambda image, path: image.save(path),
    "a.heic": lambda image, path: image.save(path, quality=-1, chroma=444),
    "a.avif": lambda image, path: image.save(path, quality=100, subsampling="4:4:4"),
    "really a png.jpg": lambda image, path: image.save(path, "PNG"),
    "no extension": lambda image, path: image.save(path, "PNG"),
    "download.php": lambda image, path: image.save(path, "WEBP", lossless=True),
    "café 写真 صورة.png": lambda image, path: image.convert("RGBA").save(path),
    "palette.png": lambda image, path: image.quantize().save(path),
    "cmyk.tif": lambda image, path: image.convert("CMYK").save(path),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=100),
    "rotated.jpg": save_rotated,
    "rotated.png": save_rotated,
    "rotated.webp": save_rotated,
    "rotated.avif": save_rotated,
    "rotated.heic": save_rotated,
    "odd tags.jpg": save_with_invalid_exif,
}


def test_predict_is_independent_of_file_format(rooms, photos, tmp_path):
    model, directory = sl.train(photos, sl.create_method("tiny-image")), tmp_path / "forms"
    directory.mkdir()
    # The image is quantised first, so that palette formats are lossless.
    image = Image.open(photos / "forest" / "forest_0003.png").quantize().convert("RGB")
    for name, save in SAVERS.items():
        save(image, directory / name)
    (directory / "notes.txt").write_text("not an image")
    (expected,) = sl.predict(image, model)
    predictions = sl.predict(directory, model)
    assert sorted(prediction.scene.path.name for prediction in predictions) == sorted(SAVERS)
    for prediction in predictions:
        assert np.abs(np.asarray(prediction.scene.image(), int) - np.asarray(image)).mean() < 2.5, prediction.path
        assert (prediction.label, prediction.probability) == (
            expected.label,
            pytest.approx(expected.probability, abs=0.03),
        )


def test_predict_matches_for_sixteen_and_eight_bit_greyscale(photos, model_file, tmp_path):
    grey = Image.open(photos / "forest" / "forest_0003.png").convert("L")
    grey.save(tmp_path / "8.png")
    for name in ("16.png", "16.tif"):
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / name)
    predictions = sl.predict([tmp_path / name for name in ("8.png", "16.png", "16.tif")], model_file)
    assert [prediction.probability for prediction in predictions] == pytest.approx(
        [predictions[0].probability] * 3, abs=1e-5
    )


def test_predict_accepts_extreme_image_sizes(photos, model_file, tmp_path):
    image, sizes = Image.open(photos / "forest" / "forest_0003.png"), [(8160, 6144), (16000, 400), (640, 480), (1, 1)]
    for index, size in enumerate(sizes):
        image.resize(size, Image.Resampling.NEAREST).save(tmp_path / f"{index}.jpg", quality=95)
    *large, reference, single_pixel = sl.predict(sorted(tmp_path.glob("*.jpg")), model_file)
    assert [prediction.label for prediction in large] == [reference.label] * 2
    assert [prediction.probability for prediction in large] == pytest.approx([reference.probability] * 2, abs=0.05)
    assert 0 < single_pixel.probability <= 1


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("image_size", [15_000, 60_000])
def test_predict_rejects_oversized_image_from_header(image_size, model_file, tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", image_size, image_size, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "oversized.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + struct.pack(">I", 1) + b"IDAT")
    (prediction,) = sl.predict(tmp_path / "oversized.png", model_file)
    assert "oversized.png: it has more than 200 megapixels" in prediction.error


def add_unreadable_files(photos):
    Image.open(photos / "forest" / "forest_0000.png").resize((640, 480)).save(photos / "forest" / "cut.jpg")
    (photos / "forest" / "cut.jpg").write_bytes((photos / "forest" / "cut.jpg").read_bytes()[:4000])
    (photos / "street" / "empty.png").touch()
    (photos / "street" / "page.heic").write_text("<html>")
    (photos / "street" / "gone.jpg").symlink_to(photos / "nowhere.jpg")
    return ["forest/cut.jpg", "street/empty.png", "street/gone.jpg", "street/page.heic"]


@pytest.mark.parametrize("budget", ["full", "quick"])
def test_load_dataset_skips_and_reports_unreadable_images(photos, budget):
    expected, unreadable_names = sl.load_dataset(photos, budget, 8), add_unreadable_files(photos)
    with pytest.warns(sl.SkippedWarning, match=r"(?s)Skipped 4 of 40 files.*cut\.jpg.*page\.heic"):
        scenes = sl.load_dataset(photos, budget, 8)
    assert [entry.path for entry in scenes.about.skipped] == unreadable_names
    assert scenes.fingerprint == expected.fingerprint


def test_predict_continues_after_unreadable_images(run, photos, model_file):
    expected, unreadable_names = (
        json.loads(run("predict", "photos", "--model", model_file, "--json")[1]),
        add_unreadable_files(photos),
    )
    status, out, err = run("predict", "photos", "missing.jpg", "--model", model_file, "--json")
    rows = json.loads(out)
    assert (status, "5 of 41 files" in err) == (0, True)
    assert [row["path"] for row in rows if set(row) == {"path", "error"}] == [
        *(f"photos/{name}" for name in unreadable_names),
        "missing.jpg",
    ]
    assert [row for row in rows if "error" not in row] == expected
    assert run("predict", "missing.jpg", "--model", model_file)[0] == 2


def test_compare_raises_for_unreadable_benchmark_image(photos):
    add_unreadable_files(photos)
    paths = sorted(photos.glob("*/*.png"))
    scenes = sl.Scenes((FileScene(name=p.name, path=p, label=p.parent.name) for p in paths), DatasetMetadata("scene15"))
    with pytest.raises(sl.InputError, match=r"empty\.png"):
        sl.compare(["tiny-image", "gist"], scenes)


def test_load_dataset_skips_image_with_unreadable_depth(photos):
    paths = sorted(path.relative_to(photos) for path in photos.glob("*/*.png"))
    for path in paths:
        np.save(photos / path.with_suffix(".npy"), np.full((48, 64), 2.0))
    rows = [f"{path},{path.parent},{path.with_suffix('.npy')}" for path in paths]
    (photos / "labels.csv").write_text("\n".join(["image,label,depth", *rows]))
    assert len(sl.load_dataset(photos)) == 36
    (photos / paths[0].with_suffix(".npy")).write_bytes(b"\x93NUMPY")
    with pytest.warns(sl.SkippedWarning, match=r"bedroom_0000\.npy"):
        assert len(sl.load_dataset(photos)) == 35


def test_output_directories_are_not_classes(run, photos):
    assert run("train", photos, "--method", "tiny-image", "--out", photos / "models/new/m")[0] == 0
    assert run("predict", photos, "--model", photos / "models/new/m", "--csv", photos / "tables/all.csv")[0] == 0
    assert run("compare", photos, "--methods", "tiny-image", "--out", photos / "reports/first")[0] == 0
    assert sl.load_dataset(photos).classes == ["bedroom", "forest", "street"]


def test_load_dataset_reports_image_outside_class_directories(photos):
    shutil.copy(photos / "forest" / "forest_0000.png", photos / "loose.png")
    with pytest.warns(sl.SkippedWarning, match=r"loose\.png is in no class directory"):
        assert len(sl.load_dataset(photos)) == 36


def test_train_preserves_numeric_class_names(run, photos):
    for old, new in {"bedroom": "007", "forest": "10", "street": "7"}.items():
        (photos / old).rename(photos / new)
    trained = json.loads(run("train", photos, "--method", "tiny-image", "--out", "m", "--json")[1])
    assert trained["classes"] == ["007", "10", "7"]
    assert {row["label"] for row in json.loads(run("predict", photos, "--model", "m", "--json")[1])} == {
        "007",
        "10",
        "7",
    }


def test_table_matches_decomposed_file_name(photos):
    (photos / "forest" / "forest_0000.png").rename(photos / unicodedata.normalize("NFD", "forêt.png"))
    (photos / "labels.csv").write_text("image,label\nforêt.png,wood\n", encoding="utf-8")
    assert len(sl.load_dataset(photos)) == 1


def delete_all_but_one_class(photos):
    for name in ("forest", "street"):
        shutil.rmtree(photos / name)


def delete_all_but_one_forest_image(photos):
    for path in sorted((photos / "forest").iterdir())[1:]:
        path.unlink()


def move_class_to_test_split(photos):
    for split, name in [("train", "bedroom"), ("train", "forest"), ("test", "street")]:
        (photos / split).mkdir(exist_ok=True)
        (photos / name).rename(photos / split / name)


@pytest.mark.parametrize("command", ["compare", "train"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (delete_all_but_one_class, "at least two classes"),
        (lambda photos: (photos / "beach").mkdir(), "beach contains no images"),
        (delete_all_but_one_forest_image, "'forest' has too few images"),
        (move_class_to_test_split, "no training images of 'street'"),
    ],
)
def test_commands_reject_unlearnable_classes_before_decoding(run, photos, monkeypatch, command, change, message):
    change(photos)
    monkeypatch.setattr(screening, "iterate_signatures", None)
    status, out, err = run(command, photos, "--out", "out")
    assert (status, out) == (2, "")
    assert message in err


def test_load_dataset_rejects_class_without_readable_image(photos):
    (photos / "beach").mkdir()
    (photos / "beach" / "a.jpg").touch()
    with pytest.raises(sl.InputError, match=r"No image of the class 'beach'.*a\.jpg"):
        sl.load_dataset(photos)


def test_split_keeps_resized_copy_with_original(photos):
    for index in range(4):
        image = Image.open(photos / "bedroom" / f"bedroom_000{index}.png")
        image.resize((200, 150), Image.Resampling.LANCZOS).save(photos / "bedroom" / f"copy_{index}.jpg", quality=70)
    scenes = sl.load_dataset(photos)
    assert len(set(scenes.groups)) == 36
    names = np.array([scene.name for scene in scenes])
    for seed in range(8):
        train_names = set(names[sl.split_scenes(scenes, seed).train])
        assert all(
            (f"bedroom/copy_{n}.jpg" in train_names) == (f"bedroom/bedroom_000{n}.png" in train_names) for n in range(4)
        )
