"""Event-based and segment-based F1 (Mesaros et al., 2016), d-prime over segments, and detection mAP.

The F1 scores equal sed_eval's. That library is too heavy for the core install, so it is their test oracle.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from statistics import fmean
from typing import Any

import numpy as np

from earwitness.formats.label_tables import FrameScores
from earwitness.metrics.classes import tagging_scores

Recordings = Mapping[Any, Sequence[Any]]
"""Each recording's events or steps. They have `label`, `start` and `end`, and estimates also `confidence`."""

IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
TOLERANCE_SECONDS = 1e-3


def event_scores(
    reference: Recordings, estimate: Recordings, collar: float = 0.2, offset_share: float = 0.2
) -> dict[str, float]:
    """`event_precision`, `_recall`, `_f1` and `_f1_macro`.

    An event is right if its onset is within `collar` seconds, and its offset within the collar or
    `offset_share` of the true length.
    """
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for name, events in reference.items():
        truth, found = _by_label(events), _by_label(estimate[name])
        for label in truth.keys() | found.keys():
            hits = _largest_matching(_candidates(truth[label], found[label], collar, offset_share))
            counts[label] += hits, len(truth[label]), len(found[label])
    return _f1_scores("event", counts)


def segment_scores(
    reference: Recordings, estimate: Recordings, durations: Mapping[str, float], segment_seconds: float = 1.0
) -> dict[str, float]:
    """`segment_precision`, `_recall`, `_f1` and `_f1_macro`, of each class's presence in each segment."""
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for name, events in reference.items():
        sides = _by_label(events), _by_label(estimate[name])
        for label in sides[0].keys() | sides[1].keys():
            true, found = (_roll(side[label], durations[name], segment_seconds) for side in sides)
            counts[label] += (true & found).sum(), true.sum(), found.sum()
    return _f1_scores("segment", counts)


def _f1_scores(kind: str, counts: Mapping[str, np.ndarray]) -> dict[str, float]:
    """From each class's hits, true count and estimated count. The macro mean is over the true classes."""
    hits, true, found = sum(counts.values(), np.zeros(3)).tolist()
    return {
        f"{kind}_f1": 2 * hits / max(1, true + found),
        f"{kind}_precision": hits / max(1, found),
        f"{kind}_recall": hits / max(1, true),
        f"{kind}_f1_macro": fmean([2 * h / (t + f) for h, t, f in counts.values() if t] or [0.0]),
    }


def segment_d_prime(
    reference: Recordings, scores: Mapping[str, FrameScores], segment_seconds: float = 1.0
) -> float:
    """The d-prime of the mean ROC area over classes. A segment takes the highest score of its frames."""
    truths, peaks = [], []
    for name, events in reference.items():
        frames, truth = scores[name], _by_label(events)
        rolls = [_roll(truth[label], frames.times[-1], segment_seconds) for label in frames.labels]
        truths.append(np.stack(rolls, axis=1))
        peaks.append(np.full(truths[-1].shape, frames.scores.min(initial=0.0)))
        for onset, offset, row in zip(frames.times, frames.times[1:], frames.scores, strict=False):
            touched = peaks[-1][_segments(onset, offset, segment_seconds)]
            np.maximum(touched, row, out=touched)
    return tagging_scores(np.concatenate(truths), np.concatenate(peaks))["d_prime"]


def scores_of_events(events: Sequence[Any], labels: Sequence[str], seconds: float) -> FrameScores:
    """Each event's confidence over its span, and 0 elsewhere."""
    events = [event for event in events if event.label in labels]
    edges = [0.0, seconds, *(time for event in events for time in (event.start, event.end))]
    times = np.unique(np.clip(edges, 0, seconds))
    scores = np.zeros((len(times) - 1, len(labels)))
    for event in events:
        span = scores[slice(*np.searchsorted(times, [event.start, event.end])), labels.index(event.label)]
        np.maximum(span, event.confidence, out=span)
    return FrameScores(times, labels, scores)


def _by_label(events: Iterable[Any]) -> dict[str, list[Any]]:
    grouped = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.start, event.end)):
        grouped[event.label].append(event)
    return grouped


def _segments(start: float, end: float, segment_seconds: float) -> slice:
    return slice(math.floor(start / segment_seconds), math.ceil(end / segment_seconds))


def _roll(events: Sequence[Any], seconds: float, segment_seconds: float) -> np.ndarray:
    """Whether any of the events sounds in each segment."""
    roll = np.zeros(math.ceil(seconds / segment_seconds), dtype=bool)
    for event in events:
        roll[_segments(event.start, event.end, segment_seconds)] = True
    return roll


