"""The sounds that a detector can name, and how each becomes events."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CLASS_TABLE = Path(__file__).with_name("classes.csv")


@dataclass(frozen=True)
class SoundClass:
    """One column of a detector's scores.

    An event is a run of frames above `low` that reaches `high`; runs at most `gap_seconds` apart
    are one event. `parent` is the label of the broader class. A class whose `told` is false makes no
    events of its own, and is reported as its parent.

    Classes that share a `rivalry` compete, so that only one of them has an event at a time. A class has no
    event beside one of a class in `covered_by`, which names the same source better, and no event shorter than
    `shortest_seconds`.
    """

    label: str
    audioset_id: str | None = None
    parent: str | None = None
    gap_seconds: float = 0.5
    low: float = 0.25
    high: float = 0.5
    told: bool = True
    rivalry: str | None = None
    covered_by: tuple[str, ...] = ()
    shortest_seconds: float | None = None


@cache
def class_table() -> dict[str, dict[str, str]]:
    """Each label's row of classes.csv, whose columns docs/development.md explains."""
    with CLASS_TABLE.open(encoding="utf-8", newline="") as table:
        return {row["label"]: row for row in csv.DictReader(table)}


@cache
def table_classes() -> tuple[SoundClass, ...]:
    """Every class of the table, with default thresholds."""
    return tuple(map(_class_of, class_table().values()))


def _class_of(row: dict[str, str]) -> SoundClass:
    audioset_id, parent = row["audioset_id"] or None, row["parent"] or None
    gap_seconds = float(row["gap_seconds"] or SoundClass.gap_seconds)
    return SoundClass(row["label"], audioset_id, parent, gap_seconds, told=row["told"] != "no")


@cache
def known_classes() -> tuple[SoundClass, ...]:
    """The built-in detector's classes, parents before their children."""
    return tuple(sound for sound in table_classes() if class_table()[sound.label]["vocabulary"] == "built-in")


@cache
def classes_by_id() -> dict[str, SoundClass]:
    """The table's class for each AudioSet id that is a sound, and not a room or a kind of recording."""
    return {sound.audioset_id: sound for sound in table_classes() if sound.audioset_id}


def lineages(classes: Sequence[SoundClass]) -> dict[str, list[str]]:
    """For each label, its broader classes, nearest first."""
    parents = {sound.label: sound.parent for sound in classes}
    chains: dict[str, list[str]] = {label: [] for label in parents}
    for label, chain in chains.items():
        while (parent := parents.get(label)) and parent not in chain:
            chain.append(label := parent)
    return chains


def stand_ins(classes: Sequence[SoundClass]) -> dict[str, str | None]:
    """For each label that is not reported, the nearest parent class that is."""
    reported, broader = {sound.label for sound in classes if sound.told}, lineages(classes)
    unreported = (label for label in broader if label not in reported)
    return {label: next(filter(reported.__contains__, broader[label]), None) for label in unreported}


@cache
def _known_lineages() -> dict[str, list[str]]:
    return lineages(table_classes())


def ancestors(label: str, classes: Sequence[SoundClass] | None = None) -> list[str]:
    """The broader classes of `label`, nearest first; none for a label that is not in the table."""
    return list((lineages(classes) if classes else _known_lineages()).get(label, ()))


@cache
def is_broad(label: str) -> bool:
    """Whether the built-in detector has child classes of it."""
    return any(sound.parent == label for sound in known_classes())


def without_relatives(labels: Sequence[str]) -> list[str]:
    """Drop a label whose ancestor or descendant came earlier: "water" after "tap running"."""
    kept: list[str] = []
    for label in labels:
        if not any(other in ancestors(label) or label in ancestors(other) for other in kept):
            kept.append(label)
    return kept
