"""A trained folder as the hierarchy of `describe`.

The paper's models each take some boundaries as given. Here each finds them for the next: sub-activities
come from ActionFormer, or else Conformer-CTC, or else the classifier on fixed windows. Activities are runs
of sub-activities.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from earwitness.activities.recognise import Hierarchy, Structure
from earwitness.audio.decode import Source
from earwitness.errors import EarwitnessError, UsageError
from earwitness.metrics.evaluate.inputs import inside
from earwitness.networks.checkpoints import stored_kind
from earwitness.papers.multiact.captioning import cue
from earwitness.papers.multiact.experiment import RECIPES
from earwitness.papers.multiact.features import HOP_SECONDS, EventFeatures, FeatureSource, FeatureTrack
from earwitness.timeline import Activity, Event, Span, Subactivity, by_onset

# The detector's targets are smoothed and its classes many, so good guesses score far below a half.
LEAST_SCORE = 0.15
CLASSIFIER_WINDOW_SECONDS = 30.0
NEIGHBOURS = 2
LONGEST_PAUSE_SECONDS = 120.0

_Segment = tuple[float, float, str, float]  # start, end, label, score


class TrainedHierarchy(Hierarchy):
    """Where several models do one job, such as two contexts, it uses the best in cross-validation."""

    def __init__(self, folder: Path) -> None:
        self.name, (self.source, nesting) = folder.resolve().name, FeatureSource.load(folder)
        tasks = {task.kind: task for task in RECIPES.values()}
        found = {path: tasks.get(stored_kind(path) or "") for path in sorted(folder.iterdir())}
        self.models: dict[str, Any] = {p.name: task.load(p, self.source) for p, task in found.items() if task}
        self.taxonomy, self.nesting = self.source.taxonomy, normalize(torch.tensor(nesting) + 1, p=1)
        self.detector = self.models.get("subactivity-detector")
        self.sequence, self.classifier = self._best("sequence"), self._best("atten", "crossatten")
        if not (self.detector or self.sequence or self.classifier):
            advice = "also train subactivity-detector, sequence, atten or crossatten into it"
            raise EarwitnessError(f"{folder}: no model in it finds sub-activities; {advice}")

    def _best(self, *prefixes: str) -> Any:
        rivals = [model for name, model in self.models.items() if name.startswith(prefixes)]
        scored = [rival for rival in rivals if rival.validation_score is not None]
        return max(scored or rivals, key=lambda rival: rival.validation_score or 0, default=None)

    @torch.no_grad()
    def build(
        self, events: Sequence[Event], duration: float, audio: Source | None = None, *, start: float = 0.0
    ) -> Structure:
        structure, source = super().build(events, duration, start=start), self.source
        names = {label: self.taxonomy.events_for(label) for label in {event.label for event in events}}
        named = [e.updated(label=names[e.label][0]) for e in events if names[e.label]]
        if isinstance(source, EventFeatures):
            values = source.paint(named, start, duration) if named else None
        elif audio is None:
            raise UsageError(f"{self.name} listens to the audio, so it needs a file, not a pipe or a table")
        else:
            values = source.extract(audio, start, duration) if events else None
        if values is None:  # These models have no class for silence.
            return structure
        track = source.track(values, audio, start)
        own = self.find_events(track, duration, named, events)
        steps = self.find_subactivities(track, duration, own)
        return replace(structure, subactivities=steps, activities=list(self._activities(track, steps, own)))

    def find_events(
        self, track: FeatureTrack, end: float, named: list[Event], heard: Sequence[Event]
    ) -> list[Event]:
        """Events with the taxonomy's labels: detected afresh, or the `heard` ones classified, or `named`."""
        if detector := self.models.get("event-detector"):
            found = detector.find(track, end, max(2000, round(end - track.start)))
            return by_onset(event for event in found if event.confidence >= LEAST_SCORE)
        if (classifier := self.models.get("event-classifier")) and heard:
            names, best = self.taxonomy.names("events"), classifier.probabilities(track, heard).argmax(1)
            pairs = zip(heard, best.tolist(), strict=True)
            return by_onset({Event(label=names[index], start=e.start, end=e.end) for e, index in pairs})
        return named

    def find_subactivities(self, track: FeatureTrack, end: float, events: list[Event]) -> list[Subactivity]:
        names = self.taxonomy.names("subactivities")
        if self.detector:
            rows = _without_overlap(self.detector.find(track, end), track.start, end)
        elif self.sequence:
            pooled = track.pooled(self.sequence.pool)
            found = sorted(self.sequence.decode(pooled.values), key=lambda row: row[1])
            cuts = (min(end, pooled.to_seconds((one[1] + other[1]) / 2)) for one, other in pairwise(found))
            spans = zip(pairwise([track.start, *cuts, end]), found, strict=False)
            rows = [(*span, names[label], score) for span, (label, _, score) in spans]
        else:
            count, rows = max(1, round((end - track.start) / CLASSIFIER_WINDOW_SECONDS)), []
            for first, last in pairwise(np.linspace(track.start, end, count + 1).tolist()):
                vectors = self._vectors(track, [Span(start=first, end=last)], events)
                logits, _ = self.classifier.model([vectors])
                rows.append((first, last, names[logits.argmax()], float(logits.softmax(1).max())))
        return _merged(rows)

    def _vectors(self, track: FeatureTrack, steps: Sequence[Any], events: list[Event]) -> list[torch.Tensor]:
        return [self.classifier.vectors(track, step, inside(events, step)) for step in steps]

    def name_activities(
        self, track: FeatureTrack, steps: list[Subactivity], events: list[Event], runs: list[slice]
    ) -> list[tuple[str, float]]:
        """The likeliest activity of each run of the sub-activities, as its name and its probability."""
        if self.classifier:
            vectors = self._vectors(track, steps, events)
            chances = [self.classifier.model([vectors[run]])[1][0].softmax(0) for run in runs]
        else:
            names = self.taxonomy.names("subactivities")
            votes = [self.nesting[names.index(step.label)] * step.seconds for step in steps]
            chances = [normalize(torch.stack(votes[run]).sum(0), p=1, dim=0) for run in runs]
        return [(self.taxonomy.names("activities")[each.argmax()], float(each.max())) for each in chances]

    def _activities(
        self, track: FeatureTrack, steps: list[Subactivity], events: list[Event]
    ) -> Iterator[Activity]:
        """Each step's activity is judged with its neighbours. Runs of one name are split at long pauses."""
        around = [slice(max(0, index - NEIGHBOURS), index + NEIGHBOURS + 1) for index in range(len(steps))]
        named = self.name_activities(track, steps, events, around)
        pauses = np.cumsum([0, *(b.start - a.end > LONGEST_PAUSE_SECONDS for a, b in pairwise(steps))])
        for (label, _), group in groupby(range(len(steps)), lambda index: (named[index][0], pauses[index])):
            own, chances = zip(*((steps[index], named[index][1]) for index in group), strict=True)
            span = Span(start=own[0].start, end=own[-1].end)
            parts = label, own, inside(events, span)
            texts: Any = dict.fromkeys(("caption", "summary"), cue(self.taxonomy, "subactivities", parts))
            for target in texts.keys() & self.models.keys():
                texts[target] = self.models[target].write(track, span, parts)
            yield Activity(label=label, confidence=round(fmean(chances), 3), **vars(span) | texts)


