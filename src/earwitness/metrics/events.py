"""Event-based and segment-based F1 (Mesaros et al., 2016), d-prime over segments, and detection mAP.

The F1 scores equal sed_eval's. That library is too heavy for the core install, so it is their oracle.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from earwitness.formats.label_tables import FrameScores
from earwitness.metrics.classes import tagging_scores
from earwitness.timeline import Event

Recordings = Mapping[str, Sequence[Event]]
IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
TOLERANCE_SECONDS = 1e-3

Truth = tuple[Hashable, Hashable, float, float]
"""Recording, class, start, end."""
Prediction = tuple[Hashable, Hashable, float, float, float]
"""Recording, class, start, end, score."""


def event_scores(
    reference: Recordings,
    estimate: Recordings,
    durations: Mapping[str, float] | None = None,
    *,
    collar_seconds: float = 0.2,
    offset_share: float = 0.2,
    segment_seconds: float = 1.0,
) -> dict[str, float]:
    """`event_` and `segment_` precision, recall and f1, and f1_macro over the reference's classes.

    An event is right if its onset is within the collar, and its offset within the collar or
    `offset_share` of the true length. A recording that the estimate lacks has no events.
    """
    counts: dict[str, dict[str, np.ndarray]] = {
        kind: defaultdict(lambda: np.zeros(3)) for kind in ("event", "segment")
    }
    for name, events in reference.items():
        truth, found = _by_label(events), _by_label(estimate.get(name, ()))
        for label in truth.keys() | found.keys():
            true, said = truth[label], found[label]
            counts["event"][label] += (
                _matches(true, said, collar_seconds, offset_share),
                len(true),
                len(said),
            )
            seconds = durations[name] if durations else max(event.end for event in true + said)
            true_roll, said_roll = (_roll(one, seconds, segment_seconds) for one in (true, said))
            counts["segment"][label] += ((true_roll & said_roll).sum(), true_roll.sum(), said_roll.sum())
    scores: dict[str, float] = {}
    for kind, by_label in counts.items():
        hits, true_count, said_count = sum(by_label.values(), np.zeros(3)).tolist()
        scores |= {
            f"{kind}_f1": 2 * hits / max(1, true_count + said_count),
            f"{kind}_precision": hits / max(1, said_count),
            f"{kind}_recall": hits / max(1, true_count),
            f"{kind}_f1_macro": fmean([2 * h / (t + s) for h, t, s in by_label.values() if t] or [0.0]),
        }
    return scores


def segment_d_prime(
    reference: Recordings, scores: Mapping[str, FrameScores], segment_seconds: float = 1.0
) -> float:
    """Of the mean ROC area over classes, where a segment takes the highest score of its frames."""
    truths, peaks = [], []
    for name, events in reference.items():
        frames, truth = scores[name], _by_label(events)
        seconds = frames.times[-1]
        truths.append(
            np.stack([_roll(truth[label], seconds, segment_seconds) for label in frames.labels], axis=1)
        )
        peak = np.full(truths[-1].shape, frames.scores.min(initial=0.0))
        for onset, offset, row in zip(frames.times, frames.times[1:], frames.scores, strict=False):
            touched = peak[_segments(onset, offset, segment_seconds)]
            np.maximum(touched, row, out=touched)
        peaks.append(peak)
    return tagging_scores(np.concatenate(truths), np.concatenate(peaks))["d_prime"]


def scores_of_events(events: Sequence[Event], labels: Sequence[str], seconds: float) -> FrameScores:
    """Each event's confidence over its span, and 0 elsewhere."""
    events = [event for event in events if event.label in labels]
    edges = [0.0, seconds, *(time for event in events for time in (event.start, event.end))]
    times = np.unique(np.clip(edges, 0, seconds))
    scores = np.zeros((len(times) - 1, len(labels)))
    for event in events:
        span = scores[slice(*np.searchsorted(times, [event.start, event.end])), labels.index(event.label)]
        np.maximum(span, event.confidence, out=span)
    return FrameScores(times, labels, scores)


def _by_label(events: Sequence[Event]) -> dict[str, list[Event]]:
    grouped = defaultdict(list)
    for event in sorted(events, key=lambda event: event.start):
        grouped[event.label].append(event)
    return grouped


def _segments(start: float, end: float, segment_seconds: float) -> slice:
    return slice(math.floor(start / segment_seconds), math.ceil(end / segment_seconds))


def _roll(events: Sequence[Event], seconds: float, segment_seconds: float) -> np.ndarray:
    roll = np.zeros(math.ceil(seconds / segment_seconds), dtype=bool)
    for event in events:
        roll[_segments(event.start, event.end, segment_seconds)] = True
    return roll


def _matches(truth: list[Event], found: list[Event], collar: float, offset_share: float) -> int:
    """The size of the largest one-to-one matching. Both lists are sorted by onset."""
    onsets = [event.start for event in found]
    options = []
    for true in truth:
        near = range(
            bisect_left(onsets, true.start - 2 * collar), bisect_right(onsets, true.start + 2 * collar)
        )
        slack = max(collar, offset_share * true.seconds)
        starting = (index for index in near if abs(found[index].start - true.start) <= collar)
        options.append([index for index in starting if abs(found[index].end - true.end) <= slack])
    owners: dict[int, int] = {}
    for unmatched in range(len(truth)):
        _augment(unmatched, options, owners)
    return len(owners)


def _augment(unmatched: int, options: list[list[int]], owners: dict[int, int]) -> None:
    """Match one more true event along an augmenting path, found breadth first (Kuhn's algorithm).

    `options` lists the estimates that each true event may match; `owners` maps an estimate to its match.
    """
    reached_from: dict[int, int] = {}
    previous_match: dict[int, int | None] = {unmatched: None}
    queue = [unmatched]
    for true_index in queue:
        for option in options[true_index]:
            if option in reached_from:
                continue
            reached_from[option] = true_index
            if option not in owners:
                free: int | None = option
                while free is not None:
                    owners[free] = reached_from[free]
                    free = previous_match[owners[free]]
                return
            previous_match[owners[option]] = option
            queue.append(owners[option])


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
