"""AudioSet's class names as sound classes.

The names, ids and parents in audioset.csv are from the AudioSet ontology (Gemmeke et al., CC BY-SA 4.0).
A class that the ontology files in several places has no parent there.
"""

import csv
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from earwitness.events.classes import SoundClass, known_classes

ONTOLOGY_TABLE = Path(__file__).with_name("audioset.csv")
# Silence and the acoustic environment ("Inside, small room") are scored, but are not things that happen.
_NOT_EVENTS = {"/m/028v0c", "/t/dd00093"}


@cache
def _ontology() -> list[dict[str, str]]:
    with ONTOLOGY_TABLE.open(encoding="utf-8", newline="") as table:
        return list(csv.DictReader(table))


def audioset_classes(names: Sequence[str], low: float, high: float) -> list[SoundClass]:
    """One class for each name or id. One that the built-in list has takes its label; other names stay."""
    rows = {key.casefold(): row for row in _ontology() for key in (row["name"], row["audioset_id"])}
    known = {sound.audioset_id: sound for sound in known_classes() if sound.audioset_id}
    ids = [rows.get(name.casefold(), {}).get("audioset_id") for name in names]
    labels = {id: known[id].label if id in known else rows[id]["name"].lower() for id in ids if id}
    taken = {known[id].label for id in labels if id in known}
    # AudioSet's "Bang" is not the class that has that label here.
    labels |= {
        id: f"{label} (AudioSet)" for id, label in labels.items() if id not in known and label in taken
    }

    def broader(id: str | None) -> Iterator[str]:
        while id and (id := rows[id]["parent"]):
            yield id

    return [
        SoundClass(
            label=labels[id] if id else name,
            audioset_id=id,
            parent=next((labels[above] for above in broader(id) if above in labels), None),
            gap_seconds=known[id].gap_seconds if id in known else SoundClass.gap_seconds,
            low=low,
            high=high,
            told=_NOT_EVENTS.isdisjoint([id, *broader(id)]),
        )
        for name, id in zip(names, ids, strict=True)
    ]
