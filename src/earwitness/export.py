"""Every output format, as a function of the one Timeline. A writer is imported when it is asked for."""

from collections.abc import Iterable, Iterator
from inspect import signature
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from earwitness.errors import UsageError
from earwitness.formats import FORMATS, WRITERS
from earwitness.formats import write_tables as tables
from earwitness.io.text import readable
from earwitness.timeline import Timeline


def render(timeline: Timeline, format: str, **options: Any) -> str:
    """The contents of one output file. Its writer gets those of the `options` that it has a parameter for.

    `audio` is the recording and `output` is where the result will lie, for the formats that point
    from one to the other. `detail` opens the captions and events of a long recording in `text`.
    `srt` and `vtt` merge with the dialogue in `subtitles`, which is in `encoding`.
    `html` writes its sound to `copy` if that must lie beside it, for the caller to name `output`.mp3,
    and links to `index`, a path from the page.
    Lines for the user, such as the count of sounds that got no cue, are added to `warnings`.
    """
    if format == "scores":
        raise UsageError("a timeline keeps no frame scores: describe the audio itself to get them")
    if format not in WRITERS:
        raise UsageError(f"no format named {format!r}: choose from {', '.join(FORMATS)}")
    writer = resolve_name(f"earwitness.{WRITERS[format][1]}")
    given: dict[str, Any] = {"format": format, "subtitles": None, "encoding": None, "warnings": []} | options
    return writer(timeline, **{name: given[name] for name in signature(writer).parameters.keys() & given})


def table_format(path: Path) -> str:
    """The format that a table's ending calls for: CSV, where it calls for none."""
    endings = {ending.lower(): format for format, ending in FORMATS.items() if format != "text"}
    endings |= {".selections.txt": "raven", ".tsv": "dcase"}
    name = f".{path.name.lower()}"
    format = endings[max(filter(name.endswith, endings), key=len, default=".csv")]
    if format not in ("csv", "dcase", "raven", "jsonl"):
        raise UsageError(f"{path}: {format} holds one recording; a table is .csv, .tsv, .raven.txt or .jsonl")
    return format


def render_table(
    recordings: Iterable[tuple[Path, Timeline, Path | None]], format: str, path: Path = Path()
) -> Iterator[str]:
    """The events of many recordings, piece by piece. Each comes with its name and its audio."""
    named = ((each.updated(source=readable(name.as_posix())), audio) for name, each, audio in recordings)
    if format == "raven":
        return tables.render_raven_table(named)
    timelines = (timeline for timeline, _ in named)
    if format == "recordings":
        return tables.render_recordings(timelines, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
    if format == "jsonl":
        return (tables.event_line(timeline, event) for timeline in timelines for event in timeline.events)
    header = render(Timeline(source="", duration=0), format).splitlines(keepends=True)[0]
    return chain([header], (render(timeline, format).partition("\n")[2] for timeline in timelines))