def _candidates(truth: list[Any], found: list[Any], collar: float, offset_share: float) -> list[list[int]]:
    """For each true event, the indices of the estimates that it may match. `found` is sorted by onset."""
    onsets, candidates = [event.start for event in found], []
    for true in truth:
        # Twice the collar, so that rounding in these bounds cannot exclude a match.
        first = bisect_left(onsets, true.start - 2 * collar)
        last = bisect_right(onsets, true.start + 2 * collar)
        starting = (index for index in range(first, last) if abs(onsets[index] - true.start) <= collar)
        slack = max(collar, offset_share * true.seconds)
        candidates.append([index for index in starting if abs(found[index].end - true.end) <= slack])
    return candidates


def _largest_matching(candidates: list[list[int]]) -> int:
    """The size of the largest one-to-one matching, by Kuhn's algorithm with breadth-first search."""
    truth_of: dict[int, int] = {}
    estimate_of: list[Any] = [None] * len(candidates)
    for unmatched in range(len(candidates)):
        queue, reached_from = [unmatched], dict[int, int]()
        for true, found in ((t, f) for t in queue for f in candidates[t] if f not in reached_from):
            reached_from[found] = true
            if found not in truth_of:
                while found is not None:  # Walk back along the path, and give each truth its new match.
                    true = truth_of[found] = reached_from[found]
                    found, estimate_of[true] = estimate_of[true], found
                break
            queue.append(truth_of[found])
    return len(truth_of)


def iou(starts: np.ndarray, ends: np.ndarray, start: float, end: float) -> np.ndarray:
    """The intersection over union of each of many spans with one."""
    shared = (np.minimum(ends, end) - np.maximum(starts, start)).clip(0)
    return shared / (ends - starts + (end - start) - shared)


def detection_map(reference: Recordings, estimate: Recordings) -> dict[str, float]:
    """The mAP at each IoU threshold, "0.1" to "0.5", and their "mean", over the classes in the reference."""
    truth: dict[str, dict[Any, np.ndarray]] = defaultdict(dict)
    for name, events in reference.items():
        for label, some in _by_label(e for e in events if e.end - e.start >= TOLERANCE_SECONDS).items():
            truth[label][name] = _distinct_spans(some)
    ranked = defaultdict(list)
    predictions = ((name, event) for name, events in estimate.items() for event in events)
    for name, event in sorted(predictions, key=lambda pair: -pair[1].confidence):
        ranked[event.label].append((name, event))
    per_class = [_average_precisions(spans, ranked[label]) for label, spans in truth.items()]
    means = np.mean(per_class or [[math.nan] * len(IOU_THRESHOLDS)], axis=0)
    return dict(zip(map(str, IOU_THRESHOLDS), means.tolist(), strict=True)) | {"mean": float(means.mean())}


def _distinct_spans(events: Sequence[Any]) -> np.ndarray:
    """(spans, 2) of start and end, from events sorted by onset, without those that repeat an earlier one."""
    kept: list[tuple[float, float]] = []
    for event in events:
        recent = takewhile(lambda span: event.start - span[0] <= TOLERANCE_SECONDS, reversed(kept))  # noqa: B023
        if all(abs(event.end - end) > TOLERANCE_SECONDS for _, end in recent):
            kept.append((event.start, event.end))
    return np.array(kept)


def _average_precisions(truth: dict[Any, np.ndarray], ranked: list[tuple[Any, Any]]) -> list[float]:
    """One class's AP at each threshold. Each prediction in turn claims the free truth of highest IoU."""
    claimed: set[tuple[int, Any, int]] = set()
    hits = np.zeros((len(IOU_THRESHOLDS), len(ranked)))
    for rank, (name, event) in enumerate(ranked):
        starts, ends = truth.get(name, np.zeros((0, 2))).T
        overlaps = iou(starts, ends, event.start, event.end)
        near = sorted(np.flatnonzero(overlaps >= IOU_THRESHOLDS[0]).tolist(), key=lambda at: -overlaps[at])
        for level, threshold in enumerate(IOU_THRESHOLDS):
            if free := [at for at in near if overlaps[at] >= threshold and (level, name, at) not in claimed]:
                claimed.add((level, name, free[0]))
                hits[level, rank] = 1
    precision = hits.cumsum(axis=1) / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return ((envelope * hits).sum(axis=1) / sum(map(len, truth.values()))).tolist()
