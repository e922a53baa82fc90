"""Any recording as blocks at one rate, on the player's clock: mono, or channel by channel."""

import math
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np

from earwitness.audio.channels import Downmix, Signals
from earwitness.audio.pieces import (
    LIVE_PIECE_SECONDS,
    PIECE_SECONDS,
    AudioBlock,
    ChannelResampler,
    Piece,
    Samples,
    Steps,
    powers_of,
)
from earwitness.audio.polyphony import DistinctChannels, is_polyphonic
from earwitness.audio.recovery.recorders import mend
from earwitness.audio.sources import Channels, JoinedReader, Source, open_reader, source_of, with_channels
from earwitness.timeline import Part

__all__ = ["Recording", "Samples", "Source", "load", "open_recording", "source_of"]

BLOCKS_AHEAD = 32
_END = object()

T = TypeVar("T")
OnPiece = Callable[[Piece], object]


class Recording:
    """An open source, to be read once. `duration`, `parts` and `warnings` are final when the blocks end."""

    def __init__(self, source: Source, rate: int, start: float, end: float, live: bool) -> None:
        reader = open_reader(source)
        self.name = reader.name
        self.sample_rate = reader.sample_rate
        self.expected_seconds = reader.expected_seconds and min(reader.expected_seconds, end)
        self.duration = 0.0
        self._per_channel: bool | None = False
        self._distinct = DistinctChannels()
        self._reader, self._rate, self._start, self._end = reader, rate, start, end
        self._channels = source.numbers if isinstance(source, Channels) else ()
        self._piece_seconds = LIVE_PIECE_SECONDS if live else PIECE_SECONDS
        self._ahead: Generator | None = None

    @property
    def parts(self) -> list[Part]:
        parts = self._reader.parts if isinstance(self._reader, JoinedReader) else []
        return [part.cut_to(0, self.duration) for part in parts if part.start < self.duration]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self._reader.warnings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        # Once the thread runs, only it may close the reader: FFmpeg could be in the middle of a read.
        (self._ahead or self._reader).close()

    def blocks(self) -> Iterator[np.ndarray]:
        """Mono float32 blocks of any length, with no break from `start` on, decoded on another thread."""
        self._ahead = _read_ahead(self._contiguous())
        yield from (block[0] for block in self._ahead)

    def audio_blocks(self, per_channel: bool | None) -> Iterator[AudioBlock]:
        """Such blocks with their levels. If `per_channel` is None, the layout and the first piece decide.

        A channel that is silent, or a copy of another, stays silent in the blocks until it is distinct.
        """
        self._per_channel = per_channel
        self._ahead = _read_ahead(self._measured())
        yield from self._ahead

    def _measured(self) -> Generator[AudioBlock, None, None]:
        powers: list[Steps] = []
        with closing(self._contiguous(lambda piece: powers.append(powers_of(piece)))) as blocks:
            for samples in blocks:
                numbers = tuple(self._channels or self._reader.channel_numbers) if self._per_channel else ()
                since, originals = self._distinct.since, self._distinct.originals
                copies = {row: (original, since.get(row, math.inf)) for row, original in originals.items()}
                yield AudioBlock(samples, tuple(powers), numbers, copies)
                powers.clear()

    def _contiguous(self, on_piece: OnPiece = lambda _: None) -> Generator[np.ndarray, None, None]:
        """Lay the resampled stretches end to end: silence fills gaps, and overlaps are dropped."""
        done, longest = 0, int(PIECE_SECONDS * self._rate)
        with closing(self._reader):
            for position, samples in self._resampled(on_piece):
                # Rounding down keeps the last sample, and so the last event, inside the recording.
                limit = math.floor((self.duration - self._start) * self._rate + 0.002)
                while (gap := min(position, limit, done + longest) - done) > 0:
                    yield np.zeros((1, gap), np.float32)
                    done += gap
                if (
                    position <= done < limit
                    and (block := samples[:, done - position : limit - position]).size
                ):
                    yield block
                    done += block.shape[1]
        if self._start and not done:
            warning = f"The audio ends at {self.duration:.1f} s, before the start asked for."
            self._reader.warnings.append(warning)

    def _resampled(self, on_piece: OnPiece) -> Iterator[tuple[int, np.ndarray]]:
        """(rows, samples), with the position of the first, counted from `start` at the new rate."""
        resampler, position = None, 0
        for piece, rows in self._rows():
            on_piece(piece)
            if resampler is None or not piece.follows:
                if resampler:
                    yield position, resampler.flush()
                resampler = ChannelResampler(piece.sample_rate, self._rate)
                position = round((piece.start - self._start) * self._rate)
            self.duration = max(self.duration, min(round(piece.end, 7), self._end))
            samples = resampler.push(rows, self._distinct.since)
            yield position, samples
            position += samples.shape[1]
        if resampler:
            yield position, resampler.flush()
            # A stretch shorter than the resampler's filter comes out empty, but took its time.
            yield math.ceil((self.duration - self._start) * self._rate), np.empty((1, 0), np.float32)

    def _rows(self) -> Iterator[tuple[Piece, np.ndarray]]:
        downmix = Downmix()
        for piece in self._microphones():
            if self._per_channel is None:
                self._per_channel = is_polyphonic(self._reader.layout, piece)
            if self._per_channel:
                self._distinct.add(piece)
            yield piece, piece.channels if self._per_channel else downmix(piece.channels)[None]

    def _microphones(self) -> Iterator[Piece]:
        """Every channel that is heard, at the source's rate. One that is no microphone is silent."""
        reader, signals = self._reader, Signals()
        seconds = min(self._piece_seconds, self._end - self._start + 0.1)
        with closing(reader.pieces(self._start, seconds)) as pieces:
            for piece in pieces:
                self.sample_rate = reader.sample_rate
                if self._channels:  # a broadcast may go from 5.1 to stereo half-way
                    last = len(piece.channels) - 1
                    rows = [min(reader.channel_numbers.index(number), last) for number in self._channels]
                    piece = replace(piece, channels=piece.channels[rows])
                numbers = list(self._channels or reader.channel_numbers)
                warnings = mend(piece.channels) + signals.silence(piece, numbers)
                reader.warnings += [warning for warning in warnings if warning not in reader.warnings]
                yield piece
                if piece.end >= self._end:
                    break


