"""Chapters: the stretches of any recording in which the mix of sounds stays the same."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from more_itertools import map_reduce

from earwitness.activities.grid import presence, running_total
from earwitness.ontology.classes import ancestors, without_relatives
from earwitness.ontology.phrases import DOUBTFUL, listed, noun
from earwitness.timeline import Chapter, Event, Span, union

SHORTEST_RECORDING_SECONDS = 120.0
MOST_CHAPTERS = 20
MOST_FRAMES = 36_000
MOST_BLOCKS = 400
MOST_LABELS = 64
# A bark every few seconds fills little time, but a listener takes it for a barking dog throughout.
LINGER_SECONDS = 2.0
STEADY_SHARE = 0.4
NAMED = 3


def find_chapters(events: Sequence[Event], duration: float, start: float = 0.0) -> list[Chapter]:
    """Chapters that cover `start` to `duration`; none for a short recording, or one with no events."""
    seconds = duration - start
    if seconds < SHORTEST_RECORDING_SECONDS or not events:
        return []
    frames = min(math.ceil(seconds), MOST_FRAMES)
    hop = seconds / frames
    # 30 s for a few minutes, 2 minutes for an hour, 6 for ten hours.
    shortest_seconds = max(30.0, 2 * math.sqrt(seconds))
    cuts = _cuts(_mix(events, start, hop, frames), shortest_seconds / hop)
    edges = [start, *(round(start + cut * hop, 2) for cut in cuts), duration]
    chapters = _describe(events, edges)
    distinct = [after.start for before, after in pairwise(chapters) if before.text != after.text]
    return chapters if len(distinct) == len(cuts) else _describe(events, [start, *distinct, duration])


def recorded_chapters(events: Sequence[Event], recorded: Sequence[Span]) -> list[Chapter]:
    """The chapters of a recording with gaps. The gaps are cut out, so that they do not count as quiet."""
    starts = np.array([span.start for span in recorded])
    ends = np.cumsum([span.seconds for span in recorded])
    skipped = np.array([span.end for span in recorded]) - ends

    def closed_up(seconds: float) -> float:
        part = max(int(np.searchsorted(starts, seconds, side="right")) - 1, 0)
        return float(min(seconds - skipped[part], ends[part]))

    def opened_out(seconds: float, nudge: float) -> float:
        part = min(int(np.searchsorted(ends, seconds + nudge)), len(ends) - 1)
        return round(float(seconds + skipped[part]), 3)

    moved = [e.updated(start=closed_up(e.start), end=closed_up(e.end)) for e in events]
    # An edge at a gap ends one chapter before the gap, and starts the next after it.
    found = find_chapters(moved, float(ends[-1]))
    return [one.updated(start=opened_out(one.start, 0.01), end=opened_out(one.end, -0.01)) for one in found]


def _mix(events: Sequence[Event], start: float, hop: float, frames: int) -> np.ndarray:
    """(frames, columns). A sound also fills its family's column, so a car is nearer to a bus than to rain."""
    seconds = map_reduce(events, lambda e: e.label, lambda e: e.seconds + 2 * LINGER_SECONDS, sum)
    labels = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_LABELS]
    roots = {label: [label, *ancestors(label)][-1] for label in labels}
    families = list(dict.fromkeys(roots.values()))
    columns = {label: (own, len(labels) + families.index(roots[label])) for own, label in enumerate(labels)}
    lingering = ((e.start - LINGER_SECONDS, e.end + LINGER_SECONDS, e.label) for e in events)
    spans = ((onset, offset, own) for onset, offset, label in lingering for own in columns.get(label, ()))
    return presence(spans, frames, len(labels) + len(families), start, hop)


