"""Classification with the boundaries given: events, and sub-activities with their activities."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import MultiStepLR

from earwitness.formats.multiact import AnnotatedActivity, AnnotatedEvent
from earwitness.metrics.classes import classification_scores
from earwitness.networks.checkpoints import to_device
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.papers.multiact.attention import ActivityClassifier
from earwitness.papers.multiact.features import WINDOW_SECONDS, FeatureTrack, SlowFastFeatures
from earwitness.papers.multiact.heads import AttentionClassifier, EventClassifier, Scores, device_of
from earwitness.papers.multiact.training.corpus import Recording
from earwitness.papers.multiact.training.task import Stage, Task, similar_batches
from earwitness.training.loop import shuffled_batches

_ActivityVectors = tuple[AnnotatedActivity, list[Tensor]]


def level_scores(level: str, truth: Sequence[int], scores: Any) -> Scores:
    found = classification_scores(truth, scores)
    return {f"{level}.{name}": value for name, value in found.items()}


def _validation_score(scores: Scores, *levels: str) -> float:
    """Top-1 alone moves in large jumps on so few items, so mAP has half the say."""
    return float(np.mean([scores[f"{level}.{name}"] for level in levels for name in ("top_1", "map")]))


class EventClassifierTask(EventClassifier, Task):
    def begin(self, recordings: Sequence[Recording]) -> nn.Sequential:
        model = self.build({})
        if (
            isinstance(self.source, SlowFastFeatures)
            and self.source.taxonomy.events == read_taxonomy().events
        ):
            model[1].load_state_dict(self.source.network.head[0].state_dict())
        return model

    def stages(self, model: nn.Module, recordings: Sequence[Recording]) -> Iterator[Stage]:
        rows = [(recording.track, event) for recording in recordings for event in recording.event_rows]

        def window(track: FeatureTrack, event: AnnotatedEvent, rng: np.random.Generator) -> Tensor:
            start = event.start + rng.random() * max(0, event.end - event.start - WINDOW_SECONDS)
            return self.source.vectors(track, [(start, min(event.end, start + WINDOW_SECONDS))], rng)

        def batches(rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
            for batch in shuffled_batches(rows, self.batch, rng):
                labels = torch.tensor([event.class_id for _, event in batch])
                yield torch.cat([window(*row, rng) for row in batch]), labels

        steps = math.ceil(len(rows) / self.batch)
        optimiser = torch.optim.SGD(model.parameters(), self.rate, momentum=0.9, weight_decay=1e-4)
        yield Stage(
            optimiser=optimiser,
            schedule=MultiStepLR(optimiser, [math.ceil(steps * self.epochs * 25 / 30)]),
            batches=batches,
            loss=lambda batch: cross_entropy(model(batch[0]), batch[1]),
            validation_score=lambda scores: _validation_score(scores, "event"),
            steps_per_epoch=steps,
        )

    def measure(self, model: nn.Module, recordings: Sequence[Recording]) -> Scores:
        truth, found = [], []
        for recording in recordings:
            if events := recording.event_rows:
                truth += [event.class_id for event in events]
                found.append(self.probabilities(model, recording.track, [(e.start, e.end) for e in events]))
        return level_scores("event", truth, torch.cat(found))


class AttentionClassifierTask(AttentionClassifier, Task):
    def _examples(self, recordings: Sequence[Recording]) -> list[_ActivityVectors]:
        key = ("event vectors", self.maps)
        for recording in recordings:
            if key not in recording.memo:
                recording.memo[key] = [
                    (activity, [self.vectors(recording.track, s, s.events) for s in activity.subactivities])
                    for activity in recording.activities
                ]
        return [example for recording in recordings for example in recording.memo[key]]

    def stages(self, model: ActivityClassifier, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = self._examples(recordings)
        if not self.cross:
            yield self._steps_alone(model, examples)
        yield self._activities(model, examples)

    def _steps_alone(self, model: ActivityClassifier, examples: Sequence[_ActivityVectors]) -> Stage:
        rows = [
            (events, step.class_id)
            for activity, steps in examples
            for events, step in zip(steps, activity.subactivities, strict=True)
        ]

        def loss(batch: Sequence[tuple[Tensor, int]]) -> Tensor:
            logits = model.subactivities([events.float() for events, _ in batch])[2]
            return _entropy(logits, [label for _, label in batch])

        return Stage(
            optimiser=torch.optim.Adam(model.parameters(), self.rate),
            batches=lambda rng: similar_batches(rows, lambda row: len(row[0]), self.batch, rng),
            loss=loss,
            validation_score=lambda scores: _validation_score(scores, "sub-activity"),
            steps_per_epoch=math.ceil(len(rows) / self.batch),
        )

    def _activities(self, model: ActivityClassifier, examples: Sequence[_ActivityVectors]) -> Stage:
        def joint_loss(batch: Sequence[_ActivityVectors]) -> Tensor:
            steps, whole = self.logits(model, [steps for _, steps in batch])
            truth = [step.class_id for activity, _ in batch for step in activity.subactivities]
            return _entropy(steps, truth) + _entropy(whole, [activity.class_id for activity, _ in batch])

        def stored_loss(batch: Sequence[_ActivityVectors]) -> Tensor:
            logits = model.activity_head([model.narrow(stored[0]) for _, stored in batch])[1]
            return _entropy(logits, [activity.class_id for activity, _ in batch])

        if not self.cross:
            with torch.no_grad():
                device = device_of(model.eval())
                examples = [
                    (activity, [model.subactivities(to_device([e.float() for e in steps], device))[1]])
                    for activity, steps in examples
                ]
        return Stage(
            optimiser=torch.optim.Adam(model.parameters(), self.rate),
            batches=lambda rng: shuffled_batches(examples, self.activity_batch, rng),
            loss=joint_loss if self.cross else stored_loss,
            validation_score=lambda scores: _validation_score(scores, "sub-activity", "activity"),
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


def class_shares(train: Sequence[Recording], held: Sequence[Recording]) -> Scores:
    """Every item gets the classes' shares of the training set."""
    scores: Scores = {}
    for level, rows in {"event": "event_rows", "sub-activity": "steps", "activity": "activities"}.items():
        known, truth = ([row.class_id for r in some for row in getattr(r, rows)] for some in (train, held))
        if truth:
            counts = np.bincount(known, minlength=max(truth) + 1)
            scores |= level_scores(level, truth, np.tile(counts, (len(truth), 1)))
    return scores
