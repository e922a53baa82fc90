"""Annotated recordings, as the recipe reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from earwitness.activities.sounds import within
from earwitness.activities.taxonomy import FILE_NAME, Level, Taxonomy, read_taxonomy
from earwitness.datasets.multiact import AnnotatedActivity, by_recording, events_of, read_split
from earwitness.errors import EarwitnessError
from earwitness.timeline import Activity, Event, Subactivity


@dataclass(frozen=True)
class Example:
    """One recording, with the events of an annotator or of a detector. With no steps, it is elsewhere."""

    name: str
    events: Sequence[Event]
    steps: Sequence[Subactivity] = ()
    activities: Sequence[Activity] = ()
    # The steps of each activity. Times cannot tell: annotators let a step run over into the next activity.
    sequences: Sequence[Sequence[str]] = ()

    @property
    def duration(self) -> float:
        spans: list[Event | Subactivity | Activity] = [*self.events, *self.steps, *self.activities]
        return max((span.end for span in spans), default=0.0)


def condensed(example: Example, step_seconds: float) -> Example:
    """Only the middle of each step, end to end: brief steps keep all their time, and the whole is short."""
    events, steps, now = [], [], 0.0
    for step in example.steps:
        seconds = min(step.end - step.start, step_seconds)
        first = (step.start + step.end - seconds) / 2
        for event in within(example.events, [(first, first + seconds)])[0]:
            events.append(
                Event(label=event.label, start=now + event.start - first, end=now + event.end - first)
            )
        steps.append(Subactivity(label=step.label, start=now, end=now + seconds))
        now += seconds
    return Example(example.name, events, steps)


def taxonomy_of(dataset: Path) -> Taxonomy:
    """The data set's own, or MultiAct's where it has none."""
    return read_taxonomy(dataset if (dataset / FILE_NAME).exists() else None)


def read_examples(dataset: Path, splits: Sequence[str], taxonomy: Taxonomy) -> list[Example]:
    """The recordings of those `splits` that the data set has."""
    return [
        _example(name, activities, taxonomy, dataset / split)
        for split in splits
        if (dataset / split).is_dir()
        for name, activities in by_recording(read_split(dataset / split)).items()
    ]


def _example(name: str, activities: Sequence[AnnotatedActivity], taxonomy: Taxonomy, folder: Path) -> Example:
    def spelt(level: Level, label: str) -> str:
        if category := taxonomy.find(level, label):
            return category.name
        raise EarwitnessError(
            f"{folder}: {name}: {label!r} is not among the {level} of the data set's {FILE_NAME}"
        )

    steps = [
        [
            Subactivity(label=spelt("subactivities", s.label), start=s.start, end=s.end)
            for s in a.subactivities
        ]
        for a in activities
    ]
    return Example(
        name,
        events_of(activities),
        [step for own in steps for step in own],
        [
            Activity(
                label=spelt("activities", a.label),
                start=a.start,
                end=a.end,
                caption=a.caption,
                summary=a.summary,
            )
            for a in activities
        ],
        [[step.label for step in own] for own in steps],
    )
