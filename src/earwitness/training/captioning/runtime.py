"""The models of Xie et al., published or trained here, as `describe --detector` and `--captioner`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from earwitness.errors import EarwitnessError
from earwitness.events.audibility import audible_frames
from earwitness.events.audioset import audioset_classes
from earwitness.events.classes import SoundClass, known_classes
from earwitness.events.frames import Frames
from earwitness.events.windows import windows
from earwitness.language.captioners import Evidence
from earwitness.language.passages import Passage
from earwitness.language.phrases import sentence
from earwitness.language.rules import RuleNarrator
from earwitness.relations import paper
from earwitness.training.captioning import features, published
from earwitness.training.captioning.features import Sound
from earwitness.training.captioning.published import Tagger
from earwitness.training.captioning.systems import Captioner, Sed

_FRAME_SECONDS = 0.08  # in which windows are cut and silence is found
_TAGGER_LOW, _TAGGER_HIGH = 0.15, 0.3  # a tagger is seldom as sure as the paper's thresholds ask


class PaperDetector:
    def __init__(self, name: str, model: Sed | Tagger) -> None:
        self.name, self.sample_rate, self._model = name, model.front.sample_rate, model
        self.classes: Sequence[SoundClass]
        if isinstance(model, Tagger):
            self.classes = audioset_classes(list(model.names.values()), _TAGGER_LOW, _TAGGER_HIGH)
        else:
            ids = {sound.label: sound.audioset_id for sound in known_classes()}
            names = [ids.get(label) or label for label in model.config.labels]
            self.classes = audioset_classes(names, paper.LOW, paper.HIGH)

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        rate, size = self.sample_rate, round(_FRAME_SECONDS * self.sample_rate)
        hop_seconds = min(_FRAME_SECONDS, self._model.hop_seconds)
        hop = round(hop_seconds * rate)
        for window in windows(blocks, size, live=live):
            samples = np.pad(window.samples, (0, -len(window.samples) % size))
            middles = window.kept.start * size + np.arange(0, window.last - window.first, hop) + hop // 2
            audible = audible_frames(samples.reshape(-1, size))[middles // size]
            scores = np.zeros((len(middles), len(self.classes)), np.float32)
            if audible.any():
                steps = self._model.scores(Sound.of(samples)).numpy()
                scores = steps.take(middles // round(self._model.hop_seconds * rate), axis=0, mode="clip")
            span = start + window.first / rate, start + window.last / rate
            yield Frames(*span, hop_seconds, scores * audible[:, None], audible)


class PaperCaptioner:
    """It hears each passage for itself, so it may name a sound that the timeline's events lack."""

    def __init__(self, name: str, model: Captioner) -> None:
        self.name, self._model = name, model

    def caption(self, passage: Passage, evidence: Evidence, tag: int | None) -> str:
        clip = self._model.hear(self._sound(evidence))
        found = int(clip.tags) if self._model.sed else passage.tag
        # As in the released model, a user may lower the detector's tag but not raise it.
        clip = clip._replace(tags=torch.tensor(found if tag is None else min(tag, found)))
        words = self._model.say([clip])[0]
        return sentence(words) if words else RuleNarrator().caption(passage, evidence, tag)

    def _sound(self, evidence: Evidence) -> Sound:
        def load(rate: int) -> np.ndarray:
            if evidence.audio is None:
                raise EarwitnessError(
                    f"the captioner {self.name} needs a recording as a file, not a pipe or a table"
                )
            return evidence.audio(rate)

        known = {}
        if evidence.frames and evidence.frames.features is not None and len(evidence.frames.features):
            known[features.BUILT_IN] = features.condense(evidence.frames.features)
        return Sound("", load, known=known)


def _shown(name: str) -> str:
    return Path(name).resolve().name if Path(name).exists() else name


def load_detector(name: str) -> PaperDetector | None:
    """None for a model of another family."""
    model = published.load_detector(name)
    return PaperDetector(_shown(name), model) if model else None


def load_captioner(name: str) -> PaperCaptioner:
    return PaperCaptioner(_shown(name), published.load_captioner(name))
