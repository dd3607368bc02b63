"""Classification of cells and cell outputs."""

from collections.abc import Iterable, Mapping
from typing import Any

from scene_lib.checked import METADATA_KEY, Checked

Output = Mapping[str, Any]


def shows_benchmark_photos(cell: Mapping[str, Any]) -> bool:
    """Return whether a cell's outputs must not be committed, because they show benchmark images.

    Parameters
    ----------
    cell : mapping
        A notebook cell.

    Returns
    -------
    bool
        True if it is tagged `benchmark-photos`.
    """
    return "benchmark-photos" in cell["metadata"].get("tags", ())


def is_figure(output: Output) -> bool:
    """Return whether a cell output is a figure.

    Parameters
    ----------
    output : mapping
        An output in the notebook format.

    Returns
    -------
    bool
        True if it has data of an image MIME type.
    """
    return any(kind.startswith("image/") for kind in output.get("data", ()))


def is_stderr(output: Output) -> bool:
    """Return whether a cell output was written to standard error.

    Parameters
    ----------
    output : mapping
        An output in the notebook format.

    Returns
    -------
    bool
        True if it is the stream named "stderr".
    """
    return output.get("name") == "stderr"


def as_checked(output: Output) -> Checked | None:
    """Read the `Checked` value, which is text with its measurements, from a cell output's metadata.

    Parameters
    ----------
    output : mapping
        An output in the notebook format.

    Returns
    -------
    Checked or None
        None if the output has none.
    """
    metadata = output.get("metadata", {}).get(METADATA_KEY)
    return Checked.from_metadata(metadata) if metadata else None


def filter_checked_outputs(outputs: Iterable[Output]) -> list[Checked]:
    """Apply `as_checked` to several outputs.

    Parameters
    ----------
    outputs : iterable of mapping
        Outputs in the notebook format.

    Returns
    -------
    list of Checked
        In order, for the outputs that have one.
    """
    return [checked for output in outputs if (checked := as_checked(output))]
