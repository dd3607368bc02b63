"""The migration table: every change to a name or value that saved models and records store.

Append one entry to `MIGRATIONS` for each change. Both loaders apply the entries in order, so an entry uses the names
that were current when it was appended. An entry has no effect on state that is already in the new form.

`classes` is a class name without its module, or a tuple of them. Subclasses are not implied: list each stored one.

A record is the stored JSON result of evaluating a method. A part is one of the library's estimators, and its `version`
is incremented when its output changes. A recipe is the function that builds a method, and `overrides` are the arguments
given to it. A record is stale if its recipe now builds other parameters or versions. A fingerprint is a hash of a
dataset's content. A head is the trainable layers on top of a backbone.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class StoredPart:
    """An estimator as a file stores it.

    Parameters
    ----------
    name : str
        The class name: with its module in a model, and without it in a record.
    version : int
        The class's `version` when the file was written.
    state : dict
        Parameters and, in a model, fitted attributes, by name.
    """

    name: str
    version: int
    state: dict[str, Any]

    def matches_class(self, classes: str | tuple[str, ...]) -> bool:
        """Return whether the class name, without its module, is one of `classes`."""
        return self.name.rpartition(".")[2] in ((classes,) if isinstance(classes, str) else classes)


class Migration:
    """Base class of the table's entries. Each method modifies its argument in place."""

    def update_model_part(self, part: StoredPart) -> None:
        """Migrate one estimator of a saved model."""

    def update_record_part(self, part: StoredPart) -> None:
        """Migrate one estimator of a record's `parameters` or `overrides`."""

    def update_record(self, document: dict[str, Any]) -> None:
        """Migrate a record's top-level fields."""


@dataclass(frozen=True)
class MoveClass(Migration):
    """A class was moved or renamed. `old` and `new` include the module, as in "scene_lib.compose.Join"."""

    old: str
    new: str

    def update_model_part(self, part: StoredPart) -> None:
        if part.name == self.old:
            part.name = self.new

    def update_record_part(self, part: StoredPart) -> None:
        if part.name == self.old.rpartition(".")[2]:
            part.name = self.new.rpartition(".")[2]


@dataclass(frozen=True)
class RenameAttribute(Migration):
    """A fitted attribute of `classes` was renamed."""

    classes: str | tuple[str, ...]
    old: str
    new: str

    def update_model_part(self, part: StoredPart) -> None:
        if part.matches_class(self.classes):
            _rename_key(part.state, self.old, self.new)


class RenameParameter(RenameAttribute):
    """A constructor parameter of `classes` was renamed. Records do not become stale."""

    def update_record_part(self, part: StoredPart) -> None:
        self.update_model_part(part)


@dataclass(frozen=True)
class AddParameter(Migration):
    """`classes` have a new constructor parameter, whose JSON `value` gives the previous behaviour.

    A record becomes stale only if its recipe now uses another value. Records get `record_value` instead, if it is
    given: that is for a new default under which the recorded results stay within their tolerance.
    """

    classes: str | tuple[str, ...]
    name: str
    value: Any
    record_value: Any = None

    def update_model_part(self, part: StoredPart) -> None:
        if part.matches_class(self.classes):
            part.state.setdefault(self.name, self.value)

    def update_record_part(self, part: StoredPart) -> None:
        if part.matches_class(self.classes):
            part.state.setdefault(self.name, self.value if self.record_value is None else self.record_value)


@dataclass(frozen=True)
class AddAttribute(Migration):
    """`classes` have a new fitted attribute, whose `value` gives the previous behaviour. Unfitted parts are skipped."""

    classes: str | tuple[str, ...]
    name: str
    value: Any

    def update_model_part(self, part: StoredPart) -> None:
        if part.matches_class(self.classes) and any(name.endswith("_") for name in part.state):
            part.state.setdefault(self.name, self.value)


@dataclass(frozen=True)
class RenameStateKey(Migration):
    """An `nn.Module` attribute was renamed in the state dicts of `classes`, or of a network with such a `head`.

    `old` is a dotted key prefix such as "gate.linear". It also matches after a dot, because modules are nested.
    """

    classes: str | tuple[str, ...]
    old: str
    new: str

    def update_model_part(self, part: StoredPart) -> None:
        if not any(owner.matches_class(self.classes) for owner in _iterate_heads(part)):
            return
        pattern = re.compile(rf"(?<![^.]){re.escape(self.old)}(?![^.])")
        for name, value in part.state.items():
            if name.endswith("_") and isinstance(value, dict):
                part.state[name] = {pattern.sub(self.new, key, count=1): tensor for key, tensor in value.items()}


