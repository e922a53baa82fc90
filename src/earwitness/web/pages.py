"""The HTML pages: a recording's report, a folder's index, and a timeline in a notebook.

Their templates are in templates/, and the app's pages extend them.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from zlib import crc32

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from more_itertools import map_reduce

from earwitness.formats.outline import extent
from earwitness.io.clocks import clock_at, clock_steps, clock_text, frame_rate_of
from earwitness.io.text import clock, counted, one_line
from earwitness.ontology.classes import class_table
from earwitness.ontology.words import SoundWords
from earwitness.timeline import Event, Stretch, Timeline, union
from earwitness.version import __version__
from earwitness.web import sound, spectrogram

TEMPLATES = Path(__file__).with_name("templates")
NOTEBOOK_LANE_STEPS = 1000


def render(
    timeline: Timeline,
    audio: Path | None = None,
    output: Path | None = None,
    *,
    copy: Path | None = None,
    index: Path | None = None,
) -> str:
    """The report that needs no server. The arguments are those of `export.render`."""
    address, seconds, image = None, 0.0, None
    if audio and timeline.analysed_seconds:
        rate = sound.preview_rate(timeline)
        drawn = spectrogram.draw(sound.shown_blocks(timeline, audio, rate), rate, timeline.analysed_seconds)
        tiles = [sound.data_url("image/jpeg", tile) for tile in drawn.tiles]
        image = {"columnSeconds": drawn.column_seconds, "tiles": tiles, "ticks": spectrogram.ticks(rate)}
        address, seconds = sound.page_sound(timeline, audio, drawn.peak, output, copy)
    data = report_data(timeline) | {
        "savedAs": f"{output.name.removesuffix('.html') if output else Path(timeline.source).name}.json",
        "key": sha256(timeline.model_dump_json().encode()).hexdigest(),
        "spectrogram": image,
        "soundSeconds": seconds,
        "stretches": [asdict(stretch) for stretch in sound.stretches(timeline)],
    }
    return page("report.html", timeline=timeline, sound=address, index=index, data=data)


def report_data(timeline: Timeline) -> dict[str, Any]:
    """What the report's scripts need, with or without a server.

    `clocks` pairs some seconds of the recording with their clock times. The clock runs evenly in between.
    """
    labels = [event.label for event in (*timeline.events, *timeline.candidates, *timeline.rejected)]
    classes = {label: row["audioset_id"] or None for label, row in class_table().items()}
    return {
        "timeline": timeline.model_dump(mode="json"),
        "clocks": [(start, f"{time:%Y-%m-%dT%H:%M:%S.%f}"[:-3]) for start, time in clock_steps(timeline)],
        "classes": classes | {event.label: event.audioset_id for event in timeline.events},
        "words": _words(labels),
    }


def render_index(
    pages: Iterable[tuple[Path, Timeline]], title: str, failed: Sequence[tuple[Path, str]] = ()
) -> str:
    """`pages` pairs each report's path, relative to the index, with its timeline. It is read once.

    `failed` pairs the names of the recordings that have no report with the cause.
    """
    rows: list[dict[str, Any]] = []
    for path, timeline in pages:
        seconds = map_reduce(timeline.events, lambda event: event.label, lambda event: event.seconds, sum)
        # The lists of events are left out, as thousands of timelines would not fit in memory.
        row = {"name": path.as_posix().removesuffix(".html"), "path": path, "events": len(timeline.events)}
        row |= {"sounds": sorted(seconds, key=lambda label: -seconds[label]), "facts": _facts(timeline)}
        rows.append(row | timeline.model_dump(include={"start", "duration", "summary", "warnings"}))
    rows.sort(key=lambda row: natural_order(row["name"]))
    words = _words(label for row in rows for label in row["sounds"])
    return page("index.html", title=title, rows=rows, failed=failed, words=words)


def render_notebook(timeline: Timeline) -> str:
    """The summary, a lane for each sound, and the first captions."""
    scale = NOTEBOOK_LANE_STEPS / (timeline.analysed_seconds or 1)

    def in_steps(event: Event) -> Stretch:
        return round((event.start - timeline.start) * scale), round((event.end - timeline.start) * scale) + 1

    lanes = map_reduce(timeline.events, lambda event: event.label, in_steps, union)
    return page("notebook.html", timeline=timeline, lanes=lanes, steps=NOTEBOOK_LANE_STEPS)


def natural_order(name: str) -> str:
    """A sort key under which take2 comes before take10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def page(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values) + "\n"


def _words(labels: Iterable[str]) -> dict[str, list[str]]:
    """The words by which `find` finds each of these labels, and the everyday words of the other classes."""
    everyday = {label: list(filter(None, row["words"].split("|"))) for label, row in class_table().items()}
    return everyday | {label: _words_of(label) for label in sorted(set(labels))}


@cache
def _words_of(label: str) -> list[str]:
    return (_class_words() if label in class_table() else SoundWords(labels=[label])).words_of(label)


_class_words = cache(SoundWords)


def _facts(timeline: Timeline) -> list[str]:
    """The clock time at which the analysis begins, the file's timecode, and its slate."""
    began, slate = clock_at(timeline, timeline.start), timeline.slate
    rate = f" at {frame_rate_of(timeline)}" if timeline.frame_rate else ""
    timecode = timeline.timecode and timeline.timecode + rate
    facts = {"recorded ": began and clock_text(began), "timecode ": timecode}
    if slate:
        tracks = ", ".join(f"{number} {name}" for number, name in sorted(slate.tracks.items()))
        facts |= {"scene ": slate.scene, "take ": slate.take, "tracks ": tracks, "notes: ": slate.notes}
    return [name + value for name, value in facts.items() if value]


def _when(time: str, seconds: bool = False) -> str:
    """An ISO 8601 time as "Tue 2 Jun 2026, 23:50"."""
    moment = datetime.fromisoformat(time)
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M}" + f":{moment:%S}" * seconds


def _printable(value: object) -> object:
    """Replaces control characters in all text that goes into a page. The dots keep its outer spaces."""
    return one_line(f".{value}.")[1:-1] if type(value) is str else value


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals |= {"version": __version__, "extent": extent, "clock_at": clock_at, "facts_of": _facts}
    templates.globals["inline"] = lambda name: Markup((TEMPLATES / name).read_text(encoding="utf-8"))
    templates.filters |= {"clock": clock, "counted": counted, "url": sound.path_url, "when": _when}
    templates.filters["hue"] = lambda label: crc32(label.encode(errors="replace")) % 360
    return templates
