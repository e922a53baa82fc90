"""The audio track of a file or pipe as pieces on the player's clock, past gaps and damage."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.audio.frame import format_dtypes  # type: ignore[attr-defined]
from av.stream import Discard

from earwitness.audio.container import open_container
from earwitness.audio.pieces import Piece, check_layout, to_float
from earwitness.errors import EarwitnessError

JITTER_SECONDS = 0.1
LONGEST_OVERLAP_SECONDS = 1.0
LONGEST_GAP_SECONDS = 12 * 3600
PREROLL_SECONDS = 1.0
MOST_FAILED_READS = 100
# These store no timestamps: FFmpeg counts packets, and miscounts after damage or a change of rate.
UNTIMED_FORMATS = {"mp3", "aac", "loas", "ac3", "eac3"}
# These state the track's length; for others FFmpeg may guess it from the bit rate.
MEASURED_FORMATS = {"flac", "mov", "aiff", "w64"}
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")


class MediaReader:
    def __init__(self, source: str | Path | BinaryIO, channel: int | None) -> None:
        named = isinstance(source, str | Path)
        self.name = os.fsencode(Path(str(source)).name).decode(errors="replace") if named else "-"
        self.warnings: list[str] = []
        self._title = str(source) if named else "standard input"
        with ExitStack() as resources:
            self._container = open_container(source, self._title, resources, self.warnings)
            self._stream, self.channel = self._choose_track(channel)
            self._resources = resources.pop_all()
        self.sample_rate: int = self._stream.sample_rate
        self.expected_seconds = (self._container.duration or 0) / av.time_base or None
        self._format = self._container.format.name.split(",")[0]
        self._origin = (self._container.start_time or 0) / av.time_base
        self._clock = 0.0
        self._lost_seconds = 0.0
        self._faults: dict[str, tuple[float, int]] = {}

    def close(self) -> None:
        self._resources.close()

    def _choose_track(self, channel: int | None) -> tuple[av.AudioStream, int | None]:
        """The track that a player would choose; `channel` counts through all tracks, as cameras do."""
        streams = self._container.streams
        tracks = [track for track in streams.audio if track.codec_context and track.channels]
        if not tracks:
            cause = (
                "its audio is damaged, or in an unknown codec" if streams.audio else "it has no audio track"
            )
            raise EarwitnessError(f"{self._title}: {cause}")
        best = streams.best("audio")
        chosen = next((track for track in tracks if track is best), tracks[0])
        channels = [(track, index + 1) for track in tracks for index in range(track.channels)]
        check_layout(self._title, chosen.sample_rate, len(channels), channel)
        if channel is not None:
            chosen, channel = channels[channel - 1]
        elif len(tracks) > 1:
            self.warnings.append(
                f"Only audio track {tracks.index(chosen) + 1} of {len(tracks)} was heard; "
                f"--channel 1 to {len(channels)} picks a channel of any."
            )
        for stream in streams:
            if stream is not chosen:
                stream.discard = Discard.all
        return chosen, channel

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        """Pieces of about `seconds`, from `start` or a little before."""
        fifo, follows = av.AudioFifo(), False
        try:
            for frame, time in self._timed_frames(self._seek(start)):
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
            for fault, (first, count) in self._faults.items():
                more = f" and in {count - 1} later place{'s' * (count > 2)}" if count > 1 else ""
                self.warnings.append(fault.format(f"at {first:.1f} s{more}"))

    def _take(self, fifo: av.AudioFifo, follows: bool) -> Piece:
        frame = fifo.read()
        assert frame is not None
        kind, channels = format_dtypes[frame.format.name], frame.layout.nb_channels
        if frame.format.is_planar:
            rows = [np.frombuffer(plane, kind, frame.samples) for plane in frame.planes]
        else:
            rows = list(
                np.frombuffer(frame.planes[0], kind, frame.samples * channels).reshape(-1, channels).T
            )
        return Piece(
            self._clock - frame.samples / frame.sample_rate, frame.sample_rate, to_float(rows), follows
        )

    def _seek(self, start: float) -> float:
        """Go to a little before `start`, as a codec needs a run-up. Returns the time aimed at."""
        target = min(start, self.expected_seconds or 0) - PREROLL_SECONDS
        if target <= 0 or not self._container.size:
            return 0.0
        try:
            self._container.seek(int((target + self._origin) / self._stream.time_base), stream=self._stream)
        except av.FFmpegError:
            return 0.0  # reading on from the beginning gets there too
        return target

    def _timed_frames(self, sought: float) -> Iterator[tuple[av.AudioFrame, float]]:
        """Each frame with its time, which is exactly `_clock` unless there is a break before it."""
        tick_seconds, timed = float(self._stream.time_base or 0), self._format not in UNTIMED_FORMATS
        shift, first = -self._origin, True
        for frame in self._frames(sought):
            pts, frame.pts, time = frame.pts, None, self._clock
            if first and pts is not None:
                time, first = (
                    round((pts * tick_seconds + shift) * frame.sample_rate) / frame.sample_rate,
                    False,
                )
            elif not timed or pts is None:
                time, self._lost_seconds = time + self._lost_seconds, 0.0
            elif abs(jump := pts * tick_seconds + shift - time) > JITTER_SECONDS:
                if self._believes(jump, pts * tick_seconds - self._origin):
                    time += jump
                else:
                    shift -= jump
            yield frame, time

    def _believes(self, jump_seconds: float, stamp: float) -> bool:
        """Whether a jump in the timestamps is time that passed, and not a restart or a corrupt stamp."""
        possible = stamp <= (self.expected_seconds or stamp) + 1 or not self._container.size
        if not (possible and -LONGEST_OVERLAP_SECONDS <= jump_seconds <= LONGEST_GAP_SECONDS):
            self._note("The timestamps jump {}; the audio is taken to run on unbroken.")
            return False
        if jump_seconds > 0:
            self._note("Audio is missing {}; the gap is taken as silence.")
        return True

    def _frames(self, sought: float) -> Iterator[av.AudioFrame]:
        decode = self._stream.codec_context.decode
        good_bytes = good_ticks = 0
        for packet in self._packets():
            try:
                frames = decode(packet)
            except av.FFmpegError:
                if good_bytes or not sought:  # a seek may land in the middle of a frame
                    self._skip(packet, good_ticks / max(good_bytes, 1))
                continue
            good_bytes, good_ticks = good_bytes + packet.size, good_ticks + (packet.duration or 0)
            yield from frames

    def _skip(self, packet: av.Packet, ticks_per_byte: float) -> None:
        """Let the clock run on for as long as the unreadable bytes would have played."""
        if not bytes(packet).startswith(TAGS):
            self._note("The audio is damaged {}; what could not be decoded is taken as silence.")
            self._lost_seconds += packet.size * ticks_per_byte * float(self._stream.time_base or 0)

    def _packets(self) -> Iterator[av.Packet]:
        for _ in range(MOST_FAILED_READS):
            try:
                yield from self._container.demux(self._stream)
                return
            except av.FFmpegError:
                self._note("The file is damaged {}; what could not be read was skipped.")
            except OSError as error:
                raise EarwitnessError(f"{self._title}: cannot read: {error.strerror or error}") from error
        self._note("Reading stopped {}, as the rest of the file is too damaged.")

    def _note(self, fault: str) -> None:
        first, count = self._faults.get(fault, (self._clock, 0))
        self._faults[fault] = first, count + 1

    def _check_ending(self) -> None:
        if not self._clock and self._faults:
            raise EarwitnessError(f"{self._title}: none of its audio can be decoded")
        stated = float((self._stream.duration or 0) * (self._stream.time_base or 0))
        if self._format in MEASURED_FORMATS and self._clock < stated - 0.5:
            self.warnings.append(f"The file is truncated: it ends at {self._clock:.1f} s of {stated:.1f} s.")


def _append(fifo: av.AudioFifo, frame: av.AudioFrame) -> bool:
    """False where the rate, the channels or the sample type have changed."""
    try:
        fifo.write(frame)
    except ValueError:
        return False
    return True
