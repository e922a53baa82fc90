"""What each family of published taggers takes and gives. All hear mono 16 kHz audio from -1 to 1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel

from earwitness.audio.spectra import HOP_SAMPLES, SAMPLE_RATE
from earwitness.audio.windows import Windowing

_FFT_SAMPLES = 512


def centred_windows(hop_frames: int) -> Windowing:
    """Each is twice as long as its hop, and stands for its middle half."""
    side = hop_frames // 2
    return Windowing(hop=hop_frames, before=side, after=side, opening=side, length=2 * hop_frames)


@dataclass(frozen=True)
class Family:
    """`shape` is that of the input called `input`, with None for a length that must be free.

    A tagger hears `windows` on live input. In a file it hears stretches of up to `longest_frames`, unless
    that is 0. `thresholds` are the `alone_threshold` and `child_threshold` of `Fusion`. YAMNet's are tuned.
    The others' follow the 0.15 to 0.3 that projects which run CED report, and have not been measured.
    """

    name: str
    input: str
    shape: tuple[int | None, ...]
    front_end: Callable[[np.ndarray], np.ndarray]
    output: str
    gives_logits: bool
    windows: Windowing = centred_windows(12)  # noqa: RUF009
    longest_frames: int = 125
    thresholds: tuple[float, float] = (0.3, 0.4)
    length_input: str | None = None

    def takes(self, inputs: dict[str, list[object]]) -> bool:
        """Whether a network's inputs have this family's names and shapes. A free length fits any."""
        shape = inputs.get(self.input, [])
        if inputs.keys() != {self.input, self.length_input} - {None} or len(shape) != len(self.shape):
            return False
        return all(a == b or not isinstance(a, int) for a, b in zip(shape, self.shape, strict=True))


class AstSettings(BaseModel):
    """preprocessor_config.json, with Transformers' defaults."""

    mean: float = -4.2677393
    std: float = 4.5689974
    max_length: int = 1024
    num_mel_bins: int = 128
    do_normalize: bool = True


def families(ast: AstSettings) -> list[Family]:
    yamnet, ast_shape = (centred_windows(6), 0, (0.45, 0.55)), (1, ast.max_length, ast.num_mel_bins)
    return [
        Family("CED", "waveform", (1, None), np.asarray, "logits", False),  # probabilities, despite the name
        Family("CED", "feats", (1, 64, None), _ced_mels, "prob", False),
        Family("YAMNet", "waveform", (None,), _yamnet_patch, "output_0", False, *yamnet),
        Family("YAMNet", "audio", (1, 1, 96, 64), _yamnet_mels, "class_scores", True, *yamnet),
        Family("Zipformer", "x", (1, None, 80), _zipformer_mels, "logits", False, length_input="x_lens"),
        Family("AST", "input_values", ast_shape, partial(_ast_mels, ast), "logits", True),
    ]


def _yamnet_patch(samples: np.ndarray) -> np.ndarray:
    """0.96 s, and the rest of the last spectrum's window."""
    return np.pad(samples, (0, 95 * HOP_SAMPLES + 400 - len(samples)), mode="reflect")


def _yamnet_mels(samples: np.ndarray) -> np.ndarray:
    magnitudes = _magnitudes(_columns(_yamnet_patch(samples), 400) * _hann(400, periodic=True))
    return np.log(magnitudes @ _mel_bank(64, 125, 7500) + 0.001)


def _ced_mels(samples: np.ndarray) -> np.ndarray:
    power = _magnitudes(_columns(samples, 512, snip_edges=False) * _hann(512, periodic=True)) ** 2
    levels_db = 10 * np.log10(np.maximum(power @ _mel_bank(64, 0, 8000), 1e-10))
    return np.maximum(levels_db, levels_db.max() - 120).T


def _zipformer_mels(samples: np.ndarray) -> np.ndarray:
    povey = _hann(400, periodic=False) ** 0.85
    return _kaldi_fbank(_columns(samples, 400, snip_edges=False), povey, _mel_bank(80, 20, 7600))


def _ast_mels(settings: AstSettings, samples: np.ndarray) -> np.ndarray:
    bank = _mel_bank(settings.num_mel_bins, 20, 8000)
    mels = _kaldi_fbank(_columns(samples, 400), _hann(400, periodic=False), bank)[: settings.max_length]
    mels = np.pad(mels, ((0, settings.max_length - len(mels)), (0, 0)))
    return (mels - settings.mean) / (2 * settings.std) if settings.do_normalize else mels


def _kaldi_fbank(columns: np.ndarray, window: np.ndarray, bank: np.ndarray) -> np.ndarray:
    columns = columns - columns.mean(1, keepdims=True)
    emphasised = columns - 0.97 * np.hstack([columns[:, :1], columns[:, :-1]])
    return np.log(np.maximum(_magnitudes(emphasised * window) ** 2 @ bank, np.finfo(np.float32).eps))


def _columns(samples: np.ndarray, size: int, snip_edges: bool = True) -> np.ndarray:
    """One every 10 ms. Without `snip_edges`, as Kaldi calls it, each is centred on its hop."""
    if not snip_edges:
        samples = np.pad(samples, (size - HOP_SAMPLES) // 2, mode="symmetric")
    return sliding_window_view(samples, size)[::HOP_SAMPLES]


def _magnitudes(columns: np.ndarray) -> np.ndarray:
    # With a float scale factor NumPy keeps to single precision, which is twice as fast.
    return np.abs(np.fft.rfft(columns, _FFT_SAMPLES, norm="forward")) * _FFT_SAMPLES


@cache
def _hann(size: int, periodic: bool) -> np.ndarray:
    return np.hanning(size + periodic)[:size].astype(np.float32)


@cache
def _mel_bank(count: int, low_hz: float, high_hz: float) -> np.ndarray:
    """(bins, count): triangles on the HTK scale, straight in mel, as Kaldi's and TensorFlow's are."""
    bins_hz = np.fft.rfftfreq(_FFT_SAMPLES, 1 / SAMPLE_RATE)
    bins, low, high = (1127 * np.log1p(hertz / 700) for hertz in (bins_hz, low_hz, high_hz))
    centres, step = np.linspace(low, high, count + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(bins[:, None] - centres[1:-1]) / step).astype(np.float32)
