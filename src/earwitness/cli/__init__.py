"""The command line: parsing and printing only. Commands import what they need when they run."""

import sys
from typing import Annotated

import typer

from earwitness import __version__
from earwitness.cli import annotate, classes, describe, evaluate, teach, train
from earwitness.errors import EarwitnessError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(describe.describe)
app.command()(classes.classes)
app.command()(teach.teach)
app.add_typer(train.app, name="train")
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(annotate.app, name="annotate")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"earwitness {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Listen to a recording and say what happened, and in what order."""


def main() -> None:
    try:
        app(prog_name="earwitness")
    except EarwitnessError as error:
        print(f"earwitness: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
