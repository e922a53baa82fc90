"""The best guesses for stretches where something sounds but nothing passed its threshold."""

from collections.abc import Sequence

import numpy as np

from earwitness.detection.frames import Frames
from earwitness.detection.segment import event_of, runs
from earwitness.ontology.classes import SoundClass, lineages
from earwitness.timeline import UNIDENTIFIED, Event

GUESSES = 3
_FAINTEST_SCORE = 0.005
_SHORTEST_SECONDS = 0.5
_POOL_SECONDS = 0.5


class Candidates:
    """Keeps only a few coarse scores of each block, until the events are known."""

    def __init__(self, classes: Sequence[SoundClass]) -> None:
        self._classes = classes
        self._broader = list(map(set, lineages(classes).values()))
        self._blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, block: Frames) -> None:
        firsts = np.arange(0, len(block.scores), max(1, round(_POOL_SECONDS / block.hop_seconds)))
        scores = np.maximum.reduceat(block.scores, firsts).astype(np.float16)
        edges = np.append(block.start + firsts * block.hop_seconds, block.end)
        self._blocks.append((edges, scores, np.logical_or.reduceat(block.audible, firsts)))

    def beside(self, events: Sequence[Event]) -> list[Event]:
        """Up to three guesses for each audible stretch that no named one of `events` (by start) touches."""
        events = [event for event in events if event.label != UNIDENTIFIED]
        starts = np.array([-np.inf, *(event.start for event in events)])
        covered_until = np.maximum.accumulate([-np.inf, *(event.end for event in events)])
        guesses = []
        for edges, scores, audible in self._blocks:
            free = covered_until[np.searchsorted(starts, edges[1:]) - 1] <= edges[:-1]
            for first, last in runs(free & audible):
                if edges[last] - edges[first] >= _SHORTEST_SECONDS or free.all():
                    guesses += self._best(scores[first:last].max(0), edges[first], edges[last])
        return guesses

    def _best(self, peaks: np.ndarray, start: float, end: float) -> list[Event]:
        best: list[Event] = []
        covered: set[str] = set()
        # Of a class and its child with the same score, the child comes first.
        for column in np.lexsort((np.array([-len(line) for line in self._broader]), -peaks)):
            sound = self._classes[column]
            if len(best) == GUESSES or peaks[column] < _FAINTEST_SCORE:
                break
            if sound.label not in covered:
                covered |= self._broader[column]
                best.append(event_of(sound, start, int(end * 1000) / 1000, peaks[column]))
        return best
