"""The large benchmarks, whose official split lists select the images: MIT67, SUN397 and Places365.

A split list is a text file of image paths, and an `Entry` is one image that it names. A `Remote` is one file's URLs and
checksum, and a `Source` is a set of such files with the function that unpacks them.
"""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from scene_lib.data import split_lists, sun397
from scene_lib.data.downloads import MemberMapper, Remote, Source, create_remote, extract_tar, extract_zip
from scene_lib.data.split_lists import Entry
from scene_lib.data.transfer import matches_checksum
from scene_lib.runtime.errors import InputError


@dataclass(frozen=True)
class Archive:
    """An official archive of images.

    It unpacks to the first of `directory_names`; other official editions use the rest. `local_sources` are tried
    before the download, and `mirrors`, which have other formats, after it.
    """

    remote: Remote
    directory_names: tuple[str, ...]
    megabytes: int
    local_sources: tuple[Source, ...] = ()
    mirrors: tuple[Source, ...] = ()

    @property
    def sources(self) -> list[Source]:
        official = Source(
            (self.remote,),
            lambda files, output_directory: _extract_tar_file(files[0], output_directory, _strip_root_directory),
        )
        return [*self.local_sources, official, *self.mirrors]


@dataclass(frozen=True)
class LargeBenchmark:
    """A benchmark that is defined by official split lists.

    Parameters
    ----------
    name, credit : str
        Its name, which is also its directory's, and its authors.
    classes, images : int
        The class count, and the image count of `archives`.
    archives : tuple of Archive
        The official archives of images.
    lists : Source
        The official split lists.
    line_counts : mapping of str to int
        The expected line count of each list, by file name.
    read : callable
        Takes the lists' paths by file name, and returns their entries.
    all_indoor : bool
        Whether every class is indoor.
    note : str
        A caveat that is shown with every result.
    list_mirrors : tuple of Source
        Tried if `lists` cannot be downloaded.
    mirror_has_lists : bool
        Whether a mirror of the images also supplies the lists.
    """

    name: str
    credit: str
    classes: int
    images: int
    archives: tuple[Archive, ...]
    lists: Source
    line_counts: Mapping[str, int]
    read: Callable[[Mapping[str, Path]], list[Entry]]
    all_indoor: bool = False
    note: str = ""
    list_mirrors: tuple[Source, ...] = ()
    mirror_has_lists: bool = False

    @property
    def megabytes(self) -> int:
        return sum(archive.megabytes for archive in self.archives)


def _extract_tar_file(archive: Path, output_directory: Path, map_member: MemberMapper) -> None:
    with archive.open("rb") as stream:
        extract_tar(stream, output_directory, map_member)


def _strip_root_directory(member: PurePosixPath) -> str:
    return "/".join(member.parts[1:])


def _map_list_member(member: PurePosixPath) -> str | None:
    return member.name if member.suffix == ".txt" else None


def _unpack_lists(files: list[Path], output_directory: Path) -> None:
    output_directory.mkdir()
    for file in files:
        if file.suffix == ".txt":
            shutil.copyfile(file, output_directory / file.name)
        else:
            (extract_zip if file.suffix == ".zip" else _extract_tar_file)(file, output_directory, _map_list_member)


def _unpack_mit67_mirror(files: list[Path], output_directory: Path) -> None:
    """Extract Kaggle's zip. It has no published checksum, so its lists must match the official checksums."""
    checksums = {remote.name: remote.checksum for remote in LARGE_BENCHMARKS["mit67"].lists.remotes}

    def map_member(member: PurePosixPath) -> str | None:
        if member.match("indoorCVPR_09/Images/*/*"):
            return "/".join(member.parts[-2:])
        return member.name if member.name in checksums else None

    extract_zip(files[0], output_directory, map_member)
    for name, checksum in checksums.items():
        if not ((output_directory / name).is_file() and matches_checksum(output_directory / name, checksum)):
            raise InputError(f"{files[0].name}: {name} is missing or has the wrong checksum")


_MIT67_URL = "https://web.mit.edu/torralba/www"
_MIT67_MIRROR = Remote(("https://www.kaggle.com/api/v1/datasets/download/itsahmad/indoor-scenes-cvpr-2019",), None)

