"""An experiment: a data set with its features, and the models that are trained on it into one folder."""

import math
import wave
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earwitness.errors import EarwitnessError, UsageError
from earwitness.io.writes import atomic_path
from earwitness.networks import checkpoints
from earwitness.networks.features import cached
from earwitness.papers.multiact import store
from earwitness.papers.multiact.corpus import Options, Recording, read_corpus, recipe_id, rows_of
from earwitness.papers.multiact.features import EventFeatures, FeatureTrack, SlowFastFeatures
from earwitness.papers.multiact.task import CrossValidation
from earwitness.training import loop, synthesis
from earwitness.training.clips import Clip, read_clips
from earwitness.training.recordings import Recordings, file_key
from earwitness.training.reporting import announce

SCALE_SAMPLE_FRAMES = 20_000  # how many training frames the features' mean and scale are taken from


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
            raise EarwitnessError(f"{output}: holds models of other features or labels; name another folder")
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

    def train(self, name: str, context: int | None = None) -> Any:
        """The trained Task of one recipe. If the folder has it from the same data and settings, that one."""
        options, usable = self.options, [each for each in self.recordings if each.count_examples(name)]
        if not any(recording.split == "train" for recording in usable):
            wanted = "events" if name.startswith("event") else f"{name} text"
            raise EarwitnessError(f"{options.data}: the train split has no {wanted} for {name} to learn from")
        task = store.RECIPES[name](source=self.source, **options.settings(name, context))
        folder = options.output / (f"{name}-{context or 'full'}" if name == "sequence" else name)
        recipe = recipe_id(self.identity, task.model_dump(by_alias=True), options.folds, options.seed)
        if finished := store.load_task(folder, self.source, recipe):
            finished.model.to(self.device)
            return finished
        CrossValidation(task, recipe, options).train(usable, folder)
        held = {split: [each for each in usable if each.split == split] for split in self.held_out}
        with torch.no_grad():
            task.scores = {split: task.measure(some) for split, some in held.items() if some}
        store.save_task(folder, task, recipe)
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
            with atomic_path(path) as partial, wave.open(str(partial), "wb") as file:
                file.setparams((1, 2, kitchen.rate, 0, "NONE", ""))
                file.writeframes((samples * 32767).astype("<i2").tobytes())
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
