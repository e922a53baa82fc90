"""The everyday sounds of `audioset/everyday.csv`, by which the benchmarks score a detector."""

import re
from dataclasses import dataclass
from pathlib import Path

from earwitness.formats.audioset import Ontology
from earwitness.io.tables import read_table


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
            _with_descendants(
                {ontology.ids[name] for name in row.text("audioset_names").split("|")}, ontology
            ),
            re.compile(row.text("caption_pattern"), re.IGNORECASE),
        )
        for row in read_table(path, dict.fromkeys(("group", "audioset_names", "caption_pattern"), ()))
    ]


def _with_descendants(ids: set[str], ontology: Ontology) -> frozenset[str]:
    while children := {child for child, parents in ontology.parents.items() if ids & {*parents}} - ids:
        ids |= children
    return frozenset(ids)
