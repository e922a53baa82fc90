"""Annotated recordings as the recipe reads them, and copies with the faults of a detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import AnnotatedActivity, by_recording, events_of, read_split
from earwitness.ontology.classes import ancestors, known_classes
from earwitness.ontology.taxonomy import FILE_NAME, Level, Taxonomy, read_taxonomy
from earwitness.timeline import Activity, Event, Span, Subactivity, within

SCENE_SECONDS = 180.0
# People talk and play music wherever they are, so these say nothing of the place.
COMPANY = ("speech", "man speaking", "woman speaking", "child speaking", "music")


@dataclass(frozen=True)
class AnnotatedRecording:
    """One recording, with an annotator's or a detector's events. One with no steps is from another place."""

    name: str
    events: Sequence[Event]
    steps: Sequence[Subactivity] = ()
    activities: Sequence[Activity] = ()
    # The steps of each activity. Times cannot tell: annotators let a step run over into the next activity.
    sequences: Sequence[Sequence[str]] = ()

    @property
    def duration(self) -> float:
        spans: list[Span] = [*self.events, *self.steps, *self.activities]
        return max((span.end for span in spans), default=0.0)


def condensed(example: AnnotatedRecording, step_seconds: float) -> AnnotatedRecording:
    """Only the middle of each step, end to end: brief steps keep all their time, and the whole is short."""
    events, steps, now = [], [], 0.0
    for step in example.steps:
        seconds = min(step.end - step.start, step_seconds)
        first = (step.start + step.end - seconds) / 2
        for event in within(example.events, [(first, first + seconds)])[0]:
            start, end = now + event.start - first, now + event.end - first
            events.append(Event(label=event.label, start=start, end=end))
        steps.append(Subactivity(label=step.label, start=now, end=now + seconds))
        now += seconds
    return AnnotatedRecording(example.name, events, steps)


def taxonomy_of(dataset: Path) -> Taxonomy:
    """The data set's own, or MultiAct's where it has none."""
    return read_taxonomy(dataset if (dataset / FILE_NAME).exists() else None)


def read_examples(dataset: Path, splits: Sequence[str], taxonomy: Taxonomy) -> list[AnnotatedRecording]:
    """The recordings of those `splits` that the data set has."""
    return [
        _example(name, activities, taxonomy, dataset / split)
        for split in splits
        if (dataset / split).is_dir()
        for name, activities in by_recording(read_split(dataset / split)).items()
    ]


def _example(
    name: str, activities: Sequence[AnnotatedActivity], taxonomy: Taxonomy, folder: Path
) -> AnnotatedRecording:
    def spelt(level: Level, label: str) -> str:
        if category := taxonomy.find(level, label):
            return category.name
        raise EarwitnessError(f"{folder}: {name}: {label!r} is not among the {level} of its {FILE_NAME}")

    def span(kind: Any, level: Level, row: Any) -> Any:
        return kind(**vars(row) | {"label": spelt(level, row.label)})

    steps = [[span(Subactivity, "subactivities", step) for step in one.subactivities] for one in activities]
    wholes = [span(Activity, "activities", one) for one in activities]
    sequences = [[step.label for step in own] for own in steps]
    return AnnotatedRecording(name, events_of(activities), list(chain(*steps)), wholes, sequences)


def as_misheard(
    example: AnnotatedRecording, taxonomy: Taxonomy, rng: np.random.Generator
) -> AnnotatedRecording:
    """The example as an imperfect detector hears it: misses, confusions, broader classes and false alarms."""
    labels = sorted({event.label for event in example.events})
    names = {label: _heard_as(label, taxonomy) for label in labels}
    # A detector errs in the same way all through one recording.
    habits = {label: rng.dirichlet(1 / np.arange(1, len(names[label]) + 1)) for label in labels}
    deafness = {label: rng.beta(1, 3) for label in labels}
    confusion, vagueness = rng.uniform(0, 0.25), rng.uniform(0, 0.6)
    heard = []
    for event in example.events:
        for start, end in _broken(event.start, event.end, rng):
            if rng.random() < deafness[event.label]:
                continue
            if rng.random() < confusion:
                label = _pick(names[_pick(labels, rng)], rng)
            else:
                label = names[event.label][int(rng.multinomial(1, habits[event.label]).argmax())]
            if rng.random() < vagueness:
                label = [*ancestors(label), label][0]
            heard.append(Event(label=label, start=start, end=end))
    for step in example.steps:
        marks = _marks(step.label, taxonomy)
        if marks and rng.random() < 0.4:
            heard += _on_and_off(_pick(marks, rng), step.start, step.end, rng.uniform(0.2, 0.9), rng)
    return replace(example, events=[*heard, *_noise(example.duration, rng)])


def marked_scene(mark: Sequence[str], everyday: Sequence[str], rng: np.random.Generator) -> list[Event]:
    """A step or activity known only by one of its marks, with a few `everyday` sounds of the place.

    A mark's first label fills much of the time; the others may come only now and then.
    """
    events = _noise(SCENE_SECONDS, rng) + _on_and_off(mark[0], 0, SCENE_SECONDS, rng.uniform(0.2, 1), rng)
    for label in mark[1:]:
        events += _on_and_off(label, 0, SCENE_SECONDS, _any_share(rng), rng, longest_seconds=2)
    for start in rng.uniform(0, SCENE_SECONDS - 1, rng.integers(8) if everyday else 0):
        events.append(Event(label=_pick(everyday, rng), start=start, end=start + 0.5))
    return events


def scene_elsewhere(taxonomy: Taxonomy, rng: np.random.Generator) -> AnnotatedRecording:
    """A few of the detector's sounds at random, so that a sound counts as far as it is commoner here."""
    marks = {label for step in taxonomy.subactivities for label in step.heard_as}
    labels = [sound.label for sound in known_classes() if sound.label not in marks]
    events = _noise(SCENE_SECONDS, rng)
    shared = rng.uniform() if taxonomy.heard_elsewhere else 0
    for _ in range(rng.geometric(0.4)):
        label = _pick(taxonomy.heard_elsewhere if rng.random() < shared else labels, rng)
        share = rng.uniform(0.5, 1) if rng.random() < 0.5 else _any_share(rng)
        events += _on_and_off(label, 0, SCENE_SECONDS, share, rng)
    return AnnotatedRecording("elsewhere", events)


