"""AudioSet's class names as sound classes.

The names and ids in audioset.csv are from the AudioSet ontology (Gemmeke et al., CC BY-SA 4.0).
The last 41 rows are from AudioSet Strong (Hershey et al., 2021): 11 second names, and 30 more classes.
"""

import csv
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from earwitness.io.tables import label_key, read_table
from earwitness.ontology.classes import SoundClass, ancestors, classes_by_id, known_classes

ONTOLOGY_TABLE = Path(__file__).with_name("audioset.csv")


@cache
def ontology_rows() -> list[dict[str, str]]:
    with ONTOLOGY_TABLE.open(encoding="utf-8", newline="") as table:
        return list(csv.DictReader(table))


@cache
def _ontology() -> dict[str, dict[str, str]]:
    """Rows by id and by name, in lower case. An id has the row of its first name."""
    return {row[key].casefold(): row for row in reversed(ontology_rows()) for key in ("name", "audioset_id")}


@cache
def _by_id_and_name() -> dict[str, SoundClass]:
    return {row[key]: _class_named(row[key]) for row in ontology_rows() for key in ("name", "audioset_id")}


def _class_named(name: str) -> SoundClass:
    """Classes that describe a room or a recording ("Inside, small room") are scored, but not reported."""
    if not (row := _ontology().get(name.casefold())):
        return SoundClass(name)
    unreported = SoundClass(row["name"].lower(), row["audioset_id"], told=False)
    return classes_by_id().get(row["audioset_id"], unreported)


def audioset_class(label: str) -> SoundClass | None:
    """The class of an AudioSet id, or of a name as AudioSet spells it where ours is another."""
    sound = _by_id_and_name().get(label)
    return sound if sound and sound.label != label.lower() else None


@cache
def audioset_names(audioset_id: str) -> list[str]:
    """The id, and each name that AudioSet has for it."""
    return [key for key, row in _ontology().items() if row["audioset_id"] == audioset_id]


def sound_key(label: str) -> str:
    """Equal for labels that differ in case, spacing or punctuation, and for a class's AudioSet forms."""
    return _sound_keys().get(key := label_key(label), key)


@cache
def _sound_keys() -> dict[str, str]:
    keys = {label_key(name): label_key(sound.label) for name, sound in _by_id_and_name().items()}
    return keys | {label_key(sound.label): label_key(sound.label) for sound in known_classes()}


def audioset_classes(names: Sequence[str], low: float, high: float) -> list[SoundClass]:
    """One class for each name or id, as the class table has it. Names that AudioSet lacks are kept."""
    classes = list(map(_class_named, names))
    labels = {sound.label for sound in classes}

    def parent(sound: SoundClass) -> str | None:
        return next(filter(labels.__contains__, ancestors(sound.label)), None) if sound.audioset_id else None

    return [replace(sound, parent=parent(sound), low=low, high=high) for sound in classes]


def read_class_names(path: Path) -> dict[str, str]:
    """Id to name, in order, from `class_labels_indices.csv` or `mid_to_display_name.tsv`."""
    table = read_table(path, {"mid": (), "display_name": ()}, headerless=[("mid", "display_name")])
    return {row.text("mid"): row.text("display_name") for row in table}
