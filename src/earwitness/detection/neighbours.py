"""Gives each block of frames some of its neighbours', so that a sound on their border is heard whole."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from earwitness.detection.frames import Frames


def with_context(
    blocks: Iterable[tuple[Frames, np.ndarray]], frames: int, looks_ahead: bool = True
) -> Iterator[tuple[Frames, np.ndarray, slice]]:
    """`blocks` have an array with a row for each frame. Gives each block, those rows with up to `frames` more
    on either side, and where its own lie. If it `looks_ahead`, a block waits for the next.
    """
    pairs = pairwise(chain(blocks, [None])) if looks_ahead else ((each, None) for each in blocks)
    before: list[np.ndarray] = []
    for (block, own), following in pairs:  # type: ignore[misc]  # only the following one is ever None
        context = np.concatenate([*before, own, following[1][:frames] if following else own[:0]])
        first = sum(map(len, before))
        yield block, context, slice(first, first + len(own))
        before = [context[: first + len(own)][-frames:]]
