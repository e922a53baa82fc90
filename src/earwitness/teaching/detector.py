"""A detector that also scores taught sounds, in a projection where takes of one sound lie close."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from earwitness.detection.features import with_all_features
from earwitness.detection.frames import Detector, Frames
from earwitness.detection.neighbours import with_context
from earwitness.detection.segment import runs
from earwitness.errors import UsageError
from earwitness.io.tables import label_key
from earwitness.ontology.classes import SoundClass, class_table, known_classes, lineages
from earwitness.teaching import matching
from earwitness.teaching.matching import Template, match, nearby_maximum, pooled, projected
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
        for column in self._unreported:
            classes[column] = replace(classes[column], told=True)
        self.classes: Sequence[SoundClass] = classes
        self._lows = np.array([sound.low for sound in classes])
        # Replacing the built-in "doorbell" also replaces a tagger's child class of it, such as "ding-dong".
        built_in = {sound.label for sound in known_classes()}
        names = [
            {label_key(label), label_key(next((n for n in (label, *broader) if n in built_in), label))}
            for label, broader in lineages(classes).items()
        ]
        wrong = (set(map(label_key, template.replaces)) for template in templates)
        self._replaces = np.array([[not keys.isdisjoint(own) for own in names] for keys in wrong])
        exemplars = (np.array(template.exemplars, np.float32) for template in templates)
        self._exemplars = [pair for pair in zip(self._replaces, exemplars, strict=True) if len(pair[1])]

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        return self.rescored(self._detector.detect(blocks, start=start, live=live))

    def rescored(self, blocks: Iterable[Frames]) -> Iterator[Frames]:
        """The inner detector's frames, with taught sounds added and the scores that they replace zeroed."""
        if not self._templates:
            yield from blocks
            return
        earlier = np.zeros((ESTABLISHED_FRAMES, len(self.classes)), np.float32)
        for block, points, inside in with_context(((b, projected(b)) for b in blocks), CONTEXT_FRAMES):
            taught = match(self._templates, points)
            own = np.pad(block.scores, ((0, 0), (0, len(self.classes) - block.scores.shape[1])))
            guesses = np.concatenate([earlier, own])
            guesses[:, self._unreported] = 0
            self._withdraw(guesses, _claimed(taught)[inside])
            earlier, scores = guesses[-ESTABLISHED_FRAMES:].copy(), guesses[ESTABLISHED_FRAMES:]
            for number, column in self._targets.items():
                scores[:, column] = scores[:, column].clip(min=self._scaled(taught[inside, number], column))
            moments = pooled(points, matching.EXEMPLAR_WINDOW_FRAMES)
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
        """Zeroes the classes that a taught sound replaces, unless they were sounding well before it.

        `guesses` begins ESTABLISHED_FRAMES before `claims`.
        """
        for replaced, claim in zip(self._replaces, claims.T, strict=True):
            for first, last in runs(claim):
                new = np.median(guesses[first : first + ESTABLISHED_FRAMES], axis=0) <= self._lows
                guesses[ESTABLISHED_FRAMES + first : ESTABLISHED_FRAMES + last, replaced & new] = 0


def _claimed(scores: np.ndarray) -> np.ndarray:
    """(frames, templates): whether each frame is in or near an event of each taught sound."""
    inside = np.zeros(scores.shape, bool)
    for column, own in enumerate(scores.T):
        for first, last in runs(own > SoundClass.low):
            inside[first:last, column] = last - first > 1 and own[first:last].max() >= SoundClass.high
    return nearby_maximum(inside)
