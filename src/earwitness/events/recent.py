"""The last few blocks of frames, for the captioner of a passage."""

from collections import deque

import numpy as np

from earwitness.events.frames import Frames


class RecentFrames:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._blocks: deque[Frames] = deque()

    def hear(self, block: Frames) -> None:
        self._blocks.append(block)
        while self._blocks[0].end < block.start - self._seconds:
            self._blocks.popleft()

    def between(self, start: float, end: float) -> Frames | None:
        """The frames that overlap the stretch; None if it is no longer held."""
        blocks = [block for block in self._blocks if block.end > start and block.start < end]
        if not blocks:
            return None
        origin, hop = blocks[0].start, blocks[0].hop_seconds
        first = max(0, int((start - origin) / hop + 1e-6))
        last = max(first + 1, int(np.ceil((end - origin) / hop - 1e-6)))
        features = [block.features for block in blocks if block.features is not None]
        return Frames(
            origin + first * hop,
            min(origin + last * hop, blocks[-1].end),
            hop,
            np.concatenate([block.scores for block in blocks])[first:last],
            np.concatenate([block.audible for block in blocks])[first:last],
            np.concatenate(features)[first:last] if features else None,
        )
