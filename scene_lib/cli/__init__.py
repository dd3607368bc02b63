"""The `scene-lib` command. Commands import lazily, so that `--help` and `methods` start quickly."""

import atexit
import gc
import sys
import warnings
from collections.abc import Callable

import typer

from scene_lib.checked import escape_control_characters
from scene_lib.cli import book, data, methods, photos, results
from scene_lib.runtime.errors import InputError

app = typer.Typer(
    help="Scene classification methods, compared under one protocol.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "compare": photos.compare,
    "train": photos.train,
    "predict": photos.predict,
    "methods": methods.list_methods,
    "evaluate": methods.evaluate_method,
    "indoor-outdoor": methods.evaluate_indoor_outdoor,
    "results": results.show_results,
    "reproduce": results.reproduce_results,
    "record": results.record_results,
    "book": book.book,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
data_app = typer.Typer(help="List and download the benchmarks.", no_args_is_help=True, rich_markup_mode=None)
data_app.command("list")(data.list_data)
data_app.command()(data.download)
app.add_typer(data_app, name="data")


def _print_diagnostic(severity: str, message: object) -> None:
    typer.echo("\n".join(map(escape_control_characters, f"{severity}: {message}".split("\n"))), err=True)


def main() -> None:
    """Run the command. An `InputError` or `OSError` is printed without a traceback, with exit status 2."""
    # Garbage-collecting torch's objects at exit would take a second.
    atexit.register(gc.freeze)
    # Repeated collections during its import would take another second.
    gc.set_threshold(50_000)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _print_diagnostic("Warning", message)
        try:
            app()
        except (InputError, OSError) as error:
            _print_diagnostic("Error", error)
            sys.exit(2)
