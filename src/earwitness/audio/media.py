"""The frames of a track as pieces on the player's clock, past gaps, damage and changes of rate."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.audio.frame import format_dtypes  # type: ignore[attr-defined]

from earwitness.audio.pieces import Piece, to_float
from earwitness.audio.track import Loss, Track
from earwitness.errors import EarwitnessError

JITTER_SECONDS = 0.1
LONGEST_OVERLAP_SECONDS = 1.0
LONGEST_GAP_SECONDS = 12 * 3600
MISSING = "Audio is damaged or missing {}; the gap is taken as silence."
JUMP = "The timestamps jump {}; the audio is taken to run on unbroken."


class MediaReader:
    def __init__(self, source: str | Path | BinaryIO, channel: int | None) -> None:
        named = isinstance(source, str | Path)
        self.name = os.fsencode(Path(str(source)).name).decode(errors="replace") if named else "stdin"
        self.warnings: list[str] = []
        self._title = str(source) if named else "standard input"
        self._track = track = Track(source, self._title, channel, self.warnings)
        self.channel, self.sample_rate = track.channel, track.sample_rate
        self.expected_seconds = track.expected_seconds
        self._clock = 0.0
        self._faults: dict[str, tuple[float, float, int]] = {}

    def close(self) -> None:
        self._track.close()

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        """Pieces of about `seconds`, from `start` or a little before."""
        fifo, follows = av.AudioFifo(), False
        try:
            for frame, time in self._timed_frames(start):
                if time != self._clock or not _append(fifo, frame):
                    if fifo.samples:
                        yield self._take(fifo, follows)
                    fifo, follows = av.AudioFifo(), False
                    fifo.write(frame)
                rate = frame.sample_rate
                self._clock = time + frame.samples / rate
                if fifo.samples >= seconds * rate:
                    yield self._take(fifo, follows)
                    follows = True
            if fifo.samples:
                yield self._take(fifo, follows)
            self._check_ending()
        finally:
            for fault, (first, _, count) in self._faults.items():
                more = f" and in {count - 1} later place{'s' * (count > 2)}" if count > 1 else ""
                self.warnings.append(fault.format(f"at {first:.1f} s{more}"))

    def _take(self, fifo: av.AudioFifo, follows: bool) -> Piece:
        frame = fifo.read()
        assert frame is not None
        kind, channels, length = format_dtypes[frame.format.name], frame.layout.nb_channels, frame.samples
        planes: Any = frame.planes  # PyAV's types do not say that a plane is a buffer
        if frame.format.is_planar:
            rows = [np.frombuffer(plane, kind, length) for plane in planes]
        else:
            rows = list(np.frombuffer(planes[0], kind, length * channels).reshape(-1, channels).T)
        return Piece(self._clock - length / frame.sample_rate, frame.sample_rate, to_float(rows), follows)

    def _timed_frames(self, start: float) -> Iterator[tuple[av.AudioFrame, float]]:
        """Each frame with its time, which is exactly `_clock` unless there is a break before it."""
        shift, is_timed, first, lost_seconds = -self._track.origin, self._track.is_timed, True, 0.0
        for frame in self._track.frames(start):
            if isinstance(frame, Loss):
                self._note(MISSING)
                lost_seconds += frame.seconds
                continue
            stamp, time, lost_seconds = frame.time, self._clock + lost_seconds, 0.0
            frame.pts = None  # or the FIFO would insist on stamps that count from zero
            if stamp is not None and (first or is_timed):
                jump = stamp + shift - time
                if first and abs(jump) < LONGEST_GAP_SECONDS + start:
                    time = round((time + jump) * frame.sample_rate) / frame.sample_rate
                elif abs(jump) > JITTER_SECONDS:
                    time, shift = (
                        (time + jump, shift) if self._believes(jump, stamp) else (time, shift - jump)
                    )
            first = False
            yield frame, time

    def _believes(self, jump_seconds: float, stamp: float) -> bool:
        """Whether a jump in the timestamps is time that passed, and not a restart or a corrupt stamp."""
        past_the_end = self.expected_seconds and stamp - self._track.origin > self.expected_seconds + 1
        if past_the_end or not -LONGEST_OVERLAP_SECONDS <= jump_seconds <= LONGEST_GAP_SECONDS:
            self._note(JUMP)
            return False
        if jump_seconds > 0:
            self._note(MISSING)
        return True

    def _note(self, fault: str) -> None:
        """Faults of one kind make one warning, and those within a second count as one place."""
        first, last, count = self._faults.get(fault, (self._clock, -np.inf, 0))
        self._faults[fault] = first, self._clock, count + (self._clock - last >= 1)

    def _check_ending(self) -> None:
        if not self._clock and self._faults:
            raise EarwitnessError(f"{self._title}: none of its audio can be decoded")
        if self._clock < (stated := self._track.stated_seconds) - 0.5:
            self.warnings.append(f"The file is truncated: it ends at {self._clock:.1f} s of {stated:.1f} s.")


def _append(fifo: av.AudioFifo, frame: av.AudioFrame) -> bool:
    """False where the rate, the channels or the sample type have changed."""
    try:
        fifo.write(frame)
    except ValueError:
        return False
    return True
