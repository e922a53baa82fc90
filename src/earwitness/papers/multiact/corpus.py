"""What `earwitness train multiact` reads before it trains: its options and the data set. No PyTorch."""

import hashlib
import json
import math
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import SPLITS, TEXT_FIELDS, AnnotatedActivity, events_of, find_dataset
from earwitness.metrics.evaluate.inputs import members
from earwitness.ontology.taxonomy import LEVELS, Category, Level, Taxonomy
from earwitness.store.inputs import name_and_length
from earwitness.timeline import Event
from earwitness.training.recordings import Recordings, epoch_length, read_annotations, relabel, taxonomy_of

PRESETS = tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))
# Annotations may run a little past the end of their audio, but not as far as they would with the wrong file.
MOST_OVERRUN_SECONDS = 5.0


class Options(BaseModel, frozen=True):
    """The command's flags, which docs/multiact.md explains."""

    data: Path
    output: Path
    cache: Path
    features: str
    preset: str = "paper"
    audio: Path | None = None
    slowfast: Path | None = None
    cue: Level | None = "subactivities"
    bart: str | None = None
    positions: bool = True
    pooled: bool = False
    epochs: int | None = None
    folds: int = 3
    seed: int = 0
    device: str = "auto"

    @property
    def input_name(self) -> str:
        """What the models read. Every printed figure is labelled with it."""
        audio = f"{'recorded' if self.audio else 'rendered'} audio, {self.features}"
        return "annotated events" if self.features == "events" else audio

    def settings(self, recipe: str, context: int | None = None) -> dict[str, Any]:
        """The fields of the recipe's task: the preset's sizes, changed by the flags."""
        sizes = PRESETS[self.preset]["classifier" if recipe.endswith("atten") else recipe].copy()
        sizes["epochs"] = self.epochs or sizes["epochs"]
        if recipe.endswith("atten"):
            sizes |= {"cross": recipe == "crossatten", "maps": sizes["maps"] and not self.pooled}
        elif recipe.endswith("detector"):
            sizes["level"] = "events" if recipe == "event-detector" else "subactivities"
        elif recipe == "sequence":
            sizes["context"] = context
        elif recipe in TEXT_FIELDS:
            network = sizes["network"] | {"positions": self.positions}
            sizes |= {"target": recipe, "cue_level": self.cue, "network": network}
            if self.bart:
                sizes |= {"bart": self.bart, "rate": PRESETS["paper"][recipe]["rate"]}
        return sizes


@dataclass(eq=False)
class Recording:
    """Labels and class ids are the taxonomy's. `track` is its FeatureTrack, once features are extracted."""

    name: str
    split: str
    activities: list[AnnotatedActivity]
    track: Any = None
    vectors: dict[bool, Any] = field(default_factory=dict)  # a cache of the attention classifiers' inputs

    @cached_property
    def events(self) -> list[Event]:
        return events_of(self.activities)

    @property
    def end(self) -> float:
        return max(activity.end for activity in self.activities)

    def check_length(self, audio: Path, seconds: float) -> None:
        if self.end > seconds + MOST_OVERRUN_SECONDS:
            raise EarwitnessError(f"{audio}: lasts {seconds:.0f} s, but is annotated up to {self.end:.0f} s")

    def count_examples(self, recipe: str, context: int | None = None) -> int:
        """How many examples it has for a recipe: texts, runs of steps, events or sub-activities."""
        if recipe in TEXT_FIELDS:
            return sum(bool(getattr(activity, recipe).strip()) for activity in self.activities)
        if recipe == "sequence":
            return sum(max(1, len(a.subactivities) - context + 1) if context else 1 for a in self.activities)
        return len(rows_of([self], "events" if recipe.startswith("event") else "subactivities"))


def rows_of(recordings: Iterable[Recording], level: Level) -> list[Any]:
    """The annotated rows of one level. An event that two steps share counts twice, as in the paper."""
    return members([activity for recording in recordings for activity in recording.activities], level)


def recipe_id(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def read_corpus(data: Path) -> tuple[Taxonomy, list[Recording]]:
    """`data` holds train/ and perhaps the other splits and a taxonomy, itself or under multiact/."""
    taxonomy = taxonomy_of(folder := find_dataset(data))
    recordings = [
        Recording(name, split, usable)
        for name, split, activities in read_annotations(folder, SPLITS, taxonomy)
        if (usable := [activity for activity in activities if activity.subactivities])
    ]
    if not any(recording.split == "train" for recording in recordings):
        raise EarwitnessError(f"{folder / 'train'}: no activity has sub-activities to learn from")
    events = rows_of(recordings, "events")
    for label in sorted({event.label for event in events}):
        if taxonomy.find("events", label) is None:
            taxonomy = taxonomy.model_copy(update={"events": (*taxonomy.events, Category(name=label))})
    relabel(events, "events", taxonomy, folder)
    return taxonomy, recordings


def check_dataset(data: Path, audio: Path | None) -> list[Recording]:
    """For `--check`: print the size of each split and check the audio's lengths. Returns the train split."""
    recordings = read_corpus(data)[1]
    for split, group in groupby(recordings, lambda recording: recording.split):
        some = list(group)
        counts = len(some), *(len(rows_of(some, level)) for level in LEVELS)
        print("{}: {} recordings, {} activities, {} sub-activities, {} events".format(split, *counts))
    paths = Recordings(audio).whole([recording.name for recording in recordings]) if audio else []
    for recording, path in zip(recordings, paths, strict=False):
        recording.check_length(path, name_and_length(path)[1] or math.inf)
    return [recording for recording in recordings if recording.split == "train"]


def check_recipes(options: Options, recipes: list[str], context: int) -> None:
    """For `--check`: print how long an epoch of each recipe is."""
    train = check_dataset(options.data, options.audio)
    for recipe in recipes:
        sizes, count = options.settings(recipe), sum(one.count_examples(recipe, context) for one in train)
        batch, what = sizes["batch"], "examples"
        if recipe.endswith("detector"):
            crop_seconds, what = 0.2 * sizes.get("pool", 1) * sizes["most_frames"], "crops"
            count = sum(max(1, int(one.end / crop_seconds)) for one in train if one.count_examples(recipe))
        elif recipe == "crossatten":
            count, batch, what = len(rows_of(train, "activities")), sizes["activity_batch"], "activities"
        length = epoch_length(count, what, batch, sizes["epochs"])
        print(f"{recipe}: {length if count else 'the train split has nothing for it to learn from'}")
