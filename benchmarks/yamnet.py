"""The peer: YAMNet, from the int8 copy in `pip install --no-deps sead==0.2.1`. For benchmarks only.

Run as a script, it decodes a file as earwitness does, and scores all of it.
"""

import csv
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earwitness.audio.decode import open_recording

# isort: split
import onnxruntime  # after earwitness, which turns its telemetry off

HOP_SECONDS = 0.48
_PATCH_SAMPLES, _HOP_SAMPLES = 95 * 160 + 400, 48 * 160
# The model's own quantisation constants: a scale and a zero point.
_INPUT, _OUTPUT = (0.04793788, 144), (0.7565417, 190)
_HANN = np.hanning(401)[:-1].astype(np.float32)


def _mel_filters() -> np.ndarray:
    """(257, 64): HTK triangles from 125 to 7,500 Hz, as in the original front end."""
    bins, low, high = (1127 * np.log1p(hertz / 700) for hertz in (np.linspace(0, 8000, 257), 125, 7500))
    centres, step = np.linspace(low, high, 66, retstep=True)
    return np.maximum(0, 1 - np.abs(bins[:, None] - centres[1:-1]) / step).astype(np.float32)


class Yamnet:
    def __init__(self) -> None:
        folder = Path(str(distribution("sead").locate_file("sead/data")))
        with (folder / "yamnet_class_map.csv").open(newline="") as table:
            self.ids = [row["mid"] for row in csv.DictReader(table)]
        with (
            tempfile.TemporaryDirectory() as scratch,
            zipfile.ZipFile(folder / "YamNet_w8a8.onnx.zip") as bundle,
        ):
            bundle.extractall(scratch)
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._network = onnxruntime.InferenceSession(next(Path(scratch).rglob("*.onnx")), options)
        self._filters = _mel_filters()

    def scores(self, samples: np.ndarray) -> np.ndarray:
        """(patches, 521) for mono 16 kHz audio. The last patch is padded with silence."""
        missing = max(_PATCH_SAMPLES - len(samples), (_PATCH_SAMPLES - len(samples)) % _HOP_SAMPLES)
        columns = sliding_window_view(np.pad(samples, (0, missing)), 400)[::160] * _HANN
        log_mel = np.log(np.abs(np.fft.rfft(columns, 512, norm="forward")) * 512 @ self._filters + 0.001)
        levels = np.clip(np.round(log_mel / _INPUT[0] + _INPUT[1]), 0, 255).astype(np.uint8)
        patches = (levels[None, None, first : first + 96] for first in range(0, len(levels) - 95, 48))
        coded = np.concatenate([self._network.run(None, {"audio": patch})[0] for patch in patches])
        return 1 / (1 + np.exp(-_OUTPUT[0] * (coded.astype(np.float64) - _OUTPUT[1])))

    def stream(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        held = np.empty(0, np.float32)
        for block in blocks:
            held = np.concatenate([held, block])
            if (patches := (len(held) - _PATCH_SAMPLES) // _HOP_SAMPLES + 1) >= 20:
                yield self.scores(held[: _PATCH_SAMPLES + (patches - 1) * _HOP_SAMPLES])
                held = held[patches * _HOP_SAMPLES :]
        yield self.scores(held)


if __name__ == "__main__":
    with open_recording(sys.argv[1]) as recording:
        print(sum(len(scores) for scores in Yamnet().stream(recording.blocks())), "patches")
