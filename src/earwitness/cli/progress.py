"""Progress and messages, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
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
    shown_bar = cache(lambda: stack.enter_context(_bar()))

    def show(text: str, done: float, total: float | None) -> None:
        if time.monotonic() >= due:
            shown_bar().update(0, description=text, completed=done, total=total)

    with ExitStack() as stack:
        yield show


def _bar() -> Any:
    """A display with one task, whose id is 0."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns: Any = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:], "left"
    pace: dict[str, Any] = {"refresh_per_second": 4, "speed_estimate_period": 120}
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, **pace)
    bar.add_task("", total=None)
    return bar
