"""An HTTP server on the loopback address, with byte ranges and scripted faults."""

import hashlib
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from scene_lib.data import transfer


@dataclass
class Resource:
    """Each request consumes one of `faults`: a status code, or "drop" or "stall" after `prefix_size` bytes."""

    content: bytes
    faults: list = field(default_factory=list)
    supports_ranges: bool = True
    has_etag: bool = True
    prefix_size: int = 2 * transfer.CHUNK_BYTES
    headers: dict = field(default_factory=dict)
    requested_offsets: list = field(default_factory=list)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        resource = self.server.resources[self.path]
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        resource.requested_offsets.append(offset)
        fault = resource.faults.pop(0) if resource.faults else None
        etag, size = f'"{hashlib.sha256(resource.content).hexdigest()}"', len(resource.content)
        if not resource.supports_ranges or self.headers.get("If-Range", etag) != etag:
            offset = 0
        status, body = 206 if offset else 200, resource.content[offset:]
        headers = resource.headers | ({"ETag": etag} if resource.has_etag else {})
        if isinstance(fault, int):
            status, body = fault, b""
        elif offset:
            status = 206 if body else 416
            headers["Content-Range"] = f"bytes {offset}-{size - 1}/{size}" if body else f"bytes */{size}"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: resource.prefix_size] if fault else body)
        if fault == "stall":
            self.server.shutdown_event.wait(60)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        """Keep requests out of standard error."""


class Server(ThreadingHTTPServer):
    def __call__(self, content, path=None, **options):
        """Serve `content` as a `Resource` with `options`, and return its URL."""
        path = path or f"/{len(self.resources)}/set.zip"
        self.resources[path] = Resource(content, **options)
        return self.origin + path

    def get_resource(self, url):
        return self.resources[url.removeprefix(self.origin)]


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.delenv("SCENE_LIB_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
    with Server(("127.0.0.1", 0), Handler) as server:
        server.resources, server.shutdown_event = {}, threading.Event()
        server.origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()
