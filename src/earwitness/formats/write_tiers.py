"""ELAN (schema 3.0) and Praat files. Both hold named tiers, with no overlaps within a tier."""

import mimetypes
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from praatio.utilities.textgrid_io import getTextgridAsStr
from pympi import Elan

from earwitness.formats.read_tiers import Interval
from earwitness.io.text import milliseconds, one_line
from earwitness.timeline import Timeline

Tiers = Mapping[str, Iterable[Interval]]


def render_eaf(timeline: Timeline, audio: Path | None = None, output: Path | None = None) -> str:
    return eaf_text(dict(_levels(timeline)), audio, output, author="earwitness")


def render_textgrid(timeline: Timeline) -> str:
    return textgrid_text(dict(_levels(timeline)), timeline.duration)


def _levels(timeline: Timeline) -> Iterator[tuple[str, list[Interval]]]:
    """The levels that have something in them, the broadest first. The events are always given."""
    for name in ("chapters", "episodes", "activities", "steps", "captions", "transcript", "events"):
        if (items := getattr(timeline, "subactivities" if name == "steps" else name)) or name == "events":
            yield name, [Interval(e.start, e.end, e.text if hasattr(e, "text") else e.label) for e in items]


def without_overlaps(tiers: Tiers) -> dict[str, list[tuple[int, int, str]]]:
    """Each tier in milliseconds; what overlaps spills into "name 2", "name 3" and so on."""
    spread: dict[str, list[tuple[int, int, str]]] = {}
    for name, intervals in tiers.items():
        lanes: list[list[tuple[int, int, str]]] = [[]]
        for start, end, text in sorted((*milliseconds(start, end), text) for start, end, text in intervals):
            lane = next((lane for lane in lanes if not lane or lane[-1][1] <= start), None)
            if lane is None:
                lanes.append(lane := [])
            lane.append((start, end, one_line(text)))
        spread |= {name if number == 1 else f"{name} {number}": lane for number, lane in enumerate(lanes, 1)}
    return spread


def textgrid_text(tiers: Tiers, duration: float) -> str:
    spread = without_overlaps(tiers).items()
    lanes = {name: [(start / 1000, end / 1000, text) for start, end, text in lane] for name, lane in spread}
    # Praat refuses a grid of no length, and an interval past its end.
    span = {"xmin": 0, "xmax": max(duration, 0.001, *(lane[-1][1] for lane in lanes.values() if lane))}
    grid = [{"class": "IntervalTier", "name": name, "entries": lane, **span} for name, lane in lanes.items()]
    return getTextgridAsStr({"tiers": grid, **span}, "long_textgrid", includeBlankSpaces=True)


def eaf_text(
    tiers: Tiers,
    audio: Path | None = None,
    output: Path | None = None,
    author: str = "",
    properties: Mapping[str, str] | None = None,
) -> str:
    document = Elan.Eaf(author=one_line(author))
    document.remove_tier("default")
    for name, lane in without_overlaps(tiers).items():
        document.add_tier(name)
        for start_ms, end_ms, text in lane:
            document.add_annotation(name, start_ms, end_ms, text)
    if audio:
        # ELAN draws a waveform only for this spelling of the WAV type.
        kind = "audio/x-wav" if audio.suffix.lower() == ".wav" else mimetypes.guess_type(audio.name)[0]
        document.add_linked_file(*_media_urls(audio, output), kind or "audio/*")
    document.header["TIME_UNITS"] = "milliseconds"
    document.properties = [("lastUsedAnnotationId", document.maxaid), *(properties or {}).items()]
    # The recording's own date, so that the same input gives the same file.
    date = datetime.fromtimestamp(audio.stat().st_mtime if audio and audio.exists() else time.time(), UTC)
    document.adocument |= {
        "DATE": date.isoformat(timespec="seconds"),
        "VERSION": "3.0",
        "FORMAT": "3.0",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
    }
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + Elan.to_string(document)


def _media_urls(audio: Path, output: Path | None) -> tuple[str, str]:
    """The file's bare name, and its path from `output`, since an absolute path would give a user's name away.

    ELAN looks for both beside the file. They are not percent-encoded, because it does not decode them.
    """
    audio, folder = audio.resolve(), output.resolve().parent if output else Path.cwd()
    is_reachable = folder.anchor == audio.anchor if output else audio.is_relative_to(folder)
    path = Path(os.path.relpath(audio, folder)).as_posix() if is_reachable else audio.name
    return one_line(f"file:///{audio.name}"), one_line(path if path.startswith("../") else f"./{path}")
