"""A sheet is one recording's annotation at three levels. It is saved for ELAN, Praat or MultiAct."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import map_reduce
from pydantic import BaseModel, ConfigDict, Field

from earwitness.errors import EarwitnessError
from earwitness.formats import multiact
from earwitness.formats.multiact import EPIC_CLASSES, TEXT_FIELDS, AnnotatedActivity
from earwitness.formats.read_tiers import Interval, read_tiers, tier_kind
from earwitness.formats.write_tiers import eaf_text, textgrid_text
from earwitness.io.documents import parse_stored
from earwitness.io.tables import tidy
from earwitness.io.text import milliseconds, one_line
from earwitness.ontology.taxonomy import LEVELS, Level, Taxonomy
from earwitness.store.inputs import MEDIA_ENDINGS
from earwitness.timeline import Span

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


class Annotation(Span):
    """An activity, a sub-activity or an event; or a caption or summary, whose `label` is its text.

    The other fields come from a MultiAct file. `key` is unique in the sheet, and
    `parent` is the key of the span that the file puts this one in.
    """

    model_config = ConfigDict(frozen=False)

    label: str
    id: str = ""
    class_id: int | None = None
    key: int | None = None
    parent: int | None = None
    extra: dict[str, Any] = Field(default_factory=dict)


@dataclass
class Sheet:
    """`tiers` has the three levels, and texts under their MultiAct field names, such as caption_en.

    `provenance` says which model drafted it. `ignored` has the labels of the file's other tiers.
    `origin` distinguishes recordings of one name: the audio's path, or else the first annotation's.
    """

    recording: str
    path: Path
    tiers: dict[str, list[Annotation]] = field(default_factory=dict)
    audio: Path | None = None
    duration: float | None = None
    split: str | None = None
    provenance: str = ""
    ignored: dict[str, list[str]] = field(default_factory=dict)
    origin: str = ""

    def __post_init__(self) -> None:
        self.tiers = {tier: [] for tier in (*LEVELS, CAPTIONS, SUMMARIES)} | self.tiers

    def set_levels(self, activities: Sequence[Any], subactivities: Iterable[Any]) -> None:
        """Fill the tiers above the events from a timeline's activities, or a language model's."""
        self.tiers["subactivities"] = [annotation(each, each.label) for each in subactivities]
        for tier, name in (("activities", "label"), (CAPTIONS, "caption"), (SUMMARIES, "summary")):
            self.tiers[tier] = [annotation(one, text) for one in activities if (text := getattr(one, name))]

    def subactivities_of_events(self) -> list[int | None]:
        """The index of each event's sub-activity; None for one that falls between sub-activities."""
        events, subactivities = self.tiers["events"], self.tiers["subactivities"]
        found: list[int | None] = [None] * len(events)
        for place, index in enumerate(parents(events, subactivities)):
            event, outer = events[place], subactivities[index]
            is_stated = event.parent is not None and event.parent == outer.key
            if is_stated or event.overlap(outer) > 0 or outer.start <= event.start < outer.end:
                found[place] = index
        return found


def annotation(span: Any, label: str, **fields: Any) -> Annotation:
    """An annotation with the times of `span`."""
    return Annotation(start=span.start, end=span.end, label=label, **fields)


def parents(children: Sequence[Annotation], outer: Sequence[Annotation]) -> list[int]:
    """The index in `outer` of each child's parent.

    That is the one that the file states, or else the one that overlaps the child most (the shorter of two
    that overlap it equally), or else the nearest.
    """
    if not outer:
        return []
    stated = {span.key: index for index, span in enumerate(outer) if span.key is not None}
    starts, ends = np.array([(span.start, span.end) for span in outer]).T
    tie_break = (ends - starts) * 1e-9

    def nearest(child: Annotation) -> int:
        return int((np.minimum(ends, child.end) - np.maximum(starts, child.start) - tie_break).argmax())

    return [stated[child.parent] if child.parent in stated else nearest(child) for child in children]


class _Header(BaseModel):
    """What tiers cannot hold, such as ids. It is stored as a property of the ELAN file."""

    format_version: int = FORMAT_VERSION
    duration: float | None = None
    split: str | None = None
    tiers: dict[str, list[Annotation]] = {}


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
    stored = file.properties.get(PROPERTY) or '{"format_version": 1}'
    header = parse_stored(path, stored, _Header, FORMAT_VERSION, f"ours: remove its property {PROPERTY!r}")
    merged: dict[str, list[Interval]] = defaultdict(list)
    ignored = {}
    for name, intervals in file.tiers.items():
        if tier := _tier_named(name):
            merged[tier] += file.intervals(name)
        elif intervals:
            ignored[name] = [interval.text for interval in intervals]
    if not merged.keys() & set(LEVELS):
        raise EarwitnessError(f"{path}: no tier is named activities, steps or events; it has {[*file.tiers]}")
    provenance = " ".join(interval.text for interval in merged.pop(PROVENANCE, []))
    tiers = {tier: _annotations(found, header.tiers.get(tier, [])) for tier, found in merged.items()}
    name = _recording_name(path, file.media, provenance)
    return Sheet(name, path, tiers, file.media, header.duration, header.split, provenance, ignored)


