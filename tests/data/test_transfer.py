"""Retries and resumption, against a server on the loopback address."""

import hashlib
import multiprocessing
import random
import socket
import time
from types import SimpleNamespace

import pytest

from scene_lib.data import transfer
from scene_lib.data.downloads import Remote, fetch_file
from scene_lib.runtime.errors import UnavailableError

PREFIX_SIZE = 2 * transfer.CHUNK_BYTES
CONTENT = b"PK" + random.Random(0).randbytes(8 * PREFIX_SIZE)
CHECKSUM = "sha256:" + hashlib.sha256(CONTENT).hexdigest()
requires_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="requires fork")


@pytest.fixture
def fetch_bytes(tmp_path):
    return lambda *urls, checksum=CHECKSUM: fetch_file(Remote(urls, checksum), tmp_path).read_bytes()


@pytest.fixture
def delays(monkeypatch):
    recorded = []
    monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=recorded.append))
    return recorded


@pytest.fixture
def interrupt_download(serve, fetch_bytes):
    """Return a function that leaves a partial file of `PREFIX_SIZE` bytes, and returns its URL."""

    def create_partial_file(checksum=CHECKSUM, **options):
        url = serve(CONTENT, faults=["drop", 404], **options)
        with pytest.raises(UnavailableError, match=f"{PREFIX_SIZE:,} bytes are saved"):
            fetch_bytes(url, checksum=checksum)
        serve.get_resource(url).requested_offsets.clear()
        return url

    return create_partial_file


def test_dropped_connections_resume_while_they_make_progress(serve, fetch_bytes, tmp_path):
    url = serve(CONTENT, faults=["drop"] * 7)
    assert fetch_bytes(url) == CONTENT
    assert serve.get_resource(url).requested_offsets == [index * PREFIX_SIZE for index in range(8)]
    assert [path.name for path in tmp_path.glob("*set.zip*") if path.suffix != ".lock"] == ["set.zip"]


def test_server_that_ignores_ranges_replaces_partial_file(serve, fetch_bytes):
    assert fetch_bytes(serve(CONTENT, faults=["drop"], supports_ranges=False), checksum=None) == CONTENT


def test_retries_stop_without_progress(serve, fetch_bytes):
    url = serve(CONTENT, faults=["drop"] * 20, supports_ranges=False)
    with pytest.raises(UnavailableError, match="transfer failed"):
        fetch_bytes(url)
    assert len(serve.get_resource(url).requested_offsets) == transfer.MAX_ATTEMPTS


@pytest.mark.parametrize(("headers", "expected"), [({}, [1, 2, 4]), ({"Retry-After": "7"}, [7, 7, 7])])
def test_transient_status_is_retried_with_backoff(serve, fetch_bytes, delays, monkeypatch, headers, expected):
    monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 1)
    assert fetch_bytes(serve(CONTENT, faults=[429, 500, 503], headers=headers)) == CONTENT
    assert delays == expected


def test_missing_file_and_unreachable_host_are_not_retried(serve, fetch_bytes, delays):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        unreachable_url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/set.zip"
        assert fetch_bytes(unreachable_url, serve(b"", faults=[404]), serve(CONTENT)) == CONTENT
    assert delays == []


def test_changed_file_is_not_appended_to_old_prefix(serve, fetch_bytes, interrupt_download):
    url = interrupt_download(checksum=None)
    serve.get_resource(url).content = CONTENT.replace(b"PK", b"pk")
    assert fetch_bytes(url, checksum=None) == CONTENT.replace(b"PK", b"pk")


@pytest.mark.parametrize(("checksum", "expected_offset"), [(CHECKSUM, PREFIX_SIZE), (None, 0)])
def test_resuming_without_validator_requires_checksum(
    serve, fetch_bytes, interrupt_download, checksum, expected_offset
):
    url = interrupt_download(checksum, has_etag=False)
    assert fetch_bytes(url, checksum=checksum) == CONTENT
    assert serve.get_resource(url).requested_offsets == [expected_offset]


@pytest.mark.parametrize(
    ("partial", "request_count"),
    [(bytes(PREFIX_SIZE), 2), (bytes(len(CONTENT)), 2), (CONTENT + b"extra", 2), (CONTENT, 1)],
    ids=["corrupt prefix", "corrupt and complete", "too long", "complete"],
)
def test_partial_file_is_verified(serve, fetch_bytes, interrupt_download, tmp_path, partial, request_count):
    url = interrupt_download()
    next(tmp_path.glob(".*.partial")).write_bytes(partial)
    assert fetch_bytes(url) == CONTENT
    assert serve.get_resource(url).requested_offsets == [len(partial), 0][:request_count]


def test_error_page_of_first_host_preserves_partial_file_of_mirror(serve, fetch_bytes, interrupt_download):
    mirror_url = interrupt_download()
    assert fetch_bytes(serve(b"<html>"), mirror_url) == CONTENT
    assert serve.get_resource(mirror_url).requested_offsets == [PREFIX_SIZE]


@requires_fork
def test_download_resumes_after_process_is_killed(serve, fetch_bytes, tmp_path):
    url = serve(CONTENT, faults=["stall"])
    process = multiprocessing.get_context("fork").Process(target=fetch_bytes, args=(url,))
    process.start()
    deadline = time.monotonic() + 30
    while (
        time.monotonic() < deadline and sum(path.stat().st_size for path in tmp_path.glob(".*.partial")) < PREFIX_SIZE
    ):
        time.sleep(0.01)
    process.kill()
    process.join()
    assert fetch_bytes(url) == CONTENT
    assert serve.get_resource(url).requested_offsets == [0, PREFIX_SIZE]


@requires_fork
def test_two_processes_download_once(serve, fetch_bytes):
    url = serve(CONTENT, faults=["drop"] * 2)
    processes = [multiprocessing.get_context("fork").Process(target=fetch_bytes, args=(url,)) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0, 0]
    assert fetch_bytes(url) == CONTENT
    assert serve.get_resource(url).requested_offsets == [0, PREFIX_SIZE, 2 * PREFIX_SIZE]
