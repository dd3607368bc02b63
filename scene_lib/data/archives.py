"""Extracting a user's zip archive into the cache."""

import shutil
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from filelock import FileLock

from scene_lib.data.folders import is_visible
from scene_lib.data.scene import compute_file_digest
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError
from scene_lib.runtime.files import OUTPUT_MARK
from scene_lib.runtime.progress import show_progress


def is_archive(path: Path) -> bool:
    """Return whether a path is a zip archive, without opening it.

    Parameters
    ----------
    path : Path
        Any path.

    Returns
    -------
    bool
        True for a file with the extension ".zip", in any case.
    """
    return path.suffix.lower() == ".zip" and path.is_file()


def extract_archive(path: Path) -> Path:
    """Extract a zip archive atomically, unless the cache has a complete copy of the same content.

    Parameters
    ----------
    path : Path
        The archive. Its hidden members and `__MACOSX` are omitted.

    Returns
    -------
    Path
        The directory in the cache that contains the members.
    """
    target = settings.get_cache_directory().absolute() / "archives" / compute_file_digest(path)[:32]
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Finder writes UTF-8 names without the flag that declares them.
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive, FileLock(target.with_suffix(".lock")):
            members = _select_members(archive)
            if not _is_complete(target, members):
                _extract_members(archive, members, target)
    except UnicodeDecodeError:
        raise InputError(f"The member names of {path} are not UTF-8. Extract it, and pass the directory.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(f"Cannot extract {path}: {error}.") from None
    return target


def parse_member_path(member: str, archive_name: str) -> PurePosixPath:
    """Validate the name of an archive member.

    Parameters
    ----------
    member : str
        The stored name. One that is absolute or has a ".." component raises `InputError`.
    archive_name : str
        The archive, for the error message.

    Returns
    -------
    PurePosixPath
        The member's relative path.
    """
    # Windows path syntax covers both separators, and drive letters.
    path = PureWindowsPath(member)
    if path.anchor or ".." in path.parts:
        raise InputError(f"{archive_name} has the member {member!r}, which escapes the output directory")
    return PurePosixPath(path.as_posix())


def _select_members(archive: zipfile.ZipFile) -> dict[Path, zipfile.ZipInfo]:
    """Return the members to extract, by relative path. An unsafe member raises `InputError`."""
    members = {}
    for member in archive.infolist():
        description = f"{archive.filename}: the member {member.filename!r}"
        name = parse_member_path(member.filename, str(archive.filename))
        if not all(is_visible(part) or part == OUTPUT_MARK for part in name.parts):
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{description} is a symbolic link. Archive the files that it refers to.")
        if member.flag_bits & 1:
            raise InputError(f"{description} is encrypted. Extract the archive, and pass the directory.")
        if (relative_path := Path(*name.parts)) in members and not _is_directory(member):
            raise InputError(f"{description} occurs twice.")
        members[relative_path] = member
    return members


def _is_directory(member: zipfile.ZipInfo) -> bool:
    return member.filename.endswith(("/", "\\"))


def _is_complete(target: Path, members: dict[Path, zipfile.ZipInfo]) -> bool:
    """Return whether `target` has every file at its full size. A cache cleaner may have deleted some."""
    files = ((target / name, member.file_size) for name, member in members.items() if not _is_directory(member))
    return target.is_dir() and all(path.is_file() and path.stat().st_size == size for path, size in files)


def _extract_members(archive: zipfile.ZipFile, members: dict[Path, zipfile.ZipInfo], target: Path) -> None:
    # zipfile never yields more than a member's declared size, so this bounds the bytes written.
    required_bytes = sum(member.file_size for member in members.values())
    if required_bytes > (free_bytes := shutil.disk_usage(target.parent).free):
        raise InputError(
            f"{archive.filename} expands to {required_bytes / 1e6:,.0f} MB, but {target.parent} has "
            f"{free_bytes / 1e6:,.0f} MB free. Set SCENE_LIB_CACHE to a directory on a larger disk."
        )
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as temporary_directory:
        staging_directory = Path(temporary_directory, "members")
        staging_directory.mkdir()
        for name, member in show_progress(list(members.items()), label="Extracting", unit="file"):
            destination = staging_directory / name
            if _is_directory(member):
                destination.mkdir(parents=True, exist_ok=True)
                continue
            destination.parent.mkdir(parents=True, exist_ok=True)
            # Exclusive creation detects names that collide on a case-insensitive file system.
            with archive.open(member) as source, destination.open("xb") as output:
                shutil.copyfileobj(source, output)
        if target.exists():
            target.rename(Path(temporary_directory, "incomplete"))
        staging_directory.rename(target)
