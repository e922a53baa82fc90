"""Atomic writes, checksums, and the lock that keeps two runs off the same outputs."""

import errno
import os
import secrets
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from earwitness.errors import explained

LONGEST_NAME_BYTES = 255
LOCK_NAME = ".earwitness.lock"
LOCK_BYTES = 1 << 30
LOCK_RETRY_SECONDS = 0.1
_PARTIAL_PATTERN = f".{'[0-9a-f]' * 12}.partial"
MOST_LOCKS = 500  # the system's list of them is slow to search, so a larger run locks the whole folder


def make_folder(folder: Path) -> None:
    """Create a folder and check that it is writable, so that a run fails before its analysis."""
    with writing(folder):
        if folder.is_file():
            raise OSError("it is a file, not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError("Permission denied")


def writing(path: Path) -> AbstractContextManager[None]:
    return explained(f"{path}: cannot write", OSError)


def partial_name(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}.partial")


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and remove what is left there afterwards."""
    partial = partial_name(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def sweep_partials(root: Path, before: float, folders: Iterable[Path] = ()) -> None:
    """Remove the half-written files that a killed run left, unless another run is at work in `root`."""
    with suppress(OSError), (root / LOCK_NAME).open("ab") as file:
        if _try_lock(file, 0, LOCK_BYTES):
            for partial in (each for folder in {root, *folders} for each in folder.glob(_PARTIAL_PATTERN)):
                with suppress(OSError):
                    if partial.stat().st_mtime <= before:
                        partial.unlink()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`; it becomes `path` only if the block succeeds."""
    with partial_beside(path) as partial:
        yield partial
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            total = zlib.crc32(block, total)
    return total


def delete(path: Path) -> None:
    with writing(path):
        path.unlink(missing_ok=True)


def hidden_beside(path: Path, ending: str) -> Path:
    name = f".{path.name}{ending}"
    if len(os.fsencode(name)) > LONGEST_NAME_BYTES:
        name = f".{path.name[:40]}{zlib.crc32(os.fsencode(name)):08x}{ending}"
    return path.parent / name


@contextmanager
def locked(
    folder: Path, names: Iterable[Path] | None = None, on_wait: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Wait for, and hold, the right to write in `folder`: to all of it, or to the outputs of `names`.

    A name is one byte of the lock file, so that runs on different recordings go on side by side.
    The system frees the locks of a process that dies.
    """
    places = {zlib.crc32(os.fsencode(name).lower()) % LOCK_BYTES for name in names or ()}
    is_whole = names is None or len(places) > MOST_LOCKS
    spans = [(0, LOCK_BYTES)] if is_whole else [(place, 1) for place in sorted(places)]
    waited = False
    with (folder / LOCK_NAME).open("ab") as file:
        with suppress(OSError):  # other users of a shared folder must be able to lock it too
            (folder / LOCK_NAME).chmod(0o666 & folder.stat().st_mode)
        for span in spans:
            while not _try_lock(file, *span):
                if not waited:
                    on_wait()
                waited = True
                time.sleep(LOCK_RETRY_SECONDS)
        yield


def _try_lock(file: BinaryIO, start: int, length: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(start)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, length)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except OSError as error:  # any other error means a file system that has no locks
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
