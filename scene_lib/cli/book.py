"""The command that runs and builds the book.

The budget is "full", the whole dataset, or "quick", a subset of each class.
"""

from pathlib import Path
from typing import Annotated

import typer

from scene_lib.cli.options import Budget, BudgetOption, Device
from scene_lib.runtime.errors import InputError


def book(
    chapters: Annotated[list[str] | None, typer.Argument(help="Chapters to run. Default: all.")] = None,
    budget: BudgetOption = Budget.quick,
    stored: Annotated[bool, typer.Option("--stored", help="Run nothing: build from the stored outputs.")] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Rewrite the committed notebooks instead.")] = False,
    device: Device = None,
) -> None:
    """Run the chapters of the checkout in the current directory, and build _build/html."""
    from scene_lib.book import tooling

    if stored and (refresh or chapters):
        raise InputError("--stored runs nothing, so it takes neither chapters nor --refresh.")
    if (stored or refresh) and budget != Budget.quick:
        raise InputError("The committed notebooks use the quick budget: drop --budget.")
    if refresh:
        typer.echo("\n".join(map(str, tooling.refresh_notebooks(Path.cwd(), chapters or ()))))
    elif stored:
        typer.echo(tooling.build_html(Path.cwd()) / "index.html")
    else:
        parameters = {} if budget == Budget.quick else {"budget": budget.value}
        typer.echo(tooling.build_book(Path.cwd(), chapters or (), parameters) / "index.html")
        if summary := tooling.summarise_fallbacks(Path.cwd(), budget.value):
            typer.echo(summary, err=True)
