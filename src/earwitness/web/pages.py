"""The offline HTML report and the index of a folder of reports. Their templates are in templates/."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from earwitness.formats.outline import extent
from earwitness.io.clocks import clock_at, clock_text, frame_rate_of
from earwitness.io.text import clock, counted, one_line
from earwitness.ontology.classes import class_table
from earwitness.ontology.words import SoundWords
from earwitness.timeline import Timeline
from earwitness.version import __version__
from earwitness.web import preview, sound

PARTS = Path(__file__).with_name("templates")


def render(
    timeline: Timeline,
    audio: Path | None = None,
    output: Path | None = None,
    *,
    copy: Path | None = None,
    index: Path | None = None,
) -> str:
    address, seconds, spectrogram = None, 0.0, None
    if audio and timeline.analysed_seconds:
        spectrogram, peak = _spectrogram(timeline, audio)
        address, seconds = sound.page_sound(timeline, audio, peak, output, copy)
    labels = [event.label for event in (*timeline.events, *timeline.candidates, *timeline.rejected)]
    classes = {label: row["audioset_id"] or None for label, row in class_table().items()}
    classes |= {event.label: event.audioset_id for event in timeline.events}
    began = clock_at(timeline, 0)
    data = {
        "timeline": timeline.model_dump(mode="json"),
        "key": sha256(timeline.model_dump_json().encode()).hexdigest()[:32],
        "savedAs": f"{output.name.removesuffix('.html') if output else Path(timeline.source).name}.json",
        "began": began and began.replace(tzinfo=None).isoformat(timespec="milliseconds"),
        "classes": classes,
        "words": _words(labels),
        "spectrogram": spectrogram,
        "soundSeconds": seconds,
        "stretches": [asdict(stretch) for stretch in sound.stretches(timeline)],
    }
    return _page(
        "report.html",
        timeline=timeline,
        sound=address,
        extent=extent(timeline),
        index=index and f"./{sound.path_url(index)}",
        clock_at=clock_at,
        take=_take(timeline),
        began=_began(timeline),
        data=data,
    )


def render_index(
    pages: Iterable[tuple[Path, Timeline]], title: str, failed: Sequence[tuple[Path, str]] = ()
) -> str:
    """`pages` pairs each report's path, relative to the index, with its timeline. It is read once.

    `failed` pairs the names of the recordings that have no report with the cause.
    """
    labels: set[str] = set()
    rows = []
    for path, timeline in pages:
        labels.update(sounds := _sounds(timeline))
        rows.append(
            {
                "name": one_line(path.as_posix().removesuffix(".html")),
                "url": f"./{sound.path_url(path)}",
                "duration": timeline.analysed_seconds,
                "began": _began(timeline),
                "take": _take(timeline),
                "events": len(timeline.events),
                "sounds": sounds,
                "summary": timeline.summary,
                "warnings": timeline.warnings,
            }
        )
    return _page(
        "index.html",
        title=one_line(title),
        rows=rows,
        failed=[(one_line(name.as_posix()), one_line(cause)) for name, cause in failed],
        words=_words(labels),
    )


def _spectrogram(timeline: Timeline, audio: Path) -> tuple[dict[str, object], float]:
    """As the page's script takes it, with the peak of the samples."""
    peak, rate = 0.0, sound.preview_rate(timeline)

    def blocks() -> Iterator[np.ndarray]:
        nonlocal peak
        with sound.open_analysed(timeline, audio, rate) as recording:
            for block in recording.blocks():
                peak = max(peak, float(np.abs(block).max()))
                yield block

    picture = preview.draw(blocks(), rate, timeline.analysed_seconds)
    return {
        "columnSeconds": picture.column_seconds,
        "tileColumns": preview.TILE_COLUMNS,
        "tiles": [sound.data_url("image/jpeg", tile) for tile in picture.tiles],
        "ticks": picture.ticks,
    }, peak


def _words(labels: Iterable[str]) -> dict[str, list[str]]:
    """The words by which `find` finds each of these labels; of the other classes, their everyday words."""
    everyday = {label: list(filter(None, row["words"].split("|"))) for label, row in class_table().items()}
    return everyday | {label: _words_of(label) for label in sorted(set(labels))}


@cache
def _words_of(label: str) -> list[str]:
    return (_class_words() if label in class_table() else SoundWords(labels=[label])).words_of(label)


_class_words = cache(SoundWords)


def _began(timeline: Timeline) -> list[str]:
    """The clock time at which the analysis begins, and the file's timecode."""
    began = clock_at(timeline, timeline.start)
    facts = [f"recorded {clock_text(began)}"] if began else []
    if timeline.timecode:
        rate = f" at {frame_rate_of(timeline)}" if timeline.frame_rate else ""
        facts.append(f"timecode {timeline.timecode}{rate}")
    return facts


def _take(timeline: Timeline) -> list[str]:
    if not (slate := timeline.slate):
        return []
    tracks = ", ".join(f"{number} {name}" for number, name in sorted(slate.tracks.items()))
    facts = {"scene ": slate.scene, "take ": slate.take, "tracks ": tracks, "notes: ": slate.notes}
    return [one_line(name + value) for name, value in facts.items() if value]


def _sounds(timeline: Timeline) -> list[str]:
    """The labels, by total duration, longest first."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for event in timeline.events:
        seconds[event.label] += event.end - event.start
    return sorted(seconds, key=lambda label: -seconds[label])


def _page(name: str, **values: object) -> str:
    return _templates().get_template(name).render(version=__version__, **values) + "\n"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(PARTS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals["inline"] = lambda name: Markup((PARTS / name).read_text(encoding="utf-8"))
    templates.filters |= {
        "clock": clock,
        "counted": counted,
        "hue": lambda label: crc32(label.encode()) % 360,
    }
    return templates
