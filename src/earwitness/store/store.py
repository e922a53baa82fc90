"""The ledgers, one hidden SQLite file for each output folder, looked up by the path of a file.

A row is found in the nearest ledger at or above its file that has it, so output folders may be nested, and
a subfolder may be searched alone. A new row goes to the store's `root`, or else to its file's own folder.

Every table has the same columns. A row is about the file `name` in `folder`, a path inside the output
folder. `slot` separates several rows about one file, and `key` says what the `value` was made from.

    recordings  a Record: where the audio was last seen, and which outputs it has
    stages      the result of each stage of the pipeline
    files       a Written: the checksum of each file that earwitness wrote
    listings    a Listing of each timeline, for choosing among them
    events      each timeline without its texts, for searching
    aliases     the id of each recording that release 0.2 identified by a checksum
"""

import json
import os
import sqlite3
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from earwitness.errors import EarwitnessError
from earwitness.io.documents import check_version
from earwitness.store.identity import LEGACY_PREFIX, Sighting, legacy_id, sight

LEDGER_NAME = ".earwitness.db"
FORMAT_VERSION = 1
TIMEOUT_SECONDS = 600  # how long to wait for another run's transaction

Table = Literal["recordings", "stages", "files", "listings", "events", "aliases"]
Statement = tuple[str, tuple[Any, ...]]

_COLUMNS = "folder, name, slot, key, value, PRIMARY KEY (folder, name, slot)"
_SCHEMA = "".join(f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS});" for table in get_args(Table))
_SCHEMA += f"CREATE INDEX IF NOT EXISTS stages_by_key ON stages (key); PRAGMA user_version = {FORMAT_VERSION}"
_connect = partial(sqlite3.connect, timeout=TIMEOUT_SECONDS, check_same_thread=False)

MOST_OPEN_LEDGERS = 64
_CONDITIONS = ("folder = ?", "folder = ? AND name = ?", "folder = ? AND name = ? AND slot = ?")

AnyPath = str | Path
Row = tuple[str, str]  # its key and its value


class Ledger:
    """A search must work in a folder that it cannot write to, so its ledger may `fall_back` to memory."""

    def __init__(self, folder: str, *, in_memory: bool = False, fall_back: bool = False) -> None:
        self.folder, self.path = folder, Path(folder, LEDGER_NAME)
        self.in_memory, self._fall_back = in_memory, fall_back
        self._connection: sqlite3.Connection | None = None

    def inside(self, folder: str) -> bytes:
        """A folder at or under this one, as the rows name it."""
        return os.fsencode(folder[len(self.folder) :].strip(os.sep).replace(os.sep, "/"))

    def read(self, query: str, *values: object) -> list[Any]:
        return self.execute([(query, values)], "read")

    def execute(self, statements: Sequence[Statement], action: str = "write") -> list[Any]:
        """Runs the statements as one transaction, and returns their rows."""
        try:
            with self._connected() as connection:
                return [row for statement in statements for row in connection.execute(*statement)]
        except sqlite3.Error as error:
            self.close()
            if not isinstance(error, sqlite3.OperationalError):
                advice = "delete it and describe again"
                raise EarwitnessError(f"{self.path}: this ledger is damaged; {advice}") from error
            if self.in_memory or not self._fall_back:
                raise EarwitnessError(f"{self.path}: cannot {action}: {error}") from error
        self.in_memory = True
        with suppress(sqlite3.Error, OSError):
            if self.path.stat().st_size:
                with closing(_connect(self.path)) as on_disk:
                    on_disk.backup(self._connected())
        return self.execute(statements, action)

    def close(self) -> None:
        """A ledger on disk opens again when it is next used."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _connect(":memory:" if self.in_memory else self.path)
            self._connection.isolation_level = "IMMEDIATE"
            # Sounds that a filter leaves out must not remain in the file's free pages.
            self._connection.execute("PRAGMA secure_delete = ON")
            [version] = self._connection.execute("PRAGMA user_version").fetchone()
            check_version(self.path, version, FORMAT_VERSION)
            if not version:
                self._connection.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}; COMMIT")
                self._share()
        return self._connection

    def _share(self) -> None:
        """In a team's folder, lets everyone who may read the ledger and write beside it write it too."""
        with suppress(OSError):
            own, folder = self.path.stat().st_mode, self.path.parent.stat().st_mode
            if not folder & stat.S_ISVTX:
                self.path.chmod(own | ((own & 0o044) >> 1 & folder))


class Record(NamedTuple):
    """What is known under one name in an output folder.

    `sources` are the files that were read: one, or the parts of a join. They are not audio if the outputs
    came from a table or a saved timeline. `key` is a digest of them and the settings, `reviews` of the
    reviews that were applied, and `timeline` of the result. `outputs` are the formats that were written.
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


class Aliases(dict[Any, Any]):
    """Maps each id of release 0.2 to today's, once its audio has been read. Other ids map to themselves."""

    def __missing__(self, recording_id: str | None) -> str | None:
        return recording_id


