import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.base import clone

import scene_lib as sl
from scene_lib.cli.options import list_runnable_methods
from scene_lib.methods import registry
from scene_lib.parts import describe_model, walk_estimators


def test_listing_methods_imports_neither_torch_nor_scikit_learn():
    code = """
import sys, scene_lib as sl
from scene_lib.cli import app
assert "gist" in sl.list_methods(family="handcrafted")
app(["methods", "--json"], standalone_mode=False)
assert not {"torch", "sklearn", "numpy"} & set(sys.modules)
"""
    rows = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert [row["name"] for row in rows] == sl.list_methods()
    assert set(rows[0]) == {"name", "family", "fidelity", "deviations", "needs"}


@pytest.mark.slow
def test_handcrafted_method_does_not_import_network_libraries(photos, tmp_path):
    code = f"""
import sys
from scene_lib.cli import app
app(["train", "{photos}", "--method", "hog", "--out", "{tmp_path}/model"], standalone_mode=False)
app(["predict", "{photos}", "--model", "{tmp_path}/model"], standalone_mode=False)
assert not {{"timm", "torchvision", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_parsed_cards_match_registered_cards():
    parsed_cards = [card for path in Path(registry.__file__).parent.glob("*.py") for card in registry.parse_cards(path)]
    for card in parsed_cards:
        registry.import_recipe(card.name)
    names = sorted(sl.list_methods() + sl.list_methods("control"))
    assert sorted(parsed_cards, key=lambda card: card.name) == [sl.method_card(name) for name in names]


@pytest.mark.parametrize("name", sl.list_methods())
def test_method_card_is_complete(name):
    card = sl.method_card(name)
    assert card.summary
    assert card.fidelity in ("faithful", "from-description", "adapted")
    assert card.deviations or card.fidelity != "adapted"
    assert card.control in (None, *sl.list_methods(), *sl.list_methods("control"))
    assert ("weights" in card.needs) == ("backbone" in json.dumps(describe_model(sl.create_method(name))))
    assert ("depth" in card.needs) == any(
        getattr(part, "needs_depth", False) for part in walk_estimators(sl.create_method(name))
    )
    assert f"{{{card.cite}," in (Path(__file__).parents[2] / "book/references.bib").read_text(encoding="utf-8")


def test_card_year_matches_bibliography():
    entries = (Path(__file__).parents[2] / "book/references.bib").read_text(encoding="utf-8")
    years = dict(re.findall(r"@\w+\{(\w+),.*?year = \{(.*?)\}", entries, re.DOTALL))
    cards = map(sl.method_card, sl.list_methods())
    assert [card.name for card in cards if str(card.year or "n.d.") != years[card.cite]] == []


def test_list_methods_covers_catalogue(shared):
    with (shared / "catalogue.csv").open(encoding="utf-8", newline="") as file:
        assert set(sl.list_methods()) >= {row["name"] for row in csv.DictReader(file)} | {"scene-fusion"}


def test_method_pipelines_are_distinct():
    assert len({json.dumps(describe_model(sl.create_method(name))) for name in sl.list_methods()}) == len(
        sl.list_methods()
    )


def test_published_accuracies_are_fractions_of_known_methods():
    assert all(row.method in sl.list_methods() and 0 < row.accuracy < 1 for row in registry.read_published_accuracies())


def test_create_method_records_only_non_default_overrides():
    model = clone(sl.create_method("fv-cnn", backbone="resnet18", components=8))
    assert model.recipe == {"method": "fv-cnn", "overrides": {"components": 8}}


def test_registry_rejects_invalid_names():
    with pytest.raises(sl.InputError, match="Did you mean 'fv-cnn'"):
        sl.create_method("fv_cnn")
    with pytest.raises(sl.InputError, match="gist has no parameter 'backbone'"):
        sl.create_method("gist", backbone="resnet50")
    with pytest.raises(sl.InputError, match="handcrafted"):
        sl.list_methods("handmade")
    with pytest.raises(sl.InputError, match="already"):
        sl.method("gist", family="mine", cite="")(lambda: None)


def test_default_sweep_includes_every_control(rooms):
    names = [entry for entry in list_runnable_methods(None, rooms) if isinstance(entry, str)]
    assert {sl.method_card(name).control for name in names} <= {None, *names}
