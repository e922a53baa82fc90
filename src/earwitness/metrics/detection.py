"""Detection mAP at temporal IoU thresholds, as ActivityNet and ActionFormer define it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
TOLERANCE_SECONDS = 1e-3

Truth = tuple[Hashable, Hashable, float, float]
"""Recording, class, start, end."""
Prediction = tuple[Hashable, Hashable, float, float, float]
"""Recording, class, start, end, score."""


@dataclass(frozen=True)
class DetectionScores:
    """`ap_per_class` and `map` hold one fraction per IoU threshold; `mean` averages `map`."""

    ap_per_class: dict[Hashable, list[float]]
    map: list[float]
    mean: float


def detection_map(
    truth: Iterable[Truth], predictions: Iterable[Prediction], thresholds: Sequence[float] = IOU_THRESHOLDS
) -> DetectionScores:
    """Average over the classes in the truth. Empty and repeated truths are dropped."""
    spans: dict[Hashable, dict[Hashable, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for recording, label, start, end in sorted(truth, key=lambda row: row[2:]):
        if end - start >= TOLERANCE_SECONDS and not _repeats(spans[label][recording], start, end):
            spans[label][recording].append((start, end))
    ranked = defaultdict(list)
    for prediction in sorted(predictions, key=lambda row: -row[4]):
        ranked[prediction[1]].append(prediction)
    per_class = {label: _average_precisions(spans[label], ranked[label], thresholds) for label in spans}
    means = np.mean(list(per_class.values()), axis=0) if per_class else np.full(len(thresholds), np.nan)
    return DetectionScores(per_class, means.tolist(), float(means.mean()))


def _repeats(kept: list[tuple[float, float]], start: float, end: float) -> bool:
    for other_start, other_end in reversed(kept):
        if start - other_start > TOLERANCE_SECONDS:
            break
        if abs(end - other_end) <= TOLERANCE_SECONDS:
            return True
    return False


def _average_precisions(
    truth: dict[Hashable, list[tuple[float, float]]], ranked: list[Prediction], thresholds: Sequence[float]
) -> list[float]:
    spans = {recording: np.array(rows).T for recording, rows in truth.items()}
    claimed: set[tuple[int, Hashable, int]] = set()
    hits = np.zeros((len(thresholds), len(ranked)))
    for rank, (recording, _, start, end, _) in enumerate(ranked):
        if recording not in spans:
            continue
        starts, ends = spans[recording]
        shared = (np.minimum(ends, end) - np.maximum(starts, start)).clip(0)
        iou = shared / (ends - starts + (end - start) - shared)
        near = sorted(np.flatnonzero(iou >= min(thresholds)).tolist(), key=lambda index: -iou[index])
        for level, threshold in enumerate(thresholds):
            for index in near:
                if iou[index] >= threshold and (level, recording, index) not in claimed:
                    claimed.add((level, recording, index))
                    hits[level, rank] = 1
                    break
    precision = hits.cumsum(axis=1) / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return ((envelope * hits).sum(axis=1) / sum(map(len, truth.values()))).tolist()
