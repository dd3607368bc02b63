import io
from dataclasses import replace

import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.book.figures import datasets, results
from scene_lib.report import chapter


@pytest.fixture
def displayed(monkeypatch):
    outputs = []
    monkeypatch.setattr(chapter, "display", outputs.append)
    return outputs


def test_missing_dataset_displays_notice_and_falls_back_to_rooms(displayed):
    assert chapter.dataset_or_rooms("scene15", "quick", per_class=4).about.rendered
    (notice,) = displayed
    assert notice.unavailable
    assert "`scene15` is not available" in str(notice)


def test_missing_weights_display_notice(displayed):
    assert chapter.has_weights("random:test_resnet")
    assert not displayed
    assert not chapter.has_weights("random:test_resnet", "test_nfnet")
    assert displayed[0].unavailable


def test_describe_comparison_follows_paired_interval():
    table = sl.recorded_results(["gist", "dinov2-probe"], "scene15")
    assert "is ahead of" in chapter.describe_comparison(table[1], table[0])
    assert "is behind" in chapter.describe_comparison(table[0], table[1])
    assert "cannot be told apart" in chapter.describe_comparison(table[0], table[0])


def test_charts_are_png_and_photographs_jpeg_whatever_the_class_names():
    result = sl.recorded_results("gist", "nyud2")["gist"]
    chart = results.plot_confusion_matrix(
        replace(result, classes=[r"$\nonsense$", *result.classes[1:]])
    )._repr_mimebundle_()
    photos = datasets.plot_class_examples(sl.load_dataset("rooms", "quick", per_class=2))._repr_mimebundle_()
    assert [Image.open(io.BytesIO(content)).format for content in (chart["image/png"], photos["image/jpeg"])] == [
        "PNG",
        "JPEG",
    ]
