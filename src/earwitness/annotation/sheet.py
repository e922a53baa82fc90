"""One recording's annotation at three levels, and its ELAN and Praat files."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from earwitness.errors import EarwitnessError
from earwitness.formats.read_tiers import Interval, read_tiers, tier_kind
from earwitness.formats.write_tiers import eaf_text, textgrid_text
from earwitness.io.tables import tidy
from earwitness.io.text import milliseconds, one_line
from earwitness.ontology.taxonomy import LEVELS
from earwitness.store.inputs import MEDIA_ENDINGS

UNLABELLED = "?"
CAPTIONS, SUMMARIES = "caption_en", "summary_en"
FORMAT_VERSION = 1
PROPERTY = "earwitness"
PROVENANCE, OTHER_SOUNDS = "provenance", "other sounds"
# A sheet's name for each tier, and the name that users see.
TIER_NAMES = {
    "activities": "activities",
    "subactivities": "steps",
    "events": "events",
    CAPTIONS: "captions",
    SUMMARIES: "summaries",
    PROVENANCE: PROVENANCE,
}


class Span(BaseModel):
    """An activity, a sub-activity or an event; or a caption or summary, whose `label` is its text.

    The other fields come from a MultiAct file. `key` is unique in the sheet, and
    `parent` is the key of the span that the file puts this one in.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    start: float
    end: float
    label: str
    id: str = ""
    class_id: int | None = None
    key: int | None = None
    parent: int | None = None
    extra: dict[str, Any] = {}


@dataclass
class Sheet:
    """`tiers` has the three levels, and texts under their MultiAct field names, such as caption_en.

    `provenance` says which model drafted it. `ignored` has the labels of the file's other tiers.
    `origin` tells recordings of one name apart: the path of the audio, or else of the first annotation.
    """

    recording: str
    path: Path
    tiers: dict[str, list[Span]] = field(default_factory=dict)
    audio: Path | None = None
    duration: float | None = None
    split: str | None = None
    provenance: str = ""
    ignored: dict[str, list[str]] = field(default_factory=dict)
    origin: str = ""

    def __post_init__(self) -> None:
        self.tiers = {tier: [] for tier in (*LEVELS, CAPTIONS, SUMMARIES)} | self.tiers


def overlap_seconds(one: Span, other: Span) -> float:
    """Negative for a gap."""
    return min(one.end, other.end) - max(one.start, other.start)


def parents(children: Sequence[Span], outer: Sequence[Span]) -> list[int]:
    """For each child, the index in `outer` (not empty) of its stated parent, or else of the span that
    overlaps it most, the shorter of equals, or else of the nearest."""
    stated = {span.key: index for index, span in enumerate(outer) if span.key is not None}
    starts, ends = np.array([(span.start, span.end) for span in outer]).T
    tie_break = (ends - starts) * 1e-9
    return [
        stated[child.parent]
        if child.parent in stated
        else int((np.minimum(ends, child.end) - np.maximum(starts, child.start) - tie_break).argmax())
        for child in children
    ]


def subactivities_of_events(sheet: Sheet) -> list[int | None]:
    """The index of each event's sub-activity; None for one that falls between sub-activities."""
    events, subactivities = sheet.tiers["events"], sheet.tiers["subactivities"]
    if not subactivities:
        return [None] * len(events)
    return [
        index if is_stated(event, subactivities[index]) or _touches(event, subactivities[index]) else None
        for event, index in zip(events, parents(events, subactivities), strict=True)
    ]


def is_stated(child: Span, parent: Span) -> bool:
    return child.parent is not None and child.parent == parent.key


def _touches(event: Span, subactivity: Span) -> bool:
    return overlap_seconds(event, subactivity) > 0 or subactivity.start <= event.start < subactivity.end


class _Header(BaseModel):
    """What tiers cannot hold, such as ids. It is stored as a property of the ELAN file."""

    format_version: int = FORMAT_VERSION
    duration: float | None = None
    split: str | None = None
    tiers: dict[str, list[Span]] = {}


