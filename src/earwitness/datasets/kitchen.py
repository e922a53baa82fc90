"""Kitchen audio rendered from timed EPIC-SOUNDS events, with a real clip of the class for each.

It has MultiAct's timing and none of its sound, so no figure on it reproduces one of the paper's.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from earwitness.activities.taxonomy import read_taxonomy
from earwitness.audio.decode import load
from earwitness.errors import EarwitnessError
from earwitness.timeline import Event

if TYPE_CHECKING:
    from earwitness.datasets.clips import Clip

# One kitchen has one tap and a few pans, so a recording draws on a few clips of each class.
CLIPS_PER_CLASS = 5
KITCHEN_SET = "kitchen20"
KITCHEN_SHARE = 0.75
LONGEST_CLIP_SECONDS = 10.0
FADE_SECONDS = 0.02
LEVEL_DB = (-34.0, -22.0)
NOISE_DB = (-66.0, -54.0)


class Kitchen:
    """Renders with the given clips alone: pass those of one split, and no source is on two sides."""

    def __init__(self, clips: Iterable["Clip"], rate: int = 16000) -> None:
        self.rate = rate
        self._clips: dict[str, list[Clip]] = defaultdict(list)
        for clip in clips:
            if clip.epic_class:
                self._clips[clip.epic_class].append(clip)
        if not self._clips:
            raise EarwitnessError("none of the clips has an EPIC-SOUNDS class, so no kitchen can be rendered")

    def render(self, events: Sequence[Event], duration: float, seed: int = 0) -> np.ndarray:
        """Mono float32, `duration` seconds long. Labels are EPIC-SOUNDS names; `seed` picks the kitchen."""
        rng = np.random.default_rng(seed)
        audio = rng.standard_normal(round(duration * self.rate), dtype=np.float32)
        audio *= _gain(rng, NOISE_DB)
        sounds = {label: self._choose(label, rng) for label in sorted({event.label for event in events})}
        for event in events:
            place = audio[max(0, round(event.start * self.rate)) : max(0, round(event.end * self.rate))]
            if sounds[event.label] and len(place):
                place += self._fill(sounds[event.label], len(place), rng) * _gain(rng, LEVEL_DB)
        return np.clip(audio, -1, 1, out=audio)

    def _choose(self, label: str, rng: np.random.Generator) -> list[np.ndarray]:
        clips = self._clips.get(label) or self._stand_ins(label)
        if not clips:
            return []
        native = np.array([clip.set == KITCHEN_SET for clip in clips])
        weights = np.where(
            native, KITCHEN_SHARE * (~native).sum() + 1, (1 - KITCHEN_SHARE) * native.sum() + 1
        )
        chosen = rng.choice(
            len(clips), min(CLIPS_PER_CLASS, len(clips)), replace=False, p=weights / weights.sum()
        )
        sounds = (_trim(load(clips[i].path, self.rate, end=LONGEST_CLIP_SECONDS)) for i in chosen)
        return [sound for sound in sounds if len(sound)]

    def _stand_ins(self, label: str) -> list["Clip"]:
        """Half of the classes, rare collisions mostly, have no clips: take those that sound most alike."""
        heard_as = {event.name: set(event.heard_as) for event in read_taxonomy().events}
        own = heard_as.get(label, set())
        likeness = {
            other: len(own & heard_as[other]) / len(own | heard_as[other])
            for other in self._clips
            if own & heard_as.get(other, set())
        }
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
    peak = np.abs(sound).max(initial=0)
    if not peak:
        return sound[:0]
    loud = np.flatnonzero(np.abs(sound) > 0.02 * peak)
    sound = sound[loud[0] : loud[-1] + 1]
    return sound / max(np.sqrt(np.mean(sound**2)), peak / 10)


def _gain(rng: np.random.Generator, range_db: tuple[float, float]) -> float:
    return float(10 ** (rng.uniform(*range_db) / 20))
