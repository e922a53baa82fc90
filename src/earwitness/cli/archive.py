"""`earwitness find` and `earwitness tally`: their flags, and what they print."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from earwitness.cli.options import chosen_format, option, with_settings
from earwitness.cli.progress import progress_bar, report, say
from earwitness.errors import UsageError
from earwitness.io.text import counted
from earwitness.settings import Settings, comma_separated

if TYPE_CHECKING:
    from earwitness.search.archive import Archive

_SOURCES = "Saved timelines, output folders, logs of live input, or recordings to describe now."
_QUERIES = (
    'In quotes: "dog then man", "thunder while it rains", "dog or cat", "birds without speech",'
    ' "glass then alarm within 2 minutes".'
)


@with_settings("timezone", "sounds", "detector")
def find(
    settings: Settings,
    query: str = typer.Argument(metavar="QUERY", help=_QUERIES),
    paths: list[Path] = typer.Argument(metavar="PATH...", help=_SOURCES, readable=False),
    format: str = option("--format -f F", "text, csv or json.", "text"),
    min_confidence: float = option("--min-confidence C", "Use only events as sure as this, 0 to 1.", 0.0),
    limit: int | None = typer.Option(None, metavar="N", min=1, help="Keep the best N.", show_default="all"),
    cut: Path | None = option("--cut DIR", "Write each match here as a WAV."),
    audio: Path | None = option("--audio DIR", "Where the recordings to cut are, if they have moved."),
    force: bool = option("--force", "Replace cut files that would be kept.", False),
) -> None:
    """Find sounds, alone or in order, across recordings. The best match comes first."""
    from earwitness.search import find as search
    from earwitness.search import printing
    from earwitness.search.query import JOINT_OF

    format = chosen_format(format, ("text", *printing.TABLES))
    if any(str(word).lower() in JOINT_OF and not word.exists() for word in paths):
        raise UsageError('a query of several words goes in quotes: earwitness find "dog then man" PATH')
    with _opened(paths, settings) as archive:
        with progress_bar() as archive.on_progress:
            query_read, matches, total, views = found = search.find(query, archive, min_confidence, limit)
        say(f"looking for {query_read}")
        table = printing.TABLES.get(format)
        sys.stdout.writelines(table(matches, search.Match) if table else printing.matches_text(matches))
        said = f"{total:,} match{'es' * (total != 1)} in {counted(len(views), 'recording')} searched"
        if cut:
            from earwitness.search.cut import cut as cut_out

            with progress_bar() as archive.on_progress:
                said += f"; {counted(cut_out(found, archive, cut, audio, force), 'file')} in {cut}"
        say(said)
        for line in search.absent(query_read, archive) if views and not total else ():
            say(line)


@with_settings("timezone", "sounds", "detector")
def tally(
    settings: Settings,
    paths: list[Path] = typer.Argument(metavar="PATH...", help=_SOURCES, readable=False),
    by: str = option("--by PERIOD", "hour, day or file.", "hour"),
    only: list[str] | None = option("--only LABEL,...", "Count only these sounds.", shown="all"),
    ignore: list[str] | None = option("--ignore LABEL,...", "Leave out these sounds."),
    format: str = option("--format -f F", "text, csv, json or html.", "text"),
) -> None:
    """Count each sound's events and seconds by the hour, the day or the file."""
    from earwitness.search import printing
    from earwitness.search.tally import Count, Tally

    format = chosen_format(format, ("text", *printing.TABLES, "html"))
    with _opened(paths, settings) as archive:
        with progress_bar() as archive.on_progress:
            counts = Tally(archive, by.lower(), comma_separated(only), comma_separated(ignore))
        if table := printing.TABLES.get(format):
            sys.stdout.writelines(table(counts.counts(), Count))
        elif counts.recordings:
            pieces = printing.tally_text(counts) if format == "text" else [printing.tally_html(counts)]
            sys.stdout.writelines(pieces)


@contextmanager
def _opened(paths: list[Path], settings: Settings) -> Iterator["Archive"]:
    """Afterwards, says what went wrong and sets the exit status."""
    from earwitness.driver.driver import Driver
    from earwitness.search.archive import Archive

    gc.set_threshold(100_000)  # a large archive is a million small objects, and none is garbage
    try:
        with Archive(paths, Driver(settings)) as archive:
            yield archive
    finally:
        status = report(archive.notes)
    raise typer.Exit(status)
