"""Verified downloads from mirrors, and atomic installation of a dataset's directory.

A part is one separately downloaded dataset of a benchmark that combines several.
"""

import hashlib
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from scene_lib.data.archives import parse_member_path
from scene_lib.data.folders import list_image_files
from scene_lib.data.scene import compute_file_digest
from scene_lib.data.transfer import download_file, matches_checksum
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError, UnavailableError
from scene_lib.runtime.progress import show_progress

# Maps an archive member to its relative output path, or to None to skip it.
MemberMapper = Callable[[PurePosixPath], str | None]


@dataclass(frozen=True)
class Remote:
    """One downloadable file.

    Parameters
    ----------
    urls : tuple of str
        The official address, then its mirrors.
    checksum : str or None
        "ALGORITHM:HEX_DIGEST", which the file from any of `urls` must match.
    """

    urls: tuple[str, ...]
    checksum: str | None

    @property
    def name(self) -> str:
        return PurePosixPath(self.urls[0]).name


@dataclass(frozen=True)
class Source:
    """A set of files from which a dataset can be installed.

    Parameters
    ----------
    remotes : tuple of Remote
        The files to download.
    unpack : callable
        Takes the files' paths and an output directory, and creates that directory.
    content_digest : str or None
        The expected `compute_contents_digest`, for an archive that is built on request and has no fixed checksum.
    resolve_files : callable or None
        Replaces `remotes` where the file names are not known in advance. Takes the download directory.
    """

    remotes: tuple[Remote, ...]
    unpack: Callable[[list[Path], Path], None]
    content_digest: str | None = None
    resolve_files: Callable[[Path], list[Path]] | None = None


def create_remote(url: str, checksum: str | None, *mirrors: str) -> Remote:
    """Describe a download, with the Internet Archive as its last mirror.

    Parameters
    ----------
    url : str
        The official address.
    checksum : str or None
        As in `Remote`.
    *mirrors : str
        Other addresses of the same file.

    Returns
    -------
    Remote
        Tries `url`, then `mirrors`, then the Internet Archive's copy of `url`.
    """
    return Remote((url, *mirrors, f"https://web.archive.org/web/2023id_/{url}"), checksum)


def list_dataset_directories(name: str) -> list[Path]:
    """List the directories in which a dataset may be installed.

    Parameters
    ----------
    name : str
        The dataset's name.

    Returns
    -------
    list of Path
        Its path in the data directory, then in the cache if that differs. Neither need exist.
    """
    return list(dict.fromkeys([settings.get_data_directory() / name, settings.get_cache_directory() / "data" / name]))


def install_dataset(targets: Sequence[Path], sources: Sequence[Source], dataset: str, part_name: str = "") -> Path:
    """Install into the first of `targets` that is writable and does not exist.

    Parameters
    ----------
    targets : sequence of Path
        Candidate output directories.
    sources : sequence of Source
        Tried in order.
    dataset : str
        The argument of `scene-lib data download`, for error messages.
    part_name : str, default=""
        The part of `dataset` that is installed, for error messages.

    Returns
    -------
    Path
        The new directory.
    """
    target = next((directory for directory in targets if not directory.exists() and _is_writable(directory)), None)
    if target is None:
        paths = " or ".join(map(str, targets))
        raise UnavailableError(
            f"{part_name or dataset} cannot be downloaded: {paths} is read-only or already exists. Move or rename it."
        )
    try:
        install_directory(sources, target)
    except UnavailableError as error:
        official_source = next(source for source in sources if source.remotes)
        file_names = " and ".join(remote.name for remote in official_source.remotes)
        raise UnavailableError(
            f"{part_name or dataset} could not be downloaded.\n{error}\nTo supply it manually, save {file_names} in "
            f"{settings.get_data_directory()} and run `scene-lib data download {dataset}`."
        ) from None
    return target


def _is_writable(directory: Path) -> bool:
    """Return whether the nearest existing ancestor of `directory` is writable."""
    ancestor = next(parent for parent in directory.absolute().parents if parent.exists())
    # The superuser passes `os.access` everywhere, but must also respect a directory's read-only mode.
    return os.access(ancestor, os.W_OK) and bool(ancestor.stat().st_mode & 0o222)


