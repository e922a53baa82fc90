"""Annotated recordings as the recipe reads them, and simulated ones with a detector's errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from earwitness.formats.multiact import AnnotatedActivity, events_of
from earwitness.ontology.classes import ancestors, known_classes
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.timeline import Activity, Event, Span, Subactivity, within
from earwitness.training.recordings import read_annotations

SCENE_SECONDS = 180.0
# People talk and play music wherever they are, so these sounds do not identify a place.
BACKGROUND = ("speech", "man speaking", "woman speaking", "child speaking", "music")


@dataclass(frozen=True)
class AnnotatedRecording:
    """One recording, with an annotator's or a detector's events. One with no steps is from another place."""

    name: str
    events: Sequence[Event]
    steps: Sequence[Subactivity] = ()
    activities: Sequence[Activity] = ()
    # The steps of each activity. Times do not give them: an annotated step may run into the next activity.
    sequences: Sequence[Sequence[str]] = ()

    @property
    def duration(self) -> float:
        spans: list[Span] = [*self.events, *self.steps, *self.activities]
        return max((span.end for span in spans), default=0.0)


def condensed(example: AnnotatedRecording, step_seconds: float) -> AnnotatedRecording:
    """A short copy to render: the middle `step_seconds` of each step, end to end."""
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


def read_examples(dataset: Path, splits: Sequence[str], taxonomy: Taxonomy) -> list[AnnotatedRecording]:
    """The recordings of those `splits` that the data set has."""
    return [
        _example(name, activities)
        for split in splits
        if (dataset / split).is_dir()
        for name, activities in read_annotations(dataset / split, taxonomy).items()
    ]


def _example(name: str, activities: Sequence[AnnotatedActivity]) -> AnnotatedRecording:
    steps = [Subactivity(**vars(step)) for one in activities for step in one.subactivities]
    wholes = [Activity(**vars(one)) for one in activities]
    sequences = [[step.label for step in one.subactivities] for one in activities]
    return AnnotatedRecording(name, events_of(activities), steps, wholes, sequences)


def misheard(example: AnnotatedRecording, taxonomy: Taxonomy, rng: Generator) -> AnnotatedRecording:
    """The example as an imperfect detector hears it: misses, confusions, broader classes and false alarms."""
    labels = sorted({event.label for event in example.events})
    names = {label: getattr(taxonomy.find("events", label), "heard_as", ()) or [label] for label in labels}
    # A detector errs in the same way all through one recording.
    label_shares = {label: rng.dirichlet(1 / np.arange(1, len(names[label]) + 1)) for label in labels}
    miss_rates = {label: rng.beta(1, 3) for label in labels}
    confusion, vagueness = rng.uniform(0, 0.25), rng.uniform(0, 0.6)
    heard = []
    for event in example.events:
        for start, end in _broken(event.start, event.end, rng):
            if rng.random() < miss_rates[event.label]:
                continue
            if rng.random() < confusion:
                label = _pick(names[_pick(labels, rng)], rng)
            else:
                label = names[event.label][int(rng.multinomial(1, label_shares[event.label]).argmax())]
            if rng.random() < vagueness:
                label = [*ancestors(label), label][0]
            heard.append(Event(label=label, start=start, end=end))
    marks_of = {category.name: category.marks for category in taxonomy.subactivities}
    for step in example.steps:
        marks = [mark[0] for mark in marks_of[step.label] if len(mark) == 1]
        if marks and rng.random() < 0.4:
            heard += _on_and_off(_pick(marks, rng), step.start, step.end, rng.uniform(0.2, 0.9), rng)
    return replace(example, events=[*heard, *_noise(example.duration, rng)])


def marked_scene(mark: Sequence[str], everyday: Sequence[str], rng: Generator) -> list[Event]:
    """A simulated step or activity, made from one of its taxonomy marks and a few `everyday` sounds.

    A mark's first label fills much of the time; the others may come only now and then.
    """
    events = _noise(SCENE_SECONDS, rng) + _on_and_off(mark[0], 0, SCENE_SECONDS, rng.uniform(0.2, 1), rng)
    for label in mark[1:]:
        events += _on_and_off(label, 0, SCENE_SECONDS, _any_share(rng), rng, longest_seconds=2)
    for start in rng.uniform(0, SCENE_SECONDS - 1, rng.integers(8) if everyday else 0):
        events.append(Event(label=_pick(everyday, rng), start=start, end=start + 0.5))
    return events


def scene_elsewhere(taxonomy: Taxonomy, rng: Generator) -> AnnotatedRecording:
    """A negative example for the place classifier: a few of the detector's classes at random."""
    marks = {label for step in taxonomy.subactivities for label in step.heard_as}
    labels = [sound.label for sound in known_classes() if sound.label not in marks]
    events = _noise(SCENE_SECONDS, rng)
    shared = rng.uniform() if taxonomy.heard_elsewhere else 0
    for _ in range(rng.geometric(0.4)):
        label = _pick(taxonomy.heard_elsewhere if rng.random() < shared else labels, rng)
        share = rng.uniform(0.5, 1) if rng.random() < 0.5 else _any_share(rng)
        events += _on_and_off(label, 0, SCENE_SECONDS, share, rng)
    return AnnotatedRecording("elsewhere", events)


def _any_share(rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(0.03), np.log(0.7))))


def _pick(labels: Sequence[str], rng: Generator) -> str:
    return labels[int(rng.integers(len(labels)))]


def _broken(start: float, end: float, rng: Generator) -> Iterator[tuple[float, float]]:
    """The pieces into which a detector breaks a long sound."""
    while start < end:
        stop = min(end, start + 1 + rng.exponential(10))
        yield start, stop
        start = stop + rng.exponential(0.5)


def _on_and_off(
    label: str, start: float, end: float, share: float, rng: Generator, longest_seconds: float = 20
) -> list[Event]:
    usual_seconds = np.exp(rng.uniform(np.log(0.5), np.log(longest_seconds)))
    events = []
    while (start := start + rng.exponential(usual_seconds * (1 - share) / share)) < end:
        stop = min(end, start + 0.2 + rng.exponential(usual_seconds))
        events.append(Event(label=label, start=start, end=stop))
        start = stop
    return events


def _noise(seconds: float, rng: Generator) -> list[Event]:
    """False alarms of every class, up to three a minute, and at times a voice or a radio."""
    labels = [sound.label for sound in known_classes()]
    events = []
    for start in rng.uniform(0, seconds, rng.poisson(rng.uniform(0, 3) * seconds / 60)):
        events.append(Event(label=_pick(labels, rng), start=start, end=start + 0.2 + rng.exponential(1)))
    for start in np.arange(0, seconds, SCENE_SECONDS):
        if rng.random() < 0.25:
            end = min(seconds, start + SCENE_SECONDS)
            events += _on_and_off(_pick(BACKGROUND, rng), start, end, rng.uniform(0.1, 1), rng)
    return events
