"""What each recording says of each class: present, absent, or unknown."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from earwitness.ontology.classes import ancestors, class_table, known_classes
from earwitness.training.clips import Clip, WildClip, most_specific

LABELS = [sound.label for sound in known_classes()]

RULES = tomllib.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))

# How far the lack of a label counts as absence.
_COMPLETE, _CAPTIONED, _PARTIAL = 1.0, 0.7, 0.3
# People often leave brief sounds out when they label or caption a scene.
_BRIEF_ABSENCE = 0.4
_PATTERNS = {
    name: re.compile(text) for name, row in class_table().items() if (text := row["caption_pattern"])
}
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
    return {label for clause in clauses for label in _named_in_clause(clause.strip())}


@cache
def _named_in_clause(clause: str) -> tuple[str, ...]:
    return most_specific({label for label, pattern in _PATTERNS.items() if pattern.search(clause)})


def named(recording: Clip | WildClip) -> tuple[str, ...]:
    """The most specific classes that its labels and captions name."""
    captions = recording.captions if isinstance(recording, WildClip) else ()
    return most_specific({*recording.labels, *named_in(captions)})


def knowledge(recordings: Sequence[Clip | WildClip]) -> tuple[np.ndarray, np.ndarray]:
    """(recordings, classes) each: whether a class is present, and how surely it is absent."""
    present = np.zeros((len(recordings), len(LABELS)), bool)
    absent = np.ones(present.shape, np.float32)
    for row, recording in enumerate(recordings):
        labels = set(named(recording))
        heard = with_ancestors(labels)
        likely = {name for label in heard for name in RULES["may_hold"].get(label, ())}
        if isinstance(recording, WildClip):
            absent[row] = _COMPLETE if recording.complete else _CAPTIONED if recording.captions else _PARTIAL
            if absent[row, 0] < _CAPTIONED:
                likely |= {"speech", "music", "wind", "vehicle"}
            absent[row, as_columns(with_descendants(RULES["brief"]))] *= _BRIEF_ABSENCE
        present[row] = as_columns(heard)
        absent[row, as_columns(heard | with_ancestors(likely) | with_descendants(labels | likely))] = 0
    return present, absent
