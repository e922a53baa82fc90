"""The sources of audio: a file, a pipe, an array, consecutive files, or some channels of any of these."""

import glob
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from earwitness.audio.media import MediaReader
from earwitness.audio.pieces import ArrayReader, Piece, Samples
from earwitness.io.text import readable
from earwitness.io.zones import CLOCK_SLACK_SECONDS
from earwitness.timeline import Part, Timeline


@dataclass(frozen=True)
class Joined:
    """Consecutive files. `names` are their paths from `folder`, and `starts` their times in the whole.

    A file whose start is not clearly after the end of the one before follows it at once.
    `clocks` and `timecodes` are those of each file's first second.
    """

    folder: Path
    names: tuple[str, ...]
    starts: tuple[float, ...]
    expected_seconds: float | None = None
    clocks: tuple[str | None, ...] = ()
    timecodes: tuple[str | None, ...] = ()

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.names]


@dataclass(frozen=True)
class Channels:
    """Some channels of a source, counted from 1. Readers drop the other channels."""

    source: str | Path | BinaryIO | Samples | Joined
    numbers: tuple[int, ...]


Source = str | Path | BinaryIO | Samples | Joined | Channels


def with_channels(source: Source, channels: int | tuple[int, ...] | None) -> Source:
    if channels is None or channels == ():
        return source
    return Channels(all_channels(source), (channels,) if isinstance(channels, int) else channels)


def can_reread(source: Source) -> bool:
    return isinstance(all_channels(source), str | Path | Samples | Joined)


def first_file(source: Source) -> Path | None:
    whole = all_channels(source)
    if isinstance(whole, Joined):
        return whole.paths[0]
    return Path(whole) if isinstance(whole, str | Path) else None


def source_of(timeline: Timeline, audio: Path) -> Source:
    """The audio that a timeline describes, with the same times. `audio` is its file, or its first part."""
    names = tuple(_name_on_disk(part.source, audio.parent) for part in timeline.parts)
    joined = Joined(audio.parent, names, tuple(part.start for part in timeline.parts), timeline.duration)
    return with_channels(joined if names else audio, tuple(timeline.channels))


def open_reader(source: Source) -> "ArrayReader | MediaReader | JoinedReader":
    whole, channels = all_channels(source), source.numbers if isinstance(source, Channels) else ()
    if isinstance(whole, Samples):
        return ArrayReader(whole, channels)
    return JoinedReader(whole, channels) if isinstance(whole, Joined) else MediaReader(whole, channels)


def all_channels(source: Source) -> str | Path | BinaryIO | Samples | Joined:
    return source.source if isinstance(source, Channels) else source


class JoinedReader:
    """Reads consecutive files, with one open at a time. `parts` lists those that it has read so far."""

    def __init__(self, joined: Joined, channels: tuple[int, ...]) -> None:
        self._joined, self._channels = joined, channels
        self.expected_seconds = joined.expected_seconds
        self._reader = first = MediaReader(joined.paths[0], channels)
        self.name, self.sample_rate = first.name, first.sample_rate
        self.channel_numbers, self.layout = first.channel_numbers, first.layout
        self.parts, self.warnings = list[Part](), list[str]()

    def close(self) -> None:
        self._reader.close()

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        """A file that ends before `start` is read only at its end, to learn its exact length."""
        joined, end, form = self._joined, 0.0, None
        for index, (name, by_clock) in enumerate(zip(joined.names, joined.starts, strict=True)):
            if index:
                self._reader.close()
                self._reader = MediaReader(joined.folder / name, self._channels)
            began = by_clock if by_clock > end + CLOCK_SLACK_SECONDS else end
            last_end, end = end, began
            try:
                for piece in self._reader.pieces(max(0.0, start - began), seconds):
                    self.channel_numbers, self.layout = self._reader.channel_numbers, self._reader.layout
                    before, form = form, (piece.sample_rate, len(piece.channels))
                    # Where a file runs on from the one before, resample across the cut.
                    runs_on = began + piece.start == began == last_end and form == before
                    piece = replace(piece, start=began + piece.start, follows=piece.follows or runs_on)
                    end = piece.end
                    yield piece
            finally:
                self.parts.append(Part(source=readable(name), start=round(began, 6), end=round(end, 6)))
                self.warnings += [f"{readable(name)}: {warning}" for warning in self._reader.warnings]


def _name_on_disk(name: str, folder: Path) -> str:
    """A timeline has U+FFFD in place of the bytes of a name that are not UTF-8."""
    similar = glob.iglob(glob.escape(name).replace("\ufffd", "*"), root_dir=folder)  # noqa: PTH207
    return next((each for each in similar if readable(each) == name), name)
