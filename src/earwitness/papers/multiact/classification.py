"""The paper's first task (Table 2): name events, sub-activities and activities, given their boundaries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from earwitness.formats.multiact import AnnotatedActivity, AnnotatedEvent
from earwitness.metrics.classes import classification_scores
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.papers.multiact.attention import MAP_SIZES, ActivityClassifier
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.features import WINDOW_SECONDS, FeatureTrack, SlowFastFeatures
from earwitness.papers.multiact.task import Scores, Stage, Task, device_of


def _level_scores(level: str, rows: Sequence[Any], scores: Any) -> Scores:
    found = classification_scores([row.class_id for row in rows], scores)
    return {f"{level}.{name}": value for name, value in found.items()}


def _merit(levels: Sequence[str], scores: Scores) -> float:
    """Top-1 alone moves in large jumps on so few items, so mAP has half the say."""
    return fmean(scores[f"{level}.{name}"] for level in levels for name in ("top_1", "map"))


def _with_classes(batch: Sequence[tuple[Any, Any]], _: object) -> tuple[list[Any], Tensor]:
    """From (input, annotated row) pairs."""
    return [inputs for inputs, _ in batch], torch.tensor([row.class_id for _, row in batch])


class EventClassifier(Task):
    """A linear layer on one window of an event: a random one in training, and its first after that."""

    def build(self, saved: dict[str, Any]) -> nn.Sequential:
        return nn.Sequential(nn.Dropout(0.5), nn.Linear(self.source.width, len(self.source.taxonomy.events)))

    def begin(self, recordings: Sequence[Recording]) -> nn.Sequential:
        model, source = self.build({}), self.source
        if isinstance(source, SlowFastFeatures) and source.taxonomy.events == read_taxonomy().events:
            model[1].load_state_dict(source.network.head[0].state_dict())
        return model

    def stages(self, model: nn.Module, recordings: Sequence[Recording]) -> Iterator[Stage]:
        def window(
            track: FeatureTrack, event: AnnotatedEvent, rng: np.random.Generator
        ) -> tuple[Tensor, Any]:
            start = event.start + rng.random() * max(0, event.end - event.start - WINDOW_SECONDS)
            return self.source.vectors(track, [(start, min(event.end, start + WINDOW_SECONDS))], True), event

        yield Stage(
            torch.optim.SGD(model.parameters(), self.rate, momentum=0.9, weight_decay=1e-4),
            [(recording.track, event) for recording in recordings for event in recording.event_rows],
            self.batch,
            lambda batch, rng: _with_classes([window(track, event, rng) for track, event in batch], rng),
            lambda vectors, classes: cross_entropy(model(torch.cat(vectors)), classes),
            partial(_merit, ["event"]),
            rate_factor=lambda step, steps: 0.1 if step >= steps * 25 / 30 else 1,
        )

    def probabilities(self, model: nn.Module, track: FeatureTrack, events: Sequence[Any]) -> Tensor:
        first = [(event.start, min(event.end, event.start + WINDOW_SECONDS)) for event in events]
        return model(self.source.vectors(track, first).to(device_of(model))).softmax(1).cpu()

    def measure(self, model: nn.Module, recordings: Sequence[Recording]) -> Scores:
        found = [self.probabilities(model, r.track, r.event_rows) for r in recordings if r.event_rows]
        return _level_scores("event", [event for r in recordings for event in r.event_rows], torch.cat(found))


@dataclass(kw_only=True)
class AttentionClassifier(Task):
    """ASF-Atten, or with `cross` ASF-CrossAtten. With `maps`, SlowFast's maps are read unpooled.

    ASF-Atten trains its sub-activity model first, and its activity model on the stored embeddings.
    ASF-CrossAtten trains both at once, on the sum of the two cross-entropies.
    """

    cross: bool
    maps: bool
    activity_batch: int

    def build(self, saved: dict[str, Any]) -> ActivityClassifier:
        source = self.source
        inputs = sum(MAP_SIZES) if self.maps and isinstance(source, SlowFastFeatures) else source.width
        classes = len(source.taxonomy.subactivities), len(source.taxonomy.activities)
        return ActivityClassifier(inputs, *classes, cross=self.cross, **self.network)

    def vectors(self, track: FeatureTrack, step: Any, events: Sequence[Any]) -> Tensor:
        """(events, inputs). A sub-activity with no event stands in for one."""
        spans = sorted((event.start, event.end) for event in events or [step])
        if self.maps and isinstance(self.source, SlowFastFeatures):
            return self.source.maps(track, spans)
        return torch.stack([track.span(*span).mean(0) for span in spans])

    def _examples(self, recordings: Sequence[Recording]) -> list[tuple[list[Tensor], AnnotatedActivity]]:
        """Each activity with the event vectors of each of its sub-activities, computed once."""
        for one in (one for one in recordings if self.maps not in one.vectors):
            groups = (activity.subactivities for activity in one.activities)
            one.vectors[self.maps] = [
                [self.vectors(one.track, s, s.events) for s in steps] for steps in groups
            ]
        return [
            pair for one in recordings for pair in zip(one.vectors[self.maps], one.activities, strict=True)
        ]

    def stages(self, model: ActivityClassifier, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples: list[Any] = self._examples(recordings)
        adam, merit = partial(torch.optim.Adam, lr=self.rate), partial(_merit, ["sub-activity", "activity"])

        def joint_loss(*batch: tuple[list[Tensor], AnnotatedActivity]) -> Tensor:
            parts, wholes = model([steps for steps, _ in batch])
            step_classes = torch.tensor([step.class_id for _, one in batch for step in one.subactivities])
            classes = torch.tensor([one.class_id for _, one in batch])
            return cross_entropy(parts.cpu(), step_classes) + cross_entropy(wholes.cpu(), classes)

        if self.cross:
            size = self.activity_batch
            yield Stage(
                adam(model.parameters()), examples, size, lambda b, _: b, joint_loss, merit, clip_norm=1.0
            )
            return
        yield Stage(
            adam(model.parameters()),
            [pair for steps, one in examples for pair in zip(steps, one.subactivities, strict=True)],
            self.batch,
            _with_classes,
            lambda events, classes: cross_entropy(model.subactivities(events)[2], classes),
            partial(_merit, ["sub-activity"]),
            length=lambda example: len(example[0]),
        )
        with torch.no_grad():
            embedded = [(model.eval().subactivities(steps)[1], activity) for steps, activity in examples]

        def stored_loss(embeddings: list[Tensor], classes: Tensor) -> Tensor:
            return cross_entropy(model.activity_head(list(map(model.narrow, embeddings)))[1], classes)

        yield Stage(
            adam(model.parameters()), embedded, self.activity_batch, _with_classes, stored_loss, merit
        )

    def measure(self, model: ActivityClassifier, recordings: Sequence[Recording]) -> Scores:
        found = [model([steps]) for steps, _ in self._examples(recordings)]
        steps, whole = (torch.cat(level).cpu() for level in zip(*found, strict=True))
        # The authors rank sub-activities by raw logits.
        scores = _level_scores("sub-activity", [step for r in recordings for step in r.steps], steps)
        return scores | _level_scores(
            "activity", [a for r in recordings for a in r.activities], whole.softmax(1)
        )


def class_shares(train: Sequence[Recording], held: Sequence[Recording]) -> Scores:
    """The baseline with no input: every item gets the classes' shares of the training set."""
    scores: Scores = {}
    for level, rows in {"event": "event_rows", "sub-activity": "steps", "activity": "activities"}.items():
        known, truth = ([row for r in some for row in getattr(r, rows)] for some in (train, held))
        if truth:
            counts = np.bincount(
                [row.class_id for row in known], minlength=max(t.class_id for t in truth) + 1
            )
            scores |= _level_scores(level, truth, np.tile(counts, (len(truth), 1)))
    return scores
