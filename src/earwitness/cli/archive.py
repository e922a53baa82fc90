"""`earwitness find` and `earwitness tally`: their flags, and what they print."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from earwitness.cli.options import with_settings
from earwitness.cli.progress import progress_bar, report, say
from earwitness.errors import UsageError
from earwitness.settings import Settings, comma_separated

if TYPE_CHECKING:
    from earwitness.search.archive import Archive

Paths = Annotated[
    list[str],
    typer.Argument(
        metavar="PATH...",
        help="Saved timelines, output folders, logs of live input, or recordings to describe now.",
    ),
]


@with_settings("timezone", "sounds", "detector")
def find(
    settings: Settings,
    query: Annotated[
        str,
        typer.Argument(
            metavar="QUERY",
            help='In quotes: "dog then man", "thunder while it rains", "dog or cat", "birds without speech",'
            ' "glass then alarm within 2 minutes".',
        ),
    ],
    paths: Paths,
    format: Annotated[str, typer.Option("--format", "-f", metavar="F", help="text, csv or json.")] = "text",
    min_confidence: Annotated[
        float, typer.Option(metavar="C", help="Use only events as sure as this, 0 to 1.")
    ] = 0.0,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Keep the best N.", show_default="all")
    ] = None,
    cut: Annotated[str | None, typer.Option(metavar="DIR", help="Write each match here as a WAV.")] = None,
    audio: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where the recordings to cut are, if they have moved.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace cut files that would be kept.")] = False,
) -> None:
    """Find sounds, alone or in order, across recordings. The best match comes first."""
    format = _chosen(format, ("text", "csv", "json"))
    from earwitness.io.text import counted
    from earwitness.search import find as search
    from earwitness.search import printing
    from earwitness.search.query import JOINT_OF

    if any(word.lower() in JOINT_OF and not Path(word).exists() for word in paths):
        raise UsageError('a query of several words goes in quotes: earwitness find "dog then man" PATH')
    with _opened(paths, settings) as archive:
        with progress_bar() as archive.on_progress:
            found = search.find(query, archive, min_confidence, limit)
        total = found.total
        say(f"looking for {found.query}")
        if format == "text":
            sys.stdout.writelines(printing.matches_text(found.matches))
        else:
            sys.stdout.writelines(
                (printing.as_csv if format == "csv" else printing.as_json)(found.matches, search.Match)
            )
        said = f"{total:,} match{'es' * (total != 1)} in {counted(len(found.views), 'recording')} searched"
        if cut is not None:
            from earwitness.search.cut import cut as cut_out

            with progress_bar() as archive.on_progress:
                written = cut_out(found, archive, Path(cut), Path(audio) if audio else None, force)
            said += f"; {counted(written, 'file')} in {cut}"
        say(said)
        if found.views and not total:
            for line in search.absent(found.query, archive):
                say(line)


@with_settings("timezone", "sounds", "detector")
def tally(
    settings: Settings,
    paths: Paths,
    by: Annotated[str, typer.Option(metavar="PERIOD", help="hour, day or file.")] = "hour",
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL,...", help="Count only these sounds.", show_default="all"),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="LABEL,...", help="Leave out these sounds.")
    ] = None,
    format: Annotated[
        str, typer.Option("--format", "-f", metavar="F", help="text, csv, json or html.")
    ] = "text",
) -> None:
    """Count each sound's events and seconds by the hour, the day or the file."""
    format = _chosen(format, ("text", "csv", "json", "html"))
    from earwitness.search import printing
    from earwitness.search.tally import Count, Tally

    with _opened(paths, settings) as archive:
        with progress_bar() as archive.on_progress:
            counts = Tally(archive, by.lower(), comma_separated(only), comma_separated(ignore))
        if format in ("csv", "json"):
            sys.stdout.writelines(
                (printing.as_csv if format == "csv" else printing.as_json)(counts.counts(), Count)
            )
        elif counts.recordings:
            sys.stdout.writelines(
                printing.tally_text(counts) if format == "text" else [printing.tally_html(counts)]
            )


@contextmanager
def _opened(paths: list[str], settings: Settings) -> Iterator["Archive"]:
    """Afterwards, says what went wrong and sets the exit status."""
    from earwitness.driver.driver import Driver
    from earwitness.search.archive import Archive

    gc.set_threshold(100_000)  # a large archive is a million small objects, and none is garbage
    archive = Archive(list(map(Path, paths)), Driver(settings))
    try:
        with archive:
            yield archive
    finally:
        status = report(archive.notes)
    raise typer.Exit(status)


def _chosen(format: str, choices: tuple[str, ...]) -> str:
    if format.lower() not in choices:
        raise UsageError(f"no format named {format!r}: choose from {', '.join(choices)}")
    return format.lower()
