"""Audio as its source holds it, in pieces of a few seconds, and their resampling."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import av
import av.filter
import numpy as np
from av.audio.frame import format_dtypes  # type: ignore[attr-defined]

from earwitness.errors import EarwitnessError

LOWEST_RATE, HIGHEST_RATE = 1000, 4_000_000
MOST_CHANNELS = 512
DC_CUTOFF_HZ = 2
LEVEL_STEP_SECONDS = 0.02


@dataclass(frozen=True)
class Piece:
    """channels: (channels, samples), float32. It `follows` the piece before with no break or change."""

    start: float
    sample_rate: int
    channels: np.ndarray
    follows: bool

    @property
    def end(self) -> float:
        return self.start + self.channels.shape[1] / self.sample_rate


@dataclass(frozen=True)
class Steps:
    """Values that hold for steps of time. values: (channels, steps, ...); edges: (steps + 1,), in seconds."""

    edges: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class AudioBlock:
    """Resampled audio, with what later stages need to know of the source.

    samples: (rows, samples). There is one row, the mix, unless each channel is analysed by itself. Then
    `channel_numbers` are the file's numbers for the rows, and `copies` says of each row that only copies
    another which row that is, and until when.
    `powers` are those of the source's channels, over the audio that was decoded since the block before.
    """

    samples: np.ndarray
    powers: tuple[Steps, ...] = ()
    channel_numbers: tuple[int, ...] = ()
    copies: Mapping[int, tuple[int, float]] = field(default_factory=dict)


def powers_of(piece: Piece) -> Steps:
    """Each channel's power, less any DC offset. It is taken before resampling, to cover the whole band."""
    (rows, length), step = piece.channels.shape, round(LEVEL_STEP_SECONDS * piece.sample_rate)
    bounds = np.append(np.arange(0, length, step), length)
    steps = np.zeros((rows, len(bounds) - 1, step), np.float32)
    offsets = piece.channels.mean(axis=1, keepdims=True)
    np.subtract(piece.channels, offsets, out=steps.reshape(rows, -1)[:, :length])
    return Steps(piece.start + bounds / piece.sample_rate, np.vecdot(steps, steps) / np.diff(bounds))


def to_float(rows: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """One row per channel, of any sample type, as (channels, samples) with full scale at 1."""
    with np.errstate(over="ignore", invalid="ignore"):
        channels, kind = np.array(rows, np.float32, order="C"), rows[0].dtype.kind
    if kind != "f":
        channels *= 2.0 ** (1 - 8 * rows[0].itemsize)
    return channels - 1 if kind == "u" else channels


class Cutter:
    """Gathers the frames of one track into `pieces` of about `seconds`, which end at every break or change.

    `time` is where the last frame ended.
    """

    def __init__(self, time: float, seconds: float) -> None:
        self.time, self._seconds, self.pieces = time, seconds, list[Piece]()
        self._fifo, self._follows = av.AudioFifo(), False

    def add(self, frame: av.AudioFrame) -> None:
        try:
            self._fifo.write(frame)
        except ValueError:  # The rate, the channels or the sample type have changed.
            self.skip(0)
            self._fifo.write(frame)
        self.time += frame.samples / frame.sample_rate
        if self._fifo.samples >= self._seconds * frame.sample_rate:
            self.cut()

    def skip(self, seconds: float) -> None:
        self.cut()
        self._fifo, self._follows, self.time = av.AudioFifo(), False, self.time + seconds

    def cut(self) -> None:
        if frame := self._fifo.read():
            start, channels = self.time - frame.samples / frame.sample_rate, to_float(_rows_of(frame))
            self.pieces.append(Piece(start, frame.sample_rate, channels, self._follows))
            self._follows = True


def _rows_of(frame: Any) -> Any:
    """A view of each channel's samples. PyAV's `to_ndarray` would copy them."""
    kind, channels = format_dtypes[frame.format.name], frame.layout.nb_channels
    if frame.format.is_planar:
        return [np.frombuffer(plane, kind, frame.samples) for plane in frame.planes]
    return np.frombuffer(frame.planes[0], kind, frame.samples * channels).reshape(-1, channels).T


def check_layout(name: str, sample_rate: float, count: int, channels: tuple[int, ...]) -> None:
    if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
        limits = f"{LOWEST_RATE} to {HIGHEST_RATE} Hz"
        raise EarwitnessError(f"{name}: its sample rate of {sample_rate} Hz is outside {limits}")
    if lacking := [channel for channel in channels if not 1 <= channel <= count]:
        raise EarwitnessError(f"{name}: there is no channel {lacking[0]}: it has {count}")


@dataclass(frozen=True)
class Samples:
    """Audio in memory: floats, or integers at their type's full scale. The shorter axis is the channels."""

    array: np.ndarray
    sample_rate: int


class ArrayReader:
    name, layout = "array", ""

    def __init__(self, samples: Samples, channels: tuple[int, ...]) -> None:
        array = np.asarray(samples.array)
        if (kind := array.dtype).kind != "f" and not (kind.kind in "iu" and kind.itemsize <= 4):
            raise EarwitnessError(f"array: samples are floats, or integers of up to 32 bits, not {kind}")
        if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MOST_CHANNELS):
            raise EarwitnessError(f"array: the shape {array.shape} is not samples, or samples by channels")
        rows = np.atleast_2d(array)
        self._rows = rows.T if len(rows) > rows.shape[1] > 0 or not len(rows) else rows
        check_layout("array", samples.sample_rate, len(self._rows), channels)
        self.channel_numbers = list(range(1, len(self._rows) + 1))
        self.sample_rate = round(samples.sample_rate)
        self.expected_seconds: float | None = self._rows.shape[1] / self.sample_rate
        self.warnings: list[str] = []

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        rate, length = self.sample_rate, self._rows.shape[1]
        first, step = max(0, min(int(start * rate), length - 1)), max(1, int(seconds * rate))
        for at in range(first, length, step):
            yield Piece(at / rate, rate, to_float(self._rows[:, at : at + step]), at > first)

    def close(self) -> None:
        """There is nothing to release."""


