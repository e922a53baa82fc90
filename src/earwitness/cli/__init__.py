"""The command line: parsing and printing only. Commands import what they need when they run."""

import atexit
import errno
import gc
import io
import os
import sys
from copy import copy
from pathlib import Path
from typing import Any, TextIO

import typer

from earwitness.cli import annotate, archive, classes, describe, evaluate, teach, train
from earwitness.cli.app import serve
from earwitness.cli.options import option
from earwitness.cli.progress import say
from earwitness.errors import EarwitnessError, UsageError
from earwitness.version import __version__

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("app")(serve)
for _command in (describe.describe, archive.find, archive.tally, classes.classes, teach.teach):
    app.command(_command.__name__)(_command)
app.add_typer(train.app, name="train")
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(annotate.app, name="annotate")


@app.callback(invoke_without_command=True)
def _options(version: bool = option("--version", "Print the version.", False)) -> None:
    """Listen to a recording and say what happened, and in what order."""
    if version:
        print(f"earwitness {__version__}")
        raise typer.Exit


def main() -> None:
    # NumPy's idle threads spin, on the cores that the detector and the other workers need.
    if sys.argv[1:2] != ["train"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting garbage during the imports, and again at exit, would take a sixth of a short run.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    parser = copy(app)  # building every command takes time, so only the one that was named is built
    if named := [command for command in app.registered_commands if command.name in sys.argv[1:2]]:
        parser.registered_commands, parser.registered_groups = named, []
    _prepare_output()
    output = sys.stdout  # on a broken pipe, Typer puts a wrapper there that hides the failure
    try:
        try:
            typer.main.get_command(parser)(prog_name="earwitness")
        finally:
            _flush(output)
    except EarwitnessError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:  # the reader has all that it wants, as with `| head`
        sys.exit(1)
    except OSError as error:
        # Whatever writes a file reports its own failures, so a full disk with no name is standard output's.
        name = error.filename or (error.errno in _FULL and "standard output")
        say(f"{name}: {error.strerror}" if name else str(error))
        sys.exit(1)


def _prepare_output() -> None:
    if sys.stdout is None:  # closed by the shell, as with >&-
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if isinstance(sys.stdout.buffer, io.RawIOBase):  # unbuffered, it would drop the rest of a short write
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    # A pipe gets the same bytes as -o writes.
    piped: dict[str, Any] = {} if sys.stdout.isatty() else {"encoding": "utf-8", "newline": ""}
    sys.stdout.reconfigure(errors="replace", **piped)


def _flush(output: TextIO) -> None:
    try:
        output.flush()
    except OSError:
        # Python flushes again at exit, and would report the same failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        raise
