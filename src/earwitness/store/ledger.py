"""The hidden SQLite file of one output folder.

Every table has the same columns. A row is about the file `name` in `folder`, a path inside the output
folder. `slot` separates several rows about one file, and `key` says what the `value` was made from.

    recordings  a Record: where the audio was last seen, and which outputs it has
    stages      the result of each stage of the pipeline
    files       a Written: the checksum of each file that earwitness wrote
    listings    a Listing of each timeline, for choosing among them
    events      each timeline without its texts, for searching
    aliases     the id of each recording that release 0.2 identified by a checksum
"""

import os
import sqlite3
import stat
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from earwitness.errors import EarwitnessError
from earwitness.io.documents import check_version

LEDGER_NAME = ".earwitness.db"
FORMAT_VERSION = 1
TIMEOUT_SECONDS = 600  # how long to wait for another run's transaction

Table = Literal["recordings", "stages", "files", "listings", "events", "aliases"]
Statement = tuple[str, tuple[Any, ...]]

_COLUMNS = "folder, name, slot, key, value, PRIMARY KEY (folder, name, slot)"
_SCHEMA = "".join(f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS});" for table in get_args(Table))
_SCHEMA += f"CREATE INDEX IF NOT EXISTS stages_by_key ON stages (key); PRAGMA user_version = {FORMAT_VERSION}"
_connect = partial(sqlite3.connect, timeout=TIMEOUT_SECONDS, check_same_thread=False)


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
