"""The ledgers of any number of output folders, looked up by the path of a file.

A row is found in the nearest ledger at or above its file that has it, so output folders may be nested, and
a subfolder may be searched alone. A new row goes to the store's `root`, or else to its file's own folder.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from earwitness.store.identity import LEGACY_PREFIX, Sighting, legacy_id, sight
from earwitness.store.ledger import LEDGER_NAME, Ledger, Statement, Table

MOST_OPEN_LEDGERS = 64
_ROW = "folder = ? AND name = ? AND slot = ?"

AnyPath = str | Path


class Record(NamedTuple):
    """What is known under one name in an output folder.

    `sources` are the files that were read: one, or the parts of a join. They are no audio if the outputs
    came from a table or a saved timeline. `key` stands for them and the settings, `reviews` for the reviews
    that were followed, and `timeline` for the result. `outputs` are the formats that were written.
    """

    sources: list[Sighting]
    is_audio: bool = True
    key: str = ""
    reviews: str = ""
    timeline: str = ""
    outputs: tuple[str, ...] = ()


class Written(NamedTuple):
    """What was written to one file. It has two `checksums` while a new version replaces the old.

    `source` is the recording that it is about. The rest is set for the outputs of `describe`: the `key` and
    `timeline` of its Record, whether it has --detail, and the checksum of any dialogue that was merged in.
    """

    source: Sighting | None
    checksums: list[int]
    key: str = ""
    timeline: str = ""
    detail: bool = False
    dialogue: int | None = None


class Store:
    """Changes wait for `commit`.

    For a search (`is_cache`), they are kept on disk only where that is possible.
    """

    def __init__(self, root: AnyPath | None = None, *, is_cache: bool = False) -> None:
        self._real = cache(os.path.realpath)
        self._is_cache = is_cache
        self._ledgers: dict[str, Ledger | None] = {}
        self._chains: dict[str, list[Ledger]] = {}
        self._open: dict[Ledger, None] = {}
        self._pending: defaultdict[Ledger, list[Statement]] = defaultdict(list)
        # Legacy ids, each with its recording's id or, until its audio has been read, with itself.
        self.aliases: dict[str, str] = {}
        self._legacy_sizes: set[str] = set()
        self.root = None if root is None else self._real(root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for ledger in filter(None, self._ledgers.values()):
            ledger.close()

    def get(self, table: Table, path: AnyPath, slot: str = "") -> tuple[str, str] | None:
        """The key and the value of one row."""
        folder, name = self.split(path)
        for ledger in self._chain(folder):
            query = f"SELECT key, value FROM {table} WHERE {_ROW}"
            if found := self._used(ledger).read(query, ledger.inside(folder), os.fsencode(name), slot):
                return found[0]
        return None

    def rows(self, table: Table, folder: AnyPath) -> dict[tuple[str, str], tuple[str, str]]:
        """The rows about the files in one folder: (key, value) by (name, slot)."""
        folder, query = self._real(folder), f"SELECT name, slot, key, value FROM {table} WHERE folder = ?"
        return {
            (os.fsdecode(name), slot): (key, value)
            for ledger in reversed(self._chain(folder))
            for name, slot, key, value in self._used(ledger).read(query, ledger.inside(folder))
        }

    def slots(self, table: Table, path: AnyPath) -> dict[str, tuple[str, str]]:
        """The rows about one file: (key, value) by slot."""
        (folder, name), query = (
            self.split(path),
            f"SELECT slot, key, value FROM {table} WHERE folder = ? AND name = ?",
        )
        return {
            slot: (key, value)
            for ledger in reversed(self._chain(folder))
            for slot, key, value in self._used(ledger).read(query, ledger.inside(folder), os.fsencode(name))
        }

    def put(self, table: Table, path: AnyPath, value: str | None, slot: str = "", key: str = "") -> None:
        """A value of None removes the row."""
        folder, name = self.split(path)
        chain, home = self._chain(folder), self._home(folder)
        if [each.folder for each in chain] != [home]:
            query = f"SELECT 1 FROM {table} WHERE {_ROW}"
            chain = [e for e in chain if self._used(e).read(query, e.inside(folder), os.fsencode(name), slot)]
        if value is None and not chain:
            return
        ledger = chain[0] if chain else self.create(home, in_memory=self._is_cache)
        row = ledger.inside(folder), os.fsencode(name), slot
        self._pending[ledger].append(
            (f"DELETE FROM {table} WHERE {_ROW}", row)
            if value is None
            else (f"REPLACE INTO {table} VALUES (?, ?, ?, ?, ?)", (*row, key, value))
        )

    def commit(self) -> bool:
        """Whether the changes reached the disk."""
        pending, self._pending = self._pending, defaultdict(list)
        for ledger, statements in pending.items():
            self._used(ledger).write(statements)
        return not any(ledger.in_memory for ledger in pending)

    def roll_back(self) -> None:
        self._pending.clear()

    def create(self, folder: str, *, in_memory: bool = False) -> Ledger:
        """The ledger of this very folder, which is made if there is none."""
        if not (ledger := self._ledger_in(folder)):
            self._ledgers[folder] = ledger = Ledger(folder, in_memory=in_memory, fall_back=self._is_cache)
            self._chains.clear()
        return ledger

    @contextmanager
    def owning(self, folder: AnyPath) -> Iterator[None]:
        """New rows about this folder go to disk, and to a ledger that moves with it.

        That is the root's in a run. A search may begin far above an output folder, so there it is its own.
        """
        root = self.root
        self.root = self._real(folder) if self._is_cache else self._home(self._real(folder))
        self.create(self.root)
        try:
            yield
        finally:
            self.root = root

    def enter(self, folder: AnyPath, is_large: bool = False) -> None:
        """For a search: the root becomes the output folder that this one is part of, or else this one.

        Only a large folder gets a new ledger on disk.
        """
        self.root = real = self._real(folder)
        query = "SELECT 1 FROM recordings WHERE folder = ?1 OR (folder > ?2 AND folder < ?3) LIMIT 1"
        for ledger in self._chain(real):
            inside = ledger.inside(real)
            if not inside or self._used(ledger).read(query, inside, inside + b"/", inside + b"0"):
                self.root = ledger.folder
                return
        if is_large:
            self.create(real)

    def split(self, path: AnyPath) -> tuple[str, str]:
        folder, name = os.path.split(path)
        return self._real(folder), name

    def folders(self) -> list[str]:
        """Those under the root that hold outputs."""
        query = "SELECT DISTINCT folder FROM recordings"
        ledger = self.create(self.root or "")
        return [str(Path(ledger.folder, os.fsdecode(inside))) for [inside] in self._used(ledger).read(query)]

    def stage(self, key: str) -> str | None:
        """What a stage gave for this key, under whichever name: a renamed recording is not analysed again."""
        found = self._used(self.create(self.root or "")).read(
            "SELECT value FROM stages WHERE key = ? LIMIT 1", key
        )
        return found[0][0] if found else None

    def record(self, stem: AnyPath) -> Record | None:
        row = self.get("recordings", stem)
        return row and parse_record(self.split(stem)[0], row[1])

    def put_record(self, stem: AnyPath, record: Record) -> None:
        sources = [_relative(source, self.split(stem)[0]) for source in record.sources]
        self.put("recordings", stem, json.dumps([sources, *record[1:]]))

    def written(self, path: AnyPath, slot: str = "") -> Written | None:
        if not (row := self.get("files", path, slot)):
            return None
        source, *rest = json.loads(row[1])
        return Written(source and _absolute(self.split(path)[0], *source), *rest)

    def put_written(self, path: AnyPath, written: Written, slot: str = "") -> None:
        source = written.source and _relative(written.source._replace(stamp=""), self.split(path)[0])
        self.put("files", path, json.dumps([source, *written[1:]]), slot)

    def sight(self, path: AnyPath, earlier: Sighting | None = None) -> Sighting:
        """Identify a file.

        If release 0.2 described the same bytes, `aliases` then ties its old id to the new.
        """
        seen = sight(path, earlier)
        may_be_legacy = seen is not earlier and seen.stamp.partition(" ")[0] in self._legacy_sizes
        if may_be_legacy and (old := legacy_id(seen.path) or "") in self.aliases:
            self.aliases[old] = seen.recording_id
        return seen

    def put_aliases(self, stem: AnyPath, aliases: dict[str, str]) -> None:
        for old, new in aliases.items():
            self.put("aliases", Path(self._home(self.split(stem)[0]), LEDGER_NAME), new, old)
        self._learn(aliases)

    def forget_aliases(self, stem: AnyPath, legacy_ids: Iterable[str]) -> None:
        for old in legacy_ids:
            self.put("aliases", Path(self._home(self.split(stem)[0]), LEDGER_NAME), None, old)

    def _learn(self, aliases: dict[str, str]) -> None:
        for old, new in aliases.items():
            if old != new or self.aliases.setdefault(old, old) == old:
                self.aliases[old] = new
            if old == new:
                self._legacy_sizes.add(old.removeprefix(LEGACY_PREFIX).partition("-")[0])

    def _home(self, folder: str) -> str:
        is_inside = self.root and f"{folder}{os.sep}".startswith(f"{self.root.rstrip(os.sep)}{os.sep}")
        return self.root if self.root and is_inside else folder

    def _chain(self, folder: str) -> list[Ledger]:
        """The ledgers at and above a folder, the nearest first."""
        if folder not in self._chains:
            above = (self._ledger_in(str(each)) for each in (folder, *Path(folder).parents))
            self._chains[folder] = [ledger for ledger in above if ledger]
        return self._chains[folder]

    def _ledger_in(self, folder: str) -> Ledger | None:
        if folder not in self._ledgers:
            is_there = os.access(Path(folder, LEDGER_NAME), os.R_OK)
            self._ledgers[folder] = ledger = Ledger(folder, fall_back=self._is_cache) if is_there else None
            if ledger:
                self._learn(dict(self._used(ledger).read("SELECT slot, value FROM aliases")))
        return self._ledgers[folder]

    def _used(self, ledger: Ledger) -> Ledger:
        """A search may pass thousands of ledgers, which is more files than a process may hold open."""
        self._open[ledger] = None
        if len(self._open) > MOST_OPEN_LEDGERS:
            del self._open[oldest := next(iter(self._open))]
            if not oldest.in_memory:
                oldest.close()
        return ledger


def parse_record(folder: str, text: str) -> Record:
    sources, is_audio, key, reviews, timeline, outputs = json.loads(text)
    return Record(
        [_absolute(folder, *source) for source in sources], is_audio, key, reviews, timeline, tuple(outputs)
    )


def _relative(source: Sighting, folder: str) -> Sighting:
    """A relative path moves with its folder and names no user. One through the root would do neither."""
    with suppress(ValueError):  # it has no path, or one on another drive
        if len(Path(os.path.commonpath([source.path, folder])).parts) > 1:
            return source._replace(path=Path(os.path.relpath(source.path, folder)).as_posix())
    return source


def _absolute(folder: str, path: str, stamp: str, recording_id: str, inode: int) -> Sighting:
    return Sighting(path and os.path.normpath(os.path.join(folder, path)), stamp, recording_id, inode)  # noqa: PTH118
