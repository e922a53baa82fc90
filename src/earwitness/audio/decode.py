"""Any recording as blocks at one rate, on the player's clock: mono, or channel by channel."""

import math
import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np

from earwitness.audio.channels import Downmix, Signals
from earwitness.audio.pieces import PIECE_SECONDS, AudioBlock, ChannelResampler, Piece, Samples, powers_of
from earwitness.audio.polyphony import DistinctChannels, is_polyphonic
from earwitness.audio.recovery.recorders import mend
from earwitness.audio.sources import Channels, JoinedReader, Source, open_reader, source_of, with_channels
from earwitness.timeline import Part

__all__ = ["Recording", "Samples", "Source", "load", "open_recording", "source_of"]

BLOCKS_AHEAD = 32
LIVE_PIECE_SECONDS = 0.2


class Recording:
    """An open source, to be read once. `duration`, `parts` and `warnings` are final when the blocks end.

    `channel` counts from 1, and `live` gives short blocks.
    """

    def __init__(
        self,
        source: Source,
        *,
        rate: int = 16000,
        channel: int | tuple[int, ...] | None = None,
        start: float = 0.0,
        end: float | None = None,
        live: bool = False,
    ) -> None:
        self._reader = reader = open_reader(source := with_channels(source, channel))
        self._rate, self._start, self._end = rate, start, math.inf if end is None else end
        self._channels = source.numbers if isinstance(source, Channels) else ()
        self._piece_seconds = min(LIVE_PIECE_SECONDS if live else PIECE_SECONDS, self._end - start + 0.1)
        self._ahead: Generator[AudioBlock, None, None] | None = None
        self.name, self.sample_rate, self.duration = reader.name, reader.sample_rate, 0.0
        self.expected_seconds = reader.expected_seconds and min(reader.expected_seconds, self._end)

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
        yield from (block.samples[0] for block in self._ahead)

    def audio_blocks(self, per_channel: bool | None) -> Iterator[AudioBlock]:
        """Such blocks with their levels. If `per_channel` is None, the layout and the first piece decide.

        A channel that is silent, or a copy of another, stays silent in the blocks until it is distinct.
        """
        self._ahead = _read_ahead(self._contiguous(per_channel, with_powers=True))
        yield from self._ahead

    def _contiguous(self, per_channel: bool | None = False, with_powers: bool = False) -> Generator:
        """Lay the resampled stretches end to end: silence fills gaps, and overlaps are dropped."""
        done, longest, powers = 0, int(PIECE_SECONDS * self._rate), list[Any]()
        with closing(self._reader):
            for position, block in self._resampled(per_channel, with_powers):
                powers += block.powers
                # Rounding down keeps the last sample, and so the last event, inside the recording.
                limit = math.floor((self.duration - self._start) * self._rate + 0.002)
                while done < (end := min(position + block.samples.shape[1], limit)):
                    if done < position:
                        samples = np.zeros((1, min(position - done, end - done, longest)), np.float32)
                    else:
                        samples = block.samples[:, done - position : end - position]
                    yield replace(block, samples=samples, powers=tuple(powers))
                    done, powers = done + samples.shape[1], []
        if self._start and not done:
            warning = f"The audio ends at {self.duration:.1f} s, before the start asked for."
            self._reader.warnings.append(warning)

    def _resampled(self, per_channel: bool | None, with_powers: bool) -> Iterator[tuple[int, AudioBlock]]:
        """Blocks at the new rate, each with the position of its first sample, counted from `start`."""
        downmix, distinct = Downmix(), DistinctChannels()
        resampler, position, block = None, 0, AudioBlock(np.empty((1, 0), np.float32))
        for piece, numbers in self._microphones():
            if per_channel is None:
                per_channel = is_polyphonic(self._reader.layout, piece)
            rows = piece.channels if per_channel else downmix(piece.channels)[None]
            if resampler is None or not piece.follows:
                if resampler:
                    yield position, replace(block, samples=resampler.push(None), powers=())
                resampler = ChannelResampler(piece.sample_rate, self._rate, len(rows))
                position = round((piece.start - self._start) * self._rate)
            self.duration = max(self.duration, min(round(piece.end, 7), self._end))
            if per_channel:
                distinct.add(piece)
            samples, powers = resampler.push(rows, distinct.since), (powers_of(piece),) if with_powers else ()
            block = AudioBlock(samples, powers, numbers if per_channel else (), distinct.copies)
            yield position, block
            position += samples.shape[1]
        if resampler:
            yield position, (block := replace(block, samples=resampler.push(None), powers=()))
            # A stretch shorter than the resampler's filter comes out empty, but took its time.
            yield math.ceil((self.duration - self._start) * self._rate), block

    def _microphones(self) -> Iterator[tuple[Piece, tuple[int, ...]]]:
        """The channels that are heard, with their numbers. One that is no microphone is silent."""
        reader, signals = self._reader, Signals()
        with closing(reader.pieces(self._start, self._piece_seconds)) as pieces:
            for piece in pieces:
                self.sample_rate, numbers = reader.sample_rate, self._channels or (*reader.channel_numbers,)
                if self._channels:  # a broadcast may go from 5.1 to stereo half-way
                    last = len(piece.channels) - 1
                    rows = [min(reader.channel_numbers.index(number), last) for number in self._channels]
                    piece = replace(piece, channels=piece.channels[rows])
                warnings = mend(piece.channels) + signals.silence(piece, numbers)
                reader.warnings += [warning for warning in warnings if warning not in reader.warnings]
                yield piece, numbers
                if piece.end >= self._end:
                    break


open_recording = Recording


def _read_ahead(blocks: Generator[AudioBlock, None, None]) -> Generator[AudioBlock, None, None]:
    """The same blocks and exception, made on a thread that closes `blocks` from the first one on."""
    ready: queue.Queue[AudioBlock | BaseException | None] = queue.Queue(BLOCKS_AHEAD)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            with closing(blocks):
                for block in chain(blocks, [None]):
                    ready.put(block)
                    if unwanted.is_set():
                        return
        except BaseException as error:
            if not unwanted.is_set():
                ready.put(error)

    thread = threading.Thread(target=produce, name="read ahead", daemon=True)
    thread.start()
    try:
        while item := ready.get():
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        unwanted.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # room for the one item that the thread may be waiting to put
        thread.join(timeout=1)  # it may be waiting on a pipe that never speaks again


def load(source: Source, rate: int = 16000, **stretch: Any) -> np.ndarray:
    """The mono samples in one array. `stretch` is a Recording's `channel`, `start` and `end`."""
    with Recording(source, rate=rate, **stretch) as recording:
        blocks = (block.samples[0] for block in recording._contiguous())
        return np.concatenate([np.empty(0, np.float32), *blocks])
