"""Finds the audio of a table's rows in a folder, under the names that downloaders give it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from earwitness.audio.decode import load, open_recording
from earwitness.errors import EarwitnessError
from earwitness.training.captioning.features import Sound, tell, with_progress

SEGMENT_SECONDS = 10.0  # of AudioSet and AudioCaps
_NOT_AUDIO = {".csv", ".json", ".md", ".npy", ".npz", ".png", ".safetensors", ".tsv", ".txt", ".xml"}
_YOUTUBE_ID = r"([\w-]{11})(?:[_.][\d._-]*)?"

Row = TypeVar("Row")
Example = TypeVar("Example")


class Recordings:
    """Names are matched in any subfolder and with any ending: a.wav finds a.flac, and a YouTube id finds
    ID.wav, YID.wav, ID_30.wav or YID_30.000_40.000.wav.
    """

    def __init__(self, folder: Path, cache: Path) -> None:
        if not folder.is_dir():
            raise EarwitnessError(f"{folder}: no such folder")
        self.folder, self.cache = folder, cache
        self.paths: dict[str, list[Path]] = defaultdict(list)
        walk = os.walk(folder, followlinks=True)  # Data sets are often links to another disk.
        for path in sorted(Path(parent, name) for parent, _, names in walk for name in names):
            if path.suffix.lower() not in _NOT_AUDIO and not path.name.startswith(".") and path.is_file():
                matches = (re.fullmatch(prefix + _YOUTUBE_ID, path.stem) for prefix in ("", "Y"))
                for name in {path.stem.strip(), *(match[1] for match in matches if match)}:
                    self.paths[name].append(path)

    def find(self, name: str, start_seconds: float | None, table: Path) -> Sound | None:
        given = Path(name.replace("\\", "/"))
        paths = self.paths.get(given.name) or self.paths.get(given.stem.strip()) or []
        start = f"_{start_seconds or 0:.0f}"
        hints: list[Callable[[Path], bool]] = [
            lambda path: path.parts[-len(given.parts) :] == given.parts,
            lambda path: re.search(rf"{start}(000)?\b|{start}(000)?_", path.stem[11:]) is not None,
            lambda path: path.parent.name.lower() in table.stem.lower(),
        ]
        for hint in hints:
            paths = list(filter(hint, paths)) or paths
        if len({path.stat().st_size for path in paths}) > 1:
            raise EarwitnessError(f"{table}: {name} may be {paths[0]} or {paths[-1]}; move one away")
        return file_sound(paths[0], self.cache, start_seconds) if paths else None

    def join(
        self,
        table: Path,
        rows: Sequence[tuple[str, float | None, Row]],
        prepare: Callable[[Sound, Row], Example],
    ) -> list[Example]:
        """`prepare` each (name, start, row) that has audio. Downloads have gaps, so those only warn."""
        examples, faults = [], []
        for name, start_seconds, row in with_progress(rows, f"listening to {table.name}"):
            if sound := self.find(name, start_seconds, table):
                try:
                    examples.append(prepare(sound, row))
                except Unreadable as error:
                    faults.append(str(error))
            else:
                faults.append(f"{self.folder}: no file named after {name}")
        if not examples:
            raise EarwitnessError(
                f"{table}: no row has audio" + "".join(f" ({fault})" for fault in faults[:1])
            )
        if faults:
            tell(f"{table}: left out {len(faults)} of {len(rows)} clips, such as this: {faults[0]}")
        return examples


class Unreadable(EarwitnessError):
    """One recording is bad, as opposed to the disk being full."""


def file_sound(path: Path, cache: Path, start_seconds: float | None = None) -> Sound:
    status = path.stat()
    key = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {start_seconds}"
    return Sound(key, partial(_load, path, start_seconds), cache)


def _load(path: Path, start_seconds: float | None, rate: int) -> np.ndarray:
    """A file much longer than its row's segment is the whole video, and the segment is cut from it."""
    try:
        if start_seconds is not None:
            with open_recording(path) as recording:
                is_whole = (recording.expected_seconds or 0) > SEGMENT_SECONDS + 2
            if is_whole:
                return load(path, rate, start=start_seconds, end=start_seconds + SEGMENT_SECONDS)
        return load(path, rate)
    except EarwitnessError as error:
        raise Unreadable(error) from error
