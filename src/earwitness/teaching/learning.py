"""From examples and reviews to templates, by Fisher's discriminant against other sounds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import FRAME_SAMPLES
from earwitness.detection.frames import Frames
from earwitness.io.tables import label_key
from earwitness.ontology.classes import ancestors, class_table
from earwitness.teaching.examples import Examples, Hear, Take, active_frames, varied
from earwitness.teaching.matching import (
    SHORTEST_WINDOW_FRAMES,
    Template,
    built_in_projection,
    pooled,
    projected,
    unit,
)
from earwitness.teaching.reviews import Review, Verdict, are_related, is_kind_of

VARIED_VIEWS = 12
LONGEST_WINDOW_FRAMES = 9
# Weights in the within-class scatter, where the projection's stored other sounds weigh 1.
SPREAD_WEIGHT, SURROUNDINGS_WEIGHT, RIDGE = 0.1, 1.0, 1.0
# The threshold rises with the cosine of the other sounds that come closest.
THRESHOLD, THRESHOLD_SLOPE, CLOSEST_OTHERS = 0.225, 0.5, 4
BACKGROUND_MARGIN = 0.03
# A class that reaches this share of its own low threshold on an example is a guess at the sound.
GUESS_SHARE = 0.4
# Reviewed events of one label whose mean cosine is above this are taken for one sound.
SAME_SOUND = 0.3


class Projected(NamedTuple):
    """One view of a take: its projected (frames, dimensions), and the frames in which it sounds."""

    points: np.ndarray
    active: np.ndarray


@dataclass(frozen=True, eq=False)
class Shot:
    """One example or reviewed event, as the detector hears it. Its first view is the recording as it is."""

    name: str
    label: str
    frames: Frames
    views: list[Projected]
    replaces: frozenset[str]
    verdict: Verdict | None = None

    @property
    def present(self) -> bool:
        return self.verdict is None or self.verdict.present

    @property
    def sounding(self) -> np.ndarray:
        return self.views[0].points[self.views[0].active]


@cache
def built_in_detector() -> BuiltInDetector:
    return BuiltInDetector()


def hear(samples: np.ndarray) -> Frames:
    blocks = list(built_in_detector().detect([samples]))
    arrays = [name for name, value in vars(blocks[0]).items() if isinstance(value, np.ndarray)]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(block, name) for block in blocks]) for name in arrays
    }
    return replace(blocks[0], end=blocks[-1].end, **joined)


class Learner:
    """Hears each example once, and makes templates from all of them or from some."""

    def __init__(self, examples: Examples, hear: Hear = hear) -> None:
        self._hear = hear
        labels = [*(review.verdict.label for review in examples.reviews), *examples.sounds, *class_table()]
        self._spelling = {label_key(label): label for label in labels}
        self._background = [projected(hear(take.samples)) for take in examples.background]
        backdrops = [take.samples for take in examples.background if take.samples.any()]
        self.shots = [
            *(
                shot
                for label, takes in examples.sounds.items()
                for shot in self._takes(label, takes, backdrops)
            ),
            *map(self._reviewed, examples.reviews),
        ]

    def templates(self, shots: Sequence[Shot] | None = None) -> list[Template]:
        shots = self.shots if shots is None else shots
        return [self.template(sound, shots) for sound in sounds_of(shots)]

    def template(self, sound: Sequence[Shot], shots: Sequence[Shot]) -> Template:
        length = int(np.median([len(shot.sounding) for shot in sound]))
        window = int(np.clip(length, SHORTEST_WINDOW_FRAMES, LONGEST_WINDOW_FRAMES)) | 1
        heard = [(pooled(points, window), active) for shot in sound for points, active in shot.views]
        frames = [points[active] for points, active in heard]
        around = [
            points[np.convolve(active, np.ones(window + 2))[window // 2 + 1 :][: len(active)] == 0]
            for points, active in heard
        ]
        background = [pooled(points, window) for points in self._background if sound[0].present]
        background += [
            pooled(other.views[0].points, window)[other.views[0].active]
            for other in shots
            if _contradicts(other, sound)
        ]
        direction = _direction(frames, around, background)
        return Template(
            label=sound[0].label if sound[0].present else None,
            direction=direction.tolist(),
            threshold=_threshold(direction, frames, background),
            window_frames=window,
            gap_seconds=1.0 if length > 25 else 0.5,
            replaces=sorted(frozenset().union(*(shot.replaces for shot in sound))),
        )

    def _takes(self, label: str, takes: Sequence[Take], backdrops: Sequence[np.ndarray]) -> list[Shot]:
        label, shots = self._spelling[label_key(label)], []
        for take in takes:
            frames, active = self._hear(take.samples), active_frames(take.samples)
            views = [Projected(projected(frames), active)]
            shots.append(Shot(take.name, label, frames, views, _guesses(frames, active, [label])))
        rng = np.random.default_rng(0)
        for _ in range(max(1, VARIED_VIEWS // len(takes))):
            for view in varied([take.samples for take in takes], self._hear, rng, backdrops):
                shots[view.take].views.append(
                    Projected(built_in_projection().apply(view.features), view.active)
                )
        return shots

    def _reviewed(self, review: Review) -> Shot:
        verdict, frames = review.verdict, self._hear(review.samples)
        label = self._spelling[label_key(verdict.label)]
        first = min(int(verdict.heard.start / frames.hop_seconds), len(frames.scores) - 1)
        last = max(first + 1, round(verdict.heard.end / frames.hop_seconds))
        active = np.zeros(len(frames.scores), bool)
        active[first:last] = active_frames(review.samples[first * FRAME_SAMPLES : last * FRAME_SAMPLES])
        if verdict.present:
            replaces = _guesses(frames, active, [label, *verdict.beside])
        else:
            broader = (n for n in ancestors(label) if not any(is_kind_of(b, n) for b in verdict.beside))
            replaces = frozenset([label, *broader])
        return Shot(label, label, frames, [Projected(projected(frames), active)], replaces, verdict)


def sounds_of(shots: Iterable[Shot]) -> list[list[Shot]]:
    """A folder's examples are one sound. A label's reviewed events may be several: two dogs, say."""
    groups: defaultdict[tuple[str, bool, bool], list[Shot]] = defaultdict(list)
    for shot in shots:
        groups[shot.label, shot.present, shot.verdict is None].append(shot)
    return [sound for (*_, whole), group in groups.items() for sound in ([group] if whole else _alike(group))]


def _alike(shots: list[Shot]) -> list[list[Shot]]:
    """Clusters, by average linkage."""
    groups = [[shot] for shot in shots]
    means = unit(np.array([shot.sounding.mean(axis=0) for shot in shots]))
    while len(groups) > 1:
        cosines = np.triu(means @ means.T, 1)
        one, other = np.unravel_index(cosines.argmax(), cosines.shape)
        if cosines[one, other] < SAME_SOUND:
            break
        means[one] = np.average(means[[one, other]], axis=0, weights=[len(groups[one]), len(groups[other])])
        groups[one] += groups.pop(other)
        means = np.delete(means, other, axis=0)
    return groups


def _contradicts(other: Shot, sound: Sequence[Shot]) -> bool:
    """Whether a person said the opposite of `other` to what they said of `sound`."""
    if other.present == sound[0].present:
        return False
    confirmed, rejected = (other, sound[0]) if other.present else (sound[0], other)
    return is_kind_of(confirmed.label, rejected.label)


def _guesses(frames: Frames, active: np.ndarray, there: Sequence[str]) -> frozenset[str]:
    """What the detector takes a sound for, apart from the labels that are `there` and their kin."""
    classes, peaks = built_in_detector().classes, frames.scores[active].max(axis=0)
    near = [sound.label for sound, peak in zip(classes, peaks, strict=True) if peak > GUESS_SHARE * sound.low]
    names = {name for label in near for name in (label, *ancestors(label, classes))}
    return frozenset(name for name in names if not any(are_related(name, label) for label in there))


def _direction(sound: list[np.ndarray], around: list[np.ndarray], background: list[np.ndarray]) -> np.ndarray:
    """Fisher's discriminant. Each list holds (frames, dimensions) arrays."""
    others, frames = built_in_projection().others, np.concatenate(sound)
    dimensions = others.shape[1]
    scatter = _scatter([others]) + SPREAD_WEIGHT * _scatter([frames - frames.mean(axis=0)])
    scatter += SURROUNDINGS_WEIGHT * (_scatter(around) + _scatter(background))
    scatter += RIDGE / dimensions * np.eye(dimensions, dtype=np.float32)
    return unit(np.linalg.solve(scatter, np.mean([view.mean(axis=0) for view in sound], axis=0)))


def _scatter(parts: list[np.ndarray]) -> np.ndarray:
    """The second moment, shrunk towards zero when the frames are few."""
    frames = np.concatenate([built_in_projection().others[:0], *parts])
    return frames.T @ frames / (len(frames) + 50)


def _threshold(direction: np.ndarray, sound: list[np.ndarray], background: list[np.ndarray]) -> float:
    """Above the user's background too, but never so high that the examples themselves would fail."""
    closest = np.sort(built_in_projection().others @ direction)[-CLOSEST_OTHERS:].mean()
    loudest = max(((frames @ direction).max() for frames in background), default=0.0)
    typical = np.median([(frames @ direction).max() for frames in sound])
    return float(max(THRESHOLD + THRESHOLD_SLOPE * closest, min(loudest + BACKGROUND_MARGIN, 0.9 * typical)))
