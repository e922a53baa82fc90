"""The hidden SQLite file of one output folder.

Every table has the same columns. A row is about the file `name` in `folder`, a path inside the output
folder. `slot` tells apart several rows about one file, and `key` says what the `value` was made from.

    recordings  a Record: where the audio was last seen, and which outputs it has
    stages      what each stage of the pipeline gave
    files       a Written: the checksum of each file that earwitness wrote
    listings    a Listing of each timeline, for choosing among them
    events      each timeline less its texts, for searching
    aliases     the id of each recording that release 0.2 knew by a checksum
"""

import os
import sqlite3
import stat
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, get_args

from earwitness.errors import EarwitnessError
from earwitness.io.documents import check_version

LEDGER_NAME = ".earwitness.db"
FORMAT_VERSION = 1
PATIENCE_SECONDS = 600  # for another run's transaction

Table = Literal["recordings", "stages", "files", "listings", "events", "aliases"]
Statement = tuple[str, tuple[Any, ...]]

_SCHEMA = "".join(
    f"CREATE TABLE IF NOT EXISTS {table} (folder, name, slot, key, value, PRIMARY KEY (folder, name, slot));"
    for table in get_args(Table)
)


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
        try:
            return self._connected().execute(query, values).fetchall()
        except sqlite3.Error as error:
            self._recover(error, "read")
            return self.read(query, *values)

    def write(self, statements: Sequence[Statement]) -> None:
        """All of them, or none."""
        try:
            with self._connected() as connection:
                for statement in statements:
                    connection.execute(*statement)
        except sqlite3.Error as error:
            self._recover(error, "write")
            self.write(statements)

    def close(self) -> None:
        """A ledger on disk opens again when it is next used."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = connection = _connect(":memory:" if self.in_memory else self.path)
            # What a filter leaves out must not linger in the file's free pages.
            connection.execute("PRAGMA secure_delete = ON")
            [version] = connection.execute("PRAGMA user_version").fetchone()
            check_version(self.path, version, FORMAT_VERSION)
            if not version:
                index = "CREATE INDEX IF NOT EXISTS stages_by_key ON stages (key);"
                connection.executescript(
                    f"BEGIN IMMEDIATE; {_SCHEMA} {index} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )
                self._share()
        return self._connection

    def _share(self) -> None:
        """Whoever may read the ledger and write in its folder may write it too, as in a team's folder."""
        with suppress(OSError):
            own, folder = self.path.stat().st_mode, self.path.parent.stat().st_mode
            if not folder & stat.S_ISVTX:
                self.path.chmod(own | ((own & 0o044) >> 1 & folder))

    def _recover(self, error: sqlite3.Error, action: str) -> None:
        self.close()
        if not isinstance(error, sqlite3.OperationalError):
            raise EarwitnessError(
                f"{self.path}: this ledger is damaged; delete it and describe again"
            ) from error
        if self.in_memory or not self._fall_back:
            raise EarwitnessError(f"{self.path}: cannot {action}: {error}") from error
        self.in_memory = True
        memory = self._connected()
        with suppress(sqlite3.Error, OSError):
            if self.path.stat().st_size:
                with closing(_connect(self.path)) as on_disk:
                    on_disk.backup(memory)


def _connect(path: str | Path) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=PATIENCE_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False
    )
