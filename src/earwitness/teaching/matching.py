"""Scores of taught sounds, frame by frame, in a projection where takes of one sound lie close together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, Field

from earwitness.detection.frames import Frames
from earwitness.io.machine import WEIGHTS
from earwitness.io.writes import atomic_path

PROJECTION_FILE = WEIGHTS / "teaching.npz"
SLOPE = 14.0
SHORTEST_WINDOW_FRAMES = 3
# Of two templates with a cosine above this, only the better match counts. Others may match together.
RIVAL_SIMILARITY = 0.15
REACH_FRAMES = 8
EXEMPLAR_WINDOW_FRAMES = 5


@dataclass(frozen=True)
class Projection:
    """Made by `earwitness train teaching`.

    projection: (width, dimensions). centre: (dimensions,). others: (sounds, dimensions), unit rows.
    """

    projection: np.ndarray
    centre: np.ndarray
    others: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        """(frames, width) to (frames, dimensions)."""
        return features @ self.projection - self.centre

    def save(self, path: Path) -> None:
        halved = {name: array.astype(np.float16) for name, array in vars(self).items()}
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **halved)


@cache
def built_in_projection() -> Projection:
    with np.load(PROJECTION_FILE, allow_pickle=False) as arrays:
        return Projection(**{name: array.astype(np.float32) for name, array in arrays.items()})


def features_of(frames: Frames) -> np.ndarray:
    """(frames, width): the encoder's features, and the CNN's with its few large values damped."""
    return np.hstack([np.asarray(frames.features), np.sqrt(np.asarray(frames.cnn_features))])


def projected(frames: Frames) -> np.ndarray:
    """(frames, dimensions), zero in silence."""
    return built_in_projection().apply(features_of(frames)) * frames.audible[:, None]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def pooled(points: np.ndarray, window_frames: int) -> np.ndarray:
    """The direction of the sum of an odd number of frames around each frame."""
    half = window_frames // 2
    sums = np.cumsum(np.pad(points, ((half + 1, half), (0, 0))), axis=0)
    return unit(sums[2 * half + 1 :] - sums[: len(points)])


class Template(BaseModel):
    """A sound is heard where the frames of a window point within `threshold` (a cosine) of `direction`.

    `replaces` are the classes that the detector takes the sound for. A rejected sound has no `label`. Its
    `direction` finds other takes of it, and its `exemplars` find the very audio that was rejected: each is
    the direction of one moment over its own threshold, so that a product above 1 is a match.
    """

    label: str | None
    direction: list[float]
    threshold: float
    window_frames: int = Field(ge=1)
    gap_seconds: float
    replaces: list[str]
    exemplars: list[list[float]] = []


def match(templates: Sequence[Template], points: np.ndarray) -> np.ndarray:
    """From (frames, dimensions) projected features, zero in silence, to (frames, templates) scores."""
    directions = np.array([template.direction for template in templates], np.float32)
    thresholds = np.array([template.threshold for template in templates], np.float32)
    windows = {w: pooled(points, w) for w in {SHORTEST_WINDOW_FRAMES, *(t.window_frames for t in templates)}}
    pairs = zip(templates, directions, strict=True)
    cosines = np.stack([windows[t.window_frames] @ direction for t, direction in pairs], axis=1)
    # A long window responds before the sound starts, so the shortest one sets the edges.
    present = windows[SHORTEST_WINDOW_FRAMES] @ directions.T > thresholds / 2
    # An event needs two frames, so a click in silence gets the frame after it too.
    present &= np.convolve(points.any(axis=1), [1, 1])[:-1, None] > 0
    scores = present / (1 + np.exp(SLOPE * (thresholds - cosines)))
    nearby = nearby_maximum(scores)
    rivals = directions @ directions.T > RIVAL_SIMILARITY
    for one, other in np.argwhere(rivals):
        rivals[one, other] = _are_rivals(templates[one], templates[other])
    np.fill_diagonal(rivals, True)
    best_rival = np.stack([nearby[:, column].max(axis=1) for column in rivals], axis=1)
    return np.where(nearby >= best_rival, scores, 0).astype(np.float32)


def _are_rivals(one: Template, other: Template) -> bool:
    if one.label and other.label:
        return one.label != other.label
    return one.label in other.replaces or other.label in one.replaces


def nearby_maximum(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, ((REACH_FRAMES, REACH_FRAMES), (0, 0)))
    return sliding_window_view(padded, 2 * REACH_FRAMES + 1, axis=0).max(axis=2)
