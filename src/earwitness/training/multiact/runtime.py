"""A trained folder as the hierarchy of `describe`.

The paper's models each take some boundaries as given. Here each finds them for the next: steps come from
ActionFormer, or else Conformer-CTC, or else the classifier on fixed windows; activities are runs of steps.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earwitness.activities.chapters import find_chapters
from earwitness.activities.hierarchy import Structure
from earwitness.audio.decode import Source
from earwitness.errors import EarwitnessError, UsageError
from earwitness.timeline import Activity, Event, Subactivity
from earwitness.training.multiact import store
from earwitness.training.multiact.cues import cue
from earwitness.training.multiact.features import HOP_SECONDS, EventsFront, Front, Track

# The detector's targets are smoothed and its classes many, so sound guesses score far below a half.
LEAST_SCORE = 0.15
CLASSIFIER_WINDOW_SECONDS = 30.0
NEIGHBOURS = 2
LONGEST_PAUSE_SECONDS = 120.0


def load_hierarchy(folder: Path) -> "TrainedHierarchy":
    front, nesting = store.load_front(folder)
    found = {path.name: store.load_trained(path, front) for path in sorted(folder.iterdir())}
    hierarchy = TrainedHierarchy(folder.resolve().name, front, nesting, {n: m for n, m in found.items() if m})
    if not (hierarchy.detector or hierarchy.sequence or hierarchy.classifier):
        raise EarwitnessError(
            f"{folder}: no model in it finds sub-activities; "
            "also train subactivity-detector, sequence, atten or crossatten into it"
        )
    return hierarchy


def inside(parts: Sequence[Any], span: Any) -> list[Any]:
    """The parts that share at least half of their own length, or of the span's, with the span."""
    return [
        part
        for part in parts
        if min(part.end, span.end) - max(part.start, span.start)
        >= min(part.end - part.start, span.end - span.start) / 2
    ]


