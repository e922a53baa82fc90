"""Any source of audio as blocks at one rate, on the player's clock: mono, or channel by channel.

A source is a file, a pipe, an array, consecutive files, or some channels of any of these.
"""

import glob
import math
import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from earwitness.audio.channels import DistinctChannels, Downmix, Signals, is_polyphonic
from earwitness.audio.media import PIECE_SECONDS, MediaReader
from earwitness.audio.pieces import ArrayReader, AudioBlock, ChannelResampler, Piece, Samples, powers_of
from earwitness.audio.recovery.recorders import mend
from earwitness.io.clocks import CLOCK_SLACK_SECONDS
from earwitness.io.text import readable
from earwitness.timeline import Part, Timeline

BLOCKS_AHEAD = 32
LIVE_PIECE_SECONDS = 0.2


@dataclass(frozen=True)
class Joined:
    """Consecutive files. Each part's `source` is its path from `folder`, and its times are the expected ones.

    A file whose start is not clearly after the end of the one before follows it at once.
    """

    folder: Path
    parts: tuple[Part, ...]
    expected_seconds: float


@dataclass(frozen=True)
class Channels:
    """Some channels of a source, counted from 1. The other channels are not heard."""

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
        return whole.folder / whole.parts[0].source
    return Path(whole) if isinstance(whole, str | Path) else None


def source_of(timeline: Timeline, audio: Path) -> Source:
    """The audio that a timeline describes, with the same times. `audio` is its file, or its first part."""
    parts = tuple(part.updated(source=_name_on_disk(part.source, audio.parent)) for part in timeline.parts)
    whole = Joined(audio.parent, parts, timeline.duration) if parts else audio
    return with_channels(whole, tuple(timeline.channels))


def all_channels(source: Source) -> str | Path | BinaryIO | Samples | Joined:
    return source.source if isinstance(source, Channels) else source


class JoinedReader:
    """Reads consecutive files, with one open at a time. `parts` lists those that it has read so far."""

    def __init__(self, joined: Joined, channels: tuple[int, ...]) -> None:
        self._joined, self._channels, self.expected_seconds = joined, channels, joined.expected_seconds
        self._reader = first = MediaReader(joined.folder / joined.parts[0].source, channels)
        self.name, self.sample_rate = first.name, first.sample_rate
        self.channel_numbers, self.layout = first.channel_numbers, first.layout
        self.parts, self.warnings = list[Part](), list[str]()

    def close(self) -> None:
        self._reader.close()

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        """A file that ends before `start` is read only at its end, to learn its exact length."""
        joined, end, form = self._joined, 0.0, None
        for index, (name, by_clock) in enumerate((part.source, part.start) for part in joined.parts):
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


_READERS: dict[type, Any] = {Samples: ArrayReader, Joined: JoinedReader}


class Recording(AbstractContextManager["Recording"]):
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
        whole = all_channels(source := with_channels(source, channel))
        self._channels = source.numbers if isinstance(source, Channels) else ()
        self._reader = reader = _READERS.get(type(whole), MediaReader)(whole, self._channels)
        self._rate, self._start, self._end = rate, start, math.inf if end is None else end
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

    def pieces(self) -> Iterator[Piece]:
        """The chosen channels as the source holds them. The pieces may reach past `start` and `end`."""
        with closing(self._reader.pieces(self._start, self._piece_seconds)) as pieces:
            for piece in pieces:
                last = len(piece.channels) - 1  # A broadcast may go from 5.1 to stereo half-way.
                rows = [min(self._reader.channel_numbers.index(number), last) for number in self._channels]
                yield replace(piece, channels=piece.channels[rows]) if rows else piece
                if piece.end >= self._end:
                    break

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
        reader, signals, downmix, distinct = self._reader, Signals(), Downmix(), DistinctChannels()
        resampler, position, block = None, 0, AudioBlock(np.empty((1, 0), np.float32))
        for piece in self.pieces():
            self.sample_rate, numbers = reader.sample_rate, self._channels or tuple(reader.channel_numbers)
            warnings = mend(piece.channels) + signals.silence(piece, numbers)
            reader.warnings += [warning for warning in warnings if warning not in reader.warnings]
            if per_channel is None:
                per_channel = is_polyphonic(reader.layout, piece)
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
