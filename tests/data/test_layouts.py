"""Layouts are resolved from names alone, so most tests use empty image files."""

import json
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

import scene_lib as sl
from scene_lib.data.archives import extract_archive
from scene_lib.data.layouts import read_layout
from scene_lib.photos.inputs import gather_scenes
from scene_lib.runtime import settings


@pytest.fixture
def create_tree(tmp_path):
    """`create_tree(names, tables)` creates empty files, with "*" expanded to coast and forest, and text files."""

    def create(names, tables=None):
        root = tmp_path / "dataset"
        contents = {name.replace("*", label): "" for name in names.split() for label in ("coast", "forest")}
        for name, text in (contents | (tables or {})).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/"):
                (root / name).mkdir(exist_ok=True)
            else:
                (root / name).write_text(text)
        return root

    return create


def format_listing(listing):
    """Return "STEM:LABEL:SPLIT" for each scene, sorted and joined by spaces."""
    return " ".join(sorted(f"{scene.path.stem}:{scene.label}:{scene.split}" for scene in listing.scenes))


SPLIT = "1:coast:train 1:forest:train 2:coast:test 2:forest:test"
UNSPLIT = "1:coast: 1:forest:"


@pytest.mark.parametrize(
    ("names", "expected", "note"),
    [
        ("Train/*/1.jpg test/*/2.jpg", SPLIT, ""),
        ("Training/*/1.jpg Testing/*/2.jpg", SPLIT, ""),
        ("trainset/*/1.jpg TestImages/*/2.jpg", SPLIT, ""),
        ("intel_train/*/1.jpg intel_test/*/2.jpg", SPLIT, ""),
        ("archive/data/train/*/1.jpg archive/data/test/*/2.jpg archive/src/train.py", SPLIT, ""),
        ("train/scenes/*/1.jpg test/scenes/*/2.jpg README.txt docs/a.txt", SPLIT, ""),
        ("*/train/1.jpg */test/2.jpg", SPLIT, ""),
        ("train/*/1.jpg test/*/2.jpg test/street/ val/", SPLIT, ""),
        ("train/images/*/1.jpg val/images/*/2.jpg", SPLIT, "The 2 validation images are the test set."),
        ("train/*/1.jpg validation/*/2.jpg test/3.jpg", SPLIT, "in test have no labels"),
        ("train/coast/1.jpg train/forest/1.jpg dev/*/2.jpg test/unknown/3.jpg", SPLIT, "in test have no labels"),
        (
            "seg_train/seg_train/*/1.jpg seg_test/seg_test/*/2.jpg seg_pred/seg_pred/3.jpg",
            SPLIT,
            "in seg_pred have no labels",
        ),
        (
            "train/*/1.jpg valid/*/3.jpg test/*/2.jpg",
            f"{SPLIT} 3:coast:train 3:forest:train",
            "The 2 validation images are part of the training set.",
        ),
        ("train/*/1.jpg test/forest/*/2.jpg", "1:coast:train 1:forest:train 2:forest:test 2:forest:test", ""),
        ("train/*/1.jpg test/test/2.jpg", UNSPLIT, "the split is random"),
        ("train/*/1.jpg", UNSPLIT, ""),
        ("export/images/*/1.jpg export/meta/classes.txt", UNSPLIT, ""),
        ("*/1.jpg Unlabeled/2.jpg", UNSPLIT, "in Unlabeled have no labels"),
        ("train/train/1.jpg train/bus/1.jpg test/train/2.jpg", "1:bus:train 1:train:train 2:train:test", ""),
        ("train/1.jpg bus/1.jpg", "1:bus: 1:train:", ""),
        ("dev/1.jpg test/1.jpg prod/1.jpg", "1:dev: 1:prod: 1:test:", ""),
        (
            "train/valid/1.jpg train/test/1.jpg test/valid/2.jpg test/test/2.jpg",
            "1:test:train 1:valid:train 2:test:test 2:valid:test",
            "",
        ),
        ("train/1.jpg bus/1.jpg unlabelled/2.jpg", "1:bus: 1:train:", "no labels"),
        ("train_station/*/1.jpg bus/*/2.jpg", "1:train_station: 1:train_station: 2:bus: 2:bus:", ""),
        ("train_station/1.jpg test_track/1.jpg", "1:test_track: 1:train_station:", ""),
    ],
)
def test_directory_layout_gives_labels_and_splits(create_tree, names, expected, note):
    listing = read_layout(create_tree(names))
    assert format_listing(listing) == expected
    assert note in " ".join(listing.notes) if note else not listing.notes


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train/*/1.jpg test/*/2.jpg extra/*/3.jpg", "contains extra, test, train, which"),
        ("train/*/1.jpg val/*/2.jpg valid/*/3.jpg", "contains train, val, valid, which"),
        ("train/*/1.jpg query/*/2.jpg", "contains query, train, which"),
        ("train/*/1.jpg samples/2.jpg", "contains samples, train, which"),
        ("train_augmented/*/1.jpg test/*/2.jpg", "contains test, train_augmented, which"),
        ("*_train/1.jpg *_test/2.jpg", "contains coast_test, coast_train, forest_test"),
        ("day/train/*/1.jpg day/test/*/2.jpg night/*/3.jpg", r"one dataset \(day, night\)"),
        ("coast/train/1.jpg coast/test/2.jpg forest/3.jpg", "forest is not a class with only split"),
        ("val/*/1.jpg test/*/2.jpg", "no labelled training images in (val, test|test, val)"),
        ("train/1.jpg test/2.jpg", "contains neither.*test, train"),
        ("train/*/1.jpg test/*/", "test contains no images"),
        ("train/*/1.jpg train/street/ test/*/2.jpg", "street contains no images"),
        ("forest/*/1.jpg beach/", "beach contains no images"),
        ("train/*/1.jpg val/Coast/3.jpg test/*/2.jpg", "differ only in case"),
        ("train/*/1.jpg val/0/3.jpg test/*/2.jpg", "label '0', which no training image has"),
    ],
)
def test_ambiguous_directory_layout_is_rejected(create_tree, names, message):
    with pytest.raises(sl.InputError, match=message):
        read_layout(create_tree(names))


