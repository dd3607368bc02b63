"""HTTP downloads of single files, with retries, resumption and checksum verification."""

import hashlib
import time
from pathlib import Path

import requests

from scene_lib.runtime.errors import UnavailableError
from scene_lib.runtime.progress import show_progress

# Connect and read timeouts in seconds. The first is short, so that a chapter detects a missing network quickly.
TIMEOUT = (3, 30)
# The number of consecutive attempts that may fail without extending the partial file.
MAX_ATTEMPTS = 5
BACKOFF_SECONDS, MAX_DELAY_SECONDS = 1.0, 300.0
RETRY_STATUS_CODES = frozenset({408, 429, 500, 502, 503, 504})
CHUNK_BYTES = 2**16


def matches_checksum(path: Path, checksum: str | None) -> bool:
    """Compare a file with a checksum.

    Parameters
    ----------
    path : Path
        An existing file.
    checksum : str or None
        "ALGORITHM:HEX_DIGEST". None matches any file.

    Returns
    -------
    bool
    """
    if checksum is None:
        return True
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def download_file(url: str, destination: Path, checksum: str | None) -> None:
    """Download `url`, resuming the partial file of an earlier call. The caller must lock `destination`.

    Parameters
    ----------
    url : str
        An HTTP or HTTPS address.
    destination : Path
        The output file, which is created atomically after verification.
    checksum : str or None
        "ALGORITHM:HEX_DIGEST". If None, a transfer resumes only where the server sent an ETag or a modification time.

    Raises
    ------
    UnavailableError
        If the transfer or the verification fails. An incomplete transfer stays on disk for the next call.
    """
    transfer = _Transfer(url, destination, checksum)
    transfer.run_with_retries()
    is_valid = matches_checksum(transfer.partial_path, checksum)
    if not is_valid and transfer.was_resumed:
        # The corruption may be in the local prefix, so the server gets one transfer from offset 0.
        transfer.delete_partial_files()
        transfer.run_with_retries()
        is_valid = matches_checksum(transfer.partial_path, checksum)
    with transfer.partial_path.open("rb") as file:
        is_html = file.read(256).lstrip().startswith(b"<")
    if is_html or not is_valid:
        transfer.delete_partial_files()
        cause = "the server sent a web page instead of the file" if is_html else "the file has the wrong checksum"
        raise UnavailableError(f"{url}: {cause}")
    transfer.partial_path.replace(destination)
    transfer.delete_partial_files()


class _Transfer:
    """The partial file of one URL, and the HTTP validator of the version that it contains."""

    def __init__(self, url: str, destination: Path, checksum: str | None) -> None:
        self.url, self.checksum, self.label = url, checksum, destination.name
        # Keyed on the URL, so that one host's error page cannot overwrite another host's partial transfer.
        stem = f".{destination.name}.{hashlib.sha256(url.encode()).hexdigest()[:12]}"
        self.partial_path = destination.with_name(f"{stem}.partial")
        self.validator_path = destination.with_name(f"{stem}.validator")
        self.was_resumed = self.has_response = False

    @property
    def byte_count(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.exists() else 0

    def delete_partial_files(self) -> None:
        self.partial_path.unlink(missing_ok=True)
        self.validator_path.unlink(missing_ok=True)

    def run_with_retries(self) -> None:
        """Complete the partial file. A host that has never responded is not retried."""
        failure_count, max_byte_count = 0, self.byte_count
        while True:
            try:
                return self._request_remainder()
            except requests.RequestException as error:
                failure_count = 1 if self.byte_count > max_byte_count else failure_count + 1
                max_byte_count = max(max_byte_count, self.byte_count)
                response = error.response
                is_transient = self.has_response if response is None else response.status_code in RETRY_STATUS_CODES
                if not is_transient or failure_count >= MAX_ATTEMPTS:
                    cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
                    saved = f"; {self.byte_count:,} bytes are saved for the next attempt" if self.byte_count else ""
                    raise UnavailableError(f"{self.url}: the transfer failed ({cause}){saved}") from None
                retry_after = "" if response is None else response.headers.get("Retry-After", "")
                delay = int(retry_after) if retry_after.isdecimal() else BACKOFF_SECONDS * 2 ** (failure_count - 1)
                time.sleep(min(delay, MAX_DELAY_SECONDS))

    def _request_remainder(self) -> None:
        """Send one GET request, and append its body to the partial file or replace the file with it."""
        validator = self.validator_path.read_bytes() if self.validator_path.exists() else b""
        offset = self.byte_count if validator or self.checksum else 0
        # Byte ranges refer to the encoded body, so it must not be compressed.
        headers: dict[str, str | bytes] = {"Accept-Encoding": "identity"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
            if validator:
                headers["If-Range"] = validator
        with requests.get(self.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            self.has_response = True
            status, content_range = response.status_code, response.headers.get("Content-Range", "")
            if offset and status == 416 and content_range == f"bytes */{offset}":
                self.was_resumed = True
                return
            if offset and (status == 416 or (status == 206 and not content_range.startswith(f"bytes {offset}-"))):
                self.delete_partial_files()
                raise requests.RequestException("The server cannot resume at the requested offset.")
            response.raise_for_status()
            self.was_resumed = bool(offset) and status == 206
            if not self.was_resumed:
                self.delete_partial_files()
                self.validator_path.write_bytes(_get_validator(response).encode("latin-1"))
            self._append_body(response)

    def _append_body(self, response: requests.Response) -> None:
        total_size = _get_total_size(response)
        with (
            self.partial_path.open("ab") as file,
            show_progress(label=self.label, initial=file.tell(), total=total_size, unit="B", unit_scale=True) as bar,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                bar.update(len(chunk))
        if total_size is not None and self.byte_count < total_size:
            raise requests.ConnectionError("The response ended before the end of the file.")


def _get_validator(response: requests.Response) -> str:
    """Return the value for `If-Range`, which does not accept a weak ETag."""
    etag = response.headers.get("ETag", "")
    return etag if etag.startswith('"') else response.headers.get("Last-Modified", "")


def _get_total_size(response: requests.Response) -> int | None:
    """Return the size in bytes of the complete file, if the headers state it."""
    size = response.headers.get("Content-Range" if response.status_code == 206 else "Content-Length", "")
    size = size.rpartition("/")[2]
    return int(size) if size.isdecimal() and "Content-Encoding" not in response.headers else None
