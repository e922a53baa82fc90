"""The first layers of Whisper's encoder, which taught sounds, paper models and version 1 detectors read."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from earwitness.audio.decode import load
from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import HOP_SAMPLES, SAMPLE_RATE, spectrum
from earwitness.audio.windows import Windowing, windows
from earwitness.errors import EarwitnessError
from earwitness.io.machine import WEIGHTS

FRAME_SAMPLES = 8 * HOP_SAMPLES
PEAK = 0.7
# Windows of 10 s. A file's last may run 2 s over, so that a 10.1 s clip is encoded in one piece.
FILE_WINDOWS = Windowing(hop=113, before=6, after=6, opening=6, slack=25, length=125)
LIVE_WINDOWS = replace(FILE_WINDOWS, hop=12, slack=0)


def open_network(path: Path, threads: int = 1, in_floats: bool = False) -> onnxruntime.InferenceSession:
    """One thread by default: running several windows at once uses the cores better than splitting one.

    `in_floats` is for others' 8-bit networks, whose integer sums can overflow on x86 without VNNI.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other stages need the cores
    options.add_session_config_entry("session.disable_quant_qdq", str(int(in_floats)))
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        runtime = f"ONNX Runtime {onnxruntime.__version__}"
        raise EarwitnessError(f"{path}: cannot load the network in {runtime}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    """The last part of one of ONNX Runtime's long messages, on one line."""
    return " ".join(str(error).split()).rpartition(" : ")[2]


def whole_frames(samples: np.ndarray) -> np.ndarray:
    samples, missing = samples.astype(np.float32, copy=False), -len(samples) % FRAME_SAMPLES
    return np.pad(samples, (0, missing)) if missing else samples


def levelled(samples: np.ndarray) -> np.ndarray:
    """Padded to whole frames, and scaled to a fixed peak."""
    return whole_frames(samples) * np.float32(PEAK / max(float(np.abs(samples).max()), 1e-9))


class Encoder:
    """Mono 16 kHz audio to one vector every 80 ms. `name` changes whenever the weights do."""

    name = "whisper-base-2-layers-1"
    width = 1536
    hop_seconds = FRAME_SAMPLES / SAMPLE_RATE

    def __init__(self) -> None:
        self._network = open_network(WEIGHTS / "encoder.onnx")

    def encode_window(self, samples: np.ndarray) -> np.ndarray:
        """(frames, width) for at most 20 s."""
        return self._network.run(None, {"input": spectrum(levelled(samples))})[0]

    def encode(self, samples: np.ndarray) -> np.ndarray:
        """(frames, width) for any length."""
        return np.concatenate([np.empty((0, self.width), np.float32), *self.stream([samples])])

    def stream(self, blocks: Iterable[np.ndarray], live: bool = False) -> Iterator[np.ndarray]:
        """The (frames, width) of each window in turn."""
        for window in windows(blocks, FRAME_SAMPLES, LIVE_WINDOWS if live else FILE_WINDOWS):
            yield self.encode_window(window.samples)[window.kept]


@cache
def front_end_fingerprint() -> str:
    """For cache keys: it changes whenever resampling, levelling or the spectrum gives other values."""
    noise = np.random.default_rng(0).standard_normal(44_100).astype(np.float32) / 8
    spectra = [spectrum(levelled(load(Samples(noise, rate)))) for rate in (44_100, 8_000)]
    return f"{zlib.crc32(np.concatenate([each.mean(0) for each in spectra]).round(2).tobytes()):08x}"