def _read_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items and exception, made on a thread that closes `items` from the first item on."""
    ready: queue.Queue = queue.Queue(BLOCKS_AHEAD)
    unwanted = threading.Event()

    def produce() -> None:
        last = _END
        try:
            with closing(items):
                for item in items:
                    ready.put(item)
                    if unwanted.is_set():
                        return
        except BaseException as error:
            last = error
        if not unwanted.is_set():
            ready.put(last)

    thread = threading.Thread(target=produce, name="read ahead", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        unwanted.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # room for the one item that the thread may be waiting to put
        thread.join(timeout=1)  # it may be waiting on a pipe that never speaks again


def open_recording(
    source: Source,
    *,
    rate: int = 16000,
    channel: int | tuple[int, ...] | None = None,
    start: float = 0.0,
    end: float | None = None,
    live: bool = False,
) -> Recording:
    """`channel` counts from 1; `live` gives short blocks."""
    return Recording(with_channels(source, channel), rate, start, math.inf if end is None else end, live)


def load(
    source: Source,
    rate: int = 16000,
    *,
    channel: int | tuple[int, ...] | None = None,
    start: float = 0.0,
    end: float | None = None,
) -> np.ndarray:
    """The mono samples from `start` to `end` seconds, in one array."""
    with open_recording(source, rate=rate, channel=channel, start=start, end=end) as recording:
        return np.concatenate([np.empty(0, np.float32), *(block[0] for block in recording._contiguous())])
