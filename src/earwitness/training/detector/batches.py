"""Examples to tensors: spans of features, and what is known of each span and each window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from earwitness.models.detector_head import SPAN_FRAMES
from earwitness.training.detector.corpus import Example
from earwitness.training.detector.mixtures import ABSENT, SOUNDING

MOST_SPANS = 42


class Batch(NamedTuple):
    """`spans` (spans, width) fill `valid` (batch, time). Frame arrays are (batch, time, classes),
    window arrays (batch, classes). `present` is 0 or 1; `absent` is how surely, from 0 to 1."""

    spans: Tensor
    valid: Tensor
    frame_present: Tensor
    frame_absent: Tensor
    window_present: Tensor
    window_absent: Tensor


class Batcher:
    """`present` and `absent` come from `labels.knowledge`; `sample` sets the features' scale."""

    def __init__(self, present: np.ndarray, absent: np.ndarray, sample: Sequence[Example]) -> None:
        self.present, self.absent = present, absent
        spans = torch.cat([_spans(example.features) for example in sample])
        self.mean, self.deviation = spans.mean(0), spans.std(0) + 1e-3

    def window_labels(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        rows = [row for row, _ in example.parts]
        # A part that is buried throughout is neither present nor absent.
        heard = [row for row, state in example.parts if state.max() == SOUNDING or state.min() > ABSENT]
        return self.present[heard].any(0), self.absent[rows].min(0, initial=1)

    def batch(self, examples: Sequence[Example], rng: np.random.Generator) -> Batch:
        firsts = [_first_frame(len(example.features), rng) for example in examples]
        cuts = [slice(first, first + MOST_SPANS * SPAN_FRAMES) for first in firsts]
        spans = [_spans(example.features[cut]) for example, cut in zip(examples, cuts, strict=True)]
        counts = np.array([len(own) for own in spans])
        valid = np.arange(counts.max()) < counts[:, None]
        present = np.zeros((*valid.shape, self.present.shape[1]), np.float32)
        absent = present + valid[..., None]
        for item, (example, cut, count) in enumerate(zip(examples, cuts, counts, strict=True)):
            for row, state in example.parts:
                states = np.resize(state[cut], (count, SPAN_FRAMES))
                sounding, touched = states[:, 1] == SOUNDING, states.max(1) > ABSENT
                present[item, np.flatnonzero(sounding)] += self.present[row]
                absent[item, np.flatnonzero(touched)] *= self.absent[row]
        windows = map(np.array, zip(*map(self.window_labels, examples), strict=True))
        return Batch(
            torch.cat(spans).sub_(self.mean).div_(self.deviation),
            torch.from_numpy(valid),
            *(torch.from_numpy(array).float() for array in (np.minimum(present, 1), absent, *windows)),
        )


def _first_frame(frames: int, rng: np.random.Generator) -> int:
    return int(rng.integers(max(frames - MOST_SPANS * SPAN_FRAMES, SPAN_FRAMES if frames > 20 else 1)))


def _spans(features: np.ndarray) -> Tensor:
    count = max(1, len(features) // SPAN_FRAMES)
    frames = torch.tensor(features[: count * SPAN_FRAMES])
    return frames.view(count, -1, frames.shape[1]).float().mean(1)
