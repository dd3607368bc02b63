"""Weights from the Hub, whose endpoint is a server on the loopback address."""

from functools import partial

import pytest

from scene_lib.features.weights import hub
from scene_lib.runtime.errors import UnavailableError

REPOSITORY = "timm/resnet18.a1_in1k"
REVISION = hub.REVISIONS[REPOSITORY]


@pytest.fixture
def serve_weights(serve, monkeypatch, tmp_path):
    """Return a function that serves the weights, at the pinned revision only, after the given status codes."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10)
    for name in ("hf_hub_url", "hf_hub_download"):
        monkeypatch.setattr(hub, name, partial(getattr(hub, name), endpoint=serve.origin))
    path, headers = f"/{REPOSITORY}/resolve/{REVISION}/{hub.TENSORS}", {"X-Repo-Commit": REVISION}
    return lambda *faults: serve.get_resource(serve(b"weights", path, faults=list(faults), headers=headers))


def read_weights():
    return hub.fetch_hub_file(REPOSITORY, hub.TENSORS, "absent").read_bytes()


def test_rate_limited_download_is_retried_and_then_cached(serve_weights):
    resource = serve_weights(429, 429)
    assert read_weights() == b"weights"
    resource.requested_offsets.clear()
    assert (read_weights(), resource.requested_offsets) == (b"weights", [])


def test_missing_file_error_names_pinned_url(serve_weights):
    serve_weights(404)
    with pytest.raises(UnavailableError, match=f"resolve/{REVISION}/"):
        read_weights()


@pytest.mark.parametrize("commit", [REVISION, "0" * 40])
def test_file_cached_at_main_needs_no_request(serve_weights, tmp_path, commit):
    resource, repository_cache = serve_weights(), tmp_path / "models--timm--resnet18.a1_in1k"
    for name, text in (("refs/main", commit), (f"snapshots/{commit}/{hub.TENSORS}", "cached")):
        (repository_cache / name).parent.mkdir(parents=True)
        (repository_cache / name).write_text(text)
    assert (read_weights(), resource.requested_offsets) == (b"cached", [])
