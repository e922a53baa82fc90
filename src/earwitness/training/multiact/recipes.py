"""Train the named models on one kind of features, into one folder."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earwitness.activities.taxonomy import Level, Taxonomy
from earwitness.errors import EarwitnessError, UsageError
from earwitness.training import checkpoints, loop
from earwitness.training.multiact import corpus, store
from earwitness.training.multiact.caption import Captioner, described
from earwitness.training.multiact.classify import EventClassifier, StepClassifier
from earwitness.training.multiact.detect import Detector
from earwitness.training.multiact.features import FRONTS, Front, SlowFastFront
from earwitness.training.multiact.presets import PRESETS
from earwitness.training.multiact.sequence import SequenceModel
from earwitness.training.multiact.task import CrossValidation, Task

SCALE_SAMPLE_STEPS = 20_000
EVENT_RECIPES = ("event-classifier", "event-detector")
# Each recipe's task, its entry in the presets, and what sets it apart.
RECIPES: dict[str, tuple[type[Task], str, dict[str, Any]]] = {
    "event-classifier": (EventClassifier, "event-classifier", {}),
    "atten": (StepClassifier, "classifier", {"cross": False}),
    "crossatten": (StepClassifier, "classifier", {"cross": True}),
    "event-detector": (Detector, "event-detector", {"level": "events"}),
    "subactivity-detector": (Detector, "subactivity-detector", {"level": "subactivities"}),
    "sequence": (SequenceModel, "sequence", {}),
    "caption": (Captioner, "caption", {"target": "caption"}),
    "summary": (Captioner, "summary", {"target": "summary"}),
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
    def heard(self) -> str:
        """What the models hear, for every figure to carry."""
        if self.features == "events":
            return "annotated events"
        return f"{'recorded' if self.audio else 'rendered'} audio, {self.features}"


class Workshop:
    """A data set with its features, ready to train on."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = loop.start(options.seed, options.device)
        taxonomy, self.recordings = corpus.read_corpus(options.data)
        self.front = self._front(taxonomy)
        resumed = self._check_output()
        audio, cache = self._audio(), options.cache
        raw = [
            corpus.features_of(r, path, self.front, cache)
            for r, path in zip(self.recordings, audio, strict=True)
        ]
        if resumed is None:
            train = [values for values, r in zip(raw, self.recordings, strict=True) if r.split == "train"]
            every = math.ceil(sum(map(len, train)) / SCALE_SAMPLE_STEPS)
            self.front.fit_scale(torch.cat([values[::every] for values in train]).float())
            store.save_front(options.output, self.front, self._nesting())
        else:
            self.front.load_state_dict(resumed.state_dict())
        for recording, values, path in zip(self.recordings, raw, audio, strict=True):
            recording.track = self.front.track(values, path)
        self.identity = corpus.digest(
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
        recipe = corpus.digest(self.identity, store.settings_of(task), options.folds, options.seed)
        trained = store.load_trained(folder, self.front, recipe)
        if trained is None:
            validation = CrossValidation(task, folder, recipe, options.folds, options.seed, options.device)
            model, merit = validation.train(self._usable(name, task, self.recordings))
            held = {split: self._usable(name, task, some) for split, some in self.held_out.items()}
            with torch.no_grad():
                scores = {split: task.measure(model, some) for split, some in held.items() if some}
            trained = store.Trained(task, model, recipe, merit, scores)
            store.save_trained(folder, trained)
        trained.model.to(self.device)
        return trained

    def task(self, name: str, context: int | None = None) -> Task:
        options = self.options
        family, entry, own = RECIPES[name]
        sizes = PRESETS[options.preset][entry] | own
        sizes["epochs"] = options.epochs or sizes["epochs"]
        if family is StepClassifier:
            sizes["maps"] &= not options.pooled
        elif family is SequenceModel:
            sizes["context"] = context
        elif family is Captioner:
            sizes |= {
                "cue_level": options.cue,
                "network": sizes["network"] | {"positions": options.positions},
            }
            if options.bart:
                sizes |= {"bart": options.bart, "rate": PRESETS["paper"][entry]["rate"]}
        task = family(front=self.front, **sizes)
        if not self._usable(name, task, self.split("train")):
            wanted = "events" if name in EVENT_RECIPES else f"{name} text"
            raise EarwitnessError(f"{options.data}: the train split has no {wanted} for {name} to learn from")
        return task

    def _usable(self, name: str, task: Task, recordings: list[corpus.Recording]) -> list[corpus.Recording]:
        if isinstance(task, Captioner):
            return [recording for recording in recordings if described([recording], task.target)]
        return [recording for recording in recordings if recording.events or name not in EVENT_RECIPES]

    def _front(self, taxonomy: Taxonomy) -> Front:
        options = self.options
        if options.features == "events" and not taxonomy.events:
            raise EarwitnessError(f"{options.data}: has no events to take as features")
        front = FRONTS[options.features](taxonomy)
        if isinstance(front, SlowFastFront):
            if options.slowfast is None:
                raise UsageError("give SLOWFAST_EPIC_SOUNDS.pyth with --slowfast, or choose other --features")
            checkpoints.fill(front.network, checkpoints.read_published(options.slowfast), options.slowfast)
        return front.to(self.device)

    def _check_output(self) -> Front | None:
        """The front that the output folder's models already share, if it has any."""
        output = self.options.output
        if checkpoints.kind_of(output) is None:
            return None
        saved, _ = store.load_front(output)
        if (saved.identity, saved.taxonomy) != (self.front.identity, self.front.taxonomy):
            raise EarwitnessError(
                f"{output}: holds models of other features or labels; choose another folder"
            )
        return saved

    def _audio(self) -> list[Path] | list[None]:
        options = self.options
        if options.features == "events":
            return [None] * len(self.recordings)
        if options.audio:
            from earwitness.training.hierarchy.listen import find_recordings

            names = [recording.name for recording in self.recordings]
            found = find_recordings(names, options.audio)
            return [found[name] for name in names]
        return corpus.render_audio(options.data, self.recordings, options.cache)

    def _nesting(self) -> list[list[float]]:
        seconds = np.zeros((len(self.front.taxonomy.subactivities), len(self.front.taxonomy.activities)))
        for recording in self.split("train"):
            for activity in recording.activities:
                for step in activity.subactivities:
                    seconds[step.class_id, activity.class_id] += step.end - step.start
        return seconds.round(1).tolist()
