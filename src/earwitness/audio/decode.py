"""Any recording as mono blocks at one rate, on the player's clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from earwitness.audio.channels import Downmix
from earwitness.audio.resample import Resampler
from earwitness.errors import EarwitnessError


@dataclass(frozen=True)
class Samples:
    array: np.ndarray
    sample_rate: int


Source = str | Path | BinaryIO | Samples


class Recording:
    def __init__(
        self, source: Source, rate: int, channel: int | None, start: float, end: float | None
    ) -> None:
        self._source, self._rate, self._channel, self._start, self._end = source, rate, channel, start, end
        self.warnings: list[str] = []
        self.duration = start
        self._container = None
        if isinstance(source, Samples):
            self.name, self.sample_rate = "array", source.sample_rate
            self.expected_seconds = max(source.array.shape) / source.sample_rate
            return
        named = isinstance(source, str | Path)
        self.name = Path(source).name if named else "-"
        try:
            self._container = av.open(f"file:{source}" if named else source, metadata_errors="replace")
        except av.FFmpegError as error:
            raise EarwitnessError(f"{source}: {error.strerror}") from error
        self.sample_rate = self._container.streams.audio[0].rate
        self.expected_seconds = (self._container.duration or 0) / 1e6 or None

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *error: object) -> None:
        if self._container:
            self._container.close()

    def _pieces(self) -> Iterator[np.ndarray]:
        if self._container is None:
            array = np.atleast_2d(self._source.array).astype(np.float32)
            yield array.T if array.shape[0] > array.shape[1] else array
            return
        fifo, planar = av.AudioFifo(), av.AudioResampler("fltp")
        for frame in self._container.decode(audio=0):
            frame.pts = None
            fifo.write(frame)
            if fifo.samples >= 5 * self.sample_rate:
                yield from (part.to_ndarray() for part in planar.resample(fifo.read()))
        if fifo.samples:
            yield from (part.to_ndarray() for part in planar.resample(fifo.read()))

    def blocks(self) -> Iterator[np.ndarray]:
        mix, resampler, read = Downmix(), Resampler(self.sample_rate, self._rate), 0
        first = round(self._start * self.sample_rate)
        last = round(self._end * self.sample_rate) if self._end else 2**62
        for piece in self._pieces():
            piece, read = piece[:, max(0, first - read) : last - read], read + piece.shape[1]
            if piece.size:
                yield resampler.push(piece[self._channel - 1] if self._channel else mix(piece))
            if read >= last:
                break
        self.duration = min(read, last) / self.sample_rate
        yield resampler.flush()


def open_recording(
    source: Source,
    *,
    rate: int = 16000,
    channel: int | None = None,
    start: float = 0.0,
    end: float | None = None,
    live: bool = False,
) -> Recording:
    return Recording(source, rate, channel, start, end)


def load(
    source: Source,
    rate: int = 16000,
    *,
    channel: int | None = None,
    start: float = 0.0,
    end: float | None = None,
) -> np.ndarray:
    with open_recording(source, rate=rate, channel=channel, start=start, end=end) as recording:
        return np.concatenate(list(recording.blocks()))
