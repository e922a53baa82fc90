"""Rendered audio, in which every onset is known: kitchens, and long runs of clips from other places.

A kitchen has MultiAct's timing and none of its sound, so no figure on it reproduces one of the paper's.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from more_itertools import map_reduce

from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.errors import EarwitnessError
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.timeline import Event
from earwitness.training.clips import Clip, WildClip

# One kitchen has one tap and a few pans, so a recording draws on a few clips of each class.
CLIPS_PER_CLASS = 5
FEWEST_SOURCES = 10
KITCHEN_SET = "kitchen20"
KITCHEN_SHARE = 0.75
LONGEST_CLIP_SECONDS = 10.0
FADE_SECONDS = 0.02
# RMS levels at a head-worn microphone, by our estimate. Sounds made with the hands are the loudest.
USUAL_LEVEL_DB, LEVEL_SPREAD_DB = -28.0, 5.0
LEVELS_DB = {
    "background": -48.0,
    "footstep": -38.0,
    "hoover / fan": -36.0,
    "sizzling / boiling": -36.0,
    "click": -34.0,
    "rustle": -32.0,
    "scrub / scrape / scour / wipe": -32.0,
    "slide object": -32.0,
}
MOST_SPEED_CHANGE, MOST_TILT = 1.25, 0.7
NOISE_DB = (-66.0, -54.0)
Recorded = Clip | WildClip


class Kitchen:
    """Renders with the given clips alone. Pass those of one split, so that no source is in two splits.

    `varied` is for training: each event gets clips of its own, at another speed and timbre, so that
    a model cannot memorise the kitchen.
    """

    def __init__(self, clips: Iterable[Clip], rate: int = 16000, *, varied: bool = False) -> None:
        self.rate, self._varied = rate, varied
        self._clips = map_reduce((clip for clip in clips if clip.epic_class), lambda clip: clip.epic_class)
        if not self._clips:
            raise EarwitnessError("none of the clips has an EPIC-SOUNDS class, so no kitchen can be rendered")
        self._pool = cache(self._weighted_clips)
        self._sound = cache(lambda path: _trim(load(path, rate, end=LONGEST_CLIP_SECONDS)))

    def render(self, events: Sequence[Event], duration: float, seed: int = 0) -> np.ndarray:
        """Mono float32, `duration` seconds long. Labels are EPIC-SOUNDS names; `seed` picks the kitchen."""
        rng = np.random.default_rng(seed)
        audio = rng.standard_normal(round(duration * self.rate), dtype=np.float32)
        audio *= _gain(rng.uniform(*NOISE_DB))
        sounds: dict[str, list[np.ndarray]] = {}
        for event in events:
            place = audio[max(0, round(event.start * self.rate)) : max(0, round(event.end * self.rate))]
            if self._varied or event.label not in sounds:
                count = math.ceil(len(place) / self.rate / 4) if self._varied else CLIPS_PER_CLASS
                sounds[event.label] = self._choose(event.label, count, rng)
            if sounds[event.label] and len(place):
                level_db = LEVELS_DB.get(event.label, USUAL_LEVEL_DB) + rng.uniform(-1, 1) * LEVEL_SPREAD_DB
                place += self._fill(sounds[event.label], len(place), rng) * _gain(level_db)
        return np.clip(audio, -1, 1, out=audio)

    def _choose(self, label: str, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        clips, shares = self._pool(label)
        if not clips:
            return []
        chosen = rng.choice(len(clips), min(count, len(clips)), replace=False, p=shares)
        sounds = [sound for i in chosen if len(sound := self._sound(clips[i].path))]
        return [_altered(sound, rng) for sound in sounds] if self._varied else sounds

    def _weighted_clips(self, label: str) -> tuple[list[Clip], np.ndarray]:
        """A class's clips and their chances. Sources weigh the same, but kitchen clips get KITCHEN_SHARE."""
        clips = self._clips.get(label, [])
        if len({clip.source for clip in clips}) < (FEWEST_SOURCES if self._varied else 1):
            clips = clips + self._stand_ins(label)
        sizes = Counter(clip.source for clip in clips)
        weights = np.array([1 / sizes[clip.source] for clip in clips])
        native = np.array([clip.set == KITCHEN_SET for clip in clips], dtype=bool)
        weights[native] *= KITCHEN_SHARE / (weights[native].sum() or 1)
        weights[~native] *= (1 - KITCHEN_SHARE) / (weights[~native].sum() or 1)
        return clips, weights / weights.sum()

    def _stand_ins(self, label: str) -> list[Clip]:
        """Half of the classes, rare collisions mostly, have no clips: take those that sound most alike."""
        heard_as = {event.name: set(event.heard_as) for event in read_taxonomy().events}
        own = heard_as.get(label, set())
        alike = [other for other in self._clips if other != label and own & heard_as.get(other, set())]
        likeness = {other: len(own & heard_as[other]) / len(own | heard_as[other]) for other in alike}
        most = max(likeness.values(), default=0)
        return [clip for other in likeness if likeness[other] == most for clip in self._clips[other]]

    def _fill(self, sounds: Sequence[np.ndarray], length: int, rng: np.random.Generator) -> np.ndarray:
        """Clips end to end for a long event; the loudest part of one for a short event."""
        pieces = []
        while length > 0:
            sound = sounds[int(rng.integers(len(sounds)))]
            first = int(np.clip(np.abs(sound).argmax() - length // 4, 0, max(0, len(sound) - length)))
            piece = sound[first : first + length].copy()
            fade = np.linspace(0, 1, min(round(FADE_SECONDS * self.rate), len(piece) // 8), dtype=np.float32)
            piece[: len(fade)] *= fade
            piece[len(piece) - len(fade) :] *= fade[::-1]
            pieces.append(piece)
            length -= len(piece)
        return np.concatenate(pieces)


def _trim(sound: np.ndarray) -> np.ndarray:
    """Without the silence around it, at an RMS of 1; clicks and knocks are held to a peak of 10."""
    if not (peak := np.abs(sound).max(initial=0)):
        return sound[:0]
    loud = np.flatnonzero(np.abs(sound) > 0.02 * peak)
    sound = sound[loud[0] : loud[-1] + 1]
    return sound / max(np.sqrt(np.mean(sound**2)), peak / 10)


def _altered(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Faster or slower, and brighter or duller, at the same level."""
    speed = MOST_SPEED_CHANGE ** rng.uniform(-1, 1)
    other = np.interp(np.arange(0, len(sound), speed), np.arange(len(sound)), sound).astype(np.float32)
    other[1:] += np.float32(rng.uniform(-MOST_TILT, MOST_TILT)) * other[:-1]
    return other * (sound.std() / (other.std() or 1))


def _gain(level_db: float) -> float:
    return float(10 ** (level_db / 20))


def from_elsewhere(clips: Iterable[Recorded]) -> list[Recorded]:
    """The labelled clips that hold no sound by which the taxonomy recognises a kitchen step."""
    marks = {label for step in read_taxonomy().subactivities for mark in step.marks for label in mark}
    labelled = (clip for clip in clips if clip.labels and clip.set != KITCHEN_SET)
    return [clip for clip in labelled if marks.isdisjoint(clip.labels)]


def run_of(clips: Sequence[Recorded], seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Mono 16 kHz: clips at random, each at its own level, with up to a second between them."""
    audio = np.zeros(round(seconds * SAMPLE_RATE), dtype=np.float32)
    first = 0
    while first < len(audio):
        sound = load(clips[int(rng.integers(len(clips)))].path, SAMPLE_RATE, end=LONGEST_CLIP_SECONDS)
        sound = at_level(sound, rng.uniform(-32, -22))[: len(audio) - first]
        audio[first : first + len(sound)] = sound.clip(-1, 1)
        first += len(sound) + int(rng.integers(1, SAMPLE_RATE))
    return audio


def themed_runs(clips: Sequence[Recorded], count: int, seconds: float, seed: int) -> Iterator[np.ndarray]:
    """Runs that each keep to a few classes, as a place does."""
    rng, by_label = np.random.default_rng(seed), map_reduce(clips, lambda clip: clip.labels[0])
    labels = sorted(by_label)
    for _ in range(count):
        theme = [by_label[labels[i]] for i in rng.integers(len(labels), size=rng.integers(1, 6))]
        yield run_of([own[i] for own in theme for i in rng.integers(len(own), size=4)], seconds, rng)
