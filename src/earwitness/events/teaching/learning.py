"""From examples to templates: the mean of a sound's views, turned away from all that is not the sound."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from earwitness.events.builtin import BuiltInDetector
from earwitness.events.classes import ancestors
from earwitness.events.encoder import Encoder
from earwitness.events.teaching.examples import Examples, Take
from earwitness.events.teaching.matching import SHORTEST_WINDOW_FRAMES, Template
from earwitness.events.teaching.space import built_in_space, pooled, unit
from earwitness.events.teaching.variations import View, active_frames, varied

VARIED_VIEWS = 12
LONGEST_WINDOW_FRAMES = 9
# Weights of what a template is turned away from, where the space's own other sounds weigh 1.
SPREAD_WEIGHT, SURROUNDINGS_WEIGHT, RIDGE = 0.1, 1.0, 1.0
# The threshold rises with the cosine of the other sounds that come closest.
THRESHOLD, THRESHOLD_SLOPE, CLOSEST_OTHERS = 0.225, 0.5, 4
BACKGROUND_MARGIN = 0.03
# A class that reaches this share of its own low threshold on an example is a guess at the sound.
GUESS_SHARE = 0.4


class Hearing(NamedTuple):
    """One view of a take: (frames, dimensions) in the space, and the frames in which it sounds."""

    points: np.ndarray
    active: np.ndarray


@dataclass(frozen=True)
class Lesson:
    """All that is known of one sound. Each take's first view is the recording as it is."""

    label: str
    views: dict[str, list[Hearing]]
    guesses: list[str]
    background: list[np.ndarray]

    def template(self, without: str | None = None) -> Template:
        takes = [views for name, views in self.views.items() if name != without]
        length = int(np.median([views[0].active.sum() for views in takes]))
        window = int(np.clip(length, SHORTEST_WINDOW_FRAMES, LONGEST_WINDOW_FRAMES)) | 1
        heard = [(pooled(points, window), active) for views in takes for points, active in views]
        sound = [frames[active] for frames, active in heard]
        around = [
            frames[np.convolve(active, np.ones(window + 2))[window // 2 + 1 :][: len(active)] == 0]
            for frames, active in heard
        ]
        background = [pooled(points, window) for points in self.background]
        direction = _direction(sound, around, background)
        return Template(
            label=self.label,
            direction=direction.tolist(),
            threshold=_threshold(direction, sound, background),
            window_frames=window,
            gap_seconds=1.0 if length > 25 else 0.5,
            replaces=self.guesses,
        )


def learn(examples: Examples) -> list[Lesson]:
    detector, encoder = _networks()
    background = [_listen(take, detector)[0].points for take in examples.background]
    backdrops = [take.samples for take in examples.background if take.samples.any()]
    lessons = []
    for label, takes in examples.sounds.items():
        recorded, peaks = zip(*(_listen(take, detector) for take in takes), strict=True)
        views = [[view] for view in recorded]
        for view in _varied(takes, encoder, backdrops):
            views[view.take].append(Hearing(built_in_space().place(view.features), view.active))
        named = {take.name: each for take, each in zip(takes, views, strict=True)}
        lessons.append(Lesson(label, named, _guesses(np.max(peaks, axis=0), detector), background))
    return lessons


@cache
def _networks() -> tuple[BuiltInDetector, Encoder]:
    return BuiltInDetector(), Encoder()


def _listen(take: Take, detector: BuiltInDetector) -> tuple[Hearing, np.ndarray]:
    """The take as recorded, and each built-in class's highest score while it sounds."""
    blocks = list(detector.detect([take.samples]))
    features = np.concatenate([np.asarray(block.features) for block in blocks])
    audible = np.concatenate([block.audible for block in blocks])
    active = active_frames(take.samples)
    peaks = np.concatenate([block.scores for block in blocks])[active].max(axis=0)
    return Hearing(built_in_space().place(features) * audible[:, None], active), peaks


def _varied(takes: Sequence[Take], encoder: Encoder, backdrops: Sequence[np.ndarray]) -> Iterable[View]:
    rng = np.random.default_rng(0)
    for _ in range(max(1, VARIED_VIEWS // len(takes))):
        yield from varied([take.samples for take in takes], encoder, rng, backdrops)


def _guesses(peaks: np.ndarray, detector: BuiltInDetector) -> list[str]:
    classes = detector.classes
    near = [sound.label for sound, peak in zip(classes, peaks, strict=True) if peak > GUESS_SHARE * sound.low]
    return sorted({name for label in near for name in (label, *ancestors(label, classes))})


def _direction(sound: list[np.ndarray], around: list[np.ndarray], background: list[np.ndarray]) -> np.ndarray:
    """Fisher's discriminant. Each list holds (frames, dimensions) arrays."""
    others, frames = built_in_space().others, np.concatenate(sound)
    dimensions = others.shape[1]
    scatter = _scatter([others]) + SPREAD_WEIGHT * _scatter([frames - frames.mean(axis=0)])
    scatter += SURROUNDINGS_WEIGHT * (_scatter(around) + _scatter(background))
    scatter += RIDGE / dimensions * np.eye(dimensions, dtype=np.float32)
    return unit(np.linalg.solve(scatter, np.mean([view.mean(axis=0) for view in sound], axis=0)))


def _scatter(parts: list[np.ndarray]) -> np.ndarray:
    """The second moment, shrunk towards zero when the frames are few."""
    frames = np.concatenate([built_in_space().others[:0], *parts])
    return frames.T @ frames / (len(frames) + 50)


def _threshold(direction: np.ndarray, sound: list[np.ndarray], background: list[np.ndarray]) -> float:
    """Above the user's background too, but never so high that the examples themselves would fail."""
    closest = np.sort(built_in_space().others @ direction)[-CLOSEST_OTHERS:].mean()
    loudest = max(((frames @ direction).max() for frames in background), default=0.0)
    typical = np.median([(frames @ direction).max() for frames in sound])
    return float(max(THRESHOLD + THRESHOLD_SLOPE * closest, min(loudest + BACKGROUND_MARGIN, 0.9 * typical)))
