"""Classification with the boundaries given: events, and sub-activities with their activities."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import MultiStepLR

from earwitness.activities.taxonomy import read_taxonomy
from earwitness.datasets.multiact import AnnotatedActivity, AnnotatedEvent
from earwitness.metrics.classes import classification_scores
from earwitness.models.activity_attention import MAP_SIZES, ActivityClassifier
from earwitness.training.loop import shuffled_batches, to_device
from earwitness.training.multiact.corpus import Recording
from earwitness.training.multiact.features import WINDOW_SECONDS, SlowFastFront, Span, Track
from earwitness.training.multiact.task import Lesson, Scores, Task, device_of, similar_batches

Example = tuple[AnnotatedActivity, list[Tensor]]


def level_scores(level: str, truth: Sequence[int], scores: Any) -> Scores:
    found = classification_scores(truth, scores)
    return {f"{level}.{name}": value for name, value in found.items()}


def _merit(scores: Scores, *levels: str) -> float:
    """Top-1 alone moves in large jumps on so few items, so mAP has half the say."""
    return float(np.mean([scores[f"{level}.{name}"] for level in levels for name in ("top_1", "map")]))


@dataclass(kw_only=True)
class EventClassifier(Task):
    """A linear layer on one window: a random one in training, and the event's first after that."""

    def build(self, saved: dict[str, Any]) -> nn.Sequential:
        return nn.Sequential(nn.Dropout(0.5), nn.Linear(self.front.width, len(self.front.taxonomy.events)))

    def begin(self, recordings: Sequence[Recording]) -> nn.Sequential:
        model = self.build({})
        if isinstance(self.front, SlowFastFront) and self.front.taxonomy.events == read_taxonomy().events:
            model[1].load_state_dict(self.front.network.head[0].state_dict())
        return model

    def lessons(self, model: nn.Module, recordings: Sequence[Recording]) -> Iterator[Lesson]:
        rows = [(recording.track, event) for recording in recordings for event in recording.event_rows]

        def window(track: Track, event: AnnotatedEvent, rng: np.random.Generator) -> Tensor:
            start = event.start + rng.random() * max(0, event.end - event.start - WINDOW_SECONDS)
            return self.front.windows(track, [(start, min(event.end, start + WINDOW_SECONDS))], rng)

        def batches(rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
            for batch in shuffled_batches(rows, self.batch, rng):
                labels = torch.tensor([event.class_id for _, event in batch])
                yield torch.cat([window(*row, rng) for row in batch]), labels

        steps = math.ceil(len(rows) / self.batch)
        optimiser = torch.optim.SGD(model.parameters(), self.rate, momentum=0.9, weight_decay=1e-4)
        yield Lesson(
            optimiser=optimiser,
            schedule=MultiStepLR(optimiser, [math.ceil(steps * self.epochs * 25 / 30)]),
            batches=batches,
            loss=lambda batch: cross_entropy(model(batch[0]), batch[1]),
            merit=lambda scores: _merit(scores, "event"),
            steps_per_epoch=steps,
        )

    def probabilities(self, model: nn.Module, track: Track, spans: Sequence[Span]) -> Tensor:
        first = [(start, min(end, start + WINDOW_SECONDS)) for start, end in spans]
        return model(self.front.windows(track, first).to(device_of(model))).softmax(1).cpu()

    def measure(self, model: nn.Module, recordings: Sequence[Recording]) -> Scores:
        truth, found = [], []
        for recording in recordings:
            if events := recording.event_rows:
                truth += [event.class_id for event in events]
                found.append(self.probabilities(model, recording.track, [(e.start, e.end) for e in events]))
        return level_scores("event", truth, torch.cat(found))


@dataclass(kw_only=True)
class StepClassifier(Task):
    """ASF-Atten, or with `cross` ASF-CrossAtten. With `maps`, SlowFast's maps are read unpooled."""

    cross: bool
    maps: bool
    activity_batch: int

    def build(self, saved: dict[str, Any]) -> ActivityClassifier:
        taxonomy = self.front.taxonomy
        inputs = sum(MAP_SIZES) if self.maps and isinstance(self.front, SlowFastFront) else self.front.width
        classes = len(taxonomy.subactivities), len(taxonomy.activities)
        return ActivityClassifier(inputs, *classes, cross=self.cross, **self.network)

    def vectors(self, track: Track, step: Any, events: Sequence[Any]) -> Tensor:
        """(events, inputs). A sub-activity with no event stands in for one."""
        spans = sorted((event.start, event.end) for event in events or [step])
        if self.maps and isinstance(self.front, SlowFastFront):
            return self.front.maps(track, spans)
        return torch.stack([track.span(*span).mean(0) for span in spans])

    def _examples(self, recordings: Sequence[Recording]) -> list[Example]:
        key = ("event vectors", self.maps)
        for recording in recordings:
            if key not in recording.memo:
                recording.memo[key] = [
                    (activity, [self.vectors(recording.track, s, s.events) for s in activity.subactivities])
                    for activity in recording.activities
                ]
        return [example for recording in recordings for example in recording.memo[key]]

    def logits(
        self, model: ActivityClassifier, activities: Sequence[Sequence[Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Of all sub-activities in order, and of the activities."""
        return model([[events.to(device_of(model), torch.float) for events in steps] for steps in activities])

    def lessons(self, model: ActivityClassifier, recordings: Sequence[Recording]) -> Iterator[Lesson]:
        examples = self._examples(recordings)
        if not self.cross:
            yield self._steps_alone(model, examples)
        yield self._activities(model, examples)

    def _steps_alone(self, model: ActivityClassifier, examples: Sequence[Example]) -> Lesson:
        rows = [
            (events, step.class_id)
            for activity, steps in examples
            for events, step in zip(steps, activity.subactivities, strict=True)
        ]

        def loss(batch: Sequence[tuple[Tensor, int]]) -> Tensor:
            logits = model.subactivities([events.float() for events, _ in batch])[2]
            return _entropy(logits, [label for _, label in batch])

        return Lesson(
            optimiser=torch.optim.Adam(model.parameters(), self.rate),
            batches=lambda rng: similar_batches(rows, lambda row: len(row[0]), self.batch, rng),
            loss=loss,
            merit=lambda scores: _merit(scores, "sub-activity"),
            steps_per_epoch=math.ceil(len(rows) / self.batch),
        )

    def _activities(self, model: ActivityClassifier, examples: Sequence[Example]) -> Lesson:
        def joint_loss(batch: Sequence[Example]) -> Tensor:
            steps, whole = self.logits(model, [steps for _, steps in batch])
            truth = [step.class_id for activity, _ in batch for step in activity.subactivities]
            return _entropy(steps, truth) + _entropy(whole, [activity.class_id for activity, _ in batch])

        def stored_loss(batch: Sequence[Example]) -> Tensor:
            logits = model.activity_head([model.narrow(stored[0]) for _, stored in batch])[1]
            return _entropy(logits, [activity.class_id for activity, _ in batch])

        if not self.cross:
            with torch.no_grad():
                device = device_of(model.eval())
                examples = [
                    (activity, [model.subactivities(to_device([e.float() for e in steps], device))[1]])
                    for activity, steps in examples
                ]
        return Lesson(
            optimiser=torch.optim.Adam(model.parameters(), self.rate),
            batches=lambda rng: shuffled_batches(examples, self.activity_batch, rng),
            loss=joint_loss if self.cross else stored_loss,
            merit=lambda scores: _merit(scores, "sub-activity", "activity"),
            steps_per_epoch=math.ceil(len(examples) / self.activity_batch),
            clip_norm=1.0 if self.cross else None,
        )

    def measure(self, model: ActivityClassifier, recordings: Sequence[Recording]) -> Scores:
        examples = self._examples(recordings)
        found = [self.logits(model, [steps]) for _, steps in examples]
        steps, whole = (torch.cat(level).cpu() for level in zip(*found, strict=True))
        truth = [step.class_id for activity, _ in examples for step in activity.subactivities]
        # The authors rank sub-activities by raw logits.
        return level_scores("sub-activity", truth, steps) | level_scores(
            "activity", [activity.class_id for activity, _ in examples], whole.softmax(1)
        )


def _entropy(logits: Tensor, labels: Sequence[int]) -> Tensor:
    return cross_entropy(logits, torch.tensor(labels, device=logits.device))