class Store(AbstractContextManager["Store"]):
    """Changes wait for `commit`. Those of a search (`is_cache`) stay in memory if they cannot be saved.

    `seen` are the files that have been identified, by their real paths.
    """

    def __init__(self, root: AnyPath | None = None, *, is_cache: bool = False) -> None:
        self._real, self._is_cache = cache(os.path.realpath), is_cache
        self._ledgers: dict[str, Ledger | None] = {}
        self._chains: dict[str, list[Ledger]] = {}
        self._open: dict[Ledger, None] = {}
        self._pending: defaultdict[Ledger, list[Statement]] = defaultdict(list)
        self._legacy_sizes, self.seen = set[str](), dict[str, Sighting]()
        self.aliases, self.root = Aliases(), "" if root is None else self._real(root)

    def __exit__(self, *_: object) -> None:
        for ledger in filter(None, self._ledgers.values()):
            ledger.close()

    def get(self, table: Table, path: AnyPath, slot: str = "") -> Row | None:
        found = self._select(table, *self.split(path), slot)
        return found[-1][-2:] if found else None

    def rows(self, table: Table, folder: AnyPath) -> dict[tuple[str, str], Row]:
        """The rows about the files in one folder, by name and slot."""
        found = self._select(table, self._real(folder))
        return {(os.fsdecode(name), slot): (key, value) for _, name, slot, key, value in found}

    def slots(self, table: Table, path: AnyPath) -> dict[str, Row]:
        """The rows about one file, by slot."""
        return {slot: (key, value) for _, _, slot, key, value in self._select(table, *self.split(path))}

    def put(self, table: Table, path: AnyPath, value: str | None, slot: str = "", key: str = "") -> None:
        """A row that exists is replaced in the ledger that has it. A value of None removes the row."""
        folder, name = self.split(path)
        ledgers, home = self._chain(folder), self._home(folder)
        if [each.folder for each in ledgers] != [home]:
            ledgers = [ledger for ledger, *_ in self._select(table, folder, name, slot)]
        if value is None and not ledgers:
            return
        ledger = ledgers[-1] if ledgers else self.create(home, in_memory=self._is_cache)
        row = ledger.inside(folder), os.fsencode(name), slot
        if value is None:
            self._pending[ledger].append((f"DELETE FROM {table} WHERE {_CONDITIONS[-1]}", row))
        else:
            self._pending[ledger].append((f"REPLACE INTO {table} VALUES (?, ?, ?, ?, ?)", (*row, key, value)))

    def commit(self) -> bool:
        """Returns whether the changes reached the disk."""
        pending, self._pending = self._pending, defaultdict(list)
        for ledger, statements in pending.items():
            self._used(ledger).execute(statements)
        return not any(ledger.in_memory for ledger in pending)

    def roll_back(self) -> None:
        self._pending.clear()

    def create(self, folder: str, *, in_memory: bool = False) -> Ledger:
        """The ledger of exactly this folder, which is made if there is none."""
        if not (ledger := self._ledger_in(folder)):
            self._ledgers[folder] = ledger = Ledger(folder, in_memory=in_memory, fall_back=self._is_cache)
            self._chains.clear()
        return self._used(ledger)

    @contextmanager
    def owning(self, folder: AnyPath) -> Iterator[None]:
        """In the block, new rows about this folder go to disk, and to a ledger that moves with the folder.

        In a run that is the root's. A search may begin far above an output folder, so it uses the folder's.
        """
        root, self.root = self.root, self._real(folder) if self._is_cache else self._home(self._real(folder))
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
        for ledger in reversed(self._chain(real)):
            inside = ledger.inside(real)
            if not inside or self._used(ledger).read(query, inside, inside + b"/", inside + b"0"):
                self.root = ledger.folder
                return
        if is_large:
            self.create(real)

    def split(self, path: AnyPath) -> tuple[str, str]:
        """The real path of its folder, and its name."""
        folder, name = os.path.split(path)
        return self._real(folder), name

    def folders(self) -> list[str]:
        """The folders under the root that hold outputs."""
        found = self.create(self.root).read("SELECT DISTINCT folder FROM recordings")
        return [str(Path(self.root, os.fsdecode(inside))) for [inside] in found]

    def stage(self, key: str) -> str | None:
        """A stage's result for this key under any name, so that a renamed recording is not analysed again."""
        found = self.create(self.root).read("SELECT value FROM stages WHERE key = ? LIMIT 1", key)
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

    def put_written(self, path: AnyPath, slot: str, written: Written) -> None:
        source = written.source and _relative(written.source._replace(stamp=""), self.split(path)[0])
        self.put("files", path, json.dumps([source, *written[1:]]), slot)

    def put_timeline(self, path: AnyPath, slot: str, texts: tuple[str, str] | None, stamp: str = "") -> None:
        """`texts` are its listing and its events, from `search_texts`. None removes the timeline."""
        self.put("listings", path, texts and texts[0], slot, stamp)
        self.put("events", path, texts and texts[1], slot)

    def sight(self, path: AnyPath, earlier: Sighting | None = None) -> Sighting:
        """Identifies a file. If release 0.2 described the same bytes, `aliases` learns its new id."""
        earlier = self.seen.get(location := os.path.realpath(path), earlier)
        self.seen[location] = seen = sight(path, earlier)
        may_be_legacy = seen is not earlier and seen.stamp.partition(" ")[0] in self._legacy_sizes
        if may_be_legacy and (old := legacy_id(seen.path)) in self.aliases:
            self.aliases[old] = seen.recording_id
        return seen

    def put_aliases(self, stem: AnyPath, aliases: dict[str, str], unneeded: Iterable[str] = ()) -> None:
        """Saves aliases in the ledger that `stem` belongs to, and removes the `unneeded` ones from it."""
        for old, new in (aliases | dict.fromkeys(unneeded)).items():
            self.put("aliases", Path(self._home(self.split(stem)[0]), LEDGER_NAME), new, old)
        self._learn(aliases)

    def _learn(self, aliases: dict[str, str]) -> None:
        """An id that maps to itself is of audio that has not been read yet. A real id is never forgotten."""
        for old, new in aliases.items():
            self.aliases[old] = self.aliases[old] if old == new else new
            if old == new:
                self._legacy_sizes.add(old.removeprefix(LEGACY_PREFIX).partition("-")[0])

    def _select(self, table: Table, folder: str, *name_and_slot: str) -> list[Any]:
        """The ledger, name, slot, key and value of each matching row. The nearest ledger's come last."""
        query = f"SELECT name, slot, key, value FROM {table} WHERE {_CONDITIONS[len(name_and_slot)]}"
        values = *map(os.fsencode, name_and_slot[:1]), *name_and_slot[1:]
        ledgers = map(self._used, self._chain(folder))
        return [(each, *row) for each in ledgers for row in each.read(query, each.inside(folder), *values)]

    def _home(self, folder: str) -> str:
        """The folder whose ledger takes the new rows about this one."""
        is_inside = self.root and f"{folder}{os.sep}".startswith(f"{self.root.rstrip(os.sep)}{os.sep}")
        return self.root if is_inside else folder

    def _chain(self, folder: str) -> list[Ledger]:
        """The ledgers above and at a folder, the nearest last."""
        if folder not in self._chains:
            above = [self._ledger_in(str(each)) for each in (folder, *Path(folder).parents)]
            self._chains[folder] = [ledger for ledger in reversed(above) if ledger]
        return self._chains[folder]

    def _ledger_in(self, folder: str) -> Ledger | None:
        if folder not in self._ledgers:
            is_there = os.access(Path(folder, LEDGER_NAME), os.R_OK)
            self._ledgers[folder] = ledger = Ledger(folder, fall_back=self._is_cache) if is_there else None
            if ledger:
                self._learn(dict(self._used(ledger).read("SELECT slot, value FROM aliases")))
        return self._ledgers[folder]

    def _used(self, ledger: Ledger) -> Ledger:
        """Closes the oldest ledger, since a search may pass more of them than a process may hold open."""
        self._open[ledger] = None
        if len(self._open) > MOST_OPEN_LEDGERS:
            del self._open[oldest := next(iter(self._open))]
            if not oldest.in_memory:
                oldest.close()
        return ledger


def parse_record(folder: str, text: str) -> Record:
    sources, is_audio, key, reviews, timeline, outputs = json.loads(text)
    sources = [_absolute(folder, *source) for source in sources]
    return Record(sources, is_audio, key, reviews, timeline, tuple(outputs))


def _relative(source: Sighting, folder: str) -> Sighting:
    """A relative path moves with its folder and names no user, unless it has to go up to the disk's root."""
    with suppress(ValueError):  # it has no path, or one on another drive
        if len(Path(os.path.commonpath([source.path, folder])).parts) > 1:
            return source._replace(path=Path(os.path.relpath(source.path, folder)).as_posix())
    return source


def _absolute(folder: str, path: str, stamp: str, recording_id: str, inode: int) -> Sighting:
    return Sighting(path and os.path.normpath(os.path.join(folder, path)), stamp, recording_id, inode)  # noqa: PTH118