def _cuts(mix: np.ndarray, shortest: float) -> list[int]:
    """The frames at which the mean of `mix` changes: least squares on a bounded grid, then to the frame."""
    total = running_total(mix)
    grid = np.linspace(0, len(mix), min(len(mix), MOST_BLOCKS) + 1).round().astype(int)
    products = total[grid] @ total[grid].T
    squares = products.diagonal()
    lengths = grid[None, :] - grid[:, None]
    explained = (squares[:, None] + squares[None, :] - 2 * products) / lengths.clip(1)
    explained[lengths < shortest] = -np.inf
    # At this penalty, a new sound gets its own chapter only if it lasts as long as the shortest chapter.
    cuts = [int(edge) for edge in grid[_partition(explained, penalty=shortest)]]
    reach = int(grid[1])
    for i in range(1, len(cuts) - 1):
        before, after = cuts[i - 1], cuts[i + 1]
        near = np.arange(max(before + 1, cuts[i] - reach), min(after, cuts[i] + reach + 1))
        left = ((total[near] - total[before]) ** 2).sum(axis=1) / (near - before)
        right = ((total[after] - total[near]) ** 2).sum(axis=1) / (after - near)
        cuts[i] = int(near[(left + right).argmax()])
    return cuts[1:-1]


def _partition(gain: np.ndarray, penalty: float) -> list[int]:
    """The edges of up to MOST_CHAPTERS parts with the highest sum of gain[from, to] less `penalty` a part."""
    best = np.r_[0, np.full(len(gain) - 1, -np.inf)]
    totals, previous = [], []
    for _ in range(MOST_CHAPTERS):
        options = best[:, None] + gain - penalty
        previous.append(options.argmax(axis=0))
        best = options.max(axis=0)
        totals.append(best[-1])
    edges = [len(gain) - 1]
    for came_from in previous[int(np.argmax(totals)) :: -1]:
        edges.append(int(came_from[edges[-1]]))
    return edges[::-1]


def _describe(events: Sequence[Event], edges: Sequence[float]) -> list[Chapter]:
    starts, ends = np.array([(event.start, event.end) for event in events]).T
    chapters = []
    for start, end in pairwise(edges):
        # The tail of a neighbour's sound is no part of this chapter.
        overlap = np.minimum(ends, end) - np.maximum(starts, start)
        inside = np.flatnonzero(overlap >= np.minimum((ends - starts) / 2, 2 * LINGER_SECONDS))
        chapters.append(_chapter([events[i] for i in inside.tolist()], start, end))
    return chapters


def _chapter(events: Sequence[Event], start: float, end: float) -> Chapter:
    by_label = map_reduce(events, lambda event: event.label)
    share = {label: _share(own, start, end) for label, own in by_label.items()}
    sounds = sorted(share, key=lambda label: (-share[label], label))
    named = without_relatives(sounds[: 4 * NAMED])
    steady = [label for label in named if share[label] >= STEADY_SHARE][:NAMED]
    others = [label for label in named if share[label] < STEADY_SHARE]
    returning = [label for label in others if len(by_label[label]) > 1][:NAMED]
    sure = {event.label for event in events if event.confirmed or event.confidence >= DOUBTFUL}

    def nouns(labels: Sequence[str]) -> str:
        ordered = sorted(labels, key=lambda label: label not in sure)
        return listed([noun(label) if label in sure else f"possibly {noun(label)}" for label in ordered])

    parts = [nouns(steady) if steady else "mostly quiet" if sum(share.values()) < STEADY_SHARE else ""]
    if returning:
        parts.append(f"{nouns(returning)} now and then")
    elif others:
        parts.append(f"{nouns(others[:NAMED])} once")
    text = "; ".join(filter(None, parts)) if sounds else "quiet"
    return Chapter(start=start, end=end, text=text, sounds=sounds)


def _share(events: Sequence[Event], start: float, end: float) -> float:
    """How much of the chapter these events fill."""
    spans = union((max(event.start, start), min(event.end + LINGER_SECONDS, end)) for event in events)
    return sum(max(0, last - first) for first, last in spans) / (end - start)
