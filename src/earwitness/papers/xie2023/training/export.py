"""Writes a small temp-tag captioner as the two ONNX files that captioning/temporal.py runs."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from earwitness.captioning import temporal
from earwitness.io.writes import atomic_path
from earwitness.papers.xie2023.models import CaptioningModel
from earwitness.papers.xie2023.temporal_captioner import Clips, Encoded

_MEMORY = ["memory", "memory_keys", "padding", "clip", "first_input"]


def export(model: CaptioningModel, folder: Path) -> None:
    """The PyTorch weights are saved beside them."""
    model.save(folder)
    network, labels = model.network.cpu(), model.extractor.labels
    notes = temporal.Vocabulary(labels=list(labels), words=model.words, width=network.shape.width)

    def encode(frames: Tensor, tag: Tensor) -> list[Tensor]:
        encoded = network.encode(Clips(frames[None], torch.tensor([temporal.SCORE_STEPS]), frames, tag))
        return [getattr(encoded, name) for name in _MEMORY]

    def decode(words: Tensor, state: Tensor, memory: Tensor, keys: Tensor, *rest: Tensor) -> list[Tensor]:
        state = network.step(Encoded(memory, keys, memory, keys, *rest), words, state)
        return [network.classifier(state), state]

    def write(name: str, function: Callable, inputs: dict[str, Tensor], outputs: list[str]) -> None:
        module: Any = torch.nn.ModuleList([network]).eval()
        module.forward, graph = function, io.BytesIO()
        beams = {name: {0: "beams"} for name in ("words", "state", "logits", "next_state")}
        names: Any = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": beams}
        with warnings.catch_warnings(action="ignore"):  # about batches of several clips, which are never run
            torch.onnx.export(module, tuple(inputs.values()), graph, dynamo=False, **names)  # type: ignore[arg-type]
        onnx.helper.set_model_props(
            built := onnx.load(io.BytesIO(graph.getvalue())), {"earwitness": notes.model_dump_json()}
        )
        with atomic_path(folder / name) as partial:
            partial.write_bytes(built.SerializeToString())

    clip = {"frames": torch.zeros(temporal.SCORE_STEPS, len(labels)), "tag": torch.tensor([0])}
    write(temporal.ENCODER_FILE, encode, clip, _MEMORY)
    step = {"words": torch.tensor([4, 4]), "state": torch.zeros(2, notes.width)}
    memory = dict(zip(_MEMORY, encode(**clip), strict=True))
    write(temporal.DECODER_FILE, decode, step | memory, ["logits", "next_state"])
