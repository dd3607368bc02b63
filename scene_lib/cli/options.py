"""Options, name parsing and output that the commands have in common.

A card is a method's metadata in the registry. A method's control is the baseline that it is compared with: a linear
probe on the same backbone.
"""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer

import scene_lib as sl
from scene_lib.runtime.errors import InputError, UnavailableError


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Suspend garbage collection, which would repeatedly scan the million objects that importing torch creates."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class Budget(StrEnum):
    quick = "quick"
    full = "full"


def _set_device(context: typer.Context, name: str | None) -> None:
    """Select and validate the device `name` for the duration of the command."""
    if name:
        from scene_lib.runtime.devices import get_device

        # A subcommand's context is not closed if parsing its arguments fails; the root context always is.
        context.find_root().with_resource(sl.config_context(device=name))
        get_device()


Dataset = Annotated[
    str, typer.Argument(help="A benchmark's name, or a directory, zip archive or label table of your images.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Device = Annotated[
    str | None,
    typer.Option(help="A torch device. Default: CUDA, else MPS, else the CPU.", callback=_set_device),
]
Splits = Annotated[int, typer.Option(min=1, help="Random splits, or seeds on an official split.")]
BudgetOption = Annotated[Budget, typer.Option(help="full: the dataset's protocol. quick: 60 images a class.")]
Methods = Annotated[str | None, typer.Option("--methods", help="Names, separated by commas. Default: all.")]
Datasets = Annotated[str | None, typer.Option(help="Benchmarks' names, separated by commas.")]
Backbone = Annotated[str | None, typer.Option(help="Any timm name, siglip, or a Places network.")]


def split_names(names: str, option: str) -> list[str]:
    """Return the distinct comma-separated `names`, in order. `option` is named in the error if there are none."""
    if not (items := list(dict.fromkeys(name.strip() for name in names.split(",") if name.strip()))):
        raise InputError(f"{option} contains no names.")
    return items


def parse_method_names(names: str | None) -> list[str]:
    """Return the canonical names of the comma-separated methods, or of all methods if `names` is None."""
    return (
        sl.list_methods() if names is None else [sl.method_card(name).name for name in split_names(names, "--methods")]
    )


def list_runnable_methods(names: str | None, scenes: "sl.Scenes") -> list[Any]:
    """List the methods that can run on a dataset, and their controls.

    Parameters
    ----------
    names : str or None
        Comma-separated method names. None selects all, except those whose specific weights are unavailable.
    scenes : Scenes
        The dataset. Methods that need depth are omitted if it has none.

    Returns
    -------
    list
        Method names, followed by their controls.
    """
    from scene_lib.evaluation.runs import resolve_model_weights
    from scene_lib.evaluation.sweeps import create_concatenated_controls
    from scene_lib.methods.registry import CONTROL_FAMILY

    runnable_names = []
    for card in map(sl.method_card, parse_method_names(names)):
        try:
            if names is None and card.requires_specific_weights:
                resolve_model_weights(sl.create_method(card.name))
        except UnavailableError as error:
            typer.echo(f"Skipping {card.name}. {error}", err=True)
        else:
            runnable_names += [card.name] * (scenes.has_depth or "depth" not in card.needs)
    # Controls that are in no family's list, and that a run of all methods would otherwise omit.
    control_names = {sl.method_card(name).control for name in (*runnable_names, *sl.list_methods(CONTROL_FAMILY))}
    standalone_controls = [name for name in sl.list_methods(CONTROL_FAMILY) if name in control_names and names is None]
    return [*runnable_names, *standalone_controls, *create_concatenated_controls(runnable_names)]


def print_output(as_json: bool, value: Any, text: object) -> None:
    """Print `value` as JSON if `as_json`, otherwise `text`."""
    typer.echo(json.dumps(value, indent=2) if as_json else text)
