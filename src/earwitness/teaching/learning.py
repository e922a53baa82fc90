"""From examples and reviews to templates, by Fisher's discriminant against other sounds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from more_itertools import map_reduce

from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import FRAME_SAMPLES
from earwitness.detection.features import with_encoder_features
from earwitness.detection.frames import Detector, Frames
from earwitness.io.tables import label_key
from earwitness.ontology.classes import ancestors, class_table
from earwitness.teaching import matching
from earwitness.teaching.examples import Examples, Take, active_frames, varied
from earwitness.teaching.matching import Template, built_in_projection, pooled, projected, unit
from earwitness.teaching.reviews import Review, Verdict, are_related, is_kind_of

VARIED_VIEWS = 12
LONGEST_WINDOW_FRAMES = 9
# Weights in the within-class scatter, where the projection's stored other sounds weigh 1.
SPREAD_WEIGHT, SURROUNDINGS_WEIGHT, RIDGE = 0.1, 1.0, 1.0
# The threshold rises with the mean cosine of the most similar of the stored other sounds.
THRESHOLD, THRESHOLD_SLOPE, CLOSEST_OTHERS = 0.225, 0.5, 4
BACKGROUND_MARGIN = 0.03
# A template of a single example needs a higher threshold, or the false alarms of all of them would add up.
MOST_SINGLES, SINGLE_MARGIN = 10, 0.06
# Examples that match each other by less than SAFE_EXCESS are of a sound that varies. Its threshold moves by
# the difference, within MARGINS.
SAFE_EXCESS, MARGINS = 0.11, (-0.08, 0.02)
# A class that reaches this share of its low threshold on an example is one that the detector mistakes the
# sound for. The share is small, because those classes change from take to take.
GUESS_SHARE = 0.1
MISTAKEN_SHARE = 0.4  # the same, for the moments of a rejected event that led to its label
# Reviewed events of one label whose mean cosine is above this are taken for one sound.
SAME_SOUND = 0.3
# Audio whose cosine with a rejected moment is above SAME_AUDIO is that audio again. A moment becomes an
# exemplar unless one is already within COVERED of it, which leaves room for a shift or a change of level.
SAME_AUDIO, COVERED = 0.6, 0.8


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
    def mistaken(self) -> np.ndarray:
        """(moments, dimensions) of a rejected event: where its label is detected, or else all of it."""
        (points, active), classes = self.views[0], built_in_detector().classes
        columns = [column for column, sound in enumerate(classes) if is_kind_of(sound.label, self.label)]
        shares = (self.frames.scores[:, columns] / [classes[c].low for c in columns]).max(axis=1, initial=0)
        chosen = (active & (shares > MISTAKEN_SHARE)) | (_span(self.verdict, self.frames) & (shares > 1))
        return pooled(points, matching.EXEMPLAR_WINDOW_FRAMES)[chosen if chosen.any() else active]

    @property
    def present(self) -> bool:
        return self.verdict is None or self.verdict.present

    @property
    def sounding(self) -> np.ndarray:
        return self.views[0].points[self.views[0].active]


@cache
def built_in_detector() -> Detector:
    return with_encoder_features(BuiltInDetector())


def hear(samples: np.ndarray) -> Frames:
    """The built-in detector's frames for a whole clip, as one block."""
    blocks = list(built_in_detector().detect([samples]))
    arrays = [name for name, value in vars(blocks[0]).items() if isinstance(value, np.ndarray)]
    joined: dict[str, Any] = {name: np.concatenate([vars(b)[name] for b in blocks]) for name in arrays}
    return replace(blocks[0], end=blocks[-1].end, **joined)


