"""Atomic writing, and where the data and the shipped weights are."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earwitness.errors import EarwitnessError, UsageError

WEIGHTS = Path(__file__).parent / "weights"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`; it becomes `path` only if the block succeeds."""
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise EarwitnessError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def data_folder(given: Path | None = None) -> Path:
    """The folder that holds clips/, wild/, audiocaps/ and the rest: `given`, or EARWITNESS_DATA."""
    name = given or os.environ.get("EARWITNESS_DATA")
    if not name:
        raise UsageError("name the data folder with --data or EARWITNESS_DATA")
    folder = Path(name)
    if not folder.is_dir():
        raise EarwitnessError(f"{folder}: no such folder")
    return folder / "data" if (folder / "data").is_dir() else folder