MIT67 = LargeBenchmark(
    name="mit67",
    credit="Quattoni and Torralba",
    classes=67,
    images=15_620,
    archives=(
        Archive(
            create_remote(
                "http://groups.csail.mit.edu/vision/LabelMe/NewImages/indoorCVPR_09.tar",
                "md5:5d176e5f0e56624a453f2fe0d8b19ff7",
            ),
            ("Images",),
            megabytes=2592,
            mirrors=(Source((_MIT67_MIRROR,), _unpack_mit67_mirror),),
        ),
    ),
    lists=Source(
        (
            create_remote(f"{_MIT67_URL}/TrainImages.txt", "md5:fd987513d0f623c424252770fac3f354"),
            create_remote(f"{_MIT67_URL}/TestImages.txt", "md5:f00bef137f39d51e4894303a7bf4c2d4"),
        ),
        _unpack_lists,
    ),
    line_counts={"TrainImages.txt": 5360, "TestImages.txt": 1340},
    read=split_lists.read_mit67,
    all_indoor=True,
    mirror_has_lists=True,
)

_SUN397_URL = "https://vision.princeton.edu/projects/2010/SUN"

SUN397 = LargeBenchmark(
    name="sun397",
    credit="Xiao, Hays, Ehinger, Oliva and Torralba",
    classes=397,
    images=108_754,
    archives=(
        Archive(
            create_remote(f"{_SUN397_URL}/SUN397.tar.gz", "md5:8ca2778205c41d23104230ba66911c7a"),
            ("SUN397",),
            megabytes=39_000,
            local_sources=(Source((), sun397.unpack_shards, resolve_files=sun397.find_local_shards),),
            mirrors=(Source((), sun397.unpack_shards, resolve_files=sun397.download_shards),),
        ),
    ),
    lists=Source(
        (
            create_remote(
                f"{_SUN397_URL}/download/Partitions.zip",
                "sha256:e3311ea5f812d4cc6faef194688343d1111f6cd6f70f2c62f393c2b8d6ba1ec9",
            ),
        ),
        _unpack_lists,
    ),
    line_counts={name: 397 * 50 for partition in split_lists.PARTITIONS for name in partition},
    read=split_lists.read_sun397,
    list_mirrors=(Source(sun397.PARTITION_REMOTES, _unpack_lists),),
)

_PLACES365_URL = "http://data.csail.mit.edu/places/places365"
PLACES_REPOSITORY = "https://raw.githubusercontent.com/CSAILVision/places365/06218620d593de09ac4f9f39b72ea0d175990a24"

PLACES365 = LargeBenchmark(
    name="places365",
    credit="Zhou, Lapedriza, Khosla, Oliva and Torralba",
    classes=365,
    images=1_803_460 + 36_500,
    archives=(
        Archive(
            create_remote(f"{_PLACES365_URL}/train_256_places365standard.tar", "md5:53ca1c756c3d1e7809517cc47c5561c5"),
            ("data_256", "data_256_standard", "data_large", "data_large_standard", "train"),
            megabytes=26_100,
        ),
        Archive(
            create_remote(f"{_PLACES365_URL}/val_256.tar", "md5:e27b17d8d44f4af9a78502beb927f808"),
            ("val_256", "val_large", "val"),
            megabytes=500,
        ),
    ),
    lists=Source(
        (
            create_remote(f"{_PLACES365_URL}/filelist_places365-standard.tar", "md5:35a0585fee1fa656440f3ab298f8479c"),
            Remote((f"{PLACES_REPOSITORY}/{split_lists.INDOOR_OUTDOOR}",), "md5:d69ffb5e53da482e9ea908308fbf33ac"),
        ),
        _unpack_lists,
    ),
    line_counts={
        split_lists.CATEGORIES: 365,
        split_lists.PLACES_TRAIN: 1_803_460,
        split_lists.PLACES_VALIDATION: 36_500,
    },
    read=split_lists.read_places365,
    note="The test images are the validation set of Places365-Standard.",
)

LARGE_BENCHMARKS = {benchmark.name: benchmark for benchmark in (MIT67, SUN397, PLACES365)}
