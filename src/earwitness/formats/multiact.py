"""MultiAct's format (Zhang et al.): a folder per split, with `hierarchical.json` and `caption.json`.

Times are seconds from the start of the recording. Fields that we do not use are kept as extras.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from more_itertools import map_reduce
from pydantic import BaseModel, ConfigDict, Field

from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_json, validate
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.timeline import Event

SPLITS = ("train", "validation", "evaluation")
HIERARCHY_FILE, CAPTION_FILE = "hierarchical.json", "caption.json"
TEXT_FIELDS = ("caption", "summary")

# The classes of EPIC-SOUNDS (Huh et al., 2023; CC BY-NC 4.0). A name's position is its id.
EPIC_CLASSES = tuple(read_taxonomy().names("events"))


class _Span(BaseModel):
    model_config = ConfigDict(populate_by_name=True, extra="allow", allow_inf_nan=False)

    start: float = Field(alias="start_time")
    end: float = Field(alias="end_time")


class AnnotatedEvent(_Span):
    id: str = Field("", alias="event_ann_id")
    class_id: int = Field(alias="ev_class_id")
    label: str = Field("", alias="ev_class")


class AnnotatedStep(_Span):
    """A sub-activity."""

    id: str = Field("", alias="sub_ann_id")
    class_id: int = Field(alias="sub_class_id")
    label: str = Field(alias="sub_class")
    events: list[AnnotatedEvent] = []


class AnnotatedActivity(_Span):
    id: str = ""
    recording: str = Field(alias="video_id")
    class_id: int = Field(alias="act_class_id")
    label: str = Field(alias="act_class")
    caption: str = Field("", alias="caption_en")
    summary: str = Field("", alias="summary_en")
    subactivities: list[AnnotatedStep] = []
    # Our addition: the events that fall in no step.
    other_events: list[AnnotatedEvent] = []

    def events(self) -> list[AnnotatedEvent]:
        return [event for step in self.subactivities for event in step.events] + self.other_events


def find_dataset(data: Path) -> Path:
    """The folder that holds the splits: `data`, or where MultiAct's repository keeps them."""
    outer = ("multiact", "", "MultiAct", "MultiAct-main")
    inner = ("dataset/epic-kitchen", "epic-kitchen", "dataset", ".")
    places = (data / top / name for top in outer for name in ("", *(f"{each}/annotation" for each in inner)))
    return next((place for place in places if (place / "train" / HIERARCHY_FILE).is_file()), data)


def read_split(folder: Path) -> list[AnnotatedActivity]:
    """A split's activities, with their captions, ready to learn from.

    Where a step's name and id disagree, as in two of MultiAct's rows, the id wins. MultiAct's
    events have no names of their own and get EPIC-SOUNDS'.
    """
    activities = read_as_written(Path(folder) / HIERARCHY_FILE)
    steps = [step for activity in activities for step in activity.subactivities]
    names = dict(pair for pair, _ in reversed(Counter((s.class_id, s.label) for s in steps).most_common()))
    epic_names = dict(enumerate(EPIC_CLASSES))
    for step in steps:
        step.label = names[step.class_id]
    for event in (event for activity in activities for event in activity.events()):
        event.label = event.label or epic_names.get(event.class_id, "")
        if not event.label:
            raise EarwitnessError(f"{folder}: event {event.id} has the unknown class id {event.class_id}")
    return activities


def read_as_written(path: Path) -> list[AnnotatedActivity]:
    """A `hierarchical.json`, with the texts of the `caption.json` beside it, and no label changed."""
    entries = read_json(path, dict[str, dict[str, Any]])
    beside = path.with_name(CAPTION_FILE)
    captions = read_json(beside, dict[str, dict[str, Any]]) if beside.exists() else {}
    for key, entry in entries.items():
        entry |= {name: text for name, text in captions.get(key, {}).items() if name.startswith(TEXT_FIELDS)}
        entry["id"] = key
    return list(validate(path, entries, dict[str, AnnotatedActivity]).values())


def render_split(activities: Sequence[AnnotatedActivity]) -> dict[str, str]:
    """The contents of a split's two files, by name."""
    hierarchy, captions = {}, {}
    for activity in activities:
        fields = activity.model_dump(by_alias=True, exclude={"id"}, exclude_unset=True)
        texts = {name: fields.pop(name) for name in list(fields) if name.startswith(TEXT_FIELDS)}
        hierarchy[activity.id] = fields
        head = {name: fields[name] for name in fields if name not in ("subactivities", "other_events")}
        captions[activity.id] = head | {"sub_seq": [step.label for step in activity.subactivities]} | texts
    files = {HIERARCHY_FILE: hierarchy, CAPTION_FILE: captions}
    return {name: json.dumps(content, indent=2, ensure_ascii=False) + "\n" for name, content in files.items()}


def by_recording(activities: Iterable[AnnotatedActivity]) -> dict[str, list[AnnotatedActivity]]:
    in_order = sorted(activities, key=lambda activity: (activity.recording, activity.start))
    return map_reduce(in_order, lambda activity: activity.recording)


def events_of(activities: Iterable[AnnotatedActivity]) -> list[Event]:
    """The events of one recording's activities, by onset. One that two steps share appears once."""
    rows = {(e.start, e.end, e.label) for activity in activities for e in activity.events()}
    return [Event(label=label, start=start, end=end) for start, end, label in sorted(rows)]
