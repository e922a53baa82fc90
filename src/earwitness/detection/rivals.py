"""One source gets one name: of rival classes, such as a guitar and a piano, one at a time makes events."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from earwitness.ontology.classes import SoundClass, lineages

# A class takes the lead once its odds are this many times those of each rival.
LEAD_RATIO = 2.0
_NOBODY = -1


def family_columns(classes: Sequence[SoundClass]) -> list[list[int]]:
    """For each class, its own column and those of all classes below it."""
    columns = defaultdict(list)
    for column, (label, broader) in enumerate(lineages(classes).items()):
        for name in (label, *broader):
            columns[name].append(column)
    return [columns[sound.label] for sound in classes]


class Rivalry:
    """The leader keeps the lead until a rival takes it, or until the leader stops sounding.

    While rivals sound and none leads, all are silenced, so that their parent class is named instead.
    Rivals with no common parent leave such frames to the likeliest.
    """

    def __init__(self, name: str, classes: Sequence[SoundClass], lows: np.ndarray) -> None:
        self._columns = [column for column, s in enumerate(classes) if s.rivalry == name and s.told]
        families = family_columns(classes)
        self._families = [families[column] for column in self._columns]
        self._has_parent = any(sound.label == name for sound in classes)
        self._lows, self._leader = lows[self._columns], _NOBODY

    def silence_losers(self, scores: np.ndarray) -> None:
        """Set the losers to zero in the next (frames, classes) scores, with their child classes."""
        own = scores[:, self._columns]
        sounding = own > self._lows
        if len(self._columns) < 2 or not sounding.any():
            self._leader = _NOBODY
            return
        odds = sounding * own / (1.001 - own)
        second, best = np.sort(odds, axis=1)[:, -2:].T
        claims = np.where(sounding.any(1), odds.argmax(1), _NOBODY)
        latest = np.maximum.accumulate(np.where(best >= LEAD_RATIO * second, np.arange(len(own)), -1))
        leaders = np.append(claims, self._leader)[latest]
        self._leader = leaders[-1]
        leads = sounding & (leaders[:, None] == np.arange(len(self._columns)))
        if not self._has_parent:
            leads[np.arange(len(own)), claims] |= ~leads.any(1)
        for place in np.flatnonzero((losing := sounding.any(1, keepdims=True) & ~leads).any(0)):
            scores[np.ix_(losing[:, place], self._families[place])] = 0
