"""The best way to label consecutive pieces of a recording, when each change of label has a price."""

from itertools import pairwise

import numpy as np


def best_runs(scores: np.ndarray, price: float | np.ndarray) -> list[tuple[int, int, int]]:
    """Runs of (first piece, last piece + 1, class) with the highest sum of scores less prices.

    scores: (pieces, classes). price: one for every change, or (classes, classes) from row to column.
    """
    classes = np.arange(scores.shape[1])
    change = np.where(classes[:, None] == classes, 0.0, -price)
    came_from = np.zeros(scores.shape, dtype=np.int16)
    best = scores[0]
    for piece in range(1, len(scores)):
        options = best[:, None] + change
        came_from[piece] = previous = options.argmax(axis=0)
        best = options[previous, classes] + scores[piece]
    path = np.full(len(scores), best.argmax())
    for piece in range(len(scores) - 1, 0, -1):
        path[piece - 1] = came_from[piece, path[piece]]
    edges = [0, *(np.flatnonzero(np.diff(path)) + 1).tolist(), len(path)]
    return [(first, last, int(path[first])) for first, last in pairwise(edges)]
