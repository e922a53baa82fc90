"""Progress and messages, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from earwitness.errors import Notes
from earwitness.io.text import one_line

PATIENCE_SECONDS = 1.0


def say(message: str) -> None:
    print(f"earwitness: {one_line(message)}", file=sys.stderr)


def report(notes: Notes) -> int:
    """Say the warnings and then the failures. Gives the exit status."""
    for line in [*(f"warning: {warning}" for warning in notes.warnings), *notes.failures]:
        say(line)
    return 1 if notes.failures else 0


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yields show(text, done, total). The bar appears only on a terminal, once there is a wait."""
    due = time.monotonic() + PATIENCE_SECONDS if sys.stderr.isatty() else float("inf")
    bar: Any = None

    def show(text: str, done: float, total: float | None) -> None:
        nonlocal bar
        if time.monotonic() >= due:
            bar = bar or _start_bar()
            bar.update(bar.task_ids[0], description=text, completed=done, total=total)

    try:
        yield show
    finally:
        if bar:
            bar.stop()


def _start_bar() -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=120,
    )
    bar.add_task("", total=None)
    bar.start()
    return bar
