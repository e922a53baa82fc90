"""Blocks of any length to overlapping windows, each of which answers for its middle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

WINDOW_FRAMES = 125
MARGIN_FRAMES = 6
FILE_HOP_FRAMES = WINDOW_FRAMES - 2 * MARGIN_FRAMES
LIVE_HOP_FRAMES = 12
# A file's last window may run this much over, so that a 10.1 s clip is heard in one piece.
SLACK_FRAMES = 25


@dataclass(frozen=True)
class Window:
    """`kept` are the frames that it answers for: samples `first` to `last` of the recording."""

    samples: np.ndarray
    kept: slice
    first: int
    last: int


def windows(blocks: Iterable[np.ndarray], frame_samples: int, *, live: bool = False) -> Iterator[Window]:
    """The kept frames cover the audio once, in order, however it was cut into blocks."""
    length, margin = WINDOW_FRAMES * frame_samples, MARGIN_FRAMES * frame_samples
    hop = (LIVE_HOP_FRAMES if live else FILE_HOP_FRAMES) * frame_samples
    slack = 0 if live else SLACK_FRAMES * frame_samples
    held: list[np.ndarray] = []
    held_from = received = answered = 0

    def cut(last: int, end: int) -> Window:
        nonlocal held, held_from, answered
        begin = max(0, min(answered - margin, (end - length) // frame_samples * frame_samples))
        samples = (held[0] if len(held) == 1 else np.concatenate(held))[begin - held_from :]
        kept = slice((answered - begin) // frame_samples, -((begin - last) // frame_samples))
        window = Window(samples[: end - begin], kept, answered, last)
        held, held_from, answered = [samples], begin, last
        return window

    for block in blocks:
        held.append(block)
        received += len(block)
        while received > (end := max(answered, margin) + hop + margin) + slack:
            yield cut(end - margin, end)
    if received > answered:
        yield cut(received, received)
