"""Notebook output whose numbers can be verified.

A `Checked` output is a Markdown template and the measurements that fill it. Both go into the output's
metadata, and the visible text is rendered from them, so a rerun can be compared number by number.

A fingerprint is a hash of a dataset's images, labels and splits.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

METADATA_KEY = "scene_lib"


@dataclass(frozen=True)
class Measured:
    """One measurement.

    Parameters
    ----------
    name : str
        The name of the measured quantity.
    value : float
        The measured value.
    tolerance : float or None
        The maximum absolute difference allowed in a rerun, or None for a value that is not compared, such as seconds.
    fingerprint : str
        The fingerprint of the data that it was measured on.
    spec : str, default=".1%"
        The format specification of `value`.
    """

    name: str
    value: float
    tolerance: float | None
    fingerprint: str
    spec: str = ".1%"

    def __str__(self) -> str:
        return format(self.value, self.spec)


@dataclass(frozen=True)
class Checked:
    """Markdown output with the measurements that it contains.

    Parameters
    ----------
    template : str
        Markdown with one `{}` for each of `values`, in order.
    values : tuple[Measured, ...]
        The measurements.
    unavailable : bool
        Whether this is a notice of missing data or weights, which excludes its cell from comparison.
    """

    template: str
    values: tuple[Measured, ...] = ()
    unavailable: bool = False

    def __str__(self) -> str:
        return self.template.format(*self.values)

    def to_metadata(self) -> dict[str, Any]:
        """Serialise to a JSON-compatible dictionary."""
        return {**asdict(self), "values": [asdict(value) for value in self.values]}

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Checked:
        """Deserialise the result of `to_metadata`."""
        return cls(**{**metadata, "values": tuple(Measured(**value) for value in metadata["values"])})

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        return {"text/markdown": str(self), "text/plain": str(self)}, {METADATA_KEY: self.to_metadata()}


Fragment = str | Measured | Checked


def say(*fragments: Fragment) -> Checked:
    """Concatenate Markdown and measurements: `say("GIST reaches ", result.headline, ".")`.

    Parameters
    ----------
    *fragments : str, Measured or Checked
        The parts to concatenate, in order.

    Returns
    -------
    Checked
        Output that renders itself in a notebook, and whose measurements a rerun is compared with.
    """
    template = ""
    values: list[Measured] = []
    for fragment in fragments:
        if isinstance(fragment, str):
            template += fragment.replace("{", "{{").replace("}", "}}")
        elif isinstance(fragment, Measured):
            template += "{}"
            values.append(fragment)
        else:
            template += fragment.template
            values += fragment.values
    return Checked(
        template, tuple(values), any(isinstance(fragment, Checked) and fragment.unavailable for fragment in fragments)
    )


def format_table(header: Sequence[str], rows: Iterable[Sequence[Fragment]]) -> Checked:
    """Format `header` and `rows`, whose cells may contain measurements, as a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return say(*(say(*(say("| ", cell, " ") for cell in line), "|\n") for line in lines))


def escape_markdown(text: str) -> str:
    """Escape a user's `text`, so that Markdown renders it verbatim."""
    return re.sub(r"([\\`*_{}\[\]<>|$&#~!])", r"\\\1", " ".join(text.splitlines()))


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, and the surrogates of undecodable file names."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def format_columns(rows: Sequence[Sequence[object]]) -> str:
    """Format `rows` as aligned columns of plain text, for a terminal."""
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
