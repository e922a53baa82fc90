"""`earwitness evaluate`: score an estimate against a reference."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from earwitness.cli.progress import say

app = typer.Typer(no_args_is_help=True, help="Score captions, events, classes or sequences.")

Reference = Annotated[Path, Option(help="The truth: a table, or a MultiAct split.")]
Estimate = Annotated[Path, Option(help="What to score: a table, a timeline, or a folder of timelines.")]
Format = Annotated[
    Literal["text", "json"], Option("--format", "-f", case_sensitive=False, help="json gives fractions.")
]
Level = Annotated[
    Literal["events", "subactivities", "activities"],
    Option(case_sensitive=False, help="Which level of a timeline, MultiAct split, .eaf or TextGrid."),
]
Quick = Annotated[bool, Option("--quick", help="Leave out METEOR, SPICE, FENSE and PSDS.")]

_CONSTANTS = {"acc_temp": 'always "sequential"', "f1_temp": 'always "sequential"', "top_1": "commonest class"}


@app.command()
def captions(
    reference: Annotated[list[Path], Option(metavar="<path>", help="A table or MultiAct split. Repeatable.")],
    estimate: Annotated[Path | None, Option(help="A table or timelines. Default: only count tags.")] = None,
    events: Annotated[Path | None, Option(help="True timestamps, to judge the order of sounds by.")] = None,
    summaries: Annotated[bool, Option("--summaries", help="Score summaries in place of captions.")] = False,
    quick: Quick = False,
    format: Format = "text",
) -> None:
    """BLEU, ROUGE-L, CIDEr-D, METEOR, SPICE, FENSE, ACC_temp, F1_temp and the order of sounds."""
    _run("captions", **locals())


@app.command()
def events(
    reference: Reference,
    estimate: Estimate,
    scores: Annotated[Path | None, Option(help="A folder of frame scores, for PSDS and d-prime.")] = None,
    durations: Annotated[Path | None, Option(help="A table of filename and duration.")] = None,
    level: Level = "events",
    collar: Annotated[float, Option(help="How many seconds an onset may be off.")] = 0.2,
    offset_share: Annotated[float, Option(help="The share of its length that an offset may be off.")] = 0.2,
    segment: Annotated[float, Option(help="The length of a segment in seconds.")] = 1.0,
    quick: Quick = False,
    format: Format = "text",
) -> None:
    """Event-based and segment-based F1, detection mAP, d-prime and PSDS."""
    _run("events", **locals())


@app.command()
def classes(
    reference: Reference, estimate: Estimate, level: Level = "events", format: Format = "text"
) -> None:
    """Top-1, top-5, mPCA, mAP, mAUC and d-prime."""
    _run("classes", **locals())


@app.command()
def sequences(reference: Reference, estimate: Estimate, format: Format = "text") -> None:
    """The activity error rate (AER) of sequences of steps."""
    _run("sequences", **locals())


def _run(kind: Any, format: str, **arguments: Any) -> None:
    from earwitness.metrics.evaluate import evaluate, title

    report = evaluate(kind, **arguments)
    missing = [f"{title(name):20} unavailable: {reason}" for name, reason in report.unavailable.items()]
    for note in report.notes + missing * (format == "json"):
        say(" ".join(note.split()))
    lines = [f"{title(name):20} {_figure(name, report)}" for name in report if not name.endswith("_constant")]
    print(json.dumps(report, indent=2) if format == "json" else "\n".join(lines + missing))


def _figure(name: str, scores: dict[str, float]) -> str:
    """Fractions as percentages, as the papers print them, and beside them the score of a constant answer."""
    if isinstance(value := scores[name], int) or name == "d_prime":
        return f"{value:7{'d' if isinstance(value, int) else '.2f'}}"
    if name not in _CONSTANTS:
        return f"{100 * value:7.1f}"
    return f"{100 * value:7.1f}   ({_CONSTANTS[name]}: {100 * scores[f'{name}_constant']:.1f})"
