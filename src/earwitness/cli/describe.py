"""`earwitness describe`: its flags, and which way through they call for."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from earwitness.errors import EarwitnessError, UsageError
from earwitness.settings import Settings

FORMAT_HELP = (
    "One or more of text, json, jsonl, html, csv, audacity, raven, dcase, scores, textgrid, eaf, vtt, srt,"
    " with commas between. The default is text, and jsonl for standard input."
)


def _option(panel: str, help: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **details)


def describe(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH", help="Audio, video, saved JSON timelines, folders, or - for standard input."
        ),
    ] = None,
    events: Annotated[
        str | None, _option("Input", "Start from an event table (DCASE TSV), not from audio.", metavar="FILE")
    ] = None,
    channel: Annotated[
        int | None, _option("Input", "Listen to one channel, counted from 1.", metavar="N")
    ] = None,
    start: Annotated[str, _option("Input", "Begin here: seconds, or 1:02:03.", metavar="TIME")] = "0",
    end: Annotated[str | None, _option("Input", "Stop here.", metavar="TIME")] = None,
    format: Annotated[
        list[str] | None, _option("Output", FORMAT_HELP, "--format", "-f", metavar="F,...")
    ] = None,
    output: Annotated[
        str | None,
        _option("Output", "Write one file per input and format here.", "--output", "-o", metavar="DIR"),
    ] = None,
    table: Annotated[
        str | None,
        _option("Output", "Also write the whole run's events: CSV, or DCASE if .tsv.", metavar="FILE"),
    ] = None,
    detail: Annotated[
        bool, _option("Output", "In text, list every event of a long recording.", "--detail")
    ] = False,
    only: Annotated[
        list[str] | None, _option("Sounds", "Report only these sounds.", metavar="LABEL,...")
    ] = None,
    ignore: Annotated[
        list[str] | None, _option("Sounds", "Leave out these sounds.", metavar="LABEL,...")
    ] = None,
    sensitivity: Annotated[
        float, _option("Sounds", "From 0 (only the certain) to 1 (the faintest hint).", metavar="S")
    ] = Settings.sensitivity,
    candidates: Annotated[
        bool, _option("Sounds", "Show the best guesses where nothing passed the threshold.", "--candidates")
    ] = False,
    sounds: Annotated[
        str | None, _option("Sounds", "Also listen for sounds made with `teach`.", metavar="MODEL")
    ] = None,
    detector: Annotated[
        str, _option("Models", "built-in, a folder, or a model hub id.", metavar="NAME")
    ] = Settings.detector,
    captioner: Annotated[
        str | None, _option("Models", "rules, neural, a folder, or a model hub id.", metavar="NAME")
    ] = None,
    hierarchy: Annotated[
        str, _option("Models", "What finds activities: built-in, none, or a folder.", metavar="NAME")
    ] = Settings.hierarchy,
    tag: Annotated[
        int | None,
        _option("Models", "Steer captions: 0 no order, 1 overlaps, 2 sequence, 3 both.", metavar="N"),
    ] = None,
    force: Annotated[bool, _option("Batches", "Redo outputs that are up to date.", "--force")] = False,
    jobs: Annotated[
        int | None,
        _option("Batches", "Files at a time; the default is one per core.", "--jobs", "-j", metavar="N"),
    ] = None,
    ray: Annotated[
        str | None, _option("Batches", "Run on a Ray cluster, or on `local`.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Say what happens in recordings, when, and in what order."""
    # NumPy's idle threads spin, on the cores that the detector and the other workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # the same bytes as -o writes
    from earwitness.cli.describing import Request, carry_out

    settings = Settings(
        detector=detector,
        captioner=captioner,
        hierarchy=hierarchy,
        sounds=_path(sounds),
        only=_listed(only),
        ignore=_listed(ignore),
        sensitivity=sensitivity,
        candidates=candidates,
        tag=tag,
        channel=channel,
        start=_seconds(start),
        end=None if end is None else _seconds(end),
    )
    piped = "-" in (paths or [])
    request = Request(
        paths=[Path(path) for path in paths or []],
        piped=piped,
        events=_path(events),
        settings=settings,
        formats=_listed([name.lower() for name in format or []]) or ("jsonl" if piped else "text",),
        output=_path(output),
        table=_path(table),
        detail=detail,
        force=force,
        workers=jobs,
        ray=ray,
    )
    try:
        all_done = carry_out(request)
    except BrokenPipeError:
        raise  # as after `| head`: Typer ends quietly
    except OSError as error:
        raise EarwitnessError(f"{error.filename or 'standard output'}: {error.strerror or error}") from error
    raise typer.Exit(0 if all_done else 1)


def _path(name: str | None) -> Path | None:
    """Typer would refuse an unreadable Path as wrong usage, and before the other inputs had their turn."""
    return None if name is None else Path(name)


def _listed(values: list[str] | None) -> tuple[str, ...]:
    """A flag that may be repeated, and may hold commas."""
    parts = (part.strip() for value in values or [] for part in value.split(","))
    return tuple(dict.fromkeys(part for part in parts if part))


def _seconds(time: str) -> float:
    try:
        parts = [float(part) for part in time.split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(0 <= part < 1e9 for part in parts):
        raise UsageError(f"{time!r} is not a time: give seconds, or minutes and seconds as 1:30")
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))
