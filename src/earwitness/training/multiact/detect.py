"""Detection of events or of sub-activities, with their boundaries."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from earwitness.activities.taxonomy import Level
from earwitness.metrics.detection import IOU_THRESHOLDS, Prediction, detection_map
from earwitness.models.actionformer import ActionFormer
from earwitness.models.actionformer_segments import detection_loss, find_segments
from earwitness.models.activity_attention import padded
from earwitness.training.loop import shuffled_batches
from earwitness.training.multiact.corpus import Recording
from earwitness.training.multiact.features import Track
from earwitness.training.multiact.task import Lesson, Scores, Task, device_of

LEAST_INSIDE = 0.3


def segments_of(recording: Recording, level: Level) -> list[tuple[float, float, int]]:
    rows = recording.event_rows if level == "events" else recording.steps
    return sorted({(row.start, row.end, row.class_id) for row in rows if row.end > row.start})


def detection_scores(recordings: Sequence[Recording], level: Level, found: Sequence[Prediction]) -> Scores:
    truth = [(r.name, label, start, end) for r in recordings for start, end, label in segments_of(r, level)]
    scores = detection_map(truth, found)
    return dict(zip(map(str, IOU_THRESHOLDS), scores.map, strict=True)) | {"mean": scores.mean}


def crop(
    values: Tensor, segments: Tensor, most_steps: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """A random crop of (steps, width), and those of the (start, end, class) rows that it keeps."""
    length = most_steps if len(values) > most_steps else math.ceil(len(values) * rng.uniform(0.9, 1))
    first = int(rng.integers(len(values) - length + 1))
    clipped = (segments[:, :2] - first).clamp(0, length)
    kept = clipped.diff()[:, 0] >= LEAST_INSIDE * segments[:, :2].diff()[:, 0]
    return values[first : first + length], torch.cat([clipped, segments[:, 2:]], 1)[kept]


@dataclass(kw_only=True)
class Detector(Task):
    """ActionFormer on one level. An epoch takes as many crops of a recording as fit in it, at least one."""

    level: Level
    most_steps: int
    warm_up_epochs: int
    ema_decay: float | None

    def build(self, saved: dict[str, Any]) -> ActionFormer:
        return ActionFormer(self.front.width, len(self.front.taxonomy.level(self.level)), **self.network)

    def lessons(self, model: ActionFormer, recordings: Sequence[Recording]) -> Iterator[Lesson]:
        examples = []
        for recording in recordings:
            track = recording.pooled(self.pool)
            segments = torch.tensor(segments_of(recording, self.level), dtype=torch.float).reshape(-1, 3)
            segments[:, :2] = track.to_steps(segments[:, :2])
            examples += [(track.values, segments)] * max(1, len(track.values) // self.most_steps)

        def batches(rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
            for batch in shuffled_batches(examples, self.batch, rng):
                values, truths = zip(
                    *(crop(*example, self.most_steps, rng) for example in batch), strict=True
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
        yield Lesson(
            optimiser=optimiser,
            schedule=LambdaLR(optimiser, rate_factor),
            batches=batches,
            loss=lambda batch: detection_loss(model, *batch),
            merit=lambda scores: scores["mean"],
            steps_per_epoch=steps,
            clip_norm=1.0,
            ema_decay=self.ema_decay,
        )

    def find(self, model: ActionFormer, track: Track, end: float, most: int = 2000) -> np.ndarray:
        """Rows of (start, end, class, score) in seconds, the best first."""
        pooled = track.pooled(self.pool)
        rows = find_segments(model, pooled.values.to(device_of(model)), most)
        rows[:, :2] = pooled.to_seconds(rows[:, :2]).clip(track.start, end)
        return rows[rows[:, 1] > rows[:, 0]]

    def measure(self, model: ActionFormer, recordings: Sequence[Recording]) -> Scores:
        found = [
            (recording.name, int(label), start, end, score)
            for recording in recordings
            for start, end, label, score in self.find(model, recording.track, recording.track.end).tolist()
        ]
        return detection_scores(recordings, self.level, found)
