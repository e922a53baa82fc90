"""Train the named models on one kind of features, into one folder."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earwitness.errors import EarwitnessError, UsageError
from earwitness.networks import checkpoints
from earwitness.ontology.taxonomy import Level, Taxonomy
from earwitness.papers.multiact import store
from earwitness.papers.multiact.features import FEATURE_SOURCES, FeatureSource, SlowFastFeatures
from earwitness.papers.multiact.training import corpus
from earwitness.papers.multiact.training.caption import TextGeneratorTask, described
from earwitness.papers.multiact.training.classify import AttentionClassifierTask, EventClassifierTask
from earwitness.papers.multiact.training.presets import PRESETS
from earwitness.papers.multiact.training.task import CrossValidation, Task
from earwitness.papers.multiact.training.timing import SegmentDetectorTask, SequenceModelTask
from earwitness.training import loop
from earwitness.training.recordings import find_recordings

SCALE_SAMPLE_FRAMES = 20_000
EVENT_RECIPES = ("event-classifier", "event-detector")
# Each recipe's task, its entry in the presets, and what sets it apart.
RECIPES: dict[str, tuple[type[Task], str, dict[str, Any]]] = {
    "event-classifier": (EventClassifierTask, "event-classifier", {}),
    "atten": (AttentionClassifierTask, "classifier", {"cross": False}),
    "crossatten": (AttentionClassifierTask, "classifier", {"cross": True}),
    "event-detector": (SegmentDetectorTask, "event-detector", {"level": "events"}),
    "subactivity-detector": (SegmentDetectorTask, "subactivity-detector", {"level": "subactivities"}),
    "sequence": (SequenceModelTask, "sequence", {}),
    "caption": (TextGeneratorTask, "caption", {"target": "caption"}),
    "summary": (TextGeneratorTask, "summary", {"target": "summary"}),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `earwitness train multiact`."""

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
        """What the models read, for every figure to carry."""
        if self.features == "events":
            return "annotated events"
        return f"{'recorded' if self.audio else 'rendered'} audio, {self.features}"


class Experiment:
    """A data set with its features, ready to train on."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = loop.start(options.seed, options.device)
        taxonomy, self.recordings = corpus.read_corpus(options.data)
        self.source = self._source(taxonomy)
        resumed = self._check_output()
        audio, cache = self._audio(), options.cache
        raw = [
            corpus.features_of(r, path, self.source, cache)
            for r, path in zip(self.recordings, audio, strict=True)
        ]
        if resumed is None:
            train = [values for values, r in zip(raw, self.recordings, strict=True) if r.split == "train"]
            every = math.ceil(sum(map(len, train)) / SCALE_SAMPLE_FRAMES)
            self.source.fit_scale(torch.cat([values[::every] for values in train]).float())
            store.save_source(options.output, self.source, self._nesting())
        else:
            self.source.load_state_dict(resumed.state_dict())
        for recording, values, path in zip(self.recordings, raw, audio, strict=True):
            recording.track = self.source.track(values, path)
        self.identity = corpus.recipe_id(
            [(r.split, r.activities) for r in self.recordings],
            [path and corpus.fingerprint(path) for path in audio],
        )

    def split(self, name: str) -> list[corpus.Recording]:
        return [recording for recording in self.recordings if recording.split == name]

    @property
    def held_out(self) -> dict[str, list[corpus.Recording]]:
        return {name: self.split(name) for name in ("validation", "evaluation") if self.split(name)}

    def train(self, name: str, context: int | None = None) -> store.Trained:
        """Train one model, or load it if the folder has it from the same data and settings."""
        options, task = self.options, self.task(name, context)
        folder = options.output / (f"{name}-{context or 'full'}" if name == "sequence" else name)
        recipe = corpus.recipe_id(self.identity, store.settings_of(task), options.folds, options.seed)
        trained = store.load_trained(folder, self.source, recipe)
        if trained is None:
            validation = CrossValidation(task, folder, recipe, options.folds, options.seed, options.device)
            model, validation_score = validation.train(self._usable(name, task, self.recordings))
            held = {split: self._usable(name, task, some) for split, some in self.held_out.items()}
            with torch.no_grad():
                scores = {split: task.measure(model, some) for split, some in held.items() if some}
            trained = store.Trained(task, model, recipe, validation_score, scores)
            store.save_trained(folder, trained)
        trained.model.to(self.device)
        return replace(trained, head=task)

    def task(self, name: str, context: int | None = None) -> Task:
        options = self.options
        family, entry, own = RECIPES[name]
        sizes = PRESETS[options.preset][entry] | own
        sizes["epochs"] = options.epochs or sizes["epochs"]
        if family is AttentionClassifierTask:
            sizes["maps"] &= not options.pooled
        elif family is SequenceModelTask:
            sizes["context"] = context
        elif family is TextGeneratorTask:
            sizes |= {
                "cue_level": options.cue,
                "network": sizes["network"] | {"positions": options.positions},
            }
            if options.bart:
                sizes |= {"bart": options.bart, "rate": PRESETS["paper"][entry]["rate"]}
        task = family(source=self.source, **sizes)
        if not self._usable(name, task, self.split("train")):
            wanted = "events" if name in EVENT_RECIPES else f"{name} text"
            raise EarwitnessError(f"{options.data}: the train split has no {wanted} for {name} to learn from")
        return task

    def _usable(self, name: str, task: Task, recordings: list[corpus.Recording]) -> list[corpus.Recording]:
        if isinstance(task, TextGeneratorTask):
            return [recording for recording in recordings if described([recording], task.target)]
        return [recording for recording in recordings if recording.events or name not in EVENT_RECIPES]

    def _source(self, taxonomy: Taxonomy) -> FeatureSource:
        options = self.options
        if options.features == "events" and not taxonomy.events:
            raise EarwitnessError(f"{options.data}: has no events to take as features")
        source = FEATURE_SOURCES[options.features](taxonomy)
        if isinstance(source, SlowFastFeatures):
            if options.slowfast is None:
                raise UsageError("give SLOWFAST_EPIC_SOUNDS.pyth with --slowfast, or choose other --features")
            checkpoints.fill(source.network, checkpoints.read_published(options.slowfast), options.slowfast)
        return source.to(self.device)

    def _check_output(self) -> FeatureSource | None:
        """The source that the output folder's models already share, if it has any."""
        output = self.options.output
        if checkpoints.stored_kind(output) is None:
            return None
        saved, _ = store.load_source(output)
        if (saved.identity, saved.taxonomy) != (self.source.identity, self.source.taxonomy):
            raise EarwitnessError(
                f"{output}: holds models of other features or labels; choose another folder"
            )
        return saved

    def _audio(self) -> list[Path] | list[None]:
        options = self.options
        if options.features == "events":
            return [None] * len(self.recordings)
        if options.audio:
            names = [recording.name for recording in self.recordings]
            found = find_recordings(names, options.audio)
            return [found[name] for name in names]
        return corpus.render_audio(options.data, self.recordings, options.cache)

    def _nesting(self) -> list[list[float]]:
        seconds = np.zeros((len(self.source.taxonomy.subactivities), len(self.source.taxonomy.activities)))
        for recording in self.split("train"):
            for activity in recording.activities:
                for step in activity.subactivities:
                    seconds[step.class_id, activity.class_id] += step.end - step.start
        return seconds.round(1).tolist()
