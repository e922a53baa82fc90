"""One list of classes from a tagger's and the built-in detector's, and one score from their two."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from earwitness.ontology.audioset import audioset_classes
from earwitness.ontology.classes import SoundClass, ancestors, lineages

_HIGH = 0.5
_NEGLIGIBLE = 1e-8
_STEADY_GAP_SECONDS = 1.5
_OVERLAPS = tomllib.loads(Path(__file__).with_name("overlaps.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Fusion:
    """Chosen by benchmarks/taggers.py --tune. Nothing is fitted class by class.

    weight: the tagger's, in the geometric mean of the two probabilities.
    floor: is added to each probability and taken off the mean, so that neither model has a veto.
    threshold, steady_threshold: the mean that makes an event, and one of a background sound such as wind.
    broad_threshold: that of "animal" and "vehicle", which the two models may score for different children.
    alone_threshold: the probability that makes an event of a class that only the tagger knows.
    child_threshold: the same for a child of a built-in class; higher, since the child replaces that class.
    low: the score down to which an event reaches. Each threshold is scaled to a score of 0.5.
    """

    weight: float = 0.6
    floor: float = 0.02
    threshold: float = 0.15
    steady_threshold: float = 0.1
    broad_threshold: float = 0.4
    alone_threshold: float = 0.45
    child_threshold: float = 0.55
    low: float = 0.3

    def mean(self, tags: np.ndarray, built_in: np.ndarray) -> np.ndarray:
        floor = self.floor
        return (tags + floor) ** self.weight * (built_in + floor) ** (1 - self.weight) - floor

    def threshold_of(self, sound: SoundClass) -> float:
        if sound.label in ("animal", "vehicle"):
            return self.broad_threshold
        return self.steady_threshold if sound.gap_seconds >= _STEADY_GAP_SECONDS else self.threshold


class Mixer:
    """`tagged` are the places in `classes` of those that the tagger knows."""

    def __init__(self, names: Sequence[str], built_in: Sequence[SoundClass], fusion: Fusion) -> None:
        self._fusion, outputs = fusion, audioset_classes(names, fusion.low, _HIGH)
        self.classes, labels = _union(outputs, built_in, fusion.low), [sound.label for sound in outputs]
        lines = {label: [label, *broader] for label, broader in lineages(self.classes).items()}
        # For each of the tagger's classes, the outputs of itself and of its child classes.
        families: dict[str, list[int]] = {label: [] for label in labels}
        for column, label in enumerate(labels):
            for broader in filter(families.__contains__, lines[label]):
                families[broader].append(column)
        self._families = np.concatenate(list(families.values()))
        self._family_starts = np.cumsum([0, *map(len, families.values())])[:-1]
        pairs = [(broad, other) for broad, others in _OVERLAPS.items() for other in others]
        overlaps = [list(map(labels.index, pair)) for pair in pairs if set(pair) <= families.keys()]
        self._covering, self._covered = np.array(overlaps, int).reshape(-1, 2).T

        # A tagger's class is paired with the same built-in class, or else with its nearest built-in parent.
        places = {sound.label: place for place, sound in enumerate(self.classes)}
        ours = {sound.label: column for column, sound in enumerate(built_in)}
        self.tagged = np.array([places[label] for label in families])
        partners = np.array([_nearest(lines[label], ours) for label in families])
        self._paired, self._partners = np.flatnonzero(partners >= 0), partners[partners >= 0]
        paired = (self.classes[place] for place in self.tagged[self._paired])
        self._thresholds = np.array([fusion.threshold_of(sound) for sound in paired], np.float32)
        self._shared = np.flatnonzero([label in ours for label in families])
        alone = np.where(partners < 0, fusion.alone_threshold, fusion.child_threshold)
        self._own_thresholds = alone.astype(np.float32)

        # A built-in class that the tagger lacks is capped by its nearest parent that the tagger has.
        rest = [sound for sound in built_in if sound.label in places and sound.label not in families]
        theirs = {label: column for column, label in enumerate(families)}
        self._untagged = np.array([places[sound.label] for sound in rest], int)
        self._sources = np.array([ours[sound.label] for sound in rest], int)
        self._highs = np.array([sound.high for sound in rest], np.float32)
        self._caps = np.array([_nearest(lines[sound.label], theirs) for sound in rest], int)

    def with_children(self, probabilities: np.ndarray) -> np.ndarray:
        """A tagger's output, with each class as likely as the likeliest of its child classes."""
        own = probabilities.copy()
        np.subtract.at(own, self._covering, probabilities[self._covered])
        own[own < _NEGLIGIBLE] = 0  # arithmetic on subnormal numbers is slow
        return np.maximum.reduceat(own[self._families], self._family_starts)

    def fuse(self, tags: np.ndarray, built_in: np.ndarray) -> np.ndarray:
        """(frames, tagged classes) and (frames, built-in classes) to (frames, classes).

        A class that only one model knows scores no higher than the other lets its nearest broader class.
        """
        evidence = tags / self._own_thresholds
        evidence[:, self._shared] = np.inf
        means = self._fusion.mean(tags[:, self._paired], built_in[:, self._partners])
        evidence[:, self._paired] = np.minimum(evidence[:, self._paired], means / self._thresholds)
        fused = evidence**2 / (evidence**2 + 1)
        own = built_in[:, self._sources] * (1 - self._highs)
        own /= own + (1 - built_in[:, self._sources]) * self._highs
        scores = np.empty((len(tags), len(self.classes)), np.float32)
        scores[:, self.tagged] = fused
        scores[:, self._untagged] = np.minimum(own, np.where(self._caps < 0, 1, fused[:, self._caps]))
        return scores


def _union(outputs: Sequence[SoundClass], built_in: Sequence[SoundClass], low: float) -> list[SoundClass]:
    """Each class once, followed by its child classes."""
    theirs = {sound.label: sound for sound in outputs}
    rest = {sound.label: sound for sound in built_in if sound.label not in theirs}
    classes = theirs if len(rest) > len(built_in) / 2 else theirs | rest
    lines = {label: [label, *filter(classes.__contains__, ancestors(label))] for label in classes}
    order = {label: place for place, label in enumerate(classes)}
    parents = {label: next(iter(line[1:]), None) for label, line in lines.items()}
    labels = sorted(classes, key=lambda label: [order[each] for each in reversed(lines[label])])
    return [replace(classes[label], parent=parents[label], low=low, high=_HIGH) for label in labels]


def _nearest(line: Sequence[str], columns: dict[str, int]) -> int:
    """The column of the first label that has one, or else -1."""
    return next((columns[label] for label in line if label in columns), -1)