@dataclass(frozen=True)
class RaiseVersion(Migration):
    """The `version` of `classes` was raised, and a model fitted at `old` still predicts the same at `new`.

    If that needs a parameter, add an `AddParameter` too. Records keep `old`, so they become stale.
    """

    classes: str | tuple[str, ...]
    old: int
    new: int

    def update_model_part(self, part: StoredPart) -> None:
        if part.matches_class(self.classes) and part.version == self.old:
            part.version = self.new


@dataclass(frozen=True)
class RenameField(Migration):
    """A record field was renamed."""

    old: str
    new: str

    def update_record(self, document: dict[str, Any]) -> None:
        _rename_key(document, self.old, self.new)


@dataclass(frozen=True)
class AddField(Migration):
    """Records have a new field, which is `value` in those written before."""

    name: str
    value: Any

    def update_record(self, document: dict[str, Any]) -> None:
        document.setdefault(self.name, self.value)


@dataclass(frozen=True)
class ChangeFingerprint(Migration):
    """A dataset's fingerprint changed, while its images, labels, order and splits did not."""

    old: str
    new: str

    def update_record(self, document: dict[str, Any]) -> None:
        if document.get("fingerprint") == self.old:
            document["fingerprint"] = self.new


def migrate_model_part(part: StoredPart) -> None:
    """Apply `MIGRATIONS` to an estimator of a saved model and to those nested in it, in place.

    Parameters
    ----------
    part : StoredPart
        The estimator, with nested estimators as `StoredPart` values.
    """
    parts = list(_iterate_parts(part))
    for migration in MIGRATIONS:
        for nested_part in parts:
            migration.update_model_part(nested_part)


def migrate_record(document: dict[str, Any]) -> dict[str, Any]:
    """Apply `MIGRATIONS` to a record.

    Parameters
    ----------
    document : dict
        The record's parsed JSON. It is not modified.

    Returns
    -------
    dict
        The record with current field names, class names and parameter names.
    """
    document = dict(document)
    for migration in MIGRATIONS:
        migration.update_record(document)
    return document | {name: _migrate_description(document[name]) for name in ("parameters", "overrides")}


def _migrate_description(value: Any) -> Any:
    """Return a migrated copy of the JSON that describes a model's parts."""
    if isinstance(value, list):
        return [_migrate_description(item) for item in value]
    if not isinstance(value, dict):
        return value
    state = {name: _migrate_description(item) for name, item in value.items()}
    if not (isinstance(state.get("part"), str) and "version" in state):
        return state
    part = StoredPart(state.pop("part"), state.pop("version"), state)
    for migration in MIGRATIONS:
        migration.update_record_part(part)
    return {"part": part.name, "version": part.version, **part.state}


def _rename_key(mapping: dict[str, Any], old: str, new: str) -> None:
    """Rename `old` unless `new` exists, so that a conflict reaches the loader's validation."""
    if old in mapping and new not in mapping:
        mapping[new] = mapping.pop(old)


def _iterate_parts(value: Any) -> Iterator[StoredPart]:
    if isinstance(value, StoredPart):
        yield value
        value = value.state
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iterate_parts(child)


def _iterate_heads(part: StoredPart) -> Iterator[StoredPart]:
    """Yield `part`, then its `head` and the heads that it wraps."""
    yield part
    yield from _iterate_parts(part.state.get("head"))


# The subclasses of `NetworkStep` that predate `interpolation_`.
_NETWORK_STEPS = (
    "ActivationMap",
    "ActiveFeatures",
    "AttentionInput",
    "ChosenBlocks",
    "ClusteredRegions",
    "ConvCells",
    "Detections",
    "DetectorFeature",
    "DptFeature",
    "GlobalFeature",
    "HotSpots",
    "Maps",
    "ObjectScores",
    "PatchFeatures",
    "PatchScores",
    "Peaks",
    "RegionFeatures",
    "RegionScores",
    "SegmenterFeature",
    "SemanticInput",
    "SemanticMaps",
    "StackedMaps",
)

MIGRATIONS: list[Migration] = [
    # Fingerprints cover the camera intrinsics: NYUD2, its quick subset and its training images.
    ChangeFingerprint("bdaba04502cb717e", "b87bfa4ddc58d2c1"),
    ChangeFingerprint("c693d18c797c5b81", "00c51ea6ce838299"),
    ChangeFingerprint("b584cde12dd91a4f", "94b744374efdb151"),
    AddAttribute(_NETWORK_STEPS, "interpolation_", "bicubic"),
    # Masking depth outliers changes 3 of NYUD2's 1,449 frames.
    AddParameter(("DepthGrid", "DepthPictures"), "robust", False, record_value=True),
]