def test_class_directories_are_listed_in_directory_order(create_tree):
    listing = read_layout(create_tree("train/a/1.jpg train/a-b/1.jpg test/a/2.jpg"))
    assert [scene.name for scene in listing.scenes] == ["test/a/2.jpg", "train/a/1.jpg", "train/a-b/1.jpg"]


ROWS = "file_name,label\na.jpg,coast\nb.jpg,forest\n"
TEST_ROWS = "file_name,label\nc.jpg,coast\n"
TABLE_SPLIT = "a:coast:train b:forest:train c:coast:test"
TABLE_UNSPLIT = "a:coast: b:forest:"
SPLIT_FILES = "train/a.jpg train/b.jpg test/c.jpg"


@pytest.mark.parametrize(
    ("names", "tables", "expected"),
    [
        ("a.jpg b.jpg", {"Labels.CSV": ROWS}, TABLE_UNSPLIT),
        ("images/a.jpg images/b.jpg", {"scenes_2024.csv": ROWS}, TABLE_UNSPLIT),
        ("first/a.jpg second/b.jpg", {"metadata.csv": ROWS}, TABLE_UNSPLIT),
        (SPLIT_FILES, {"train/metadata.csv": ROWS, "test/labels.csv": TEST_ROWS}, TABLE_SPLIT),
        (SPLIT_FILES, {"train/metadata.csv": ROWS, "test/metadata.csv": "file_name\nc.jpg"}, TABLE_UNSPLIT),
        (SPLIT_FILES, {"train.csv": ROWS, "test.csv": TEST_ROWS, "labels.csv": "0,coast\n1,forest"}, TABLE_SPLIT),
        (SPLIT_FILES, {"train.csv": ROWS, "test.csv": "file_name,label\nc.jpg,-1"}, TABLE_UNSPLIT),
        (SPLIT_FILES, {"labels.csv": ROWS + "c.jpg,coast"}, TABLE_SPLIT),
        ("img/a.jpg img/b.jpg img/c.jpg", {"train_labels.csv": ROWS, "val_labels.csv": TEST_ROWS}, TABLE_SPLIT),
        ("train/coast/a.jpg train/forest/b.jpg test/c.jpg", {"test.csv": TEST_ROWS}, TABLE_SPLIT),
        ("train/a.jpg train/b.jpg test/coast/c.jpg", {"train.csv": ROWS}, TABLE_SPLIT),
        (
            "train_images/a.png train_images/b.png test_images/a.png",
            {"train.csv": "id,class\na,coast\nb,forest", "sample_submission.csv": "id,class\na,coast"},
            TABLE_UNSPLIT,
        ),
        (
            SPLIT_FILES,
            {
                "train/metadata.jsonl": '{"file_name": "a.jpg", "label": 0}\n{"label": 1, "file_name": "b.jpg"}\n',
                "test/metadata.jsonl": '{"file_name": "c.jpg", "label": 0, "tags": []}',
            },
            "a:0:train b:1:train c:0:test",
        ),
        (
            "train/a.jpg train/b.jpg train/d.jpg valid/c.jpg",
            {
                "train/_classes.csv": "filename,Unlabeled,coast,train\na.jpg,0,1,0\nb.jpg,0,0,1\nd.jpg,1,0,0",
                "valid/_classes.csv": "filename, Unlabeled, coast, train\nc.jpg, 0, 1, 0",
            },
            "a:coast:train b:train:train c:coast:test",
        ),
        ("a.jpg b.jpg", {"labels.csv": "image,class,blurred\na.jpg,0,1\nb.jpg,1,0"}, "a:0: b:1:"),
        ("train/a.jpg test/b.jpg", {"labels.csv": ROWS}, TABLE_UNSPLIT),
        ("*/1.jpg", {"metadata.csv": "file_name,text\ncoast/1.jpg,A beach"}, UNSPLIT),
        ("*/1.jpg", {"metadata.csv": "file_name,label\ncoast/1.jpg,0\nforest/1.jpg,1"}, UNSPLIT),
        ("*/1.jpg", {"metadata.csv": "file_name,label\n1.jpg,coast\n1.jpg,forest"}, UNSPLIT),
        ("*/1.jpg", {"metadata.csv": "file_name,dark,blurred\ncoast/1.jpg,0,0\nforest/1.jpg,0,1"}, UNSPLIT),
        ("a.jpg b.jpg", {"labels.csv": "id,coast,forest,remark\na,1,0,dark\nb,0,1,"}, TABLE_UNSPLIT),
        ("*/1.jpg", {"errors.csv": "path,label\ncoast/1.jpg,forest"}, UNSPLIT),
        ("*/1.jpg", {"test.csv": "path,label,probability,error\ncoast/1.jpg,forest,0.6,"}, UNSPLIT),
        ("train/*/1.jpg test/*/2.jpg", {"train.csv": "path,label\n/mnt/train/coast/1.jpg,coast"}, SPLIT),
        (
            "*/1.jpg",
            {"metadata.csv": "path,label,set\ncoast/1.jpg,coast,train\nforest/1.jpg,forest,test"},
            "1:coast:train 1:forest:test",
        ),
    ],
)
def test_table_layout_gives_labels_and_splits(create_tree, names, tables, expected):
    root = create_tree(names, tables)
    listing = read_layout(root)
    assert format_listing(listing) == expected
    assert all(root / scene.name == scene.path for scene in listing.scenes)


