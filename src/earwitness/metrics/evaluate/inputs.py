"""Reads what is to be scored: tables, MultiAct's splits, timelines and plain values."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from earwitness.captioning.relations import kind_of
from earwitness.errors import EarwitnessError, UsageError, checked
from earwitness.formats import event_tables, label_tables, multiact
from earwitness.io.names import match_names
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level
from earwitness.saved import read_timeline
from earwitness.store.inputs import files_under
from earwitness.timeline import UNIDENTIFIED, Event, Span, Timeline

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
                self.timelines = {name[:-5]: read_timeline(f) for name, f in _files(path, ".json").items()}
                if not self.timelines:
                    cause = "holds neither timelines (describe --format json) nor hierarchical.json"
                    raise EarwitnessError(f"{path}: {cause}")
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

    @property
    def is_grounding(self) -> bool:
        """Whether it is AudioGrounding's table, which has both captions and timestamps."""
        return bool(self.table and label_tables.is_grounding(self.table))

    def values(self, kind: Any) -> dict[str, Any]:
        """The plain values, each checked to be of this type. A list's items are named by their index."""
        plain = {key: one.tolist() if hasattr(one, "tolist") else one for key, one in self._values.items()}
        return {str(key): checked(kind, one, f"{self.name}[{key!r}]") for key, one in plain.items()}

    def captions(self, field: str) -> dict[str, list[str]]:
        """Each clip's texts. `field` is "caption" or "summary"."""
        if self.table:
            clips = label_tables.read_captions(self.table)
            uses = Counter(clip.name for clip in clips)
            names = (f"{c.name}_{c.start_seconds or 0:g}" if uses[c.name] > 1 else c.name for c in clips)
            return {name: clip.captions for name, clip in zip(names, clips, strict=True)}
        if self.timelines:
            return {
                name: [one.summary if field == "summary" else " ".join(each.text for each in one.captions)]
                for name, one in self.timelines.items()
            }
        plain = {name: _listed(texts) for name, texts in self.values(str | list[str]).items()}
        return plain | {activity.id: [getattr(activity, field)] for activity in self.activities}

    def estimated_captions(self, field: str, reference: "Side") -> dict[str, str]:
        """Each clip's one text. A MultiAct activity gets that of the activity that overlaps it most."""
        texts = {}
        for true, timeline in reference._by_activity(self.timelines):
            found = [(own.overlap(true), getattr(own, field)) for own in timeline.activities]
            texts[true.id] = max((pair for pair in found if pair[0] > 0), default=(0, ""))[1]
        for name, captions in {} if texts else self.captions(field).items():
            if len(set(captions)) > 1:
                cause = f"{name!r} has {len(captions)} captions, but an estimate has one"
                raise EarwitnessError(f"{self.name}: {cause}")
            texts[name] = "".join(captions[:1])
        return texts

    def timestamps(self, notes: list[str]) -> dict[str, list[Event]]:
        """Each clip's events or, in AudioGrounding, the timed phrases of all its captions."""
        timed: dict[str, list[Event]] = {}
        for caption in label_tables.read_grounding(self.table) if self.table and self.is_grounding else ():
            timed.setdefault(caption.youtube_id, []).extend(caption.events)
        return timed or self.spans("events", notes)

    def spans(self, level: Level, notes: list[str]) -> dict[str, list[Event]]:
        """Each recording's labelled spans. An unidentified sound claims no class, and is left out."""
        if self.table:
            own: list[str] = []
            recordings = event_tables.read_events(self.table, own, tier=TIERS[level], any_scale=True)
            notes += [f"{self.name}: {note}" for note in own]
            return {name: [e for e in some if e.label != UNIDENTIFIED] for name, some in recordings.items()}
        if self.timelines:
            return {name: _as_events(getattr(timeline, level)) for name, timeline in self.timelines.items()}
        rows = self.values(list[tuple[float, float, Label] | tuple[float, float, Label, float] | Event])
        plain = {name: _as_events(map(self._event, some)) for name, some in rows.items()}
        annotated = multiact.by_recording(self.activities)
        return plain | {name: _as_events(members(some, level)) for name, some in annotated.items()}

    def classes(self, level: Level) -> dict[str, dict[str, float]]:
        """Each item's labels with their scores. In a timeline, a label takes its highest confidence."""
        items = {item.id: {item.label: 1.0} for item in members(self.activities, level)}
        if self.table:
            items = label_tables.read_labels(self.table, TIERS[level])
        for name, timeline in self.timelines.items():
            rising = sorted(getattr(timeline, level), key=lambda span: span.confidence)
            items[name] = {span.label: span.confidence for span in rising}
        plain = {} if self.timelines else self.values(Label | list[Label] | dict[Label, float])
        for name, one in plain.items():
            items[name] = one if isinstance(one, dict) else dict.fromkeys(_listed(one), 1.0)
        return {name: {str(k): v for k, v in one.items() if k != UNIDENTIFIED} for name, one in items.items()}

    def sequences(self, notes: list[str], reference: "Side | None" = None) -> dict[str, list[str]]:
        """Each item's steps. Against MultiAct, timed steps go to the activities that they fall in."""
        if self.timelines or (self.table and event_tables.is_event_table(self.table)):
            timed = self.spans("subactivities", notes)
            pairs = reference._by_activity(timed) if reference else []
            timed = {activity.id: inside(steps, activity) for activity, steps in pairs} or timed
            return {name: [step.label for step in steps] for name, steps in timed.items()}
        if self.table:
            return label_tables.read_sequences(self.table)
        plain = {name: list(map(str, steps)) for name, steps in self.values(list[Label]).items()}
        return plain | {one.id: [step.label for step in one.subactivities] for one in self.activities}

    def durations(self) -> dict[str, float]:
        return label_tables.read_durations(self.table) if self.table else self.values(float)

    def _by_activity(self, recordings: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """Each of MultiAct's activities, paired with the entry that `recordings` has for its recording."""
        names = match_names(sorted({activity.recording for activity in self.activities}), list(recordings))
        return [(one, recordings[names[one.recording]]) for one in self.activities if one.recording in names]

    def _event(self, row: Any) -> Event:
        if isinstance(row, Event):
            return row
        if not 0 <= row[0] <= row[1] < float("inf"):
            raise UsageError(f"{self.name}: {row} is not (start, end, label), with 0 <= start <= end")
        return Event(start=row[0], end=row[1], label=str(row[2]), confidence=(*row, 1.0)[3])


def read_frames(path: Path, names: list[str], labels: list[str]) -> dict[str, label_tables.FrameScores]:
    """Each named recording's frame scores, from one table or from a folder of them."""
    files = {"" if len(names) == 1 else path.name: path}
    if path.is_dir():
        files = _files(path, ".scores.tsv") or _files(path, ".tsv", ".csv")
    pairs = match_names(names, list(files))
    if missing := [name for name in names if name not in pairs]:
        raise EarwitnessError(f"{path}: holds no frame scores for {missing[0]!r}")
    return {name: label_tables.read_frame_scores(files[pairs[name]], labels, sound_key) for name in names}


def members(activities: Iterable[multiact.AnnotatedActivity], level: Level) -> list[Any]:
    """The annotated rows of one level. An event that two steps share is listed twice."""
    if level == "events":
        return [event for activity in activities for event in activity.events()]
    return [*activities] if level == "activities" else [step for a in activities for step in a.subactivities]


def inside(parts: Iterable[Any], whole: Any) -> list[Any]:
    """The spans that are simultaneous with `whole`, by the rule that captions use."""
    span = Span(start=whole.start, end=whole.end)
    return [part for part in parts if kind_of(span, part) == "simultaneous"]


def _files(folder: Path, *endings: str) -> dict[str, Path]:
    found = (file for file in files_under(folder) if file.name.lower().endswith(endings))
    return {file.relative_to(folder).as_posix(): file for file in found}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_events(spans: Iterable[Any]) -> list[Event]:
    """Sorted by onset, and each once: MultiAct repeats an event that two steps share."""
    named = (span for span in spans if span.label != UNIDENTIFIED)
    rows = {(span.start, span.end, span.label, getattr(span, "confidence", 1.0)) for span in named}
    return [Event(label=label, start=a, end=b, confidence=score) for a, b, label, score in sorted(rows)]