def install_directory(sources: Sequence[Source], target: Path) -> None:
    """Create a directory atomically from downloaded files.

    Parameters
    ----------
    sources : sequence of Source
        Tried in order. If all fail, `UnavailableError` lists the causes.
    target : Path
        The directory to create. If it exists, it is left unchanged.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    # Downloads persist until the installation succeeds, so that a later call can reuse or resume them.
    download_directory = target.with_name(f".{target.name}.downloads")
    staging_directory = target.with_name(f".{target.name}.staging")
    failures = []
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():
            return
        # A killed process may have left a staging directory.
        shutil.rmtree(staging_directory, ignore_errors=True)
        for source in sources:
            try:
                _unpack_source(source, download_directory, staging_directory)
                staging_directory.rename(target)
            except InputError as error:
                failures.append(str(error))
            else:
                shutil.rmtree(download_directory, ignore_errors=True)
                return
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    raise UnavailableError("\n".join(failures))


def _unpack_source(source: Source, download_directory: Path, output_directory: Path) -> None:
    if source.resolve_files:
        files = source.resolve_files(download_directory)
    else:
        files = [fetch_file(remote, download_directory) for remote in source.remotes]
    try:
        source.unpack(files, output_directory)
        if source.content_digest and compute_contents_digest(output_directory) != source.content_digest:
            raise InputError(f"{source.remotes[0].urls[0]}: the images have the wrong checksum")
    except InputError:
        # Without a checksum, `fetch_file` would return the same invalid download again.
        for remote in source.remotes:
            if remote.checksum is None:
                (download_directory / remote.name).unlink(missing_ok=True)
        raise


def fetch_file(remote: Remote, output_directory: Path) -> Path:
    """Return a verified local copy of a file, downloading it if necessary.

    Parameters
    ----------
    remote : Remote
        The file. A copy that the user saved in the data directory takes precedence.
    output_directory : Path
        Where the download is stored. Concurrent processes may use the same one.

    Returns
    -------
    Path
        The user's copy, or the file in `output_directory`. If no address succeeds, `UnavailableError` is raised.
    """
    manual_copy = settings.get_data_directory() / remote.name
    if manual_copy.is_file():
        if not matches_checksum(manual_copy, remote.checksum):
            raise UnavailableError(f"{manual_copy}: the file has the wrong checksum")
        return manual_copy
    if settings.is_offline():
        raise UnavailableError(f"{remote.urls[0]}: SCENE_LIB_OFFLINE=1 forbids downloads")
    destination, failures = output_directory / remote.name, []
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(output_directory / f".{remote.name}.lock"):
            if destination.is_file() and matches_checksum(destination, remote.checksum):
                return destination
            for url in remote.urls:
                try:
                    download_file(url, destination, remote.checksum)
                    return destination
                except UnavailableError as error:
                    failures.append(str(error))
    except OSError as error:
        failures.append(f"{destination} cannot be written ({error.strerror or type(error).__name__})")
    raise UnavailableError("\n".join(failures))


def extract_zip(archive_path: Path, output_directory: Path, map_member: MemberMapper) -> None:
    """Extract selected members of a zip archive.

    Parameters
    ----------
    archive_path : Path
        The archive. A damaged one raises `InputError`.
    output_directory : Path
        The directory to which the output paths are relative.
    map_member : callable
        Maps a member's path to its output path, or to None to skip it.
    """
    try:
        with zipfile.ZipFile(archive_path) as archive:
            for member in show_progress(archive.infolist(), label="Unpacking", unit="file"):
                if not member.is_dir() and (path := prepare_output_path(member.filename, output_directory, map_member)):
                    path.write_bytes(archive.read(member))
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"the archive {archive_path.name} is damaged ({error})") from None


def extract_tar(stream: IO[bytes], output_directory: Path, map_member: MemberMapper) -> None:
    """Extract selected members of a tar archive. Links are skipped.

    Parameters
    ----------
    stream : binary file
        The archive, which is read sequentially and may be compressed. A damaged one raises `InputError`.
    output_directory : Path
        The directory to which the output paths are relative.
    map_member : callable
        Maps a member's path to its output path, or to None to skip it.
    """
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for member in show_progress(archive, label="Unpacking", unit="file"):
                file = archive.extractfile(member) if member.isfile() else None
                if file and (path := prepare_output_path(member.name, output_directory, map_member)):
                    path.write_bytes(file.read())
    except tarfile.TarError as error:
        raise InputError(f"the archive is damaged ({error})") from None


def prepare_output_path(member: str, output_directory: Path, map_member: MemberMapper) -> Path | None:
    """Compute the output path of an archive member, and create its parent directory.

    Parameters
    ----------
    member : str
        The stored name, which `parse_member_path` validates.
    output_directory : Path
        The directory to which the output paths are relative.
    map_member : callable
        Maps a member's path to its output path, or to None to skip it.

    Returns
    -------
    Path or None
        None if `map_member` skips the member.
    """
    if not (relative_path := map_member(parse_member_path(member, "the archive"))):
        return None
    (output_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
    return output_directory / relative_path


def compute_contents_digest(directory: Path) -> str:
    """Hash the images in a directory.

    Parameters
    ----------
    directory : Path
        Searched recursively.

    Returns
    -------
    str
        The hexadecimal SHA-256 of the images' relative paths and bytes.
    """
    lines = (
        f"{path.relative_to(directory).as_posix()} {compute_file_digest(path)}" for path in list_image_files(directory)
    )
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()