@pytest.mark.parametrize(
    ("names", "tables", "message"),
    [
        ("a.jpg b.jpg", {"metadata.csv": ROWS, "annotations.csv": ROWS}, r"annotations\.csv, metadata\.csv"),
        ("a.jpg b.jpg c.jpg", {"labels.csv": ROWS, "train.csv": ROWS, "test.csv": TEST_ROWS}, "in test.csv, train"),
        ("a.jpg b.jpg", {"labels.csv": ROWS, "splits.csv": "image,split\na.jpg,test"}, r"defined in splits\.csv"),
        ("a.jpg b.jpg", {"_classes.csv": "filename,x,y\na.jpg,1,0\nb.jpg,,1"}, "line 3: the 'x' cell must be 0 or 1"),
        ("a.jpg b.jpg", {"train.csv": ROWS, "test.csv": ROWS}, r"a\.jpg is listed in both"),
        ("a.jpg", {"metadata.csv": "file_name,weather\na.jpg,sun"}, "'file_name', 'weather'"),
        ("train/a.jpg test/b.jpg", {"train.csv": ROWS}, r"line 3: there is no file b\.jpg"),
        ("a.jpg thumbnails/b.jpg", {"labels.csv": ROWS}, "line 3: there is no file"),
        ("small/a.jpg large/a.jpg", {"labels.csv": ROWS}, r"could be large/a\.jpg or small/a\.jpg"),
        ("*/a.jpg */b.jpg", {"coast/metadata.csv": ROWS}, "coast would be one class"),
        ("*/1.jpg", {"metadata.csv": "file_name,split\ncoast/1.jpg,test"}, "Name the class column 'label'"),
        ("*/1.jpg", {"labels.csv": "path,label,probability,error\ncoast/1.jpg,forest,0.6,"}, "contains predictions"),
        ("a.jpg", {"_classes.csv": "filename,coast,forest\na.jpg,1,1"}, "line 2.*'coast', 'forest'"),
        ("a.jpg", {"metadata.jsonl": '{"file_name": "a.jpg", "labels": [1, 2]}'}, "line 1.*must be one class"),
        (SPLIT_FILES, {"train.csv": ROWS, "test.csv": "image,label,split\nc.jpg,coast,train"}, "named as the test"),
    ],
)
def test_ambiguous_table_layout_is_rejected(create_tree, names, tables, message):
    with pytest.raises(sl.InputError, match=message):
        read_layout(create_tree(names, tables))


