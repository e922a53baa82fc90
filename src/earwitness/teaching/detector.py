"""A detector that also scores taught sounds, in a projection where takes of one sound lie close."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from earwitness.detection.features import with_all_features
from earwitness.detection.frames import Detector, Frames
from earwitness.detection.segment import runs
from earwitness.errors import UsageError
from earwitness.io.tables import label_key
from earwitness.ontology.classes import SoundClass, class_table, known_classes, lineages
from earwitness.teaching.matching import (
    EXEMPLAR_WINDOW_FRAMES,
    Template,
    built_in_projection,
    claimed,
    match,
    nearby_maximum,
    pooled,
    projected,
)
from earwitness.teaching.model_file import read_model

CONTEXT_FRAMES = 25
ESTABLISHED_FRAMES = 12


def with_taught(detector: Detector, model_path: Path) -> Detector:
    templates = read_model(Path(model_path))
    if not (extended := with_all_features(detector)):
        raise UsageError(f"taught sounds need the built-in encoder, which {detector.name} does not use")
    return TaughtDetector(extended, templates, f"{detector.name} + {Path(model_path).name}")


class TaughtDetector:
    """New sounds come last among the classes. A class that the detector knows gains the taught sounds."""

    def __init__(self, detector: Detector, templates: Sequence[Template], name: str) -> None:
        self.name, self.sample_rate = name, detector.sample_rate
        self._detector, self._templates = detector, templates
        classes = list(detector.classes)
        columns = {label_key(sound.label): column for column, sound in enumerate(classes)}
        self._targets: dict[int, int] = {}
        for number, template in enumerate(templates):
            if template.label:
                self._targets[number] = columns.setdefault(label_key(template.label), len(classes))
                if self._targets[number] == len(classes):
                    audioset_id = class_table().get(template.label, {}).get("audioset_id") or None
                    classes.append(SoundClass(template.label, audioset_id, gap_seconds=template.gap_seconds))
        # The detector does not report a class whose scores are unreliable, so only taught scores count there.
        self._unreported = [column for column in self._targets.values() if not classes[column].told]
        self.classes: Sequence[SoundClass] = [
            replace(sound, told=True) if column in self._unreported else sound
            for column, sound in enumerate(classes)
        ]
        self._lows = np.array([sound.low for sound in classes])
        # Replacing the built-in "doorbell" also replaces a tagger's child class of it, such as "ding-dong".
        built_in = {sound.label for sound in known_classes()}
        names = [
            {label_key(label), label_key(next((n for n in (label, *broader) if n in built_in), label))}
            for label, broader in lineages(classes).items()
        ]
        wrong = (set(map(label_key, template.replaces)) for template in templates)
        self._replaces = np.array([[not keys.isdisjoint(own) for own in names] for keys in wrong])
        self._exemplars = [
            (replaced, np.array(template.exemplars, np.float32))
            for replaced, template in zip(self._replaces, templates, strict=True)
            if template.exemplars
        ]

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        if not self._templates:
            yield from self._detector.detect(blocks, start=start, live=live)
            return
        earlier = np.zeros((ESTABLISHED_FRAMES, len(self.classes)), np.float32)
        for block, points, first in _in_context(self._detector.detect(blocks, start=start, live=live)):
            taught, inside = match(self._templates, points), slice(first, first + len(block.scores))
            own = np.pad(block.scores, ((0, 0), (0, len(self.classes) - block.scores.shape[1])))
            guesses = np.concatenate([earlier, own])
            guesses[:, self._unreported] = 0
            self._withdraw(guesses, claimed(taught)[inside])
            earlier, scores = guesses[-ESTABLISHED_FRAMES:].copy(), guesses[ESTABLISHED_FRAMES:]
            for number, column in self._targets.items():
                scores[:, column] = np.maximum(
                    scores[:, column], self._scaled(taught[inside, number], column)
                )
            moments = pooled(points, EXEMPLAR_WINDOW_FRAMES)
            for replaced, exemplars in self._exemplars:
                is_rejected = nearby_maximum((moments @ exemplars.T).max(axis=1, keepdims=True) > 1)
                scores[is_rejected[inside] & replaced] = 0
            yield replace(block, scores=scores)

    def _scaled(self, scores: np.ndarray, column: int) -> np.ndarray:
        """A template's scores, so that they cross a known class's thresholds where they cross their own."""
        if column >= len(self._detector.classes):
            return scores
        sound = self.classes[column]
        return np.interp(scores, (SoundClass.low, SoundClass.high, 1), (sound.low, sound.high, 1), left=0)

    def _withdraw(self, guesses: np.ndarray, claims: np.ndarray) -> None:
        """Zero the guesses at each taught sound, but for those that were sounding well before it.

        `guesses` begins ESTABLISHED_FRAMES before `claims`.
        """
        for replaced, claim in zip(self._replaces, claims.T, strict=True):
            for first, last in runs(claim):
                new = np.median(guesses[first : first + ESTABLISHED_FRAMES], axis=0) <= self._lows
                guesses[ESTABLISHED_FRAMES + first : ESTABLISHED_FRAMES + last, replaced & new] = 0


def _in_context(blocks: Iterator[Frames]) -> Iterator[tuple[Frames, np.ndarray, int]]:
    """Each block, its projected frames with some of its neighbours', and where its own begin.

    A block waits for the next, so that a sound on their border is matched whole.
    """
    pairs = ((block, projected(block)) for block in blocks)
    before = nothing = np.empty((0, len(built_in_projection().centre)), np.float32)
    waiting, own = next(pairs, (None, nothing))
    for block, points in chain(pairs, [(None, nothing)]):
        if waiting:
            yield waiting, np.concatenate([before, own, points[:CONTEXT_FRAMES]]), len(before)
        before, waiting, own = np.concatenate([before, own])[-CONTEXT_FRAMES:], block, points
