"""Each kind of entry, applied to a file that was edited into the form that an earlier release would have written."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
from safetensors import safe_open

import scene_lib as sl
from scene_lib.evaluation.records import is_stale, read_record, write_record
from scene_lib.features.gist import Gist
from scene_lib.storage import migrations
from scene_lib.storage.migrations import (
    AddAttribute,
    AddField,
    AddParameter,
    ChangeFingerprint,
    MoveClass,
    RaiseVersion,
    RenameAttribute,
    RenameField,
    RenameParameter,
    RenameStateKey,
    StoredPart,
)

GIST = f"{Gist.__module__}.Gist"
MOVE_GIST = MoveClass("scene_lib.old.Envelope", GIST)


@pytest.fixture(scope="module")
def model(rooms):
    return sl.create_method("gist", size=32).fit(rooms)


@pytest.fixture(scope="module")
def result(rooms):
    return sl.evaluate(sl.create_method("gist", size=32), rooms, splits=1)


def replace_text(text, replacements):
    for current, previous in replacements.items():
        assert current in text
        text = text.replace(current, previous)
    return text


def write_previous_record(result, path, replacements):
    write_record(result, path)
    document = json.loads(path.read_text()) | {"format": 1}
    del document["sha256"]
    path.write_text(replace_text(json.dumps(document), replacements))


@pytest.mark.parametrize(
    ("replacements", "entries"),
    [
        ({GIST: MOVE_GIST.old}, [MOVE_GIST]),
        ({'"blocks"': '"grid"'}, [RenameParameter(("Gist", "Normalise"), "grid", "blocks")]),
        ({GIST: MOVE_GIST.old, '"size"': '"side"'}, [RenameParameter("Envelope", "side", "size"), MOVE_GIST]),
        ({', {"kind": "tuple", "items": ["blocks", 4]}': ""}, [AddParameter("Gist", "blocks", 4)]),
        (
            {f'{GIST}", "version": {Gist.version}': f'{GIST}", "version": 0'},
            [RaiseVersion("Gist", 0, Gist.version)],
        ),
    ],
)
def test_load_model_requires_and_applies_migration(model, rooms, tmp_path, monkeypatch, replacements, entries):
    path = tmp_path / "model"
    sl.save_model(model, path)
    with safe_open(path, "pt") as file:
        text = json.dumps(json.loads(file.metadata()["scene_lib"]) | {"format": 1})
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, {"scene_lib": replace_text(text, replacements)}))
    with pytest.raises(sl.InputError, match="cannot build"):
        sl.load_model(path)
    monkeypatch.setattr(migrations, "MIGRATIONS", entries)
    np.testing.assert_array_equal(sl.load_model(path).predict_proba(rooms[:3]), model.predict_proba(rooms[:3]))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (RenameAttribute("Network", "count_", "total_"), {"total_": 3, "state_": {"a.0.w": 1, "b.a.w": 2, "aa.w": 3}}),
        (RenameAttribute("Other", "count_", "total_"), None),
        (AddAttribute("Network", "count_", 0), None),
        (AddAttribute("Network", "new_", 0), {"count_": 3, "new_": 0, "state_": {"a.0.w": 1, "b.a.w": 2, "aa.w": 3}}),
        (RenameStateKey("Softmax", "a", "c"), {"count_": 3, "state_": {"c.0.w": 1, "b.c.w": 2, "aa.w": 3}}),
        (RenameStateKey("Other", "a", "c"), None),
    ],
)
def test_attribute_migration_changes_only_matching_state(monkeypatch, entry, expected):
    state = {"count_": 3, "state_": {"a.0.w": 1, "b.a.w": 2, "aa.w": 3}}
    head = StoredPart("module.Regularised", 1, {"head": StoredPart("module.Softmax", 1, {})})
    part = StoredPart("module.Network", 1, state | {"head": head})
    monkeypatch.setattr(migrations, "MIGRATIONS", [entry])
    migrations.migrate_model_part(part)
    assert part.state == (expected or state) | {"head": head}


@pytest.mark.parametrize(
    ("replacements", "entry", "remains_stale"),
    [
        ({'"Gist"': '"Envelope"'}, MOVE_GIST, False),
        ({'"blocks": 4': '"grid": 4'}, RenameParameter("Gist", "grid", "blocks"), False),
        ({', "blocks": 4': ""}, AddParameter("Gist", "blocks", 4), False),
        ({', "blocks": 4': ""}, AddParameter("Gist", "blocks", 2), True),
        ({f'"Gist", "version": {Gist.version}': '"Gist", "version": 0'}, RaiseVersion("Gist", 0, Gist.version), True),
    ],
)
def test_record_is_stale_only_if_output_changed(result, tmp_path, monkeypatch, replacements, entry, remains_stale):
    write_previous_record(result, tmp_path / "record", replacements)
    assert is_stale(read_record(tmp_path / "record"))
    monkeypatch.setattr(migrations, "MIGRATIONS", [entry])
    assert is_stale(read_record(tmp_path / "record")) == remains_stale


@pytest.mark.parametrize(
    ("replacements", "entry"),
    [
        ({'"budget"': '"effort"'}, RenameField("effort", "budget")),
        ({'"budget": "full", ': ""}, AddField("budget", "full")),
    ],
)
def test_read_record_requires_and_applies_field_migration(result, tmp_path, monkeypatch, replacements, entry):
    write_previous_record(result, tmp_path / "record", replacements)
    with pytest.raises(sl.InputError, match="not a valid record"):
        read_record(tmp_path / "record")
    monkeypatch.setattr(migrations, "MIGRATIONS", [entry])
    assert read_record(tmp_path / "record").budget == "full"


@pytest.mark.parametrize(("stored", "expected"), [("old", "new"), ("other", "other")])
def test_change_fingerprint_replaces_only_matching_value(result, tmp_path, monkeypatch, stored, expected):
    write_record(replace(result, fingerprint=stored), tmp_path / "record")
    monkeypatch.setattr(migrations, "MIGRATIONS", [ChangeFingerprint("old", "new")])
    assert read_record(tmp_path / "record").fingerprint == expected
