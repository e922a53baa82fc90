"""From event labels of any origin (detector, annotator, taught) to the columns that a model reads."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from earwitness.activities.presence import Grid, presence
from earwitness.activities.taxonomy import Taxonomy, plain
from earwitness.events.classes import known_classes
from earwitness.timeline import Event

HOP_SECONDS = 1.0
# Past about 40 hours without a pause, frames grow longer so that memory does not grow.
MOST_FRAMES = 150_000
# A chop lasts a tenth of a second, and counts for more than that.
LINGER_SECONDS = 0.5


class Sounds:
    """A label fills its own column and those of its kin, so that what is learnt of one holds for the others.

    The kin of an annotated event are the labels that it is heard as. Those of a detector's label are
    its broader classes and the first event that is heard as it.
    """

    def __init__(self, names: Sequence[str], taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy
        self._index = {plain(name): column for column, name in enumerate(names)}
        self._parents = {plain(sound.label): sound.parent for sound in known_classes()}
        self._columns: dict[str, list[int]] = {}

    def columns(self, label: str) -> list[int]:
        if label not in self._columns:
            kin = {plain(name) for name in self._kin(label)}
            self._columns[label] = sorted(self._index[name] for name in kin if name in self._index)
        return self._columns[label]

    def _kin(self, label: str) -> list[str]:
        kin = [label]
        while parent := self._parents.get(plain(kin[-1])):
            kin.append(parent)
        event = self._taxonomy.find("events", label)
        if event and plain(label) not in self._parents:
            return [*kin, *event.heard_as[:1]]
        return [*kin, *self._taxonomy.events_for(label)[:1]]

    def grid(self, events: Sequence[Event], start: float, end: float) -> Grid:
        hop = max(HOP_SECONDS, (end - start) / MOST_FRAMES)
        columns = sorted({column for event in events for column in self.columns(event.label)})
        place = {column: i for i, column in enumerate(columns)}
        spans = (
            ((event.start - start) / hop, (event.end + LINGER_SECONDS - start) / hop, place[column])
            for event in events
            for column in self.columns(event.label)
        )
        return Grid(
            start, hop, columns, presence(spans, max(1, math.ceil((end - start) / hop)), len(columns))
        )


def stretches(events: Sequence[Event], pause_seconds: float = 0.0) -> np.ndarray:
    """(n, 2): the start and end of each stretch of sound, in which no silence is longer than the pause."""
    starts, ends = np.array(sorted((event.start, event.end) for event in events)).reshape(-1, 2).T
    reached = np.maximum.accumulate(ends)
    breaks = np.flatnonzero(starts[1:] - reached[:-1] > pause_seconds)
    return np.column_stack([np.r_[starts[:1], starts[breaks + 1]], np.r_[reached[breaks], reached[-1:]]])


def within(events: Sequence[Event], spans: Sequence[tuple[float, float]] | np.ndarray) -> list[list[Event]]:
    """For each of the ordered, separate spans, the events that sound in it, cut to it."""
    ends = [end for _, end in spans]
    groups: list[list[Event]] = [[] for _ in ends]
    for event in events:
        for i in range(bisect_left(ends, event.start), len(ends)):
            start, end = spans[i]
            if start > event.end:
                break
            if start <= event.start and event.end <= end:
                groups[i].append(event)
            elif start < event.end and event.start < end:
                groups[i].append(
                    event.model_copy(update={"start": max(start, event.start), "end": min(end, event.end)})
                )
    return groups
