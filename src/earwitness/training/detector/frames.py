"""Trains a frame head: on frame labels where a mixture has them, and on whole windows everywhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earwitness.models.frame_head import SPAN_FRAMES, FrameHead
from earwitness.training.detector.corpus import Example
from earwitness.training.detector.fitting import Schedule, draw, fit, timed_losses
from earwitness.training.detector.labels import Knowledge
from earwitness.training.detector.mixtures import ABSENT, SOUNDING

MOST_SPANS = 42
INPUT_DROPOUT = 0.2


class Batch(NamedTuple):
    """`spans` are (batch, time, width) and `valid` (batch, time). Labels are (batch, time, classes) by
    frame and (batch, classes) by window: `present` is 0 or 1, and `absent` is how surely, from 0 to 1."""

    spans: Tensor
    valid: Tensor
    frame_present: Tensor
    frame_absent: Tensor
    window_present: Tensor
    window_absent: Tensor


def train_frame_head(
    head: FrameHead,
    examples: Sequence[Example],
    pools: list[tuple[np.ndarray, int]],
    known: Knowledge,
    schedule: Schedule,
    folder: Path,
) -> None:
    """The examples' features are principal components."""

    def batch(rng: np.random.Generator) -> list[Batch]:
        drawn = sorted((examples[index] for index in draw(pools, rng)), key=lambda e: len(e.features))
        # Short examples go apart from long ones, to spare the padding.
        short = len(drawn) // 3
        return [_batch(drawn[:short], known, rng), _batch(drawn[short:], known, rng)]

    fit(
        head, batch, lambda parts: torch.cat([_losses(head, part) for part in parts]).mean(), schedule, folder
    )


def _losses(head: FrameHead, batch: Batch) -> Tensor:
    kept = functional.dropout(torch.ones_like(batch.spans[:, :1]), INPUT_DROPOUT)
    return timed_losses(head(batch.spans * kept, batch.valid), *batch[1:])


def _batch(examples: Sequence[Example], known: Knowledge, rng: np.random.Generator) -> Batch:
    counts = np.clip([len(example.features) // SPAN_FRAMES for example in examples], 1, MOST_SPANS)
    valid = np.arange(counts.max()) < counts[:, None]
    frames = np.zeros(
        (len(examples), valid.shape[1] * SPAN_FRAMES, examples[0].features.shape[1]), np.float16
    )
    present = np.zeros((*valid.shape, known.present.shape[1]), np.float32)
    absent = present + valid[..., None]
    for item, (example, count) in enumerate(zip(examples, counts, strict=True)):
        length, wanted = len(example.features), count * SPAN_FRAMES
        chosen = (rng.integers(max(length - wanted, 0) + 1) + np.arange(wanted)) % length
        frames[item, :wanted] = example.features[chosen]
        for row, state in example.parts:
            states = state[chosen].reshape(count, SPAN_FRAMES)
            present[item, np.flatnonzero(states[:, 1] == SOUNDING)] += known.present[row]
            absent[item, np.flatnonzero(states.max(1) > ABSENT)] *= known.absent[row]
    spans = torch.from_numpy(frames).unflatten(1, (-1, SPAN_FRAMES)).unbind(2)
    windows = map(np.array, zip(*(known.of_window(e.parts) for e in examples), strict=True))
    labels = (torch.from_numpy(array).float() for array in (valid, np.minimum(present, 1), absent, *windows))
    return Batch((sum(spans[1:], spans[0]) / SPAN_FRAMES).float(), *labels)
