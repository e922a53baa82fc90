"""Any recording as mono blocks at one rate, on the player's clock."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from earwitness.audio.channels import Downmix
from earwitness.audio.media import MediaReader
from earwitness.audio.pieces import LIVE_PIECE_SECONDS, PIECE_SECONDS, ArrayReader, Piece, Samples
from earwitness.audio.readahead import read_ahead
from earwitness.audio.resample import Resampler

__all__ = ["Recording", "Samples", "Source", "load", "open_recording"]

Source = str | Path | BinaryIO | Samples

BLOCKS_AHEAD = 32
LOUDEST_SAMPLE = 2.0**31  # some programs write floats on the scale of integers


class Recording:
    """An open source, to be read once. `duration` and `warnings` are final when the blocks end."""

    def __init__(
        self, reader: ArrayReader | MediaReader, rate: int, start: float, end: float, piece_seconds: float
    ) -> None:
        self.name = reader.name
        self.sample_rate = reader.sample_rate
        self.expected_seconds = reader.expected_seconds and min(reader.expected_seconds, end)
        self.warnings = reader.warnings
        self.duration = 0.0
        self._reader, self._rate, self._start, self._end = reader, rate, start, end
        self._piece_seconds = piece_seconds
        self._ahead: Generator[np.ndarray, None, None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        # Once the thread runs, only it may close the reader: FFmpeg could be in the middle of a read.
        (self._ahead or self._reader).close()

    def blocks(self) -> Iterator[np.ndarray]:
        """Float32 blocks of any length, with no break from `start` on, decoded on another thread."""
        self._ahead = read_ahead(self._contiguous(), BLOCKS_AHEAD)
        yield from self._ahead

    def _contiguous(self) -> Generator[np.ndarray, None, None]:
        """Lay the resampled stretches end to end: silence fills gaps, and overlaps are dropped."""
        done, longest = 0, int(PIECE_SECONDS * self._rate)
        with closing(self._reader):
            for position, samples in self._resampled():
                # Rounding down keeps the last sample, and so the last event, inside the recording.
                limit = math.floor((self.duration - self._start) * self._rate + 0.002)
                while (gap := min(position, limit, done + longest) - done) > 0:
                    yield np.zeros(gap, np.float32)
                    done += gap
                if position <= done < limit and len(block := samples[done - position : limit - position]):
                    yield block
                    done += len(block)
        if self._start and not done:
            self.warnings.append(f"The audio ends at {self.duration:.1f} s, before the start asked for.")

    def _resampled(self) -> Iterator[tuple[int, np.ndarray]]:
        """Mono samples, with the position of the first, counted from `start` at the new rate."""
        resampler, position = None, 0
        for piece, mono in self._mono():
            if resampler is None or not piece.follows:
                if resampler:
                    yield position, resampler.flush()
                resampler = Resampler(piece.sample_rate, self._rate)
                position = round((piece.start - self._start) * self._rate)
            self.duration = max(self.duration, min(round(piece.end, 7), self._end))
            samples = resampler.push(mono)
            yield position, samples
            position += len(samples)
        if resampler:
            yield position, resampler.flush()
            # A stretch shorter than the resampler's filter comes out empty, but took its time.
            yield math.ceil((self.duration - self._start) * self._rate), np.empty(0, np.float32)

    def _mono(self) -> Iterator[tuple[Piece, np.ndarray]]:
        downmix, channel, mended = Downmix(), self._reader.channel, False
        seconds = min(self._piece_seconds, self._end - self._start + 0.1)
        with closing(self._reader.pieces(self._start, seconds)) as pieces:
            for piece in pieces:
                channels = piece.channels
                if channel is not None:  # a broadcast may go from 5.1 to stereo half-way
                    channels = channels[min(channel, len(channels)) - 1][None]
                if _silence_invalid(channels) and not mended:
                    self.warnings.append("Some samples are NaN or infinite; they are taken as silence.")
                    mended = True
                yield piece, downmix(channels)
                if piece.end >= self._end:
                    break


def _silence_invalid(channels: np.ndarray) -> bool:
    if channels.min() >= -LOUDEST_SAMPLE and channels.max() <= LOUDEST_SAMPLE:  # false of NaN too
        return False
    channels[~(np.abs(channels) <= LOUDEST_SAMPLE)] = 0
    return True


def open_recording(
    source: Source,
    *,
    rate: int = 16000,
    channel: int | None = None,
    start: float = 0.0,
    end: float | None = None,
    live: bool = False,
) -> Recording:
    """Open a path, a binary stream or samples. `channel` counts from 1; `live` gives short blocks."""
    reader = ArrayReader(source, channel) if isinstance(source, Samples) else MediaReader(source, channel)
    piece_seconds = LIVE_PIECE_SECONDS if live else PIECE_SECONDS
    return Recording(reader, rate, start, math.inf if end is None else end, piece_seconds)


def load(
    source: Source,
    rate: int = 16000,
    *,
    channel: int | None = None,
    start: float = 0.0,
    end: float | None = None,
) -> np.ndarray:
    """The mono samples from `start` to `end` seconds, in one array."""
    with open_recording(source, rate=rate, channel=channel, start=start, end=end) as recording:
        return np.concatenate([np.empty(0, np.float32), *recording._contiguous()])
