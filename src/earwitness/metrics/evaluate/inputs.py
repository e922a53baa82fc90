"""What may stand for a table: MultiAct's files, and the timelines that `describe` saves as JSON."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from earwitness.errors import EarwitnessError
from earwitness.formats import multiact
from earwitness.formats.event_tables import read_events
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level
from earwitness.saved import read_timeline
from earwitness.store import inputs
from earwitness.timeline import UNIDENTIFIED, Event, Timeline

TIERS = {"events": "events", "subactivities": "steps", "activities": "activities"}


def read_multiact(path: Path) -> list[multiact.AnnotatedActivity] | None:
    """The activities of a split, named by its folder or either file. None for anything else."""
    folder = path.parent if path.name in (multiact.HIERARCHY_FILE, multiact.CAPTION_FILE) else path
    return multiact.read_split(folder) if (folder / multiact.HIERARCHY_FILE).is_file() else None


def read_timelines(path: Path) -> dict[str, Timeline] | None:
    """One timeline, or all that lie under a folder. None for a table."""
    if not path.is_dir():
        return {(one := read_timeline(path)).source: one} if path.suffix.lower() == ".json" else None
    files = files_under(path, ".json")
    if not files:
        raise EarwitnessError(
            f"{path}: holds neither timelines (describe --format json) nor hierarchical.json"
        )
    return {name.removesuffix(".json"): read_timeline(file) for name, file in files.items()}


def files_under(folder: Path, *endings: str) -> dict[str, Path]:
    found = (file for file in inputs.files_under(folder) if file.name.lower().endswith(endings))
    return {file.relative_to(folder).as_posix(): file for file in found}


def read_spans(path: Path, level: Level, notes: list[str]) -> tuple[dict[str, list[Event]], dict[str, float]]:
    """Each recording's labelled spans at one level, and its duration where the source knows it."""
    if (activities := read_multiact(path)) is not None:
        grouped = multiact.by_recording(activities)
        return {name: as_events(members(group, level)) for name, group in grouped.items()}, {}
    if timelines := read_timelines(path):
        spans = {name: as_events(getattr(timeline, level)) for name, timeline in timelines.items()}
        return spans, {name: timeline.duration for name, timeline in timelines.items()}
    own_notes: list[str] = []
    recordings = read_events(path, own_notes, tier=TIERS[level], any_scale=True)
    notes += [f"{path}: {note}" for note in own_notes]
    return {name: identified(events) for name, events in recordings.items()}, {}


def members(activities: list[multiact.AnnotatedActivity], level: Level) -> list[Any]:
    steps = [step for activity in activities for step in activity.subactivities]
    events = [event for activity in activities for event in activity.events()]
    levels: dict[str, list[Any]] = {"activities": activities, "subactivities": steps, "events": events}
    return levels[level]


def identified(spans: Iterable[Any]) -> list[Any]:
    """An unidentified sound claims no class, so it is neither right nor wrong."""
    return [span for span in spans if span.label != UNIDENTIFIED]


def as_events(spans: Iterable[Any]) -> list[Event]:
    """By onset, and each once: MultiAct repeats an event that two steps share."""
    rows = {
        (span.start, span.end, span.label, getattr(span, "confidence", 1.0)) for span in identified(spans)
    }
    return [
        Event(label=label, start=start, end=end, confidence=score)
        for start, end, label, score in sorted(rows)
    ]


def keyed(events: Iterable[Event]) -> list[Event]:
    return [event.model_copy(update={"label": sound_key(event.label)}) for event in events]
