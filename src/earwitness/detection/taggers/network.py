"""A published tagger on ONNX Runtime. Little of its contract is guaranteed, so loading checks it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from more_itertools import map_reduce
from pydantic import BaseModel

from earwitness.detection.encoder import FRAME_SAMPLES, cause_of, open_network
from earwitness.detection.taggers.families import AstSettings, Family, families
from earwitness.detection.taggers.files import AST_SETTINGS_FILE, CLASS_MAPS, beside
from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_json
from earwitness.io.machine import usable_cores
from earwitness.ontology.audioset import audioset_names, ontology_rows, read_class_names


class _Config(BaseModel):
    id2label: dict[int, str]
    problem_type: str | None = None


class OnnxTagger:
    def __init__(self, name: str, path: Path, threads: int | None = None) -> None:
        self.name, self._path = name, path
        self._session = open_network(path, threads or usable_cores())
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
        if len(output) != (count := len(self.class_names)):
            raise EarwitnessError(
                f"{path}: gives {len(output)} scores, but its class map has {count} classes"
            )
        # A fast sigmoid overshoots 0 and 1 by its rounding error.
        if not np.isfinite(output).all() or family.gives_logits == (np.abs(output - 0.5).max() < 0.501):
            raise EarwitnessError(
                f"{path}: {family.name} gives {'logits' if family.gives_logits else 'probabilities'}, "
                f"but this network's {family.output} run from {output.min():.3g} to {output.max():.3g}"
            )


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
