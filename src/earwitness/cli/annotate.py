"""`earwitness annotate`: from a draft, through corrections, to a training set."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from earwitness.cli.options import chosen_format, option
from earwitness.cli.progress import progress_bar, report, say
from earwitness.errors import Notes, UsageError
from earwitness.settings import Settings

app = typer.Typer(no_args_is_help=True, help="Draft annotations, check them, and build a training set.")

Files = Annotated[list[Path], Argument(help="ELAN, TextGrid or MultiAct JSON files, or folders of them.")]
_TAXONOMY = "taxonomy.toml beside the files, or MultiAct's"
TaxonomyFile = Annotated[Path | None, Option("--taxonomy", help="Your labels.", show_default=_TAXONOMY)]
Force = Annotated[bool, Option("--force", help="Replace edited files too, and those of other recordings.")]


@app.command()
def draft(
    recording: Annotated[Path, Argument(help="A recording, or the timeline that describe saved as JSON.")],
    output: Annotated[Path, Option("--output", "-o", help="DRAFT.eaf for ELAN, DRAFT.TextGrid for Praat.")],
    taxonomy_file: TaxonomyFile = None,
    hierarchy: str = option("--hierarchy MODEL", "To draft the steps with.", "", "built-in for kitchens"),
    sounds: Annotated[Path | None, Option(help="Also listen for sounds made with `teach`.")] = None,
    llm: str | None = option("--llm URL", "Send events to this OpenAI-style server. Key: OPENAI_API_KEY."),
    model: Annotated[str | None, Option(help="With --llm: the model's name.")] = None,
    send_audio: Annotated[bool, Option("--send-audio", help="With --llm: send the audio too.")] = False,
    timeout: Annotated[float, Option(help="With --llm: seconds to wait for each reply.")] = 300.0,
    force: Force = False,
) -> None:
    """Write a model-labelled draft, ready to correct in ELAN or Praat."""
    from earwitness.annotation.draft import write_draft
    from earwitness.annotation.llm import Server
    from earwitness.annotation.sources import Options

    if bool(llm) != bool(model) or (send_audio and not llm):
        raise UsageError("--llm and --model go together, and --send-audio needs both")
    server = Server(llm, model, timeout, send_audio) if llm and model else None
    models = Settings(hierarchy=hierarchy, sounds=sounds)
    with progress_bar() as show:
        options = Options(output, taxonomy_file, force, say)
        sheet = write_draft(recording, options, models, server, partial(show, "Drafting"))
    counts = [len(sheet.tiers[level]) for level in ("activities", "subactivities", "events")]
    print("{}: model-labelled draft; activities: {}, steps: {}, events: {}".format(output, *counts))


@app.command()
def check(files: Files, taxonomy_file: TaxonomyFile = None) -> None:
    """List each fault, with its time and a suggestion."""
    from earwitness.annotation.rules import find_faults
    from earwitness.annotation.sources import find_files, find_taxonomy, read_files
    from earwitness.io.text import counted
    from earwitness.ontology.taxonomy import read_taxonomy

    files = find_files(files)
    taxonomy = read_taxonomy(find_taxonomy(taxonomy_file, files))
    sheets, errors = read_files(files, taxonomy)
    report(Notes(errors))
    lines = [fault.line(sheet) for sheet in sheets for fault in find_faults(sheet, taxonomy)]
    print("\n".join([*lines, f"{counted(len(lines), 'fault')} in {counted(len(sheets), 'recording')}"]))
    raise typer.Exit(1 if lines or errors else 0)


@app.command()
def build(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", help="The data set's folder, new or existing.")],
    taxonomy_file: TaxonomyFile = None,
    held_out: float = option("--held-out SHARE", "For evaluation, and again for validation.", 0.15),
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    force: Force = False,
) -> None:
    """Add annotations to a data set in MultiAct's format, split by recording."""
    from earwitness.annotation.build import Options, build, statistics

    if not 0 <= held_out < 0.5:
        raise UsageError(f"--held-out is at least 0 and less than 0.5, not {held_out}")
    print(statistics(build(files, Options(output, taxonomy_file, force, say), held_out, seed)))


@app.command()
def convert(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", help="The folder for one file a recording.")],
    format: str = option("--format -f F", "eaf for ELAN, or textgrid for Praat.", "eaf"),
    taxonomy_file: TaxonomyFile = None,
    force: Force = False,
) -> None:
    """Open a data set for correction: write its recordings as ELAN or Praat files."""
    from earwitness.annotation.build import Options, convert
    from earwitness.formats import FORMATS

    ending = FORMATS[chosen_format(format, ("eaf", "textgrid"))]
    raise typer.Exit(report(Notes(convert(files, Options(output, taxonomy_file, force, print), ending))))
