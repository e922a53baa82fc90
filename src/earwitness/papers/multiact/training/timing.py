"""Trains the models that find what happens when: ActionFormer for boundaries, Conformer-CTC for order."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from earwitness.formats.multiact import AnnotatedActivity, AnnotatedStep
from earwitness.metrics.classes import activity_error_rate
from earwitness.metrics.events import IOU_THRESHOLDS, Prediction, detection_map
from earwitness.ontology.taxonomy import Level
from earwitness.papers.multiact.actionformer import ActionFormer, detection_loss
from earwitness.papers.multiact.attention import padded
from earwitness.papers.multiact.conformer import ConformerCTC
from earwitness.papers.multiact.heads import Scores, SegmentDetector, SequenceModel
from earwitness.papers.multiact.training.corpus import Recording
from earwitness.papers.multiact.training.task import Stage, Task, similar_batches
from earwitness.training.baselines import constant_sequence
from earwitness.training.loop import shuffled_batches

LEAST_INSIDE = 0.3


def segments_of(recording: Recording, level: Level) -> list[tuple[float, float, int]]:
    rows = recording.event_rows if level == "events" else recording.steps
    return sorted({(row.start, row.end, row.class_id) for row in rows if row.end > row.start})


def detection_scores(recordings: Sequence[Recording], level: Level, found: Sequence[Prediction]) -> Scores:
    truth = [(r.name, label, start, end) for r in recordings for start, end, label in segments_of(r, level)]
    scores = detection_map(truth, found)
    return dict(zip(map(str, IOU_THRESHOLDS), scores.map, strict=True)) | {"mean": scores.mean}


def crop(
    values: Tensor, segments: Tensor, most_frames: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """A random crop of (steps, width), and those of the (start, end, class) rows that it keeps."""
    length = most_frames if len(values) > most_frames else math.ceil(len(values) * rng.uniform(0.9, 1))
    first = int(rng.integers(len(values) - length + 1))
    clipped = (segments[:, :2] - first).clamp(0, length)
    kept = clipped.diff()[:, 0] >= LEAST_INSIDE * segments[:, :2].diff()[:, 0]
    return values[first : first + length], torch.cat([clipped, segments[:, 2:]], 1)[kept]


class SegmentDetectorTask(SegmentDetector, Task):
    """An epoch takes as many crops of a recording as fit in it, at least one."""

    def stages(self, model: ActionFormer, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = []
        for recording in recordings:
            track = recording.pooled(self.pool)
            segments = torch.tensor(segments_of(recording, self.level), dtype=torch.float).reshape(-1, 3)
            segments[:, :2] = track.to_frames(segments[:, :2])
            examples += [(track.values, segments)] * max(1, len(track.values) // self.most_frames)

        def batches(rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
            for batch in shuffled_batches(examples, self.batch, rng):
                values, truths = zip(
                    *(crop(*example, self.most_frames, rng) for example in batch), strict=True
                )
                yield *padded(values), truths

        steps = math.ceil(len(examples) / self.batch)
        total, warm_up = steps * self.epochs, steps * min(self.warm_up_epochs, self.epochs - 1)

        def rate_factor(step: int) -> float:
            if step < warm_up:
                return (step + 1) / warm_up
            return (1 + math.cos(math.pi * (step - warm_up) / (total - warm_up))) / 2

        groups = [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.05},
            {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, self.rate, fused=True)
        yield Stage(
            optimiser=optimiser,
            schedule=LambdaLR(optimiser, rate_factor),
            batches=batches,
            loss=lambda batch: detection_loss(model, *batch),
            validation_score=lambda scores: scores["mean"],
            steps_per_epoch=steps,
            clip_norm=1.0,
            ema_decay=self.ema_decay,
        )

    def measure(self, model: ActionFormer, recordings: Sequence[Recording]) -> Scores:
        found = [
            (recording.name, int(label), start, end, score)
            for recording in recordings
            for start, end, label, score in self.find(model, recording.track, recording.track.end).tolist()
        ]
        return detection_scores(recordings, self.level, found)


def tiles(train: Sequence[Recording], held: Sequence[Recording], level: Level) -> Scores:
    """Each class is said to follow itself from start to end, at its median length."""
    lengths = defaultdict(list)
    for recording in train:
        for start, end, label in segments_of(recording, level):
            lengths[label].append(end - start)
    found: list[Prediction] = [
        (recording.name, label, start, end, 1.0)
        for recording, label in product(held, lengths)
        for start, end in pairwise(np.arange(0, recording.end, np.median(lengths[label])).tolist())
    ]
    order = np.random.default_rng(0).permutation(len(found))
    return detection_scores(held, level, [found[index] for index in order])


def order_of(activity: AnnotatedActivity) -> list[int]:
    return [step.class_id for step in activity.subactivities]


def runs_of(activity: AnnotatedActivity, context: int | None) -> list[list[AnnotatedStep]]:
    """Every run of `context` sub-activities; the whole activity if it is shorter, or with no context."""
    steps = activity.subactivities
    size = min(context or len(steps), len(steps))
    return [steps[first : first + size] for first in range(len(steps) - size + 1)]


class SequenceModelTask(SequenceModel, Task):
    """With `even`, epochs and batches are counted in sub-activities and not in runs.

    Every context then costs the same, where the paper's cost grows with the context.
    """

    def stages(self, model: ConformerCTC, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = [
            (
                recording.pooled(self.pool).span(run[0].start, max(s.end for s in run)),
                [s.class_id for s in run],
            )
            for recording in recordings
            for activity in recording.activities
            for run in runs_of(activity, self.context)
        ]
        size, count = self.batch, len(examples)
        if self.even:
            mean_run = np.mean([len(labels) for _, labels in examples])
            size = max(1, round(self.batch / mean_run))
            count = min(count, round(sum(len(recording.steps) for recording in recordings) / mean_run))

        def batches(rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor, list[list[int]]]]:
            for batch in similar_batches(examples, lambda example: len(example[0]), size, rng):
                yield *padded([values for values, _ in batch]), [labels for _, labels in batch]

        yield Stage(
            optimiser=torch.optim.Adam(model.parameters(), self.rate, fused=True),
            batches=batches,
            loss=lambda batch: model.loss(*batch),
            validation_score=lambda scores: -scores["aer"],
            steps_per_epoch=math.ceil(count / size),
        )

    def measure(self, model: ConformerCTC, recordings: Sequence[Recording]) -> Scores:
        pairs = [(r.pooled(self.pool), activity) for r in recordings for activity in r.activities]
        found = [
            [label for label, *_ in self.decode(model, track.span(a.start, a.end))] for track, a in pairs
        ]
        return {"aer": activity_error_rate([order_of(activity) for _, activity in pairs], found)}


def constant_scores(train: Sequence[Recording], held: Sequence[Recording]) -> Scores:
    known, truth = ([order_of(a) for r in some for a in r.activities] for some in (train, held))
    return {"aer": activity_error_rate(truth, [constant_sequence(known)] * len(truth))}
