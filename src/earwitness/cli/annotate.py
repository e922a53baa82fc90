"""`earwitness annotate`: from a draft, through corrections, to a training set."""

import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from earwitness.errors import EarwitnessError, UsageError

if TYPE_CHECKING:
    from earwitness.activities.taxonomy import Taxonomy
    from earwitness.annotation.sheet import Sheet

app = typer.Typer(
    no_args_is_help=True, help="Draft annotations, check their corrections, and build a training set."
)


class Editor(StrEnum):
    eaf = "eaf"
    textgrid = "textgrid"


Files = Annotated[
    list[Path], typer.Argument(help="ELAN, TextGrid or MultiAct JSON files, or folders of them.")
]
TaxonomyFile = Annotated[
    Path | None,
    typer.Option("--taxonomy", help="Your labels. Default: a taxonomy.toml beside the files, or MultiAct's."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist, with their corrections.")]


@app.command()
def draft(
    recording: Annotated[
        Path, typer.Argument(help="A recording, or the timeline that describe saved as JSON.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="DRAFT.eaf for ELAN, DRAFT.TextGrid for Praat.")
    ],
    taxonomy_file: TaxonomyFile = None,
    hierarchy: Annotated[
        str | None, typer.Option(help="A model made by `train`, to draft the steps.")
    ] = None,
    sounds: Annotated[Path | None, typer.Option(help="Also listen for sounds made with `teach`.")] = None,
    llm: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Send the events to this OpenAI-compatible server. Key: OPENAI_API_KEY."
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="With --llm: the model's name.")] = None,
    send_audio: Annotated[bool, typer.Option("--send-audio", help="With --llm: send the audio too.")] = False,
    timeout: Annotated[float, typer.Option(help="With --llm: seconds to wait for each reply.")] = 300.0,
    force: Force = False,
) -> None:
    """Write a model-labelled draft, ready to correct in ELAN or Praat."""
    from earwitness.annotation import editors
    from earwitness.annotation.draft import choose_taxonomy, draft, listen

    audio = None if recording.suffix.lower() == ".json" else recording
    editors.check_ending(output)
    if bool(llm) != bool(model) or (send_audio and not llm):
        raise UsageError("--llm and --model go together, and --send-audio needs both")
    if not audio and (send_audio or sounds):
        raise UsageError("--send-audio and --sounds need the recording itself, not its timeline")
    if not 0 < timeout < math.inf:
        raise UsageError(f"--timeout is more than 0 seconds, not {timeout}")
    _keep([output], force)
    taxonomy, hierarchy = choose_taxonomy(taxonomy_file, hierarchy, output)
    drafter = None
    if llm and model:
        from earwitness.annotation.llm import Drafter
        from earwitness.annotation.server import Server

        drafter = Drafter(Server(llm, model, timeout), taxonomy, audio if send_audio else None, _note)

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Listening", total=None)

        def advance(done: float, total: float | None) -> None:
            bar.update(task, completed=done, total=total)

        timeline = listen(recording, hierarchy, sounds, advance)
        sheet = draft(timeline, taxonomy, output, audio)
        if drafter:
            bar.reset(task, description=f"Asking {model}")
            drafter.redraft(sheet, timeline, advance)
    editors.write_sheet(sheet, output)
    for warning in timeline.warnings:
        _note(f"{recording}: {warning}")
    if others := sheet.tiers.get(editors.OTHER_SOUNDS):
        where = f"on the tier {editors.OTHER_SOUNDS!r}"
        _note(f"what the taxonomy's events lack, such as {others[0].label!r}, is {where}: see --taxonomy")
    counts = [len(sheet.tiers[level]) for level in ("activities", "subactivities", "events")]
    print("{}: model-labelled draft; activities: {}, steps: {}, events: {}".format(output, *counts))


@app.command()
def check(files: Files, taxonomy_file: TaxonomyFile = None) -> None:
    """List each break of the rules, with its time and a suggestion."""
    from earwitness.annotation.rules import find_faults
    from earwitness.figures import counted

    sheets, taxonomy, _, unreadable = _read(files, taxonomy_file)
    lines = [fault.line(sheet) for sheet in sheets for fault in find_faults(sheet, taxonomy)]
    print("\n".join([*lines, f"{counted(len(lines), 'fault')} in {counted(len(sheets), 'recording')}"]))
    if lines or unreadable:
        raise typer.Exit(1)


@app.command()
def build(
    files: Files,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the data set.")],
    taxonomy_file: TaxonomyFile = None,
    held_out: Annotated[
        float, typer.Option(help="The share of recordings for evaluation, and again for validation.")
    ] = 0.15,
    seed: Annotated[int, typer.Option(help="Another seed gives another split.")] = 0,
) -> None:
    """Write a data set in MultiAct's format, split by recording."""
    from earwitness.annotation.build import build, statistics
    from earwitness.annotation.rules import find_faults
    from earwitness.figures import counted

    if not 0 <= held_out < 0.5:
        raise UsageError(f"--held-out is at least 0 and less than 0.5, not {held_out}")
    sheets, taxonomy, taxonomy_file, errors = _read(files, taxonomy_file)
    for sheet in sheets:
        for fault in find_faults(sheet, taxonomy):
            _note(f"{'error' if fault.fatal else 'warning'}: {fault.line(sheet)}")
            errors += fault.fatal
    if errors:
        raise EarwitnessError(f"{output}: not written, because of the {counted(errors, 'error')} above")
    splits = build(sheets, taxonomy, taxonomy_file, output, held_out=held_out, seed=seed)
    if held_out and not splits["evaluation"]:
        _note("no recording is held out for evaluation: each is needed for training, or names its own split")
    print(statistics(splits))


@app.command()
def convert(
    files: Files,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for one file a recording.")],
    format: Annotated[Editor, typer.Option("--format", "-f", case_sensitive=False)] = Editor.eaf,
    taxonomy_file: TaxonomyFile = None,
    force: Force = False,
) -> None:
    """Open a data set for correction: write its recordings as ELAN or Praat files."""
    import re

    from earwitness.annotation.build import with_distinct_names
    from earwitness.annotation.editors import write_sheet
    from earwitness.export import FORMATS

    sheets, _, _, unreadable = _read(files, taxonomy_file)
    paths = {
        output / (sheet.split or "") / (re.sub(r"[/\\:\0]", "_", sheet.recording) + FORMATS[format]): sheet
        for sheet in with_distinct_names(sheets)
    }
    _keep(list(paths), force)
    for path, sheet in paths.items():
        write_sheet(sheet, path)
        print(path)
    if unreadable:
        raise typer.Exit(1)


def _read(
    paths: list[Path], taxonomy_file: Path | None
) -> tuple[list["Sheet"], "Taxonomy", Path | None, int]:
    """The sheets, their taxonomy and its file, and how many files could not be read."""
    from earwitness.activities.taxonomy import FILE_NAME, read_taxonomy
    from earwitness.annotation.sources import find_files, read_sheets, taxonomy_beside

    files = find_files(paths)
    taxonomy_file = taxonomy_file or taxonomy_beside(files[0])
    taxonomy_file = taxonomy_file / FILE_NAME if taxonomy_file and taxonomy_file.is_dir() else taxonomy_file
    taxonomy = read_taxonomy(taxonomy_file)
    sheets, unreadable = [], 0
    for file in files:
        try:
            sheets += read_sheets(file, taxonomy)
        except EarwitnessError as error:
            _note(str(error))
            unreadable += 1
    return sheets, taxonomy, taxonomy_file, unreadable


def _keep(outputs: list[Path], force: bool) -> None:
    for path in outputs:
        if path.exists() and not force:
            raise EarwitnessError(f"{path}: exists, and may hold corrections: add --force to replace it")


def _note(text: str) -> None:
    from earwitness.export.fields import one_line

    print(f"earwitness: {one_line(text)}", file=sys.stderr)
