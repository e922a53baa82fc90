"""Events as a grid: how much of each frame each kind of sound fills."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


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


def presence(spans: Iterable[tuple[float, float, int]], frames: int, columns: int) -> np.ndarray:
    """The filled share of each frame, (frames, columns), from spans of (start, end, column) in frames.

    Spans of one column that overlap never fill a frame more than once over.
    """
    start, end, column = np.array(list(spans), dtype=float).reshape(-1, 3).T
    changes = np.zeros((frames + 2, columns), dtype=np.float32)
    for edge, sign in ((start, 1), (end, -1)):
        part, whole = np.modf(edge.clip(0, frames))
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