class Resampler:
    """Takes one unbroken channel to another rate, piece by piece, and removes its DC offset."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self._source_rate = source_rate
        self._offset: np.floating | None = None
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add("abuffer", f"sample_rate={source_rate}:sample_fmt=fltp:channel_layout=mono"),
            graph.add("aresample", str(rate)),
            graph.add("highpass", f"frequency={DC_CUTOFF_HZ}:poles=1"),
            graph.add("abuffersink"),
        ).configure()

    def push(self, samples: np.ndarray | None) -> np.ndarray:
        """None ends the channel, and gives what the filters still hold."""
        frame, parts = None, [np.empty(0, np.float32)]
        if samples is not None:
            if self._offset is None:  # the high-pass filter starts at zero, and would thump on an offset
                self._offset = samples.mean()
            frame = av.AudioFrame(format="fltp", layout="mono", samples=len(samples))
            frame.sample_rate = self._source_rate
            np.subtract(samples, self._offset, out=_rows_of(frame)[0])
        self._graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                parts += _rows_of(self._graph.pull())
        return np.concatenate(parts)

    def whole(self, samples: np.ndarray) -> np.ndarray:
        return np.concatenate([self.push(samples), self.push(None)])


class ChannelResampler:
    """A Resampler for each of `count` unbroken channels. A row costs nothing until it is first asked for."""

    def __init__(self, source_rate: int, rate: int, count: int) -> None:
        self._rates, self._count, self._taken, self._given = (source_rate, rate), count, 0, 0
        self._resamplers, self._held = dict[int, Resampler](), dict[int, np.ndarray]()

    def push(self, channels: np.ndarray | None, rows: Iterable[int] = ()) -> np.ndarray:
        """(channels, samples) in and out, or None at the end. Rows never asked for come out silent."""
        for row in {0, *rows}.intersection(range(self._count)) - self._resamplers.keys():
            lead = round(self._taken * self._rates[1] / self._rates[0]) - self._given
            self._resamplers[row], self._held[row] = Resampler(*self._rates), np.zeros(lead, np.float32)
        for row, resampler in self._resamplers.items():
            made = resampler.push(None if channels is None else channels[row])
            self._held[row] = np.concatenate([self._held[row], made])
        block = np.zeros((self._count, length := min(map(len, self._held.values()))), np.float32)
        for row, samples in self._held.items():
            block[row], self._held[row] = samples[:length], samples[length:]
        self._taken += 0 if channels is None else channels.shape[1]
        self._given += length
        return block
