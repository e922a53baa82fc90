"""What may be scored: tables, MultiAct's splits, timelines, and plain values."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from earwitness.errors import EarwitnessError, UsageError, checked
from earwitness.formats import multiact
from earwitness.formats.event_tables import read_events
from earwitness.io.names import match_names
from earwitness.ontology.taxonomy import Level
from earwitness.saved import read_timeline
from earwitness.store import inputs
from earwitness.timeline import UNIDENTIFIED, Event, Timeline

TIERS = {"events": "events", "subactivities": "steps", "activities": "activities"}
Label = str | int


class Side:
    """The reference or the estimate. It holds `activities`, `timelines`, a `table` or else plain values."""

    def __init__(self, source: Any, role: str) -> None:
        self.activities: list[multiact.AnnotatedActivity] = []
        self.timelines: dict[str, Timeline] = {}
        self.name, self.table, self._values = role, None, {}
        if isinstance(source, str | os.PathLike):
            self.name, path = str(source), Path(source)
            folder = path.parent if path.name in (multiact.HIERARCHY_FILE, multiact.CAPTION_FILE) else path
            if (folder / multiact.HIERARCHY_FILE).is_file():
                self.activities = multiact.read_split(folder)
            elif path.is_dir():
                self.timelines = {n[:-5]: read_timeline(f) for n, f in files_under(path, ".json").items()}
                if not self.timelines:
                    raise EarwitnessError(
                        f"{path}: holds neither timelines (describe --format json) nor hierarchical.json"
                    )
            elif path.suffix.lower() == ".json":
                self.timelines = {(one := read_timeline(path)).source: one}
            else:
                self.table = path
        elif isinstance(source, Iterable):
            source = [source] if isinstance(source, Timeline) else source
            self._values = dict(source.items() if isinstance(source, Mapping) else enumerate(source))
            found = {key: one for key, one in self._values.items() if isinstance(one, Timeline)}
            self.timelines = {key if isinstance(key, str) else one.source: one for key, one in found.items()}
        else:
            raise UsageError(f"the {role} is a path, a timeline, a dict or a list, not {source!r}")

    def values(self, kind: Any) -> dict[str, Any]:
        """The plain values, each checked to be of this type. A list's are named by their place."""
        plain = {key: one.tolist() if hasattr(one, "tolist") else one for key, one in self._values.items()}
        return {str(key): checked(kind, one, f"{self.name}[{key!r}]") for key, one in plain.items()}

    def spans(self, level: Level, notes: list[str]) -> dict[str, list[Event]]:
        """Each recording's labelled spans at one level."""
        if self.table:
            own: list[str] = []
            recordings = read_events(self.table, own, tier=TIERS[level], any_scale=True)
            notes += [f"{self.name}: {note}" for note in own]
            return {name: identified(events) for name, events in recordings.items()}
        if self.timelines:
            return {name: _as_events(getattr(timeline, level)) for name, timeline in self.timelines.items()}
        rows = self.values(list[tuple[float, float, Label] | tuple[float, float, Label, float] | Event])
        groups = {
            name: members(group, level) for name, group in multiact.by_recording(self.activities).items()
        }
        groups |= {name: [self._event(row) for row in some] for name, some in rows.items()}
        return {name: _as_events(spans) for name, spans in groups.items()}

    def by_activity(self, recordings: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """Each of MultiAct's activities, with what `recordings` has for its recording, where it has any."""
        names = match_names(sorted({activity.recording for activity in self.activities}), list(recordings))
        return [(one, recordings[names[one.recording]]) for one in self.activities if one.recording in names]

    def _event(self, row: Any) -> Event:
        if isinstance(row, Event):
            return row
        if not 0 <= row[0] <= row[1] < float("inf"):
            raise UsageError(f"{self.name}: {row} is not (start, end, label), with 0 <= start <= end")
        return Event(start=row[0], end=row[1], label=str(row[2]), confidence=(*row, 1.0)[3])


def files_under(folder: Path, *endings: str) -> dict[str, Path]:
    found = (file for file in inputs.files_under(folder) if file.name.lower().endswith(endings))
    return {file.relative_to(folder).as_posix(): file for file in found}


def members(activities: list[multiact.AnnotatedActivity], level: Level) -> list[Any]:
    if level == "events":
        return [event for activity in activities for event in activity.events()]
    return [*activities] if level == "activities" else [step for a in activities for step in a.subactivities]


def identified(spans: Iterable[Any]) -> list[Any]:
    """An unidentified sound claims no class, so it is neither right nor wrong."""
    return [span for span in spans if span.label != UNIDENTIFIED]


def _as_events(spans: Iterable[Any]) -> list[Event]:
    """By onset, and each once: MultiAct repeats an event that two steps share."""
    rows = sorted({(s.start, s.end, s.label, getattr(s, "confidence", 1.0)) for s in identified(spans)})
    return [Event(label=label, start=start, end=end, confidence=score) for start, end, label, score in rows]