def _tier_named(name: str) -> str | None:
    """The sheet's name for a tier. The texts of a language, such as caption_zh, keep theirs."""
    if language := re.match(r"(caption|summary)_[a-z]{2}\b", name):
        return language[0]
    return next((tier for tier, shown in TIER_NAMES.items() if shown == tier_kind(name)), None)


def _recording_name(path: Path, audio: Path | None, provenance: str) -> str:
    drafted = re.search(r"draft of (.+), by earwitness", provenance)
    name = Path(audio.name if audio else drafted[1] if drafted else path.stem)
    return name.stem if audio or name.suffix.lower() in MEDIA_ENDINGS else name.name


def _annotations(intervals: list[Interval], stored: list[Annotation]) -> list[Annotation]:
    """An unchanged interval gets back the ids and extra fields that the header stores for it."""
    known = map_reduce(stored[::-1], lambda span: (milliseconds(span.start, span.end), one_line(span.label)))
    spans = []
    for start, end, text in intervals:
        same = known.get((milliseconds(start, end), text.strip()))
        fresh = Annotation(start=round(start, 3), end=round(end, 3), label=tidy(text))
        spans.append(same.pop() if same else fresh)
    return sorted(spans, key=lambda span: (span.start, span.key or 0, span.end))


def read_dataset_file(path: Path, taxonomy: Taxonomy) -> list[Sheet]:
    """The recordings of a `hierarchical.json`. An event with only an id is named from the taxonomy."""
    event_names = dict(enumerate(taxonomy.names("events")))
    grouped = multiact.by_recording(multiact.read_as_written(path))
    return [_flatten(Sheet(name, path), activities, event_names) for name, activities in grouped.items()]


def _flatten(sheet: Sheet, activities: Sequence[AnnotatedActivity], event_names: Mapping[int, str]) -> Sheet:
    keys = count()

    def add(tier: str, item: Any, parent: Annotation | None, **changes: Any) -> Annotation:
        own = {"label": item.label, "id": item.id, "class_id": item.class_id, "extra": item.model_extra}
        span = annotation(item, key=next(keys), parent=parent.key if parent else None, **own | changes)
        sheet.tiers.setdefault(tier, []).append(span)
        return span

    for activity in activities:
        extra = dict(activity.model_extra or {})
        sheet.provenance = str(extra.pop("provenance", sheet.provenance))
        others = {name: str(extra.pop(name)) for name in list(extra) if name.startswith(TEXT_FIELDS)}
        outer = add("activities", activity, None, extra=extra)
        for tier, text in ({CAPTIONS: activity.caption, SUMMARIES: activity.summary} | others).items():
            if text.strip():
                add(tier, activity, outer, label=text, id="", class_id=None, extra={})
        holders = [(add("subactivities", each, outer), each.events) for each in activity.subactivities]
        for holder, events in [*holders, (None, activity.other_events)]:
            for event in events:
                add("events", event, holder, label=event.label or event_names.get(event.class_id, ""))
    return sheet


def nest(sheet: Sheet, taxonomy: Taxonomy, event_ids: Mapping[str, int]) -> list[AnnotatedActivity]:
    """A sheet as MultiAct's activities. It must have an activity, and only known labels."""
    outer, subactivities, events = (sheet.tiers[level] for level in LEVELS)
    activities, inner = (list(_fields(sheet, level, taxonomy)) for level in LEVELS[:2])
    for fields in activities:
        fields.update(recording=sheet.recording, caption="", summary="", subactivities=[])
    for subactivity, index in zip(inner, parents(subactivities, outer), strict=True):
        subactivity["events"] = []
        activities[index]["subactivities"].append(subactivity)
    places = zip(sheet.subactivities_of_events(), parents(events, outer), strict=True)
    for event, (subactivity_index, index) in zip(_fields(sheet, "events", taxonomy), places, strict=True):
        event["class_id"] = event_ids[event["label"]]
        # MultiAct stores only the id of an EPIC-SOUNDS event.
        if taxonomy.events and EPIC_CLASSES[event["class_id"] :][:1] == (event["label"],):
            del event["label"]
        if subactivity_index is None:
            activities[index].setdefault("other_events", []).append(event)
        else:
            inner[subactivity_index]["events"].append(event)
    for tier in (tier for tier in sheet.tiers if tier.startswith(TEXT_FIELDS)):
        name = {CAPTIONS: "caption", SUMMARIES: "summary"}.get(tier, tier)
        for text, index in zip(sheet.tiers[tier], parents(sheet.tiers[tier], outer), strict=True):
            activities[index][name] = " ".join(filter(None, [activities[index].get(name), text.label]))
    provenance = {"provenance": sheet.provenance} if sheet.provenance else {}
    return [AnnotatedActivity.model_validate(activity | provenance) for activity in activities]


def _fields(sheet: Sheet, level: Level, taxonomy: Taxonomy) -> Iterator[dict[str, Any]]:
    names = taxonomy.names(level)
    taken = {span.id for span in sheet.tiers[level]}
    fresh = (name for number in count() if (name := f"{sheet.recording}_{number}") not in taken)
    for span in sheet.tiers[level]:
        index = taxonomy.id_of(level, span.label)
        yield span.extra | {
            "id": span.id or next(fresh),
            "label": span.label if index is None else names[index],
            "class_id": span.class_id if span.class_id in range(len(names)) else index,
            "start": span.start,
            "end": span.end,
        }
