"""What each recording says of each class: present, absent, or unknown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.ontology.classes import ancestors, known_classes
from earwitness.training.caption_labels import labels_in
from earwitness.training.clips import Clip, WildClip
from earwitness.training.detector.mixtures import ABSENT, SOUNDING

LABELS = [sound.label for sound in known_classes()]

# A label names one sound, and is silent on those that often come with it.
_MAY_HOLD = {
    "children playing": "speech, crowd, laughter, screaming, footsteps, bird",
    "crowd": "speech, laughter, screaming, applause, clapping, children playing",
    "applause": "crowd",
    "crying": "screaming, breathing",
    "vehicle": "engine, wind",
    "road vehicle": "traffic, car passing",
    "traffic": "road vehicle",
    "train": "horn, bell",
    "engine": "vehicle",
    "chainsaw": "engine, sawing",
    "siren": "alarm, vehicle",
    "horn": "vehicle",
    "alarm": "beep, bell",
    "beep": "alarm",
    "microwave": "beep, door, fan",
    "thunder": "rain, wind",
    "rain": "water",
    "waves": "wind, splash",
    "washing up": "tap running, dishes, splash, scrubbing, pouring, clink",
    "tap running": "washing up, pouring",
    "boiling": "water",
    "washing machine": "water",
    "dishes": "clink, clang",
    "stirring": "dishes, clink",
    "clink": "dishes",
    "drawer": "cupboard",
    "cupboard": "door, drawer, creak",
    "door": "creak, cupboard, click, thud",
    "typing": "click",
    "scraping": "scrubbing",
    "farm animal": "bird",
    "frog": "insect",
    "hair dryer": "vacuum cleaner, fan",
    "cheering": "clapping, whistle",
    "horse": "hooves",
    "hooves": "horse, footsteps",
    "engine revving": "tyres squealing",
    "tyres squealing": "engine, vehicle",
    "train horn": "train",
    "gunshot": "explosion",
    "explosion": "gunshot, fireworks",
    "hiss": "spray",
    "spray": "hiss",
    "frying": "hiss",
    "tapping": "knock, click, thud, clink, clang",
    "knock": "tapping",
    "sewing machine": "engine",
}
# How far the lack of a label counts as absence.
_COMPLETE, _CAPTIONED, _PARTIAL = 1.0, 0.7, 0.3
_CLAUSE_BREAK = re.compile(
    r"[,.]|\b(?:while|as|followed|then|with|before|after|and(?= (?:an?|the|some|\w+s|people|water|wind) ))\b"
)


def as_columns(labels: Iterable[str]) -> np.ndarray:
    return np.isin(LABELS, list(labels))


def with_ancestors(labels: Iterable[str]) -> set[str]:
    return {name for label in labels for name in (label, *ancestors(label))}


def with_descendants(labels: Iterable[str]) -> set[str]:
    return {label for label, line in _LINES.items() if not line.isdisjoint(labels)}


_LINES = {label: with_ancestors([label]) for label in LABELS}


def named_in(captions: Iterable[str]) -> set[str]:
    clauses = (clause for caption in captions for clause in _CLAUSE_BREAK.split(caption.lower()))
    return {label for clause in clauses for label in labels_in(clause.strip())}


def most_specific(labels: set[str]) -> tuple[str, ...]:
    return tuple(sorted(labels.difference(*map(ancestors, labels))))


def named(recording: Clip | WildClip) -> tuple[str, ...]:
    """The most specific classes that its labels and captions name."""
    return most_specific(
        {*recording.labels, *named_in(recording.captions if isinstance(recording, WildClip) else ())}
    )


@dataclass(frozen=True)
class Knowledge:
    """(recordings, classes) each: whether a class is present, and how surely it is absent."""

    present: np.ndarray
    absent: np.ndarray

    def of_window(self, parts: Sequence[tuple[int, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """The same of a mixture. A part that is buried throughout is neither present nor absent."""
        heard = [row for row, state in parts if state.max() == SOUNDING or state.min() > ABSENT]
        return self.present[heard].max(0, initial=False), self.absent[[row for row, _ in parts]].min(
            0, initial=1
        )


def knowledge(recordings: Sequence[Clip | WildClip]) -> Knowledge:
    present = np.zeros((len(recordings), len(LABELS)), bool)
    absent = np.ones(present.shape, np.float32)
    for row, recording in enumerate(recordings):
        labels = set(named(recording))
        heard = with_ancestors(labels)
        likely = {name for label in heard if label in _MAY_HOLD for name in _MAY_HOLD[label].split(", ")}
        if isinstance(recording, WildClip):
            absent[row] = _COMPLETE if recording.complete else _CAPTIONED if recording.captions else _PARTIAL
            if absent[row, 0] < _CAPTIONED:
                likely |= {"speech", "music", "wind", "vehicle"}
        present[row] = as_columns(heard)
        absent[row, as_columns(heard | with_ancestors(likely) | with_descendants(labels | likely))] = 0
    return Knowledge(present, absent)
