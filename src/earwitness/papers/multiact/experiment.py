"""An experiment: a data set with its features, and the models that are trained on it into one folder."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from earwitness.errors import EarwitnessError, UsageError
from earwitness.networks import checkpoints
from earwitness.networks.features import cached
from earwitness.papers.multiact import stand_ins, store
from earwitness.papers.multiact.corpus import Recording, examples_of, read_corpus, recipe_id
from earwitness.papers.multiact.cross_validation import CrossValidation
from earwitness.papers.multiact.features import FeatureTrack, SlowFastFeatures
from earwitness.papers.multiact.options import Options
from earwitness.papers.multiact.task import Task
from earwitness.training import loop
from earwitness.training.recordings import Recordings, file_key
from earwitness.training.reporting import announce

SCALE_SAMPLE_FRAMES = 20_000
RECIPES: dict[str, type[Task]] = {
    "event-classifier": store.EventClassifier,
    **dict.fromkeys(("atten", "crossatten"), store.AttentionClassifier),
    **dict.fromkeys(("event-detector", "subactivity-detector"), store.SegmentDetector),
    "sequence": store.SequenceModel,
    **dict.fromkeys(("caption", "summary"), store.TextGenerator),
}


class Experiment:
    def __init__(self, options: Options) -> None:
        self.options, self.device, output = options, loop.start(options.seed, options.device), options.output
        taxonomy, self.recordings = read_corpus(options.data)
        if options.features == "events" and not taxonomy.events:
            raise EarwitnessError(f"{options.data}: has no events to take as features")
        self.source = source = store.SOURCES[options.features](taxonomy).to(self.device)
        if isinstance(source, SlowFastFeatures):
            if options.slowfast is None:
                raise UsageError("give SLOWFAST_EPIC_SOUNDS.pyth with --slowfast, or choose other --features")
            source.read(options.slowfast)
        saved = store.load_source(output)[0] if checkpoints.stored_kind(output) else None
        if saved and (saved.identity, saved.taxonomy) != (source.identity, taxonomy):
            raise EarwitnessError(
                f"{output}: holds models of other features or labels; choose another folder"
            )
        audio = self._audio()
        raw = dict(zip(self.recordings, map(self._features, self.recordings, audio), strict=True))
        if saved:
            source.load_state_dict(saved.state_dict())
        else:
            train = [raw[recording] for recording in self.split("train")]
            every = math.ceil(sum(map(len, train)) / SCALE_SAMPLE_FRAMES)
            source.fit_scale(torch.cat([values[::every] for values in train]).float())
            store.save_source(output, source, self._nesting())
        for recording, path in zip(self.recordings, audio, strict=True):
            recording.track = source.track(raw[recording], path)
        files = [path and (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in audio]
        self.identity = recipe_id([(r.split, r.activities) for r in self.recordings], files)
        self.held_out = {name: self.split(name) for name in ("validation", "evaluation") if self.split(name)}

    def split(self, name: str) -> list[Recording]:
        return [recording for recording in self.recordings if recording.split == name]

    def train(self, name: str, context: int | None = None) -> store.Trained:
        """Train one model, or load it if the folder has it from the same data and settings."""
        options, usable = self.options, [each for each in self.recordings if examples_of(each, name)]
        if not any(recording.split == "train" for recording in usable):
            wanted = "events" if name.startswith("event") else f"{name} text"
            raise EarwitnessError(f"{options.data}: the train split has no {wanted} for {name} to learn from")
        task = RECIPES[name](source=self.source, **options.settings(name, context))
        folder = options.output / (f"{name}-{context or 'full'}" if name == "sequence" else name)
        recipe = recipe_id(self.identity, store.settings_of(task), options.folds, options.seed)
        if (trained := store.load_trained(folder, self.source, recipe)) is None:
            model, merit = CrossValidation(
                task, folder, recipe, options.folds, options.seed, options.device
            ).train(usable)
            held = {split: [each for each in usable if each.split == split] for split in self.held_out}
            with torch.no_grad():
                scores = {split: task.measure(model, some) for split, some in held.items() if some}
            store.save_trained(folder, trained := store.Trained(task, model, recipe, merit, scores))
        trained.model.to(self.device)
        return trained

    def _audio(self) -> Sequence[Path | None]:
        if self.options.features == "events":
            return [None] * len(self.recordings)
        if self.options.audio:
            return Recordings(self.options.audio).whole([recording.name for recording in self.recordings])
        return stand_ins.render_audio(self.options.data, self.recordings, self.options.cache)

    def _features(self, recording: Recording, audio: Path | None) -> torch.Tensor:
        """(frames, width), unscaled."""
        if isinstance(source := self.source, stand_ins.EventFeatures):
            return source.paint(recording.events, 0, recording.end)
        assert audio is not None
        announce(f"listening to {recording.name} ({source.kind})")
        key = [source.identity, file_key(audio)]
        values = cached(self.options.cache, key, lambda: {"features": source.extract(audio)})["features"]
        recording.check_length(audio, FeatureTrack(values, window=source.window).end)
        return values

    def _nesting(self) -> list[list[float]]:
        seconds = np.zeros((len(self.source.taxonomy.subactivities), len(self.source.taxonomy.activities)))
        for activity in (activity for recording in self.split("train") for activity in recording.activities):
            for step in activity.subactivities:
                seconds[step.class_id, activity.class_id] += step.end - step.start
        return seconds.round(1).tolist()
