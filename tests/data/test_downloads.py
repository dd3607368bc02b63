"""Downloads, against a server on the loopback address."""

import hashlib
import io
import zipfile
from dataclasses import replace

import pytest

import scene_lib as sl
from scene_lib.data.benchmarks import BENCHMARKS
from scene_lib.data.datasets import download_dataset
from scene_lib.data.downloads import Remote, Source, compute_contents_digest, extract_zip, install_directory
from scene_lib.runtime import settings


def create_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def compute_md5(content):
    return "md5:" + hashlib.md5(content).hexdigest()


VALID_ARCHIVE = create_zip({"a/1.jpg": b"one" * 1000})


def create_source(*urls, checksum=None, content_digest=None):
    remote = Remote(urls, None if content_digest else checksum or compute_md5(VALID_ARCHIVE))
    return Source((remote,), lambda files, directory: extract_zip(files[0], directory, str), content_digest)


FAULTS = {
    "wrong checksum": {"content": create_zip({"a/1.jpg": b"other"})},
    "web page": {"content": b"\n<!DOCTYPE html><title>Moved</title>"},
    r"transfer failed \(HTTP": {"content": b"", "faults": [404]},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_failed_install_names_fault_and_leaves_no_file(serve, tmp_path, fault):
    url = serve(**FAULTS[fault])
    with pytest.raises(sl.UnavailableError, match=f"{url}.*{fault}"):
        install_directory([create_source(url)], tmp_path / "set")
    assert not (tmp_path / "set").exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_install_uses_mirror_after_each_fault(serve, tmp_path):
    install_directory(
        [create_source(*(serve(**fault) for fault in FAULTS.values()), serve(VALID_ARCHIVE))], tmp_path / "set"
    )
    assert (tmp_path / "set/a/1.jpg").read_bytes() == b"one" * 1000
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("member", ["../outside.jpg", "a/../../outside.jpg", "..\\outside.jpg", "{root}/outside.jpg"])
def test_install_rejects_member_outside_output_directory(serve, tmp_path, member):
    content = create_zip({"a/1.jpg": b"one", member.format(root=tmp_path): b"two"})
    with pytest.raises(sl.UnavailableError, match="escapes the output directory"):
        install_directory([create_source(serve(content), checksum=compute_md5(content))], tmp_path / "set")
    assert not list(tmp_path.rglob("*.jpg"))


def test_install_verifies_content_digest_without_checksum(serve, tmp_path):
    install_directory([create_source(serve(VALID_ARCHIVE))], tmp_path / "first")
    digest = compute_contents_digest(tmp_path / "first")
    invalid_sources = [
        create_source(serve(content), content_digest=digest)
        for content in (create_zip({"a/1.jpg": b"other"}), VALID_ARCHIVE[:100])
    ]
    with pytest.raises(sl.UnavailableError, match=r"(?s)wrong checksum.*damaged"):
        install_directory(invalid_sources, tmp_path / "second")
    install_directory(
        [*invalid_sources, create_source(serve(VALID_ARCHIVE), content_digest=digest)], tmp_path / "second"
    )
    assert compute_contents_digest(tmp_path / "second") == digest


@pytest.fixture
def small_ot8(monkeypatch):
    """`small_ot8(urls)` makes ot8 a set of three coasts, in an archive of the official layout."""
    archive = create_zip({f"top/coast_{index}.jpg": bytes([index]) for index in range(3)} | {"top/Thumbs.db": b""})

    def patch_ot8(urls):
        official = replace(BENCHMARKS["ot8"].sources[0], remotes=(Remote(urls(archive), compute_md5(archive)),))
        monkeypatch.setitem(BENCHMARKS, "ot8", replace(BENCHMARKS["ot8"], counts={"coast": 3}, sources=(official,)))
        return archive

    return patch_ot8


def test_load_dataset_downloads_small_benchmark_automatically(serve, small_ot8):
    small_ot8(lambda archive: (serve(archive),))
    scenes = sl.load_dataset("ot8")
    assert scenes.labels.tolist() == ["coast"] * 3
    assert scenes[0].path.is_relative_to(settings.get_data_directory())


def test_download_uses_cache_if_data_directory_is_read_only(serve, small_ot8):
    small_ot8(lambda archive: (serve(archive),))
    settings.get_data_directory().mkdir(mode=0o555)
    assert sl.load_dataset("ot8")[0].path.is_relative_to(settings.get_cache_directory())


def test_download_preserves_partial_copy(serve, small_ot8):
    small_ot8(lambda archive: (serve(archive),))
    user_file = settings.get_data_directory() / "ot8" / "coast_9.jpg"
    user_file.parent.mkdir(parents=True)
    user_file.write_bytes(b"user_file")
    assert download_dataset("ot8").is_relative_to(settings.get_cache_directory())
    assert (len(sl.load_dataset("ot8")), user_file.read_bytes()) == (3, b"user_file")


def test_manual_install_follows_error_message(serve, small_ot8):
    archive = small_ot8(lambda _: (serve(b"", faults=[404] * 2),))
    with pytest.raises(sl.UnavailableError, match=f"save set.zip in {settings.get_data_directory()}"):
        sl.load_dataset("ot8")
    (settings.get_data_directory() / "set.zip").write_bytes(archive)
    assert len(sl.load_dataset("ot8")) == 3
    assert (settings.get_data_directory() / "set.zip").exists()


@pytest.mark.parametrize(
    ("name", "members", "expected_name"),
    [
        ("ot8", ["r/data/MIT_split/test/inside_city/a1.jpg", "r/figure.jpg"], "insidecity_a1.jpg"),
        ("scene15", ["r/scene_categories/store/a.jpg", "r/scene_categories/store/Thumbs.db", "r/b.jpg"], "a.jpg"),
    ],
)
def test_mirrors_are_rearranged_into_the_official_layout(tmp_path, name, members, expected_name):
    (tmp_path / "mirror.zip").write_bytes(create_zip(dict.fromkeys(members, b"")))
    BENCHMARKS[name].sources[1].unpack([tmp_path / "mirror.zip"], tmp_path / "set")
    assert [path.name for path in (tmp_path / "set").rglob("*.*")] == [expected_name]
    assert len(BENCHMARKS[name].read(tmp_path / "set")) == 1
