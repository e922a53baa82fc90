"""The one rule for every write into a user's folders.

A file is replaced only if earwitness wrote it and nobody has changed it since, and a recording's output
only with that of the same recording. `force` lifts both conditions. An input is never replaced.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.io.writes import checksum, partial_beside
from earwitness.store.identity import Sighting, sight
from earwitness.store.migration import migrate_file
from earwitness.store.store import Store, Written

Origin = Path | Sighting | None


class KeptError(EarwitnessError):
    """A file was left as it is, because the rule forbids replacing it."""


class Guard:
    """Writes by the rule, or raises KeptError. `inputs` are all the files and folders that a command reads.

    Checksums go to the ledger of the output folder `root`, or else to one in each file's own folder.
    A `source` is the recording that an output is about, if it is about one.
    """

    def __init__(self, inputs: Iterable[Path] = (), force: bool = False, root: Path | None = None) -> None:
        self.force, self._root = force, root
        files = (file for path in inputs for file in (path.rglob("*") if os.path.isdir(path) else [path]))  # noqa: PTH112
        self._inputs = set(map(_file_identity, files)) - {None}
        self._seen: dict[Path, Sighting] = {}

    def is_input(self, path: Path) -> bool:
        """Also through a link, or in another letter case on a disk that ignores case."""
        return _file_identity(path) in self._inputs

    def check(self, path: Path, source: Origin = None) -> None:
        """Raise now what a write to `path` would raise, before any long work."""
        if os.path.lexists(path):
            self.permit(path, self.written(path), self._sighting(source))

    def permit(
        self, path: Path, written: Written | None, source: Sighting | None = None, new: int | None = None
    ) -> int | None:
        """Applies the rule. `new` is the new file's checksum. Returns the old file's, if it is ours."""
        if not os.path.lexists(path):
            return None
        if self.is_input(path):
            raise KeptError(f"{path}: kept, as it is an input of this command")
        if path.exists() and not path.is_file():
            raise KeptError(f"{path}: kept, as it is {'a folder' if path.is_dir() else 'not a plain file'}")
        if self.force:
            return None
        try:
            found = checksum(path)
        except OSError as error:
            raise kept(path, f"it cannot be read ({error.strerror})") from error
        if written and written.source and not (source and written.source.is_same_recording(source)):
            raise of_another_recording(path, written.source)
        if found != new and not (written and found in written.checksums):
            raise kept(path, "it has been edited" if written else "earwitness has no record of writing it")
        return found

    @contextmanager
    def replacing(self, path: Path, source: Origin = None) -> Iterator[Path]:
        """Yield a hidden path to write. It becomes `path` if the block succeeds and the rule allows."""
        with partial_beside(path) as partial:
            yield partial
            new, origin = checksum(partial), self._sighting(source)
            old = self.permit(path, self.written(path), origin, new)
            # With both checksums noted first, a kill at any moment leaves a file that is known to be ours.
            self._note(path, [new] if old is None else [old, new], origin if origin and origin.path else None)
            if old != new:
                partial.replace(path)

    def write_text(self, path: Path, text: str, source: Origin = None) -> None:
        with self.replacing(path, source) as partial:
            partial.write_text(text, encoding="utf-8", newline="")

    def written(self, path: Path) -> Written | None:
        with Store(self._root) as store:
            migrate_file(store, path)
            return store.written(path)

    def adopt(self, path: Path) -> None:
        """Take a file as ours and unedited, which the caller has made sure of."""
        self._note(path, [checksum(path)])

    def _note(self, path: Path, checksums: list[int], source: Sighting | None = None) -> None:
        with Store(self._root) as store:
            store.put_written(path, "", Written(source, checksums))
            store.commit()

    def _sighting(self, source: Origin) -> Sighting | None:
        if not isinstance(source, Path):
            return source
        self._seen[source] = sight(source, self._seen.get(source))
        return self._seen[source]


def kept(path: Path, reason: str) -> KeptError:
    return KeptError(f"{path}: kept, as {reason}; --force replaces it")


def of_another_recording(path: Path, source: Sighting) -> KeptError:
    return kept(path, f"it is of another recording ({source.path or 'with other contents'})")


def _file_identity(path: Path) -> tuple[int, int] | str | None:
    with suppress(OSError):
        status = path.stat()
        # Some network shares give every file the inode 0.
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
    return None
