"""Blocks of any length to overlapping windows."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True)
class Windowing:
    """How audio is cut into windows, in frames.

    Each window keeps `hop` frames, and has `before` and `after` more as context. The first window keeps
    `opening` frames more. The last may be up to `slack` longer, so that no tiny window is left over.
    A window that would be shorter than `length` gets more context before it.
    """

    hop: int
    before: int = 0
    after: int = 0
    opening: int = 0
    slack: int = 0
    length: int = 0


@dataclass(frozen=True)
class Window:
    """`kept` are its frames that are not context: samples `first` to `last` of the recording."""

    samples: np.ndarray
    kept: slice
    first: int
    last: int


def windows(blocks: Iterable[np.ndarray], frame_samples: int, layout: Windowing) -> Iterator[Window]:
    """The kept frames cover the audio once, in order, however it was cut into blocks."""
    hop, before, after, opening, slack, length = (frames * frame_samples for frames in astuple(layout))
    held: list[np.ndarray] = []
    held_from = received = covered = 0

    def cut(last: int, end: int) -> Window:
        nonlocal held, held_from, covered
        begin = max(0, min(covered - before, (end - length) // frame_samples * frame_samples))
        samples = (held[0] if len(held) == 1 else np.concatenate(held))[begin - held_from :]
        kept = slice((covered - begin) // frame_samples, -((begin - last) // frame_samples))
        window = Window(samples[: end - begin], kept, covered, last)
        held, held_from, covered = [samples], begin, last
        return window

    for block in blocks:
        held.append(block)
        received += len(block)
        while received > (end := max(covered, opening) + hop + after) + slack:
            yield cut(end - after, end)
    if received > covered:
        yield cut(received, received)
