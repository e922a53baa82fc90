"""Not in the paper: the built-in detector's scores for a caption without audio, from clips that have it."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from earwitness.captioning.temporal import SCORE_STEPS
from earwitness.ontology.classes import ancestors
from earwitness.training.detector.labels import most_specific, named_in, with_ancestors

THROUGHOUT = 0.25  # the chance that a sound goes on beyond its turn
UNNAMED = 0.6  # the mean number of sounds that a caption leaves out
ERROR_LOGITS, BIAS_LOGITS = 1.2, 0.6  # deviations of the error in each class, and in all alike

_THEN = re.compile(r"\b(?:followed by|then|before|after which)\b")


class ScoreSimulator:
    """Each sound of a caption borrows the (steps, labels) scores of a donor clip whose captions name it.

    So it comes with a real rhythm, and with the classes that the detector confuses it with.
    """

    def __init__(self, labels: Sequence[str], donors: Iterable[tuple[np.ndarray, Sequence[str]]]) -> None:
        self._silence = np.zeros((SCORE_STEPS, len(labels)), np.float32)
        # A plain track stands among the donors: a rare class may have no other.
        self._tracks = {
            label: [self._silence + np.float32(0.5) * np.isin(labels, [label, *ancestors(label)])]
            for label in labels
        }
        for scores, captions in donors:
            named = named_in(captions) & self._tracks.keys()
            for label in most_specific(named):
                others = with_ancestors(named) - with_ancestors([label])
                self._tracks[label].append(scores * ~np.isin(labels, list(others)))
        self._all = [track for tracks in self._tracks.values() for track in tracks]

    def scores(self, caption: str, rng: np.random.Generator) -> np.ndarray:
        """The stages of the caption take turns, of unequal lengths."""
        scores, stages = self._silence.copy(), _stages(caption)
        shares = np.cumsum([0, *rng.uniform(1, 3, len(stages))])
        edges = shares / shares[-1] * SCORE_STEPS
        for stage, opens, closes in zip(stages, edges, edges[1:], strict=False):
            for tracks in filter(None, map(self._tracks.get, stage)):
                first, last = int(opens), SCORE_STEPS if rng.random() < THROUGHOUT else int(np.ceil(closes))
                _add(scores[first:last], tracks[rng.integers(len(tracks))] * rng.beta(1.5, 0.7))
        for _ in range(rng.poisson(UNNAMED)):
            _add(scores, self._all[rng.integers(len(self._all))] * rng.beta(1, 2))
        return scores


def _add(scores: np.ndarray, track: np.ndarray) -> None:
    """In place, with the track squeezed to as many steps."""
    starts = np.arange(len(scores)) * len(track) // len(scores)
    np.maximum(scores, np.maximum.reduceat(track, starts) if len(scores) < len(track) else track, out=scores)


@cache
def _stages(caption: str) -> list[tuple[str, ...]]:
    return [most_specific(named_in([stage])) for stage in _THEN.split(caption.lower())]


def as_events(scores: np.ndarray) -> np.ndarray:
    """What is left of (steps, classes) once they are events: each sure class, at its peak while it sounds."""
    peaks = scores.max(axis=0)
    return peaks * ((scores > peaks / 2) & (peaks > 0.4))


def with_errors(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(steps, classes). The detector was trained on most donors, and is less sure of other audio."""
    odds = np.exp(rng.normal(rng.normal(0, BIAS_LOGITS), ERROR_LOGITS, scores.shape[1]), dtype=np.float32)
    return scores * odds / (1 - scores + scores * odds)
