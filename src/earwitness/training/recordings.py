"""Reads the training tables, and finds their audio under the names that downloaders give it. No PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earwitness.audio.decode import load, open_recording
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.errors import EarwitnessError
from earwitness.formats.audioset import read_strong, read_weak
from earwitness.formats.label_tables import read_captions
from earwitness.formats.multiact import by_recording, read_split
from earwitness.io.names import NameIndex
from earwitness.io.tables import read_table
from earwitness.metrics.evaluate.inputs import members
from earwitness.ontology.taxonomy import FILE_NAME, Level, Taxonomy, read_taxonomy
from earwitness.store.inputs import files_under, is_media, may_be_media
from earwitness.training.reporting import announce, with_progress

AUDIO_TABLE = "audio.csv"
SEGMENT_SECONDS = 10.0  # of AudioSet and AudioCaps


class Rows(NamedTuple):
    """A table's clips, each as its name, its start in the whole video if it has one, and its labels."""

    path: Path
    clips: list[tuple[str, float | None, Any]]


def caption_rows(path: Path) -> Rows:
    return Rows(path, [(row.name, row.start_seconds, row) for row in read_captions(path) if row.captions])


def segment_rows(path: Path, *, weak: bool = False) -> Rows:
    segments = read_weak(path) if weak else read_strong(path)
    if late := next((s for s in segments if any(e.start >= SEGMENT_SECONDS for e in s.events)), None):
        raise EarwitnessError(f"{path}: {late.youtube_id} has events after 10 s; cut it into clips of 10 s")
    return Rows(path, [(segment.youtube_id, segment.start_seconds, segment) for segment in segments])


def taxonomy_of(dataset: Path) -> Taxonomy:
    """The data set's own, or MultiAct's where it has none."""
    return read_taxonomy(dataset if (dataset / FILE_NAME).exists() else None)


def read_annotations(dataset: Path, splits: Sequence[str], taxonomy: Taxonomy) -> Iterator[tuple]:
    """The name, split and activities of each recording in a data set in MultiAct's format.

    Steps and activities are relabelled. Only the train split must exist.
    """
    for split in (split for split in splits if split == "train" or (dataset / split).is_dir()):
        for name, activities in by_recording(read_split(dataset / split)).items():
            for level in ("subactivities", "activities"):
                relabel(members(activities, level), level, taxonomy, f"{dataset / split}: {name}")
            yield name, split, activities


def relabel(rows: Sequence[Any], level: Level, taxonomy: Taxonomy, where: Path | str) -> None:
    """Give annotated rows the taxonomy's class ids, and its spelling of their labels."""
    ids = {label: taxonomy.id_of(level, label) for label in {row.label for row in rows}}
    for row in rows:
        if (class_id := ids[row.label]) is None:
            raise EarwitnessError(f"{where}: {row.label!r} is not among the {level} of its {FILE_NAME}")
        row.class_id, row.label = class_id, taxonomy.level(level)[class_id].name


def epoch_length(examples: int, what: str, batch_size: int, epochs: int) -> str:
    batches = f"{math.ceil(examples / batch_size)} batches of up to {batch_size}"
    return f"an epoch is {examples} {what} in {batches}; {epochs} epochs are run"


def file_key(path: Path) -> str:
    """A text that changes whenever the file does."""
    return f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}"


class Unreadable(EarwitnessError):
    """One recording is missing or bad, as opposed to the disk being full."""


class Excerpt(NamedTuple):
    """A row's audio. A file much longer than the row's segment is the whole video, and is cut."""

    path: Path
    start_seconds: float | None = None

    @property
    def key(self) -> str:
        return f"{file_key(self.path)} {self.start_seconds}"

    def load(self, rate: int) -> np.ndarray:
        try:
            if (start := self.start_seconds) is not None:
                with open_recording(self.path) as recording:
                    if (recording.expected_seconds or 0) > SEGMENT_SECONDS + 2:
                        return load(self.path, rate, start=start, end=start + SEGMENT_SECONDS)
            return load(self.path, rate)
        except EarwitnessError as error:
            raise Unreadable(error) from error


class Recordings:
    """The audio in a folder, at any depth and with any ending.

    a.wav finds a.flac, and a YouTube id finds ID.wav, YID.wav, ID_30.wav or YID_30.000_40.000.wav.
    """

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise EarwitnessError(f"{folder}: no such folder")
        paths = (p for p in files_under(folder) if (is_media(p) or may_be_media(p)) and p.exists())
        self.folder, self._index = folder, NameIndex(map(str, paths))

    def clip(self, name: str, start_seconds: float | None, table: Path) -> Excerpt:
        """Of several files of that name, one in a folder that the table is named after is preferred."""
        if not (paths := list(map(Path, self._index.candidates(name, start_seconds)))):
            raise Unreadable(f"{self.folder}: no file named after {name}")
        paths = [path for path in paths if path.parent.name.lower() in table.stem.lower()] or paths
        if len({path.stat().st_size for path in paths}) > 1:
            raise EarwitnessError(f"{table}: {name} may be {paths[0]} or {paths[-1]}; move one away")
        return Excerpt(paths[0], start_seconds)

    def join(self, table: Rows, prepare: Callable[[Excerpt, Any], Any], shown: int = 1) -> list:
        """`prepare` each clip that has audio. Downloads have gaps, so the others are only counted."""
        examples, faults = [], []
        for name, start_seconds, labels in with_progress(table.clips, f"listening to {table.path.name}"):
            try:
                examples.append(prepare(self.clip(name, start_seconds, table.path), labels))
            except Unreadable as error:
                faults.append(str(error))
        if not examples:
            raise EarwitnessError(f"{table.path}: no row has audio" + "".join(f" ({f})" for f in faults[:1]))
        if faults:
            counted = f"{table.path}: left out {len(faults)} of {len(table.clips)} clips, such as:"
            announce("\n  ".join([counted, *faults[:shown]]))
        return examples

    def check(self, table: Rows) -> list:
        """For `--check`: decode every clip, as training would. Returns the labels of the usable ones."""
        found = self.join(table, lambda clip, labels: (labels, len(clip.load(SAMPLE_RATE))), shown=20)
        minutes = sum(samples for _, samples in found) / SAMPLE_RATE / 60
        usable = f"{len(found)} of {len(table.clips)} clips have audio"
        print(f"{table.path}: {usable}, {minutes:.1f} minutes in all")
        return [labels for labels, _ in found]

    def whole(self, names: Sequence[str]) -> list[Path]:
        """Each long recording's file: the one of its name, or else the one that audio.csv gives."""
        table, paths = self.folder / AUDIO_TABLE, {}
        for row in read_table(table, {"recording": (), "path": ()}) if table.exists() else ():
            paths[row.text("recording")] = self.folder / row.text("path")
        for name in names:
            found = [Path(path) for path in self._index.candidates(name) if is_media(path)]
            # One recording in two formats is common; one name in two folders is two recordings.
            if other := next((path for path in found if path.parent != found[0].parent), None):
                raise EarwitnessError(f"{self.folder}: the recording {name} could be {found[0]} or {other}")
            paths |= dict(zip([name], found, strict=False))
        if missing := " or ".join(name for name in names if name not in paths):
            raise EarwitnessError(f"{self.folder}: no recording is named {missing}, with any ending")
        return [paths[name] for name in names]
