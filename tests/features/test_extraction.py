import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import scene_lib as sl
from scene_lib.features.extraction import Extractor, extract_all, extract_into
from scene_lib.features.gist import Gist
from scene_lib.runtime.cache import Entry, FeatureCache
from scene_lib.runtime.stopwatch import ColdStopwatch


class MeanColour(Extractor):
    label, key, outputs = "colour", "colour 1", ("colour",)

    def __init__(self):
        self.decoded_names = []

    def read_input(self, scene):
        self.decoded_names.append(scene.name)
        return np.asarray(scene.image())

    def compute_outputs(self, batch):
        return {"colour": batch.float().mean((1, 2))}


def extract_colours(scenes):
    extractor = MeanColour()
    return extract_all(scenes, extractor, "colour"), extractor.decoded_names


def list_entries():
    return sorted(FeatureCache().directory.glob("*/*"))


def test_extraction_computes_only_cache_misses_and_preserves_order(rooms):
    extract_colours(rooms[::3])
    actual, decoded_names = extract_colours(rooms)
    assert len(decoded_names) == 24
    np.testing.assert_allclose(actual, [np.mean(scene.image(), (0, 1)) for scene in rooms], rtol=1e-5)


def test_cache_key_depends_on_content_not_file_name(photos):
    extract_colours(sl.load_dataset(photos))
    (photos / "forest/forest_0001.png").rename(photos / "forest/renamed.png")
    Image.new("RGB", (64, 48)).save(photos / "forest/forest_0002.png")
    assert extract_colours(sl.load_dataset(photos))[1] == ["forest/forest_0002.png"]


@pytest.mark.parametrize(
    "corrupt", [lambda _: b"", lambda data: data[:30], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_corrupt_cache_entry_is_recomputed(rooms, corrupt):
    expected, _ = extract_colours(rooms)
    list_entries()[0].write_bytes(corrupt(list_entries()[0].read_bytes()))
    actual, decoded_names = extract_colours(rooms)
    assert len(decoded_names) == 1
    assert torch.equal(actual, expected)
    assert not extract_colours(rooms)[1]


def test_cache_evicts_least_recently_used_entries_at_its_limit(monkeypatch):
    monkeypatch.setenv("SCENE_LIB_CACHE_GB", str(10 * 4096 / 1e9))
    cache = FeatureCache()
    for index in range(30):
        cache.write_entries({f"{index:04x}": Entry(torch.zeros(3), 0.0)})
        time.sleep(0.005)
        assert cache.read_entry("0000")
        assert len(list_entries()) <= 10
    assert cache.read_entry(f"{29:04x}")


def test_cache_writes_are_atomic():
    def rewrite_entry(index):
        cache = FeatureCache()
        cache.write_entries({"abcd": Entry(torch.full((50_000,), float(index)), 0.0)})
        return cache.read_entry("abcd").value.unique().numel()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(rewrite_entry, range(40))) == {1}


def test_unwritable_cache_warns_and_extraction_continues(rooms, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="not being cached"):
        assert len(extract_colours(rooms)[0]) == len(rooms)


def test_extraction_streams_and_releases_its_threads(noise):
    thread_count, core_count = threading.active_count(), torch.get_num_threads()
    extractor = MeanColour()
    stream = extract_into(list, noise("a" * 100 * core_count), extractor)
    next(stream)
    stream.close()
    assert len(extractor.decoded_names) <= 12 * core_count
    assert threading.active_count() <= thread_count + 1  # tqdm's monitor
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == core_count


def test_cold_seconds_count_each_cached_image_once(rooms):
    with ColdStopwatch() as cold:
        extract_colours(rooms)
        extract_colours(rooms)
    assert sum(cold.cached_seconds.values()) == 0
    cache = FeatureCache()
    cache.write_entries({path.name: Entry(cache.read_entry(path.name).value, 1000.0) for path in list_entries()})
    with ColdStopwatch() as warm:
        extract_colours(rooms)
        extract_colours(rooms)
    assert warm.seconds // 1000 == len(rooms)


def test_extraction_ignores_the_callers_autocast(rooms, monkeypatch, tmp_path):
    expected = Gist(64).transform(rooms[:1])
    monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path))
    with torch.autocast("cpu"):
        assert torch.equal(Gist(64).transform(rooms[:1]), expected)
