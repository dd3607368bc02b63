import json

import numpy as np
import pytest
from PIL import Image

import scene_lib as sl

CLEAN = "image,label,split\nforest/forest_0000.png,forêt,train\nstreet/street_0000.png,007,test\n"


def add_column(name, *cells):
    return "".join(f"{line},{cell}\n" for line, cell in zip(CLEAN.splitlines(), (name, *cells), strict=True))


def load_table(directory, text, encoding="utf-8"):
    (directory / "labels.csv").write_bytes(text.encode(encoding))
    return sl.load_dataset(directory)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "My photos,,\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("image,label,split", "Image,LABEL,Split").replace("train", "Train"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("ê", "e\u0302"),
        "\n".join(CLEAN.splitlines()[index] for index in (0, 2, 1)),
        CLEAN.replace("image,label,split", "file_name,class,set"),
        CLEAN.replace("image,label,split", "Image Path,Category,Subset"),
        CLEAN.replace("image,label,split", "filename,labels,usage").replace("train", "Training"),
        CLEAN.replace("forest/", "").replace("street/", "").replace(".png", ""),
        CLEAN.replace("007", "007\u200b"),
        add_column("class_id", "0", "1").replace("label", "class_name"),
        add_column("category", "nature", "city"),
        add_column("id", "1", "2").replace("image", "path"),
        add_column("vehicle", "train", "bus"),
        add_column("comment", '"two\nlines, quoted"', ""),
    ],
)
def test_table_variants_give_identical_scenes(photos, text):
    assert [(scene.path, scene.label, scene.split) for scene in load_table(photos, text)] == [
        (photos / "forest/forest_0000.png", "forêt", "train"),
        (photos / "street/street_0000.png", "007", "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("image,label\n", "no images"),
        (CLEAN.replace("label", "weather"), "'image' and 'label', but has 'image', 'weather'"),
        (CLEAN.replace("split", "label"), "columns 'label', 'label' could each be"),
        (add_column("category", "a", "b").replace("label", "class"), "columns 'class', 'category'"),
        (add_column("subset", "test", "train").replace("split", "set"), "columns 'set', 'subset'"),
        (CLEAN.replace("split", "role"), "column 'role'.*may define a split"),
        (CLEAN.replace("split", "role").replace("train", ""), "column 'role'.*may define a split"),
        (CLEAN.replace("train", "0").replace("test", "1").replace("split", "is_test"), "column 'is_test'"),
        (CLEAN.replace("train", "0").replace("test", "1").replace("split", "kfold"), "column 'kfold'"),
        (CLEAN.replace("train", "0").replace("test", "1").replace("split", "set"), "line 2: set must be"),
        (CLEAN.replace("test", "PublicTest").replace("split", "usage"), "'PublicTest'"),
        (CLEAN.replace("train", "tr").replace("test", "te").replace("split", "part"), "column 'part'"),
        (CLEAN.replace("007", "NA"), "line 3.*missing value"),
        (CLEAN.replace("007", "7.0").replace("forêt", "7"), "line 3.*number format"),
        (add_column("comment", '"open', ""), "line 2.*quotation mark"),
        ("\n".join(CLEAN.splitlines()[index] for index in (1, 0, 2)), "line 1.*above the header"),
        (CLEAN.replace("007", ""), "line 3: the 'label' cell is empty"),
        (CLEAN.replace(",test", ","), "line 3: the 'split' cell is empty"),
        (CLEAN.replace("test", "extra"), "line 3: split must be"),
        (CLEAN.replace("007", "Forêt"), "line 3.*differ only in case"),
        (CLEAN.replace("007", "a,b"), "line 3: more cells"),
        (CLEAN.replace("forêt", '"forêt'), "quotation mark"),
        (CLEAN.replace("street_0000", "gone"), r"line 3.*gone\.png"),
        (CLEAN.replace("street", "forest"), "line 3.*already on line 2"),
    ],
)
def test_invalid_table_error_names_the_cause(photos, text, message):
    with pytest.raises(sl.InputError, match=message):
        load_table(photos, text)


def test_second_split_column_is_noted(photos):
    scenes = load_table(photos, add_column("original_split", "test", "train"))
    assert [scene.split for scene in scenes] == ["train", "test"]
    assert "not 'original_split'" in scenes.about.note


def test_unused_column_that_mentions_training_is_noted(photos):
    scenes = load_table(photos, CLEAN.replace("split", "role").replace("test", "other"))
    assert "'role' of labels.csv mentions training" in scenes.about.note


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_table_is_rejected(photos, encoding):
    with pytest.raises(sl.InputError, match="UTF-8"):
        load_table(photos, CLEAN, encoding)


def test_table_reads_depth_and_camera(photos):
    Image.fromarray(np.full((48, 64), 10_000, np.uint16)).save(photos / "d.png")
    camera = {"fx": 50, "fy": 51, "cx": 31.5, "cy": 23.5, "depth_units_per_metre": 5000}
    (photos / "camera.json").write_text(json.dumps(camera))
    (scene,) = load_table(photos, "image,label,depth,group\nforest/forest_0000.png,a,d.png,wood\n")
    assert (scene.depth()[0, 0], scene.camera, scene.group) == (2, (50, 51, 31.5, 23.5), "wood")
    (photos / "camera.json").write_text('{"fx": 50}')
    with pytest.raises(sl.InputError, match=r"camera\.json.*fy"):
        sl.load_dataset(photos)