class Learner:
    """Hears each example once, and makes templates from all of them or from some."""

    def __init__(self, examples: Examples) -> None:
        labels = [*(review.verdict.label for review in examples.reviews), *examples.sounds, *class_table()]
        spelling = {label_key(label): label for label in labels}
        self._background = [projected(hear(take.samples)) for take in examples.background]
        backdrops = [take.samples for take in examples.background if take.samples.any()]
        self.shots: list[Shot] = []
        for label, takes in examples.sounds.items():
            self.shots += _examples(takes, spelling[label_key(label)], backdrops)
        self.shots += [_reviewed(each, spelling[label_key(each.verdict.label)]) for each in examples.reviews]

    def templates(self, shots: Sequence[Shot] | None = None) -> list[Template]:
        shots = self.shots if shots is None else shots
        return [template for sound in sounds_of(shots) for template in self.templates_of(sound, shots)]

    def templates_of(self, sound: Sequence[Shot], shots: Sequence[Shot]) -> list[Template]:
        """One for the sound and, if its examples are few, one for each: a new take may be like only one."""
        if sound[0].verdict or not 1 < len(sound) <= MOST_SINGLES:
            return [self._template(sound, shots)]
        singles = {one: self._template([one], shots) for one in sound}
        likeness = [max(_excess(singles[other], one) for other in sound if other is not one) for one in sound]
        margin = float(np.clip(np.mean(likeness) - SAFE_EXCESS, *MARGINS))
        stricter = (self._template([one], shots, margin + SINGLE_MARGIN) for one in sound)
        return [self._template(sound, shots, margin), *stricter]

    def _template(self, sound: Sequence[Shot], shots: Sequence[Shot], margin: float = 0.0) -> Template:
        length = int(np.median([len(shot.sounding) for shot in sound]))
        window = int(np.clip(length, matching.SHORTEST_WINDOW_FRAMES, LONGEST_WINDOW_FRAMES)) | 1
        heard = [(pooled(points, window), active) for shot in sound for points, active in shot.views]
        frames = [points[active] for points, active in heard]
        kernel, first = np.ones(window + 2), window // 2 + 1
        around = [points[np.convolve(active, kernel)[first:][: len(active)] == 0] for points, active in heard]
        background = [pooled(points, window) for points in self._background if sound[0].present]
        opposed = [other.views[0] for other in shots if _contradicts(other, sound)]
        background += [pooled(points, window)[active] for points, active in opposed]
        direction = _direction(frames, around, background)
        return Template(
            label=sound[0].label if sound[0].present else None,
            direction=direction.tolist(),
            threshold=_threshold(direction, frames, background, margin),
            window_frames=window,
            gap_seconds=1.0 if length > 25 else 0.5,
            replaces=sorted(frozenset().union(*(shot.replaces for shot in sound))),
            exemplars=[] if sound[0].present else _exemplars(sound, opposed),
        )