def _without_overlap(candidates: list[Event], start: float, end: float) -> list[_Segment]:
    """Best first, each candidate keeps its longest part that is still free, if that is over half of it."""
    free = np.ones(math.ceil((end - start) / HOP_SECONDS), bool)
    rows = []
    for one in (candidate for candidate in candidates if candidate.confidence >= LEAST_SCORE):
        low, high = round((one.start - start) / HOP_SECONDS), round((one.end - start) / HOP_SECONDS)
        stretches = low + np.flatnonzero(np.diff(free[low:high], prepend=False, append=False)).reshape(-1, 2)
        a, b = max(stretches.tolist(), key=lambda pair: pair[1] - pair[0], default=(0, 0))
        if b - a > (high - low) / 2:
            free[a:b] = False
            first, last = start + a * HOP_SECONDS, min(end, start + b * HOP_SECONDS)
            rows.append((first, last, one.label, one.confidence))
    return sorted(rows)


def _merged(rows: Sequence[_Segment]) -> list[Subactivity]:
    """Neighbours of one label that touch are one sub-activity."""
    steps: list[Subactivity] = []
    for first, last, label, score in rows:
        start, end, score = round(first, 3), round(last, 3), round(score, 3)
        if steps and (steps[-1].label, steps[-1].end) == (label, start):
            start, score = steps[-1].start, max(score, steps.pop().confidence)
        if end > start:
            steps.append(Subactivity(label=label, start=start, end=end, confidence=score))
    return steps
