"""Not in the paper: the built-in detector's scores for a caption without audio, from clips that have it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from earwitness.captioning.relations import caption_tag
from earwitness.captioning.temporal import SCORE_STEPS, in_steps
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.ontology.classes import ancestors
from earwitness.papers.xie2023.temporal_captioner import NO_TAG
from earwitness.papers.xie2023.training.captioner_recipe import Captioned
from earwitness.training.detector.labels import most_specific, named_in, with_ancestors

THROUGHOUT = 0.25  # the chance that a sound lasts past its own stage of the caption
UNNAMED = 0.6  # the mean number of sounds that a caption leaves out
ERROR_LOGITS, BIAS_LOGITS = 1.2, 0.6  # deviations of the error in each class, and in all alike

_THEN = re.compile(r"\b(?:followed by|then|before|after which)\b")


class ScoreSimulator:
    """Each sound of a caption borrows the (steps, labels) scores of a donor clip whose captions name it.

    So it comes with a real rhythm, and with the classes that the detector confuses it with.
    """

    def __init__(self, labels: Sequence[str], donors: Iterable[tuple[np.ndarray, Sequence[str]]]) -> None:
        self._silence = np.zeros((SCORE_STEPS, len(labels)), np.float32)
        # Every class starts with a constant track, since a rare one may have no donor.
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
        """(steps, labels). The caption's stages, split at words like "then", get random durations."""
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
    """Mix a track into the scores in place, shortening it to their length."""
    starts = np.arange(len(scores)) * len(track) // len(scores)
    np.maximum(scores, np.maximum.reduceat(track, starts) if len(scores) < len(track) else track, out=scores)


@cache
def _stages(caption: str) -> list[tuple[str, ...]]:
    return [most_specific(named_in([stage])) for stage in _THEN.split(caption.lower())]


@dataclass(frozen=True, kw_only=True)
class Scored(Captioned):
    """A clip whose scores get new errors at each draw. With a `simulator`, they are made from the caption."""

    extractor: FeatureExtractor = field(repr=False)
    simulator: ScoreSimulator | None = field(default=None, repr=False)
    untagged_share: float = 0.0
    events_share: float = 0.4  # The ONNX captioner is given scores that are drawn from events.

    def draw(self, caption: str, rng: np.random.Generator) -> tuple[Sound, int]:
        made = self.simulator
        scores = made.scores(caption, rng) if made else in_steps(self.sound.frames(self.extractor).numpy())
        tag = NO_TAG if rng.random() < self.untagged_share else caption_tag(caption)
        # The detector was trained on most donors, and is less sure of other audio: add errors to the odds.
        odds = np.exp(rng.normal(rng.normal(0, BIAS_LOGITS), ERROR_LOGITS, scores.shape[1]), dtype=np.float32)
        scores = scores * odds / (1 - scores + scores * odds)
        if rng.random() < self.events_share:  # As events, each sure class is at its peak while it sounds.
            peaks = scores.max(axis=0)
            scores = peaks * ((scores > peaks / 2) & (peaks > 0.4))
        return self.sound.with_frames(self.extractor.name, scores), tag
