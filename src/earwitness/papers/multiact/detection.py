"""The paper's second task (Table 3): find and name the events or the sub-activities, with ActionFormer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earwitness.metrics.events import IOU_THRESHOLDS, Prediction, detection_map
from earwitness.ontology.taxonomy import Level
from earwitness.papers.multiact.actionformer import ActionFormer, detection_loss, find_segments
from earwitness.papers.multiact.attention import padded
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.features import FeatureTrack
from earwitness.papers.multiact.task import Scores, Stage, Task, device_of

LEAST_INSIDE = 0.3  # of a segment, for a crop to keep it


@dataclass(kw_only=True)
class SegmentDetector(Task):
    """ActionFormer on one level. An epoch takes as many crops of a recording as fit in it, at least one."""

    level: Level
    most_frames: int
    warm_up_epochs: int
    ema_decay: float | None = None

    def build(self, saved: dict[str, Any]) -> ActionFormer:
        return ActionFormer(self.source.width, len(self.source.taxonomy.level(self.level)), **self.network)

    def stages(self, model: ActionFormer, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = []
        for recording in recordings:
            track = recording.pooled(self.pool)
            segments = torch.tensor(_segments(recording, self.level), dtype=torch.float).reshape(-1, 3)
            segments[:, :2] = track.to_frames(segments[:, :2])
            examples += [(track.values, segments)] * max(1, len(track.values) // self.most_frames)

        def collate(batch: list[tuple[Tensor, Tensor]], rng: np.random.Generator) -> tuple[Any, ...]:
            values, truths = zip(*(crop(*example, self.most_frames, rng) for example in batch), strict=True)
            return *padded(values), truths

        def warm_up_then_cosine(step: int, steps: int) -> float:
            warm_up = steps // self.epochs * min(self.warm_up_epochs, self.epochs - 1)
            cosine = (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
            return (step + 1) / warm_up if step < warm_up else cosine

        groups = [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.05},
            {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        yield Stage(
            torch.optim.AdamW(groups, self.rate, fused=True),
            examples,
            self.batch,
            collate,
            partial(detection_loss, model),
            lambda scores: scores["mean"],
            rate_factor=warm_up_then_cosine,
            clip_norm=1.0,
            ema_decay=self.ema_decay,
        )

    def find(self, model: ActionFormer, track: FeatureTrack, end: float, most: int = 2000) -> np.ndarray:
        """Rows of (start, end, class, score) in seconds, the best first."""
        pooled = track.pooled(self.pool)
        rows = find_segments(model, pooled.values.to(device_of(model)), most)
        rows[:, :2] = pooled.to_seconds(rows[:, :2]).clip(track.start, end)
        return rows[rows[:, 1] > rows[:, 0]]

    def measure(self, model: ActionFormer, recordings: Sequence[Recording]) -> Scores:
        rows = ((r.name, row) for r in recordings for row in self.find(model, r.track, r.track.end).tolist())
        found = [(name, int(label), start, end, score) for name, (start, end, label, score) in rows]
        return _scores(recordings, self.level, found)


def crop(
    values: Tensor, segments: Tensor, most_frames: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """A random crop of (steps, width), and those of the (start, end, class) rows that it keeps."""
    length = most_frames if len(values) > most_frames else math.ceil(len(values) * rng.uniform(0.9, 1))
    first = int(rng.integers(len(values) - length + 1))
    clipped = (segments[:, :2] - first).clamp(0, length)
    kept = clipped.diff()[:, 0] >= LEAST_INSIDE * segments[:, :2].diff()[:, 0]
    return values[first : first + length], torch.cat([clipped, segments[:, 2:]], 1)[kept]


def tiles(train: Sequence[Recording], held: Sequence[Recording], level: Level) -> Scores:
    """The baseline with no input: each class follows itself from start to end, at its median length."""
    lengths = defaultdict(list)
    for start, end, label in (row for recording in train for row in _segments(recording, level)):
        lengths[label].append(end - start)
    found: list[Prediction] = [
        (recording.name, label, start, end, 1.0)
        for recording, label in product(held, lengths)
        for start, end in pairwise(np.arange(0, recording.end, np.median(lengths[label])).tolist())
    ]
    return _scores(held, level, [found[index] for index in np.random.default_rng(0).permutation(len(found))])


def _segments(recording: Recording, level: Level) -> list[tuple[float, float, int]]:
    rows = recording.event_rows if level == "events" else recording.steps
    return sorted({(row.start, row.end, row.class_id) for row in rows if row.end > row.start})


def _scores(recordings: Sequence[Recording], level: Level, found: Sequence[Prediction]) -> Scores:
    truth = [(r.name, label, start, end) for r in recordings for start, end, label in _segments(r, level)]
    scores = detection_map(truth, found)
    return dict(zip(map(str, IOU_THRESHOLDS), scores.map, strict=True)) | {"mean": scores.mean}
