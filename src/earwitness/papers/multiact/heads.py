"""The paper's five kinds of model, each with its settings: how it is built, and how it predicts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, groupby
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from earwitness.networks.checkpoints import to_device
from earwitness.ontology.taxonomy import Level, Taxonomy
from earwitness.papers.multiact.actionformer import ActionFormer, find_segments
from earwitness.papers.multiact.attention import MAP_SIZES, ActivityClassifier, padded
from earwitness.papers.multiact.conformer import ConformerCTC
from earwitness.papers.multiact.features import WINDOW_SECONDS, FeatureSource, FeatureTrack, SlowFastFeatures

if TYPE_CHECKING:
    from earwitness.papers.multiact.dual_bart import DualBart

LINKS = ("then", "next", "after that", "and then")
WINDOW_FRAMES = 700
WRITING_BATCH = 8

Target = Literal["caption", "summary"]
Scores = dict[str, float]


@dataclass(kw_only=True)
class Head(ABC):
    """Every field but `source` is a size or a setting, and is saved as JSON.

    `pool` frames are averaged into one. Training scores the held-out data `evaluations` times.
    """

    source: FeatureSource
    epochs: int
    batch: int
    rate: float
    evaluations: int
    pool: int = 1
    network: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def build(self, saved: dict[str, Any]) -> Any:
        """The untrained network; `saved` is what `to_save` gave."""

    def to_save(self, model: Any) -> dict[str, Any]:
        return {}


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@dataclass(kw_only=True)
class EventClassifier(Head):
    """A linear layer on one window: a random one in training, and the event's first after that."""

    def build(self, saved: dict[str, Any]) -> nn.Sequential:
        return nn.Sequential(nn.Dropout(0.5), nn.Linear(self.source.width, len(self.source.taxonomy.events)))

    def probabilities(
        self, model: nn.Module, track: FeatureTrack, spans: Sequence[tuple[float, float]]
    ) -> Tensor:
        first = [(start, min(end, start + WINDOW_SECONDS)) for start, end in spans]
        return model(self.source.vectors(track, first).to(device_of(model))).softmax(1).cpu()


