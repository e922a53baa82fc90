"""From a detector's scores to a temporal tag.

This is double thresholding and Algorithm 1 as the authors' code has them, since the published captioner
was trained with that. captioning/relations.py has Algorithm 1 as the paper prints it.
"""

from collections.abc import Sequence

import numpy as np

from earwitness.detection.segment import runs

LOW, HIGH = 0.25, 0.75


def double_threshold(scores: np.ndarray, join_frames: int = 1) -> list[tuple[int, int, int]]:
    """(frames, classes) to segments (class, first frame, last frame + 1).

    A segment is a run above LOW that passes HIGH. Those at most `join_frames` apart are one.
    """
    segments: list[tuple[int, int, int]] = []
    for sound in np.flatnonzero((scores > HIGH).any(axis=0)).tolist():
        for onset, offset in runs(scores[:, sound] > LOW):
            if scores[onset:offset, sound].max() > HIGH:
                joins = segments and segments[-1][0] == sound and onset - segments[-1][2] <= join_frames
                segments.append((sound, segments.pop()[1] if joins else onset, offset))
    return segments


def released_tag(segments: Sequence[tuple[int, float, float]]) -> int:
    """2 x sequential + simultaneous, over all ordered pairs (A, B) of (class, onset, offset).

    With overlap = A.offset - B.onset and d = the shorter duration, a pair is sequential if overlap < d / 2,
    and simultaneous if overlap > d / 2 and A starts first. Unlike in Algorithm 1, a pair of one class, equal
    onsets and an overlap of exactly d / 2 count as neither.
    """
    sounds, onsets, offsets = np.array(segments, dtype=float).reshape(-1, 3).T
    different = sounds[:, None] != sounds
    overlap = offsets[:, None] - onsets
    half = np.minimum.outer(offsets - onsets, offsets - onsets) / 2
    sequential = different & (overlap < half)
    simultaneous = different & (overlap > half) & (onsets[:, None] < onsets)
    return 2 * int(sequential.any()) + int(simultaneous.any())