def _any_share(rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(0.03), np.log(0.7))))


def _heard_as(label: str, taxonomy: Taxonomy) -> Sequence[str]:
    event = taxonomy.find("events", label)
    return event.heard_as if event and event.heard_as else [label]


def _marks(step: str, taxonomy: Taxonomy) -> list[str]:
    kind = taxonomy.find("subactivities", step)
    return [mark[0] for mark in kind.marks if len(mark) == 1] if kind else []


def _pick(labels: Sequence[str], rng: np.random.Generator) -> str:
    return labels[int(rng.integers(len(labels)))]


def _broken(start: float, end: float, rng: np.random.Generator) -> Iterator[tuple[float, float]]:
    """A long sound is heard in pieces."""
    while start < end:
        stop = min(end, start + 1 + rng.exponential(10))
        yield start, stop
        start = stop + rng.exponential(0.5)


def _on_and_off(
    label: str, start: float, end: float, share: float, rng: np.random.Generator, longest_seconds: float = 20
) -> list[Event]:
    usual_seconds = np.exp(rng.uniform(np.log(0.5), np.log(longest_seconds)))
    events = []
    while (start := start + rng.exponential(usual_seconds * (1 - share) / share)) < end:
        stop = min(end, start + 0.2 + rng.exponential(usual_seconds))
        events.append(Event(label=label, start=start, end=stop))
        start = stop
    return events


def _noise(seconds: float, rng: np.random.Generator) -> list[Event]:
    """False alarms of every class, up to three a minute, and at times a voice or a radio."""
    labels = [sound.label for sound in known_classes()]
    events = []
    for start in rng.uniform(0, seconds, rng.poisson(rng.uniform(0, 3) * seconds / 60)):
        events.append(Event(label=_pick(labels, rng), start=start, end=start + 0.2 + rng.exponential(1)))
    for start in np.arange(0, seconds, SCENE_SECONDS):
        if rng.random() < 0.25:
            end = min(seconds, start + SCENE_SECONDS)
            events += _on_and_off(_pick(COMPANY, rng), start, end, rng.uniform(0.1, 1), rng)
    return events
