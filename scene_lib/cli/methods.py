"""The commands that list and evaluate methods.

A card is a method's metadata in the registry. Its fidelity is how closely the implementation follows its paper. The
global feature is the backbone's feature vector of the whole image. The budget is "full", the whole dataset, or "quick",
a subset of each class.
"""

from typing import Annotated

import typer

import scene_lib as sl
from scene_lib.checked import format_columns
from scene_lib.cli.options import (
    Backbone,
    Budget,
    BudgetOption,
    Dataset,
    Device,
    Json,
    Methods,
    Splits,
    print_output,
    split_names,
)
from scene_lib.runtime.errors import InputError


def list_methods(
    family: Annotated[str | None, typer.Option(help="Only this family.")] = None, as_json: Json = False
) -> None:
    """List the methods."""
    cards = [sl.method_card(name) for name in sl.list_methods(family)]
    fields = ("name", "family", "fidelity", "deviations", "needs")
    rows = [(card.name, card.family, card.fidelity, card.summary.partition("\n")[0]) for card in cards]
    text = format_columns([("Method", "Family", "Fidelity", "Idea"), *rows])
    print_output(as_json, [{name: getattr(card, name) for name in fields} for card in cards], text)


def evaluate_method(
    method: Annotated[str, typer.Argument(help="A name from `scene-lib methods`.")],
    dataset: Dataset,
    backbone: Backbone = None,
    with_global: Annotated[
        bool, typer.Option("--with-global", help="Join the method with the global feature.")
    ] = False,
    splits: Splits = 3,
    budget: BudgetOption = Budget.full,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Fit and test one method on a dataset."""
    model = sl.create_method(method, with_global, **({} if backbone is None else {"backbone": backbone}))
    result = sl.evaluate(model, sl.load_dataset(dataset, budget.value, for_training=True), splits)
    print_output(as_json, result.summary(), sl.Comparison([result]))


def evaluate_indoor_outdoor(
    dataset: Annotated[str, typer.Argument(help="Images labelled indoor and outdoor, with depth.")] = "diode",
    names: Methods = None,
    splits: Splits = 3,
    budget: BudgetOption = Budget.full,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rerun the table of Ciubotariu et al., beside their figures."""
    from scene_lib.book.experiments import depth_slides
    from scene_lib.compose import check_depth
    from scene_lib.evaluation.runs import resolve_model_weights

    rows, scenes = depth_slides.load_published_rows(), sl.load_dataset(dataset, budget.value)
    valid_names = list(dict.fromkeys(row.method for row in rows))
    selected_names = valid_names if names is None else split_names(names, "--methods")
    if unknown_names := [name for name in selected_names if name not in valid_names]:
        raise InputError(f"--methods: {unknown_names[0]!r} is not one of {', '.join(valid_names)}.")
    for model in map(sl.create_method, selected_names):
        check_depth(model, scenes)
        resolve_model_weights(model)
    measured_rows = [depth_slides.reproduce_row(row, scenes, splits) for row in rows if row.method in selected_names]
    footer = f"Measured on {len(scenes):,} images of {scenes.about.title}. The slides describe all 27,858 of DIODE."
    print_output(
        as_json, measured_rows, f"{format_columns(depth_slides.format_terminal_rows(measured_rows))}\n\n{footer}"
    )
