"""Makes the projection that `teach` works in, by linear discriminant analysis of the detector's features.

It keeps the directions in which sounds differ from each other, and shrinks those in which one sound differs
from itself in another room, over other noise, or in another take.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.linalg import eigh

from earwitness.audio.decode import load
from earwitness.audio.mixing import levels_db, trimmed
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.teaching.examples import View, as_recorded, varied
from earwitness.teaching.learning import hear
from earwitness.teaching.matching import Projection, features_of, unit
from earwitness.training.clips import Clip, read_clips, read_wild

DIMENSIONS = 320
SHRINKAGE = 0.1
SOURCE_SHARE = 0.4
WINDOWS_FRAMES = (5, 11)
BACKDROPS = 400
# Each take is heard alone, and then once with each of these levels of a real scene behind it, in dBFS.
BACKDROPS_DB = (-50.0, -36.0), (-42.0, -30.0), (-42.0, -30.0)


def train(data: Path, clips_per_class: int, seed: int) -> Projection:
    """From the train rows alone."""
    rng = np.random.default_rng(seed)
    by_class: defaultdict[tuple[str, ...], list[Clip]] = defaultdict(list)
    for clip in read_clips(data):
        if clip.split == "train":
            by_class[clip.labels].append(clip)
    clips = [each[i] for each in by_class.values() for i in rng.permutation(len(each))[:clips_per_class]]
    wild = [row for row in read_wild(data) if row.split == "train"]
    backdrops = [load(wild[index].path, end=10) for index in rng.permutation(len(wild))[:BACKDROPS]]
    takes = [_loudest(trimmed(load(clip.path)), 2 * SAMPLE_RATE) for clip in clips]
    views = chain(as_recorded(takes, hear), *(varied(takes, hear, rng, backdrops, db) for db in BACKDROPS_DB))
    scenes = (features_of(hear(backdrop)) for backdrop in backdrops)
    return fit(views, [f"{clip.source} {clip.labels}" for clip in clips], scenes, rng)


def fit(
    views: Iterable[View], sources: Sequence[str], scenes: Iterable[np.ndarray], rng: np.random.Generator
) -> Projection:
    """`sources` names the source of each take; `scenes` are the (frames, width) features of real mixtures."""
    rows, takes, quiet = [], [], []
    for view in views:
        for window in WINDOWS_FRAMES:
            rows.append(_around(view.features, rng.choice(np.flatnonzero(view.active)), window))
            takes.append(view.take)
        if not view.active[:2].any():
            quiet.append(view.features[0].astype(np.float32))
    sounds = np.array(rows)
    # A few of the encoder's channels hardly ever move, and would be magnified beyond all measure.
    mean, deviation = sounds.mean(axis=0), np.maximum(sounds.std(axis=0), 0.003)
    projection = _discriminants((sounds - mean) / deviation, np.array(takes), np.array(sources)[takes])
    projection /= deviation[:, None]
    mixtures = [_around(scene, frame, 7) for scene in scenes for frame in rng.integers(len(scene), size=3)]
    others = np.concatenate([rng.permutation(sounds)[:600], mixtures[::2], rng.permutation(quiet)[:50]])
    return Projection(projection, mean @ projection, unit((others - mean) @ projection))


def _loudest(samples: np.ndarray, length: int) -> np.ndarray:
    peak = int(levels_db(samples, 320).argmax()) * 320
    return samples[max(0, min(peak - length // 4, len(samples) - length)) :][:length]


def _around(features: np.ndarray, frame: int, window: int) -> np.ndarray:
    return features[max(0, frame - window // 2) : frame + window // 2 + 1].mean(axis=0, dtype=np.float32)


def _discriminants(points: np.ndarray, takes: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """(points, width), standardised, to (width, DIMENSIONS)."""
    width, total = points.shape[1], points.T @ points / len(points)
    between = (1 - SOURCE_SHARE) * _between(points, takes) + SOURCE_SHARE * _between(points, sources)
    within = total - between + SHRINKAGE * np.eye(width, dtype=np.float32)
    return eigh(total, within, subset_by_index=(width - DIMENSIONS, width - 1))[1]


def _between(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(points[np.argsort(group, kind="stable")], np.cumsum(counts) - counts)
    scaled = sums / np.sqrt(counts, dtype=np.float32)[:, None]
    return scaled.T @ scaled / len(points)
