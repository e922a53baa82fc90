"""Audio as its source holds it, in pieces of a few seconds, and their resampling."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import av
import numpy as np

from earwitness.errors import EarwitnessError

PIECE_SECONDS = 3.0
LIVE_PIECE_SECONDS = 0.2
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
    length = piece.channels.shape[1]
    firsts = np.arange(0, length, max(1, round(LEVEL_STEP_SECONDS * piece.sample_rate)))
    bounds = np.append(firsts, length)
    squares = piece.channels - piece.channels.mean(axis=1, keepdims=True)
    powers = np.add.reduceat(np.square(squares, out=squares), firsts, axis=1) / np.diff(bounds)
    return Steps(piece.start + bounds / piece.sample_rate, powers)


def to_float(rows: Sequence[np.ndarray]) -> np.ndarray:
    """One row per channel, of any sample type, as (channels, samples) with full scale at 1."""
    kind, bits = rows[0].dtype.kind, 8 * rows[0].itemsize
    channels = np.empty((len(rows), len(rows[0])), np.float32)
    scale = 1.0 if kind == "f" else 2.0 ** (1 - bits)
    with np.errstate(over="ignore", invalid="ignore"):
        for channel, row in zip(channels, rows, strict=True):
            np.multiply(row, scale, out=channel, dtype=np.float32)
    if kind == "u":
        channels -= 1
    return channels


def check_layout(name: str, sample_rate: float, count: int, channels: tuple[int, ...]) -> None:
    if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
        raise EarwitnessError(
            f"{name}: its sample rate of {sample_rate} Hz is outside {LOWEST_RATE} to {HIGHEST_RATE} Hz"
        )
    if lacking := [channel for channel in channels if not 1 <= channel <= count]:
        raise EarwitnessError(f"{name}: there is no channel {lacking[0]}: it has {count}")


@dataclass(frozen=True)
class Samples:
    """Audio in memory: floats, or integers at their type's full scale. The shorter axis is the channels."""

    array: np.ndarray
    sample_rate: int


class ArrayReader:
    layout = ""

    def __init__(self, samples: Samples, channels: tuple[int, ...]) -> None:
        array = np.asarray(samples.array)
        is_pcm = array.dtype.kind in "iu" and array.itemsize <= 4
        if array.dtype.kind != "f" and not is_pcm:
            raise EarwitnessError(
                f"array: samples are floats, or integers of up to 32 bits, not {array.dtype}"
            )
        if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MOST_CHANNELS):
            raise EarwitnessError(f"array: the shape {array.shape} is not samples, or samples by channels")
        rows = np.atleast_2d(array)
        self._rows = rows.T if len(rows) > rows.shape[1] > 0 or not len(rows) else rows
        check_layout("array", samples.sample_rate, len(self._rows), channels)
        self.name = "array"
        self.channel_numbers = list(range(1, len(self._rows) + 1))
        self.sample_rate = round(samples.sample_rate)
        self.expected_seconds: float | None = self._rows.shape[1] / self.sample_rate
        self.warnings: list[str] = []

    def pieces(self, start: float, seconds: float) -> Generator[Piece, None, None]:
        rate, length = self.sample_rate, self._rows.shape[1]
        first, step = max(0, min(int(start * rate), length - 1)), max(1, int(seconds * rate))
        for at in range(first, length, step):
            yield Piece(at / rate, rate, to_float(list(self._rows[:, at : at + step])), at > first)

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

    def push(self, samples: np.ndarray) -> np.ndarray:
        if self._offset is None:  # the high-pass filter starts at zero, and would thump on an offset
            self._offset = samples.mean()
        frame = av.AudioFrame(format="fltp", layout="mono", samples=len(samples))
        frame.sample_rate = self._source_rate
        np.subtract(samples, self._offset, out=_view(frame))
        self._graph.push(frame)
        return self._pull()

    def flush(self) -> np.ndarray:
        self._graph.push(None)
        return self._pull()

    def whole(self, samples: np.ndarray) -> np.ndarray:
        return np.concatenate([self.push(samples), self.flush()])

    def _pull(self) -> np.ndarray:
        parts = [np.empty(0, np.float32)]
        while True:
            try:
                parts.append(_view(cast(av.AudioFrame, self._graph.pull())))
            except (av.BlockingIOError, av.EOFError):
                return np.concatenate(parts)


class ChannelResampler:
    """A Resampler for the rows of unbroken pieces. A row costs nothing until it is first asked for."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self._rates = source_rate, rate
        self._resamplers: dict[int, Resampler] = {}
        self._held: dict[int, np.ndarray] = {}
        self._taken = self._given = self._rows = 0

    def push(self, channels: np.ndarray, rows: Iterable[int]) -> np.ndarray:
        """(channels, samples) in and out. Rows that were never asked for come out silent."""
        for row in {0, *rows} - self._resamplers.keys():
            if row < len(channels):
                lead = round(self._taken * self._rates[1] / self._rates[0]) - self._given
                self._resamplers[row], self._held[row] = Resampler(*self._rates), np.zeros(lead, np.float32)
        self._taken, self._rows = self._taken + channels.shape[1], len(channels)
        return self._side_by_side({row: each.push(channels[row]) for row, each in self._resamplers.items()})

    def flush(self) -> np.ndarray:
        return self._side_by_side({row: each.flush() for row, each in self._resamplers.items()})

    def _side_by_side(self, made: dict[int, np.ndarray]) -> np.ndarray:
        if self._rows == 1:
            return made[0][None]
        made = {row: np.concatenate([self._held[row], samples]) for row, samples in made.items()}
        block = np.zeros((self._rows, length := min(map(len, made.values()))), np.float32)
        for row, samples in made.items():
            block[row], self._held[row] = samples[:length], samples[length:]
        self._given += length
        return block


def _view(frame: av.AudioFrame) -> np.ndarray:
    return np.frombuffer(frame.planes[0], np.float32, frame.samples)  # type: ignore[call-overload]
