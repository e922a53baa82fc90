"""Finds the audio of a table's rows in a folder, under the names that downloaders give it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from earwitness.audio.decode import load, open_recording
from earwitness.errors import EarwitnessError
from earwitness.io.names import NameIndex
from earwitness.io.tables import read_table
from earwitness.networks.features import Sound, file_key
from earwitness.store.inputs import MEDIA_ENDINGS, files_under
from earwitness.training.reporting import announce, with_progress

AUDIO_TABLE = "audio.csv"
_NOT_AUDIO = {".csv", ".json", ".md", ".npy", ".npz", ".png", ".safetensors", ".tsv", ".txt", ".xml", ".eaf"}
SEGMENT_SECONDS = 10.0  # of AudioSet and AudioCaps

Entry = TypeVar("Entry")
Prepared = TypeVar("Prepared")


class Recordings:
    """Names are matched in any subfolder and with any ending: a.wav finds a.flac, and a YouTube id finds
    ID.wav, YID.wav, ID_30.wav or YID_30.000_40.000.wav.
    """

    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder, self.cache, self._index = folder, cache, _index_of(folder)

    def find(self, name: str, start_seconds: float | None, table: Path) -> Sound | None:
        paths = list(map(Path, self._index.candidates(name, start_seconds)))
        paths = [path for path in paths if path.parent.name.lower() in table.stem.lower()] or paths
        if len({path.stat().st_size for path in paths}) > 1:
            raise EarwitnessError(f"{table}: {name} may be {paths[0]} or {paths[-1]}; move one away")
        return file_sound(paths[0], self.cache, start_seconds) if paths else None

    def join(
        self,
        table: Path,
        entries: Sequence[tuple[str, float | None, Entry]],
        prepare: Callable[[Sound, Entry], Prepared],
    ) -> list[Prepared]:
        """`prepare` each (name, start, entry) that has audio. Downloads have gaps, so those only warn."""
        examples, faults = [], []
        for name, start_seconds, entry in with_progress(entries, f"listening to {table.name}"):
            if sound := self.find(name, start_seconds, table):
                try:
                    examples.append(prepare(sound, entry))
                except Unreadable as error:
                    faults.append(str(error))
            else:
                faults.append(f"{self.folder}: no file named after {name}")
        if not examples:
            raise EarwitnessError(
                f"{table}: no row has audio" + "".join(f" ({fault})" for fault in faults[:1])
            )
        if faults:
            announce(f"{table}: left out {len(faults)} of {len(entries)} clips, such as this: {faults[0]}")
        return examples


class Unreadable(EarwitnessError):
    """One recording is bad, as opposed to the disk being full."""


def file_sound(path: Path, cache: Path, start_seconds: float | None = None) -> Sound:
    return Sound(f"{file_key(path)} {start_seconds}", partial(_load, path, start_seconds), cache)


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


def find_recordings(names: Sequence[str], folder: Path) -> dict[str, Path]:
    """Each name's file: the one of that name under `folder`, or else the one that its audio.csv gives."""
    index, listed, paths = _index_of(folder), {}, {}
    if (folder / AUDIO_TABLE).exists():
        rows = read_table(folder / AUDIO_TABLE, {"recording": (), "path": ()})
        listed = {row.text("recording"): [folder / row.text("path")] for row in rows}
    for name in names:
        found = [path for path in map(Path, index.candidates(name)) if path.suffix.lower() in MEDIA_ENDINGS]
        if not (found := found or listed.get(name, [])):
            raise EarwitnessError(f"{folder}: no recording is named {name}, with any ending")
        # One recording in two formats is common; one name in two folders is two recordings.
        if other := next((path for path in found if path.parent != found[0].parent), None):
            raise EarwitnessError(f"{folder}: both {found[0]} and {other} could be the recording {name}")
        paths[name] = found[0]
    return paths


def _index_of(folder: Path) -> NameIndex:
    if not folder.is_dir():
        raise EarwitnessError(f"{folder}: no such folder")
    return NameIndex(str(path) for path in files_under(folder) if path.suffix.lower() not in _NOT_AUDIO)
