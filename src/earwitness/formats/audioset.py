"""AudioSet's tables as Google distributes them, and its ontology (Gemmeke et al., 2017)."""

import re
from dataclasses import dataclass
from pathlib import Path

from more_itertools import map_reduce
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
    rows = ((row.text("ytid"), row.number("start"), row.text("positive_labels")) for row in table)
    return [Segment(name, start, tuple(re.split(r"[,;| ]+", labels))) for name, start, labels in rows]


def read_strong(path: Path) -> list[Segment]:
    """`audioset_train_strong.tsv` and its like. An event's label is its class id."""
    segments = []
    for name, events in read_events(path).items():
        parts = re.fullmatch(r"(.{11})_(\d+)", name)
        youtube_id, start_ms = (parts[1], int(parts[2])) if parts else (name, 0)
        timed = tuple(event.updated(audioset_id=event.label) for event in events)
        segments.append(Segment(youtube_id, start_ms / 1000, tuple(sorted({e.label for e in events})), timed))
    return segments


class _Node(BaseModel):
    id: str
    name: str
    child_ids: list[str]


class Ontology:
    """`names` maps ids to names and `ids` names to ids. A class can have several `parents`."""

    def __init__(self, nodes: list[_Node]) -> None:
        self.names = {node.id: node.name for node in nodes}
        self.ids = {node.name: node.id for node in nodes}
        links = [(child, node.id) for node in nodes for child in node.child_ids]
        self.parents = map_reduce(links, lambda link: link[0], lambda link: link[1])


def read_ontology(path: Path) -> Ontology:
    return Ontology(read_json(path, list[_Node]))
