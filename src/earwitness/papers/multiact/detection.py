"""The paper's second task (Table 3): find and name the events or the sub-activities, with ActionFormer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from earwitness.metrics.events import detection_map
from earwitness.ontology.taxonomy import Level
from earwitness.papers.multiact.actionformer import ActionFormer, detection_loss, find_segments
from earwitness.papers.multiact.corpus import Recording, rows_of
from earwitness.papers.multiact.features import FeatureTrack
from earwitness.papers.multiact.task import Scores, Stage, Task, padded
from earwitness.timeline import Event

LEAST_INSIDE = 0.3  # the share of a segment that must lie inside a crop for the crop to keep it


class SegmentDetector(Task):
    """ActionFormer on one level. An epoch takes as many crops of a recording as fit in it, at least one."""

    kind = "multiact ActionFormer"

    level: Level
    most_frames: int = Field(alias="most_steps")
    warm_up_epochs: int
    ema_decay: float | None = None

    def build(self, saved: dict[str, Any]) -> ActionFormer:
        return ActionFormer(self.source.width, len(self.source.taxonomy.level(self.level)), **self.network)

    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = []
        for recording in recordings:
            track = recording.track.pooled(self.pool)
            segments = torch.tensor([row[:3] for row in _segments(recording, self.level)]).reshape(-1, 3)
            segments[:, :2] = track.to_frames(segments[:, :2])
            examples += [(track.values, segments)] * max(1, len(track.values) // self.most_frames)

        def loss(batch: list[tuple[Tensor, Tensor]], rng: np.random.Generator) -> Tensor:
            values, truths = zip(*(self._crop(*example, rng) for example in batch), strict=True)
            return detection_loss(self.model, *padded(values), truths)

        groups = [
            {"params": [p for p in self.model.parameters() if p.ndim > 1], "weight_decay": 0.05},
            {"params": [p for p in self.model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        yield Stage(
            torch.optim.AdamW(groups, self.rate, fused=True),
            examples,
            self.batch,
            loss,
            lambda scores: scores["mean"],
            rate_factor=self._warm_up_then_cosine,
            clip_norm=1.0,
            ema_decay=self.ema_decay,
        )

    def _warm_up_then_cosine(self, step: int, steps: int) -> float:
        warm_up = steps // self.epochs * min(self.warm_up_epochs, self.epochs - 1)
        cosine = (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
        return (step + 1) / warm_up if step < warm_up else cosine

    def _crop(self, values: Tensor, segments: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A random crop of (steps, width), and those of the (start, end, class) rows that it keeps."""
        most = self.most_frames
        length = most if len(values) > most else math.ceil(len(values) * rng.uniform(0.9, 1))
        first = int(rng.integers(len(values) - length + 1))
        clipped = (segments[:, :2] - first).clamp(0, length)
        kept = clipped.diff()[:, 0] >= LEAST_INSIDE * segments[:, :2].diff()[:, 0]
        return values[first : first + length], torch.cat([clipped, segments[:, 2:]], 1)[kept]

    def find(self, track: FeatureTrack, end: float, most: int = 2000) -> list[Event]:
        """The `most` best segments that lie before `end` seconds, the best first."""
        pooled, names = track.pooled(self.pool), self.source.taxonomy.names(self.level)
        rows = find_segments(self.model, pooled.values.to(self.device), most)
        rows[:, :2] = pooled.to_seconds(rows[:, :2]).clip(track.start, end)
        kept = rows[rows[:, 1] > rows[:, 0]].tolist()
        return [Event(label=names[int(index)], start=a, end=b, confidence=p) for a, b, index, p in kept]

    def measure(self, recordings: Sequence[Recording]) -> Scores:
        found = {one: self.find(one.track, one.track.end) for one in recordings}
        return detection_map({one: rows_of([one], self.level) for one in recordings}, found)


def tiles(train: Sequence[Recording], held: Sequence[Recording], level: Level) -> Scores:
    """The baseline with no input: each class tiles every recording at its median length, ranked at random."""
    lengths, found = defaultdict(list), defaultdict(list)
    for start, end, _, label in (row for recording in train for row in _segments(recording, level)):
        lengths[label].append(end - start)
    rows = [
        (recording, label, start, end)
        for recording, label in product(held, lengths)
        for start, end in pairwise(np.arange(0, recording.end, np.median(lengths[label])).tolist())
    ]
    for rank, index in enumerate(np.random.default_rng(0).permutation(len(rows))):
        recording, label, start, end = rows[index]
        found[recording].append(Event(label=label, start=start, end=end, confidence=-rank))
    return detection_map({one: rows_of([one], level) for one in held}, found)


def _segments(recording: Recording, level: Level) -> list[tuple[float, float, int, str]]:
    """The distinct rows that have a length, as (start, end, class, label)."""
    rows = rows_of([recording], level)
    return sorted({(row.start, row.end, row.class_id, row.label) for row in rows if row.end > row.start})