def render_sheet(sheet: Sheet, path: Path) -> str:
    """The contents of the ELAN or Praat file `path`."""
    end = max([sheet.duration or 0.0, *(span.end for spans in sheet.tiers.values() for span in spans)])
    tiers = {
        TIER_NAMES.get(tier, tier): [Interval(max(0, s.start), s.end, s.label) for s in spans]
        for tier, spans in sheet.tiers.items()
    }
    if sheet.provenance:
        tiers[PROVENANCE] = [Interval(0.0, end, sheet.provenance)]
    if path.suffix.lower() == ".textgrid":
        return textgrid_text(tiers, end)
    keyed = {tier: [span for span in spans if span.key is not None] for tier, spans in sheet.tiers.items()}
    header = _Header(format_version=FORMAT_VERSION, duration=sheet.duration, split=sheet.split, tiers=keyed)
    properties = {PROPERTY: json.dumps(header.model_dump(exclude_unset=True), separators=(",", ":"))}
    return eaf_text(tiers, sheet.audio, path, "earwitness" if sheet.provenance else "", properties)


def read_sheet(path: Path) -> Sheet:
    file = read_tiers(path)
    header = _read_header(path, file.properties.get(PROPERTY) or "{}")
    merged: dict[str, list[Interval]] = defaultdict(list)
    ignored = {}
    for name, intervals in file.tiers.items():
        if tier := _tier_named(name):
            merged[tier] += file.intervals(name)
        elif intervals:
            ignored[name] = [interval.text for interval in intervals]
    if not merged.keys() & set(LEVELS):
        raise EarwitnessError(
            f"{path}: no tier is named activities, steps or events; it has {list(file.tiers)}"
        )
    provenance = " ".join(interval.text for interval in merged.pop(PROVENANCE, []))
    return Sheet(
        _recording_name(path, file.media, provenance),
        path,
        {tier: _spans(intervals, header.tiers.get(tier, [])) for tier, intervals in merged.items()},
        file.media,
        header.duration,
        header.split,
        provenance,
        ignored,
    )


def _tier_named(name: str) -> str | None:
    """The sheet's name for a tier. The texts of a language, such as caption_zh, keep theirs."""
    if language := re.match(r"(caption|summary)_[a-z]{2}\b", name):
        return language[0]
    return next((tier for tier, shown in TIER_NAMES.items() if shown == tier_kind(name)), None)


def _recording_name(path: Path, audio: Path | None, provenance: str) -> str:
    drafted = re.search(r"draft of (.+), by earwitness", provenance)
    name = Path(audio.name if audio else drafted[1] if drafted else path.stem)
    return name.stem if audio or name.suffix.lower() in MEDIA_ENDINGS else name.name


def _spans(intervals: list[Interval], stored: list[Span]) -> list[Span]:
    """An unchanged interval gets back the ids and extra fields that the header stores for it."""
    known = defaultdict(list)
    for span in reversed(stored):
        known[(*milliseconds(span.start, span.end), one_line(span.label))].append(span)
    spans = []
    for start, end, text in intervals:
        same = known[(*milliseconds(start, end), text.strip())]
        spans.append(same.pop() if same else Span(start=round(start, 3), end=round(end, 3), label=tidy(text)))
    return sorted(spans, key=lambda span: (span.start, span.key or 0, span.end))


def _read_header(path: Path, text: str) -> _Header:
    version = re.search(r'"format_version":\s*(\d+)', text)
    if version and int(version[1]) > FORMAT_VERSION:
        raise EarwitnessError(f"{path}: an annotation of format {version[1]} needs a newer earwitness")
    try:
        return _Header.model_validate_json(text)
    except ValidationError as error:
        raise EarwitnessError(
            f"{path}: the property {PROPERTY!r} in its header is damaged: remove it"
        ) from error
