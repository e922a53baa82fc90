"""An experiment: a data set with its features, and the models that are trained on it into one folder.

The feature source and the taxonomy are saved at its top, and each model in a folder below.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR

from earwitness.audio.wav import mono_wav
from earwitness.errors import EarwitnessError, UsageError
from earwitness.io.writes import atomic_path, write_text
from earwitness.networks import checkpoints
from earwitness.networks.features import cached
from earwitness.papers.multiact import captioning, classification, detection, features, sequence
from earwitness.papers.multiact.corpus import Options, Recording, read_corpus, recipe_id, rows_of
from earwitness.papers.multiact.features import EventFeatures, FeatureTrack, SlowFastFeatures
from earwitness.papers.multiact.task import Stage, Task
from earwitness.training import loop, synthesis
from earwitness.training.clips import Clip, read_clips
from earwitness.training.recordings import Recordings, file_key
from earwitness.training.reporting import announce

RECIPES: dict[str, type[Task]] = {
    "event-classifier": classification.EventClassifier,
    **dict.fromkeys(("atten", "crossatten"), classification.AttentionClassifier),
    **dict.fromkeys(("event-detector", "subactivity-detector"), detection.SegmentDetector),
    "sequence": sequence.SequenceModel,
    **dict.fromkeys(("caption", "summary"), captioning.TextGenerator),
}
SCALE_SAMPLE_FRAMES = 20_000  # how many training frames the features' mean and scale are taken from


class Experiment:
    def __init__(self, options: Options) -> None:
        self.options, self.device, output = options, loop.start(options.seed, options.device), options.output
        taxonomy, self.recordings = read_corpus(options.data)
        if options.features == "events" and not taxonomy.events:
            raise EarwitnessError(f"{options.data}: has no events to take as features")
        self.source = source = features.SOURCES[options.features](taxonomy).to(self.device)
        if isinstance(source, SlowFastFeatures):
            if options.slowfast is None:
                raise UsageError("give SLOWFAST_EPIC_SOUNDS.pyth with --slowfast, or choose other --features")
            source.read(options.slowfast)
        saved = source.load(output)[0] if checkpoints.stored_kind(output) else None
        if saved and (saved.identity, saved.taxonomy) != (source.identity, taxonomy):
            raise EarwitnessError(f"{output}: holds models of other features or labels; name another folder")
        audio = self._audio()
        raw = dict(zip(self.recordings, map(self._features, self.recordings, audio), strict=True))
        if saved:
            source.load_state_dict(saved.state_dict())
        else:
            train = [raw[recording] for recording in self.split("train")]
            every = math.ceil(sum(map(len, train)) / SCALE_SAMPLE_FRAMES)
            source.fit_scale(torch.cat([values[::every] for values in train]).float())
            source.save(output, self._nesting())
        for recording, path in zip(self.recordings, audio, strict=True):
            recording.track = source.track(raw[recording], path)
        files = [path and (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in audio]
        self.identity = recipe_id([(r.split, r.activities) for r in self.recordings], files)
        self.held_out = {name: self.split(name) for name in ("validation", "evaluation") if self.split(name)}

    def split(self, name: str) -> list[Recording]:
        return [recording for recording in self.recordings if recording.split == name]

    def train(self, name: str, context: int | None = None) -> Any:
        """The trained Task of one recipe. A finished one is reused, and is never replaced by another."""
        options, usable = self.options, [each for each in self.recordings if each.count_examples(name)]
        if not any(recording.split == "train" for recording in usable):
            wanted = "events" if name.startswith("event") else f"{name} text"
            raise EarwitnessError(f"{options.data}: the train split has no {wanted} for {name} to learn from")
        task = RECIPES[name](source=self.source, **options.settings(name, context))
        folder = options.output / (f"{name}-{context or 'full'}" if name == "sequence" else name)
        recipe = recipe_id(self.identity, task.model_dump(by_alias=True), options.folds, options.seed)
        if loop.is_trained(folder, recipe):
            (finished := task.load(folder, self.source)).model.to(self.device)
            return finished
        CrossValidation(task, recipe, options).train(usable, folder)
        held = {split: [each for each in usable if each.split == split] for split in self.held_out}
        with torch.no_grad():
            task.scores = {split: task.measure(some) for split, some in held.items() if some}
        task.save(folder, recipe)
        return task

    def _audio(self) -> Sequence[Path | None]:
        if self.options.features == "events":
            return [None] * len(self.recordings)
        if self.options.audio:
            return Recordings(self.options.audio).whole([recording.name for recording in self.recordings])
        if not ((data := self.options.data) / "clips").is_dir():
            raise UsageError(f"{data} has no clips to render audio from: give --audio, or --features events")
        clips = read_clips(data)
        return [self._render(recording, clips) for recording in self.recordings]

    def _render(self, recording: Recording, clips: list[Clip]) -> Path:
        """Not in the paper: audio made from the annotated events, with clips that no other split has."""
        split = {"train": "train", "validation": "tune", "evaluation": "test"}[recording.split]
        own = [clip for clip in clips if clip.split == split and clip.epic_class]
        key = recipe_id(recording.name, recording.events, [c.path.name for c in own], synthesis.LEVELS_DB)
        if not (path := self.options.cache / f"rendered-{key}.wav").is_file():
            announce(f"rendering {recording.name}")
            kitchen = synthesis.Kitchen(own, varied=split == "train")
            samples = kitchen.render(recording.events, recording.end, zlib.crc32(recording.name.encode()))
            with atomic_path(path) as partial:
                partial.write_bytes(mono_wav(samples, kitchen.rate))
            # The date is part of the recipe's id, which must not change when a deleted cache is made again.
            os.utime(path, (0, 0))
        return path

    def _features(self, recording: Recording, audio: Path | None) -> torch.Tensor:
        """(frames, width), unscaled."""
        if isinstance(source := self.source, EventFeatures):
            return source.paint(recording.events, 0, recording.end)
        assert audio is not None
        announce(f"listening to {recording.name} ({source.kind})")
        key = [source.identity, file_key(audio)]
        values = cached(self.options.cache, key, lambda: {"features": source.extract(audio)})["features"]
        recording.check_length(audio, FeatureTrack(values, window=source.window).end)
        return values

    def _nesting(self) -> list[list[float]]:
        """(sub-activities, activities): the training seconds of each step inside each activity."""
        seconds = np.zeros((len(self.source.taxonomy.subactivities), len(self.source.taxonomy.activities)))
        for activity in rows_of(self.split("train"), "activities"):
            for step in activity.subactivities:
                seconds[step.class_id, activity.class_id] += step.end - step.start
        return seconds.round(1).tolist()


@dataclass(frozen=True)
class CrossValidation:
    """Trains a task once for each fold, since one split this small would choose an epoch by chance.

    Shares of the train split are held out in turn, and last the validation split. The last fold's model is
    kept, so it learns from train alone as the paper's do, at the epoch with the best mean score over all
    folds. `recipe` identifies the data and settings, so that a run can resume.
    """

    task: Task
    recipe: str
    options: Options

    def train(self, recordings: Sequence[Recording], folder: Path) -> None:
        """Sets the task's `model` and `validation_score`. The evaluation split is never read."""
        known = [recording for recording in recordings if recording.split != "evaluation"]
        train, curves = [recording for recording in known if recording.split == "train"], []
        for fold in range(min(self.options.folds - 1, len(train)) if len(train) > 1 else 0):
            stored = folder / "folds" / f"{self.recipe}-{fold + 1}" / "merit.json"
            if not stored.is_file():
                announce(f"{folder.name}: fold {fold + 1}")
                held = train[fold :: max(2, self.options.folds - 1)]
                write_text(stored, json.dumps(list(self._fold(known, held, [], stored.parent))))
            curves.append(json.loads(stored.read_bytes()))
        announce(f"{folder.name}: the model to keep")
        *_, curve = self._fold(known, [each for each in known if each not in train], curves, folder)
        self.task.validation_score = max((score for score in curve if score is not None), default=None)

    def _fold(self, known: list[Recording], held: list[Recording], earlier: list, folder: Path) -> Iterator:
        """Trains a new model, and yields each stage's curve. `earlier` holds those of the earlier folds."""
        training = [recording for recording in known if recording not in held]
        device = loop.start(self.options.seed, self.options.device)
        self.task.model = self.task.begin(training).to(device)
        for index, stage in enumerate(self.task.stages(training)):
            yield self._fit(stage, held, [fold[index] for fold in earlier], folder / f"stage-{index + 1}")

    def _fit(self, stage: Stage, held: list[Recording], earlier: list, folder: Path) -> list[float | None]:
        """The curve of validation scores by epoch. Each is the mean over `held` and the `earlier` curves."""
        task, steps = self.task, math.ceil((stage.count or len(stage.examples)) / stage.batch_size)

        def validate(model: Any, epoch: int) -> float:
            current = task.model_copy(update={"model": model})  # `model` may be the moving average.
            own = [stage.validation_score(current.measure(held))] if held else []
            return fmean(own + [curve[epoch - 1] or 0.0 for curve in earlier])

        plan = loop.Plan(
            epochs=task.epochs,
            steps_per_epoch=steps,
            seed=self.options.seed,
            device=self.options.device,
            clip_norm=stage.clip_norm,
            ema_decay=stage.ema_decay,
            validate_every_epochs=math.ceil(task.epochs / task.evaluations),
            recipe=self.recipe,
        )
        rates = LambdaLR(stage.optimiser, lambda step: stage.rate_factor(step, task.epochs * steps))
        loss, judge = (lambda batch, _: stage.loss(*batch)), validate if held or earlier else None
        return loop.fit(task.model, stage.optimiser, stage.batches, loss, plan, folder, rates, judge).scores