@pytest.mark.parametrize("labels", [("train", "test", "bus", "car"), ("NA", "EU")])
def test_table_accepts_labels_that_are_the_names_of_their_directories(create_tree, labels):
    rows = "".join(f"{label}/1.jpg,{label}\n" for label in labels)
    root = create_tree(" ".join(f"{label}/1.jpg" for label in labels), {"labels.csv": f"image,label\n{rows}"})
    assert format_listing(read_layout(root)) == " ".join(sorted(f"1:{label}:" for label in labels))


def test_table_that_overrides_class_directories_is_noted(create_tree):
    root = create_tree("*/1.jpg", {"metadata.csv": "file,category\ncoast/1.jpg,day\nforest/1.jpg,night\n"})
    assert read_layout(root).notes == ["The labels are from metadata.csv, not the directories."]


def test_one_hot_table_of_a_split_may_have_one_class(create_tree):
    tables = {
        "train/_classes.csv": "filename, coast, forest\na.jpg, 1, 0\nb.jpg, 0, 1",
        "test/_classes.csv": "filename, coast\nc.jpg, 1",
    }
    assert format_listing(read_layout(create_tree(SPLIT_FILES, tables))) == TABLE_SPLIT


def test_unlisted_and_unlabelled_images_are_reported(create_tree):
    listing = read_layout(create_tree("a.jpg b.jpg c.jpg", {"_classes.csv": "filename,x,y\na.jpg,1,0\nb.jpg,0,0"}))
    assert [entry.path for entry in listing.skipped] == ["b.jpg"]
    assert listing.notes == ["Images without a label are not used: 1, such as c.jpg."]


def test_split_tables_use_camera_of_dataset_root(create_tree):
    table = "image,label,depth\na.jpg,coast,a.png"
    camera = json.dumps({"fx": 50, "fy": 50, "cx": 32, "cy": 24, "depth_units_per_metre": 5000})
    names = "train/a.jpg train/a.png test/a.jpg test/a.png"
    root = create_tree(names, {"train/labels.csv": table, "test/labels.csv": table, "camera.json": camera})
    for scenes in (read_layout(root).scenes, gather_scenes(root)):
        assert [(scene.depth_path, scene.depth_units_per_metre) for scene in scenes] == [
            (root / split / "a.png", 5000) for split in ("test", "train")
        ]


