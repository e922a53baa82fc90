"""`earwitness describe`: its flags, and what it prints."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import typer

from earwitness import export
from earwitness.cli.options import chosen_format, option, with_settings
from earwitness.cli.progress import progress_bar, report, say
from earwitness.errors import Notes, UsageError
from earwitness.io.text import one_line
from earwitness.settings import Settings, comma_separated

if TYPE_CHECKING:
    from earwitness.driver.driver import Described, Driver
    from earwitness.driver.run import Run

_PATHS = "Audio, video, saved JSON timelines, folders, or - for standard input."
_FORMATS = (
    "One or more of text, json, jsonl, html, csv, audacity, raven, dcase, scores, textgrid, eaf, vtt, srt,"
    " and markers for reaper, edl (Resolve) and premiere, with commas between."
)
_input, _output, _batch = (partial(option, panel=panel) for panel in ("Input", "Output", "Batches"))
_NEEDS_FOLDER = "needs -o DIR for the outputs"


@with_settings()
def describe(
    settings: Settings,
    paths: list[str] | None = typer.Argument(None, metavar="PATH", help=_PATHS),
    events: Path | None = _input("--events FILE", "Start from a table of events, not from audio."),
    join: bool = _input("--join", "Consecutive files are one recording, named after the first.", False),
    format: list[str] | None = _output("--format -f F,...", _FORMATS, shown="text; jsonl for standard input"),
    output: Path | None = _output(
        "--output -o DIR", "Write one file per input and format here.", shown="standard output"
    ),
    table: Path | None = _output("--table FILE", "Write all events: .csv, .tsv, .raven.txt or .jsonl."),
    recordings_table: Path | None = _output(
        "--recordings-table FILE", "Write one row for each recording: its length, clock, text and sounds."
    ),
    scores_dir: Path | None = _output("--scores-dir DIR", "Write frame scores here, for sed_scores_eval."),
    subtitles: Path | None = _output("--subtitles FILE", "Dialogue subtitles to merge into srt or vtt."),
    detail: bool = _output("--detail", "In text, list every event of a long recording.", False),
    force: bool = _batch(
        "--force", "Redo all outputs, and replace files that would be kept, but never an input.", False
    ),
    jobs: int | None = _batch("--jobs -j N", "Files at a time.", shown="one per usable core"),
    ray: str | None = _batch("--ray ADDRESS", "Run on a Ray cluster: auto, or its address."),
) -> None:
    """Say what happens in recordings, when, and in what order."""
    from earwitness.driver.driver import Driver, flag_for_audio
    from earwitness.driver.outputs import SUBTITLES, Destination

    inputs, piped = [Path(path) for path in paths or []], "-" in (paths or [])
    named = comma_separated([name.lower() for name in format or []]) or ["jsonl" if piped else "text"]
    formats = tuple(chosen_format(name, export.FORMATS) for name in named)
    has_folder, several = not piped and any(map(os.path.isdir, inputs)), len(inputs) > 1
    any_table = table or recordings_table
    audio_flag = "--scores-dir" if scores_dir else flag_for_audio(settings, "scores" in formats)
    _refuse(
        (not inputs and not events, "name a recording or a folder, or - for standard input"),
        (jobs is not None and jobs < 1, f"--jobs is 1 or more, not {jobs}"),
        (piped and (several or events), "standard input goes with no other input"),
        (piped and (ray or any_table), "standard input goes with no table and no --ray"),
        (events and (has_folder or ray), "--events goes with recordings, not with a folder or --ray"),
        (events and audio_flag, f"{audio_flag} needs audio, and --events starts from a table"),
        (join and (piped or events), "--join takes files or folders, not --events or standard input"),
        (subtitles and SUBTITLES.isdisjoint(formats), "--subtitles needs --format srt or vtt"),
        (subtitles and (has_folder or (several and not join)), "--subtitles goes with one recording only"),
    )
    if subtitles:
        from earwitness.formats.dialogue import read_dialogue

        read_dialogue(subtitles, settings.encoding)  # a fault in it should not wait for the analysis
    if output or (any_table and not (format or scores_dir or ray)):
        from earwitness.driver.run import Run

        # With only a table to write, the run's ledger still needs a folder.
        with nullcontext(str(output)) if output else TemporaryDirectory(prefix="earwitness-") as folder:
            formats = formats if output else ()
            destination = Destination(Path(folder), formats, detail, force, scores_dir, subtitles)
            run = Run(settings, destination, table, recordings_table, jobs)
            run.on_wait = partial(say, f"waiting for another run in {output}")
            raise typer.Exit(_to_folder(run, inputs, piped, events, join, ray))
    _refuse(
        (has_folder and not join, f"a folder {_NEEDS_FOLDER}"),
        (len(formats) > 1, f"more than one format {_NEEDS_FOLDER}"),
        (several and formats != ("text",) and not join, f"more than one input {_NEEDS_FOLDER}"),
        (any_table, f"--format beside a table {_NEEDS_FOLDER}"),
        (scores_dir or ray, f"{'--scores-dir' if scores_dir else '--ray'} {_NEEDS_FOLDER}"),
    )
    driver, notes, [form] = Driver(settings, jobs), Notes(), formats
    timelines = _from_stdin(driver, form) if piped else _from_files(driver, form, inputs, events, join, notes)
    is_streamed = form == "scores" or (piped and form == "jsonl")  # these are printed during the analysis
    is_drawn = form == "text" and sys.stdout.isatty()
    for number, (name, described) in enumerate(timelines):
        sys.stdout.write("\n" if number else "")
        if is_drawn:
            from earwitness.formats.terminal import draw

            draw(described.timeline, detail)
        elif not is_streamed:
            options = {"subtitles": subtitles, "encoding": settings.encoding, "warnings": notes.warnings}
            sys.stdout.write(described.render(form, detail=detail, **options))
        sys.stdout.flush()
        if not is_drawn:  # a drawing shows its own warnings
            notes.warnings += [f"{name}: {warning}" for warning in described.timeline.warnings]
    raise typer.Exit(report(Notes(notes.failures, list(dict.fromkeys(notes.warnings)))))


def _refuse(*mistakes: tuple[object, str]) -> None:
    """Raises the message of the first mistake that was made."""
    for is_made, message in mistakes:
        if is_made:
            raise UsageError(message)


def _to_folder(
    run: "Run", inputs: list[Path], piped: bool, events: Path | None, join: bool, ray: str | None
) -> int:
    """Returns the exit status."""
    try:
        with progress_bar() as run.on_progress:
            if piped:
                run.describe_stdin()
            elif events:
                run.describe_events(events, inputs)
            else:
                run.describe_files(inputs, join, ray)
    except KeyboardInterrupt:
        if run.jobs and run.destination.formats:
            say(f"stopped after {len(run.results)} of {len(run.jobs)} files; the same command does the rest")
        raise
    notes = [run.notes, *(result.notes for result in sorted(run.results, key=lambda result: result.job.name))]
    failures = [line for each in notes for line in each.failures]
    report(Notes([], [line for each in notes for line in each.warnings]))
    if run.results and not (piped or events) and (len(run.results) > 1 or not failures):
        counts = Counter(result.status for result in run.results)
        folder, table = run.destination.folder, run.table or run.recordings_table
        where = f"outputs in {folder}" if run.destination.formats else f"rows in {table}"
        say(f"{', '.join(f'{count} {status}' for status, count in counts.items())}; {where}")
    return report(Notes(failures))


def _from_files(
    driver: "Driver", format: str, paths: list[Path], events: Path | None, join: bool, notes: Notes
) -> Iterator[tuple[object, "Described"]]:
    """Each timeline for standard output, with the name to give in its warnings."""
    listed = driver.from_table(events, paths, notes) if events else {}
    jobs = [] if events else [job for job in driver.jobs(paths, join, notes) if not job.is_skipped]
    if (count := len(jobs or listed)) > 1 and format != "text":
        holder = f"{events} holds" if events else "these files are"
        raise UsageError(f"{holder} {count} recordings, which need -o DIR for the outputs")
    yield from ((events, described) for described in listed.values())
    # Identifying a recording reads all of it, and only these two formats hold the id.
    sources, scores = None if format in ("json", "html") else (), sys.stdout if format == "scores" else None
    for job in jobs:
        with progress_bar() as show:
            on_progress = partial(show, one_line(job.source.name))
            described = driver.attempt(job, notes, sources=sources, scores=scores, on_progress=on_progress)
        if described:
            yield job.source, described


def _from_stdin(driver: "Driver", format: str) -> list[tuple[object, "Described"]]:
    from earwitness.driver.live import LiveLog, standard_input

    scores = sys.stdout if format == "scores" else None
    with standard_input() as stream, LiveLog(driver.settings) if format == "jsonl" else nullcontext() as log:
        hooks = {"on_detections": log.on_detections, "on_result": log.on_result} if log else {}
        return [("standard input", driver.describe_stream(stream, scores=scores, live=bool(log), **hooks))]
