"""AudioSet's tables as Google distributes them, and its ontology (Gemmeke et al., 2017)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from earwitness.formats.event_tables import read_events
from earwitness.io.documents import read_json
from earwitness.io.tables import read_table
from earwitness.timeline import Event


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of a YouTube video. `ids` are its classes; `events` (strong tables only) time them."""

    youtube_id: str
    start_seconds: float
    ids: tuple[str, ...]
    events: tuple[Event, ...] = ()


def read_weak(path: Path) -> list[Segment]:
    """`balanced_train_segments.csv` and its like."""
    table = read_table(path, {"ytid": ("youtube_id",), "start": (), "positive_labels": ("labels",)})
    return [
        Segment(
            row.text("ytid"), row.number("start"), tuple(re.split(r"[,;| ]+", row.text("positive_labels")))
        )
        for row in table
    ]


def read_strong(path: Path) -> list[Segment]:
    """`audioset_train_strong.tsv` and its like. An event's label is its class id."""
    segments = []
    for name, events in read_events(path).items():
        parts = re.fullmatch(r"(.{11})_(\d+)", name)
        youtube_id, start_ms = (parts[1], int(parts[2])) if parts else (name, 0)
        timed = tuple(event.model_copy(update={"audioset_id": event.label}) for event in events)
        segments.append(Segment(youtube_id, start_ms / 1000, tuple(sorted({e.label for e in events})), timed))
    return segments


class _Node(BaseModel):
    id: str
    name: str
    child_ids: list[str]


class Ontology:
    """`names` maps ids to names and `ids` names to ids. A class can have several parents."""

    def __init__(self, nodes: list[_Node]) -> None:
        self.names = {node.id: node.name for node in nodes}
        self.ids = {node.name: node.id for node in nodes}
        self.children = {node.id: node.child_ids for node in nodes}
        self.parents: dict[str, list[str]] = {}
        for node in nodes:
            for child in node.child_ids:
                self.parents.setdefault(child, []).append(node.id)

    def with_descendants(self, ids: Iterable[str]) -> frozenset[str]:
        return _reach(ids, self.children)

    def with_ancestors(self, ids: Iterable[str]) -> frozenset[str]:
        return _reach(ids, self.parents)


def _reach(ids: Iterable[str], links: dict[str, list[str]]) -> frozenset[str]:
    found = newest = frozenset(ids)
    while newest := frozenset(linked for one in newest for linked in links.get(one, ())) - found:
        found |= newest
    return found


def read_ontology(path: Path) -> Ontology:
    return Ontology(read_json(path, list[_Node]))


@dataclass(frozen=True)
class EverydaySound:
    """A sound that users expect: its classes with their descendants, and what finds it in a caption."""

    group: str
    ids: frozenset[str]
    pattern: re.Pattern[str]


def read_everyday(path: Path, ontology: Ontology) -> list[EverydaySound]:
    return [
        EverydaySound(
            row.text("group"),
            ontology.with_descendants(ontology.ids[name] for name in row.text("audioset_names").split("|")),
            re.compile(row.text("caption_pattern"), re.IGNORECASE),
        )
        for row in read_table(path, dict.fromkeys(("group", "audioset_names", "caption_pattern"), ()))
    ]