@dataclass(kw_only=True)
class AttentionClassifier(Head):
    """ASF-Atten, or with `cross` ASF-CrossAtten. With `maps`, SlowFast's maps are read unpooled."""

    cross: bool
    maps: bool
    activity_batch: int

    def build(self, saved: dict[str, Any]) -> ActivityClassifier:
        taxonomy = self.source.taxonomy
        inputs = (
            sum(MAP_SIZES) if self.maps and isinstance(self.source, SlowFastFeatures) else self.source.width
        )
        classes = len(taxonomy.subactivities), len(taxonomy.activities)
        return ActivityClassifier(inputs, *classes, cross=self.cross, **self.network)

    def vectors(self, track: FeatureTrack, step: Any, events: Sequence[Any]) -> Tensor:
        """(events, inputs). A sub-activity with no event stands in for one."""
        spans = sorted((event.start, event.end) for event in events or [step])
        if self.maps and isinstance(self.source, SlowFastFeatures):
            return self.source.maps(track, spans)
        return torch.stack([track.span(*span).mean(0) for span in spans])

    def logits(
        self, model: ActivityClassifier, activities: Sequence[Sequence[Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Of all sub-activities in order, and of the activities."""
        return model([[events.to(device_of(model), torch.float) for events in steps] for steps in activities])


@dataclass(kw_only=True)
class SegmentDetector(Head):
    """ActionFormer on one level."""

    level: Level
    most_frames: int
    warm_up_epochs: int
    ema_decay: float | None

    def build(self, saved: dict[str, Any]) -> ActionFormer:
        return ActionFormer(self.source.width, len(self.source.taxonomy.level(self.level)), **self.network)

    def find(self, model: ActionFormer, track: FeatureTrack, end: float, most: int = 2000) -> np.ndarray:
        """Rows of (start, end, class, score) in seconds, the best first."""
        pooled = track.pooled(self.pool)
        rows = find_segments(model, pooled.values.to(device_of(model)), most)
        rows[:, :2] = pooled.to_seconds(rows[:, :2]).clip(track.start, end)
        return rows[rows[:, 1] > rows[:, 0]]


@dataclass(kw_only=True)
class SequenceModel(Head):
    """Conformer-CTC, which learns from runs of `context` sub-activities."""

    context: int | None
    even: bool

    def build(self, saved: dict[str, Any]) -> ConformerCTC:
        return ConformerCTC(self.source.width, len(self.source.taxonomy.subactivities), **self.network)

    def decode(self, model: ConformerCTC, values: Tensor) -> list[tuple[int, int, float]]:
        return model.decode(values.to(device_of(model)), WINDOW_FRAMES // self.pool)

    def onsets(self, model: ConformerCTC, track: FeatureTrack) -> list[tuple[float, int, float]]:
        """(seconds, class, probability) of each label emitted, in order of time."""
        pooled = track.pooled(self.pool)
        found = self.decode(model, pooled.values)
        return sorted((pooled.to_seconds(step), label, probability) for label, step, probability in found)


@dataclass(kw_only=True)
class TextGenerator(Head):
    """`bart` is a pretrained model's name or folder, or else the sizes of one to train from nothing."""

    target: Target
    cue_level: Level | None
    bart: str | dict[str, int]
    most_frames: int
    most_tokens: int

    def build(self, saved: dict[str, Any]) -> "DualBart":
        from earwitness.papers.multiact import dual_bart

        return dual_bart.DualBart(*dual_bart.restored(saved), self.source.width, **self.network)

    def to_save(self, model: "DualBart") -> dict[str, Any]:
        return model.description()

    def cue(self, activity: str, steps: Sequence[Any], events: Sequence[Any]) -> str:
        if self.cue_level is None:
            return ""
        parts = events if self.cue_level == "events" else steps
        return cue(self.source.taxonomy, self.cue_level, activity, [part.label for part in parts])

    def _tokens(self, model: "DualBart", texts: Sequence[str]) -> Tensor:
        model.tokenizer.enable_truncation(self.most_tokens)
        rows = [torch.tensor(model.tokenizer.encode(text).ids) for text in texts]
        return pad_sequence(rows, batch_first=True, padding_value=model.bart.config.pad_token_id)

    def _inputs(self, model: "DualBart", spans: Sequence[Tensor], cues: Sequence[str]) -> tuple[Any, ...]:
        # An activity that is too long is thinned, so that its end is still heard.
        features, real = padded([span[:: math.ceil(len(span) / self.most_frames)] for span in spans])
        return features, real, self._tokens(model, cues) if self.cue_level else None

    def write(self, model: "DualBart", spans: Sequence[Tensor], cues: Sequence[str]) -> list[str]:
        """`spans` are each activity's features, pooled by `pool`."""
        texts = []
        for first in range(0, len(spans), WRITING_BATCH):
            part = slice(first, first + WRITING_BATCH)
            features, real, words = to_device(self._inputs(model, spans[part], cues[part]), device_of(model))
            texts += model.tokenizer.decode_batch(
                model.generate(features, real, words, self.most_tokens).tolist()
            )
        return [" ".join(text.split()) for text in texts]


def cue(taxonomy: Taxonomy, level: Level, activity: str, parts: Sequence[str]) -> str:
    """One template sentence, the rule baseline. `parts` are the sub-activities or events, in order."""
    opening = f"During {_phrase(taxonomy, 'activities', activity)}"
    phrases = [_phrase(taxonomy, level, name) for name, _ in groupby(parts)] if level != "activities" else []
    if len(phrases) > 1:
        between = [f"{link} {phrase}" for link, phrase in zip(cycle(LINKS), phrases[1:-1])]
        phrases = [f"first {phrases[0]}", *between, f"and finally {phrases[-1]}"]
    return ", ".join([opening, *phrases]) + "."


def _phrase(taxonomy: Taxonomy, level: Level, name: str) -> str:
    category = taxonomy.find(level, name)
    return (category and category.phrase) or name
