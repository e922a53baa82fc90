"""What training shows: progress on standard error, and tables of scores."""

import math
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from earwitness.io.text import csv_text
from earwitness.io.writes import write_text

Item = TypeVar("Item")
_CONSOLE = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

announce = _CONSOLE.print


def with_progress(items: Iterable[Item], what: str) -> Generator[Item, None, None]:
    yield from track(items, what, console=_CONSOLE, transient=True, disable=not _CONSOLE.is_terminal)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    write_text(path, csv_text([header, *rows]))


def percent(fraction: float | None) -> str:
    return "-" if fraction is None or math.isnan(fraction) else f"{100 * fraction:.1f}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The columns after the first `text_columns` hold figures, and are aligned to the right."""
    rule = ["---" if column < text_columns else "--:" for column in range(len(header))]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
