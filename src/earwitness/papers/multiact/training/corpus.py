"""An annotated data set, its audio, and the cache of its features."""

import hashlib
import json
import wave
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from earwitness.errors import EarwitnessError, UsageError
from earwitness.formats import multiact
from earwitness.formats.multiact import AnnotatedActivity, AnnotatedEvent, AnnotatedStep
from earwitness.io.writes import atomic_path
from earwitness.networks.features import cached, file_key
from earwitness.ontology.taxonomy import FILE_NAME, Category, Level, Taxonomy, read_taxonomy
from earwitness.papers.multiact.features import EventFeatures, FeatureSource, FeatureTrack
from earwitness.timeline import Event
from earwitness.training.clips import read_clips
from earwitness.training.reporting import announce
from earwitness.training.synthesis import LEVELS_DB, Kitchen

# Annotations may run a little past the end of their audio, but not as they would with the wrong file.
MOST_OVERRUN_SECONDS = 5.0


@dataclass(eq=False)
class Recording:
    """Labels and class ids are the taxonomy's. `memo` keeps what a task derives from the track."""

    name: str
    split: str
    activities: list[AnnotatedActivity]
    track: FeatureTrack = field(init=False)
    memo: dict[Any, Any] = field(default_factory=dict)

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

    def pooled(self, frames: int) -> FeatureTrack:
        if frames not in self.memo:
            self.memo[frames] = self.track.pooled(frames)
        return self.memo[frames]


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


def render_audio(data: Path, recordings: Sequence[Recording], cache: Path) -> list[Path]:
    """Render each recording from its events, with clips of sources that no other split has."""
    if not (data / "clips").is_dir():
        raise UsageError(f"{data} has no clips to render audio from: give --audio, or --features events")
    clips, paths = read_clips(data), []
    for recording in recordings:
        split = {"train": "train", "validation": "tune", "evaluation": "test"}[recording.split]
        own = [clip for clip in clips if clip.split == split and clip.epic_class]
        key = recipe_id(recording.name, recording.events, [clip.path.name for clip in own], LEVELS_DB)
        paths.append(cache / f"rendered-{key}.wav")
        if not paths[-1].is_file():
            announce(f"rendering {recording.name}")
            kitchen = Kitchen(own, varied=split == "train")
            samples = kitchen.render(recording.events, recording.end, zlib.crc32(recording.name.encode()))
            with atomic_path(paths[-1]) as partial, wave.open(str(partial), "wb") as file:
                file.setparams((1, 2, kitchen.rate, 0, "NONE", ""))
                file.writeframes((samples * 32767).astype("<i2").tobytes())
    return paths


def features_of(recording: Recording, audio: Path | None, source: FeatureSource, cache: Path) -> Tensor:
    """(frames, width), unscaled."""
    if isinstance(source, EventFeatures):
        return source.paint(recording.events, 0, recording.end)
    assert audio is not None

    def extract() -> dict[str, Tensor]:
        announce(f"listening to {recording.name} ({source.kind})")
        return {"features": source.extract(audio)}

    values = cached(cache, [source.identity, file_key(audio)], extract)["features"]
    seconds = FeatureTrack(values, window=source.window).end
    if recording.end > seconds + MOST_OVERRUN_SECONDS:
        raise EarwitnessError(f"{audio}: lasts {seconds:.0f} s, but is annotated up to {recording.end:.0f} s")
    return values


def fingerprint(audio: Path) -> tuple[str, int, int]:
    return audio.name, audio.stat().st_size, audio.stat().st_mtime_ns
