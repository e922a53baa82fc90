"""The labelled audio under the data folder: single sounds (clips/) and real mixtures (wild/)."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from earwitness.formats.audioset import read_ontology
from earwitness.formats.event_tables import read_events
from earwitness.formats.label_tables import read_captions
from earwitness.io.tables import label_key, read_table
from earwitness.ontology.classes import ancestors, class_table, known_classes
from earwitness.timeline import Event


@dataclass(frozen=True)
class Clip:
    """One sound. `labels` are its most specific classes; none where it is outside the class list."""

    path: Path
    labels: tuple[str, ...]
    audioset_ids: tuple[str, ...]
    epic_class: str
    source: str
    set: str
    split: str
    seconds: float


@dataclass(frozen=True)
class WildClip:
    """A real mixture. Unless `complete`, a class that `labels` lacks is unknown, not absent."""

    path: Path
    labels: tuple[str, ...]
    audioset_ids: tuple[str, ...]
    complete: bool
    captions: tuple[str, ...]
    events: tuple[Event, ...]
    set: str
    split: str


class Labeller:
    """From AudioSet ids, or a set's own `set:label`, to the project's classes."""

    def __init__(self, data: Path) -> None:
        self.ontology = read_ontology(data / "audioset" / "ontology.json")
        self._direct = {
            name: label
            for label, row in class_table().items()
            if row["vocabulary"] == "built-in"
            for name in _names(f"{row['audioset_id']}|{row['also_taught_by']}")
        }
        self._implied = cache(self._climb)

    def _climb(self, name: str) -> frozenset[str]:
        if label := self._direct.get(name):
            return frozenset([label, *ancestors(label)])
        # A hiss is filed under cat, snake and steam: it implies only what all its parents do.
        parents = [self._implied(parent) for parent in self.ontology.parents.get(name, ())]
        return frozenset.intersection(*parents) if parents else frozenset()

    def labels(self, names: Iterable[str]) -> tuple[str, ...]:
        return most_specific(set().union(*map(self._implied, names)))


def most_specific(labels: set[str]) -> tuple[str, ...]:
    return tuple(sorted(labels.difference(*map(ancestors, labels))))


def _names(cell: str | None) -> tuple[str, ...]:
    return tuple(name for name in (cell or "").split("|") if name)


def split_of(source: str) -> str:
    return {0: "test", 1: "tune"}.get(zlib.crc32(source.encode()) % 8, "train")


def read_clips(data: Path) -> list[Clip]:
    """Split by source into train, tune and test, about 6 : 1 : 1."""
    labeller = Labeller(data)
    columns = dict.fromkeys(("path", "set", "label", "audioset_ids", "epic_class", "source", "seconds"), ())
    clips = []
    for row in read_table(data / "clips" / "manifest.csv", columns):
        ids, source = _names(row.get("audioset_ids")), row.text("source")
        labels = labeller.labels([*ids, f"{row.text('set')}:{row.get('label')}"])
        path, epic_class = data / "clips" / row.text("path"), row.get("epic_class") or ""
        name, seconds = row.text("set"), row.number("seconds")
        clips.append(Clip(path, labels, ids, epic_class, source, name, split_of(source), seconds))
    needed = indispensable_sources(clips)
    return [replace(clip, split="train") if clip.source in needed else clip for clip in clips]


def read_extra_clips(folder: Path) -> list[Clip]:
    """Single sounds to train on, which `folder`/manifest.csv labels with the project's own classes."""
    known, clips = {label_key(sound.label): sound.label for sound in known_classes()}, []
    for row in read_table(folder / "manifest.csv", dict.fromkeys(("path", "label", "source", "seconds"), ())):
        if not (label := known.get(label_key(row.text("label")))):
            raise row.fault(f"no class is called {row.text('label')}; see `earwitness classes`")
        path, source = folder / row.text("path"), f"extra:{row.text('source')}"
        clips.append(Clip(path, (label,), (), "", source, "extra", "train", row.number("seconds")))
    return clips


def indispensable_sources(clips: list[Clip]) -> set[str]:
    """Sources with over a third of some class's clips: held out, they would leave it untaught."""
    sources: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        for label in clip.labels:
            sources[label][clip.source] += 1
    return {name for counts in sources.values() for name, n in counts.items() if 3 * n > counts.total()}


def read_wild(data: Path) -> list[WildClip]:
    labeller, folder = Labeller(data), data / "wild"
    events = read_events(folder / "events.tsv")
    captions: dict[str, list[str]] = defaultdict(list)
    for table in sorted([*data.glob("audiocaps/*.csv"), *data.glob("clotho/*.csv")]):
        for clip in read_captions(table):
            captions[clip.name.removesuffix(".wav")] += clip.captions
    columns = ("path", "set", "id", "split", "audioset_ids", "labels_complete", "has_captions")
    clips = []
    for row in read_table(folder / "manifest.csv", dict.fromkeys(columns, ())):
        path, name, split = row.text("path"), row.text("set"), row.text("split")
        ids, is_complete = _names(row.get("audioset_ids")), row.text("labels_complete") == "yes"
        own = tuple(captions[row.text("id").removesuffix(".wav")] if row.get("has_captions") == "yes" else ())
        labels, timed = labeller.labels(ids), tuple(events.get(path, ()))
        clips.append(WildClip(folder / path, labels, ids, is_complete, own, timed, name, split))
    return clips
