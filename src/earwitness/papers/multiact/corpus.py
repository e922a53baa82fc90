"""An annotated data set in MultiAct's format. Reading one needs no PyTorch."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from earwitness.errors import EarwitnessError
from earwitness.formats import multiact
from earwitness.formats.multiact import AnnotatedActivity, AnnotatedEvent, AnnotatedStep
from earwitness.ontology.taxonomy import FILE_NAME, Category, Level, Taxonomy, read_taxonomy
from earwitness.store.inputs import name_and_length
from earwitness.timeline import Event
from earwitness.training.recordings import Recordings

if TYPE_CHECKING:
    from earwitness.papers.multiact.features import FeatureTrack

# Annotations may run a little past the end of their audio, but not as far as they would with the wrong file.
MOST_OVERRUN_SECONDS = 5.0


@dataclass(eq=False)
class Recording:
    """Labels and class ids are the taxonomy's. `vectors` keeps the classifiers' inputs, pooled or not."""

    name: str
    split: str
    activities: list[AnnotatedActivity]
    track: "FeatureTrack" = field(init=False)
    vectors: dict[bool, Any] = field(default_factory=dict)
    _pooled: dict[int, "FeatureTrack"] = field(default_factory=dict)

    @cached_property
    def steps(self) -> list[AnnotatedStep]:
        return [step for activity in self.activities for step in activity.subactivities]

    @cached_property
    def event_rows(self) -> list[AnnotatedEvent]:
        """As annotated: an event that two steps share is there twice, as the paper counts it."""
        return [event for activity in self.activities for event in activity.events()]

    @cached_property
    def events(self) -> list[Event]:
        return multiact.events_of(self.activities)

    @property
    def end(self) -> float:
        return max(activity.end for activity in self.activities)

    def check_length(self, audio: Path, seconds: float) -> None:
        if self.end > seconds + MOST_OVERRUN_SECONDS:
            raise EarwitnessError(f"{audio}: lasts {seconds:.0f} s, but is annotated up to {self.end:.0f} s")

    def pooled(self, frames: int) -> "FeatureTrack":
        return self._pooled.get(frames) or self._pooled.setdefault(frames, self.track.pooled(frames))


def recipe_id(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def read_corpus(data: Path) -> tuple[Taxonomy, list[Recording]]:
    """`data` holds train/ and perhaps the other splits and a taxonomy, itself or under multiact/."""
    folder = multiact.find_dataset(data)
    splits = [split for split in multiact.SPLITS if split == "train" or (folder / split).is_dir()]
    recordings = [
        Recording(name, split, [activity for activity in activities if activity.subactivities])
        for split in splits
        for name, activities in multiact.by_recording(multiact.read_split(folder / split)).items()
    ]
    recordings = [recording for recording in recordings if recording.activities]
    if not any(recording.split == "train" for recording in recordings):
        raise EarwitnessError(f"{folder / 'train'}: no activity has sub-activities to learn from")
    taxonomy = read_taxonomy(folder if (folder / FILE_NAME).is_file() else None)
    events = [event for recording in recordings for event in recording.event_rows]
    for label in sorted({event.label for event in events}):
        if taxonomy.find("events", label) is None:
            taxonomy = taxonomy.model_copy(update={"events": (*taxonomy.events, Category(name=label))})
    _number(events, "events", taxonomy, folder)
    for recording in recordings:
        _number(recording.activities, "activities", taxonomy, folder)
        _number(recording.steps, "subactivities", taxonomy, folder)
    return taxonomy, recordings


def _number(rows: Sequence[Any], level: Level, taxonomy: Taxonomy, folder: Path) -> None:
    ids = {label: taxonomy.id_of(level, label) for label in {row.label for row in rows}}
    for row in rows:
        if (class_id := ids[row.label]) is None:
            raise EarwitnessError(f"{folder}: {row.label!r} is not among the {level} of its {FILE_NAME}")
        row.class_id, row.label = class_id, taxonomy.level(level)[class_id].name


def check_dataset(data: Path, audio: Path | None) -> list[Recording]:
    """A data set in MultiAct's format, and its recordings. Gives its training split."""
    recordings = read_corpus(data)[1]
    for split, some in groupby(recordings, lambda recording: recording.split):
        counts = np.sum([(1, len(r.activities), len(r.steps), len(r.event_rows)) for r in some], axis=0)
        print("{}: {} recordings, {} activities, {} sub-activities, {} events".format(split, *counts))
    paths = Recordings(audio).whole([recording.name for recording in recordings]) if audio else []
    for recording, path in zip(recordings, paths, strict=False):
        recording.check_length(path, name_and_length(path)[1] or math.inf)
    return [recording for recording in recordings if recording.split == "train"]


def examples_of(recording: Recording, recipe: str, context: int | None = None) -> int:
    """How many examples the recording has for a recipe: texts, runs of steps, events or sub-activities."""
    if recipe in ("caption", "summary"):
        return sum(bool(getattr(activity, recipe).strip()) for activity in recording.activities)
    if recipe == "sequence":
        return sum(max(1, len(a.subactivities) - context + 1) if context else 1 for a in recording.activities)
    return len(recording.event_rows if recipe.startswith("event") else recording.steps)
