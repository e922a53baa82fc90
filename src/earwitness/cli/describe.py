"""`earwitness describe`: its flags, and what it prints."""

import os
import sys
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from earwitness.cli.options import option, with_settings
from earwitness.cli.progress import progress_bar, report, say
from earwitness.errors import Notes, UsageError
from earwitness.io.text import one_line
from earwitness.settings import Settings, comma_separated

if TYPE_CHECKING:
    from earwitness.driver.driver import Described, Driver
    from earwitness.driver.outputs import Destination
    from earwitness.driver.run import Run

FORMAT_HELP = (
    "One or more of text, json, jsonl, html, csv, audacity, raven, dcase, scores, textgrid, eaf, vtt, srt,"
    " and markers for reaper, edl (Resolve) and premiere, with commas between."
)


@with_settings()
def describe(
    settings: Settings,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH", help="Audio, video, saved JSON timelines, folders, or - for standard input."
        ),
    ] = None,
    events: Annotated[
        str | None, option("Input", "Start from a table of events, not from audio.", metavar="FILE")
    ] = None,
    join: Annotated[
        bool, option("Input", "Consecutive files are one recording, named after the first.", "--join")
    ] = False,
    format: Annotated[
        list[str] | None,
        option(
            "Output",
            FORMAT_HELP,
            "--format",
            "-f",
            metavar="F,...",
            show_default="text; jsonl for standard input",
        ),
    ] = None,
    output: Annotated[
        str | None,
        option(
            "Output",
            "Write one file per input and format here.",
            "--output",
            "-o",
            metavar="DIR",
            show_default="standard output",
        ),
    ] = None,
    table: Annotated[
        str | None,
        option("Output", "Write the whole run's events: .csv, .tsv, .raven.txt or .jsonl.", metavar="FILE"),
    ] = None,
    recordings_table: Annotated[
        str | None,
        option(
            "Output", "Write one row for each recording: its length, clock, text and sounds.", metavar="FILE"
        ),
    ] = None,
    scores_dir: Annotated[
        str | None,
        option("Output", "Also write frame scores here, as sed_scores_eval reads them.", metavar="DIR"),
    ] = None,
    subtitles: Annotated[
        str | None, option("Output", "Dialogue subtitles to merge into srt or vtt.", metavar="FILE")
    ] = None,
    detail: Annotated[
        bool, option("Output", "In text, list every event of a long recording.", "--detail")
    ] = False,
    force: Annotated[
        bool,
        option(
            "Batches",
            "Redo all outputs, and replace files that would be kept, but never an input.",
            "--force",
        ),
    ] = False,
    jobs: Annotated[
        int | None,
        option(
            "Batches", "Files at a time.", "--jobs", "-j", metavar="N", show_default="one per usable core"
        ),
    ] = None,
    ray: Annotated[
        str | None, option("Batches", "Run on a Ray cluster: auto, or its address.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Say what happens in recordings, when, and in what order."""
    from earwitness import export
    from earwitness.driver.driver import Driver, flag_for_audio
    from earwitness.driver.outputs import SUBTITLES, Destination

    inputs, piped = [Path(path) for path in paths or []], "-" in (paths or [])
    formats = comma_separated([name.lower() for name in format or []]) or ("jsonl" if piped else "text",)
    has_folder = not piped and any(map(os.path.isdir, inputs))
    any_table = table or recordings_table
    if not inputs and not events:
        raise UsageError("name a recording or a folder, or - for standard input")
    if unknown := [name for name in formats if name not in export.FORMATS]:
        raise UsageError(f"no format named {unknown[0]!r}: choose from {', '.join(export.FORMATS)}")
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs is 1 or more, not {jobs}")
    if piped and (len(inputs) > 1 or events or ray or any_table):
        raise UsageError("standard input goes with no other input, and with no table and no --ray")
    if events and (has_folder or ray):
        raise UsageError("--events goes with the recordings that it names, not with a folder or --ray")
    if events and (flag := "--scores-dir" if scores_dir else flag_for_audio(settings, "scores" in formats)):
        raise UsageError(f"{flag} needs audio, and --events starts from a table")
    if join and (piped or events):
        raise UsageError("--join takes files or folders, not --events or standard input")
    if subtitles is not None:
        if SUBTITLES.isdisjoint(formats):
            raise UsageError("--subtitles needs --format srt or vtt")
        if has_folder or (len(inputs) > 1 and not join):
            raise UsageError("--subtitles holds the dialogue of one recording, so name only that one")
        from earwitness.formats.dialogue import read_dialogue

        read_dialogue(Path(subtitles), settings.encoding)  # a fault in it should not wait for the analysis
    destination = Destination(Path(output or ""), formats, detail, force, _path(scores_dir), _path(subtitles))
    only_table = output is None and any_table and not (format or scores_dir or ray)
    if output is not None or only_table:
        from earwitness.driver.run import Run

        with ExitStack() as scratch:
            if only_table:  # the run's ledger needs a folder, for as long as it lasts
                folder = Path(scratch.enter_context(TemporaryDirectory(prefix="earwitness-")))
                destination = replace(destination, folder=folder, formats=())
            run = Run(
                settings,
                destination,
                _path(table),
                jobs,
                join,
                recordings_table=_path(recordings_table),
                on_wait=lambda: say(f"waiting for another run in {output}"),
            )
            raise typer.Exit(_to_folder(run, inputs, piped, _path(events), ray))
    needs_output = {
        "a folder": has_folder and not join,
        "more than one format": len(formats) > 1,
        "more than one input": len(inputs) > 1 and formats != ("text",) and not join,
        "--format beside a table": any_table,
        "--scores-dir": scores_dir,
        "--ray": ray,
    }
    if reason := next((name for name, holds in needs_output.items() if holds), None):
        raise UsageError(f"{reason} needs -o DIR for the outputs")
    driver, printer = Driver(settings, jobs), _Printer(destination, settings.encoding)
    if piped:
        printer.stdin(driver)
    elif events:
        printer.events(driver, Path(events), inputs)
    else:
        printer.files(driver, inputs, join)
    raise typer.Exit(report(printer.notes))


def _to_folder(run: "Run", inputs: list[Path], piped: bool, events: Path | None, ray: str | None) -> int:
    """Gives the exit status."""
    try:
        with progress_bar() as run.on_progress:
            if piped:
                run.describe_stdin()
            elif events:
                run.describe_events(events, inputs)
            else:
                run.describe_files(inputs, ray)
    except KeyboardInterrupt:
        if run.jobs and run.destination.formats:
            say(f"stopped after {len(run.results)} of {len(run.jobs)} files; the same command does the rest")
        raise
    results = sorted(run.results, key=lambda result: result.job.name)
    failures = run.notes.failures + [line for result in results for line in result.notes.failures]
    report(Notes([], run.notes.warnings + [line for result in results for line in result.notes.warnings]))
    if results and not (piped or events) and (len(results) > 1 or not failures):
        counts = Counter(result.status for result in run.results)
        tallies = ", ".join(f"{count} {status}" for status, count in counts.items())
        where = (
            f"outputs in {run.destination.folder}"
            if run.destination.formats
            else f"rows in {run.table or run.recordings_table}"
        )
        say(f"{tallies}; {where}")
    return report(Notes(failures))


class _Printer:
    """Timelines in one format on standard output. `notes` are for standard error."""

    def __init__(self, wanted: "Destination", encoding: str | None) -> None:
        self.format, self._wanted, self._encoding = wanted.formats[0], wanted, encoding
        self.notes, self._printed = Notes(), False
        self._scores = sys.stdout if self.format == "scores" else None
        # On a terminal, the text shows its own warnings.
        self._shows_warnings = self.format == "text" and sys.stdout.isatty()

    def files(self, driver: "Driver", paths: list[Path], join: bool) -> None:
        from earwitness.store.inputs import is_audio

        jobs = [
            job for job in driver.jobs(paths, join, self.notes) if not job.optional or is_audio(job.source)
        ]
        if len(jobs) > 1 and self.format != "text":
            raise UsageError(f"these files are {len(jobs)} recordings, which need -o DIR for the outputs")
        # Identifying a recording reads all of it, and only these two formats hold the id.
        options = {"scores": self._scores, "sources": None if self.format in ("json", "html") else ()}
        for job in jobs:
            with progress_bar() as show:
                done = dict(
                    driver.each(
                        [job], self.notes, lambda job, *at: show(one_line(job.source.name), *at), **options
                    )
                )
            for described in done.values():
                self._print(described, job.source)

    def events(self, driver: "Driver", table: Path, recordings: list[Path]) -> None:
        listed = driver.from_table(table, recordings, self.notes)
        if len(listed) > 1 and self.format != "text":
            raise UsageError(f"{table} holds {len(listed)} recordings, which need -o DIR for the outputs")
        for _, described in listed:
            self._print(described, table)
        self.notes.warnings = list(dict.fromkeys(self.notes.warnings))

    def stdin(self, driver: "Driver") -> None:
        from earwitness.driver.driver import Described
        from earwitness.driver.live import LiveLog, standard_input

        live = self.format == "jsonl"
        with standard_input() as stream, LiveLog(driver.settings) if live else nullcontext() as log:
            hooks = {"on_detections": log.on_detections, "on_result": log.on_result} if log else {}
            timeline = driver.describe_stream(stream, scores=self._scores, live=live, **hooks)
        self._print(Described(timeline), "standard input", is_streamed=live)

    def _print(self, described: "Described", name: object, is_streamed: bool = False) -> None:
        from earwitness import export

        timeline, wanted = described.timeline, self._wanted
        if self._printed:
            print()
        if self.format == "text":
            from earwitness.formats.text import print_timeline

            print_timeline(timeline, wanted.detail)
        elif not (is_streamed or self._scores):
            sys.stdout.write(
                export.render(
                    timeline,
                    self.format,
                    audio=described.first_file,
                    subtitles=wanted.subtitles,
                    encoding=self._encoding,
                    warnings=self.notes.warnings,
                )
            )
        sys.stdout.flush()
        self._printed = True
        if not self._shows_warnings:
            self.notes.warnings += [f"{name}: {warning}" for warning in timeline.warnings]


def _path(name: str | None) -> Path | None:
    """Typer would refuse an unreadable Path as wrong usage, and before the other inputs had their turn."""
    return None if name is None else Path(name)
