"""Audio as its source holds it, in pieces of a few seconds."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.errors import EarwitnessError

PIECE_SECONDS = 3.0
LIVE_PIECE_SECONDS = 0.2
LOWEST_RATE, HIGHEST_RATE = 1000, 4_000_000
MOST_CHANNELS = 512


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


def check_layout(name: str, sample_rate: float, channels: int, channel: int | None) -> None:
    if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
        raise EarwitnessError(
            f"{name}: its sample rate of {sample_rate} Hz is outside {LOWEST_RATE} to {HIGHEST_RATE} Hz"
        )
    if channel is not None and not 1 <= channel <= channels:
        raise EarwitnessError(f"{name}: there is no channel {channel}: it has {channels}")


@dataclass(frozen=True)
class Samples:
    """Audio in memory: floats, or integers at their type's full scale. The shorter axis is the channels."""

    array: np.ndarray
    sample_rate: int


class ArrayReader:
    def __init__(self, samples: Samples, channel: int | None) -> None:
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
        check_layout("array", samples.sample_rate, len(self._rows), channel)
        self.name = "array"
        self.channel = channel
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
