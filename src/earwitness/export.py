"""Every output format, as a function of the one Timeline. A writer is imported when it is asked for."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from earwitness.errors import UsageError
from earwitness.formats import FORMATS
from earwitness.formats import write_tables as tables
from earwitness.io.text import readable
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

    if format == "html":
        from earwitness.web import pages

        return pages.render(timeline, audio, output, copy=sound_copy, index=index)
    if format in ("eaf", "textgrid"):
        from earwitness.formats.write_tiers import eaf_text, textgrid_text, timeline_tiers

        if format == "eaf":
            return eaf_text(timeline_tiers(timeline), audio, output, author="earwitness")
        return textgrid_text(timeline_tiers(timeline), timeline.duration)
    if format in ("srt", "vtt"):
        from earwitness.formats.subtitles import render_subtitles

        return render_subtitles(timeline, format, subtitles, encoding, [] if warnings is None else warnings)
    if format == "scores":
        raise UsageError("a timeline keeps no frame scores: describe the audio itself to get them")
    writers: dict[str, Callable[[Timeline], str]] = {
        "text": partial(text.render, detail=detail),
        "json": json.render,
        "jsonl": json.render_lines,
        "csv": tables.render_csv,
        "audacity": tables.render_audacity,
        "raven": partial(tables.render_raven, audio=audio),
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


def _named(timeline: Timeline, name: Path) -> Timeline:
    return timeline.model_copy(update={"source": readable(name.as_posix())})


def render_table(
    recordings: Iterable[tuple[Path, Timeline, Path | None]], format: str, path: Path = Path()
) -> Iterator[str]:
    """The events of many recordings, piece by piece. Each comes with its name and its audio."""
    named = ((_named(timeline, name), audio) for name, timeline, audio in recordings)
    if format == "raven":
        return tables.render_raven_table(named)
    timelines = (timeline for timeline, _ in named)
    if format == "recordings":
        return tables.render_recordings(timelines, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
    if format == "jsonl":
        return (tables.event_line(timeline, event) for timeline in timelines for event in timeline.events)
    header = render(Timeline(source="", duration=0), format).splitlines(keepends=True)[0]
    return chain([header], (render(timeline, format).partition("\n")[2] for timeline in timelines))
