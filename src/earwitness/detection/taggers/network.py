"""Published taggers on ONNX Runtime: what each family takes and gives, which loading checks.

All hear mono 16 kHz audio from -1 to 1.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from more_itertools import map_reduce
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel

from earwitness.audio.spectra import HOP_SAMPLES, SAMPLE_RATE
from earwitness.audio.windows import Windowing
from earwitness.detection.encoder import FRAME_SAMPLES, cause_of, open_network
from earwitness.detection.taggers.files import AST_SETTINGS_FILE, CLASS_MAPS, beside
from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_json
from earwitness.io.machine import usable_cores
from earwitness.ontology.audioset import audioset_names, ontology_rows, read_class_names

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


class _Config(BaseModel):
    id2label: dict[int, str]
    problem_type: str | None = None


class OnnxTagger:
    def __init__(self, name: str, path: Path, threads: int | None = None) -> None:
        self.name, self._path = name, path
        self._session = open_network(path, threads or usable_cores(), in_floats=True)
        self._family = family = self._find_family()
        self.windows, self.longest_frames = family.windows, family.longest_frames
        self.thresholds = family.thresholds
        self.class_names, self._exclusive = _read_classes(path)
        types = {port.name: port.type for port in (*self._session.get_inputs(), *self._session.get_outputs())}
        in_bytes = [port for port in (family.input, family.output) if types[port] == "tensor(uint8)"]
        self._coding = {port: _quantisation(path, port) for port in in_bytes}
        self._check_output()

    def tag(self, samples: np.ndarray) -> np.ndarray:
        """A probability for each class, of one window or stretch."""
        output = self._run(samples)
        return probabilities(output, self._exclusive) if self._family.gives_logits else output.clip(0, 1)

    def _run(self, samples: np.ndarray) -> np.ndarray:
        family = self._family
        values = family.front_end(samples).reshape([size or -1 for size in family.shape])
        if coding := self._coding.get(family.input):
            values = np.clip(np.round(values / coding[0]) + coding[1], 0, 255)
        inputs = {family.input: np.ascontiguousarray(values, np.uint8 if coding else np.float32)}
        if family.length_input:
            inputs[family.length_input] = np.array([values.shape[1]], np.int64)
        output = self._session.run([family.output], inputs)[0].astype(np.float32).ravel()
        scale, zero = self._coding.get(family.output, (1.0, 0))
        return (output - zero) * scale

    def _find_family(self) -> Family:
        inputs = {port.name: port.shape for port in self._session.get_inputs()}
        outputs = [port.name for port in self._session.get_outputs()]
        settings = beside(self._path, AST_SETTINGS_FILE) if "input_values" in inputs else None
        known = families(read_json(settings, AstSettings) if settings else AstSettings())
        for family in known:
            if family.takes(inputs) and (family.output in outputs or len(outputs) == 1):
                return family if family.output in outputs else replace(family, output=outputs[0])
        takes = " and ".join(f"{name} {shape}" for name, shape in inputs.items())
        names = ", ".join(dict.fromkeys(family.name for family in known))
        found = f"it takes {takes}, and gives {' and '.join(outputs)}"
        raise EarwitnessError(f"{self._path}: not a tagger of a known family ({names}): {found}")

    def _check_output(self) -> None:
        """A second sigmoid, or none, would give wrong events and no error."""
        family, path = self._family, self._path
        noise = np.random.default_rng(0).normal(0, 0.1, self.windows.length * FRAME_SAMPLES)
        try:
            output = self._run(noise.astype(np.float32))
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise EarwitnessError(f"{path}: does not run as {family.name}: {cause_of(error)}") from error
        if (given := len(output)) != (count := len(self.class_names)):
            raise EarwitnessError(f"{path}: gives {given} scores, but its class map has {count} classes")
        # A fast sigmoid overshoots 0 and 1 by its rounding error.
        if not np.isfinite(output).all() or family.gives_logits == (np.abs(output - 0.5).max() < 0.501):
            kind = "logits" if family.gives_logits else "probabilities"
            found = f"this network's {family.output} run from {output.min():.3g} to {output.max():.3g}"
            raise EarwitnessError(f"{path}: {family.name} gives {kind}, but {found}")


def probabilities(logits: np.ndarray, exclusive: bool) -> np.ndarray:
    """`exclusive` classes share one probability, as in a model fine-tuned to give each clip one label."""
    return np.exp(logits - np.logaddexp.reduce(logits) if exclusive else -np.logaddexp(0, -logits))


def _read_classes(network: Path) -> tuple[Sequence[str], bool]:
    """The AudioSet id, or else the name, of each output; and whether they exclude each other."""
    if not (path := beside(network, *CLASS_MAPS)):
        raise EarwitnessError(f"{network}: put its class map beside it: {' or '.join(CLASS_MAPS)}")
    if path.suffix == ".csv":
        return [id if audioset_names(id) else name for id, name in read_class_names(path).items()], False
    config = read_json(path, _Config)
    names = whole_names([name for _, name in sorted(config.id2label.items())])
    return names, config.problem_type == "single_label_classification"


def whole_names(names: list[str]) -> list[str]:
    """CED's config.json has AudioSet's names cut at the first comma. Those that repeat are in its order."""
    if any(", " in name for name in names) or "Male speech" not in names:
        return names
    whole = map_reduce((row["name"] for row in ontology_rows()), lambda name: name.partition(", ")[0])
    return [whole[name].pop(0) if whole.get(name) else name for name in names]


def _quantisation(path: Path, port: str) -> tuple[float, int]:
    """The scale and zero point of an 8-bit input or output.

    They are constants of the graph, which ONNX Runtime does not show. In the file, a constant's name
    (protobuf field 8) is followed by its bytes (field 9).
    """
    graph = path.read_bytes()

    def constant(name: str, size: int) -> bytes:
        head = bytes([0x42, len(name), *name.encode(), 0x4A, size])
        if not (found := re.search(re.escape(head) + b"(.{%d})" % size, graph, re.DOTALL)):
            raise EarwitnessError(f"{path}: its {port} has 8 bits, but no {name}; use the float export")
        return found[1]

    return float(np.frombuffer(constant(f"{port}_scale", 4), "<f4")[0]), constant(f"{port}_zero_point", 1)[0]