def _examples(takes: Sequence[Take], label: str, backdrops: Sequence[np.ndarray]) -> list[Shot]:
    shots, rng = [], np.random.default_rng(0)
    for take in takes:
        frames, active = hear(take.samples), active_frames(take.samples)
        views = [Projected(projected(frames), active)]
        shots.append(Shot(take.name, label, frames, views, _guesses(frames, active, [label])))
    for _ in range(max(1, VARIED_VIEWS // len(takes))):
        for view in varied([take.samples for take in takes], hear, rng, backdrops):
            shots[view.take].views.append(Projected(built_in_projection().apply(view.features), view.active))
    return shots


def _reviewed(review: Review, label: str) -> Shot:
    verdict, frames = review.verdict, hear(review.samples)
    active = _span(verdict, frames)
    first, last = np.flatnonzero(active)[[0, -1]] * FRAME_SAMPLES
    active[np.flatnonzero(active)] = active_frames(review.samples[first : last + FRAME_SAMPLES])
    if verdict.present:
        replaces = _guesses(frames, active, [label, *verdict.beside])
    else:
        # Its child classes go too: their scores together can raise an event of their parent.
        narrower = (sound.label for sound in built_in_detector().classes if is_kind_of(sound.label, label))
        broader = (name for name in ancestors(label) if not any(is_kind_of(b, name) for b in verdict.beside))
        replaces = frozenset([label, *narrower, *broader])
    return Shot(label, label, frames, [Projected(projected(frames), active)], replaces, verdict)


def _span(verdict: Verdict | None, frames: Frames) -> np.ndarray:
    """(frames,): those of the excerpt that the verdict is about, and at least one."""
    assert verdict
    numbers = np.arange(len(frames.scores))
    first = min(int(verdict.heard.start / frames.hop_seconds), numbers[-1])
    return (numbers >= first) & (numbers < max(first + 1, round(verdict.heard.end / frames.hop_seconds)))


def needed_pieces(pieces: Iterable[Review]) -> Iterator[Review]:
    """The first piece of an event, and each later one that sounds unlike those kept.

    An hour of steady rain therefore adds only a few pieces to the model.
    """
    pieces, kept = iter(pieces), list[np.ndarray]()
    yield (first := next(pieces))
    for piece in pieces:
        kept = kept or _covering(_reviewed(first, first.verdict.label).mistaken, [])
        moments = _reviewed(piece, piece.verdict.label).mistaken
        if (moments @ np.transpose(kept)).max(axis=1).min() < (SAME_AUDIO + COVERED) / 2:
            kept = _covering(moments, kept)
            yield piece


def _covering(moments: np.ndarray, kept: list[np.ndarray]) -> list[np.ndarray]:
    """`kept`, and as many of the moments as it takes to come within COVERED of them all."""
    nearest = (moments @ np.transpose(kept)).max(axis=1) if kept else np.zeros(len(moments))
    kept = list(kept)
    for place, moment in enumerate(moments):
        if nearest[place] < COVERED:
            kept.append(moment)
            nearest = np.maximum(nearest, moments @ moment)
    return kept


def _exemplars(sound: Sequence[Shot], confirmed: Sequence[Projected]) -> list[list[float]]:
    """Each rejected moment divided by its threshold, which is raised until no confirmed event would match."""
    moments = np.array(_covering(np.concatenate([shot.mistaken for shot in sound]), []))
    thresholds = np.full(len(moments), SAME_AUDIO)
    for points, active in confirmed:
        closest = (pooled(points, matching.EXEMPLAR_WINDOW_FRAMES)[active] @ moments.T).max(axis=0)
        thresholds = np.maximum(thresholds, closest + BACKGROUND_MARGIN)
    return (moments / thresholds[:, None]).round(3).tolist()


def sounds_of(shots: Iterable[Shot]) -> list[list[Shot]]:
    """A folder's examples are one sound. The reviewed events of a label may be several, such as two dogs."""
    groups = map_reduce(shots, lambda shot: (shot.label, shot.present, shot.verdict is None))
    return [sound for (*_, whole), group in groups.items() for sound in ([group] if whole else _alike(group))]


def _alike(shots: list[Shot]) -> list[list[Shot]]:
    """Clusters, by average linkage."""
    groups = [[shot] for shot in shots]
    means = unit(np.array([shot.sounding.mean(axis=0) for shot in shots]))
    cosines = means @ means.T
    np.fill_diagonal(cosines, -np.inf)
    while cosines.max() >= SAME_SOUND:
        one, other = sorted(np.unravel_index(cosines.argmax(), cosines.shape))
        merged = np.average(cosines[[one, other]], axis=0, weights=[len(groups[one]), len(groups[other])])
        cosines[one] = cosines[:, one] = merged
        cosines[other] = cosines[:, other] = -np.inf
        groups[one], groups[other] = groups[one] + groups[other], []
    return list(filter(None, groups))


def _excess(template: Template, shot: Shot) -> float:
    """By how much the shot's best cosine passes the template's threshold."""
    cosines = pooled(shot.views[0].points, template.window_frames) @ np.array(template.direction)
    return float(cosines.max() - template.threshold)


def _contradicts(other: Shot, sound: Sequence[Shot]) -> bool:
    """Whether one of `other` and `sound` confirms a label that the other rejects."""
    if other.present == sound[0].present:
        return False
    confirmed, rejected = (other, sound[0]) if other.present else (sound[0], other)
    return is_kind_of(confirmed.label, rejected.label)


def _guesses(frames: Frames, active: np.ndarray, there: Sequence[str]) -> frozenset[str]:
    """The classes that the detector mistakes a sound for: those unrelated to the labels that are `there`."""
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


def _threshold(
    direction: np.ndarray, sound: list[np.ndarray], background: list[np.ndarray], margin: float
) -> float:
    """Above the other sounds and the user's background, but not so high that the examples would fail."""
    closest = np.sort(built_in_projection().others @ direction)[-CLOSEST_OTHERS:].mean()
    loudest = max(((frames @ direction).max() for frames in background), default=0.0)
    typical = np.median([(frames @ direction).max() for frames in sound])
    usual = THRESHOLD + THRESHOLD_SLOPE * closest + margin
    return float(max(usual, min(loudest + BACKGROUND_MARGIN, 0.9 * typical)))
