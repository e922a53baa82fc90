"""Events as a grid: how much of each frame each sound class fills."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from earwitness.io.tables import label_key
from earwitness.ontology.classes import ancestors, known_classes
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.timeline import Event

HOP_SECONDS = 1.0
# Past about 40 hours without a pause, frames grow longer so that memory does not grow.
MOST_FRAMES = 150_000
# A chop lasts a tenth of a second, and counts for more than that.
LINGER_SECONDS = 0.5

Filled = tuple[float, float, int]
"""The start and end of a span in seconds, and the column that it fills."""


@dataclass(frozen=True)
class Grid:
    """Frames from `start` seconds. Most sounds never occur, so `values` holds only the listed `columns`.

    values: (frames, len(columns)), from 0 to 1.
    """

    start: float
    hop_seconds: float
    columns: list[int]
    values: np.ndarray

    def frame_at(self, seconds: np.ndarray) -> np.ndarray:
        return ((seconds - self.start) / self.hop_seconds).round().clip(0, len(self.values)).astype(int)


def presence(spans: Iterable[Filled], frames: int, columns: int, start: float, hop: float) -> np.ndarray:
    """The filled share of each frame, (frames, columns). Frames last `hop` seconds, from `start` on.

    Spans of one column that overlap never fill a frame more than once over.
    """
    onset, offset, column = np.array(list(spans), dtype=float).reshape(-1, 3).T
    changes = np.zeros((frames + 2, columns), dtype=np.float32)
    for edge, sign in ((onset, 1), (offset, -1)):
        part, whole = np.modf(((edge - start) / hop).clip(0, frames))
        np.add.at(changes, (whole.astype(int), column.astype(int)), sign * (1 - part))
        np.add.at(changes, (whole.astype(int) + 1, column.astype(int)), sign * part)
    return changes.cumsum(axis=0)[:frames].round(4).clip(0, 1)


def running_total(grid: np.ndarray) -> np.ndarray:
    """(frames + 1, columns), so that the sum of frames a to b is total[b] - total[a]."""
    total = np.zeros((len(grid) + 1, *grid.shape[1:]))
    np.cumsum(grid, axis=0, dtype=float, out=total[1:])
    return total


def smooth(grid: np.ndarray, reach: int) -> np.ndarray:
    """A triangular mean over 2 x `reach` frames on either side, in the same time for any reach."""
    frames = np.arange(len(grid))
    first, last = (frames - reach).clip(0), (frames + reach + 1).clip(0, len(grid))
    for _ in range(2):
        total = running_total(grid)
        grid = ((total[last] - total[first]) / (last - first)[:, None]).astype(np.float32)
    return grid.clip(0)


def grid_of(spans: Sequence[Filled], start: float, end: float) -> Grid:
    hop = max(HOP_SECONDS, (end - start) / MOST_FRAMES)
    columns, frames = sorted({column for *_, column in spans}), max(1, math.ceil((end - start) / hop))
    placed = ((onset, offset, columns.index(column)) for onset, offset, column in spans)
    return Grid(start, hop, columns, presence(placed, frames, len(columns), start, hop))


class SoundColumns:
    """Maps labels of any origin to a model's columns. A label fills its own and those of related labels.

    So what is learnt of one holds for the others. An annotated event is related to the labels in its
    `heard_as`. A detector's label is related to its parent classes, and to the first event that lists it.
    """

    def __init__(self, names: Sequence[str], taxonomy: Taxonomy) -> None:
        self.names, self.taxonomy = names, taxonomy
        self._index = {label_key(name): column for column, name in enumerate(names)}
        self._built_in = {label_key(sound.label): sound.label for sound in known_classes()}
        self.columns = cache(self._columns)

    def grid(self, events: Sequence[Event], start: float, end: float) -> Grid:
        spans = [(e.start, e.end + LINGER_SECONDS, own) for e in events for own in self.columns(e.label)]
        return grid_of(spans, start, end)

    def _columns(self, label: str) -> list[int]:
        own, event = self._built_in.get(label_key(label), ""), self.taxonomy.find("events", label)
        partners = event.heard_as if event and not own else self.taxonomy.events_for(label)
        related = set(map(label_key, [label, *ancestors(own), *partners[:1]]))
        return sorted(self._index[name] for name in related if name in self._index)
