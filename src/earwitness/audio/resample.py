"""Mono samples to another rate, with their DC offset removed."""

from typing import cast

import av
import numpy as np

DC_CUTOFF_HZ = 2


class Resampler:
    """Filters one unbroken stretch of audio, piece by piece."""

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

    def _pull(self) -> np.ndarray:
        parts = [np.empty(0, np.float32)]
        while True:
            try:
                parts.append(_view(cast(av.AudioFrame, self._graph.pull())))
            except (av.BlockingIOError, av.EOFError):
                return np.concatenate(parts)


def _view(frame: av.AudioFrame) -> np.ndarray:
    return np.frombuffer(frame.planes[0], np.float32, frame.samples)  # type: ignore[call-overload]
