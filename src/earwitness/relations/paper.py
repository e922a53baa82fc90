"""Temporal tags as the released code of Xie et al. finds them, for their captioners.

Timelines follow relations.pairs, which also counts equal onsets and exact halves as simultaneous.
"""

from collections.abc import Sequence

import numpy as np

LOW = 0.25
HIGH = 0.75


def double_threshold(scores: np.ndarray, join_frames: int = 1) -> list[tuple[int, int, int]]:
    """(frames, classes) to segments (class, first frame, last frame + 1).

    A segment is a run above LOW that passes HIGH. Those at most `join_frames` apart are one.
    """
    segments: list[tuple[int, int, int]] = []
    for sound in np.flatnonzero((scores > HIGH).any(axis=0)).tolist():
        edges = np.flatnonzero(np.diff(scores[:, sound] > LOW, prepend=False, append=False))
        for onset, offset in edges.reshape(-1, 2).tolist():
            if scores[onset:offset, sound].max() <= HIGH:
                continue
            if segments and segments[-1][0] == sound and onset - segments[-1][2] <= join_frames:
                onset = segments.pop()[1]
            segments.append((sound, onset, offset))
    return segments


def released_tag(segments: Sequence[tuple[int, float, float]]) -> int:
    """2 x sequential + simultaneous, over all ordered pairs of (class, onset, offset) of different classes.

    With overlap = the first's offset - the second's onset, a pair is sequential if that is under half
    the shorter duration, and simultaneous if it is over half and the first starts earlier.
    """
    sounds, onsets, offsets = np.array(segments, dtype=float).reshape(-1, 3).T
    different = sounds[:, None] != sounds
    overlap = offsets[:, None] - onsets
    half = np.minimum.outer(offsets - onsets, offsets - onsets) / 2
    sequential = different & (overlap < half)
    simultaneous = different & (overlap > half) & (onsets[:, None] < onsets)
    return 2 * int(sequential.any()) + int(simultaneous.any())
