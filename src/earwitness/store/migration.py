"""Moves the hidden files of releases 0.1 and 0.2 into the ledger.

Beside a recording's outputs they kept `.NAME.done`, a line of JSON and then the timeline. Beside any other
file they kept `.NAME.receipt`. Release 0.1 noted no checksums, so its outputs are kept like anyone's files.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from earwitness.errors import EarwitnessError
from earwitness.formats import ENDINGS
from earwitness.io.writes import checksum, hidden_beside
from earwitness.store.identity import LEGACY_PREFIX, Sighting
from earwitness.store.inputs import is_timeline
from earwitness.store.listing import ANALYSIS, FILE, search_texts, with_ids
from earwitness.store.store import Record, Store, Written
from earwitness.timeline import Timeline

_OLD_KEY = "0.2"  # equal to no key of today, so the next run describes the recording again


class _Fingerprint(BaseModel, defer_build=True):
    size: int
    checksum: int | None
    modified_ns: int = 0
    touched_ns: int = 0
    path: str | None = None

    @property
    def sighting(self) -> Sighting:
        stamp = f"{self.size} {self.modified_ns} {self.touched_ns} 0"
        return Sighting(self.path or "", stamp, f"{LEGACY_PREFIX}{self.size}-{self.checksum}")


class _Receipt(BaseModel, defer_build=True):
    checksums: list[int]
    source: _Fingerprint | None = None


class _Done(BaseModel, defer_build=True):
    """`other_review` is the checksum of a review that has the JSON's name, but is of other audio."""

    source: _Fingerprint
    later_parts: list[_Fingerprint] = []
    outputs: dict[str, bool] = {}
    checksums: dict[str, int] | None = None
    other_review: int | None = None


def migrate_file(store: Store, path: Path) -> None:
    """Migrates the hidden files about one output, without listing its folder, which may be large."""
    stems = [path.with_name(stem) for stem in _stems([path.name])]
    hidden = [hidden_beside(path, ".receipt"), *(hidden_beside(stem, ".done") for stem in stems)]
    migrate(store, str(path.parent), {path.name, *(each.name for each in hidden if os.path.lexists(each))})


def migrate(store: Store, folder: str, names: Collection[str]) -> None:
    """Migrates the hidden files among `names`. Each is deleted once the ledger on disk has its contents."""
    if not (old := {name for name in names if name[0] == "." and name.endswith((".done", ".receipt"))}):
        return
    # A hidden name that would have been too long was shortened, so each is matched to a visible one.
    stems = _stems(names) | {name[1:].removesuffix(".done") for name in old if len(name) < 50}
    moved = []
    for ending, owners, move in ((".done", stems, _move_record), (".receipt", names, _move_receipt)):
        for owner in owners:
            if (hidden := hidden_beside(Path(folder, owner), ending)).name in old:
                with suppress(OSError, ValueError), store.owning(folder):  # one that is damaged stays
                    move(store, Path(folder, owner), hidden.read_bytes())
                    moved.append(hidden)
    for hidden in moved if store.commit() else ():
        with suppress(OSError):
            hidden.unlink()


def _stems(names: Collection[str]) -> set[str]:
    """The recordings' names that these files could be outputs of."""
    return {name.removesuffix(end) for name in names for end in ENDINGS.values() if name[1:].endswith(end)}


def _move_receipt(store: Store, path: Path, content: bytes) -> None:
    old = _Receipt.model_validate_json(content)
    if not store.written(path):
        store.put_written(path, "", Written(old.source.sighting if old.source else None, old.checksums))


def _move_record(store: Store, stem: Path, content: bytes) -> None:
    head, _, rest = content.partition(b"\n")
    done, timeline = _Done.model_validate_json(head), Timeline.model_validate_json(rest)
    if store.record(stem):
        return
    sources = [each.sighting for each in (done.source, *done.later_parts)]
    checksums, saved = done.checksums or {}, Path(f"{stem}.json")
    is_audio = not is_timeline(stem) and (bool(timeline.sample_rate) or sources[0].path.endswith(stem.name))
    if is_audio:
        timeline = with_ids(timeline, ids := [source.recording_id for source in sources])
        store.put_aliases(stem, {each: store.aliases[each] for each in ids})
    store.put_record(stem, Record(sources, is_audio, _OLD_KEY, outputs=tuple(done.outputs)))
    store.put("stages", stem, timeline.model_dump_json(), "describe")
    store.put_timeline(saved, ANALYSIS, search_texts(timeline))
    for format, number in checksums.items():
        path, slot = (f"{stem}{ENDINGS[format]}", "") if format in ENDINGS else (stem, format)
        store.put_written(path, slot, Written(sources[0], [number], _OLD_KEY))
    if not saved.is_file() or checksum(saved) == checksums.get("json") or not is_audio:
        return
    if checksum(saved) == done.other_review:  # its row is made again from the file, and keeps this id
        unknown = with_ids(timeline, [f"unknown-{done.other_review}"] * len(sources))
        store.put_timeline(saved, FILE, search_texts(unknown))
        return
    for source in sources:  # a review must outlive an edit of the tags, so learn the real ids now
        with suppress(EarwitnessError):
            store.sight(source.path)
            store.put_aliases(stem, {source.recording_id: store.aliases[source.recording_id]})