class TrainedHierarchy:
    """Of rival models, such as two contexts, it uses the one that did best in cross-validation."""

    def __init__(
        self, name: str, front: Front, nesting: list[list[float]], models: dict[str, store.Trained]
    ) -> None:
        self.name, self.front, self.models = name, front, models
        seconds = torch.tensor(nesting) + 1
        self.nesting = seconds / seconds.sum(1, keepdim=True)
        self.detector = models.get("subactivity-detector")
        self.sequence, self.classifier = self._best("sequence"), self._best("atten", "crossatten")

    def _best(self, *prefixes: str) -> store.Trained | None:
        rivals = [model for name, model in self.models.items() if name.startswith(prefixes)]
        return max(rivals, key=lambda rival: -math.inf if rival.merit is None else rival.merit, default=None)

    @torch.no_grad()
    def build(
        self, events: Sequence[Event], duration: float, audio: Source | None = None, *, start: float = 0.0
    ) -> Structure:
        structure = Structure(chapters=find_chapters(events, duration, start))
        front, named = self.front, self._renamed(events)
        if isinstance(front, EventsFront):
            values = front.paint(named, start, duration) if named else None
        elif audio is None:
            raise UsageError(f"{self.name} listens to the audio, so it needs a file, not a pipe or a table")
        else:
            values = front.extract(audio, start, duration) if events else None
        if values is None:  # These models have no class for silence.
            return structure
        track = front.track(values, audio, start)
        own = self.find_events(track, duration, named, events)
        steps = self.find_steps(track, duration, own)
        return replace(structure, subactivities=steps, activities=self._activities(track, steps, own))

    def _renamed(self, events: Sequence[Event]) -> list[Event]:
        names = {label: self.front.taxonomy.events_for(label) for label in {event.label for event in events}}
        return [
            event.model_copy(update={"label": names[event.label][0]})
            for event in events
            if names[event.label]
        ]

    def find_events(
        self, track: Track, end: float, named: list[Event], heard: Sequence[Event]
    ) -> list[Event]:
        """Events in the taxonomy's terms: found afresh, or the `heard` ones classified, or just `named`."""
        if detector := self.models.get("event-detector"):
            rows = detector.task.find(detector.model, track, end, max(2000, round(end - track.start)))
            rows = rows[rows[:, 3] >= LEAST_SCORE, :3].tolist()
        elif (classifier := self.models.get("event-classifier")) and heard:
            spans = sorted({(event.start, event.end) for event in heard})
            labels = classifier.task.probabilities(classifier.model, track, spans).argmax(1).tolist()
            rows = [(*span, label) for span, label in zip(spans, labels, strict=True)]
        else:
            return named
        names = self.front.taxonomy.names("events")
        return [Event(label=names[int(label)], start=first, end=last) for first, last, label in sorted(rows)]

    def find_steps(self, track: Track, end: float, events: Sequence[Event]) -> list[Subactivity]:
        if self.detector:
            rows = _without_overlap(
                self.detector.task.find(self.detector.model, track, end), track.start, end
            )
        elif self.sequence:
            onsets = self.sequence.task.onsets(self.sequence.model, track)
            edges = [track.start, *(min(end, (a[0] + b[0]) / 2) for a, b in pairwise(onsets)), end]
            rows = [
                (*span, label, score)
                for span, (_, label, score) in zip(pairwise(edges), onsets, strict=False)
            ]
        else:
            count = max(1, round((end - track.start) / CLASSIFIER_WINDOW_SECONDS))
            edges = np.linspace(track.start, end, count + 1).tolist()
            windows = [Subactivity(label="", start=first, end=last) for first, last in pairwise(edges)]
            rows = []
            for window, vectors in zip(windows, self._vectors(track, windows, events), strict=True):
                score, label = self._logits([vectors])[0][0].softmax(0).max(0)
                rows.append((window.start, window.end, int(label), float(score)))
        return _merged(rows, self.front.taxonomy.names("subactivities"))

    def _vectors(self, track: Track, steps: Sequence[Subactivity], events: Sequence[Event]) -> list[Tensor]:
        assert self.classifier
        return [self.classifier.task.vectors(track, step, inside(events, step)) for step in steps]

    def _logits(self, vectors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        assert self.classifier
        return self.classifier.task.logits(self.classifier.model, [vectors])

    def name_activities(
        self, track: Track, steps: Sequence[Subactivity], events: Sequence[Event], runs: Sequence[slice]
    ) -> list[tuple[str, float]]:
        """The likeliest activity of each run of steps, with its probability."""
        if self.classifier:
            vectors = self._vectors(track, steps, events)
            chances = [self._logits(vectors[run])[1][0].softmax(0) for run in runs]
        else:
            ids = [self.front.taxonomy.id_of("subactivities", step.label) for step in steps]
            votes = self.nesting[ids] * torch.tensor([step.end - step.start for step in steps])[:, None]
            chances = [votes[run].sum(0) / votes[run].sum() for run in runs]
        names = self.front.taxonomy.names("activities")
        return [(names[int(chance.argmax())], float(chance.max())) for chance in chances]

    def _activities(
        self, track: Track, steps: Sequence[Subactivity], events: Sequence[Event]
    ) -> list[Activity]:
        if not steps:
            return []
        around = [slice(max(0, index - NEIGHBOURS), index + NEIGHBOURS + 1) for index in range(len(steps))]
        pauses = np.cumsum([0, *(b.start - a.end > LONGEST_PAUSE_SECONDS for a, b in pairwise(steps))])
        named = zip(steps, self.name_activities(track, steps, events, around), pauses, strict=True)
        activities = []
        for (label, _), group in groupby(named, lambda row: (row[1][0], row[2])):
            own, chances = zip(*((step, chance) for step, (_, chance), _ in group), strict=True)
            activity = Activity(
                label=label, start=own[0].start, end=own[-1].end, confidence=round(fmean(chances), 3)
            )
            texts = {
                target: self._text(target, track, activity, own, events) for target in ("caption", "summary")
            }
            activities.append(activity.model_copy(update=texts))
        return activities

    def _text(
        self,
        target: str,
        track: Track,
        activity: Activity,
        steps: Sequence[Subactivity],
        events: Sequence[Event],
    ) -> str:
        if not (writer := self.models.get(target)):
            return cue(self.front.taxonomy, "subactivities", activity.label, [step.label for step in steps])
        features = Track(track.span(activity.start, activity.end)).pooled(writer.task.pool).values
        own_cue = writer.task.cue(activity.label, steps, inside(events, activity))
        return writer.task.write(writer.model, [features], [own_cue])[0]


Row = tuple[float, float, int, float]


def _without_overlap(candidates: np.ndarray, start: float, end: float) -> list[Row]:
    """Best first, each candidate takes the longest stretch of itself still free, if that is most of it."""
    free = np.ones(math.ceil((end - start) / HOP_SECONDS), bool)
    rows = []
    for first, last, label, score in candidates[candidates[:, 3] >= LEAST_SCORE].tolist():
        low, high = round((first - start) / HOP_SECONDS), round((last - start) / HOP_SECONDS)
        stretches = low + np.flatnonzero(np.diff(free[low:high], prepend=False, append=False)).reshape(-1, 2)
        a, b = max(stretches.tolist(), key=lambda pair: pair[1] - pair[0], default=(0, 0))
        if b - a > (high - low) / 2:
            free[a:b] = False
            rows.append((start + a * HOP_SECONDS, min(end, start + b * HOP_SECONDS), int(label), score))
    return sorted(rows)


def _merged(rows: Sequence[Row], names: Sequence[str]) -> list[Subactivity]:
    """Neighbours of one label that touch are one step."""
    steps: list[Subactivity] = []
    for start, end, label, score in rows:
        step = Subactivity(
            label=names[label], start=round(start, 3), end=round(end, 3), confidence=round(score, 3)
        )
        if steps and (steps[-1].label, steps[-1].end) == (step.label, step.start):
            update = {"end": step.end, "confidence": max(step.confidence, steps[-1].confidence)}
            steps[-1] = steps[-1].model_copy(update=update)
        elif step.end > step.start:
            steps.append(step)
    return steps
