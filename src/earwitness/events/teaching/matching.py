"""Scores of taught sounds, frame by frame."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, Field

from earwitness.events.classes import SoundClass
from earwitness.events.segment import runs
from earwitness.events.teaching.space import pooled

SLOPE = 14.0
SHORTEST_WINDOW_FRAMES = 3
# Templates more alike than this compete for a sound; others may sound together.
RIVAL_SIMILARITY = 0.15
REACH_FRAMES = 8


class Template(BaseModel):
    """A sound is heard where the frames of a window point within `threshold` (a cosine) of `direction`.

    `replaces` are the built-in classes that the detector takes the sound for.
    """

    label: str
    direction: list[float]
    threshold: float
    window_frames: int = Field(ge=1)
    gap_seconds: float
    replaces: list[str]


def match(templates: Sequence[Template], points: np.ndarray) -> np.ndarray:
    """(frames, dimensions) in the space, zero in silence, to (frames, templates) scores."""
    directions = np.array([template.direction for template in templates], np.float32)
    thresholds = np.array([template.threshold for template in templates], np.float32)
    windows = {w: pooled(points, w) for w in {SHORTEST_WINDOW_FRAMES, *(t.window_frames for t in templates)}}
    cosines = np.stack(
        [windows[t.window_frames] @ d for t, d in zip(templates, directions, strict=True)], axis=1
    )
    # A long window reaches a sound before it starts; the shortest one says when it is really there.
    present = (windows[SHORTEST_WINDOW_FRAMES] @ directions.T > thresholds / 2) & points.any(
        axis=1, keepdims=True
    )
    scores = present / (1 + np.exp(SLOPE * (thresholds - cosines)))
    nearby = _nearby_maximum(scores)
    rivals = directions @ directions.T > RIVAL_SIMILARITY
    best_rival = np.stack([nearby[:, column].max(axis=1) for column in rivals], axis=1)
    return np.where(nearby >= best_rival, scores, 0).astype(np.float32)


def claimed(scores: np.ndarray) -> np.ndarray:
    """(frames, templates): in or near an event of each taught sound."""
    inside = np.zeros(scores.shape, bool)
    for column, own in enumerate(scores.T):
        for first, last in runs(own > SoundClass.low):
            inside[first:last, column] = last - first > 1 and own[first:last].max() >= SoundClass.high
    return _nearby_maximum(inside)


def _nearby_maximum(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, ((REACH_FRAMES, REACH_FRAMES), (0, 0)))
    return sliding_window_view(padded, 2 * REACH_FRAMES + 1, axis=0).max(axis=2)
