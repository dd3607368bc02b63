"""Models and records written by each release still load and give the same results. `write_fixtures.py` wrote them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import scene_lib as sl
from scene_lib.evaluation.records import is_stale, read_records
from scene_lib.storage.migrations import StoredPart, migrate_model_part
from scene_lib.storage.model_state import OPTIONAL_ATTRIBUTES, resolve_class

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/outputs.json"))
# The OTC descriptor varies more than the others with the processor's instruction set.
RELATIVE_TOLERANCES = {"pooled-otc": 2e-2}
REPLAY = runpy.run_path(str(Path(__file__).with_name("replay.py")))


def read_json(path):
    return json.loads(path.read_bytes())


MODELS = [
    pytest.param(release, name, entry, id=f"{release.name}-{name}")
    for release in RELEASES
    for name, entry in read_json(release / "outputs.json").items()
]


@pytest.fixture(scope="module")
def data_directories(tmp_path_factory):
    directories = {release: tmp_path_factory.mktemp("release-data") for release in RELEASES}
    for release, directory in directories.items():
        REPLAY["install_weights"](release, directory)
    return directories


@pytest.fixture
def load_released_model(data_directories, common_cache, monkeypatch):
    def load_model(release, name):
        monkeypatch.setenv("SCENE_LIB_DATA", str(data_directories[release]))
        return sl.load_model(release / "models" / f"{name}.safetensors")

    return load_model


def assert_same_outputs(model, release, entry, relative_tolerance):
    outputs = REPLAY["compute_outputs"](model, entry["task"], REPLAY["load_scenes"](release))
    for name, expected in entry["outputs"].items():
        tolerance = relative_tolerance * np.abs(expected).max()
        actual = np.array(outputs[name])
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("release", "name", "entry"), MODELS)
def test_released_model_gives_the_same_outputs(release, name, entry, load_released_model):
    model = load_released_model(release, name)
    assert_same_outputs(model, release, entry, RELATIVE_TOLERANCES.get(name, 2e-3))


def migrate_classes(release):
    """Yield each estimator class of a release as a migrated `StoredPart`."""
    for name, entry in read_json(release / "classes.json").items():
        part = StoredPart(name, entry["version"], dict.fromkeys(entry["parameters"]))
        migrate_model_part(part)
        yield part


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_released_classes_resolve_through_the_migration_table(release):
    for part in migrate_classes(release):
        estimator_class = resolve_class(part.name)
        assert part.version == getattr(estimator_class, "version", 0), part.name
        assert sorted(part.state) == estimator_class._get_param_names(), part.name


def test_optional_attributes_name_existing_classes():
    classes = [resolve_class(part.name) for part in migrate_classes(RELEASES[-1])]
    assert set(OPTIONAL_ATTRIBUTES) <= {base.__name__ for subclass in classes for base in subclass.__mro__}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_released_records_give_the_same_summaries(release):
    expected = read_json(release / "summaries.json")
    results = {result.method: result for result in read_records(release / "records")}
    assert results.keys() == expected.keys()
    for method, summary in expected.items():
        for field, value in summary.items():
            assert results[method].summary()[field] == pytest.approx(value), (method, field)
    assert not is_stale(results["gist"])
