"""SUN397's mirrors: the images as Parquet shards on the Hugging Face Hub, and the partition lists on GitHub.

A shard is one file with a part of the images. A partition is one of the ten official splits into training and test.
"""

import json
from importlib.util import find_spec
from pathlib import Path

from scene_lib.data.downloads import Remote, fetch_file, prepare_output_path
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError, UnavailableError
from scene_lib.runtime.progress import show_progress

REPOSITORY = "1aurent/SUN397"
SHARD_COUNT = 93
SHARD_PATTERN = "train-*.parquet"

_PARTITIONS_URL = (
    "https://raw.githubusercontent.com/isbhargav/SUN397-TF/"
    "c6a4666bcac01f3d364f0f84d2f52706d312a4ff/Tensorflow/Partitions"
)
_PARTITION_SHA256 = {
    "Training_01.txt": "a64676780604db408991fde62d737a8489b53c72372e9dfac787ed533f6a77d9",
    "Training_02.txt": "ef8d7348355a10874ddf1b0354f8f7cbfad40903e4ae89aa2b64523a832cf47a",
    "Training_03.txt": "ec690273e6469eb48b6e643dac19ef2096ee9d8ebfd5e75d1e2b5634d982c23e",
    "Training_04.txt": "d9a4722de38bf08290424bec848509e13b987bc2cc5a55b4e63f920ab1371aaf",
    "Training_05.txt": "0a9a0fd689136b8d225811deecae16e55c06a913d8f4a90e52b9c7c28c34a719",
    "Training_06.txt": "2565819b53637d80efc8e2a48afc07112933f4787f7a447becf1edd5a3311600",
    "Training_07.txt": "fda833b02353e8be533bd2cc3835d83eb4234b22d3708e912c584e7b1775a642",
    "Training_08.txt": "7afa2131bc882d90a61874910760a49cbf592524ff14e40842dcc0d575afe41b",
    "Training_09.txt": "8f237f06c2182705066bbba6f9358968343f84d57980ea97126c67a86c63afe4",
    "Training_10.txt": "7a60a9274403b3578295381cb0b4fefc03b530e14550aee966739549adb092c7",
    "Testing_01.txt": "2bcd9f24811e9a2c53c50dc9d91c744bcc140457460431e84e068170461193b9",
    "Testing_02.txt": "3387c4669c42346890e51b379ea77eeb47bde1e360f2d3e08d9a51608108a5e2",
    "Testing_03.txt": "f453c0efaff35db9f82fbbb0d69119735362ca4ced0b50eb72b8a4a929b5c37d",
    "Testing_04.txt": "df0b7d3be6a7dde11993a9d6b2302b0cc0bdd4f30a76d00e0fa1e4aa3db19ee9",
    "Testing_05.txt": "c9670734c5c6f2c5422e00ee86d1ffa660676e0827c56eb3cfb8c8a66a7853d8",
    "Testing_06.txt": "c28e80a555c42f158b83915f13d660d20e08d3b013c10f3f5288f5270675e1ef",
    "Testing_07.txt": "49df79b2e18862a9e3e573cd9d9685cd05a83d920cd77be81b2d18b791065369",
    "Testing_08.txt": "974d25ef1d5263ac4a156b505531017c181ff767d02d4dfcfda1223f5f8ea585",
    "Testing_09.txt": "123003c7e3e9cedc3b2006daed7956a29e0e68fd11dddcc303f4bdf9a9b30778",
    "Testing_10.txt": "502ac54b5af0b4afed2222cb47b52b920633477c05db851429cc076a1b8ab2ab",
}
PARTITION_REMOTES = tuple(
    Remote((f"{_PARTITIONS_URL}/{name}",), f"sha256:{digest}") for name, digest in _PARTITION_SHA256.items()
)


def find_local_shards(_download_directory: Path) -> list[Path]:
    """Find the shards that the user saved in the data directory's `sun397` or `sun397/data`.

    Parameters
    ----------
    _download_directory : Path
        Unused; `Source.resolve_files` passes it.

    Returns
    -------
    list of Path
        All `SHARD_COUNT` Parquet files, sorted. Any other count raises `UnavailableError`.
    """
    directory = settings.get_data_directory() / "sun397"
    shards = sorted(directory.glob(SHARD_PATTERN)) or sorted(directory.glob(f"data/{SHARD_PATTERN}"))
    if len(shards) != SHARD_COUNT:
        raise UnavailableError(f"{directory} contains {len(shards)} of the {SHARD_COUNT} Parquet files of {REPOSITORY}")
    _require_pyarrow()
    return shards


def download_shards(download_directory: Path) -> list[Path]:
    """Download the shards, and verify each against the SHA-256 that the Hub lists.

    Parameters
    ----------
    download_directory : Path
        Receives the files.

    Returns
    -------
    list of Path
        All `SHARD_COUNT` Parquet files.
    """
    import huggingface_hub

    if settings.is_offline():
        raise UnavailableError(f"{REPOSITORY}: SCENE_LIB_OFFLINE=1 forbids downloads")
    _require_pyarrow()
    try:
        listing = huggingface_hub.dataset_info(REPOSITORY, files_metadata=True, timeout=30)
    # The errors of the Hub's client and of its HTTP library have no common base class.
    except Exception as error:
        raise UnavailableError(f"{REPOSITORY}: its files could not be listed ({type(error).__name__})") from None
    remotes = [
        Remote(
            (huggingface_hub.hf_hub_url(REPOSITORY, file.rfilename, repo_type="dataset", revision=listing.sha),),
            f"sha256:{file.lfs.sha256}",
        )
        for file in listing.siblings or ()
        if file.lfs and Path(file.rfilename).match(SHARD_PATTERN)
    ]
    if len(remotes) != SHARD_COUNT:
        raise UnavailableError(f"{REPOSITORY}: it lists {len(remotes)} Parquet files, expected {SHARD_COUNT}")
    return [fetch_file(remote, download_directory) for remote in remotes]


def unpack_shards(shards: list[Path], output_directory: Path) -> None:
    """Write the images of Parquet shards in the official layout, without decoding them.

    Parameters
    ----------
    shards : list of Path
        Files with the columns `image` (`bytes`, and the base name in `path`) and `label`, an index into the category
        names, such as "/a/abbey", in the schema's `huggingface` metadata.
    output_directory : Path
        Receives `a/abbey/NAME.jpg` and so on.
    """
    import pyarrow
    from pyarrow import parquet

    for shard in show_progress(shards, label="Unpacking", unit="file"):
        try:
            with parquet.ParquetFile(shard) as table:
                features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
                # A dictionary, so that the label -1 of an unlabelled row raises KeyError.
                categories = dict(enumerate(features["label"]["names"]))
                for batch in table.iter_batches(batch_size=64, columns=["image", "label"]):
                    for row in batch.to_pylist():
                        member = categories[row["label"]].strip("/") + "/" + row["image"]["path"]
                        if path := prepare_output_path(member, output_directory, str):
                            path.write_bytes(row["image"]["bytes"])
        except (pyarrow.ArrowException, OSError, KeyError, TypeError) as error:
            raise InputError(f"{shard} could not be unpacked as a Parquet file of {REPOSITORY} ({error!r})") from None


def _require_pyarrow() -> None:
    if not find_spec("pyarrow"):
        raise UnavailableError(
            f"{REPOSITORY}: its Parquet files require pyarrow, from the `parquet` extra. Run: pip install pyarrow"
        )
