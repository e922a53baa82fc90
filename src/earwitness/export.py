"""Every output format, as a function of the one Timeline. A writer is imported when it is asked for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from earwitness.errors import UsageError
from earwitness.formats import FORMATS
from earwitness.timeline import Timeline


def render(
    timeline: Timeline,
    format: str,
    *,
    audio: Path | None = None,
    output: Path | None = None,
    detail: bool = False,
    subtitles: Path | None = None,
    sound_copy: Path | None = None,
    index: Path | None = None,
    encoding: str | None = None,
    warnings: list[str] | None = None,
) -> str:
    """The contents of one output file.

    `audio` is the recording and `output` is where the result will lie, for the formats that point
    from one to the other. `detail` opens the captions and events of a long recording in `text`.
    `srt` and `vtt` merge with the dialogue in `subtitles`, and cue speech if the timeline was narrowed
    with --only. `html` writes `sound_copy` if its sound must lie beside it, for the caller to name
    `output`.mp3, and links to `index`, a path from the page. `encoding` is that of `subtitles`.
    Lines for the user, such as the count of sounds that got no cue, are added to `warnings`.
    """
    from earwitness.formats import json, markers, text
    from earwitness.formats import write_tables as tables

    match format:
        case "text":
            return text.render(timeline, detail)
        case "raven":
            return tables.render_raven(timeline, audio)
        case "html":
            from earwitness.web import pages

            return pages.render(timeline, audio, output, copy=sound_copy, index=index)
        case "eaf" | "textgrid":
            from earwitness.formats import write_tiers as tiers

            return (
                tiers.render_eaf(timeline, audio, output)
                if format == "eaf"
                else tiers.render_textgrid(timeline)
            )
        case "srt" | "vtt":
            from earwitness.formats.subtitles import render as render_subtitles

            only = timeline.filter.only if timeline.filter else ()
            return render_subtitles(timeline, format, subtitles, only, encoding, warnings)
        case "scores":
            raise UsageError("a timeline keeps no frame scores: describe the audio itself to get them")
    writers = {
        "json": json.render,
        "jsonl": json.render_lines,
        "csv": tables.render_csv,
        "audacity": tables.render_audacity,
        "dcase": tables.render_dcase,
        "reaper": markers.render_reaper,
        "edl": markers.render_edl,
        "premiere": markers.render_premiere,
    }
    if format not in writers:
        raise UsageError(f"no format named {format!r}: choose from {', '.join(FORMATS)}")
    return writers[format](timeline)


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
    from json import dumps

    from earwitness.formats import write_tables as tables

    named = (
        (timeline.model_copy(update={"source": os.fsencode(name.as_posix()).decode(errors="replace")}), audio)
        for name, timeline, audio in recordings
    )
    if format == "recordings":
        from earwitness.formats.recordings import render_recordings

        yield from render_recordings((timeline for timeline, _ in named), path)
    elif format == "raven":
        yield from tables.render_raven_table(named)
    elif format == "jsonl":
        for timeline, _ in named:
            for event in timeline.events:
                known = {key: cell for key, cell in tables.context(timeline, event).items() if cell != ""}
                row = {"type": "event", "source": timeline.source, **event.model_dump(), **known}
                yield dumps(row, ensure_ascii=False) + "\n"
    else:
        yield render(Timeline(source="", duration=0), format).splitlines(keepends=True)[0]
        yield from (render(timeline, format).partition("\n")[2] for timeline, _ in named)
