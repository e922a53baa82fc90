"""A file or pipe as pieces on the player's clock, with the channels of all its microphones together."""

import math
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from earwitness.audio.channels import holds_microphone
from earwitness.audio.pieces import Cutter, Piece, Resampler
from earwitness.audio.recovery.clock import OVERLAP, Clock, Faults
from earwitness.audio.tracks import Tracks, is_streamed, open_parts, reading
from earwitness.errors import EarwitnessError
from earwitness.io.text import readable

PIECE_SECONDS = 3.0
# A track that is this far behind the others has ended, or has not begun.
LONGEST_LAG_SECONDS = 20.0
TRUNCATED = "The file is truncated: it ends at {:.1f} s of {:.1f} s."
JOINED = "The file is several recordings joined end to end; they are heard as one."


class MediaReader:
    """`channel_numbers` are the file's numbers for the rows of a piece."""

    def __init__(self, source: str | Path | BinaryIO, channels: tuple[int, ...]) -> None:
        named = isinstance(source, str | Path)
        self.name = readable(Path(str(source)).name) if named else "stdin"
        self.warnings: list[str] = []
        self._title, self._channels = str(source) if named else "standard input", channels
        with reading(self._title), ExitStack() as resources:
            parts = open_parts(source, self._title, self.warnings, resources)
            self._parts = iter(parts)
            self._part = next(self._parts)
            later = parts[1:] if isinstance(parts, list) else []
            later_seconds = sum(map(self._seconds, later))
            # Where later parts begin is known exactly only once the earlier ones are decoded.
            self._can_seek = isinstance(parts, list) and not later
            self._use(self._part, 0)
            self._resources = resources.pop_all()
        self.sample_rate, seconds = self.tracks.sample_rate, self.tracks.expected_seconds
        self.expected_seconds = seconds and seconds + later_seconds

    def close(self) -> None:
        self.tracks.close()
        self._resources.close()

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        """Pieces of about `seconds`, from `start` or before."""
        faults, end = Faults(), 0.0
        try:
            with reading(self._title):
                choice = self._choose()
                while True:
                    tracks, began = self.tracks, end
                    self.warnings += [tracks.unheard_warning] if tracks.choices > 1 else []
                    for piece in _pieces(tracks, start if self._can_seek else 0, seconds, began, faults):
                        end = piece.end
                        yield piece
                    if end < (stated := began + tracks.stated_seconds) - 0.5:
                        self.warnings.append(TRUNCATED.format(end, stated))
                    if not self._open_next(choice, end):
                        break
            if not end and any(faults.warnings()):
                raise EarwitnessError(f"{self._title}: none of its audio can be decoded")
        finally:
            self.warnings += faults.warnings()

    def _use(self, part: Any, choice: int) -> None:
        self.tracks = Tracks(part, self._title, self._channels, choice, self.warnings)
        self.channel_numbers, self.layout = self.tracks.channel_numbers, self.tracks.layout

    def _probe(self, part: Any, choice: int = 0) -> closing[Tracks]:
        return closing(Tracks(part, self._title, self._channels, choice, []))

    def _open_next(self, choice: int, time: float) -> bool:
        self.tracks.close()
        for part in self._parts:
            with suppress(av.FFmpegError, EarwitnessError):
                self._use(part, choice)
                self.warnings.append(JOINED)
                return True
            self.warnings.append(f"A recording that is joined on at {time:.1f} s cannot be read.")
        return False

    def _seconds(self, part: Any) -> float:
        with suppress(av.FFmpegError, EarwitnessError), self._probe(part) as tracks:
            return tracks.expected_seconds or 0.0
        return 0.0

    def _choose(self) -> int:
        """Use the track that a player would play or, if no microphone is on it, the next that has one."""
        if self.tracks.choices == 1 or is_streamed(self._part):
            return 0
        self.tracks.close()
        choice = next(filter(self._holds_microphone, range(self.tracks.choices)), 0)
        self._use(self._part, choice)
        self.sample_rate = self.tracks.sample_rate
        return choice

    def _holds_microphone(self, choice: int) -> bool:
        with self._probe(self._part, choice) as tracks:
            return any(map(holds_microphone, _pieces(tracks, 0, PIECE_SECONDS, 0, Faults())))


def _pieces(tracks: Tracks, start: float, seconds: float, began: float, faults: Faults) -> Iterator[Piece]:
    """The pieces of one recording, whose 0:00 is at `began`."""
    last_stamp = tracks.origin + (tracks.expected_seconds or math.inf) + 1
    clocks = [Clock(Cutter(began, seconds), faults, tracks.origin, last_stamp) for _ in tracks.widths]
    merger = _Merger(tracks, seconds, faults)
    for time in chain(tracks.decode(start, clocks), [math.inf]):
        for place, clock in enumerate(clocks):
            if clock.cutter.time < time - LONGEST_LAG_SECONDS / 2:
                clock.settle()
                clock.cutter.cut()
            pieces, clock.cutter.pieces = clock.cutter.pieces, []
            if len(clocks) == 1:
                yield from pieces
            else:
                merger.add(place, pieces)
        yield from merger.take(time - LONGEST_LAG_SECONDS)


class _Merger:
    """Lays the pieces of several tracks side by side, with silence where a track has none."""

    def __init__(self, tracks: Tracks, seconds: float, faults: Faults) -> None:
        self._rate, self._step = tracks.sample_rate, math.ceil(seconds * tracks.sample_rate)
        self._rows, self._faults = [0, *accumulate(tracks.widths)], faults
        self._ends, self._done = [0] * len(tracks.widths), -sys.maxsize
        self._held: list[tuple[int, int, np.ndarray]] = []  # first row, first sample, channels

    def add(self, place: int, pieces: list[Piece]) -> None:
        for piece in pieces:
            channels = piece.channels[: self._rows[place + 1] - self._rows[place]]
            at = self._ends[place] if piece.follows else round(piece.start * self._rate)
            if piece.sample_rate != self._rate:
                channels = np.stack([Resampler(piece.sample_rate, self._rate).whole(row) for row in channels])
                at = round(piece.start * self._rate)
            if at < self._done:
                self._faults.note(OVERLAP, piece.start)
            self._held.append((self._rows[place], at, channels))
            self._ends[place] = max(self._ends[place], at + channels.shape[1])

    def take(self, overdue: float) -> Iterator[Piece]:
        """The pieces for which every track has arrived, and those before the time `overdue`."""
        while self._held:
            first = max(min(at for _, at, _ in self._held), self._done)
            if first + self._step > max(min(self._ends), overdue * self._rate):
                return
            last = max(first, min(first + self._step, max(self._ends)))
            merged = np.zeros((self._rows[-1], last - first), np.float32)
            for row, at, held in self._held:
                if (low := max(at, first)) < (high := min(at + held.shape[1], last)):
                    merged[row : row + len(held), low - first : high - first] = held[:, low - at : high - at]
            if last > first:
                yield Piece(first / self._rate, self._rate, merged, first == self._done)
            self._held = [(row, at, held) for row, at, held in self._held if at + held.shape[1] > last]
            self._done = last