def test_gather_scenes_reads_unlabelled_table(create_tree):
    root = create_tree("train/7.jpg test/7.jpg", {"test.csv": "id\n7\n"})
    assert [scene.path for scene in gather_scenes(root / "test.csv")] == [root / "test/7.jpg"]


def write_archive(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_finder_archive_is_read_with_utf8_names(tmp_path):
    names = ["set/forXXt/1.jpg", "set/coast/1.jpg", "set/.DS_Store", "__MACOSX/set/coast/._1.jpg"]
    path = write_archive(tmp_path / "set.zip", dict.fromkeys(names, b""))
    # Replacing the bytes leaves the UTF-8 flag unset, as Finder does.
    path.write_bytes(path.read_bytes().replace(b"forXXt", "forêt".encode()))
    assert format_listing(read_layout(path)) == "1:coast: 1:forêt:"


def test_archive_is_extracted_once_per_content_and_repaired(tmp_path):
    path = write_archive(tmp_path / "first.zip", {"a/1.jpg": b"1", "a/2.jpg": b"2"})
    directory = extract_archive(path)
    inode = (directory / "a/1.jpg").stat().st_ino
    assert (extract_archive(Path(shutil.copy(path, tmp_path / "copy.zip"))) / "a/1.jpg").stat().st_ino == inode
    (directory / "a/2.jpg").unlink()
    assert (extract_archive(path) / "a/2.jpg").read_bytes() == b"2"
    assert (extract_archive(write_archive(path, {"a/1.jpg": b"changed"})) / "a/1.jpg").read_bytes() == b"changed"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("parent", "escapes the output directory"),
        ("absolute", "escapes the output directory"),
        ("link", "symbolic link"),
        ("checksum", "Bad CRC"),
        ("truncated", "not a zip file"),
        ("disk", "MB free"),
    ],
)
def test_invalid_archive_is_rejected_and_leaves_no_files(tmp_path, monkeypatch, fault, message):
    link = zipfile.ZipInfo("b")
    link.external_attr = stat.S_IFLNK << 16
    name = {"parent": "../2.jpg", "absolute": str(tmp_path / "2.jpg"), "link": link}.get(fault, "b/2.jpg")
    content = write_archive(path := tmp_path / "set.zip", {"a/1.jpg": b"first", name: b"second"}).read_bytes()
    path.write_bytes(
        {"checksum": content.replace(b"second", b"SECOND"), "truncated": content[:-30]}.get(fault, content)
    )
    if fault == "disk":
        usage = shutil.disk_usage(tmp_path)._replace(free=10)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(sl.InputError, match=message):
        read_layout(path)
    assert [*tmp_path.rglob("*.jpg"), *settings.get_cache_directory().rglob("*.jpg")] == []


def test_commands_read_archive_with_three_splits(run, photos, tmp_path):
    splits = ["train", "train", "valid", "test"] * 9
    members = {
        f"export/{split}/{path.relative_to(photos)}": path.read_bytes()
        for split, path in zip(splits, sorted(photos.glob("*/*.png")), strict=True)
    }
    write_archive(tmp_path / "export.zip", members)
    note = "The 9 validation images are part of the training set."
    summary = sl.evaluate("tiny-image", tmp_path / "export.zip", splits=1).summary()
    assert (summary["dataset"], summary["n_train"], summary["n_test"]) == ("export", 27, 9)
    assert note in summary["note"]
    _, output, errors = run("train", "export.zip", "--method", "tiny-image", "--out", "model", "--json")
    assert (json.loads(output)["n_train"], note in errors) == (27, True)
    predictions = json.loads(run("predict", "export.zip", "--model", "model", "--json")[1])
    assert [row["path"] for row in predictions] == [f"export.zip/{name}" for name in sorted(members)]
