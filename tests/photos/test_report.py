import csv
import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import scene_lib as sl
from scene_lib.evaluation import sweeps
from scene_lib.evaluation.result import UNTESTED
from scene_lib.photos import advice, audit
from scene_lib.report import sheets

FAST_OPTIONS = ("--methods", "tiny-image,colour-histogram", "--splits", 2)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def get_section(self, title, next_title):
        return self.text.partition(title)[2].partition(next_title)[0]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def colours(tmp_path):
    """Three classes that no method confuses, with one blue image labelled red, and one copy."""
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "colours" / name).mkdir(parents=True)
        for index in range(15):
            pixels = rng.integers(0, 60, (32, 32, 3), np.uint8)
            pixels[..., channel] += 190
            Image.fromarray(pixels).save(tmp_path / "colours" / name / f"{name}{index}.png")
    (tmp_path / "colours" / "blue" / "blue0.png").rename(tmp_path / "colours" / "red" / "stray.png")
    shutil.copy(tmp_path / "colours" / "green" / "green1.png", tmp_path / "colours" / "green" / "again.png")
    return tmp_path / "colours"


@pytest.mark.slow
def test_compare_runs_the_default_methods_that_work_offline(run, colours, monkeypatch, tmp_path):
    monkeypatch.setattr("scene_lib.features.weights.hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("scene_lib.features.weights.hub.hf_hub_download", None)
    status, out, _ = run("compare", colours, "--splits", 1, "--json")
    assert (status, {row["method"] for row in json.loads(out)}) == (1, {"gist", "spm"})
    page = Page(tmp_path / "scene-lib-report" / "report.html")
    assert all(name in page.text for name in advice.DEFAULT_METHODS)
    assert len({sl.method_card(name).family for name in advice.DEFAULT_METHODS}) >= 5


@pytest.mark.slow
def test_report_is_self_contained_and_lists_dataset_faults(run, colours, tmp_path):
    (colours / "red" / "broken.jpg").touch()
    status, out, err = run("compare", colours, "--methods", "colour-histogram", "--splits", 8, "--json")
    (row,), page = json.loads(out), Page(tmp_path / "scene-lib-report" / "report.html")
    assert (status, "broken.jpg" in err) == (0, True)
    assert page.sources
    assert all(source.startswith("data:image/") for source in page.sources)
    assert f"{row['mean_class_accuracy']:.1%}" in page.get_section("Leaderboard", "Accuracy against cost")
    assert f"scene-lib train {colours} --method colour-histogram" in page.text
    for title, next_title in [("Worst errors", "Likely wrong"), ("Likely wrong labels", "Duplicates")]:
        section = page.get_section(title, next_title)
        assert ("red/stray.png" in section, section.count(".png")) == (True, 1)
    assert all(name in page.get_section("Duplicates", "Skipped") for name in ("green/again.png", "green/green1.png"))
    assert "broken.jpg" in page.text.partition("Skipped files")[2]
    (colours / "red" / "broken.jpg").unlink()
    resumed = json.loads(run("compare", colours, "--methods", "colour-histogram", "--splits", 8, "--json")[1])
    assert ("Skipped 1 of" in row["note"], "Skipped" in resumed[0]["note"]) == (True, False)
    (line,) = read_csv(tmp_path / "scene-lib-report" / "results.csv")
    values = [float(line[name]) for name in ("mean_class_accuracy", "low", "high")]
    assert values == pytest.approx([row["mean_class_accuracy"], *row["interval"]], abs=1e-6)


def test_likely_wrong_labels_is_empty_for_correct_labels(colours):
    (colours / "red" / "stray.png").unlink()
    assert audit.likely_wrong_labels(sl.create_method("colour-histogram"), sl.load_dataset(colours)) == []


@pytest.mark.filterwarnings("error")
def test_report_escapes_names_in_html_and_csv(run, photos, tmp_path):
    names = ["<script>alert(1)<script>", "$x^$ 森", "=SUM(A1)"]
    for old, new in zip(["bedroom", "forest", "street"], names, strict=True):
        (photos / old).rename(photos / new)
    shutil.copy(photos / names[0] / "bedroom_0000.png", photos / names[1] / '"><iframe>\udcff.png')
    directory = photos.rename(tmp_path / "=1+<video>$")
    assert run("compare", directory.name, *FAST_OPTIONS, "--out", "out")[0] == 0
    page = Page(tmp_path / "out" / "report.html")
    assert not page.tags & {"script", "iframe", "video"}
    assert all(name in page.text for name in [*names, '"><iframe>', directory.name])
    assert read_csv(tmp_path / "out" / "results.csv")[0]["dataset"] == "'=1+<video>$"
    run("train", directory, "--method", "tiny-image", "--out", "model")
    assert run("predict", directory.name, "--model", "model", "--csv", "all.csv")[0] == 0
    rows = read_csv(tmp_path / "all.csv")
    assert sheets._format_cell('a;=1;"@b') == "a;'=1;'\"@b"
    assert {row["label"] for row in rows} == {*names[:2], "'=SUM(A1)"}
    assert all(row["path"].startswith("'=1+") for row in rows)


def test_compare_keeps_other_results_when_a_method_fails(run, photos, tmp_path, monkeypatch):
    original_evaluate = sweeps.evaluate

    def evaluate(model, *arguments):
        if model.recipe["method"] == "gist":
            raise MemoryError("out of memory")
        return original_evaluate(model, *arguments)

    monkeypatch.setattr(sweeps, "evaluate", evaluate)
    status, out, err = run("compare", photos, "--methods", "gist,places365-cnn,tiny-image", "--out", "out", "--json")
    assert (status, [row["method"] for row in json.loads(out)]) == (1, ["tiny-image"])
    assert "gist failed. MemoryError: out of memory" in err
    errors = {row["method"]: row["error"] for row in read_csv(tmp_path / "out" / "results.csv")}
    assert (errors["tiny-image"], errors["gist"]) == ("", "MemoryError: out of memory")
    assert "could not be downloaded" in errors["places365-cnn"]
    assert "out of memory" in Page(tmp_path / "out" / "report.html").text
    assert run("compare", photos, "--methods", "places365-cnn")[0] == 2


def test_default_methods_span_the_families(rooms, noise):
    assert "rgbd-concat" in sl.default_methods(rooms)
    cards = [sl.method_card(name) for name in sl.default_methods(noise("ab"))]
    assert len({card.family for card in cards}) >= 5
    assert not any(card.requires_specific_weights or "depth" in card.needs for card in cards)


def test_compare_resumes_from_a_report_inside_the_dataset(run, photos, monkeypatch):
    monkeypatch.chdir(photos)
    first = run("compare", ".", *FAST_OPTIONS, "--json")[1]
    monkeypatch.setattr(sweeps, "evaluate", None)
    assert run("compare", ".", *FAST_OPTIONS, "--json")[:2] == (0, first)


@pytest.mark.parametrize("name", ["report.html", "results.csv"])
def test_compare_does_not_replace_a_foreign_file(run, photos, tmp_path, name, monkeypatch):
    (tmp_path / name).write_text("mine")
    monkeypatch.setattr(sweeps, "evaluate", None)
    status, _, err = run("compare", photos, *FAST_OPTIONS, "--out", ".")
    assert (status, (tmp_path / name).read_text()) == (2, "mine")
    assert f"{name} exists" in err


def test_recommend_prefers_a_faster_method_only_at_similar_accuracy(rooms):
    measured = sl.evaluate("tiny-image", rooms, splits=1)
    labels = np.arange(600) % 3

    def make_result(method, error_count, seconds):
        predictions = np.where(np.arange(600) < error_count, (labels + 1) % 3, labels)[None]
        return replace(
            measured, method=method, seconds=seconds, labels=labels, groups=np.arange(600), predictions=predictions
        )

    best, near, far = make_result("best", 30, 100), make_result("near", 31, 10), make_result("far", 90, 1)
    assert UNTESTED not in best.predictions
    assert advice.recommend_method([far, near, best]) == (near, best, [near])
    assert advice.recommend_method([far, best]) == (best, best, [])
    assert advice.recommend_method([replace(near, seconds=90), best]).choice is best
