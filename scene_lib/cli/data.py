"""Commands for the benchmarks' files."""

from typing import Annotated

import typer

from scene_lib.checked import format_columns
from scene_lib.cli.options import Json, print_output


def list_data(as_json: Json = False) -> None:
    """Show the benchmarks, and the local image count of each."""
    from scene_lib.data.datasets import list_datasets

    rows = list_datasets()
    header = ["Name", "Classes", "Images", "Here", "Download MB", "Folder", "Credit"]
    print_output(
        as_json,
        rows,
        format_columns([header, *(["" if cell is None else cell for cell in row.values()] for row in rows)]),
    )


def download(name: Annotated[str, typer.Argument(help="A name from `scene-lib data list`.")]) -> None:
    """Download a benchmark, verify it, and print its directory."""
    from scene_lib.data import datasets

    typer.echo(datasets.download_dataset(name))
